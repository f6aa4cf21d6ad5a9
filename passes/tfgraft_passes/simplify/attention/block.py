"""Find MatMul(Softmax(scores), value), and turn its masks into one tensor that is added to the scores.

A row is *empty* if all of its keys are masked. Models differ in what it gives: the mean of the values,
zeros, or NaN. Every rewrite keeps that, and a block for which it cannot is left alone.
"""

from dataclasses import dataclass

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from tfgraft_passes.editor import Editor, Step
from tfgraft_passes.op_kinds import RESHAPES
from tfgraft_passes.simplify.attention.scores import Bias, Choice, Scores, read_choice, read_scores
from tfgraft_passes.simplify.fuse.algebra import close, lines
from tfgraft_passes.tensors import dtype_of, ints, is_float32, rank_of, value_of

SWALLOWS = -1e30  # in float32, any score plus this is this: adding it is the same as choosing it
_HIDES = -1e4  # the mildest fill that models use to hide a key
_MODEST = 1e3  # a bias below this cannot outweigh a fill
_DEPTH = 3


@dataclass(frozen=True)
class Block:
    node: gs.Node  # the MatMul with the values
    softmax: gs.Node
    scores: Scores
    zeroed: Choice | None  # the mask that is applied again after Softmax, so that empty rows give zeros
    has_only_choices: bool  # nothing else hides keys, so the fill's size does not matter

    @property
    def rank(self) -> int:
        return len(self.node.outputs[0].shape)


def find_block(node: gs.Node, editor: Editor) -> Block | None:
    weights, again = _without_second_mask(node.inputs[0], editor)
    softmax, rank = editor.private(weights, "Softmax"), rank_of(weights)
    if softmax is None or rank not in (3, 4) or not is_float32(weights):
        return None
    scores = (
        read_scores(softmax.inputs[0], editor) if softmax.attrs.get("axis", -1) % rank == rank - 1 else None
    )
    if scores is None or any(rank_of(t) != rank for t in (*scores.product.inputs, node.inputs[1])):
        return None
    choices = [mask for mask in scores.masks if isinstance(mask, Choice)]
    if any(not choice.fill <= _HIDES for choice in choices):
        return None
    # A bias that comes before every choice, and is modest, is as good as part of the scores.
    first = len(scores.masks) - len(choices)
    has_only_choices = len({choice.fill for choice in choices}) == 1 and all(
        isinstance(mask, Bias) and largest(mask.tensor, editor) < _MODEST for mask in scores.masks[:first]
    )
    if again and not (has_only_choices and len(choices) == 1 and _same_mask(again, choices[0])):
        return None
    return Block(node, softmax, scores, choices[0] if again else None, has_only_choices)


def _without_second_mask(tensor: gs.Tensor, editor: Editor) -> tuple[gs.Tensor, Choice | None]:
    node = editor.private(tensor, "Where", "Mul")
    if node is not None and node.op == "Where":
        found = read_choice(node, editor)
        return found if found and found[1].fill == 0 else (tensor, None)
    for inner, gate in (node.inputs, node.inputs[::-1]) if node else ():
        if (cast := editor.producer(gate, "Cast")) and dtype_of(cast.inputs[0]) == np.bool_:
            return inner, Choice(cast.inputs[0], True, 0)
    return tensor, None


def _same_mask(first: Choice, second: Choice) -> bool:
    values = value_of(first.condition), value_of(second.condition)
    is_equal = values[0] is not None and values[1] is not None and np.array_equal(values[0], values[1])
    return first.keeps == second.keeps and (first.condition is second.condition or is_equal)


def largest(tensor: gs.Tensor, editor: Editor, depth: int = _DEPTH) -> float:
    """A bound on the size of a mask's entries; infinite if none is known."""
    while node := editor.producer(tensor, "Gather", "Slice", "Transpose", "Expand", "Tile", *RESHAPES):
        tensor = node.inputs[0]
    if (value := value_of(tensor)) is not None:
        return float(np.abs(value).max(initial=0))
    if flags := flags_of(Bias(tensor), editor) or flags_of(Bias(tensor, is_subtracted=True), editor):
        return -flags[1]
    node = editor.producer(tensor, "Add", "Sub", "Where") if depth else None
    return sum(largest(side, editor, depth - 1) for side in node.inputs[-2:]) if node else np.inf


def adds_exactly(block: Block) -> bool:
    """Whether `added_mask` gives empty rows their numbers too."""
    fills = [mask.fill for mask in block.scores.masks if isinstance(mask, Choice)]
    return block.has_only_choices or all(fill <= SWALLOWS for fill in fills)


def fill_of(choice: Choice, block: Block) -> float:
    """What to add at the keys that `choice` hides."""
    gives_nan = choice.fill == -np.inf and not block.zeroed
    return SWALLOWS if block.has_only_choices and not gives_nan else choice.fill


def kept(choice: Choice, step: Step) -> gs.Tensor:
    """True for the keys that take part."""
    condition = step("Cast", choice.condition, to=onnx.TensorProto.BOOL)
    return condition if choice.keeps else step("Not", condition)


def added_mask(block: Block, step: Step) -> gs.Tensor | None:
    """All masks as one tensor to add to the scores."""
    total: gs.Tensor | None = None
    for mask in block.scores.masks:
        if isinstance(mask, Choice):
            total = step("Where", kept(mask, step), 0 if total is None else total, fill_of(mask, block))
        elif total is None:
            total = step("Neg", mask.tensor) if mask.is_subtracted else mask.tensor
        else:
            total = step("Sub" if mask.is_subtracted else "Add", total, mask.tensor)
    return total


def flags_of(bias: Bias, editor: Editor) -> tuple[gs.Tensor, float] | None:
    """(flags, fill) where the bias is (1 - flags) * fill."""
    *_, line = lines(bias.tensor, editor)
    fill = -line.offset if bias.is_subtracted else line.offset
    return (line.source, fill) if fill <= _HIDES and close(line.slope, -line.offset) else None


def with_axes(tensor: gs.Tensor, rank: int, step: Step) -> gs.Tensor:
    """`tensor` with the leading axes that broadcasting would give it."""
    missing = rank - len(tensor.shape)
    return step("Unsqueeze", tensor, ints(range(missing))) if missing else tensor


def any_in_row(flags: gs.Tensor, step: Step) -> gs.Tensor:
    """1 for each row that holds a true flag, and else 0."""
    # Not ReduceMax, on which the shape inference of onnxruntime's optimiser and quantiser fails.
    return step("Min", step("ReduceSum", step("Cast", flags, to=onnx.TensorProto.FLOAT), ints([-1])), 1)


def row_factors(block: Block, step: Step) -> gs.Tensor | None:
    """0 for each empty row and 1 for the others, if the block gives zeros there."""
    return block.zeroed and any_in_row(with_axes(kept(block.zeroed, step), block.rank, step), step)
