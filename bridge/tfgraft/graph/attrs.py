"""Op definitions, and attributes as plain Python values."""

from functools import cache
from typing import Any

import tensorflow as tf
from tensorflow.core.framework.attr_value_pb2 import AttrValue
from tensorflow.python.framework import op_def_registry

_DECODERS: dict[str, Any] = {
    "s": lambda raw: raw.decode(errors="surrogateescape"),
    "type": tf.as_dtype,
    "shape": tf.TensorShape,
    "tensor": tf.make_ndarray,
    "func": lambda function: function.name,
}


@cache
def op_def(op: str) -> Any:
    """TensorFlow's definition of the op, or None if it has none."""
    return op_def_registry.get(op)


@cache
def op_defaults(op: str) -> dict[str, AttrValue]:
    attrs = op_def(op).attr if op_def(op) else ()
    return {attr.name: attr.default_value for attr in attrs if attr.HasField("default_value")}


def decode(attr: AttrValue) -> Any:
    kind = attr.WhichOneof("value")
    if kind is None:
        return []
    if kind != "list":
        return _decode(kind, getattr(attr, kind))
    return [_decode(part.name, item) for part, items in attr.list.ListFields() for item in items]


def _decode(kind: str, raw: Any) -> Any:
    return _DECODERS[kind](raw) if kind in _DECODERS else raw


def encode(value: Any) -> AttrValue:
    if isinstance(value, AttrValue):
        return value
    if not isinstance(value, list | tuple):
        kind, raw = _encode(value)
        return AttrValue(**{kind: raw})
    items = [_encode(item) for item in value]
    return AttrValue(list=AttrValue.ListValue(**{items[0][0]: [raw for _, raw in items]} if items else {}))


def _encode(value: Any) -> tuple[str, Any]:
    match value:
        case bool():
            return "b", value
        case int():
            return "i", value
        case float():
            return "f", value
        case str():
            return "s", value.encode(errors="surrogateescape")
        case bytes():
            return "s", value
        case tf.DType():
            return "type", value.as_datatype_enum
        case tf.TensorShape():
            return "shape", value.as_proto()
    raise TypeError(f"{value!r} cannot be an attribute")
