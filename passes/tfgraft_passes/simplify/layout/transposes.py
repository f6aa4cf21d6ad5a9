"""Local moves that bring Transposes together, and never add one."""

from collections.abc import Sequence

import numpy as np
import onnx_graphsurgeon as gs

from tfgraft_passes.editor import Editor, Operand, rule
from tfgraft_passes.op_kinds import ELEMENTWISE, REDUCTIONS
from tfgraft_passes.origins import swap_names
from tfgraft_passes.simplify.layout.flip import data_inputs, flip, layout_rank, untransposed, without_axes
from tfgraft_passes.tensors import Shape, axes_of, ints, perm_of, rank_of, value_of, with_rank

_COLOURS = 4


def compose(first: Sequence[int], then: Sequence[int]) -> list[int]:
    return [first[axis] for axis in then]


def moves_data(shape: Shape | None, perm: Sequence[int]) -> bool:
    """False for a Transpose that only moves axes of size one."""
    order = [axis for axis in perm if shape is None or shape[axis] != 1]
    return order != sorted(order)


@rule("Transpose")
def merge_transposes(node: gs.Node, editor: Editor) -> bool:
    """Transpose(Transpose(x)) -> Transpose(x)."""
    inner = editor.producer(node.inputs[0], "Transpose")
    first, then = inner and perm_of(inner), perm_of(node)
    if inner is None or first is None or then is None:
        return False
    return editor.become(node, "Transpose", inner.inputs[0], perm=compose(first, then))


@rule("Shape")
def shape_before_transpose(node: gs.Node, editor: Editor) -> bool:
    """Shape(Transpose(x)) -> Gather(Shape(x)), so that the Transpose can go."""
    transpose = editor.producer(node.inputs[0], "Transpose")
    perm = transpose and perm_of(transpose)
    if transpose is None or perm is None:
        return False
    taken = perm[node.attrs.get("start", 0) : node.attrs.get("end")]
    shape = editor.add("Shape", f"{node.name}__shape", transpose.inputs[0])
    return editor.become(node, "Gather", shape, ints(taken))


@rule(*ELEMENTWISE, *REDUCTIONS, "Pad", "QuantizeLinear", "DequantizeLinear")
def sink_transpose(node: gs.Node, editor: Editor) -> bool:
    """f(Transpose(x)) -> Transpose(f(x)), which puts a bias right after its convolution."""
    data = data_inputs(node)
    transpose = editor.private(data[0], "Transpose") if len(data) == 1 else None
    perm = transpose and perm_of(transpose)
    if not perm or layout_rank(node) != len(perm):
        return False
    flip(node, perm, editor)
    return True


@rule("Transpose")
def swap_matmul_operands(node: gs.Node, editor: Editor) -> bool:
    """Transpose(MatMul(a, b)) -> MatMul(b transposed, a transposed), where both are Transposes already."""
    matmul, perm = editor.private(node.inputs[0], "MatMul"), perm_of(node)
    if matmul is None or not perm or perm != [*range(len(perm) - 2), len(perm) - 1, len(perm) - 2]:
        return False
    if not all(editor.private(t, "Transpose") and rank_of(t) == len(perm) for t in matmul.inputs):
        return False
    left, right = (editor.transpose(f"{tensor.name}__swapped", tensor, perm) for tensor in matmul.inputs)
    swap_names(node, matmul)
    return editor.become(node, "MatMul", right, left)


@rule("Transpose")
def transpose_quantised_weights(node: gs.Node, editor: Editor) -> bool:
    """Transpose(DequantizeLinear(w)) -> DequantizeLinear(w transposed), and likewise for a Cast."""
    widen, perm = editor.private(node.inputs[0], "DequantizeLinear", "Cast"), perm_of(node)
    if widen is None or perm is None or widen.attrs.get("block_size"):
        return False
    weights, attrs = value_of(widen.inputs[0]), dict(widen.attrs)
    if weights is None:
        return False
    if widen.op != "Cast" and rank_of(widen.inputs[1]) != 0:
        attrs["axis"] = perm.index(attrs.get("axis", 1) % len(perm))
    return editor.become(node, widen.op, weights.transpose(perm), *widen.inputs[1:], **attrs)


