"""Resizing with kernels that ONNX's Resize lacks, as one weight matrix for each axis."""

import math
from collections.abc import Callable

import numpy as np

from tfgraft.translate.builder import Builder
from tfgraft.translate.handlers.special import polynomial
from tfgraft.translate.registry import handles
from tfgraft.translate.tensor import Tensor


def _resampled(images: Tensor, size: Tensor, weights: Callable[[int, Tensor, Tensor], Tensor]) -> Tensor:
    """`weights(axis, old size, new size)` gives a [new, old] matrix."""
    x = images.hint([None] * 4).cast(np.float32).move(-1, 1)
    rows, columns = (weights(axis, x.dim(axis + 2), size.gather(axis).long()) for axis in (0, 1))
    return (rows @ (x @ columns.transpose([1, 0]))).move(1, -1)


def _places(count: Tensor) -> Tensor:
    return count.builder.range(count).cast(np.float32)


@handles("ResizeArea")
def resize_area(b: Builder, images: Tensor, size: Tensor) -> Tensor:
    def weights(axis: int, old: Tensor, new: Tensor) -> Tensor:
        inset = ((new > 1) & (old > 1)).long() if b.attr("align_corners") else b.constant(0)
        scale = (old - inset).cast(np.float32) / (new - inset).cast(np.float32)
        start, stop = ((_places(new) + edge).unsqueeze(1) * scale for edge in (0, 1))
        cell_ends = b.range(old).equals(old - 1).where(np.inf, _places(old) + 1)  # the last pixel repeats
        return (stop.minimum(cell_ends) - start.maximum(_places(old))).maximum(0) / scale

    return _resampled(images, size, weights)


def _lanczos(radius: int) -> Callable[[Tensor], Tensor]:
    def kernel(x: Tensor) -> Tensor:
        angle = x * math.pi
        wave = angle.apply("Sin") * (angle / radius).apply("Sin") * radius / (angle * angle)
        return (x > radius).where(0, (x <= 1e-3).where(1, wave))

    return kernel


def _cubic(near: list[float], far: list[float]) -> Callable[[Tensor], Tensor]:
    return lambda x: (x >= 2).where(0, (x >= 1).where(polynomial(x, far), polynomial(x, near)))


_KERNELS: dict[str, Callable[[Tensor], Tensor]] = {
    "box": lambda x: ((0.5 - x).apply("Sign") + 1) / 2,
    "gaussian": lambda x: (x >= 1.5).where(0, (x * x * -2).exp()),
    "keyscubic": _cubic([1, 0, -2.5, 1.5], [2, -4, 2.5, -0.5]),
    "lanczos1": _lanczos(1),
    "lanczos3": _lanczos(3),
    "lanczos5": _lanczos(5),
    "mitchellcubic": _cubic([8 / 9, 0, -2, 7 / 6], [16 / 9, -10 / 3, 2, -7 / 18]),
    "triangle": lambda x: (1 - x).maximum(0),
}


@handles("ScaleAndTranslate")
def scale_and_translate(
    b: Builder, images: Tensor, size: Tensor, scale: Tensor, translation: Tensor
) -> Tensor:
    def weights(axis: int, old: Tensor, new: Tensor) -> Tensor:
        stride = 1 / scale.gather(axis)
        centres = ((_places(new) + 0.5) * stride - stride * translation.gather(axis)).unsqueeze(1)
        distances = abs(_places(old) + 0.5 - centres)
        if b.attr("antialias"):
            distances = distances * (1 / stride.maximum(1))
        raw = _KERNELS[b.attr("kernel_type").lower()](distances)
        total = raw.reduce("Sum", 1, keep=True)
        is_inside = (centres >= 0) & (centres <= old.cast(np.float32)) & (abs(total) > 1e-35)
        return is_inside.where(raw / total, 0)

    return _resampled(images, size, weights)
