"""TensorFlow values that are not one ONNX tensor."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tfgraft.translate.tensor import Array, Shape, Tensor


class Composite:
    """A value held in several tensors, or in none."""

    def parts(self) -> list[Tensor]:
        return []

    def rebuild(self, parts: Sequence[Tensor]) -> "Composite":
        """The same kind of value, held in other tensors."""
        return self


@dataclass
class Complex(Composite):
    """A complex tensor; onnxruntime has no complex types."""

    real: Tensor
    imag: Tensor

    @property
    def shape(self) -> Shape:
        return self.real.shape

    def parts(self) -> list[Tensor]:
        return [self.real, self.imag]

    def rebuild(self, parts: Sequence[Tensor]) -> "Complex":
        return Complex(*parts)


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
