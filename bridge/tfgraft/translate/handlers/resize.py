"""The three resize ops that ONNX's Resize expresses."""

from typing import Any

import numpy as np

from tfgraft.graph.kinds import RESIZES
from tfgraft.translate.builder import Builder
from tfgraft.translate.handlers.windows import from_channels_first, to_channels_first
from tfgraft.translate.kernels import working_type
from tfgraft.translate.registry import handles
from tfgraft.translate.tensor import Tensor
from tfgraft_passes.surgery.swap_resize import resize_attributes


@handles(" ".join(RESIZES))
def resize(b: Builder, images: Tensor, size: Tensor) -> Tensor:
    mode = RESIZES[b.node.op]
    grid = "half_pixel" if b.attr("half_pixel_centers") else "asymmetric"
    grid = "align_corners" if b.attr("align_corners") else grid
    attrs = resize_attributes(mode, grid)
    if mode != "nearest":
        return _resized(b, images.cast(np.float32), size, attrs)
    if working_type("Resize", images.dtype) is not None:
        return _resized(b, images, size, attrs)
    # Resize the numbers of the pixels, and fetch those.
    batch, rows, columns, depth = images.hint([None] * 4).dims()
    places = b.range(rows * columns).cast(np.int32).reshape([1, rows, columns, 1])
    picks = _resized(b, places, size, attrs).squeeze(0, 3)
    b.main = None
    return images.reshape([batch, rows * columns, depth]).gather(picks, 1)


def _resized(b: Builder, images: Tensor, size: Tensor, attrs: dict[str, Any]) -> Tensor:
    return from_channels_first(b, resize_channels_first(to_channels_first(b, images, 4), size, attrs))


def resize_channels_first(x: Tensor, size: Tensor, attrs: dict[str, Any]) -> Tensor:
    sizes = x.builder.vector([x.sizes().slice(0, 2), size.hint([2])])
    y = x.builder.principal(x.apply("Resize", None, None, sizes, **attrs))
    return y.hint(None if sizes.partial is None else list(sizes.partial))
