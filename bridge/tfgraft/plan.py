"""All that the converter tells the judge: where the user's model is, and what was done to it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from tfgraft.request.notation import Dim
from tfgraft.results import Port
from tfgraft_passes.claims import Activation, Computed, NewName, Resize
from tfgraft_passes.records import Edit, Skip

# Where a node of a function lies: a top-level node, then an attribute and a node for each level of nesting.
Address = tuple[str, ...]
_Claim = TypeVar("_Claim")


@dataclass(frozen=True)
class GraphFile:
    """A GraphDef or a MetaGraphDef. A text file is given as protobuf's binary form of it."""

    content: Path | bytes
    is_meta: bool
    checkpoint: str | None


@dataclass(frozen=True)
class SavedModelFolder:
    """`content` is that of saved_model.pb, as for `GraphFile`. `checkpoint` may be another than the folder's."""

    folder: Path
    content: Path | bytes
    tags: Sequence[str]
    signature: str | None
    checkpoint: str | None
    # Whether the signature is not the file's: `content` then also holds a call of one of its traced functions.
    has_added_call: bool = False


@dataclass(frozen=True)
class KerasWeights:
    """The HDF5 file that a Keras model was filled from, and its layers that were rearranged or left out."""

    path: Path
    rearranged: frozenset[str] = frozenset()
    unneeded: frozenset[str] = frozenset()


@dataclass(frozen=True)
class TfjsFiles:
    """A TensorFlow.js model's JSON, the shards of each group of its weights, and its layers that were left out."""

    path: Path
    shards: tuple[tuple[Path, ...], ...]
    unneeded: frozenset[str] = frozenset()


@dataclass(frozen=True)
class TracedFunction:
    """A concrete function. If it was traced from a Keras `model`, that takes its inputs in this `structure`."""

    function: Any
    model: Any = None
    structure: Any = None
    weights: KerasWeights | TfjsFiles | None = None
    # What the reader took for granted as it built the model, which the judge then shares.
    assumed: Sequence[Skip] = ()


@dataclass(frozen=True)
class OnnxFile:
    path: Path


@dataclass(frozen=True)
class LiteFile:
    """Its tensors have the address (subgraph, index), and its variables and quantised resizes one more part."""

    path: Path
    signature: str | None


TensorFlowOriginal = GraphFile | SavedModelFolder | TracedFunction | TfjsFiles
Original = TensorFlowOriginal | OnnxFile | LiteFile


@dataclass(frozen=True)
class Input:
    tensor: str
    dtype: str
    shape: tuple[Dim, ...] | None


@dataclass
class Plan:
    """The interface, from its names to the original's tensors, and the edits in the order made."""

    original: Original
    # What the converter calls the nodes of functions, so that claims can name them.
    names: dict[Address, str] = field(default_factory=dict)
    inputs: dict[str, Input] = field(default_factory=dict)
    outputs: dict[str, str] = field(default_factory=dict)
    edits: list[Edit] = field(default_factory=list)
    # The file's outputs, before any is renamed. Claims may put others in the place of the model's.
    delivered: list[str] = field(default_factory=list)
    # The claims of users' passes on inner tensors, in the order in which the model computes those.
    stated: list[Computed] = field(default_factory=list)

    @property
    def ports(self) -> list[Port]:
        return [Port(name, port.dtype, port.shape) for name, port in self.inputs.items()]

    def claims(self, kind: type[_Claim]) -> dict[str, _Claim]:
        """The claims of one kind, by the node of their edit."""
        return {edit.node: edit.claim for edit in self.edits if isinstance(edit.claim, kind)}

    def before_swaps(self) -> "Plan":
        """With the resizes and activations as stored."""
        return replace(self, edits=[x for x in self.edits if not isinstance(x.claim, Resize | Activation)])

    def input_aliases(self) -> dict[str, str]:
        """Other names under which data may hold an input."""
        names = {
            other: name
            for name, port in self.inputs.items()
            for other in (f"{name}:0", port.tensor, port.tensor.removesuffix(":0"))
        }
        names |= {claim.to: name for name, claim in self.claims(NewName).items()}
        return {other: name for other, name in names.items() if other not in self.inputs}
