"""Tensor lists, held in plain tensors so that every runtime can load them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tfgraft.errors import CannotTranslateError
from tfgraft.translate.composite import Composite
from tfgraft.translate.folding import entries
from tfgraft.translate.tensor import Dim, Tensor


class TensorList(Composite):
    """What all forms of list have in common. Indices and lengths are int64."""

    def length(self) -> Tensor:
        return self.stacked().dim(0)

    def stacked(self) -> Tensor:
        raise NotImplementedError

    def read(self, indices: Tensor) -> Tensor:
        return self.stacked().gather(indices)

    def write(self, index: Tensor, value: Tensor, grows: bool) -> "TensorList":
        return self.write_all(index.unsqueeze(0), value.unsqueeze(0), grows)

    def write_all(self, indices: Tensor, values: Tensor, grows: bool) -> "TensorList":
        raise CannotTranslateError("it cannot write several elements to this list")

    def resized(self, length: Tensor) -> "TensorList":
        stack = self.stacked()
        return Stacked(stack.pad(0, 0, (length - stack.dim(0)).maximum(0)).slice(0, length))

    def blank(self, unwritten: "Unwritten") -> "TensorList":
        """An unwritten list in this one's form, so that a Loop or If can hold either."""
        return unwritten

    def joined(self) -> list[Tensor]:
        """The elements end to end, and the length of each."""
        count, rows, *rest = (stack := self.stacked()).dims()
        return [stack.reshape([count * rows, *rest]), rows.expand([count])]


@dataclass
class Unwritten(TensorList):
    """A list of zeros, whose element shape the first write may have to settle."""

    size: Tensor
    element_type: np.dtype[Any]
    element_shape: Tensor | None
    """A vector with -1 for unknown sizes; None if the rank is unknown too."""
    is_dynamic: bool = False
    """For a TensorArray's handle: whether a write past the end makes the list grow."""

    def parts(self) -> list[Tensor]:
        return [self.size]

    def length(self) -> Tensor:
        return self.size

    def resized(self, length: Tensor) -> "Unwritten":
        return replace(self, size=length)

    def stacked(self) -> Tensor:
        if self.element_shape is None:
            raise CannotTranslateError("it reads a list whose element shape is unknown")
        return self._zeros([(self.element_shape < 0).where(1, self.element_shape)])

    def _zeros(self, element: Sequence[Dim]) -> Tensor:
        zero = b"" if self.element_type.kind == "O" else 0
        return self.size.builder.full([self.size, *element], zero, self.element_type)

    def shaped_for(self, stack: Tensor) -> "Stacked":
        """This list with elements of the rank that `stack` has; unknown sizes start as 1."""
        static = [1 if (n := stack.known(axis)) is None else n for axis in range(1, stack.rank)]
        if self.element_shape is None or self.element_shape.known(0) != len(static):
            return Stacked(self._zeros(static))
        given = self.element_shape.unstack()
        sizes = [n if n != 1 else (size < 0).where(1, size) for n, size in zip(static, given, strict=True)]
        return Stacked(self._zeros(sizes))

    def write_all(self, indices: Tensor, values: Tensor, grows: bool) -> TensorList:
        if _counts_from_zero(indices):
            if _same_number(_count(indices), self.size):
                return Stacked(values)
            return Stacked(values.pad(0, 0, (self.size - values.dim(0)).maximum(0)))
        return Stacked(self._zeros(values.dims()[1:])).write_all(indices, values, grows)


def _counts_from_zero(indices: Tensor) -> bool:
    if indices.value is not None:
        return bool((indices.value == np.arange(indices.value.size)).all())
    op = indices.origin().producer
    if op is None or op.op != "Range":
        return False
    return [x and x.value for x in op.inputs[::2]] == [0, 1]


def _count(indices: Tensor) -> Tensor:
    op = indices.origin().producer
    return (op and op.inputs[1]) or indices.dim(0)


def _same_number(x: Tensor, y: Tensor) -> bool:
    return x.origin() is y.origin() or (x.value is not None and bool(x.value == y.value))


@dataclass
class Stacked(TensorList):
    """A list as one tensor, with the elements along its first axis."""

    stack: Tensor

    def stacked(self) -> Tensor:
        return self.stack

    def blank(self, unwritten: Unwritten) -> "Stacked":
        return unwritten.shaped_for(self.stack)

    def write_all(self, indices: Tensor, values: Tensor, grows: bool) -> "Stacked":
        stack = self.stack
        if any(
            not stack.known(axis) or stack.known(axis) != values.known(axis) for axis in range(1, stack.rank)
        ):
            # This settles the sizes that began as 1. A Loop of no turns gives values of no true shape.
            sizes = (values.dim(0) > 0).where(values.sizes().slice(1), 1)
            stack = stack.expand([1, sizes]).hint([stack.known(0), *[None] * (stack.rank - 1)])
            if not values.known(0):
                count = values.dim(0) if stack.builder.opset >= 14 else -1  # at 13 a 0 copies a size
                values = values.reshape([count, stack.sizes().slice(1)])
        if grows:
            needed = stack.builder.concat([indices + 1, stack.sizes().slice(0, 1)]).reduce("Max")
            stack = stack.pad(0, 0, needed - stack.dim(0))
        return Stacked(stack.apply("ScatterND", indices.unsqueeze(1), values))


@dataclass
class Recording(TensorList):
    """A loop variable's list, on trial as a scan output: the body may only write one element.

    Updating the whole list on each turn would take time quadratic in its length.
    """

    start: TensorList
    misuses: list[str] = field(default_factory=list)
    """Shared by all versions of this list; not empty if the trial failed."""
    index: Tensor | None = None
    """None after a write to the end of the list."""
    value: Tensor | None = None
    grows: bool = False

    def parts(self) -> list[Tensor]:
        self.misuses.append("passed on")
        return []

    def stacked(self) -> Tensor:
        self.misuses.append("read")
        raise CannotTranslateError("it reads a list that is being recorded")

    def write(self, index: Tensor | None, value: Tensor, grows: bool) -> "Recording":
        if self.value is not None:
            self.misuses.append("written twice")
        return replace(self, index=index, value=value, grows=grows)

    def write_all(self, indices: Tensor, values: Tensor, grows: bool) -> TensorList:
        return Stacked(self.stacked())


def element_shape(spelt: Tensor) -> Tensor | None:
    """TensorFlow writes an unknown rank as the scalar -1."""
    return spelt.long() if entries(spelt) is not None and spelt.shape != () else None


def in_form_of(value: Any, other: Any) -> Any:
    """`value`, as the same kind of list as `other` if it is still unwritten."""
    return other.blank(value) if isinstance(value, Unwritten) and isinstance(other, TensorList) else value
