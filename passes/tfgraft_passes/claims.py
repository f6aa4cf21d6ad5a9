"""What each edit says of the original model. The judge checks every one of these, or reports it as assumed.

Nodes and tensors go by their names in the original model.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class Pin:
    """The tensor holds this value at inference. The three kinds of pin differ in how that is known."""

    tensor: str
    value: Any


class Setting(Pin):
    """The user gave the value."""


class Rate(Pin):
    """The input only sets the rate of some noise, which this value turns off."""


@dataclass(frozen=True)
class Switch(Pin):
    """The other value selects training. The conditionals in `opposite_at` stay in training, for their dropout."""

    opposite_at: tuple[str, ...] = ()


@dataclass(frozen=True)
class Dropout:
    """On average over the noise, `output` is the sum of `inputs` times `weights`.

    AlphaDropout keeps the mean and variance instead. A `switched` site is silenced by a `Rate`.
    """

    inputs: tuple[str, ...]
    weights: tuple[float, ...]
    output: str
    law: Literal["mean", "scaled", "alpha"]
    keep: float | None
    noise: tuple[str, ...]
    switched: bool


@dataclass(frozen=True)
class Noise:
    """The random op stays, because the user `asked` or because it draws a sample."""

    asked: bool


@dataclass(frozen=True)
class Middle:
    """The random op is training noise, which its middle draw turns off."""


@dataclass(frozen=True)
class FixedNoise:
    """The random op gives the same numbers on every call."""


@dataclass(frozen=True)
class Coin:
    """A coin flip picks the branch of the conditional that ends at `join`, so both can be computed."""

    join: str
    switches: tuple[str, ...] = ()


@dataclass(frozen=True)
class BatchNorm:
    """Each of `pairs` is a batch statistic, its stored average, and the update ops that lead from one to the other.

    Without update ops, the average is a checkpoint key that was found by its name.
    """

    pairs: tuple[tuple[str, str, tuple[str, ...]], ...]


@dataclass(frozen=True)
class BatchFactor:
    """The tensor is (n - 1) / n for the `count` n of a batch, and scales that batch's variance. It becomes 1."""

    tensor: str
    count: str


@dataclass(frozen=True)
class RunningStatistics:
    """An ONNX BatchNormalization leaves training mode."""

    output: str


@dataclass(frozen=True)
class BatchSize:
    """The graph was built for batches of `size` of these `inputs`, and treats each row alone.

    `axes` says where an output holds its samples; None if it is one sample's, with no axis for that.
    """

    size: int
    inputs: tuple[str, ...]
    nodes: tuple[str, ...]
    axes: dict[str, int | None] = field(default_factory=dict)


@dataclass(frozen=True)
class TrainingUpdate:
    """The assignment belongs to training, so its variable keeps the stored value."""

    update: str


@dataclass(frozen=True)
class State:
    """Each call changes the variable, which becomes an input and an output."""

    variable: str
    input: str
    output: str


@dataclass(frozen=True)
class Bypass:
    """The layer reads `input` and gives `output`. The user named it, or it is a known augmentation."""

    input: str
    output: str


@dataclass(frozen=True)
class Upsampling:
    """The node repeats each pixel of `input`, by these factors for rows and columns."""

    input: str
    factors: tuple[int, int]


@dataclass(frozen=True)
class Resize:
    """The user asked for this interpolation at the node that gives `output`."""

    mode: str
    output: str


@dataclass(frozen=True)
class Curve:
    """An activation, with its slope, alpha or beta if it has one."""

    name: str
    number: float = 0

    def __str__(self) -> str:
        return self.name if self.number in (0, 1) else f"{self.name}:{self.number:.4g}"


@dataclass(frozen=True)
class Activation:
    """`output` was the activation `before` of `input`, and the user asked for `after`."""

    input: str
    output: str
    before: Curve
    after: Curve


@dataclass(frozen=True)
class Computed:
    """A user's own claim: the tensor `output` is now `function(*inputs)`, in NumPy or TensorFlow.

    Among the inputs, `output` itself stands for the value that it had. tfgraft fills in `dtype`.
    """

    output: str
    inputs: Sequence[str]
    function: Callable[..., Any]
    dtype: str | None = None

    def __getstate__(self) -> dict[str, Any]:
        """A result goes to other processes and into JSON with only the function's name."""
        name = getattr(self.function, "__name__", self.function)
        return vars(self) | {"function": name if isinstance(name, str) else type(name).__name__}


class ComputedOutput(Computed):
    """That tensor is an output of the file, and nothing else reads it."""


@dataclass(frozen=True)
class Appended:
    """The output gives way to `outputs`: its softmax, sigmoid, argmax or top `count` along `axis`."""

    op: str
    count: int
    axis: int
    outputs: tuple[str, ...]


@dataclass(frozen=True)
class NewType:
    """The file has the port in this type, which holds its values."""

    dtype: str
    is_input: bool


@dataclass(frozen=True)
class Layout:
    """`perm` turns a value of the model's port into one of the file's."""

    perm: tuple[int, ...]


@dataclass(frozen=True)
class PixelInput:
    """The file takes pixels, of which the model sees (pixel - mean) * scale."""

    mean: tuple[float, ...]
    scale: tuple[float, ...]
    reverse_channels: bool


@dataclass(frozen=True)
class NewName:
    to: str


# These change how the file is called, and leave the model as it is.
PortClaim = Layout | PixelInput | NewName | NewType | Appended | ComputedOutput
NoiseClaim = Dropout | Noise | Middle | FixedNoise | Coin
VariableClaim = BatchNorm | BatchFactor | RunningStatistics | TrainingUpdate | State
_StructureClaim = Setting | Rate | Switch | Bypass | BatchSize | Upsampling
_SwapClaim = Resize | Activation | Computed
Claim = _StructureClaim | _SwapClaim | NoiseClaim | VariableClaim | PortClaim
