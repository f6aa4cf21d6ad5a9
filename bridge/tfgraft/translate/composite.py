"""TensorFlow values that are not one ONNX tensor."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any, Self

from tfgraft.translate.tensor import Array, Shape, Tensor


class Composite:
    """A value held in several tensors, or in none. By default, those are all of its fields that are tensors."""

    def parts(self) -> list[Tensor]:
        return [value for value in vars(self).values() if isinstance(value, Tensor)]

    def rebuild(self, parts: Sequence[Tensor]) -> Self:
        """The same kind of value, held in other tensors."""
        twin, names = copy(self), (name for name, value in vars(self).items() if isinstance(value, Tensor))
        vars(twin).update(zip(names, parts, strict=False))
        return twin


@dataclass
class Complex(Composite):
    """A complex tensor; onnxruntime has no complex types."""

    real: Tensor
    imag: Tensor

    @property
    def shape(self) -> Shape:
        return self.real.shape


@dataclass
class Table(Composite):
    """A filled lookup table."""

    keys: Array
    values: Array


def parts_of(value: Any) -> list[Tensor]:
    return value.parts() if isinstance(value, Composite) else [value]


def rebuilt(values: Sequence[Any], tensors: Sequence[Tensor]) -> list[Any]:
    """Values of the same kinds as `values`, held in `tensors`."""
    rest = iter(tensors)
    return [
        value.rebuild([next(rest) for _ in value.parts()]) if isinstance(value, Composite) else next(rest)
        for value in values
    ]
