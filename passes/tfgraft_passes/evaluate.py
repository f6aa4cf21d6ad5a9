"""Compute one node on known inputs: in NumPy where that is plainly the same, else in onnxruntime."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np
import onnx
import onnx_graphsurgeon as gs
from onnx import helper

from tfgraft_passes.graphs import subgraphs
from tfgraft_passes.protos import empty_model, lone_node_proto, tensor_proto
from tfgraft_passes.sessions import open_session
from tfgraft_passes.tensors import Array, as_dtype, is_random, is_sequence, is_standard

Kernel = Callable[..., Any]


def slice_of(size: int, start: int, end: int, step: int) -> range:
    """The indices that ONNX's Slice takes from an axis."""
    start, end = (bound + size if bound < 0 else bound for bound in (start, end))
    if step > 0:
        return range(min(max(start, 0), size), min(max(end, 0), size), step)
    return range(min(max(start, 0), size - 1), min(max(end, -1), size - 1), step)


def _slice(x: Array, starts: Array, ends: Array, axes: Any = None, steps: Any = None) -> Array:
    index = [slice(None)] * x.ndim
    for i, axis in enumerate(range(len(starts)) if axes is None else axes):
        step = 1 if steps is None else int(steps[i])
        taken = slice_of(x.shape[axis], int(starts[i]), int(ends[i]), step)
        index[axis] = slice(taken.start, taken.stop if taken.stop >= 0 else None, step)
    return x[tuple(index)]


def _reshape(x: Array, shape: Array, allowzero: int = 0) -> Array:
    return x.reshape([x.shape[i] if n == 0 and not allowzero else n for i, n in enumerate(shape)])


def _split(x: Array, sizes: Array | None = None, *, num_outputs: int, axis: int = 0) -> list[Array]:
    each = -(-x.shape[axis] // num_outputs)
    ends = np.arange(1, num_outputs) * each if sizes is None else sizes.cumsum()[:-1]
    return np.split(x, ends, axis)


def _reduction(function: Kernel) -> Kernel:
    def over_axes(x: Array, given: Any = None, *, keepdims: int = 1, axes: Any = ()) -> Any:
        return function(x, axis=tuple(axes if given is None else given) or None, keepdims=bool(keepdims))

    return over_axes


# These return views, which leaves a weight uncopied until it is written.
VIEWS: dict[str, Kernel] = {
    "Identity": lambda x: x,
    "Reshape": _reshape,
    "Slice": _slice,
    "Split": _split,
    "Squeeze": lambda x, axes=None: x.squeeze(None if axes is None else tuple(axes.flat)),
    "Transpose": lambda x, perm=None: x.transpose(perm),
    "Unsqueeze": lambda x, axes: np.expand_dims(x, tuple(axes.flat)),
}
# These only move the elements of their data, so they serve partly known shapes too.
MOVES: dict[str, Kernel] = VIEWS | {
    "Concat": lambda *parts, axis: np.concatenate(parts, axis),
    "Gather": lambda x, indices, axis=0: np.take(x, indices, axis),
}
_TESTS: dict[str, Kernel] = {"Equal": np.equal, "Greater": np.greater, "Less": np.less}
_TESTS |= {"GreaterOrEqual": np.greater_equal, "LessOrEqual": np.less_equal}
ELEMENTWISE: dict[str, Kernel] = _TESTS | {
    **{op: getattr(np, op.lower()) for op in ("Abs", "Add", "Ceil", "Cos", "Exp", "Floor", "Log")},
    **{op: getattr(np, op.lower()) for op in ("Reciprocal", "Sign", "Sin", "Sqrt", "Where")},
    **{op: getattr(np, f"logical_{op.lower()}") for op in ("And", "Not", "Or")},
    "Cast": lambda x, to: x.astype(as_dtype(to)),
    "Clip": lambda x, low=None, high=None: np.clip(x, low, high),
    "Div": lambda x, y: (x - np.fmod(x, y)) // y if x.dtype.kind in "iu" else x / y,
    "Max": lambda *values: reduce(np.maximum, values),
    "Min": lambda *values: reduce(np.minimum, values),
    "Mod": lambda x, y, fmod=0: np.fmod(x, y) if fmod else np.mod(x, y),
    "Mul": np.multiply,
    "Neg": np.negative,
    "Pow": np.power,
    "Relu": lambda x: np.maximum(x, 0),
    "Round": np.rint,
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Sub": np.subtract,
    "Sum": lambda *values: reduce(np.add, values),
}
KERNELS: dict[str, Kernel] = {
    **MOVES,
    **ELEMENTWISE,
    **{f"Reduce{kind}": _reduction(getattr(np, kind.lower())) for kind in ("Max", "Min", "Prod", "Sum")},
    "Expand": lambda x, shape: np.broadcast_to(x, np.broadcast_shapes(x.shape, shape)).copy(),
    "Range": np.arange,
    "Tile": np.tile,
}


def compute(node: gs.Node, inputs: Sequence[Any]) -> list[Array] | None:
    """The node's outputs by NumPy; None for another op, a rare attribute, or inputs that do not fit it."""
    casts_text = node.op == "Cast" and "O" in (inputs[0].dtype.kind, as_dtype(node.attrs["to"]).kind)
    if node.op not in KERNELS or casts_text:
        return None
    attrs = node.attrs | {"num_outputs": len(node.outputs)} if node.op == "Split" else node.attrs
    dtype = None if node.op in _TESTS or node.op == "Cast" else inputs[node.op == "Where"].dtype
    try:
        with np.errstate(all="ignore", divide="raise" if inputs[0].dtype.kind in "iu" else "ignore"):
            result = KERNELS[node.op](*inputs, **attrs)
            return [np.asarray(part, dtype) for part in (result if isinstance(result, list) else [result])]
    except (ValueError, IndexError, TypeError, FloatingPointError):
        return None


def evaluate(node: gs.Node, inputs: Sequence[Array | None], opset: int) -> list[Array] | None:
    """The node's outputs, or None where they cannot be known before run time."""
    if is_random(node) or not is_standard(node) or subgraphs(node):
        return None
    if any(is_sequence(tensor) or not tensor.name for tensor in node.outputs):
        return None
    if node.op == "Constant" and "value" in node.attrs:
        return [node.attrs["value"].values]
    results = compute(node, inputs)
    # An integer divided by zero would trap in native code.
    is_settled = results or node.op in (*MOVES, "Div", "Mod")
    return results if is_settled else _run_in_onnxruntime(node, inputs, opset)


def _run_in_onnxruntime(node: gs.Node, inputs: Sequence[Array | None], opset: int) -> list[Array] | None:
    proto = lone_node_proto(node)
    model = empty_model([helper.make_opsetid("", opset)])
    model.graph.node.append(proto)
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in proto.output)
    for name, value in zip(proto.input, inputs, strict=True):
        if value is not None:
            model.graph.initializer.append(tensor_proto(name, value))
    try:
        results = open_session(model.SerializeToString(), optimise=False, threads=1).run(None, {})
    except Exception:  # onnxruntime's errors share no base class; the node just stays
        return None
    return results if all(isinstance(result, np.ndarray) for result in results) else None
