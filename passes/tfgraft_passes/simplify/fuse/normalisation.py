"""(x - mean) / Sqrt(variance + epsilon) * gamma + beta -> LayerNormalization or InstanceNormalization.

The arithmetic after the square root is multiplied out, so any arrangement of it is recognised.
"""

from dataclasses import dataclass

import numpy as np
import onnx_graphsurgeon as gs

from tfgraft_passes.editor import Editor, rule
from tfgraft_passes.op_kinds import RESHAPES
from tfgraft_passes.origins import swap_names
from tfgraft_passes.simplify.fuse.algebra import bounded, lines, power_of
from tfgraft_passes.tensors import (
    Array,
    axes_of,
    constant_operand,
    is_float32,
    is_static,
    operand,
    per_channel,
    rank_of,
    same_dims,
    scalar_of,
    value_of,
    with_rank,
)

Polynomial = dict[str, Array]  # by sorted letters: x, m for its mean, r for 1 / Sqrt(...)
_ARITHMETIC = ("Add", "Sub", "Mul", "Div", "Neg", "Reciprocal")
_DEPTH = 7


@dataclass(frozen=True)
class _Moments:
    source: gs.Tensor
    mean: gs.Tensor
    root: gs.Node  # Sqrt(variance + epsilon), or that sum to the power of -1/2
    axes: list[int]
    epsilon: float


def mean_of(tensor: gs.Tensor, editor: Editor) -> tuple[gs.Tensor, list[int]] | None:
    """(x, axes) where `tensor` is ReduceMean(x) with its axes kept."""
    node = editor.producer(tensor, "ReduceMean")
    axes = node and axes_of(node, rank_of(node.inputs[0]) or 0)
    return (node.inputs[0], sorted(axes)) if node and axes and node.attrs.get("keepdims", 1) else None


def _moments(root: gs.Node, editor: Editor) -> _Moments | None:
    """The variance is mean(d * d), less mean(d) ** 2 unless d is x - mean(x); it may be held above 0."""
    *_, line = lines(root.inputs[0], editor)
    if line.slope != 1 or line.offset <= 0:
        return None
    variance, mean = line.source, None
    if (floor := editor.producer(variance, "Max", "Relu")) and (held := bounded(floor)) and held[1] == 0:
        variance = held[0]
    if correction := editor.producer(variance, "Sub"):
        variance, (mean, exponent) = correction.inputs[0], power_of(correction.inputs[1], editor)
        if exponent != 2:
            return None
    squares = mean_of(variance, editor)
    if squares is None:
        return None
    (source, exponent), axes = power_of(squares[0], editor), squares[1]

    def is_mean(tensor: gs.Tensor, of: gs.Tensor) -> bool:
        found = mean_of(tensor, editor)
        return found is not None and found[0] is of and found[1] == axes

    if exponent != 2 or (mean is not None and not is_mean(mean, source)):
        return None
    if (centring := editor.producer(source, "Sub")) and is_mean(centring.inputs[1], centring.inputs[0]):
        source, mean = centring.inputs
    return None if mean is None else _Moments(source, mean, root, axes, line.offset)


def _multiply_out(tensor: gs.Tensor, moments: _Moments, editor: Editor, depth: int) -> Polynomial | None:
    one, root = np.ones((), np.float32), moments.root
    if isinstance(tensor, gs.Constant):
        return {"": tensor.values}
    if tensor is moments.source or tensor is moments.mean:
        return {"x" if tensor is moments.source else "m": one}
    node = editor.producer(tensor, *_ARITHMETIC, "Pow") if depth else None
    if node is None or node.op == "Pow":
        return {"r": one} if node is root else None
    if node.op in ("Div", "Reciprocal"):
        if root.op != "Sqrt" or node.inputs[-1] is not root.outputs[0]:
            return None
        first = _multiply_out(node.inputs[0], moments, editor, depth - 1) if node.op == "Div" else {"": one}
        return first and _product(first, {"r": one})
    first = _multiply_out(node.inputs[0], moments, editor, depth - 1)
    if first is None or node.op == "Neg":
        return first and _product(first, {"": -one})
    second = _multiply_out(node.inputs[1], moments, editor, depth - 1)
    if second is None or node.op == "Mul":
        return second and _product(first, second)
    sign = 1 if node.op == "Add" else -1
    return {key: np.asarray(first.get(key, 0) + sign * second.get(key, 0)) for key in first | second}


def _product(first: Polynomial, second: Polynomial) -> Polynomial:
    result: Polynomial = {}
    for left, a in first.items():
        for right, b in second.items():
            key = "".join(sorted(left + right))
            result[key] = np.asarray(result.get(key, 0) + a * b)
    return result


