"""Reads a `--labels` file, and gives each sample its label."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from tfgraft.errors import RequestError, gist
from tfgraft.runtimes.arrays import Array
from tfgraft.samples.files import KINDS, UNREADABLE
from tfgraft.samples.piece import is_one_hot
from tfgraft.samples.sample import Sample
from tfgraft.samples.tables import LABEL_COLUMNS, is_number, read_rows

_FORMS = "Give a class number, class name, one-hot row or file,label pair on each line."


def _words(cell: str) -> list[str]:
    """`np.savetxt` and lists of files put spaces between cells, but a class name may hold spaces too."""
    words = cell.split()
    if all(map(is_number, words)):
        return words
    return [part for part in re.split(rf"(?i)(.*(?:{'|'.join(map(re.escape, KINDS))}))[\s;]+", cell) if part]


def _read_table(path: Path) -> tuple[list[str], Array]:
    """The files that the table names, if it does, and the labels."""
    lines = [(where, row if row[1:] else _words(row[0])) for where, row in read_rows(path)]
    if not lines:
        raise ValueError("it is empty")
    header = [cell.removeprefix("#").strip().lower() for cell in lines[0][1]]
    column = next((i for i, name in enumerate(header) if name in LABEL_COLUMNS), None)
    is_over_numbers = is_number(lines[-1][1][-1]) and not any(map(is_number, header))
    if lines[1:] and (column is not None or is_over_numbers or not header[0]):
        del lines[0]
    column, first = -1 if column is None else column, lines[0][1]
    for where, row in lines:
        if len(row) != len(first) or not row[column] or is_number(row[column]) != is_number(first[column]):
            raise RequestError(f"{where}: {','.join(row)!r} is blank or unlike {','.join(first)!r}. {_FORMS}")
    table = np.array([row for _, row in lines])
    if len(first) == 1:
        return [], table[:, 0]
    if column == -1 and all(map(is_number, table.flat)):
        if is_one_hot(table.astype(float)):
            return [], table.astype(float)
        if len(table) == 1:
            return [], table[0]
    files, labels = table[:, int(column == 0)].tolist(), table[:, column]
    if column == -1 and len(first) > 2 and not is_one_hot(labels := table[:, 1:].astype(float)):
        raise ValueError("it has several columns, and none is named 'label'")
    is_row_numbers = any(files == [str(row + start) for row in range(len(files))] for start in (0, 1))
    return [] if is_row_numbers else files, labels


def _parts(name: str) -> tuple[str, ...]:
    """A file's name without its suffix or a row number, and then its folders from the inside out."""
    path = Path(re.sub(r"\[\d+\]$", "", name).replace("\\", "/"))
    return (path.with_suffix("") if path.suffix.lower() in KINDS else path).parts[::-1]


def _row_of(name: str, rows: Sequence[tuple[tuple[str, ...], int]], path: Path) -> int:
    parts = _parts(name)
    found = [row for other, row in rows if other[: len(parts)] == parts[: len(other)]]
    if len(found) != 1:
        raise RequestError(f"--labels {path} has {len(found)} lines for {name}. Name each file once.")
    return found[0]


def labelled(samples: Iterable[Sample], path: Path) -> Iterator[Sample]:
    try:
        is_array = path.suffix.lower() == ".npy"
        files, labels = (
            ([], np.atleast_1d(np.load(path, allow_pickle=False))) if is_array else _read_table(path)
        )
    except UNREADABLE as error:
        raise RequestError(f"Cannot read --labels {path}: {gist(error).rstrip('.')}. {_FORMS}") from error
    by_stem: dict[tuple[str, ...], list[tuple[tuple[str, ...], int]]] = {}
    for row, parts in enumerate(map(_parts, files)):
        by_stem.setdefault(parts[:1], []).append((parts, row))
    count = 0
    for sample in samples:
        rows = [_row_of(name, by_stem.get(_parts(name)[:1], []), path) for name in sample.names if files]
        yield replace(sample, labels=labels[rows] if files else labels[count : count + len(sample.names)])
        count += len(sample.names)
    if not files and count != len(labels):
        raise RequestError(
            f"There are {len(labels)} labels for {count} samples. Give one for each, in order, "
            "and name any header 'label'."
        )
