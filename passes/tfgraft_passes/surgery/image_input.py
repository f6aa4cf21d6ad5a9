"""Let a model take raw pixels, and do its own preprocessing."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import onnx_graphsurgeon as gs

from tfgraft_passes.claims import PixelInput
from tfgraft_passes.records import Edit, PassError
from tfgraft_passes.surgery.ports import find_port, replace_port
from tfgraft_passes.tensors import Array, dtype_of, ints


@dataclass(frozen=True)
class ImageInput:
    """float input -> uint8 input, of which the model sees (pixel - mean) * scale.

    Channels are the last axis, so this runs before ChannelsFirst. With `reverse_channels`
    they are reversed first: `mean` and `scale` are in the order that the model sees.
    """

    name: str
    mean: Sequence[float] = (0.0,)
    scale: Sequence[float] = (1.0,)
    reverse_channels: bool = False
    changes_interface: ClassVar[bool] = True

    def __call__(self, graph: gs.Graph) -> Iterator[Edit]:
        old = find_port(graph.inputs, self.name, "input")
        dtype = dtype_of(old)
        if dtype is None or dtype.kind != "f":
            raise PassError(f"input {self.name!r} is {dtype}; only a float input can become an image input")
        mean, scale = (np.ravel(numbers).astype(dtype) for numbers in (self.mean, self.scale))
        channels = old.shape[-1] if old.shape else None
        self._check(mean, scale, channels)

        # The reversal comes last, where it can fold into the first convolution's weights.
        step = -1 if self.reverse_channels else 1
        steps: list[tuple[str, Array | None, dict[str, object]]] = [("Cast", None, {"to": dtype})]
        steps += [("Sub", mean[::step], {}), ("Mul", scale[::step], {})]
        if self.reverse_channels:
            steps.append(("Gather", ints(range(old.shape[-1]))[::-1], {"axis": -1}))
        current = replace_port(graph.inputs, old, "float")
        current.dtype = np.dtype(np.uint8)
        for index, (op, value, attrs) in enumerate(steps, 1):
            name = f"{self.name}__{op.lower()}"
            constants = [] if value is None else [gs.Constant(f"{name}_by", value)]
            result = old if index == len(steps) else gs.Variable(name)
            graph.nodes.append(gs.Node(op, name, attrs, [current, *constants], [result]))
            current = result

        means, scales = (np.ravel(numbers).tolist() for numbers in (self.mean, self.scale))
        reversal = ", channels reversed" if self.reverse_channels else ""
        claim = PixelInput(tuple(means), tuple(scales), self.reverse_channels)
        after = f"uint8{reversal}, (pixel - {means}) * {scales}"
        yield Edit("image_input", self.name, before=str(dtype), after=after, claim=claim)

    def _check(self, mean: Array, scale: Array, channels: int | str | None) -> None:
        if not (np.isfinite(mean).all() and np.isfinite(scale).all() and scale.all()):
            raise PassError(f"the mean and scale of {self.name!r} must be finite, and no scale may be 0")
        if self.reverse_channels and not isinstance(channels, int):
            raise PassError(f"to reverse the channels of {self.name!r}, bind the size of its last axis")
        for what, numbers in (("mean", mean), ("scale", scale)):
            if len(numbers) not in (1, channels):
                raise PassError(
                    f"the last axis of {self.name!r} has size {channels}, but its {what} has "
                    f"{len(numbers)} numbers; give one number, or one for each channel"
                )
