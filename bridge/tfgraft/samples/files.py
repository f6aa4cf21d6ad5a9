"""Finds the sample files under a path, and picks a reader for each."""

import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from tfgraft.errors import RequestError, gist
from tfgraft.request.recipe import Recipe
from tfgraft.results import Port
from tfgraft.runtimes.arrays import Array
from tfgraft.samples import arrays, images
from tfgraft.samples.piece import LABELS, Piece

_UNREADABLE = (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error, SyntaxError, TokenError)


def data_files(path: Path) -> list[Path]:
    if not path.is_dir():
        if not path.is_file():
            raise RequestError(f"--data {path} does not exist. Check the path.")
        return [path]
    files = sorted(
        file
        for file in path.rglob("*")
        if file.is_file() and not file.name.startswith(".")
        if file.suffix.lower() in images.SUFFIXES + arrays.SUFFIXES or "tfrec" in file.name.lower()
    )
    if not files:
        raise RequestError(f"--data {path} holds no .npy, .npz, image or TFRecord files. Check the path.")
    return files


def read_pieces(path: Path, ports: Sequence[Port], recipe: Recipe) -> Iterator[Piece]:
    files = data_files(path)
    folders = sorted({file.parent for file in files if file.parent.parent == path})
    classes = {folder: {LABELS: np.array(index)} for index, folder in enumerate(folders) if len(folders) > 1}
    for file in files:
        name = str(file.relative_to(path)) if path.is_dir() else file.name
        try:
            if file.suffix.lower() in images.SUFFIXES:
                port = images.image_port(ports)
                yield Piece(
                    name, {port.name: images.read_image(file, port, recipe), **classes.get(file.parent, {})}
                )
            elif arrays.holds_arrays(file):
                yield from arrays.array_pieces(file, name, ports)
            else:
                from tfgraft.samples.records import record_pieces

                yield from record_pieces(file, name, ports, recipe)
        except _UNREADABLE as error:
            raise RequestError(
                f"Cannot read the samples in {file}: {gist(error)}. Save them again."
            ) from error


def _stored_shapes(file: Path) -> dict[str, tuple[int, ...]]:
    try:
        return arrays.array_shapes(file) if arrays.holds_arrays(file) else {}
    except _UNREADABLE:
        return {}  # reading the samples reports it


def stored_ranks(data: Any) -> dict[str, int]:
    """The rank of each array in the first file. The key "" stands for whichever input there is."""
    if not isinstance(data, str | Path):
        return {"": data.ndim} if isinstance(data, np.ndarray) else {}
    file = data_files(Path(data))[0]
    shapes = {"": (0,) * 4} if file.suffix.lower() in images.SUFFIXES else _stored_shapes(file)
    return {
        key.removeprefix("in:").removesuffix(":0") if len(shapes) > 1 else "": len(x)
        for key, x in shapes.items()
    }


def count_samples(data: Any) -> int | None:
    """How many samples there seem to be, for a progress bar."""
    if not isinstance(data, str | Path):
        return None
    files = data_files(Path(data))
    if len(files) > 1:
        return len(files)
    shapes = _stored_shapes(files[0]).values()
    return max((shape[0] for shape in shapes if shape), default=None)


def read_labels(path: Path) -> Array:
    """Class numbers, from a `.npy` file or one to a line."""
    try:
        if path.suffix == ".npy":
            return np.asarray(np.load(path, allow_pickle=False))
        return np.loadtxt(path, dtype=np.int64, ndmin=1, encoding="utf-8-sig")
    except (OSError, ValueError, EOFError) as error:
        raise RequestError(
            f"Cannot read --labels {path}: {gist(error)} Give one class number a line."
        ) from error
