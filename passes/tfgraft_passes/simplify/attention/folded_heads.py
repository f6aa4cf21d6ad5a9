"""Attention on [batch * heads, rows, size] -> attention on [batch, heads, rows, size].

BART and its kin fold the heads into the batch, and unfold them only to add each mask.
"""

import onnx_graphsurgeon as gs

from tfgraft_passes.editor import Editor, rule
from tfgraft_passes.origins import swap_names
from tfgraft_passes.shapes.refine import broadcast
from tfgraft_passes.tensors import Shape, perm_of, rank_of, same_dims


def _unfolded(tensor: gs.Tensor, heads: Shape, editor: Editor) -> gs.Tensor | None:
    """The tensor that `tensor` was folded from, if its first two sizes are `heads`."""
    fold = editor.producer(tensor, "Reshape")
    if (
        fold is None
        or rank_of(tensor) != 3
        or not same_dims(fold.inputs[0].shape, [*heads, *tensor.shape[1:]])
    ):
        return None
    source: gs.Tensor = fold.inputs[0]
    return source


def _masks(tensor: gs.Tensor, heads: Shape, editor: Editor) -> tuple[gs.Tensor, list[gs.Tensor]] | None:
    """The folded scores, and what is added to them in order while they are unfolded."""
    fold = editor.private(tensor, "Reshape")
    if fold is None:
        return tensor, []
    add, shape = editor.private(fold.inputs[0], "Add"), [*heads, *tensor.shape[1:]]
    for scores, mask in (add.inputs, add.inputs[::-1]) if add else ():
        # Both Reshapes state the same sizes, so the model itself fails on a mask that widens the scores.
        unfold = editor.private(scores, "Reshape")
        if unfold and same_dims(scores.shape, shape) and same_dims(unfold.inputs[0].shape, tensor.shape):
            rest = _masks(unfold.inputs[0], heads, editor)
            if rest and len(broadcast([mask.shape, shape], editor.shapes.dims) or ()) == 4:
                return rest[0], [*rest[1], mask]
    return None


@rule("Reshape")
def unfold_heads(node: gs.Node, editor: Editor) -> bool:
    shape, mixing = node.outputs[0].shape, editor.private(node.inputs[0], "MatMul")
    softmax = mixing and editor.private(mixing.inputs[0], "Softmax")
    if not mixing or not softmax or rank_of(softmax.outputs[0]) != 3 or rank_of(node.outputs[0]) != 4:
        return False
    if softmax.attrs.get("axis", -1) % 3 != 2 or not same_dims(shape[2:], node.inputs[0].shape[1:]):
        return False
    heads = shape[:2]
    found = _masks(softmax.inputs[0], heads, editor)
    product = found and editor.private(found[0], "MatMul")
    turned = product and editor.producer(product.inputs[1], "Transpose")
    if not found or not product or not turned or perm_of(turned) != [0, 2, 1]:
        return False
    query, key, value = (
        _unfolded(tensor, heads, editor) for tensor in (product.inputs[0], turned.inputs[0], mixing.inputs[1])
    )
    if query is None or key is None or value is None:
        return False
    step = editor.stepper(softmax)
    scores = step("MatMul", query, step("Transpose", key, perm=[0, 1, 3, 2]))
    for mask in found[1]:
        scores = step("Add", scores, mask)
    swap_names(node, mixing)
    return editor.become(node, "MatMul", step("Softmax", scores, axis=-1), value)
