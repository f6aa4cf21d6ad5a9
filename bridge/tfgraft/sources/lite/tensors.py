"""The types, grids and stored values of a Lite file's tensors."""

import math
import re
from typing import Any, NamedTuple

import numpy as np

from tfgraft.errors import UnsupportedError
from tfgraft.request import limits
from tfgraft.runtimes.arrays import Array
from tfgraft.runtimes.dtypes import DType
from tfgraft.runtimes.lite import indices, names_of

_PACKED_BITS = {"INT4": 4, "INT2": 2}


class Grid(NamedTuple):
    """An integer stands for `scale * (integer - zero)`. Both are vectors along `axis`, unless that is -1."""

    scale: Array
    zero: Array
    axis: int
    dtype: DType


def stored_name(tensor: Any) -> str:
    return str((tensor.name or b"").decode(errors="replace"))


def node_name(stored: str) -> str:
    """As TensorFlow allows it. Converters join the names of all that they fused with semicolons."""
    return re.sub(r"[^\w./-]", "_", stored.removesuffix(":0").partition(";")[0], flags=re.ASCII).lstrip("_/-")


def dtype_of(tensor: Any) -> DType:
    name = names_of("TensorType").get(tensor.type, f"number {tensor.type}")
    if name not in _PACKED_BITS and name.lower() not in DType.__members__:
        raise UnsupportedError(
            f"Tensor {stored_name(tensor)} has the type {name}. Export it with 8 or more bits."
        )
    return DType.int8 if name in _PACKED_BITS else DType[name.lower()]


def shape_of(tensor: Any) -> tuple[int | None, ...]:
    sizes = indices(tensor.shapeSignature) or indices(tensor.shape)
    return tuple(size if size >= 0 else None for size in sizes)


def grid_of(tensor: Any) -> Grid | None:
    stored, dtype = tensor.quantization, dtype_of(tensor)
    if stored is not None and stored.details is not None:
        raise UnsupportedError(
            f"Tensor {stored_name(tensor)} is quantised in blocks. Export it with one scale for each channel."
        )
    scale = np.array(() if stored is None or stored.scale is None else stored.scale, "f4")
    # A single 0 says that there is no scale. A 0 for each channel is what a dead layer gets.
    if (scale.size < 2 and not scale.any()) or not dtype.is_integer:
        return None
    zero = np.resize(np.array(indices(stored.zeroPoint) or [0], "i4"), scale.shape)
    if scale.size == 1:
        return Grid(scale.reshape(()), zero.reshape(()), -1, dtype)
    # Some converters gave a bias the axis of its layer's weights.
    return Grid(scale, zero, stored.quantizedDimension if len(tensor.shape) > 1 else 0, dtype)


def value_of(tensor: Any, model: Any, content: bytes) -> Array | None:
    """None unless the file stores it."""
    if getattr(tensor, "externalBuffer", 0):  # early schemas lack it
        raise UnsupportedError(
            f"Tensor {stored_name(tensor)} lies in another file. Export the model as one file."
        )
    buffer, shape, dtype = model.buffers[tensor.buffer], indices(tensor.shape), dtype_of(tensor)
    # A large model's buffers follow the flatbuffer.
    data = np.frombuffer(content, "u1", buffer.size, buffer.offset) if buffer.offset > 1 else buffer.data
    if data is None or not len(data):
        return None
    if dtype == DType.string:
        count, raw = math.prod(shape), data.tobytes()
        ends = np.frombuffer(raw, "<i4", count + 1, 4)
        return np.array([raw[ends[i] : ends[i + 1]] for i in range(count)], object).reshape(shape)
    if bits := _PACKED_BITS.get(names_of("TensorType")[tensor.type]):
        lifted = data[:, None] << np.arange(8 - bits, -1, -bits, dtype="u1")
        data = (lifted.view("i1") >> (8 - bits)).ravel()
    values = np.frombuffer(data, dtype.numpy, len(data) // dtype.numpy.itemsize)
    if tensor.sparsity:
        limits.check_size(f"Tensor {stored_name(tensor)}", shape, limits.MAX_REPEATED_ELEMENTS)
        return _densified(values, shape, tensor.sparsity)
    return values[: math.prod(shape)].reshape(shape)


def _densified(values: Array, shape: list[int], sparsity: Any) -> Array:
    """Each level lists its entries under each entry of the level above. Levels past the rank lie within blocks."""
    order, blocked = indices(sparsity.traversalOrder), indices(sparsity.blockMap)
    places = np.zeros((0, 1), "i8")
    for level in sparsity.dimMetadata:
        if names_of("DimensionType")[level.format] == "DENSE":
            limits.check_size("A sparse tensor", [level.denseSize, places.shape[1]], math.prod(shape))
            counts, own = level.denseSize, np.tile(np.arange(level.denseSize), places.shape[1])
        else:
            counts, own = np.diff(indices(level.arraySegments.values)), level.arrayIndices.values
        places = np.vstack([places.repeat(counts, axis=1), np.array(own, "i8")])
    places = places[np.argsort(order)]
    for level, axis in enumerate(blocked, len(shape)):
        places[axis] = places[axis] * sparsity.dimMetadata[order.index(level)].denseSize + places[level]
    dense = np.zeros(shape, values.dtype)
    dense[tuple(places[: len(shape)])] = values
    return dense
