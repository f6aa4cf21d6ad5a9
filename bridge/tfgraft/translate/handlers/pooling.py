"""Pooling and the other ops that slide a window without weights."""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from tfgraft.errors import CannotTranslateError
from tfgraft.translate.builder import Builder
from tfgraft.translate.handlers import windows
from tfgraft.translate.handlers.convolution import spread_back
from tfgraft.translate.handlers.windows import Window, from_channels_first, spatial, to_channels_first
from tfgraft.translate.registry import handles
from tfgraft.translate.tensor import Tensor


def _window(b: Builder, kernel: Sequence[int], strides: Sequence[int]) -> Window:
    if any(math.prod(spatial(b, each)) != math.prod(each) for each in (kernel, strides)):
        raise CannotTranslateError("it pools over the batch or the channels")
    return Window.of(b, spatial(b, kernel), strides)


def lowest(dtype: np.dtype[np.generic]) -> float:
    return -np.inf if dtype.kind == "f" else int(np.iinfo(dtype.name).min)


def max_pool_window(window: Window, x: Tensor) -> Tensor:
    if any(pad >= k for pad, k in zip(window.explicit, window.kernel * 2, strict=True)):
        return window.unpadded().slide("MaxPool", window.padded(x, lowest(x.dtype)))
    return window.slide("MaxPool", x, fill=lowest(x.dtype))


@handles("MaxPool MaxPool3D MaxPoolV2")
def max_pool(b: Builder, x: Tensor, *sizes: Tensor) -> Tensor:
    kernel, strides = [v.constant("window") for v in sizes] or map(b.attr, ("ksize", "strides"))
    if kernel[-1] == strides[-1] == math.prod(kernel) > 1 and not windows.is_channels_first(b):
        b.ignore("padding", "explicit_paddings")  # the window must divide the depth
        return x.reshape([*x.dims()[:-1], x.dim(-1) / kernel[-1], kernel[-1]]).reduce("Max", -1)
    y = max_pool_window(_window(b, kernel, strides), to_channels_first(b, x, len(kernel)))
    return from_channels_first(b, b.principal(y))


@handles("AvgPool AvgPool3D")
def average_pool(b: Builder, x: Tensor) -> Tensor:
    window = _window(b, b.attr("ksize"), b.attr("strides"))
    x = to_channels_first(b, x, len(b.attr("ksize")))
    y = b.principal(window.slide("AveragePool", x))
    if window.attrs(x) is None:  # the zeros that were padded in must not count
        y = y / window.slide("AveragePool", b.full([1, 1, *x.dims()[2:]], 1, x.dtype))
    return from_channels_first(b, y)


def _places_of_maxima(b: Builder, window: Window, x: Tensor, places: Tensor) -> Tensor:
    """For each window, the entry of `places` at its first maximum."""
    best = b.stack(window.taps(x, lowest(x.dtype))).apply("ArgMax", axis=0)
    return b.stack(window.taps(places)).apply("GatherElements", best, axis=0).squeeze(0)


@handles("MaxPoolWithArgmax")
def max_pool_with_argmax(b: Builder, x: Tensor) -> list[Tensor]:
    window = _window(b, b.attr("ksize"), b.attr("strides"))
    places = b.range(x.sizes().reduce("Prod")).reshape(x.sizes())
    if not b.attr("include_batch_in_index"):
        places = places % x.sizes().slice(1).reduce("Prod")
    x, places = to_channels_first(b, x, 4), to_channels_first(b, places, 4)
    y = b.principal(max_pool_window(window, x))
    return [from_channels_first(b, y), _places_of_maxima(b, window, x, places).move(1, -1)]


@handles("MaxPoolGrad")
def max_pool_grad(b: Builder, x: Tensor, y: Tensor, grad: Tensor) -> Tensor:
    b.require_opset(16)
    window = _window(b, b.attr("ksize"), b.attr("strides"))
    x, grad = to_channels_first(b, x, 4), to_channels_first(b, grad, 4)
    count = x.sizes().reduce("Prod")
    places = _places_of_maxima(b, window, x, b.range(count).reshape(x.sizes()))
    zeros = b.full([count], 0, x.dtype)
    total = zeros.apply("ScatterElements", places.flat(), grad.flat(), reduction="add")
    return from_channels_first(b, total.reshape(x.sizes()))


@handles("AvgPoolGrad")
def average_pool_grad(b: Builder, shape: Tensor, grad: Tensor) -> Tensor:
    window = _window(b, b.attr("ksize"), b.attr("strides"))
    sizes, grad = spatial(b, shape.long().hint([4]).unstack()), to_channels_first(b, grad, 4)
    ones = b.full([1, 1, *window.kernel], 1, grad.dtype)
    shares = grad / window.slide("Conv", b.full([1, 1, *sizes], 1, grad.dtype), ones)
    spread = spread_back(window, shares.reshape([-1, 1, *shares.dims()[2:]]), ones, sizes, 1)
    return from_channels_first(b, spread.reshape([*grad.dims()[:2], *sizes]))


def _dilated_window(b: Builder, kernel: Sequence[int]) -> Window:
    window = Window.of(b, kernel, b.attr("strides"))
    window.dilations = spatial(b, b.attr("rates", [1] * (len(kernel) + 2)))
    return window


@handles("Dilation2D")
def dilation(b: Builder, x: Tensor, kernel: Tensor) -> Tensor:
    window = _dilated_window(b, [kernel.static(0), kernel.static(1)])
    offsets = kernel.reshape([math.prod(window.kernel), -1, 1, 1]).unstack()
    low = lowest(x.dtype) if x.is_float else lowest(x.dtype) // 2
    taps = window.taps(to_channels_first(b, x, 4), low)
    sums = [tap + offset for tap, offset in zip(taps, offsets, strict=True)]
    return from_channels_first(b, reduce(Tensor.maximum, sums))


@handles("ExtractImagePatches ExtractVolumePatches")
def extract_patches(b: Builder, x: Tensor) -> Tensor:
    window = _dilated_window(b, spatial(b, b.attr("ksizes")))
    count = len(window.kernel)
    x = to_channels_first(b, x, count + 2)
    if window.padding == "SAME":
        x = window.padded(x)
    x = x.move(1, -1)
    for i in reversed(range(count)):  # each spatial axis becomes (patch, place in the patch)
        patches = (x.dim(i + 1) + (window.strides[i] - window.extents[i])).maximum(0) / window.strides[i]
        starts = (b.range(patches) * window.strides[i]).unsqueeze(1)
        x = x.gather(starts + np.arange(window.kernel[i]) * window.dilations[i], i + 1)
    x = x.transpose([0, *range(1, 2 * count, 2), *range(2, 2 * count + 1, 2), 2 * count + 1])
    return x.reshape([*x.dims()[: count + 1], x.dim(-1) * math.prod(window.kernel)])
