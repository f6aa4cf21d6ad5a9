"""Rules for the Lite operators that hold weights or slide a window."""

import struct
from typing import Any

from tfgraft.errors import CannotTranslateError
from tfgraft.runtimes.lite import names_of
from tfgraft.sources.lite.subgraph import Operator, Rule
from tfgraft.sources.lite.tensors import shape_of


def _window(op: Operator, field: str, axes: str = "HW") -> list[int]:
    """Such as the strides, by `stride{}`."""
    return [1, *(op.option(field.format(axis), 1) for axis in axes), 1]


def _sliding(op: Operator, axes: str = "HW") -> dict[str, Any]:
    return {"padding": names_of("Padding")[op.option("padding")], "strides": _window(op, "stride{}", axes)}


def _dilated(op: Operator, axes: str = "HW") -> dict[str, Any]:
    return _sliding(op, axes) | {"dilations": _window(op, "dilation{}Factor", axes)}


def _biased(op: Operator, y: str, bias: str | None, places: tuple[int, int, int] = (0, 1, 2)) -> str:
    """`places` are those of the data, the weights and the bias. An integer kernel ignores the bias's own scale."""
    if bias is None:
        return y
    data, weights, own = map(op.grid, places)
    if data and weights and not op.scope.dtype(stored := op.stored_input(places[2])).is_floating:
        scale, dtype = data.scale * weights.scale, op.scope.dtype(stored)
        if own is None or own.scale.shape != scale.shape or (own.scale != scale).any():
            grid = weights._replace(scale=scale, zero=0 * weights.zero, axis=scale.ndim - 1, dtype=dtype)
            bias = op.scope.dequantised(stored, grid)
    return op("AddV2", y, bias)


def _convolution(op: Operator, x: str, weights: str, bias: str | None = None) -> str:
    """A depthwise one is a grouped one, which keeps its weights' last axis whole for their scales."""
    order = [1, 2, 3, 0] if op.kind == "CONV_2D" else [1, 2, 0, 3]
    x = op("EnsureShape", x, shape=[None, None, None, op.shape(0)[-1]]) if op.kind != "CONV_2D" else x
    return _biased(op, op("Conv2D", x, op("Transpose", weights, order), **_dilated(op)), bias)


def _transposed(op: Operator, sizes: str, weights: str, x: str, bias: str | None = None) -> str:
    y = op("Conv2DBackpropInput", sizes, op("Transpose", weights, [1, 2, 0, 3]), x, **_sliding(op))
    return _biased(op, y, bias, (2, 1, 3))


def _transposed_by_mediapipe(op: Operator, x: str, weights: str, bias: str) -> str:
    """Its options are a C struct, in which 1 stands for SAME."""
    padding, across, down = struct.unpack_from("<3i", op.stored.customOptions)
    channels, height, width, _ = op.shape(1)
    extra = [0, 0] if padding == 1 else [height - down, width - across]
    sizes = op("AddV2", op("Mul", op("Shape", x), [1, down, across, 0]), [0, *extra, channels])
    window = {"padding": "SAME" if padding == 1 else "VALID", "strides": [1, down, across, 1]}
    return op(
        "AddV2", op("Conv2DBackpropInput", sizes, op("Transpose", weights, [1, 2, 0, 3]), x, **window), bias
    )


def _fully_connected(op: Operator, x: str, weights: str, bias: str | None = None) -> str:
    if op.option("weightsFormat"):
        raise CannotTranslateError("its weights are shuffled")
    depth, keeps_axes = op.shape(1)[-1], op.option("keepNumDims")
    if not keeps_axes and shape_of(op.inputs[0])[1:] != (depth,):
        x = op("Reshape", x, [-1, depth])
    return _biased(
        op, op("BatchMatMulV2" if keeps_axes else "MatMul", x, op("Transpose", weights, [1, 0])), bias
    )


def _pool(op: Operator, x: str, kind: str) -> str:
    return op(kind, x, ksize=[1, op.option("filterHeight"), op.option("filterWidth"), 1], **_sliding(op))


def _gather(op: Operator, table: str, ids: str, axis: int, batch_dims: int = 0) -> str:
    """Only the rows that are picked are dequantised, if they share one scale."""
    place = int(op.kind == "EMBEDDING_LOOKUP")
    grid = op.grid(place) if op.dtype.is_floating else None
    is_early = grid is not None and grid.axis >= 0
    picked = op("GatherV2", op.real(place) if is_early else table, ids, axis, batch_dims=batch_dims)
    return op.real(place, picked) if grid and not is_early else picked


def _resize(op: Operator, x: str, size: str, kind: str) -> str:
    return op(
        kind,
        x,
        size,
        align_corners=op.option("alignCorners"),
        half_pixel_centers=op.option("halfPixelCenters"),
    )


RULES: dict[str, Rule] = {
    "CONV_2D": _convolution,
    "DEPTHWISE_CONV_2D": _convolution,
    "TRANSPOSE_CONV": _transposed,
    "Convolution2DTransposeBias": _transposed_by_mediapipe,
    "CONV_3D": lambda op, x, w, bias=None: _biased(op, op("Conv3D", x, w, **_dilated(op, "DHW")), bias),
    "CONV_3D_TRANSPOSE": lambda op, sizes, w, x, bias=None: _biased(
        op, op("Conv3DBackpropInputV2", sizes, w, x, **_dilated(op, "DHW")), bias, (2, 1, 3)
    ),
    "FULLY_CONNECTED": _fully_connected,
    "BATCH_MATMUL": lambda op, x, y: op(
        "BatchMatMulV2", x, y, adj_x=op.option("adjX"), adj_y=op.option("adjY")
    ),
    "MAX_POOL_2D": lambda op, x: _pool(op, x, "MaxPool"),
    "AVERAGE_POOL_2D": lambda op, x: _pool(op, x, "AvgPool"),
    "L2_POOL_2D": lambda op, x: op("Sqrt", _pool(op, op("Square", x), "AvgPool")),
    "GATHER": lambda op, table, ids: _gather(op, table, ids, op.option("axis"), op.option("batchDims")),
    "EMBEDDING_LOOKUP": lambda op, ids, table: _gather(op, table, ids, 0),
    "RESIZE_BILINEAR": lambda op, x, size: _resize(op, x, size, "ResizeBilinear"),
    "RESIZE_NEAREST_NEIGHBOR": lambda op, x, size: _resize(op, x, size, "ResizeNearestNeighbor"),
}
