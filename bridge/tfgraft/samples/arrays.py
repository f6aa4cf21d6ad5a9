"""Reads `.npy` and `.npz` files some rows at a time, and never their pickles."""

import math
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO

import numpy as np

from tfgraft.request import limits
from tfgraft.results import Port
from tfgraft.runtimes.arrays import Array
from tfgraft.samples.piece import LABELS, Piece, sample_count

_PIECE_BYTES = 2 * 2**20


class _Stored:
    """An array in an open `.npy` stream, read some rows at a time."""

    def __init__(self, stream: IO[bytes]) -> None:
        version = np.lib.format.read_magic(stream)
        read = (
            np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
        )
        self.shape, self.is_fortran, self.dtype = read(stream)
        if self.dtype.hasobject:
            raise ValueError("it holds pickled objects, which are never loaded; store text as dtype str")
        self._stream = stream
        self.row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize

    def read(self, rows: int | None = None) -> Array:
        shape = self.shape if rows is None else (rows, *self.shape[1:])
        limits.check_size("An array of samples", shape, limits.MAX_INPUT_ELEMENTS)
        flat = np.frombuffer(self._stream.read(math.prod(shape) * self.dtype.itemsize), self.dtype)
        return flat.reshape(shape, order="F" if self.is_fortran else "C")


def _open(file: Path, stack: ExitStack) -> dict[str, _Stored]:
    if not zipfile.is_zipfile(file):
        return {file.stem: _Stored(stack.enter_context(file.open("rb")))}
    archive = stack.enter_context(zipfile.ZipFile(file))
    names = archive.namelist()
    return {name.removesuffix(".npy"): _Stored(stack.enter_context(archive.open(name))) for name in names}


def array_shapes(file: Path) -> dict[str, tuple[int, ...]]:
    with ExitStack() as stack:
        return {key: array.shape for key, array in _open(file, stack).items() if key != LABELS}


def array_pieces(file: Path, name: str, ports: Sequence[Port]) -> Iterator[Piece]:
    with ExitStack() as stack:
        stored = _open(file, stack)
        is_row_by_row = not any(array.is_fortran for array in stored.values())
        count = sample_count([array.shape for array in stored.values()], ports) if is_row_by_row else 0
        step = max(1, _PIECE_BYTES // max(1, sum(array.row_bytes for array in stored.values())))
        if count <= step:
            yield Piece(name, {key: array.read() for key, array in stored.items()})
            return
        for start in range(0, count, step):
            rows = min(step, count - start)
            yield Piece(name, {key: array.read(rows) for key, array in stored.items()}, start)
