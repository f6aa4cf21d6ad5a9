"""The three resize ops that ONNX's Resize expresses."""

import numpy as np

from tfgraft.graph.kinds import RESIZES
from tfgraft.translate.builder import Builder
from tfgraft.translate.handlers.windows import from_channels_first, to_channels_first
from tfgraft.translate.registry import handles
from tfgraft.translate.tensor import Tensor
from tfgraft_passes.surgery.swap_resize import resize_attributes


@handles(" ".join(RESIZES))
def resize(b: Builder, images: Tensor, size: Tensor) -> Tensor:
    mode = RESIZES[b.node.op]
    grid = "half_pixel" if b.attr("half_pixel_centers") else "asymmetric"
    grid = "align_corners" if b.attr("align_corners") else grid
    images, attrs = images if mode == "nearest" else images.cast(np.float32), resize_attributes(mode, grid)
    x = to_channels_first(b, images, 4)
    sizes = b.vector([x.sizes().slice(0, 2), size.hint([2])])
    y = b.principal(x.apply("Resize", None, None, sizes, **attrs))
    return from_channels_first(b, y.hint(None if sizes.partial is None else list(sizes.partial)))
