"""What is known of a new ONNX node's outputs: their types, and their values where those are cheap to hold."""

import math

import numpy as np

from tfgraft.errors import CannotTranslateError
from tfgraft.request.notation import static_sizes
from tfgraft.translate.tensor import Array, Op, Tensor
from tfgraft_passes.evaluate import KERNELS, VIEWS, compute
from tfgraft_passes.shapes.node import NodeInference
from tfgraft_passes.shapes.values import is_partial, is_small, partial_values, tracked
from tfgraft_passes.tensors import is_static

_MOST_COMPUTED = 1 << 16  # elements that arithmetic is folded up to
_MOST_REPEATED = 1 << 10  # and ops that only repeat, whose result would outgrow their inputs


def infer_and_fold(op: Op, inference: NodeInference) -> Array | None:
    """Give the outputs their types. Returns the value of a single output, if it can be a constant."""
    known = [None if x is None else x.partial if x.value is None else tracked(x.value) for x in op.inputs]
    for output, found in zip(op.outputs, inference.types(op, known), strict=True):
        if found.dtype is None:
            raise CannotTranslateError(f"ONNX's {op.op} does not take these inputs or attributes")
        output.dtype = found.dtype
        output.shape = None if found.shape is None else static_sizes(found.shape)
    first, *others = op.outputs
    if others:
        return None
    if op.op in KERNELS and all(x is None or x.value is not None for x in op.inputs):
        most = _MOST_REPEATED if op.op in ("Expand", "Tile") else _MOST_COMPUTED
        is_cheap = op.op in VIEWS or (is_static(first.shape) and math.prod(first.shape) <= most)  # type: ignore[arg-type]
        values = compute(op, [x and x.value for x in op.inputs]) if is_cheap else None
    else:
        values = partial_values(op, known, inference.dims) if is_small(first) else None
    if values and is_partial(values[0]) and first.dtype.kind == "i":
        first.partial = values[0]
        return None
    return values[0] if values else None


def entries(x: Tensor) -> Array | None:
    """What is known of a short integer vector or scalar: an object array with None for gaps."""
    if x.dtype.kind != "i" or not is_small(x) or x.rank > 1:
        return None
    known = x.partial if x.value is None else x.value.astype(object)
    return np.full([n or 0 for n in x.shape or ()], None) if known is None else known
