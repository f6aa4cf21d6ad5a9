"""Feature crosses and n-grams."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tfgraft.translate.builder import Builder
from tfgraft.translate.handlers.hashing import chained, fingerprint
from tfgraft.translate.handlers.ragged import rows_and_columns
from tfgraft.translate.handlers.scatter import tally
from tfgraft.translate.handlers.strings import join_rows, joined, text_constant
from tfgraft.translate.registry import handles
from tfgraft.translate.tensor import Tensor


class _Column(NamedTuple):
    """A feature's values, row after row, and how many each row has."""

    values: Tensor
    counts: Tensor


def _sparse(indices: Tensor, values: Tensor, shape: Tensor) -> _Column:
    return _Column(values.hint([None]), tally(indices.hint([None, 2]).gather(0, 1), shape.gather(0)).long())


def _dense(x: Tensor) -> _Column:
    return _Column(x.flat(), x.dim(1).expand([x.dim(0)]))


def _crossed(b: Builder, columns: Sequence[_Column], separator: Tensor) -> list[Tensor]:
    """Every way to take one value of each column, the last changing fastest: the values, and their row splits."""
    counts = columns[0].counts
    for column in columns[1:]:
        counts = counts * column.counts
    splits = counts.hint([None]).cumsum(0).pad(0, 1, 0)
    rows, rest = rows_and_columns(splits, b.range(splits.gather(-1)))
    is_hashed, picked = b.attr("hashed_output"), list[Tensor]()
    for values, counts in reversed(columns):
        if is_hashed:
            values = fingerprint(values) if values.dtype.kind == "O" else values.cast(np.uint64)
        own = counts.gather(rows)
        picked.insert(0, values.gather(counts.cumsum(0, exclusive=True).gather(rows) + rest % own))
        rest = rest / own
    if not is_hashed:
        b.ignore("num_buckets", "hash_key")
        parts = [part for x in picked for part in (separator, x.cast(object))]
        return [joined(*parts[1:]), splits]
    total = b.constant(b.attr("hash_key") % 2**64, np.uint64)
    for values in picked:
        total = chained(total, values)
    return [(total % (b.attr("num_buckets") or np.iinfo(np.int64).max)).long(), splits]


@handles("SparseCross SparseCrossV2")
def sparse_cross(b: Builder, *inputs: Tensor) -> list[Tensor]:
    count, operands = b.attr("N"), list(inputs)
    separator = operands.pop() if b.node.op.endswith("V2") else text_constant(b, "_X_")
    columns = [_sparse(*operands[i : 3 * count : count]) for i in range(count)]
    values, splits = _crossed(b, [*columns, *map(_dense, operands[3 * count :])], separator)
    rows, places = rows_and_columns(splits, b.range(values.dim(0)))
    width = b.vector([places + 1, 0]).reduce("Max")
    return [b.stack([rows, places], 1), values, b.vector([splits.dim(0) - 1, width])]


@handles("RaggedCross")
def ragged_cross(b: Builder, *inputs: Tensor) -> list[Tensor]:
    order = b.attr("input_order")
    ragged, sparse = order.count("R"), order.count("S")
    splits, rest = map(Tensor.long, inputs[ragged : 2 * ragged]), inputs[2 * ragged :]
    by_kind = {
        "R": (_Column(x, ends.slice(1) - ends.slice(0, -1)) for x, ends in zip(inputs, splits, strict=False)),
        "S": (_sparse(*rest[i : 3 * sparse : sparse]) for i in range(sparse)),
        "D": (_dense(x) for x in rest[3 * sparse :]),
    }
    return _crossed(b, [next(by_kind[kind]) for kind in order], text_constant(b, "_X_"))


@handles("StringNGrams")
def ngrams(b: Builder, words: Tensor, splits: Tensor) -> list[Tensor]:
    """Each row gives its n-grams width by width. One that gives none may then give itself whole."""
    widths, pad_width, splits = np.array(b.attr("ngram_widths"), np.int64), b.attr("pad_width"), splits.long()
    pads = widths - 1 if pad_width < 0 else np.minimum(pad_width, widths - 1)
    lengths = (splits.slice(1) - splits.slice(0, -1)).unsqueeze(1)
    # [rows, widths]. TensorFlow gives no padding at all where no row has a word.
    counts = (lengths + (2 * pads - widths + 1)).maximum(0) * (words.dim(0) > 0).long()
    spans = b.constant(widths).expand(counts.sizes())
    if b.attr("preserve_short_sequences"):
        is_short = counts.reduce("Sum", 1, keep=True).equals(0) & (lengths > 0)
        pads = np.append(pads, max(pad_width, 0))
        counts, spans = (
            b.concat([counts, is_short.long()], 1),
            b.concat([spans, lengths + 2 * int(pads[-1])], 1),
        )
    ends = counts.flat().cumsum(0).pad(0, 1, 0)
    groups, numbers = rows_and_columns(ends, b.range(ends.gather(-1)))
    rows, spans = groups / len(pads), spans.flat().gather(groups)

    # For each n-gram its places in the row, and where those are in the words and the three fillers after them.
    offsets, total = b.range(int(widths.max(initial=1))), words.dim(0)
    places = (numbers - b.constant(pads).gather(groups % len(pads))).unsqueeze(1) + offsets
    picks = (places < lengths.gather(rows)).where(splits.gather(rows).unsqueeze(1) + places, total + 1)
    picks = (offsets < spans.unsqueeze(1)).where((places < 0).where(total, picks), total + 2)
    fillers = b.stack([text_constant(b, x) for x in (b.attr("left_pad"), b.attr("right_pad"), "")])
    pieces = b.concat([words, fillers]).gather(picks)
    return [join_rows(pieces, spans, b.attr("separator")), ends.slice(0, step=len(pads))]
