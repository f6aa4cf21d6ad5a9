"""Reads TFRecord files of `tf.train.Example`s."""

import io
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from tfgraft.errors import RequestError
from tfgraft.request.recipe import Recipe
from tfgraft.results import Port
from tfgraft.runtimes.arrays import Array
from tfgraft.runtimes.tensorflow_protos import Example
from tfgraft.samples.framing import read_records
from tfgraft.samples.images import STARTS, as_input, image_port, read_image
from tfgraft.samples.piece import LABELS, Piece, is_one_hot


def record_pieces(file: Path, name: str, ports: Sequence[Port], recipe: Recipe) -> Iterator[Piece]:
    inputs = {port.name for port in ports}
    for index, record in enumerate(read_records(file)):
        try:
            features = dict(Example.FromString(record).features.feature)
        except DecodeError as error:
            raise ValueError(f"record {index} is not a tf.train.Example") from error
        keys = [
            key for key in sorted(features.keys() - inputs) if key.rpartition("/")[2] in ("label", LABELS)
        ]
        labels = [np.array(_values(features.pop(key))) for key in keys]
        arrays = (
            {LABELS: labels[0].squeeze()} if labels and (labels[0].size == 1 or is_one_hot(labels[0])) else {}
        )
        read = {port: _feature(_feature_for(port, features, len(ports)), port, recipe) for port in ports}
        arrays |= {port.name: value for port, (value, _) in read.items()}
        yield Piece(
            f"{name}[{index}]", arrays, 0, tuple(port for port, (_, is_image) in read.items() if is_image)
        )


def _values(feature: Any) -> list[Any]:
    return list(getattr(feature, feature.WhichOneof("kind") or "float_list").value)


def _feature_for(port: Port, features: dict[str, Any], inputs: int) -> Any:
    if port.name in features:
        return features[port.name]
    if inputs == 1 and features:
        return max(features.values(), key=lambda feature: feature.ByteSize())
    raise RequestError(f"The records have no feature {port.name!r}; they have {', '.join(sorted(features))}.")


def _feature(feature: Any, port: Port, recipe: Recipe) -> tuple[Array, bool]:
    """The input's value, and whether it is an image."""
    values = _values(feature)
    dims = [dim if isinstance(dim, int) else -1 for dim in (port.shape or ())[1:]]
    if not feature.bytes_list.value or port.dtype == "string":
        return np.array(values, object if port.dtype == "string" else None).reshape(dims), False
    if values[0].startswith(STARTS):
        return read_image(io.BytesIO(values[0]), image_port([port]), recipe), True
    is_pixels = -1 not in dims and len(values[0]) == math.prod(dims)
    raw = np.frombuffer(values[0], "u1" if is_pixels else port.dtype).reshape(dims)
    return as_input(raw, port, recipe) if is_pixels else raw, is_pixels
