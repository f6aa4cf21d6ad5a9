"""Writing by index: scatters, segment reductions and counts."""

import numpy as np

from tfgraft.translate.builder import Builder
from tfgraft.translate.handlers.gather import ignores_bad_indices, within
from tfgraft.translate.registry import handles
from tfgraft.translate.tensor import Dim, Tensor

_FIRST_OPSET = {"none": 13, "add": 16, "mul": 16, "max": 18, "min": 18}
_REDUCTIONS = {"Sum": "add", "Mean": "add", "SqrtN": "add", "Prod": "mul", "Max": "max", "Min": "min"}


def _sums(hits: Tensor, terms: Tensor) -> Tensor:
    """`hits @ terms`, where a hit of 0 leaves a term out even if it is not finite."""
    if not terms.is_float:
        return hits @ terms
    total = hits @ (abs(terms) < np.inf).where(terms, 0)
    for limit, is_short in ((np.inf, terms < np.inf), (-np.inf, terms > -np.inf)):  # NaN counts as both
        total = (hits @ (~is_short).cast(hits.dtype) > 0).where(total + limit, total)
    return total


def scatter_rows(target: Tensor, rows: Tensor, updates: Tensor, reduction: str) -> Tensor:
    """Combine `updates[i]` into `target[rows[i]]`; rows may repeat.

    ScatterElements, because onnxruntime's ScatterND applies repeated rows in racing threads.
    """
    b = target.builder
    if reduction == "add" and b.opset < _FIRST_OPSET["add"]:
        hits = b.range(target.dim(0)).unsqueeze(1).equals(rows).cast(target.dtype)
        width = target.sizes().slice(1).reduce("Prod")
        return target + _sums(hits, updates.reshape([rows.dim(0), width])).reshape(target.sizes())
    b.require_opset(_FIRST_OPSET[reduction])
    if target.dtype == np.float16:
        return scatter_rows(target.wide(), rows, updates.wide(), reduction).cast(np.float16)
    if target.rank > 1:
        rows = rows.unsqueeze(*range(1, target.rank)).expand(updates.sizes())
    attrs = {} if reduction == "none" else {"reduction": reduction}
    return target.apply("ScatterElements", rows, updates, **attrs)


def scatter_nd(target: Tensor, indices: Tensor, updates: Tensor, reduction: str) -> Tensor:
    depth, sizes = indices.known(-1) or target.rank - updates.rank + indices.rank - 1, target.sizes()
    coordinates = indices.long().reshape([-1, depth]).unstack(1)
    rows = coordinates[0]
    for axis, coordinate in enumerate(coordinates[1:], 1):
        rows = rows * sizes.gather(axis) + coordinate
    rest = sizes.slice(depth)
    table = target.reshape([sizes.slice(0, depth).reduce("Prod"), rest])
    updates = updates.reshape([rows.dim(0), rest])
    if ignores_bad_indices(target.builder):
        kept = within(indices.long(), sizes).flat().apply("NonZero").flat()
        rows, updates = rows.gather(kept), updates.gather(kept)
    return scatter_rows(table, rows, updates, reduction).reshape(sizes)


@handles("ScatterNd")
def scatter_into_zeros(b: Builder, indices: Tensor, updates: Tensor, shape: Tensor) -> Tensor:
    updates = updates.cast(np.int32) if updates.dtype.kind == "b" else updates
    return scatter_nd(b.full(shape, 0, updates.dtype), indices, updates, "add")


