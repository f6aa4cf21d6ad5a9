"""Reads an ONNX file's graph, and leaves its weights on disk."""

import math
import mmap
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from tfgraft.errors import ModelError
from tfgraft_passes.tensors import Array

_WHOLE_BYTES, _LEFT_BYTES = 2**24, 2**16  # a smaller file is read whole, and a smaller tensor with the graph
_VARINT, _SIZED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}


class _Field(NamedTuple):
    """A protobuf field, by where its tag, its value and the next field begin."""

    number: int
    start: int
    value: int
    end: int


def read_view(path: Path) -> onnx.ModelProto:
    """The model, in which each large weight is external data that lies in the file itself."""
    if path.is_symlink() or path.stat().st_size < _WHOLE_BYTES:  # a link may lead out of its folder
        return onnx.load_model(path, format="protobuf", load_external_data=False)
    model = onnx.ModelProto()
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        for graph in _merge_all_but(model, model.GRAPH_FIELD_NUMBER, data, _Field(0, 0, 0, len(data))):
            for weight in _merge_all_but(model.graph, model.graph.INITIALIZER_FIELD_NUMBER, data, graph):
                tensor = model.graph.initializer.add()
                for raw in _merge_all_but(tensor, tensor.RAW_DATA_FIELD_NUMBER, data, weight):
                    place_in(tensor, path.name, raw.value, raw.end - raw.value)
    return model


def _merge_all_but(
    message: onnx.ModelProto | onnx.GraphProto | onnx.TensorProto, number: int, data: mmap.mmap, whole: _Field
) -> Iterator[_Field]:
    """Fill `message` from the field `whole`, in order. Its large fields of this number are yielded instead."""
    done = whole.value
    for field in _fields(data, whole):
        if field.number == number and field.end - field.value >= _LEFT_BYTES:
            message.MergeFromString(data[done : field.start])
            done = field.end
            yield field
    message.MergeFromString(data[done : whole.end])


def _fields(data: mmap.mmap, whole: _Field) -> Iterator[_Field]:
    start = whole.value
    while start < whole.end:
        tag, value = _varint(data, start)
        if (kind := tag & 7) == _SIZED:
            size, value = _varint(data, value)
        else:
            size = _varint(data, value)[1] - value if kind == _VARINT else _FIXED_BYTES.get(kind, whole.end)
        if value + size > whole.end:
            raise DecodeError("a field ends after its message")
        yield _Field(tag >> 3, start, value, start := value + size)


def _varint(data: mmap.mmap, start: int) -> tuple[int, int]:
    """The number, and where it ends."""
    number = 0
    for place, byte in enumerate(data[start : start + 10]):
        number |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return number, start + place + 1
    raise DecodeError("a number does not end")


def place_in(tensor: onnx.TensorProto, location: str, offset: int, length: int) -> None:
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, entry in (("location", location), ("offset", offset), ("length", length)):
        tensor.external_data.add(key=key, value=str(entry))


class Weights:
    """The values of a model's tensors. External ones are mapped from their files in `folder`."""

    def __init__(self, folder: Path) -> None:
        self._mapped = cache(lambda location: _map_file(folder, location))

    def __call__(self, tensor: onnx.TensorProto) -> Array:
        if tensor.data_location != onnx.TensorProto.EXTERNAL:
            return onnx.numpy_helper.to_array(tensor)
        place = {entry.key: entry.value for entry in tensor.external_data}
        data, offset = self._mapped(place["location"]), int(place.get("offset", 0))
        dtype, count = (
            np.dtype(onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)),
            math.prod(tensor.dims),
        )
        if (length := int(place.get("length", 0))) and length != count * dtype.itemsize:  # packed, as int4 is
            packed = onnx.TensorProto(dims=tensor.dims, data_type=tensor.data_type)
            packed.raw_data = data[offset : offset + length].tobytes()
            return self(packed)
        return np.frombuffer(data, dtype, count, offset).reshape(tensor.dims)


def _map_file(folder: Path, location: str) -> Array:
    file = (folder / location).resolve()
    if not file.is_relative_to(folder.resolve()):
        raise ModelError(
            f"the model keeps weights in {location!r}, outside its folder; "
            "save it again with its external data beside it"
        )
    if not file.is_file():
        raise ModelError(f"the model's weights file {location!r} is missing; put it in {folder}")
    return np.memmap(file, np.uint8, mode="r")