def _fusion(
    tensor: gs.Tensor, moments: _Moments, editor: Editor
) -> tuple[str, Array, Array, dict[str, int]] | None:
    """The op, its gamma and beta, and its attributes, if one node can compute `tensor`."""
    terms, shape = _multiply_out(tensor, moments, editor, _DEPTH), moments.source.shape
    if terms is None or terms.keys() - {""} != {"rx", "mr"} or not same_dims(shape, tensor.shape):
        return None
    gamma, beta = (np.asarray(terms.get(key, 0), np.float32) for key in ("rx", ""))
    first, rank = moments.axes[0], len(shape)
    if np.any(terms["rx"] + terms["mr"]) or moments.axes != list(range(first, rank)):
        return None
    factors = [with_rank(value, rank) for value in (gamma, beta)]
    if is_static(shape[first:]) and all(set(value.shape[:first]) <= {1} for value in factors):
        gamma, beta = (np.broadcast_to(value[(0,) * first], shape[first:]) for value in factors)
        return "LayerNormalization", gamma, beta, {"axis": first - rank}
    scale, shift = (per_channel(value, shape, 1) if first == 2 else None for value in factors)
    return None if scale is None or shift is None else ("InstanceNormalization", scale, shift, {})


@rule("Sqrt", "Pow")
def fuse_normalisation(node: gs.Node, editor: Editor) -> bool:
    """Start at the square root, and fuse as far down as the result is still a normalisation."""
    if not is_float32(node.outputs[0]) or (node.op == "Pow" and scalar_of(node.inputs[1]) != -0.5):
        return False
    moments = _moments(node, editor)
    if moments is None:
        return False
    last, best = node, None
    for _ in range(_DEPTH):
        reader = next(iter(editor.readers(last.outputs[0])), None)
        if reader is None or editor.producer(reader.outputs[0], *_ARITHMETIC) is None:
            break
        last = reader
        if (fusion := _fusion(last.outputs[0], moments, editor)) is not None:
            best = last, fusion
            if not editor.is_private(last.outputs[0]):
                break
    if best is None:
        return False
    last, (op, gamma, beta, attrs) = best
    return editor.become(last, op, moments.source, gamma, beta, epsilon=float(moments.epsilon), **attrs)


def _is_filled_with(tensor: gs.Tensor, number: int, editor: Editor) -> bool:
    expand = editor.producer(tensor, "Expand")
    value = value_of(expand.inputs[0] if expand else tensor)
    return value is not None and bool(np.all(value == number))


@rule("Reshape")
def fuse_batch_norm_of_rows(node: gs.Node, editor: Editor) -> bool:
    """Keras 2 normalises a layer by a batch norm of [1, rows, width, 1] with its own statistics."""
    norm = editor.private(node.inputs[0], "BatchNormalization")
    reshape = norm and editor.producer(norm.inputs[0], "Reshape")
    if norm is None or reshape is None or not is_float32(node.outputs[0]):
        return False
    (rows, gamma, beta, mean, variance), source = norm.inputs, reshape.inputs[0]
    if not same_dims(source.shape, node.outputs[0].shape) or not source.shape or rank_of(rows) != 4:
        return False
    width = source.shape[-1]
    if not isinstance(width, int) or [rows.shape[0], *rows.shape[2:]] != [1, width, 1]:
        return False
    first, second = (editor.producer(tensor, "ReduceMean") for tensor in (mean, variance))
    if not first or not second or any(axes_of(each, 4) != [0, 2, 3] for each in (first, second)):
        return False
    deviation, exponent = power_of(second.inputs[0], editor)
    centring = editor.producer(deviation, "Sub")
    spread = centring and editor.producer(centring.inputs[1], *RESHAPES)
    if not spread or not centring or exponent != 2 or spread.inputs[0] is not mean:
        return False
    if first.inputs[0] is not rows or centring.inputs[0] is not rows:
        return False
    if not same_dims(spread.outputs[0].shape and spread.outputs[0].shape[-3:], [rows.shape[1], 1, 1]):
        return False
    if not _is_filled_with(gamma, 1, editor) or not _is_filled_with(beta, 0, editor):
        return False
    ones, zeros = np.ones(width, np.float32), np.zeros(width, np.float32)
    epsilon = norm.attrs.get("epsilon", 1e-5)
    swap_names(node, norm)
    return editor.become(node, "LayerNormalization", source, ones, zeros, axis=-1, epsilon=epsilon)


@rule("Mul", "Add")
def fold_into_layer_norm(node: gs.Node, editor: Editor) -> bool:
    """LayerNormalization(x, gamma, beta) * a + b -> LayerNormalization(x, gamma * a, beta * a + b)."""
    found = constant_operand(node)
    norm = found and editor.private(found[0], "LayerNormalization")
    if found is None or norm is None or len(norm.outputs) > 1 or not is_float32(found[0]):
        return False
    gamma, beta = value_of(norm.inputs[1]), value_of(operand(norm, 2))
    vector = per_channel(found[1], found[0].shape, -1)
    if gamma is None or beta is None or vector is None or not np.isfinite(vector).all():
        return False
    gamma, beta = (gamma * vector, beta * vector) if node.op == "Mul" else (gamma, beta + vector)
    swap_names(node, norm)
    return editor.become(node, "LayerNormalization", norm.inputs[0], gamma, beta, **norm.attrs)


RULES = (fuse_normalisation, fuse_batch_norm_of_rows, fold_into_layer_norm)
