"""Attributes as plain Python values. A shape is a tuple, or None where its rank is unknown."""

from collections.abc import Callable
from functools import cache
from typing import Any

from tfgraft.runtimes.dtypes import DType
from tfgraft.runtimes.tensorflow import Shape, decode_tensor, op_def
from tfgraft.runtimes.tensorflow_protos import AttrValue

# The field of an AttrValue that holds each type of attribute, where the two names differ.
_FIELDS = {"string": "s", "int": "i", "float": "f", "bool": "b"}


def _decode_shape(proto: Any) -> Shape:
    return None if proto.unknown_rank else tuple(dim.size if dim.size >= 0 else None for dim in proto.dim)


def _encode_shape(shape: Shape) -> dict[str, Any]:
    return {"dim": [{"size": -1 if n is None else n} for n in shape or ()], "unknown_rank": shape is None}


_DECODERS: dict[str, Callable[[Any], Any]] = {
    "s": lambda raw: raw.decode(errors="surrogateescape"),
    "type": DType,
    "shape": _decode_shape,
    "tensor": decode_tensor,
    "func": lambda function: function.name,
}
_ENCODERS: dict[str, Callable[[Any], Any]] = {
    "s": lambda text: text.encode(errors="surrogateescape"),
    "shape": _encode_shape,
}


@cache
def declared(op: str) -> dict[str, Any]:
    """The definition of each attribute of an op."""
    return {attr.name: attr for attr in op_def(op).attr} if op_def(op) else {}


def field_of(definition: Any) -> tuple[str, bool]:
    """The field that holds an attribute's value, and whether it is a list."""
    kind = definition.type.removeprefix("list(").removesuffix(")")
    return _FIELDS.get(kind, kind), kind != definition.type


def decode(attr: Any) -> Any:
    field = attr.WhichOneof("value")
    if field not in (None, "list"):
        return _decode(field, getattr(attr, field))
    return [_decode(part.name, item) for part, items in attr.list.ListFields() for item in items]


def _decode(field: str, raw: Any) -> Any:
    return _DECODERS[field](raw) if field in _DECODERS else raw


def encode(op: str, key: str, value: Any) -> Any:
    field, is_list = field_of(declared(op)[key])
    one = _ENCODERS.get(field, lambda item: item)
    return AttrValue(list={field: list(map(one, value))}) if is_list else AttrValue(**{field: one(value)})
