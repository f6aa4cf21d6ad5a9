"""The three resize ops that ONNX's Resize expresses."""

from typing import Any

import numpy as np

from tfgraft.translate.builder import Builder
from tfgraft.translate.handlers.windows import from_channels_first, to_channels_first
from tfgraft.translate.registry import handles
from tfgraft.translate.tensor import Tensor

_MODES = {"ResizeNearestNeighbor": "nearest", "ResizeBilinear": "linear", "ResizeBicubic": "cubic"}


@handles(" ".join(_MODES))
def resize(b: Builder, images: Tensor, size: Tensor) -> Tensor:
    mode = _MODES[b.node.op]
    grid = "half_pixel" if b.attr("half_pixel_centers") else "asymmetric"
    grid = "align_corners" if b.attr("align_corners") else grid
    attrs: dict[str, Any] = {"mode": mode, "coordinate_transformation_mode": grid}
    if mode == "nearest":
        attrs["nearest_mode"] = "floor" if grid == "asymmetric" else "round_prefer_ceil"
    else:
        images = images.cast(np.float32)
    if mode == "cubic":
        attrs["cubic_coeff_a"] = -0.5 if grid == "half_pixel" else -0.75
        attrs["exclude_outside"] = int(grid == "half_pixel")
    x = to_channels_first(b, images, 4)
    sizes = b.vector([x.sizes().slice(0, 2), size.hint([2])])
    y = b.principal(x.apply("Resize", None, None, sizes, **attrs))
    return from_channels_first(b, y.hint(None if sizes.partial is None else list(sizes.partial)))
