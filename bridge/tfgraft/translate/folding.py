"""Constant folding of ONNX ops, as far as translation needs it."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tfgraft.translate.tensor import Array, Shape, Tensor

SMALL = 1 << 16
"""Arithmetic is folded up to this many elements."""
SHORT = 32
"""Integer vectors up to this length may be shapes, so their entries are tracked."""
REPEATED = 1 << 10
"""Ops that only repeat or count are folded up to this many elements."""


def _slice(x: Array, starts: Array, ends: Array, axes: Any = None, steps: Any = None) -> Array:
    index = [slice(None)] * x.ndim
    for i, (start, end) in enumerate(zip(starts.tolist(), ends.tolist(), strict=True)):
        step = 1 if steps is None else int(steps[i])
        index[i if axes is None else axes[i]] = slice(start, end, step)
    return x[tuple(index)]


def _reshape(x: Array, shape: Array, allowzero: int = 0) -> Array:
    return x.reshape([x.shape[i] if n == 0 and not allowzero else n for i, n in enumerate(shape)])


def _divide(x: Array, y: Array) -> Any:
    return (x - np.fmod(x, y)) // y if x.dtype.kind in "iu" else x / y


def _reduction(function: Callable[..., Any]) -> Callable[..., Any]:
    def reduce(x: Array, given: Any = None, *, keepdims: int = 1, axes: Any = None) -> Any:
        axes = axes if given is None else given
        return function(x, axis=None if axes is None else tuple(axes), keepdims=bool(keepdims))

    return reduce


_VIEWS: dict[str, Callable[..., Any]] = {
    "Identity": lambda x: x,
    "Reshape": _reshape,
    "Slice": _slice,
    "Squeeze": lambda x, axes=None: x.squeeze(None if axes is None else tuple(axes)),
    "Transpose": lambda x, perm=None: x.transpose(perm),
    "Unsqueeze": lambda x, axes: np.expand_dims(x, tuple(axes)),
}
MOVES: dict[str, Callable[..., Any]] = {
    **_VIEWS,
    "Concat": lambda *xs, axis: np.concatenate(xs, axis),
    "Gather": lambda x, indices, axis=0: np.take(x, indices, axis),
}
_REPEATS: dict[str, Callable[..., Any]] = {
    "Expand": lambda x, shape: np.broadcast_to(x, np.broadcast_shapes(x.shape, shape)).copy(),
    "Tile": np.tile,
}
FOLDERS: dict[str, Callable[..., Any]] = {
    **MOVES,
    **_REPEATS,
    "Abs": np.abs,
    "Add": np.add,
    "And": np.logical_and,
    "Cast": lambda x, to: x.astype(to),
    "Ceil": np.ceil,
    "Cos": np.cos,
    "Div": _divide,
    "Equal": np.equal,
    "Exp": np.exp,
    "Floor": np.floor,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Log": np.log,
    "Max": np.maximum,
    "Min": np.minimum,
    "Mod": lambda x, y, fmod=0: np.fmod(x, y) if fmod else np.mod(x, y),
    "Mul": np.multiply,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Or": np.logical_or,
    "Pow": np.power,
    "Range": np.arange,
    "Reciprocal": np.reciprocal,
    "ReduceMax": _reduction(np.max),
    "ReduceMin": _reduction(np.min),
    "ReduceProd": _reduction(np.prod),
    "ReduceSum": _reduction(np.sum),
    "Round": np.rint,
    "Sign": np.sign,
    "Sin": np.sin,
    "Sqrt": np.sqrt,
    "Sub": np.subtract,
    "Where": np.where,
}


def fold(kind: str, inputs: Sequence[Tensor | None], attrs: dict[str, Any], shape: Shape) -> Array | None:
    """The op's value, if its inputs are constant and the result of `shape` is cheap to hold."""
    if kind not in FOLDERS or any(x is not None and x.value is None for x in inputs):
        return None
    if kind not in _VIEWS:
        limit = REPEATED if kind in _REPEATS else SMALL
        if shape is None or None in shape or math.prod(n or 0 for n in shape) > limit:
            return None
    if kind == "Cast" and "O" in (attrs["to"].kind, *(x.dtype.kind for x in inputs if x)):
        return None
    try:
        with np.errstate(all="ignore"):
            return np.asarray(FOLDERS[kind](*(x and x.value for x in inputs), **attrs))
    except (ValueError, IndexError, TypeError):  # a rare attribute, or a branch that can never run
        return None


def entries(x: Tensor) -> Array | None:
    """What is known of a short integer vector or scalar: an object array with None for gaps."""
    if x.partial is not None:
        return x.partial
    if x.dtype.kind != "i" or x.shape is None or len(x.shape) > 1:
        return None
    if any(n is None or n > SHORT for n in x.shape):
        return None
    return np.full([n or 0 for n in x.shape], None) if x.value is None else x.value.astype(object)


def fold_partly(kind: str, inputs: Sequence[Tensor | None], attrs: dict[str, Any]) -> Array | None:
    """Follow the static entries of a shape through the ops that rearrange it."""
    first = inputs[0] if inputs else None
    if first is None:
        return None
    if kind == "Shape":
        return None if first.shape is None or attrs else np.array(first.shape, dtype=object)
    if kind == "Cast":
        return first.partial if attrs["to"] in (np.int32, np.int64) else None
    if kind not in MOVES:
        return None
    data = len(inputs) if kind == "Concat" else 1
    known = [x and (entries(x) if i < data else x.value) for i, x in enumerate(inputs)]
    if any(array is None for array in known):
        return None
    result = np.asarray(MOVES[kind](*known, **attrs), dtype=object)
    return result if result.ndim <= 1 else None
