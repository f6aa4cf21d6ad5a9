"""(x - mean) / Sqrt(variance + epsilon) * gamma + beta -> LayerNormalization or InstanceNormalization.

The arithmetic after the square root is multiplied out, so any arrangement of it is recognised.
"""

from dataclasses import dataclass

import numpy as np
import onnx_graphsurgeon as gs

from tfgraft_passes.editor import Editor, rule
from tfgraft_passes.fuse.algebra import line_from, power_of
from tfgraft_passes.tensors import (
    Array,
    axes_of,
    is_float32,
    is_static,
    per_channel,
    rank_of,
    same_dims,
    scalar_of,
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


def _moments(root: gs.Node, editor: Editor) -> _Moments | None:
    found = line_from(root.inputs[0], editor, "ReduceMean")
    if found is None or found[1].slope != 1 or found[1].offset <= 0:
        return None
    variance = found[0]
    deviation, exponent = power_of(variance.inputs[0], editor)
    difference = editor.producer(deviation, "Sub")
    if exponent != 2 or difference is None:
        return None
    source, mean = difference.inputs
    average, rank = editor.producer(mean, "ReduceMean"), rank_of(source) or 0
    if average is None or average.inputs[0] is not source:
        return None
    axes, other = (sorted(axes_of(node, rank) or ()) for node in (average, variance))
    if not axes or axes != other or not all(node.attrs.get("keepdims", 1) for node in (average, variance)):
        return None
    return _Moments(source, mean, root, axes, found[1].offset)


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
    gamma, beta = terms["rx"], terms.get("", np.zeros((), np.float32))
    first, rank = moments.axes[0], len(shape)
    if np.any(gamma + terms["mr"]) or moments.axes != list(range(first, rank)):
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
