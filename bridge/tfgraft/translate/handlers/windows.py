"""What convolution and pooling share: layouts, strides and padding."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tfgraft.translate.builder import Builder
from tfgraft.translate.tensor import Dim, Tensor


def is_channels_first(b: Builder) -> bool:
    return str(b.attr("data_format", "NHWC")).startswith(("NC", "CHANNELS_FIRST"))


def to_channels_first(b: Builder, x: Tensor, rank: int) -> Tensor:
    x = x.hint([None] * rank)
    return x if is_channels_first(b) else x.move(-1, 1)


def from_channels_first(b: Builder, y: Tensor) -> Tensor:
    """The node's result in its own layout."""
    if is_channels_first(b):
        return y
    if b.is_unnamed(y):
        y.name, y.origin_name = f"{b.prefix}:0__nchw", b.node.output
    return y.move(1, -1)


def spatial(b: Builder, values: Sequence[Any]) -> list[Any]:
    """The spatial entries of a list with one entry for each axis."""
    return list(values[2:] if is_channels_first(b) else values[1:-1])


@dataclass
class Window:
    """A sliding window over the spatial axes of a channels-first tensor."""

    kernel: list[int]
    strides: list[int]
    dilations: list[int]
    padding: str
    explicit: list[int]
    """All the pads before, then all the pads after; zeros unless the padding is EXPLICIT."""

    @classmethod
    def of(cls, b: Builder, kernel: Sequence[int], strides: Sequence[int]) -> "Window":
        count = len(kernel)
        dilations = spatial(b, b.attr("dilations") or [1] * (count + 2))
        pads = b.attr("explicit_paddings") or [0] * (2 * count + 4)
        explicit = spatial(b, pads[::2]) + spatial(b, pads[1::2])
        return cls(list(kernel), spatial(b, strides), dilations, b.attr("padding"), explicit)

    @property
    def extents(self) -> list[int]:
        return [(k - 1) * d + 1 for k, d in zip(self.kernel, self.dilations, strict=True)]

    def pads(self, b: Builder, sizes: Sequence[Tensor]) -> Tensor:
        """The pads for an input of these spatial sizes."""
        if self.padding != "SAME":
            return b.vector(self.explicit)
        totals = [
            b.constant(extent - 1) if 1 in (step, extent) else (extent - 1 - (size - 1) % step).maximum(0)
            for size, extent, step in zip(sizes, self.extents, self.strides, strict=True)
        ]
        return b.vector([total / 2 for total in totals] + [total - total / 2 for total in totals])

    def attrs(self, x: Tensor) -> dict[str, Any] | None:
        """The ONNX attributes, or None if `x` must be padded by a node of its own."""
        attrs: dict[str, Any] = {"kernel_shape": self.kernel, "strides": self.strides}
        if max(self.dilations) > 1:
            attrs["dilations"] = self.dilations
        pads = self.pads(x.builder, x.dims()[2:]).value
        if pads is not None:
            return {**attrs, "pads": pads.tolist()}
        # onnxruntime's SAME_UPPER is wrong for a stride above the kernel size.
        fits = all(k >= s for k, s in zip(self.kernel, self.strides, strict=True))
        return {**attrs, "auto_pad": "SAME_UPPER"} if fits and "dilations" not in attrs else None

    def padded(self, x: Tensor, fill: float | None = None) -> Tensor:
        count = len(self.kernel)
        pads = self.pads(x.builder, x.dims()[2:])
        if pads.value is not None and not pads.value.any():
            return x
        full: list[Dim] = [0, 0, pads.slice(0, count), 0, 0, pads.slice(count)]
        kept = [x.known(0), x.known(1)] + [None] * count
        return x.apply("Pad", x.builder.vector(full), fill).hint(kept)

    def unpadded(self) -> "Window":
        return Window(self.kernel, self.strides, self.dilations, "VALID", [0] * len(self.explicit))

    def slide(
        self, kind: str, x: Tensor, *weights: Tensor, fill: float | None = None, **extra: Any
    ) -> Tensor:
        attrs = self.attrs(x)
        if attrs is None:
            return self.unpadded().slide(kind, self.padded(x, fill), *weights, **extra)
        return x.apply(kind, *weights, **attrs, **extra)

    def taps(self, x: Tensor, fill: float | None = None) -> list[Tensor]:
        """For each place in the window, in row-major order, the input seen through it."""
        views = [self.padded(x, fill)]
        for i, (extent, stride) in enumerate(zip(self.extents, self.strides, strict=True)):
            size = views[0].dim(i + 2)
            views = [
                view.slice(start, size - (extent - 1 - start), i + 2, stride)
                for view in views
                for start in range(0, extent, self.dilations[i])
            ]
        return views
