"""Partly known integer tensors, such as the shape [batch, 7, 7, 64], as object arrays."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import onnx_graphsurgeon as gs

from tfgraft_passes.evaluate import MOVES, compute
from tfgraft_passes.shapes.dims import Dims
from tfgraft_passes.tensors import Array, Dim, dtype_of, is_static, operand

SMALL = 64  # the most elements that a tensor can have for its value to be tracked


def is_small(tensor: gs.Tensor) -> bool:
    return is_static(tensor.shape) and math.prod(tensor.shape) <= SMALL


def is_partial(value: Array) -> bool:
    return bool(value.dtype == object)


def tracked(value: Array) -> Array | None:
    """A constant's value, if it is small enough to decide a shape."""
    return value if value.size <= SMALL and value.dtype.kind in "biuf" else None


def partial_values(node: gs.Node, known: Sequence[Array | None], dims: Dims) -> list[Array] | None:
    """What can be said of a node's small integer outputs when some input is not known."""
    dtype = dtype_of(node.outputs[0])
    found = _entries(node, known, dims) if dtype in (np.int32, np.int64) else None
    return found and [x.astype(np.int64).astype(dtype) if is_static(list(x.flat)) else x for x in found]


def _entries(node: gs.Node, known: Sequence[Array | None], dims: Dims) -> list[Array] | None:
    source = node.inputs[0]
    if node.op == "Shape" and source.shape is not None:
        taken = source.shape[node.attrs.get("start", 0) : node.attrs.get("end")]
        return [np.array(taken, object)]
    if node.op == "Size" and source.shape is not None:
        return [np.array(dims.product(source.shape), object)]
    if all(value is None for value in known) or dtype_of(source) not in (np.int32, np.int64):
        return None

    count = len(node.inputs) if node.op == "Concat" or node.op in _BINARY else 1
    if not all(is_small(tensor) for tensor in node.inputs[:count]):
        return None
    data = [
        np.full(tensor.shape, None, object) if value is None else value.astype(object)
        for tensor, value in zip(node.inputs[:count], known, strict=False)
    ]
    for index, value in enumerate(known[count:], count):
        if operand(node, index) is not None and (value is None or is_partial(value)):
            return None

    if node.op in MOVES:
        return compute(node, [*data, *known[count:]])
    if node.op == "Cast":
        fits = all(not isinstance(item, int) or abs(item) < 2**31 for item in data[0].flat)
        return data if fits else None
    if node.op == "ReduceProd" and data[0].ndim == 1 and math.prod(node.outputs[0].shape) == 1:
        return [np.full(node.outputs[0].shape, dims.product(data[0]), object)]
    if node.op in _BINARY:
        each = np.frompyfunc(lambda a, b: _BINARY[node.op](dims, a, b), 2, 1)
        return [np.asarray(each(*data), object)]
    return None


def _add(dims: Dims, first: Dim, second: Dim) -> Dim:
    if isinstance(first, int) and isinstance(second, int):
        return first + second
    return first if second == 0 else second if first == 0 else None


def _subtract(dims: Dims, first: Dim, second: Dim) -> Dim:
    if isinstance(second, int):
        return _add(dims, first, -second)
    return 0 if first == second and first is not None else None


_BINARY: dict[str, Callable[[Dims, Dim, Dim], Dim]] = {
    "Add": _add,
    "Sub": _subtract,
    "Mul": lambda dims, first, second: dims.product([first, second]),
    "Div": Dims.quotient,
}
