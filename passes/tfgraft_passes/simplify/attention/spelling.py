"""Attention for opsets without the op, as OpenVINO and onnxruntime's transformer optimiser expect it:

MatMul(Softmax(MatMul(query, key) / sqrt(head size) + mask), value)
"""

import math

import onnx
import onnx_graphsurgeon as gs

from tfgraft_passes.editor import Editor, Step
from tfgraft_passes.op_kinds import RESHAPES
from tfgraft_passes.origins import swap_names
from tfgraft_passes.simplify.attention.block import (
    Block,
    added_mask,
    adds_exactly,
    fill_of,
    flags_of,
    kept,
    row_factors,
)
from tfgraft_passes.simplify.attention.scores import Bias, Choice
from tfgraft_passes.simplify.fuse.algebra import close
from tfgraft_passes.simplify.fuse.linear import has_foldable_scale
from tfgraft_passes.tensors import ints, is_float32, rank_of, same_dims

_SURELY_HIDES = -1e9  # no score is so low that a key with this fill would outweigh it


def respell(block: Block, editor: Editor) -> bool:
    node, scores, step = block.node, block.scores, editor.stepper(block.softmax)
    choices = [mask for mask in scores.masks if isinstance(mask, Choice)]
    if (respell, id(block.softmax)) in editor.notes or not adds_exactly(block):
        return False
    # The gain is small here, so nothing is traded for it: not the order of sums, nor a mild fill.
    if len(scores.masks) - len(choices) > 1 or any(choice.fill > _SURELY_HIDES for choice in choices):
        return False
    mask = _padding_mask(block, editor, step)
    query, key = scores.product.inputs
    scale = scores.scale
    if mask is not None or not scores.masks:
        query, scale = _with_usual_scale(query, scale, editor, step)
    total = step("MatMul", query, key)
    _take_name(total, scores.product, editor, same_values=query is scores.product.inputs[0])
    total = step("Div", total, 1 / scale)
    if scores.masks:
        total = step("Add", total, added_mask(block, step) if mask is None else mask)
    weights = step("Softmax", total, axis=block.rank - 1)
    softmax = _take_name(weights, block.softmax, editor, same_values=not block.zeroed)
    editor.notes[respell, id(softmax)] = softmax
    if (factors := row_factors(block, step)) is None:
        return editor.set_inputs(node, weights, node.inputs[1])
    mixed = step("MatMul", weights, node.inputs[1])
    _take_name(mixed, node, editor, same_values=False)
    return editor.become(node, "Mul", mixed, factors)


def _take_name(tensor: gs.Tensor, old: gs.Node, editor: Editor, same_values: bool) -> gs.Node:
    new = editor.producer(tensor)
    assert new is not None
    swap_names(new, old)
    if same_values:
        swap_names(tensor, old.outputs[0])
    return new


def _with_usual_scale(query: gs.Tensor, scale: float, editor: Editor, step: Step) -> tuple[gs.Tensor, float]:
    """The optimiser takes the scale to be 1 / sqrt(head size) unseen, so any other goes into the weights."""
    transpose = editor.private(query, "Transpose")
    split = transpose and editor.private(transpose.inputs[0], "Reshape")
    size = query.shape[-1]
    if not transpose or not split or not isinstance(size, int) or close(scale * math.sqrt(size), 1):
        return query, scale
    if not has_foldable_scale(split.inputs[0], editor):
        return query, scale
    scaled = step("Mul", split.inputs[0], scale * math.sqrt(size))
    heads = step("Reshape", scaled, split.inputs[1], **split.attrs)
    return step("Transpose", heads, **transpose.attrs), 1 / math.sqrt(size)


def _padding_mask(block: Block, editor: Editor, step: Step) -> gs.Tensor | None:
    """One flag for each key, written as (1 - Unsqueeze(Unsqueeze(flags))) * fill: the optimiser's only mask."""
    if len(block.scores.masks) != 1 or block.zeroed:
        return None
    [mask] = block.scores.masks
    found = flags_of(mask, editor) if isinstance(mask, Bias) else (mask.condition, fill_of(mask, block))
    if found is None or rank_of(found[0]) != 4 or list(found[0].shape[1:3]) != [1, 1]:
        return None
    flags, fill = found
    if not math.isfinite(fill):
        return None
    rows = _rows_of(kept(mask, step) if isinstance(mask, Choice) else flags, editor, step)
    spread = step("Unsqueeze", step("Unsqueeze", rows, ints([1])), ints([2]))
    return step("Mul", step("Sub", 1, step("Cast", spread, to=onnx.TensorProto.FLOAT)), fill)


def _rows_of(flags: gs.Tensor, editor: Editor, step: Step) -> gs.Tensor:
    """[batch, 1, 1, keys] -> [batch, keys], by undoing how it was made if possible."""
    wanted, source = [flags.shape[0], flags.shape[3]], flags
    while node := editor.producer(source, "Cast", *RESHAPES):
        if node.op == "Cast" and not is_float32(source) and source.dtype != node.inputs[0].dtype:
            break
        if same_dims((source := node.inputs[0]).shape, wanted):
            return source
    return step("Squeeze", flags, ints([1, 2]))
