"""Convolutions, pools and block moves, from slices and matrix products. Attributes are ONNX's."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from tfgraft.translate.tensor import Dim, Tensor


def _taps(
    x: Tensor,
    fill: float,
    kernel_shape: Sequence[int],
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    auto_pad: str = "NOTSET",
) -> list[Tensor]:
    """For each place in the window, in row-major order, the input seen through it."""
    count, views = len(kernel_shape), [x]
    for i, size in enumerate(kernel_shape):
        stride, dilation, axis = strides[i] if strides else 1, dilations[i] if dilations else 1, i + 2
        reach = (size - 1) * dilation
        ends: Sequence[Dim] = pads[i::count] or (0, 0)
        if auto_pad == "SAME_UPPER":
            total = (reach - (x.dim(axis) - 1) % stride).maximum(0)
            ends = total / 2, total - total / 2
        starts = (x.dim(axis) + ends[0] + ends[1] - reach).maximum(0)
        views = [view.pad(axis, ends[0], ends[1], fill) for view in views]
        views = [v.slice(k, starts + k, axis, stride) for v in views for k in range(0, reach + 1, dilation)]
    return views


def _convolution(x: Tensor, weights: Tensor, group: int = 1, **window: Any) -> Tensor:
    patches = x.builder.stack(_taps(x, 0, **window), 2)
    batch, _, _, *sizes = patches.dims()
    outputs, depth = weights.dim(0), weights.sizes().slice(1).reduce("Prod")
    columns = patches.reshape([batch, group, depth, x.builder.vector(sizes).reduce("Prod")])
    return (weights.reshape([group, outputs / group, depth]) @ columns).reshape([batch, outputs, *sizes])


def _transposed_convolution(
    x: Tensor, weights: Tensor, kernel_shape: Sequence[int], group: int = 1, **window: Any
) -> Tensor:
    """Put zeros between the pixels, and convolve with the mirrored kernel."""
    count, rest = len(kernel_shape), weights.dims()[1:]
    strides, dilations = (window.get(name, [1] * count) for name in ("strides", "dilations"))
    pads, extra = window.get("pads", [0] * 2 * count), window.get("output_padding", [0] * count)
    for i, (size, stride) in enumerate(zip(kernel_shape, strides, strict=True)):
        axis, reach, sizes = i + 2, (size - 1) * dilations[i], x.dims()
        sizes[axis] = sizes[axis] * stride
        x = x.unsqueeze(axis + 1).pad(axis + 1, 0, stride - 1).reshape(sizes)
        x = x.pad(axis, reach, reach + extra[i]).slice(pads[i], axis=axis)
        x = x.slice(0, x.dim(axis) - (stride - 1) - pads[i + count], axis)
        weights = weights.flip(axis)
    weights = weights.reshape([group, -1, *rest]).move(1, 2).reshape([rest[0] * group, -1, *rest[1:]])
    return _convolution(x, weights, group, kernel_shape=kernel_shape, dilations=dilations)


def _average_pool(x: Tensor, **window: Any) -> Tensor:
    ones = x.builder.full([1, 1, *x.dims()[2:]], 1, x.dtype)
    total, count = (reduce(Tensor.__add__, _taps(y, 0, **window)) for y in (x, ones))
    return total / count


def _max_pool(x: Tensor, **window: Any) -> Tensor:
    return reduce(Tensor.maximum, _taps(x, int(np.iinfo(x.dtype.name).min), **window))


def _depth_to_space(x: Tensor, blocksize: int) -> Tensor:
    batch, depth, rows, columns = x.dims()
    depth = depth / blocksize**2
    x = x.reshape([batch, blocksize, blocksize, depth, rows, columns]).transpose([0, 3, 4, 1, 5, 2])
    return x.reshape([batch, depth, rows * blocksize, columns * blocksize])


def _space_to_depth(x: Tensor, blocksize: int) -> Tensor:
    batch, depth, rows, columns = x.dims()
    rows, columns = rows / blocksize, columns / blocksize
    x = x.reshape([batch, depth, rows, blocksize, columns, blocksize]).transpose([0, 3, 5, 1, 2, 4])
    return x.reshape([batch, depth * blocksize**2, rows, columns])


SPELLINGS: dict[str, Callable[..., Tensor]] = {
    "AveragePool": _average_pool,
    "Conv": _convolution,
    "ConvTranspose": _transposed_convolution,
    "DepthToSpace": _depth_to_space,
    "MaxPool": _max_pool,
    "SpaceToDepth": _space_to_depth,
}
