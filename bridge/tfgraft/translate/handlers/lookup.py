"""Lookup tables."""

from typing import Any

import numpy as np

from tfgraft.errors import CannotTranslateError
from tfgraft.translate.builder import Builder
from tfgraft.translate.composite import Table
from tfgraft.translate.driver import Driver
from tfgraft.translate.emit import ML_DOMAIN
from tfgraft.translate.handlers.gather import search
from tfgraft.translate.inference import Type
from tfgraft.translate.registry import handles
from tfgraft.translate.tensor import Array, Tensor


@handles("HashTable HashTableV2 MutableHashTableV2 MutableHashTableOfTensorsV2")
def table(b: Driver) -> Table:
    if b.node.name not in b.tables:
        raise CannotTranslateError("the model does not hold the table's contents")
    keys, values = (np.asarray(x) for x in b.tables[b.node.name])
    return Table(*(x.astype(object) if x.dtype.kind in "SU" else x for x in (keys, values)))


def _table(value: Any) -> Table:
    if not isinstance(value, Table):
        raise CannotTranslateError("its table cannot be converted")
    return value


def _rows(b: Builder, keys: Array, x: Tensor) -> Tensor:
    """For each element of `x` its place among the keys, or -1."""
    if not keys.size:
        return b.full(x.sizes(), -1, np.int64)
    if x.dtype.kind == "O":
        places = {key: row for row, key in enumerate(keys.tolist())}
        attrs = {"keys_strings": list(places), "values_int64s": list(places.values()), "default_int64": -1}
        return b.raw("LabelEncoder", [x], [Type(np.dtype(np.int64), x.shape)], attrs, ML_DOMAIN)[0]
    order = np.argsort(keys, kind="stable")
    ordered = b.constant(keys[order], x.dtype)
    place = search(ordered, x, right=False).minimum(keys.size - 1)
    return ordered.gather(place).equals(x).where(b.constant(order).gather(place), -1)


@handles("LookupTableFind LookupTableFindV2")
def find(b: Builder, handle: Any, keys: Tensor, default: Tensor) -> Tensor:
    contents = _table(handle)
    rows, values = _rows(b, contents.keys, keys), b.constant(contents.values, default.dtype)
    if default.rank == values.rank - 1:
        return b.concat([values, default.unsqueeze(0)]).gather((rows < 0).where(values.dim(0), rows))
    is_missing = (rows < 0).unsqueeze(*range(1 - values.rank, 0))
    return is_missing.where(default, values.gather(rows.maximum(0)))


@handles("LookupTableSize LookupTableSizeV2")
def size(b: Builder, handle: Any) -> Tensor:
    return b.constant(len(set(_table(handle).keys.tolist())))


def equal_strings(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    """Equal takes strings from opset 19 on; against constants, a lookup does as well."""
    if x.value is not None and y.value is not None:
        return b.constant(x.value == y.value)
    x, y = (y, x) if x.value is not None else (x, y)
    if y.value is None:
        b.require_opset(19)
        return x.equals(y)
    keys, rows = np.unique(y.value, return_inverse=True)
    return _rows(b, keys, x).equals(rows.reshape(y.value.shape).astype(np.int64))
