"""Sparse and ragged tensors, and CTC decoding, which makes one."""

import numpy as np

from tfgraft.errors import CannotTranslateError
from tfgraft.translate.builder import Builder
from tfgraft.translate.folding import entries
from tfgraft.translate.handlers.gather import search
from tfgraft.translate.handlers.reduction import top
from tfgraft.translate.handlers.scatter import scatter_nd, segments, tally
from tfgraft.translate.registry import handles
from tfgraft.translate.tensor import Tensor


@handles("SparseToDense")
def sparse_to_dense(b: Builder, indices: Tensor, shape: Tensor, values: Tensor, default: Tensor) -> Tensor:
    indices = indices.reshape([-1, shape.static(0)])
    return scatter_nd(default.expand(shape), indices, values.expand([indices.dim(0)]), "none")


@handles("SparseTensorDenseAdd")
def sparse_dense_add(b: Builder, indices: Tensor, values: Tensor, shape: Tensor, dense: Tensor) -> Tensor:
    return scatter_nd(dense, indices.hint([None, dense.rank]), values, "add")


@handles("SparseTensorDenseMatMul")
def sparse_dense_matmul(b: Builder, indices: Tensor, values: Tensor, shape: Tensor, dense: Tensor) -> Tensor:
    row = int(b.attr("adjoint_a"))
    dense = dense.transpose([1, 0]) if b.attr("adjoint_b") else dense
    indices = indices.hint([None, 2])
    terms = dense.gather(indices.gather(1 - row, 1)) * values.unsqueeze(1)
    return segments(terms, indices.gather(row, 1), shape.gather(row), "add")


@handles("SparseDenseCwiseAdd SparseDenseCwiseMul SparseDenseCwiseDiv")
def sparse_elementwise(b: Builder, indices: Tensor, values: Tensor, shape: Tensor, dense: Tensor) -> Tensor:
    return values.apply(b.node.op[-3:], dense.expand(shape).apply("GatherND", indices))


@handles("SparseReduceSum")
def sparse_sum(b: Builder, indices: Tensor, values: Tensor, shape: Tensor, axes: Tensor) -> Tensor:
    dense = scatter_nd(b.full(shape, 0, values.dtype), indices.hint([None, shape.static(0)]), values, "add")
    chosen = axes.flat().constant("axes")
    return dense.reduce("Sum", *chosen, keep=b.attr("keep_dims")) if chosen else dense


@handles("SparseReorder")
def sparse_reorder(b: Builder, indices: Tensor, values: Tensor, shape: Tensor) -> list[Tensor]:
    places = indices.gather(0, 1)
    for axis in range(1, shape.static(0)):
        places = places * shape.gather(axis) + indices.gather(axis, 1)
    _, order = top(places, places.dim(0), largest=False)
    return [indices.gather(order), values.gather(order)]


def compact(dense: Tensor, present: Tensor) -> list[Tensor]:
    """The present entries of each row, moved to its front, as a sparse matrix."""
    b = dense.builder
    places = present.apply("NonZero").transpose([1, 0])
    columns = present.long().cumsum(1, exclusive=True).apply("GatherND", places)
    width = b.vector([present.long().reduce("Sum", 1), 0]).reduce("Max")
    indices = b.stack([places.gather(0, 1), columns], 1)
    return [indices, dense.apply("GatherND", places), b.vector([dense.dim(0), width])]


@handles("CTCGreedyDecoder")
def ctc_greedy(b: Builder, logits: Tensor, lengths: Tensor) -> list[Tensor]:
    logits = logits.transpose([1, 0, 2])
    labels = logits.apply("ArgMax", axis=2, keepdims=0)
    is_inside = b.range(logits.dim(1)) < lengths.long().unsqueeze(1)
    present = is_inside & ~labels.equals(b.constant(b.attr("blank_index")) % logits.dim(2))
    if b.attr("merge_repeated"):
        present = present & ~labels.equals(labels.pad(1, 1, 0, -1).slice(0, -1, 1))
    cost = -is_inside.where(logits.reduce("Max", 2), 0).reduce("Sum", 1, keep=True)
    return [*compact(labels, present), cost]


@handles("RaggedTensorToTensor")
def ragged_to_dense(
    b: Builder, shape: Tensor, values: Tensor, default: Tensor, *partitions: Tensor
) -> Tensor:
    kinds = list(b.attr("row_partition_types"))
    levels = [partition.long() for partition in partitions]
    if kinds[0] == "FIRST_DIM_SIZE":
        count, kinds, levels = levels[0].scalar(), kinds[1:], levels[1:]
    else:
        count = levels[0].dim(0) - 1
    is_ranked = entries(shape) is not None and shape.shape != ()

    def size(axis: int, natural: Tensor) -> Tensor:
        asked = shape.gather(axis).long() if is_ranked else b.constant(-1)
        return asked if asked.value is not None and asked.value >= 0 else (asked < 0).where(natural, asked)

    # From the outside in, where each place of the result comes from; `count` stands for nowhere.
    places = b.range(size(0, count)).minimum(count)
    for axis, (kind, level) in enumerate(zip(kinds, levels, strict=True), 1):
        if kind == "ROW_SPLITS":
            lengths, count = level.slice(1) - level.slice(0, -1), level.gather(-1)
        else:
            lengths, count = tally(level.hint([None]), count).long(), level.dim(0)
        lengths = lengths.pad(0, 0, 1)
        offsets = b.range(size(axis, lengths.reduce("Max")))
        starts = lengths.cumsum(0, exclusive=True).gather(places).unsqueeze(-1)
        places = (offsets < lengths.gather(places).unsqueeze(-1)).where(starts + offsets, count)
    filler = default.expand([1, values.sizes().slice(1)])
    dense = b.concat([values.slice(0, count), filler]).gather(places)
    for axis in range(len(levels) + 1, dense.rank if is_ranked else 0):
        wanted = size(axis, dense.dim(axis))
        dense = dense.pad(axis, 0, (wanted - dense.dim(axis)).maximum(0), default.flat().gather(0))
        dense = dense.slice(0, wanted, axis)
    return dense


@handles("RaggedGather")
def ragged_gather(b: Builder, *inputs: Tensor) -> list[Tensor]:
    *levels, values, indices = inputs
    if indices.rank != 1:
        raise CannotTranslateError("its indices are not a vector")
    rows, results = indices.long(), []
    for splits in map(Tensor.long, levels):
        starts = splits.gather(rows)
        results.append((splits.gather(rows + 1) - starts).cumsum(0).pad(0, 1, 0))
        places = b.range(results[-1].gather(-1))
        owners = search(results[-1], places, right=True) - 1
        rows = places + (starts - results[-1].slice(0, -1)).gather(owners)
    return [*results, values.gather(rows)]


@handles("RaggedBincount")
def ragged_bincount(b: Builder, splits: Tensor, values: Tensor, size: Tensor, weights: Tensor) -> Tensor:
    count, size, values = splits.dim(0) - 1, size.long(), values.long()
    rows = search(splits, b.range(values.dim(0)), right=True) - 1
    ids = (values < size).where(rows * size + values, -1)
    if b.attr("binary_output"):
        return tally(ids, count * size).minimum(np.int32(1)).reshape([count, size])
    amounts = weights.pad(0, 0, ids.dim(0) - weights.dim(0), 1)
    return segments(amounts, ids, count * size, "add").reshape([count, size])
