"""XLA's own ops, as JAX and compiled TensorFlow functions leave them."""

import string
from functools import reduce
from typing import Any

import numpy as np

from tfgraft.errors import CannotTranslateError
from tfgraft.runtimes.tensorflow_protos import xla_message
from tfgraft.translate.builder import Builder
from tfgraft.translate.driver import Driver
from tfgraft.translate.handlers.convolution import convolve
from tfgraft.translate.handlers.matmul import contract
from tfgraft.translate.handlers.pooling import lowest, max_pool_window
from tfgraft.translate.handlers.reduction import top
from tfgraft.translate.handlers.windows import Window
from tfgraft.translate.registry import handles
from tfgraft.translate.tensor import END, Operand, Tensor


def _numbers(b: Builder, kind: str) -> Any:
    b.ignore("precision_config", "indices_are_sorted")  # a CPU computes at full precision
    return xla_message(f"{kind}DimensionNumbers").FromString(
        b.attr("dimension_numbers").encode(errors="surrogateescape")
    )


def _corner(x: Tensor, starts: Tensor, sizes: Tensor) -> Tensor:
    """XLA moves a slice that would not fit."""
    return starts.long().clip(0, x.sizes() - sizes.long())


@handles("XlaDynamicSlice")
def dynamic_slice(b: Builder, x: Tensor, starts: Tensor, sizes: Tensor) -> Tensor:
    corner = _corner(x, starts, sizes)
    return x.apply("Slice", corner, corner + sizes.long()).hint(
        None if sizes.value is None else sizes.value.tolist()
    )


@handles("XlaDynamicUpdateSlice")
def dynamic_update_slice(b: Builder, x: Tensor, update: Tensor, starts: Tensor) -> Tensor:
    corner, sizes = _corner(x, starts, update.hint([None] * x.rank).sizes()), update.sizes()
    partial = [axis for axis in range(x.rank) if x.known(axis) is None or x.known(axis) != update.known(axis)]
    if not partial:
        return update
    # Only the axes up to the last one that is not replaced whole need coordinates.
    depth = partial[-1] + 1
    ranges = [
        (b.range(update.dim(i)) + corner.gather(i)).unsqueeze(*range(1, depth - i)) for i in range(depth)
    ]
    return x.apply(
        "ScatterND", b.stack([places.expand(sizes.slice(0, depth)) for places in ranges], -1), update
    )


def _spaced(x: Tensor, axis: int, low: int, high: int, gap: int, fill: Operand = 0) -> Tensor:
    """With `gap` fillers between the elements, and some at each end. A negative number cuts."""
    if gap:
        dims = x.dims()
        spread = x.unsqueeze(axis + 1).pad(axis + 1, 0, gap, fill)
        x = spread.reshape([*dims[:axis], dims[axis] * (gap + 1), *dims[axis + 1 :]]).slice(0, -gap, axis)
    x = x.pad(axis, max(low, 0), max(high, 0), fill)
    return x.slice(max(-low, 0), high if high < 0 else END, axis) if min(low, high) < 0 else x


@handles("XlaPad")
def pad(b: Builder, x: Tensor, fill: Tensor, *amounts: Tensor) -> Tensor:
    for axis, (low, high, gap) in enumerate(zip(*(y.constant("padding") for y in amounts), strict=True)):
        x = _spaced(x, axis, low, high, gap, fill)
    return x


def _windowed(
    x: Tensor, pads: list[list[int]], spacing: list[int], fill: Operand = 0
) -> tuple[Tensor, list[int]]:
    """A channels-first input after what ONNX's windows cannot do, and the pads that are left for them."""
    for axis, ((low, high), step) in enumerate(zip(pads, spacing, strict=True), 2):
        x = _spaced(x, axis, min(low, 0), min(high, 0), step - 1, fill)
    return x, [max(pair[end], 0) for end in (0, 1) for pair in pads]


@handles("XlaConv XlaConvV2")
def convolution(b: Builder, x: Tensor, kernel: Tensor, *options: Tensor) -> Tensor:
    axes, dtype = _numbers(b, "Convolution"), b.result_types[0].dtype
    strides, pads, spacing, dilations = (y.constant("window") for y in options[:4])
    if not x.is_float:
        raise CannotTranslateError("it convolves integers")
    x, kernel = (
        y.cast(np.promote_types(y.dtype, dtype) if dtype.kind == "f" else y.dtype) for y in (x, kernel)
    )
    x = x.transpose(
        [axes.input_batch_dimension, axes.input_feature_dimension, *axes.input_spatial_dimensions]
    )
    features = axes.kernel_input_feature_dimension, axes.kernel_output_feature_dimension
    kernel = kernel.transpose([*axes.kernel_spatial_dimensions, *features])
    x, explicit = _windowed(x, pads, spacing)
    window = Window(list(map(kernel.static, range(len(strides)))), strides, dilations, "EXPLICIT", explicit)
    order = [axes.output_batch_dimension, axes.output_feature_dimension, *axes.output_spatial_dimensions]
    return convolve(b, x, kernel, window, b.node.op).transpose(np.argsort(order).tolist())


