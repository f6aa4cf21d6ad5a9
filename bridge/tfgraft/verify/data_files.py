"""Reads sample files piece by piece: arrays, images and TFRecords."""

import io
import math
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any, NamedTuple

import numpy as np

from tfgraft import limits
from tfgraft.errors import RequestError, gist
from tfgraft.recipe import Pixels, Recipe
from tfgraft.results import Port
from tfgraft.verify.measures import Array

LABELS = "labels"
_PIECE_BYTES = 2 * 2**20
_IMAGES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".ppm", ".pgm")
_UNREADABLE = (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error, SyntaxError, TokenError)
_ARRAYS = (".npy", ".npz")


class Piece(NamedTuple):
    """Arrays by name. `start` is the row of its file at which the piece begins."""

    name: str
    arrays: dict[str, Array]
    start: int = 0


def data_files(path: Path) -> list[Path]:
    if not path.is_dir():
        if not path.is_file():
            raise RequestError(f"--data {path} does not exist. Check the path.")
        return [path]
    files = sorted(
        file
        for file in path.rglob("*")
        if file.is_file() and not file.name.startswith(".")
        if file.suffix.lower() in _IMAGES + _ARRAYS or "tfrec" in file.name.lower()
    )
    if not files:
        raise RequestError(f"--data {path} holds no .npy, .npz, image or TFRecord files. Check the path.")
    return files


def read_pieces(path: Path, ports: Sequence[Port], recipe: Recipe) -> Iterator[Piece]:
    files = data_files(path)
    classes = sorted({file.parent.name for file in files if file.parent.parent == path})
    for file in files:
        name = str(file.relative_to(path)) if path.is_dir() else file.name
        try:
            if file.suffix.lower() in _IMAGES:
                label = (
                    {LABELS: np.array(classes.index(file.parent.name))}
                    if len(classes) > 1 and file.parent.name in classes
                    else {}
                )
                port = _image_port(ports)
                yield Piece(name, {port.name: _image(file, port, recipe), **label})
            elif _is_arrays(file):
                yield from _array_pieces(file, name, ports)
            else:
                yield from _records(file, name, ports, recipe)
        except _UNREADABLE as error:
            raise RequestError(
                f"Cannot read the samples in {file}: {gist(error)}. Save them again."
            ) from error


def _is_arrays(file: Path) -> bool:
    with file.open("rb") as stream:
        return file.suffix.lower() in _ARRAYS or stream.read(6).startswith((b"\x93NUMPY", b"PK\x03\x04"))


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


def _open_arrays(file: Path, stack: ExitStack) -> dict[str, _Stored]:
    if not zipfile.is_zipfile(file):
        return {file.stem: _Stored(stack.enter_context(file.open("rb")))}
    archive = stack.enter_context(zipfile.ZipFile(file))
    return {
        name.removesuffix(".npy"): _Stored(stack.enter_context(archive.open(name)))
        for name in archive.namelist()
    }


