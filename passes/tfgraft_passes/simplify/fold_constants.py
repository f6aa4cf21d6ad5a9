"""Compute now what does not depend on the inputs' values."""

import math

import onnx_graphsurgeon as gs

from tfgraft_passes.editor import Editor, rule
from tfgraft_passes.evaluate import VIEWS, evaluate
from tfgraft_passes.shapes.values import is_partial, is_small
from tfgraft_passes.tensors import dtype_of, is_float, is_static, value_of

_FREE_BYTES = 16 * 1024  # a result of this size is folded even if it outgrows its inputs


@rule()
def fold_constants(node: gs.Node, editor: Editor) -> bool:
    """op(constants) -> constant, and Shape arithmetic on static dimensions -> constant."""
    reads_variable = any(isinstance(tensor, gs.Variable) and tensor.name for tensor in node.inputs)
    if node.op == "DequantizeLinear" or (reads_variable and editor.shapes.value(node.outputs[0]) is None):
        return False
    if node.op == "Identity" and isinstance(node.inputs[0], gs.Constant):
        return editor.replace(node.outputs[0], node.inputs[0])
    results = [editor.shapes.value(tensor) for tensor in node.outputs]
    if any(result is None or is_partial(result) for result in results):
        if reads_variable or _inflates(node) or _copies_tied_weights(node, editor):
            return False
        results = list(evaluate(node, [value_of(t) for t in node.inputs], editor.opset) or ())
    changed = False
    for tensor, result in zip(list(node.outputs), results, strict=False):
        if result is not None and editor.is_used(tensor):
            editor.replace_with_value(tensor, result)
            changed = True
    return changed


def _copies_tied_weights(node: gs.Node, editor: Editor) -> bool:
    """An embedding that also serves, transposed, as the last layer is stored once."""
    if node.op != "Transpose" or node.inputs[0].values.nbytes <= _FREE_BYTES:
        return False
    return any(reader.op != "Transpose" for reader in editor.readers(node.inputs[0]))


def _inflates(node: gs.Node) -> bool:
    """Whether folding would make the file notably larger."""
    if node.op == "Constant" or node.op in VIEWS:
        return False
    given = sum({id(t): t.values.nbytes for t in node.inputs if t.name}.values())
    from_bytes = node.op == "Cast" and node.inputs[0].values.dtype.name in ("int8", "uint8")
    if from_bytes and is_float(node.outputs[0]) and not is_small(node.inputs[0]):
        return True  # quantised weights
    made = 0
    for tensor in node.outputs:
        dtype = dtype_of(tensor)
        if dtype is None or not is_static(tensor.shape):
            return node.op not in ("NonZero", "Unique", "Compress") or given > _FREE_BYTES
        made += math.prod(tensor.shape) * dtype.itemsize
    return bool(made > max(given, _FREE_BYTES))


@rule("If")
def take_constant_branch(node: gs.Node, editor: Editor) -> bool:
    """If(constant) -> the nodes of the branch that runs."""
    condition = value_of(node.inputs[0])
    if condition is None:
        return False
    return editor.inline(node, node.attrs["then_branch" if condition.all() else "else_branch"])
