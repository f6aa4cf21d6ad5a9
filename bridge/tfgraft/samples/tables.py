"""Reads CSV tables, with a sample on each line."""

import csv
import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from tfgraft.errors import RequestError, some
from tfgraft.results import Port
from tfgraft.samples.piece import LABELS, Piece

LABEL_COLUMNS = ("label", LABELS, "class", "target")
_INDEX_COLUMNS = ("", "unnamed: 0")  # as pandas writes them
_PIECE_CELLS = 2**16


def is_number(cell: str) -> bool:
    try:
        float(cell)
    except ValueError:
        return False
    return True


def read_rows(file: Path) -> Iterator[tuple[str, list[str]]]:
    """Each row that is not blank, after the words that say where it is."""
    with file.open(encoding="utf-8-sig", newline="") as stream:
        reader = csv.reader(stream, delimiter="\t" if file.suffix.lower() == ".tsv" else ",", strict=True)
        width = 0
        for row in reader:
            where, cells = f"{file}, line {reader.line_num}", [cell.strip() for cell in row]
            if any(cells):
                if len(cells) != (width := width or len(cells)):
                    raise RequestError(
                        f"{where} has {len(cells)} cells, and the first has {width}. Give a plain table, "
                        "with commas between the cells and no title or notes."
                    )
                yield where, cells


def _columns(where: str, header: Sequence[str], port: Port, ports: Sequence[Port]) -> list[int]:
    others = {other.name for other in ports} - {port.name}
    pattern = re.compile(re.escape(port.name) + r"([_.\[]?\d+\]?)?", re.IGNORECASE)
    found = [i for i, name in enumerate(header) if pattern.fullmatch(name) and name not in others]
    found.sort(key=lambda i: int("0" + re.sub(r"\D", "", header[i][len(port.name) :])))
    dims = port.shape[1:] if port.shape and len(port.shape) > 1 else (None,)
    width = math.prod(dim if isinstance(dim, int) else 0 for dim in dims)
    if not others and (not found or width not in (0, len(found))):
        found = [i for i, name in enumerate(header) if name.lower() not in LABEL_COLUMNS + _INDEX_COLUMNS]
    if not found or width not in (0, len(found)):
        raise RequestError(
            f"{where}: the input {port.name} takes {width or 'some'} columns, and has {len(found)} of "
            f"{some(header)}. Put commas between the cells, and name its columns {port.name}_0, "
            f"{port.name}_1, ... and any classes 'label' in a header."
        )
    return found


def _value(where: str, cell: str, port: Port) -> str | float:
    if port.dtype == "string":
        return cell
    if not is_number(cell):
        raise RequestError(f"{where}: {cell!r} is not a number. Write a value for {port.name} as in 1234.5.")
    return int(cell) if "int" in port.dtype and cell.removeprefix("-").isdecimal() else float(cell)


def table_pieces(file: Path, name: str, ports: Sequence[Port], aliases: Mapping[str, str]) -> Iterator[Piece]:
    rows = read_rows(file)
    where, first = next(rows, (name, []))
    header = [aliases.get(cell, cell) for cell in (cell.removeprefix("#").strip() for cell in first)]
    inputs, counting = [port.name for port in ports], [str(i) for i in range(len(first))]
    label = next((i for i, x in enumerate(header) if x.lower() in LABEL_COLUMNS and x not in inputs), None)
    if len(first) > 1 and first == counting:
        raise RequestError(f"{where} may be a sample or the columns' numbers. Start with a header of names.")
    is_words = not any(map(is_number, first)) and all(port.dtype != "string" for port in ports)
    if not (is_words or label is not None or set(header) & set(inputs) or first == ["", *counting[:-1]]):
        header, rows = [f"column {i + 1}" for i in range(len(first))], itertools.chain([(where, first)], rows)
    start = 0
    while group := list(itertools.islice(rows, 1 + _PIECE_CELLS // max(1, len(header)))):
        arrays = {} if label is None else {LABELS: np.array([row[label] for _, row in group])}
        for line in (line for line, row in group if label is not None and not row[label]):
            raise RequestError(f"{line} has no label. Fill it in, or remove the column.")
        for port in ports:
            columns = _columns(where, header, port, ports)
            values = np.array([[_value(line, row[i], port) for i in columns] for line, row in group])
            dims = [dim if isinstance(dim, int) else -1 for dim in (port.shape or ())[1:]]
            is_flat = not dims and (len(columns) > 1 or port.shape is None)
            arrays[port.name] = values if is_flat else values.reshape(len(group), *dims)
        yield Piece(name, arrays, start)
        start += len(group)
