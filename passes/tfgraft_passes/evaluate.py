"""Compute one node on known inputs: NumPy where it is plainly the same, else onnxruntime."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_graphsurgeon as gs
import onnxruntime
from onnx import helper

from tfgraft_passes.graphs import subgraphs
from tfgraft_passes.protos import empty_model, lone_node_proto, tensor_proto
from tfgraft_passes.tensors import Array, is_random, is_sequence, is_standard, perm_of


def _reshape(node: gs.Node, x: Array, shape: Array) -> Array:
    copy_zeros = not node.attrs.get("allowzero", 0)
    return x.reshape([x.shape[i] if d == 0 and copy_zeros else d for i, d in enumerate(shape)])


def slice_of(size: int, start: int, end: int, step: int) -> range:
    """The indices that ONNX's Slice takes from an axis."""
    start, end = (bound + size if bound < 0 else bound for bound in (start, end))
    if step > 0:
        return range(min(max(start, 0), size), min(max(end, 0), size), step)
    return range(min(max(start, 0), size - 1), min(max(end, -1), size - 1), step)


def _slice(
    node: gs.Node,
    x: Array,
    starts: Array,
    ends: Array,
    axes: Array | None = None,
    steps: Array | None = None,
) -> Array:
    index = [slice(None)] * x.ndim
    for i, axis in enumerate(range(len(starts)) if axes is None else axes):
        step = 1 if steps is None else int(steps[i])
        taken = slice_of(x.shape[axis], int(starts[i]), int(ends[i]), step)
        index[axis] = slice(taken.start, taken.stop if taken.stop >= 0 else None, step)
    return x[tuple(index)]


def _split(node: gs.Node, x: Array, sizes: Array | None = None) -> list[Array]:
    axis, parts = node.attrs.get("axis", 0), len(node.outputs)
    ends = np.arange(1, parts) * -(-x.shape[axis] // parts) if sizes is None else sizes.cumsum()[:-1]
    return np.split(x, ends, axis)


# These only move the elements of their data, so they serve partly known shapes too.
# Most return views, which leaves a weight uncopied until it is written.
MOVES: dict[str, Callable[..., Any]] = {
    "Concat": lambda node, *parts: np.concatenate(parts, node.attrs["axis"]),
    "Gather": lambda node, x, indices: np.take(x, indices, node.attrs.get("axis", 0)),
    "Identity": lambda node, x: x,
    "Reshape": _reshape,
    "Slice": _slice,
    "Split": _split,
    "Squeeze": lambda node, x, axes=None: x.squeeze(None if axes is None else tuple(axes.flat)),
    "Transpose": lambda node, x: x.transpose(perm_of(node)),
    "Unsqueeze": lambda node, x, axes: np.expand_dims(x, tuple(axes.flat)),
}
_ARITHMETIC = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Neg": np.negative}
_FLOAT_ARITHMETIC = {"Div": np.divide, "Sqrt": np.sqrt, "Reciprocal": np.reciprocal}


def move(node: gs.Node, inputs: Sequence[Array | None]) -> list[Array] | None:
    """Run one of MOVES; None if the inputs do not fit it."""
    assert inputs[0] is not None
    try:
        result = MOVES[node.op](node, *inputs)
    except (ValueError, IndexError, TypeError):
        return None
    parts = result if isinstance(result, list) else [result]
    return [np.asarray(part, inputs[0].dtype) for part in parts]


def evaluate(node: gs.Node, inputs: Sequence[Array | None], opset: int) -> list[Array] | None:
    """The node's outputs, or None where they cannot be known before run time."""
    if is_random(node) or not is_standard(node) or subgraphs(node):
        return None
    if any(is_sequence(tensor) or not tensor.name for tensor in node.outputs):
        return None
    if node.op == "Constant" and "value" in node.attrs:
        return [node.attrs["value"].values]
    if node.op in MOVES:
        return move(node, inputs)
    first = inputs[0] if inputs else None
    if first is not None and first.dtype.kind in "fiu":
        function: Any = _ARITHMETIC.get(node.op)
        if first.dtype.kind == "f":
            function = function or _FLOAT_ARITHMETIC.get(node.op)
        if function is not None:
            with np.errstate(all="ignore"):
                return [np.asarray(function(*inputs), first.dtype)]
        if node.op == "Cast" and first.dtype.kind == "i" and node.attrs["to"] in _WHOLE:
            return [first.astype(helper.tensor_dtype_to_np_dtype(node.attrs["to"]))]
        if node.op in ("Div", "Mod") and first.dtype.kind != "f" and not np.all(inputs[1]):
            return None  # would trap in native code
    return _run_in_onnxruntime(node, inputs, opset)


_WHOLE = (onnx.TensorProto.INT32, onnx.TensorProto.INT64)


def _run_in_onnxruntime(node: gs.Node, inputs: Sequence[Array | None], opset: int) -> list[Array] | None:
    proto = lone_node_proto(node)
    model = empty_model([helper.make_opsetid("", opset)])
    model.graph.node.append(proto)
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in proto.output)
    for name, value in zip(proto.input, inputs, strict=True):
        if value is not None:
            model.graph.initializer.append(tensor_proto(name, value))
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    try:
        session = onnxruntime.InferenceSession(
            model.SerializeToString(), options, providers=["CPUExecutionProvider"]
        )
        results = session.run(None, {})
    except Exception:  # onnxruntime's errors share no base class; the node just stays
        return None
    return results if all(isinstance(result, np.ndarray) for result in results) else None
