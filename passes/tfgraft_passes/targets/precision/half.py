"""Compute in float16 between Casts, where the op and the range of its numbers allow it."""

from collections.abc import Container, Mapping

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from tfgraft_passes.editor import Editor, Operand, rewrite, rule
from tfgraft_passes.op_kinds import RESHAPES, WEIGHTED
from tfgraft_passes.simplify.merge_duplicates import merge_constants, merge_nodes
from tfgraft_passes.tensors import Array, dtype_of, is_float32

# Sums over many elements, exponentials, divisions and norms are left out: they overflow or cancel.
# fmt: off
_FOLLOWERS = RESHAPES | {
    "Add", "AveragePool", "Clip", "Concat", "DepthToSpace", "Elu", "HardSigmoid", "HardSwish", "LeakyRelu",
    "Max", "MaxPool", "Min", "Mul", "Neg", "Pad", "PRelu", "Relu", "Sigmoid", "Slice", "SpaceToDepth",
    "Split", "Sub", "Tanh", "Tile", "Transpose", "Where",
}
# fmt: on
_LARGEST = float(np.finfo(np.float16).max) / 4  # leaves room for inputs that the samples do not show
_SMALLEST = float(np.finfo(np.float16).smallest_normal) * 4


def peak_of(value: Array) -> float:
    return float(np.abs(value).max(initial=0, where=np.isfinite(value)))


def fits_half(peak: float) -> bool:
    """Whether a tensor whose largest magnitude is `peak` neither overflows nor fades in float16."""
    return peak == 0 or _SMALLEST <= peak <= _LARGEST


def compute_in_half(
    graph: gs.Graph, allowed: Container[str], peaks: Mapping[str, float], room: float = 1
) -> list[str]:
    """Convert the `allowed` nodes that have weights or follow a converted node.

    `peaks` holds the largest magnitude seen in each float32 tensor, which may be `room` times too small.
    The interface keeps its dtypes. Returns the nodes that stay float32 because of their range.
    """
    out_of_range: list[str] = []

    def half_of(tensor: gs.Tensor, editor: Editor) -> gs.Tensor | None:
        cast = editor.producer(tensor, "Cast")
        return cast.inputs[0] if cast is not None and dtype_of(cast.inputs[0]) == np.float16 else None

    def narrowed(tensor: gs.Tensor, editor: Editor) -> Operand:
        if not is_float32(tensor):
            return tensor
        if isinstance(tensor, gs.Constant):
            return tensor.values.astype(np.float16)
        name = f"{tensor.name}__half"
        return half_of(tensor, editor) or editor.add("Cast", name, tensor, to=onnx.TensorProto.FLOAT16)

    @rule(*WEIGHTED, *_FOLLOWERS)
    def convert(node: gs.Node, editor: Editor) -> bool:
        outputs = [tensor for tensor in node.outputs if tensor.name]
        if node.name not in allowed or not all(map(is_float32, outputs)):
            return False
        if node.op not in WEIGHTED and not any(half_of(tensor, editor) for tensor in node.inputs):
            return False
        floats = [tensor for tensor in (*node.inputs, *outputs) if is_float32(tensor)]
        largest = [peak_of(x.values) for x in floats if isinstance(x, gs.Constant)]
        seen = [peaks.get(x.name, np.inf) for x in floats if not isinstance(x, gs.Constant)]
        largest += [*seen, *(peak * room for peak in seen)]
        if not all(map(fits_half, largest)):
            out_of_range.append(node.name)
            return False
        inputs = [narrowed(tensor, editor) for tensor in node.inputs]
        inner = editor.add_twin(node, inputs, "half")
        editor.forward(node, inner, "Cast", to=onnx.TensorProto.FLOAT)
        return True

    rewrite(graph, convert, merge_constants, merge_nodes)
    return out_of_range
