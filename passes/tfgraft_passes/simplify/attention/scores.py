"""Read what Softmax is given as MatMul(query, key) * scale, followed by masks."""

from dataclasses import dataclass, replace

import numpy as np
import onnx_graphsurgeon as gs

from tfgraft_passes.editor import Editor, rule
from tfgraft_passes.op_kinds import RESHAPES
from tfgraft_passes.shapes.refine import broadcast
from tfgraft_passes.simplify.fuse.algebra import close, line_in, lines, scalar_beside
from tfgraft_passes.tensors import dtype_of, ints, rank_of, same_dims, value_of

_STEPS = ("Add", "Sub", "Mul", "Div", "Where")
_DEPTH = 6
_TINY = 1e-6  # adding this to a score changes no probability by more than rounding does


@dataclass(frozen=True)
class Bias:
    """scores + tensor, or scores - tensor."""

    tensor: gs.Tensor
    is_subtracted: bool = False


@dataclass(frozen=True)
class Choice:
    """Scores stay where `condition` equals `keeps`, and are `fill` elsewhere. It holds booleans, or 0 and 1."""

    condition: gs.Tensor
    keeps: bool
    fill: float


@dataclass(frozen=True)
class Scores:
    product: gs.Node
    scale: float = 1.0
    masks: tuple[Bias | Choice, ...] = ()


def read_scores(tensor: gs.Tensor, editor: Editor, depth: int = _DEPTH) -> Scores | None:
    """None unless each step serves only the next, so that none is computed twice after a rewrite."""
    node = editor.private(tensor, "MatMul", *_STEPS) if depth else None
    if node is None:
        return None
    if node.op == "MatMul":
        return Scores(node)
    for inner, step in _readings(node, editor):
        if (scores := read_scores(inner, editor, depth - 1)) is None:
            continue
        if not isinstance(step, float):
            return replace(scores, masks=(*scores.masks, step))
        if step > 0 and not scores.masks:
            return replace(scores, scale=scores.scale * step)
    return None


def _readings(node: gs.Node, editor: Editor) -> list[tuple[gs.Tensor, Bias | Choice | float]]:
    """Each input that may be the scores, with the mask or the factor that `node` then applies."""
    if node.op == "Where":
        return [found] if (found := read_choice(node, editor)) else []
    found_all: list[tuple[gs.Tensor, Bias | Choice | float]] = []
    for inner, other in (node.inputs, node.inputs[::-1])[: 1 + (node.op in ("Add", "Mul"))]:
        if node.op in ("Add", "Sub"):
            bias = Bias(other, node.op == "Sub")
            found_all.append(_gated(inner, bias, editor) or (inner, bias))
        elif factor := scalar_beside(other, inner):
            found_all.append((inner, factor if node.op == "Mul" else 1 / factor))
    return found_all


def read_choice(node: gs.Node, editor: Editor) -> tuple[gs.Tensor, Choice] | None:
    """(x, its mask) for a Where between x and one number."""
    condition, *sides = node.inputs
    for keeps, (inner, other) in ((True, sides), (False, sides[::-1])):
        spread = editor.producer(other, "Expand")
        fill = value_of(spread.inputs[0] if spread else other)
        if fill is not None and fill.size and np.all(fill == fill.flat[0]) and _fits(other, inner, editor):
            return inner, Choice(_without_ones(condition, inner, editor), keeps, float(fill.flat[0]))
    return None


def _fits(tensor: gs.Tensor, scores: gs.Tensor, editor: Editor) -> bool:
    """Whether broadcasting `tensor` against `scores` is sure to leave their shape as it is."""
    return same_dims(broadcast([tensor.shape, scores.shape], editor.shapes.dims), scores.shape)


def _without_ones(condition: gs.Tensor, scores: gs.Tensor, editor: Editor) -> gs.Tensor:
    """And(true in the shape of the scores, mask) -> mask, which is smaller and the same for every layer."""
    both = editor.producer(condition, "And")
    for ones, rest in (both.inputs, both.inputs[::-1]) if both else ():
        spread = editor.producer(ones, "Expand")
        value = value_of(spread.inputs[0] if spread else ones)
        if value is not None and value.all() and _fits(ones, scores, editor):
            return _without_ones(rest, scores, editor)
    return condition


def boolean_behind(tensor: gs.Tensor, editor: Editor) -> gs.Tensor | None:
    """The booleans that `tensor` holds as 0 and 1, perhaps under another shape."""
    while dtype_of(tensor) != np.bool_:
        if (node := editor.producer(tensor, "Cast", *RESHAPES)) is None:
            return None
        tensor = node.inputs[0]
    return tensor


def _gated(tensor: gs.Tensor, bias: Bias, editor: Editor) -> tuple[gs.Tensor, Choice] | None:
    """x * gate + fill * (1 - gate) is a choice, for a gate of 0 and 1."""
    product = editor.private(tensor, "Mul")
    for inner, gate in (product.inputs, product.inputs[::-1]) if product else ():
        values, added = value_of(gate), value_of(bias.tensor)
        if values is not None and added is not None:
            fill = float(added.flat[np.argmax(np.abs(added))])
            is_choice = bool(np.isin(values, (0, 1)).all()) and np.array_equal(added, fill * (1 - values))
        else:
            line = line_in(bias.tensor, gate, editor)
            fill = line.offset if line else 0
            is_choice = (
                line is not None and close(line.slope, -fill) and boolean_behind(gate, editor) is not None
            )
        if is_choice:
            return inner, Choice(gate, True, -fill if bias.is_subtracted else fill)
    return None


@rule("Softmax")
def drop_tiny_shift(node: gs.Node, editor: Editor) -> bool:
    """Softmax(x + 1e-9) -> Softmax(x). Hugging Face adds that for the sake of XLA."""
    _, *inner = lines(node.inputs[0], editor)
    if not inner or inner[0].slope != 1 or abs(inner[0].offset) > _TINY:
        return False
    return editor.set_inputs(node, inner[0].source)


def _reaches_softmax(tensor: gs.Tensor, editor: Editor, depth: int) -> bool:
    return depth > 0 and any(
        node.op == "Softmax" or (node.op in _STEPS and _reaches_softmax(node.outputs[0], editor, depth - 1))
        for node in editor.readers(tensor)
    )


@rule("Shape")
def shape_without_scores(node: gs.Node, editor: Editor) -> bool:
    """Shape(scores) -> sizes of the query and the key, so that a mask does not wait for the scores."""
    *_, line = lines(node.inputs[0], editor)
    product, rank = editor.producer(line.source, "MatMul"), rank_of(line.source)
    if product is None or node.attrs or rank not in (3, 4) or any(rank_of(t) != rank for t in product.inputs):
        return False
    if not _reaches_softmax(node.inputs[0], editor, _DEPTH):
        return False
    step, axes = editor.stepper(node), ints(range(rank))
    query, key = (step("Shape", tensor) for tensor in product.inputs)
    batch = step("Gather", query, axes[:-2])
    if not same_dims(product.inputs[0].shape[:-2], line.source.shape[:-2]):
        batch = step("Max", batch, step("Gather", key, axes[:-2]))
    rows, columns = step("Gather", query, axes[-2:-1]), step("Gather", key, axes[-1:])
    return editor.become(node, "Concat", batch, rows, columns, axis=0)