@rule("Transpose")
def transpose_before_preprocessing(node: gs.Node, editor: Editor) -> bool:
    """Transpose(image * a + b) -> Transpose(image) * a + b: a last axis of 3 does not vectorise."""
    step, shape = editor.private(node.inputs[0], "Add", "Sub", "Mul", "Div"), node.inputs[0].shape
    if step is None or perm_of(node) != [0, 3, 1, 2] or len(data_inputs(step)) != 1 or layout_rank(step) != 4:
        return False
    if not isinstance(shape[-1], int) or shape[-1] > _COLOURS:
        return False
    swap_names(node, step)
    return editor.become(node, step.op, *(untransposed(x, [0, 2, 3, 1], editor) for x in step.inputs))


# TensorFlow runs a 1-D convolution as Unsqueeze -> 2-D convolution -> Squeeze.


@rule(*ELEMENTWISE)
def sink_squeeze(node: gs.Node, editor: Editor) -> bool:
    """f(Squeeze(x), constant) -> Squeeze(f(x, constant)), for an x that comes from a convolution."""
    data = data_inputs(node)
    squeeze = editor.private(data[0], "Squeeze") if len(data) == 1 else None
    if squeeze is None or layout_rank(node) is None or not editor.producer(squeeze.inputs[0], "Transpose"):
        return False
    source, rank = squeeze.inputs[0], len(data[0].shape)
    axes = axes_of(squeeze, rank_of(source) or 0)
    if axes is None:
        return False

    def widened(tensor: gs.Tensor) -> Operand:
        if tensor is data[0]:
            return source
        value = value_of(tensor)
        return tensor if value is None or value.size == 1 else np.expand_dims(with_rank(value, rank), axes)

    inner = editor.add_twin(node, [*map(widened, node.inputs)], "unsqueezed")
    return editor.forward(node, inner, "Squeeze", squeeze.inputs[1])


@rule("Squeeze")
def squeeze_before_transpose(node: gs.Node, editor: Editor) -> bool:
    """Squeeze(Transpose(x)) -> Transpose(Squeeze(x)): the layout goes on at the lower rank."""
    transpose = editor.private(node.inputs[0], "Transpose")
    perm = transpose and perm_of(transpose)
    axes = axes_of(node, len(perm)) if perm else None
    if transpose is None or not perm or axes is None:
        return False
    name = f"{node.outputs[0].name}__permuted"
    squeezed = editor.add("Squeeze", name, transpose.inputs[0], ints(sorted(perm[axis] for axis in axes)))
    return editor.become(node, "Transpose", squeezed, perm=without_axes(perm, axes))


@rule("Transpose")
def unsqueeze_after_transpose(node: gs.Node, editor: Editor) -> bool:
    """Transpose(Unsqueeze(x)) -> Unsqueeze(Transpose(x))."""
    unsqueeze, perm = editor.private(node.inputs[0], "Unsqueeze"), perm_of(node)
    axes = axes_of(unsqueeze, len(perm)) if unsqueeze is not None and perm else None
    if unsqueeze is None or not perm or axes is None:
        return False
    added = sorted(perm.index(axis) for axis in axes)
    source = unsqueeze.inputs[0]
    moved = editor.transpose(f"{source.name}__permuted", source, without_axes(perm, added))
    return editor.become(node, "Unsqueeze", moved, ints(added))


SINK = (
    swap_matmul_operands,
    shape_before_transpose,
    transpose_quantised_weights,
    sink_transpose,
    sink_squeeze,
)
LOWER_RANK = (squeeze_before_transpose, unsqueeze_after_transpose)