@handles("TensorScatterUpdate TensorScatterAdd TensorScatterSub TensorScatterMax TensorScatterMin")
def tensor_scatter(b: Builder, target: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    kind = b.node.op.removeprefix("TensorScatter").lower()
    reduction = {"update": "none", "sub": "add"}.get(kind, kind)
    return scatter_nd(target, indices, -updates if kind == "sub" else updates, reduction)


@handles("InplaceUpdate InplaceAdd InplaceSub")
def inplace(b: Builder, target: Tensor, rows: Tensor, updates: Tensor) -> Tensor:
    reduction = "none" if b.node.op == "InplaceUpdate" else "add"
    return scatter_rows(target, rows.long(), -updates if b.node.op == "InplaceSub" else updates, reduction)


def _count_of(ids: Tensor) -> Tensor:
    """One more than the highest id; 0 if there are none."""
    return ids.builder.vector([ids, -1]).reduce("Max") + 1


@handles("DynamicStitch ParallelDynamicStitch")
def dynamic_stitch(b: Builder, *inputs: Tensor) -> Tensor:
    indices, data = inputs[: b.attr("N")], inputs[b.attr("N") :]
    rest = data[0].sizes().slice(indices[0].rank)
    rows = b.vector([part.flat() for part in indices])
    updates = b.concat([x.reshape([i.flat().dim(0), rest]) for i, x in zip(indices, data, strict=True)])
    blank = b"" if updates.dtype.kind == "O" else 0
    if rows.value is not None and set(rows.value.tolist()) == set(range(rows.value.max(initial=-1) + 1)):
        last = {row: place for place, row in enumerate(rows.value.tolist())}
        return updates.gather([last[row] for row in sorted(last)])
    return scatter_rows(b.full([_count_of(rows), rest], blank, updates.dtype), rows, updates, "none")


def _neutral(reduction: str, dtype: np.dtype[np.generic]) -> object:
    limits = np.finfo(dtype.name) if dtype.kind == "f" else np.iinfo(dtype.name)
    return {"add": 0, "mul": 1, "max": limits.min, "min": limits.max}[reduction]


def segments(data: Tensor, ids: Tensor, count: Dim, reduction: str, start: object = None) -> Tensor:
    """Reduce the rows of each id below `count`; rows with any other id are dropped."""
    b = data.builder
    ids, rest = ids.long(), data.sizes().slice(ids.rank)
    count = b.tensor(count, np.int64).long().scalar()
    rows = ((ids >= 0) & (ids < count)).where(ids, count).flat()
    start = _neutral(reduction, data.dtype) if start is None else start
    target = b.full([count + 1, rest], start, data.dtype)
    return scatter_rows(target, rows, data.reshape([rows.dim(0), rest]), reduction).slice(0, count)


def tally(ids: Tensor, count: Dim) -> Tensor:
    """How often each id below `count` occurs."""
    return segments(ids.builder.full(ids.sizes(), 1, np.int32).hint(ids.shape), ids, count, "add")


@handles("UnsortedSegmentSum UnsortedSegmentProd UnsortedSegmentMax UnsortedSegmentMin")
def counted_segments(b: Builder, data: Tensor, ids: Tensor, count: Tensor) -> Tensor:
    kind = b.node.op.partition("Segment")[2]
    result = segments(data, ids, count, _REDUCTIONS[kind])
    if not data.is_float or kind not in ("Max", "Min"):
        return result
    # onnxruntime keeps a NaN only if it comes last.
    return (segments(data.apply("IsNaN").cast(np.int32), ids, count, "add") > 0).where(np.nan, result)


@handles("SegmentSum SegmentMean SegmentProd SegmentMax SegmentMin")
def sorted_segments(b: Builder, data: Tensor, ids: Tensor, count: Tensor | None = None) -> Tensor:
    kind = b.node.op.partition("Segment")[2].removesuffix("WithNumSegments")
    count = count or _count_of(ids)
    start = {"Max": -np.inf, "Min": np.inf}.get(kind) if data.is_float else None
    total = segments(data, ids.hint([None]), count, _REDUCTIONS[kind], start)
    if kind in ("Sum", "Prod"):
        return total
    members = tally(ids, count).unsqueeze(*range(1, data.rank))
    if kind in ("Max", "Min"):
        return (members > 0).where(total, 0)
    divisor = members.maximum(1).cast(data.dtype)
    return total / (divisor.sqrt() if kind == "SqrtN" else divisor)


@handles(
    """SparseSegmentSum SparseSegmentMean SparseSegmentSqrtN SparseSegmentSumWithNumSegments
    SparseSegmentMeanWithNumSegments SparseSegmentSqrtNWithNumSegments"""
)
def sparse_segments(b: Builder, data: Tensor, indices: Tensor, *segmentation: Tensor) -> Tensor:
    return sorted_segments(b, data.gather(indices.hint([None])), *segmentation)


@handles("Bincount DenseBincount")
def bincount(b: Builder, values: Tensor, size: Tensor, weights: Tensor) -> Tensor:
    ids, size = values.long(), size.scalar().long()
    shape = [size]
    if b.node.op == "DenseBincount" and values.rank == 2:
        shape = [values.dim(0), size]
        ids = ((ids < size) & (ids >= 0)).where(ids + b.range(values.dim(0)).unsqueeze(1) * size, -1)
    ids = ids.flat()
    # No weights means a weight of 1 for each value.
    amounts = weights.flat().pad(0, 0, ids.dim(0) - weights.flat().dim(0), 1)
    if b.attr("binary_output"):
        return tally(ids, b.vector(shape).reduce("Prod")).minimum(1).reshape(shape)
    return segments(amounts, ids, b.vector(shape).reduce("Prod"), "add").reshape(shape)


@handles("HistogramFixedWidth")
def histogram(b: Builder, values: Tensor, limits: Tensor, bins: Tensor) -> Tensor:
    low, high = limits.hint([2]).unstack()
    count = bins.cast(np.float64)
    step = high.cast(np.float64) / count - low.cast(np.float64) / count
    place = (values.flat().maximum(low) - low).cast(np.float64) / step
    return tally(place.minimum(count - 1).long(), bins)
