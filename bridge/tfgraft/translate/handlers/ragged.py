"""Ragged tensors."""

import numpy as np

from tfgraft.errors import CannotTranslateError
from tfgraft.translate.builder import Builder
from tfgraft.translate.folding import entries
from tfgraft.translate.handlers.gather import search
from tfgraft.translate.handlers.scatter import segments, tally
from tfgraft.translate.handlers.sparse import coordinates_of
from tfgraft.translate.registry import handles
from tfgraft.translate.tensor import Tensor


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


@handles("RaggedRange")
def ragged_range(b: Builder, *inputs: Tensor) -> list[Tensor]:
    shape = (inputs[0] + inputs[1] + inputs[2]).flat().sizes()
    starts, limits, deltas = (x.flat().expand(shape).hint([None]) for x in inputs)
    if starts.is_float:
        lengths = ((limits - starts) / deltas).apply("Ceil").long()
    else:
        distances, strides = (limits.long() - starts.long()) * deltas.long().apply("Sign"), abs(deltas.long())
        lengths = (distances.maximum(0) + strides - 1) / strides
    splits = lengths.maximum(0).cumsum(0).pad(0, 1, 0)
    rows, columns = rows_and_columns(splits, b.range(splits.gather(-1)))
    return [splits, starts.gather(rows) + columns.cast(starts.dtype) * deltas.gather(rows)]


def rows_and_columns(splits: Tensor, places: Tensor) -> list[Tensor]:
    rows = search(splits, places, right=True) - 1
    return [rows, places - splits.gather(rows)]


@handles("RaggedTensorToSparse")
def ragged_to_sparse(b: Builder, *inputs: Tensor) -> list[Tensor]:
    *levels, values = inputs
    levels = [splits.long().hint([None]) for splits in levels]
    places, *coordinates = coordinates_of(b.range(values.flat().dim(0)), values.dims())
    sizes = values.dims()[1:]
    for splits in reversed(levels):
        places, columns = rows_and_columns(splits, places)
        coordinates.insert(0, columns)
        sizes.insert(0, b.vector([splits.slice(1) - splits.slice(0, -1), 0]).reduce("Max"))
    return [b.stack([places, *coordinates], 1), values.flat(), b.vector([levels[0].dim(0) - 1, *sizes])]
