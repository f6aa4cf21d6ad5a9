"""Finds the sample files under a path, and picks a reader for each."""

import csv
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from tfgraft.errors import RequestError, gist
from tfgraft.request.recipe import Recipe
from tfgraft.results import Port
from tfgraft.samples import arrays, framing, images, sounds, tables
from tfgraft.samples.piece import LABELS, Piece

UNREADABLE = (
    OSError,
    ValueError,
    EOFError,
    zipfile.BadZipFile,
    zlib.error,
    SyntaxError,
    TokenError,
    csv.Error,
)
KINDS = {
    **dict.fromkeys(images.SUFFIXES, "image"),
    **dict.fromkeys((".npy", ".npz"), "arrays"),
    **dict.fromkeys((".tfrecord", ".tfrecords", ".tfrec", ".record"), "records"),
    **dict.fromkeys((".csv", ".tsv"), "table"),
    ".wav": "sound",
}
_STARTS = {"image": images.STARTS, "arrays": (b"\x93NUMPY", b"PK\x03\x04"), "sound": (b"RIFF",)}
# A folder gives the first of these groups that it holds: a table beside other samples describes them.
_PRECEDENCE = (("image", "arrays", "records"), ("sound",), ("table",))
_HIDDEN = (".", "__MACOSX", "__pycache__")
_LONGEST_NAME = 255
_FORMS = ".npy, .npz, CSV, image, WAV or TFRecord"


def _kind(file: Path, is_named: bool) -> str | None:
    """A file that the user did not name is not read under a foreign suffix, such as .zip or .bak."""
    if kind := KINDS.get(file.suffix.lower()) or ("records" if framing.holds_records(file) else None):
        return kind
    if file.suffix and not is_named:
        return None
    with file.open("rb") as stream:
        return next((kind for kind, starts in _STARTS.items() if stream.peek().startswith(starts)), None)


def _entries(folder: Path) -> Iterator[Path]:
    """What a folder shows, without links that lead back to a folder on the way to it."""
    for entry in (entry for entry in folder.iterdir() if not entry.name.startswith(_HIDDEN)):
        if not entry.exists():
            raise RequestError(f"The link {entry} leads nowhere. Repair or remove it.")
        above = entry.parents if entry.is_symlink() and entry.is_dir() else ()
        if not any(parent.resolve().is_relative_to(entry.resolve()) for parent in above):
            yield entry


def _walk(folder: Path) -> Iterator[Path]:
    """Files in the order of the numbers in their names: img2 comes before img10."""
    for entry in sorted(_entries(folder), key=lambda x: (re.sub(r"\d+", _padded, x.name), x.name)):
        yield from _walk(entry) if entry.is_dir() else filter(Path.is_file, [entry])


def _padded(digits: re.Match[str]) -> str:
    return digits[0].zfill(_LONGEST_NAME)


def _sample_files(path: Path, labels: Path | None) -> dict[Path, str | None]:
    if not (path.is_dir() or path.is_file()):
        raise RequestError(f"--data {path} does not exist. Check the path.")
    try:
        found = {x: _kind(x, False) for x in _walk(path)} if path.is_dir() else {path: _kind(path, True)}
    except OSError as error:
        raise RequestError(f"Cannot read --data {path}: {gist(error)}. Check its permissions.") from error
    if labels and labels.exists() and path.is_dir():
        found = {file: kind for file, kind in found.items() if not file.samefile(labels)}
    for group in _PRECEDENCE:
        if files := {file: kind for file, kind in found.items() if kind in group}:
            return files
    raise RequestError(f"--data {path} holds no samples. Give {_FORMS} files.")


def data_files(path: Path, labels: Path | None = None) -> list[Path]:
    """The files that are read as samples, in order."""
    return list(_sample_files(path, labels))


def read_pieces(
    path: Path, ports: Sequence[Port], aliases: Mapping[str, str], recipe: Recipe
) -> Iterator[Piece]:
    # Keras numbers class folders in plain sorted order.
    classes = np.array(sorted(x.name for x in _entries(path) if x.is_dir()) if path.is_dir() else [], str)
    for file, kind in _sample_files(path, recipe.labels).items():
        relative = file.relative_to(path if path.is_dir() else path.parent)
        name, is_in_class = str(relative), len(classes) > 1 and len(relative.parts) > 1
        # One-hot, so that the number of classes can be held against the model's.
        label = {LABELS: (classes == relative.parts[0])[None]} if is_in_class else {}
        try:
            if kind == "image":
                port = images.image_port(ports)
                yield Piece(
                    name, {port.name: images.read_image(file, port, recipe)[None], **label}, 0, (port,)
                )
            elif kind == "sound":
                sound = sounds.read_sound(file, ports)
                yield Piece(name, {ports[0].name: sound[None], **label})
            elif kind == "arrays":
                yield from arrays.array_pieces(file, name, ports)
            elif kind == "table":
                yield from tables.table_pieces(file, name, ports, aliases)
            else:
                from tfgraft.samples.records import record_pieces

                yield from record_pieces(file, name, ports, recipe)
        except UNREADABLE as error:
            how = "as CSV in UTF-8" if kind == "table" else "again"
            raise RequestError(
                f"Cannot read the samples in {file}: {gist(error)}. Save them {how}."
            ) from error


def _stored_shapes(file: Path, kind: str | None) -> dict[str, tuple[int, ...]]:
    try:
        return arrays.array_shapes(file) if kind == "arrays" else {}
    except UNREADABLE:
        return {}  # reading the samples reports it


def stored_ranks(data: Any, labels: Path | None = None) -> dict[str, int]:
    """The rank of each array in the first file. The key "" stands for whichever input there is."""
    if not isinstance(data, str | Path):
        return {"": data.ndim} if isinstance(data, np.ndarray) else {}
    file, kind = next(iter(_sample_files(Path(data), labels).items()))
    shapes = {"": (0,) * 4} if kind == "image" else _stored_shapes(file, kind)
    ranks = {key.removesuffix(":0"): len(x) for key, x in shapes.items()}
    return ranks | {"": max(ranks.values())} if len(ranks) == 1 else ranks


def count_samples(data: Any, labels: Path | None = None) -> int | None:
    """How many samples there seem to be, for a progress bar."""
    if not isinstance(data, str | Path):
        return None
    files = _sample_files(Path(data), labels)
    if len(files) > 1:
        return len(files)
    return max((shape[0] for shape in _stored_shapes(*files.popitem()).values() if shape), default=None)
