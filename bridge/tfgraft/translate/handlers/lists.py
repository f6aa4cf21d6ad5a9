"""TensorList ops, and the TensorArray ops of TensorFlow 1, whose contents travel in the flow."""

from typing import Any

import numpy as np

from tfgraft.errors import CannotTranslateError
from tfgraft.translate.builder import Builder
from tfgraft.translate.control.lists import Recording, Stacked, TensorList, Unwritten, element_shape
from tfgraft.translate.control.ragged import Ragged
from tfgraft.translate.driver import Driver
from tfgraft.translate.registry import handle_each, handles
from tfgraft.translate.tensor import Tensor


def _versions(op: str) -> str:
    return f"{op} {op}V2 {op}V3"


def _list(value: Any, shape: Tensor | None = None) -> TensorList:
    """Check that `value` is a list; `shape` is what the reading op knows of its elements."""
    if not isinstance(value, TensorList):
        raise CannotTranslateError("its list comes from an op that cannot be converted")
    if isinstance(value, Unwritten) and shape is not None and (given := element_shape(shape)):
        known = given if value.element_shape is None else value.element_shape.maximum(given)
        return Unwritten(value.size, value.element_type, known)
    return value


def _write(b: Driver, target: Any, index: Tensor, value: Tensor, grows: bool) -> TensorList:
    items = _list(target)
    if b.node.name in b.ragged and value.rank:
        if isinstance(items, Unwritten):
            items = Ragged.empty(items, tuple(value.known(axis) for axis in range(1, value.rank)))
        elif isinstance(items, Recording) and None in (value.shape or ()):
            items.misuses.append("ragged")
    return items.write(index.scalar().long(), value, grows)


def _split(b: Builder, value: Tensor, lengths: Tensor) -> Ragged:
    ends = lengths.long().cumsum(0)
    owners = (b.range(value.dim(0)).unsqueeze(1) >= ends).long().reduce("Sum", 1)
    row_shape = tuple(value.known(axis) for axis in range(1, value.rank))
    return Ragged(lengths.dim(0), value.flat(), owners, value.sizes().slice(1), row_shape)


@handles("TensorListReserve EmptyTensorList")
def reserve(b: Builder, shape: Tensor, count: Tensor) -> TensorList:
    size = count.long() if b.node.op == "TensorListReserve" else b.constant(0)
    return Unwritten(size, b.attr("element_dtype").numpy, element_shape(shape))


@handles("TensorListSetItem")
def set_item(b: Driver, items: Any, index: Tensor, value: Tensor) -> TensorList:
    return _write(b, items, index, value, b.attr("resize_if_index_out_of_bounds"))


@handles("TensorListPushBack")
def push_back(b: Driver, items: Any, value: Tensor) -> TensorList:
    if isinstance(items, Recording):
        return items.write(None, value, True)
    return _write(b, items, _list(items).length(), value, True)


@handles("TensorListPopBack")
def pop_back(b: Builder, items: Any, shape: Tensor) -> list[Any]:
    stack = _list(items, shape).stacked()
    return [Stacked(stack.slice(0, -1)), stack.gather(-1)]


@handles("TensorListScatter TensorListScatterV2")
def scatter(b: Builder, x: Tensor, indices: Tensor, shape: Tensor, count: Tensor | None = None) -> TensorList:
    size = count.long().maximum(0) if count else b.constant(0)
    return Unwritten(size, x.dtype, None).write_all(indices.long(), x, True)


@handles("TensorListScatterIntoExistingList")
def scatter_into(b: Builder, items: Any, x: Tensor, indices: Tensor) -> TensorList:
    return _list(items).write_all(indices.long(), x, True)


@handles(_versions("TensorArray"))
def array(b: Builder, size: Tensor) -> list[TensorList]:
    dims = b.attr("element_shape")
    shape = None if dims is None else b.constant([-1 if n is None else n for n in dims], np.int64)
    items = Unwritten(size.long(), b.attr("dtype").numpy, shape, b.attr("dynamic_size"))
    return [items, items]


def _grows(handle: Any) -> bool:
    return not isinstance(handle, Unwritten) or handle.is_dynamic


@handles(f"{_versions('TensorArrayRead')} {_versions('TensorArrayGather')}")
def array_read(b: Builder, handle: Any, indices: Tensor, flow: Any) -> Tensor:
    return _list(flow).read(indices)


@handles(_versions("TensorArrayWrite"))
def array_write(b: Driver, handle: Any, index: Tensor, value: Tensor, flow: Any) -> TensorList:
    return _write(b, flow, index, value, _grows(handle))


@handles(_versions("TensorArrayScatter"))
def array_scatter(b: Builder, handle: Any, indices: Tensor, values: Tensor, flow: Any) -> TensorList:
    return _list(flow).write_all(indices.long(), values, _grows(handle))


_ONE_LINERS: dict[str, Any] = {
    "TensorListFromTensor": lambda b, x, shape: Stacked(x),
    "TensorListGetItem TensorListGather": lambda b, items, indices, shape: _list(items, shape).read(indices),
    "TensorListStack": lambda b, items, shape: _list(items, shape).stacked(),
    "TensorListLength": lambda b, items: _list(items).length(),
    "TensorListElementShape": lambda b, items: _list(items).stacked().sizes().slice(1),
    "TensorListResize": lambda b, items, size: _list(items).resized(size.long()),
    "TensorListConcat TensorListConcatV2": lambda b, items, *shapes: _list(items, *shapes[:1]).joined(),
    "TensorListSplit": lambda b, x, shape, lengths: _split(b, x, lengths),
    "TensorArrayFlow": lambda b, handle: _list(handle),
    "TensorArrayUnpack": lambda b, handle, values, flow: Stacked(values),
    "TensorArrayPack": lambda b, handle, flow: _list(flow).stacked(),
    _versions("TensorArraySize"): lambda b, handle, flow: _list(flow).length(),
    _versions("TensorArrayConcat"): lambda b, handle, flow: _list(flow).joined(),
    _versions("TensorArraySplit"): lambda b, handle, values, lengths, flow: _split(b, values, lengths),
}
handle_each(_ONE_LINERS)