@handles("XlaDot XlaDotV2")
def dot(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    axes, dtype = _numbers(b, "Dot"), b.result_types[0].dtype
    left, right = list(string.ascii_lowercase[: x.rank]), list(string.ascii_uppercase[: y.rank])
    own = [*axes.lhs_batch_dimensions, *axes.lhs_contracting_dimensions]
    for i, j in zip(own, [*axes.rhs_batch_dimensions, *axes.rhs_contracting_dimensions], strict=True):
        right[j] = left[i]
    result = [left[i] for i in axes.lhs_batch_dimensions] + [
        c for c in left + right if (c in left) != (c in right)
    ]
    if not (x.is_float and x.dtype == y.dtype and x.dtype.itemsize >= dtype.itemsize):
        x, y = x.cast(dtype), y.cast(dtype)
    return contract(x, "".join(left), y, "".join(right), "".join(result))


@handles("XlaGather")
def gather(b: Builder, x: Tensor, starts: Tensor, sizes: Tensor) -> Tensor:
    """Gathers the slices with the axes in the order [*batch, *slice], and then arranges those."""
    axes, extents = _numbers(b, "Gather"), sizes.constant("slice size")
    if getattr(axes, "operand_batching_dims", None):  # an older TensorFlow has none
        raise CannotTranslateError("it has batching dimensions")
    starts = (
        starts.unsqueeze(-1)
        if axes.index_vector_dim == starts.rank
        else starts.move(axes.index_vector_dim, -1)
    )
    moved, batch = list(axes.start_index_map), starts.rank - 1
    whole = [axis for axis in range(x.rank) if axis not in moved]
    for axis in whole:
        x = x if x.known(axis) == extents[axis] else x.slice(0, extents[axis], axis)
    x, window = x.transpose(moved + whole), [extents[axis] for axis in moved]
    corners = starts.long().clip(0, x.sizes().slice(0, len(moved)) - window)
    offsets = np.moveaxis(np.indices(window, np.int64), 0, -1)
    y = x.apply("GatherND", corners.unsqueeze(*range(batch, batch + len(moved))) + offsets)
    y = y.hint([None] * (batch + x.rank)).transpose(
        [*range(batch), *(batch + np.argsort(moved + whole)).tolist()]
    )
    y = y.squeeze(*(batch + axis for axis in axes.collapsed_slice_dims))
    order = [axis for axis in range(y.rank) if axis not in axes.offset_dims] + list(axes.offset_dims)
    return y.transpose(np.argsort(order).tolist())


@handles("XlaReduceWindow")
def reduce_window(b: Driver, x: Tensor, start: Tensor, *options: Tensor) -> Tensor:
    """Pooling, with the axes that no window spans as the batch."""
    body = b.node.bodies["computation"]
    combiner = body.origin(body.results[0])
    kind = {"Add": "Add", "AddV2": "Add", "Maximum": "Max", "Minimum": "Min", "Mul": "Mul"}.get(combiner.op)
    if kind is None or {body.origin(y).output for y in combiner.inputs} != set(body.args):
        raise CannotTranslateError("it reduces by another function than a sum, product, maximum or minimum")
    neutral = {"Add": 0, "Mul": 1, "Max": lowest(x.dtype), "Min": -lowest(x.dtype) - (not x.is_float)}[kind]
    if start.constant("initial value") != neutral:
        raise CannotTranslateError("its initial value would change the result")
    settings = list(zip(*(y.constant("window") for y in options), strict=True))
    spanned = [axis for axis, row in enumerate(settings) if row != (1, 1, 1, 1, [0, 0])] or [x.rank - 1]
    others = [axis for axis in range(x.rank) if axis not in spanned]
    kernel, strides, spacing, dilations, pads = map(
        list, zip(*(settings[axis] for axis in spanned), strict=True)
    )
    x = x.transpose(others + spanned)
    leading = x.dims()[: len(others)]
    x, explicit = _windowed(
        x if len(others) == 2 else x.reshape([-1, 1, *x.dims()[len(others) :]]), pads, spacing, start
    )
    window = Window(kernel, strides, dilations, "EXPLICIT", explicit)
    if kind == "Max" and x.is_float and len(kernel) <= 3 and max(dilations) == 1:
        y = max_pool_window(window, x)
    else:
        y = reduce(lambda total, tap: total.apply(kind, tap), window.taps(x, neutral))
    y = y if len(others) == 2 else y.reshape([*leading, *y.dims()[2:]])
    return y.transpose(np.argsort(others + spanned).tolist())


@handles("XlaSort XlaKeyValueSort")
def sort(b: Builder, keys: Tensor, *values: Tensor) -> list[Tensor]:
    ordered, places = top(keys, keys.dim(-1), largest=False)
    return [ordered, *(x.apply("GatherElements", places, axis=-1) for x in values)]


@handles("XlaSharding")
def sharding(b: Builder, x: Tensor) -> Tensor:
    b.ignore("sharding", "unspecified_dims")  # these say which device holds which part
    return x
