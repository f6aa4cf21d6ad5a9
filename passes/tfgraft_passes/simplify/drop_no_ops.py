"""Remove nodes that hand on their input unchanged."""

from collections.abc import Callable

import numpy as np
import onnx_graphsurgeon as gs

from tfgraft_passes.editor import Editor, rule
from tfgraft_passes.op_kinds import RESHAPES
from tfgraft_passes.tensors import constant_operand, dtype_of, operand, perm_of, same_dims, value_of

_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1, "Pow": 1}


def _keeps_shape(node: gs.Node) -> bool:
    return same_dims(node.inputs[0].shape, node.outputs[0].shape)


def _holds_only(tensor: gs.Tensor | None, number: int) -> bool:
    value = value_of(tensor)
    return value is not None and bool(np.all(value == number))


def _keeps_type(node: gs.Node) -> bool:
    dtype = dtype_of(node.inputs[0])
    return dtype is not None and dtype == dtype_of(node.outputs[0])


def _is_idle_dropout(node: gs.Node) -> bool:
    training = operand(node, 2)
    return len(node.outputs) == 1 and (training is None or _holds_only(training, 0))


_IS_NO_OP: dict[str, Callable[[gs.Node], bool]] = {
    **dict.fromkeys([*RESHAPES, "Expand", "Tile"], _keeps_shape),
    **dict.fromkeys(["Concat", "Sum", "Max", "Min"], lambda node: len(node.inputs) == 1),
    "Cast": _keeps_type,
    "Dropout": _is_idle_dropout,
    "Identity": lambda node: True,
    "Pad": lambda node: _holds_only(node.inputs[1], 0),
    "Slice": lambda node: _keeps_shape(node) and (operand(node, 4) is None or _holds_only(node.inputs[4], 1)),
    "Split": lambda node: len(node.outputs) == 1,
    "Transpose": lambda node: (perm := perm_of(node)) is not None and perm == sorted(perm),
}


@rule(*_IS_NO_OP)
def drop_no_op(node: gs.Node, editor: Editor) -> bool:
    """Identity(x), a Reshape to the same shape, a Pad by nothing, ... -> x."""
    return _IS_NO_OP[node.op](node) and editor.replace(node.outputs[0], node.inputs[0])


@rule(*_NEUTRAL)
def drop_neutral_operand(node: gs.Node, editor: Editor) -> bool:
    """x + 0, x * 1, ... -> x, unless the constant widens x."""
    found = constant_operand(node)
    if found is None:
        return False
    source, value = found
    if not value.size or value.flat[0] != _NEUTRAL[node.op] or np.any(value != value.flat[0]):
        return False
    if value.ndim and not same_dims(source.shape, node.outputs[0].shape):
        return False
    return editor.replace(node.outputs[0], source)


@rule("Where")
def drop_decided_choice(node: gs.Node, editor: Editor) -> bool:
    """Where(all true, a, b) -> a, and likewise for false."""
    for truth, chosen in ((1, node.inputs[1]), (0, node.inputs[2])):
        if _holds_only(node.inputs[0], truth) and same_dims(chosen.shape, node.outputs[0].shape):
            return editor.replace(node.outputs[0], chosen)
    return False


@rule("Cast")
def drop_lossless_cast(node: gs.Node, editor: Editor) -> bool:
    """Cast(Cast(x, wider)) -> Cast(x)."""
    inner = editor.producer(node.inputs[0], "Cast")
    if inner is None:
        return False
    first, middle, last = map(dtype_of, (inner.inputs[0], node.inputs[0], node.outputs[0]))
    if first is None or middle is None or last is None or last.kind not in "biuf":
        return False
    widens = first.kind == middle.kind and first.kind in "iuf" and first.itemsize <= middle.itemsize
    if not widens and not (first.kind == "b" and middle.kind in "iuf"):
        return False
    return editor.set_inputs(node, inner.inputs[0])


RULES = (drop_no_op, drop_neutral_operand, drop_decided_choice, drop_lossless_cast)