def _array_pieces(file: Path, name: str, ports: Sequence[Port]) -> Iterator[Piece]:
    with ExitStack() as stack:
        stored = {
            key: array for key, array in _open_arrays(file, stack).items() if not key.startswith("out:")
        }
        counts = {array.shape[0] if array.shape and not array.is_fortran else 0 for array in stored.values()}
        ranks = [len(port.shape or ()) for port in ports]
        # Only an axis of samples can be split: a leading height or length belongs to one sample.
        is_stack = all(
            len(array.shape) > max(ranks, default=0) for key, array in stored.items() if key != LABELS
        )
        is_batch = (
            max(len(array.shape) for array in stored.values()) == max(ranks, default=0)
            and not any(
                port.shape
                and len(port.shape) == 3
                and port.shape[2] in (1, 3)
                and not isinstance(port.shape[1], int)
                for port in ports
            )
            if stored
            else False
        )
        count = counts.pop() if len(counts) == 1 and (is_stack or is_batch) else 0
        step = max(1, _PIECE_BYTES // max(1, sum(array.row_bytes for array in stored.values())))
        if count <= step:
            yield Piece(name, {key: array.read() for key, array in stored.items()})
        for start in range(0, count, step) if count > step else ():
            yield Piece(
                name, {key: array.read(min(step, count - start)) for key, array in stored.items()}, start
            )


def _stored_shapes(file: Path) -> dict[str, tuple[int, ...]]:
    try:
        with ExitStack() as stack:
            found = _open_arrays(file, stack) if _is_arrays(file) else {}
    except _UNREADABLE:
        return {}  # reading the samples reports it
    return {key: array.shape for key, array in found.items() if key != LABELS and not key.startswith("out:")}


def stored_ranks(data: Any) -> dict[str, int]:
    """The rank of each array in the first file. The key "" stands for whichever input there is."""
    if not isinstance(data, str | Path):
        return {"": data.ndim} if isinstance(data, np.ndarray) else {}
    file = data_files(Path(data))[0]
    shapes = {"": (0,) * 4} if file.suffix.lower() in _IMAGES else _stored_shapes(file)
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


def _image_port(ports: Sequence[Port]) -> Port:
    if len(ports) != 1 or ports[0].shape is None or len(ports[0].shape) not in (3, 4):
        raise RequestError("Images fit only a model with one image input. Give the samples as an .npz file.")
    return ports[0]


def apply_pixels(image: Array, pixels: Pixels) -> Array:
    """For channels-last values from 0 to 255."""
    image = image[..., ::-1] if pixels.reverse_channels else image
    return np.asarray((image.astype("f4") - np.array(pixels.mean, "f4")) * np.array(pixels.scale, "f4"))


def _image(file: Path | IO[bytes], port: Port, recipe: Recipe) -> Array:
    from PIL import Image, ImageOps

    dims = list((port.shape or ())[-3:])
    is_first = dims[0] in (1, 3, 4) and dims[2] not in (1, 3, 4) and len(port.shape or ()) == 4
    *size, channels = dims[1:] + dims[:1] if is_first else dims
    try:
        with Image.open(file) as opened:
            image = ImageOps.exif_transpose(opened).convert({1: "L", 4: "RGBA"}.get(channels, "RGB"))  # type: ignore[arg-type]
    except Image.DecompressionBombError as error:
        raise ValueError(str(error)) from error
    given = recipe.image_size or (image.height, image.width)
    height, width = (dim if isinstance(dim, int) else other for dim, other in zip(size, given, strict=True))
    values = np.asarray(image.resize((width, height), Image.Resampling.BILINEAR)).reshape(height, width, -1)
    if port.dtype.startswith("float"):
        values = apply_pixels(values, recipe.pixels or Pixels())
    elif recipe.pixels and recipe.pixels.reverse_channels:
        values = values[..., ::-1]
    return values.transpose(2, 0, 1) if is_first else values


def _records(file: Path, name: str, ports: Sequence[Port], recipe: Recipe) -> Iterator[Piece]:
    import tensorflow as tf
    from google.protobuf.message import DecodeError
    from tensorflow.python.lib.io import _pywrap_record_io

    with file.open("rb") as stream:
        compression = "GZIP" if stream.read(3) == b"\x1f\x8b\x08" else ""
    try:
        for index, record in enumerate(_pywrap_record_io.RecordIterator(str(file), compression)):
            features = dict(tf.train.Example.FromString(record).features.feature)
            labels = [
                features.pop(key) for key in sorted(features) if key.rpartition("/")[2] in ("label", LABELS)
            ]
            numbers = [number for label in labels for number in label.int64_list.value]
            arrays = {LABELS: np.array(numbers[0])} if numbers else {}
            for port in ports:
                arrays[port.name] = _feature(_feature_for(port, features, len(ports)), port, recipe)
            yield Piece(f"{name}[{index}]", arrays)
    except (tf.errors.OpError, DecodeError) as error:
        raise ValueError("it is not a .npy, .npz, image or TFRecord file, or is cut short") from error


def _feature_for(port: Port, features: dict[str, Any], inputs: int) -> Any:
    if port.name in features:
        return features[port.name]
    if inputs == 1 and features:
        return max(features.values(), key=lambda feature: feature.ByteSize())
    raise RequestError(f"The records have no feature {port.name!r}; they have {', '.join(sorted(features))}.")


def _feature(feature: Any, port: Port, recipe: Recipe) -> Array:
    values = list(getattr(feature, feature.WhichOneof("kind") or "float_list").value)
    dims = [dim if isinstance(dim, int) else -1 for dim in (port.shape or ())[1:]]
    if not feature.bytes_list.value or port.dtype == "string":
        return np.array(values, object if port.dtype == "string" else None).reshape(dims)
    if values[0].startswith((b"\xff\xd8\xff", b"\x89PNG", b"GIF8")):
        return _image(io.BytesIO(values[0]), _image_port([port]), recipe)
    is_pixels = -1 not in dims and len(values[0]) == math.prod(dims)
    raw = np.frombuffer(values[0], "u1" if is_pixels else port.dtype).reshape(dims)
    return apply_pixels(raw, recipe.pixels) if is_pixels and recipe.pixels and port.dtype != "uint8" else raw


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
