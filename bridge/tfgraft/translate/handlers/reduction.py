"""Reductions, running totals and order statistics."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from tfgraft.errors import CannotTranslateError
from tfgraft.translate.builder import Builder
from tfgraft.translate.handlers.arithmetic import truncate_div
from tfgraft.translate.provenance import is_count, is_selected
from tfgraft.translate.registry import handle_each, handles
from tfgraft.translate.tensor import END, Tensor


def _reduce(b: Builder, kind: str, x: Tensor, axes: Tensor) -> Tensor:
    keep = b.attr("keep_dims")
    if axes.value is None:
        b.require_opset(13 if kind == "Sum" else 18)
        return x.apply(f"Reduce{kind}", axes.flat().long(), keepdims=keep, noop_with_empty_axes=1)
    chosen = axes.value.ravel().tolist()
    if x.shape is not None:
        chosen = sorted({axis % x.rank for axis in chosen if x.rank})
    return x.reduce(kind, *chosen, keep=keep) if chosen else x


@handles("Sum Prod")
def accumulate(b: Builder, x: Tensor, axes: Tensor) -> Tensor:
    return _reduce(b, b.node.op, x, axes) if x.is_float else _reduce_integers(b, b.node.op, x, axes)


def _reduce_integers(b: Builder, kind: str, x: Tensor, axes: Tensor) -> Tensor:
    """onnxruntime reduces in doubles and then saturates, where TensorFlow is exact and wraps round."""
    if is_count(x):
        return _reduce(b, kind, x, axes)
    if kind == "Sum" and x.dtype.itemsize < 8:
        return _reduce(b, kind, x.long(), axes)
    neutral = int(kind == "Prod")

    def total(x: Tensor, axis: int) -> Tensor:
        x = x.pad(axis, 1, 0, neutral)
        running = x.cumsum(axis) if kind == "Sum" else prefix_scan(x, axis, Tensor.__mul__, neutral)
        return running.slice(-1, axis=axis)

    if axes.value is not None:
        chosen = sorted({axis % x.rank for axis in axes.value.ravel().tolist() if x.rank})
        x = reduce(total, chosen, x)
        return x if b.attr("keep_dims") else x.squeeze(*chosen)
    if x.shape is None:
        raise CannotTranslateError("it reduces 64-bit integers of unknown rank; give --input a shape")
    for axis in range(x.rank):
        is_chosen = (axes.flat().long() % x.rank).equals(axis).long().reduce("Sum").minimum(1)
        both = b.concat([total(x, axis), x], axis)
        x = both.slice(1 - is_chosen, is_chosen.equals(1).where(b.constant(1), END), axis)
    return x if b.attr("keep_dims") else x.apply("Squeeze", axes.flat().long())


@handles("Mean")
def mean(b: Builder, x: Tensor, axes: Tensor) -> Tensor:
    count = x.sizes().gather(axes.flat()).reduce("Prod") if x.shape != () else b.constant(1)
    if not x.is_float:
        return truncate_div(b, _reduce_integers(b, "Sum", x, axes).long(), count.maximum(1))
    if count.value == 0 or (count.value is None and is_selected(x)):  # onnxruntime's mean of nothing is 0
        return _reduce(b, "Sum", x.wide(), axes) / count.cast(x.wide().dtype)
    return _reduce(b, "Mean", x, axes)


@handles("All Any")
def logical(b: Builder, x: Tensor, axes: Tensor) -> Tensor:
    """By counting, which is also right for no elements."""
    if b.node.op == "Any":
        return _reduce(b, "Sum", x.cast(np.int32), axes) > 0
    return _reduce(b, "Sum", (~x).cast(np.int32), axes).equals(0)


@handles("EuclideanNorm")
def euclidean_norm(b: Builder, x: Tensor, axes: Tensor) -> Tensor:
    if not x.is_float:
        return _reduce_integers(b, "Sum", x * x, axes).cast(x.dtype).cast(np.float64).sqrt()
    x = x.wide()
    return _reduce(b, "Sum", x * x, axes).sqrt()


@handles("Cumsum")
def cumsum(b: Builder, x: Tensor, axis: Tensor) -> Tensor:
    flags = {name: int(b.attr(name)) for name in ("exclusive", "reverse")}
    return x.apply("CumSum", axis.scalar(), **flags)


def prefix_scan(x: Tensor, axis: int, combine: Callable[[Tensor, Tensor], Tensor], neutral: float) -> Tensor:
    """The running `combine` along an axis, in a logarithmic number of steps."""
    b, size = x.builder, x.dim(axis)

    def step(x: Tensor, distance: Tensor) -> Tensor:
        return combine(x, _shifted(x, axis, distance, neutral))

    if size.value is not None:
        for power in range(max(int(size.value) - 1, 0).bit_length()):
            x = step(x, b.constant(1 << power))
        return x
    steps = (size > 1 << np.arange(40)).long().reduce("Sum")
    return b.repeat(steps, [x, b.constant(1)], lambda _, x, far: [step(x, far), far * 2])[0]


def _shifted(x: Tensor, axis: int, distance: Tensor, fill: float) -> Tensor:
    return x.pad(axis, distance, 0, fill).slice(0, x.dim(axis), axis).hint(x.shape)


def _log_add_exp(x: Tensor, y: Tensor) -> Tensor:
    high = x.maximum(y)
    return abs(high).equals(np.inf).where(high, high + (x.minimum(y) - high).apply("Softplus"))


@handles("Cumprod CumulativeLogsumexp")
def cumulative(b: Builder, x: Tensor, axis: Tensor) -> Tensor:
    along = axis.scalar().constant("axis")
    combine, neutral = (Tensor.__mul__, 1) if b.node.op == "Cumprod" else (_log_add_exp, -np.inf)
    x = x.flip(along) if b.attr("reverse") else x
    if b.attr("exclusive"):
        x = _shifted(x, along, b.constant(1), neutral)
    x = prefix_scan(x, along, combine, neutral)
    return x.flip(along) if b.attr("reverse") else x


def top(x: Tensor, count: Tensor, largest: bool = True) -> list[Tensor]:
    """The extreme values along the last axis and their places; ties keep their order."""
    b = x.builder
    return b.ops("TopK", 2, x, b.vector([count]), axis=-1, largest=int(largest))


@handles("InTopK InTopKV2")
def in_top_k(b: Builder, scores: Tensor, targets: Tensor, count: Tensor | None = None) -> Tensor:
    targets = targets.long()
    safe = targets.clip(0, scores.dim(1) - 1)
    own = scores.apply("GatherElements", safe.unsqueeze(1), axis=1)
    beaten_by = (scores > own).long().reduce("Sum", 1)
    finite = (~(abs(scores) < np.inf)).long().reduce("Sum", 1).equals(0)
    return (beaten_by < (count.long() if count else b.attr("k"))) & finite & safe.equals(targets)


@handles("SoftmaxCrossEntropyWithLogits")
def cross_entropy(b: Builder, logits: Tensor, labels: Tensor) -> list[Tensor]:
    log_probabilities = logits.apply("LogSoftmax", axis=-1)
    return [-(labels * log_probabilities).reduce("Sum", -1), log_probabilities.exp() - labels]


@handles("SparseSoftmaxCrossEntropyWithLogits")
def sparse_cross_entropy(b: Builder, logits: Tensor, labels: Tensor) -> list[Tensor]:
    labels = labels.long().unsqueeze(1)
    log_probabilities = logits.apply("LogSoftmax", axis=-1)
    loss = -log_probabilities.apply("GatherElements", labels, axis=1).squeeze(1)
    hot = labels.equals(b.range(logits.dim(1))).cast(logits.dtype)
    return [loss, log_probabilities.exp() - hot]


_ONE_LINERS: dict[str, Any] = {
    "Max Min": lambda b, x, axes: _reduce(b, b.node.op, x, axes),
    "ArgMax ArgMin": lambda b, x, axis: x.apply(b.node.op, axis=axis.scalar().constant("axis"), keepdims=0),
    "TopK TopKV2": lambda b, x, count=None: top(x, count or b.constant(b.attr("k"))),
    "NthElement": lambda b, x, n: top(x, n + 1, b.attr("reverse"))[0].gather(-1, -1),
}
handle_each(_ONE_LINERS)
