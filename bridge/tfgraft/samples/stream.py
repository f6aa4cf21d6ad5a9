"""Streams the user's samples, in batches that fit the model's inputs."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfgraft.errors import RequestError, suggestion
from tfgraft.request.notation import format_shape
from tfgraft.request.recipe import Recipe
from tfgraft.results import Port
from tfgraft.runtimes.arrays import Array, Values, numpy_dtype
from tfgraft.samples.files import read_pieces
from tfgraft.samples.images import check_image_options
from tfgraft.samples.labels import labelled
from tfgraft.samples.piece import LABELS, Piece
from tfgraft.samples.sample import Sample


def user_samples(
    data: Any, ports: Sequence[Port], aliases: Mapping[str, str], recipe: Recipe, optional: frozenset[str]
) -> Iterator[Sample]:
    """`aliases` maps other names of the inputs to theirs; the inputs in `optional` may be left out."""
    needed = [port for port in ports if port.name not in optional]
    pieces = (
        read_pieces(Path(data), needed, aliases, recipe)
        if isinstance(data, str | Path)
        else _python_pieces(data, needed)
    )
    samples: Iterator[Sample] = (
        sample for piece in pieces for sample in _fit(piece, ports, aliases, optional, recipe) if sample.names
    )
    if recipe.labels:
        samples = labelled(samples, recipe.labels)
    sizes = {port.shape[0] for port in needed if port.shape}
    has_rows = all(port.shape for port in needed) and any(len(port.shape or ()) > 1 for port in needed)
    fixed = sizes.pop() if len(sizes) == 1 and has_rows else None
    count = 0
    for count, sample in enumerate(_in_batches(samples, fixed) if isinstance(fixed, int) else samples, 1):  # noqa: B007
        for port in ports:
            if port.name in sample.feeds and not _takes(port.shape, sample.feeds[port.name].shape):
                raise _wrong_shape(sample.names[0], port, sample.feeds[port.name])
        yield sample
    if not count:
        raise RequestError("The data holds no samples. Give at least one.")


def _python_pieces(data: Any, ports: Sequence[Port]) -> Iterator[Piece]:
    items = data.as_numpy_iterator() if hasattr(data, "as_numpy_iterator") else data
    if isinstance(items, Mapping) or hasattr(items, "shape"):
        items = [items]
    if not isinstance(items, Iterable):
        raise RequestError(f"data is a {type(data).__name__}. Give a path, arrays, or an iterable of arrays.")
    for index, item in enumerate(items):
        labels = {}
        if (
            isinstance(item, tuple)
            and len(item) == 2
            and (len(ports) == 1 or isinstance(item[0], Mapping | tuple))
        ):
            item, labels = item[0], {LABELS: item[1]}
        if not isinstance(item, Mapping):
            values = item if isinstance(item, tuple) and len(item) == len(ports) else (item,)
            item = {port.name: value for port, value in zip(ports, values, strict=False)}
        yield Piece(f"item {index}", {key: np.asarray(value) for key, value in {**item, **labels}.items()})


def _takes(shape: Sequence[Any] | None, given: Sequence[int]) -> bool:
    return shape is None or (
        len(shape) == len(given)
        and all(a == b or not isinstance(a, int) for a, b in zip(shape, given, strict=True))
    )


def _wrong_shape(where: str, port: Port, value: Array) -> RequestError:
    return RequestError(
        f"{where}: {port.name} has shape {format_shape(value.shape)}, and the model takes "
        f"{format_shape(port.shape)}. Reshape the data, or set the model's shape with --input."
    )


def _by_input(
    piece: Piece, ports: Sequence[Port], aliases: Mapping[str, str], optional: frozenset[str]
) -> Values:
    arrays = {aliases.get(key, key): value for key, value in piece.arrays.items()}
    needed = [port.name for port in ports if port.name not in optional]
    others = [key for key in arrays if key != LABELS]
    if len(needed) == 1 and needed[0] not in arrays and len(others) == 1:
        return {needed[0]: arrays[others[0]]}
    for name in needed:
        if name not in arrays:
            raise RequestError(
                f"{piece.name} holds no array for the input {name!r}.{suggestion(name, others)} It holds "
                f"{', '.join(others) or 'none'}; save one for each input, as in np.savez(file, **{{{name!r}: x}})."
            )
    return {port.name: arrays[port.name] for port in ports if port.name in arrays}


def _typed(where: str, port: Port, value: Array) -> Array:
    dtype = numpy_dtype(port.dtype)
    is_text = value.dtype.kind in "OSU"
    if is_text and dtype.kind == "O":
        texts = [item.encode() if isinstance(item, str) else item for item in value.ravel().tolist()]
        return np.array(texts, object).reshape(value.shape)
    if not is_text and dtype.kind != "O" and (value.dtype.kind in "fiub" or value.dtype.kind == dtype.kind):
        with np.errstate(all="ignore"):
            cast = value.astype(dtype, copy=False)
        if dtype.kind not in "iub" or np.array_equal(cast, value):
            return cast
    raise RequestError(
        f"{where}: {port.name} holds {value.dtype} values that do not fit the model's {port.dtype}. "
        "Convert them as your application does, and give them as a .npy file."
    )


def _fit(
    piece: Piece, ports: Sequence[Port], aliases: Mapping[str, str], optional: frozenset[str], recipe: Recipe
) -> Iterator[Sample]:
    """A piece may be one sample without a batch axis, a batch, or a stack of whole inputs."""
    check_image_options(piece, recipe)
    arrays, labels = _by_input(piece, ports, aliases, optional), piece.arrays.get(LABELS)
    given = [port for port in ports if port.name in arrays]
    feeds = {port.name: _typed(piece.name, port, arrays[port.name]) for port in given}
    extra = {feeds[port.name].ndim - len(port.shape) for port in given if port.shape is not None}
    if extra == {-1}:
        feeds = {name: value[None] for name, value in feeds.items()}
        yield Sample((piece.name,), feeds, None if labels is None else labels[None])
    elif extra == {1} and len({len(value) for value in feeds.values()}) == 1:
        for row in range(len(next(iter(feeds.values())))):
            whole = {name: np.asarray(value[row], value.dtype) for name, value in feeds.items()}
            yield Sample(
                (f"{piece.name}[{piece.start + row}]",), whole, None if labels is None else labels[row][None]
            )
    elif extra - {0}:
        port = next(
            port for port in given if port.shape is not None and feeds[port.name].ndim != len(port.shape)
        )
        raise _wrong_shape(piece.name, port, feeds[port.name])
    else:
        counts = {len(value) if value.ndim else 0 for value in feeds.values()}
        rows = range(piece.start, piece.start + counts.pop()) if len(counts) == 1 else range(0)
        is_many = len(rows) > 1 or piece.start or not any(value.size for value in feeds.values())
        yield Sample(
            tuple(f"{piece.name}[{row}]" for row in rows) if is_many else (piece.name,), feeds, labels
        )


def _in_batches(samples: Iterable[Sample], size: int) -> Iterator[Sample]:
    """A whole input, which has one name for all its rows, is not taken apart."""
    for is_whole, run in itertools.groupby(samples, lambda x: len(x.names) < min(map(len, x.feeds.values()))):
        yield from run if is_whole else _rebatched(run, size)  # noqa: B031


def _rebatched(samples: Iterable[Sample], size: int) -> Iterator[Sample]:
    """Regroup rows for a fixed batch size. The last batch is filled with copies."""

    def rows() -> Iterator[Sample]:
        for sample in samples:
            if len({len(value) for value in sample.feeds.values()}) > 1:
                raise RequestError(
                    f"{sample.names[0]}: the inputs differ in their number of rows. Give equally many."
                )
            for row, name in enumerate(sample.names):
                labels = None if sample.labels is None else sample.labels[row : row + 1]
                yield Sample(
                    (name,), {key: value[row : row + 1] for key, value in sample.feeds.items()}, labels
                )

    stream = rows()
    while group := list(itertools.islice(stream, size)):
        full = group + group[-1:] * (size - len(group))
        if len({tuple(value.shape for value in row.feeds.values()) for row in group}) > 1:
            raise RequestError(
                f"{group[0].names[0]} and the samples after it differ in shape. Give one size."
            )
        feeds = {key: np.concatenate([row.feeds[key] for row in full]) for key in group[0].feeds}
        labels = [row.labels for row in group if row.labels is not None]
        yield Sample(
            tuple(row.names[0] for row in group),
            feeds,
            np.concatenate(labels) if labels else None,
            size - len(group),
        )
