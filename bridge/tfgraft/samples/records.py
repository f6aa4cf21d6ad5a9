"""Reads TFRecord files of `tf.train.Example`s."""

import io
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError
from tensorflow.core.example.example_pb2 import Example
from tensorflow.python.lib.io import _pywrap_record_io

from tfgraft.errors import RequestError
from tfgraft.request.recipe import Recipe
from tfgraft.results import Port
from tfgraft.runtimes.arrays import Array
from tfgraft.samples.images import apply_pixels, image_port, read_image
from tfgraft.samples.piece import LABELS, Piece


def record_pieces(file: Path, name: str, ports: Sequence[Port], recipe: Recipe) -> Iterator[Piece]:
    with file.open("rb") as stream:
        compression = "GZIP" if stream.read(3) == b"\x1f\x8b\x08" else ""
    try:
        for index, record in enumerate(_pywrap_record_io.RecordIterator(str(file), compression)):
            features = dict(Example.FromString(record).features.feature)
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
        return read_image(io.BytesIO(values[0]), image_port([port]), recipe)
    is_pixels = -1 not in dims and len(values[0]) == math.prod(dims)
    raw = np.frombuffer(values[0], "u1" if is_pixels else port.dtype).reshape(dims)
    return apply_pixels(raw, recipe.pixels) if is_pixels and recipe.pixels and port.dtype != "uint8" else raw
