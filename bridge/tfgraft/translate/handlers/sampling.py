"""Reading images at computed coordinates."""

from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

from tfgraft.translate.builder import Builder
from tfgraft.translate.registry import handles
from tfgraft.translate.tensor import Tensor


def _pixels(
    images: Tensor, batch: Tensor, dtype: DTypeLike = np.float32
) -> Callable[[Tensor, Tensor], Tensor]:
    """A reader of whole-number coordinates, which it clamps to the image."""
    _, height, width, channels = images.hint([None] * 4).dims()
    table, first_row = images.reshape([-1, channels]), batch.long().unsqueeze(1, 2) * height

    def read(y: Tensor, x: Tensor) -> Tensor:
        row, column = y.long().clip(0, height - 1), x.long().clip(0, width - 1)
        return table.gather((first_row + row) * width + column).cast(dtype)

    return read


def _interpolated(read: Callable[[Tensor, Tensor], Tensor], y: Tensor, x: Tensor, nearest: bool) -> Tensor:
    if nearest:  # halves round away from zero
        return read(*((abs(v) + 0.5).floor() * v.apply("Sign") for v in (y, x)))
    top, left = y.floor(), x.floor()

    def along_row(row: Tensor) -> Tensor:
        first = read(row, left)
        return first + (read(row, left + 1) - first) * (x - left).unsqueeze(-1)

    upper = along_row(top)
    return upper + (along_row(top + 1) - upper) * (y - top).unsqueeze(-1)


def _is_inside(images: Tensor, y: Tensor, x: Tensor) -> Tensor:
    bottom, right = ((images.dim(axis) - 1).cast(x.dtype) for axis in (1, 2))
    return (((y >= 0) & (y <= bottom)) & ((x >= 0) & (x <= right))).unsqueeze(-1)


@handles("CropAndResize")
def crop_and_resize(b: Builder, images: Tensor, boxes: Tensor, batch: Tensor, size: Tensor) -> Tensor:
    def coordinates(axis: int) -> Tensor:
        start, stop = boxes.slice(axis, axis + 1, 1), boxes.slice(axis + 2, axis + 3, 1)
        last, count = (images.dim(axis + 1) - 1).cast(np.float32), size.gather(axis)
        step = (stop - start) * last / (count - 1).maximum(1).cast(np.float32)
        spread = start * last + b.range(count).cast(np.float32) * step
        return (count > 1).where(spread, (start + stop) * 0.5 * last)

    y, x = coordinates(0).unsqueeze(2), coordinates(1).unsqueeze(1)
    crops = _interpolated(_pixels(images, batch), y, x, b.attr("method") == "nearest")
    return _is_inside(images, y, x).where(crops, b.attr("extrapolation_value"))


def _folded(x: Tensor, size: Tensor, mode: str) -> Tensor:
    """A coordinate brought into the image, as the fill mode says."""
    if mode == "CONSTANT":
        return x
    size = size.cast(np.float32)
    if mode == "REFLECT":
        period = size * 2
        below = (x < -period).where(x + period * (-x / period).floor(), x)
        above = x - period * (x / period).floor()
        below, above = (below < -size).where(below + period, -below - 1), above.minimum(period - above - 1)
        x = (x < 0).where(below, (x > size - 1).where(above, x))
    elif mode == "WRAP":
        period = (size - 1).maximum(1)
        below, above = x + size * ((-x / period).floor() + 1), x - size * (x / period).floor()
        x = (x < 0).where(below, (x > size - 1).where(above, x))
    return x.clip(0, size - 1)


@handles("ImageProjectiveTransformV2 ImageProjectiveTransformV3")
def projective_transform(
    b: Builder, images: Tensor, transforms: Tensor, size: Tensor, fill: Tensor | None = None
) -> Tensor:
    t = [entry.unsqueeze(1, 2) for entry in transforms.hint([None, 8]).unstack(1)]
    row, column = (b.range(size.gather(axis)).cast(np.float32) for axis in (0, 1))
    row = row.unsqueeze(1)
    depth = t[6] * column + t[7] * row + 1
    x = _folded((t[0] * column + t[1] * row + t[2]) / depth, images.dim(2), b.attr("fill_mode"))
    y = _folded((t[3] * column + t[4] * row + t[5]) / depth, images.dim(1), b.attr("fill_mode"))
    pixels = _pixels(images, b.range(images.dim(0)))

    def read(y: Tensor, x: Tensor) -> Tensor:
        return _is_inside(images, y, x).where(pixels(y, x), fill or 0)

    result = _interpolated(read, y, x, b.attr("interpolation") == "NEAREST")
    return depth.equals(0).unsqueeze(-1).where(fill or 0, result)


@handles("Resampler Addons>Resampler")
def resampler(b: Builder, images: Tensor, points: Tensor) -> Tensor:
    """Bilinear, at points that are (x, y) in pixels, with zeros round the image."""
    x, y = points.reshape([points.dim(0), points.sizes().slice(1, -1).reduce("Prod"), 1, 2]).wide().unstack(3)
    pixels = _pixels(images, b.range(images.dim(0)), x.dtype)

    def read(y: Tensor, x: Tensor) -> Tensor:
        return _is_inside(images, y, x).where(pixels(y, x), 0)

    # Further out all is zero, and these bounds keep infinities out of the weights.
    y, x = (v.clip(-1, images.dim(axis).cast(v.dtype)) for v, axis in ((y, 1), (x, 2)))
    return _interpolated(read, y, x, nearest=False).reshape([points.sizes().slice(0, -1), images.dim(3)])
