"""The symbolic tensor that handlers compute with."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from tfgraft.errors import CannotTranslateError
from tfgraft.runtimes.arrays import Array as Array

if TYPE_CHECKING:
    from tfgraft.translate.builder import Builder

Shape: TypeAlias = tuple[int | None, ...] | None

END = np.iinfo(np.int64).max
"""A slice bound past every element; `-END` lies before the first."""


@dataclass(eq=False)
class Op:
    """One ONNX node, with the fields of graphsurgeon's. `origin` is the TensorFlow node that it helps, if any."""

    op: str
    name: str
    inputs: list[Tensor | None]
    attrs: dict[str, Any]
    domain: str = ""
    outputs: list[Tensor] = field(default_factory=list)
    origin: str | None = None


@dataclass(eq=False)
class Scope:
    """One ONNX graph or subgraph, with its nodes in running order."""

    ops: list[Op] = field(default_factory=list)
    inputs: list[Tensor] = field(default_factory=list)
    outputs: list[Tensor] = field(default_factory=list)


def _unary(kind: str) -> Callable[[Tensor], Tensor]:
    return lambda x: x.apply(kind)


def _binary(kind: str) -> Callable[[Tensor, Operand], Tensor]:
    return lambda x, other: x.apply(kind, other)


@dataclass(eq=False, repr=False)
class Tensor:
    """An ONNX tensor. Operators and methods add nodes, or fold if all is constant."""

    builder: Builder
    name: str
    dtype: np.dtype[Any]
    shape: Shape
    value: Array | None = None
    partial: Array | None = None
    """For a short integer vector: an object array, with None for unknown entries."""
    producer: Op | None = None
    origin_name: str | None = ""
    """As in `tfgraft_passes.origins`: None once the tensor has the name of the one that it stands for."""
    maker: str = field(init=False)
    """The builder's prefix when the tensor was made."""
    scope: Scope = field(init=False)

    __array_ufunc__ = None  # makes `array * tensor` reach __rmul__

    def __post_init__(self) -> None:
        self.scope, self.maker = self.builder.scope, self.builder.prefix

    @property
    def rank(self) -> int:
        if self.shape is None:
            raise CannotTranslateError("the rank of an input is unknown; give --input a shape")
        return len(self.shape)

    @property
    def is_float(self) -> bool:
        return self.dtype.kind not in "iubO"

    def constant(self, what: str) -> Any:
        """The value as Python numbers; refuses the op if it is computed at run time."""
        if self.value is None:
            raise CannotTranslateError(f"its {what} must be constant")
        return self.value.tolist()

    def known(self, axis: int) -> int | None:
        """The size of an axis, if it is static."""
        return None if self.shape is None else self.shape[axis]

    def static(self, axis: int) -> int:
        """The size of an axis; refuses the op if it is dynamic."""
        size = self.known(axis)
        if size is None:
            raise CannotTranslateError(f"axis {axis} of an input needs a fixed size; give --input a shape")
        return size

    def dim(self, axis: int) -> Tensor:
        """The size of an axis as an int64 scalar."""
        return self.sizes().gather(axis)

    def dims(self) -> list[Tensor]:
        return self.sizes().unstack()

    def unstack(self, axis: int = 0) -> list[Tensor]:
        return [self.gather(i, axis) for i in range(self.static(axis))]

    def origin(self) -> Tensor:
        """The tensor that this one is a copy of, perhaps in another integer type."""
        x = self
        while (op := x.producer) and op.op in ("Identity", "Cast") and (before := op.inputs[0]):
            if op.op == "Cast" and not before.dtype.kind == x.dtype.kind == "i":
                break
            x = before
        return x

    def hint(self, shape: Sequence[int | None] | None) -> Tensor:
        """This tensor, with more of its shape recorded than inference found."""
        if shape is None:
            return self
        known = (None,) * len(shape) if self.shape is None else self.shape
        pairs = list(zip(known, shape, strict=False))
        if len(shape) != len(known) or any(None not in pair and pair[0] != pair[1] for pair in pairs):
            raise CannotTranslateError(f"a tensor has shape {self.shape}, not {tuple(shape)}")
        merged = tuple(new if old is None else old for old, new in pairs)
        # What a body learns of an outer tensor holds only if that body runs.
        target = self if merged == self.shape or self.scope is self.builder.scope else self.builder.copy(self)
        target.shape = merged
        return target

    def apply(self, kind: str, *others: Operand | None, **attrs: Any) -> Tensor:
        return self.builder.op(kind, self, *others, **attrs)

    def cast(self, dtype: DTypeLike) -> Tensor:
        return self if self.dtype == dtype else self.apply("Cast", to=np.dtype(dtype))

    def long(self) -> Tensor:
        return self.cast(np.int64)

    def wide(self) -> Tensor:
        """At least single-precision floats, for a formula with several steps."""
        return self if self.dtype == np.float64 else self.cast(np.float32)

    def reshape(self, shape: Tensor | Sequence[Dim]) -> Tensor:
        target = self.builder.vector(shape)
        # ONNX reads 0 as "copy this dimension" unless told otherwise.
        if self.builder.opset >= 14 and (target.value is None or 0 in target.value):
            return self.apply("Reshape", target, allowzero=1)
        if target.value is not None and 0 in target.value:
            self.builder.require_opset(14)
        return self.apply("Reshape", target)

    def flat(self) -> Tensor:
        return self if self.shape is not None and self.rank == 1 else self.reshape([-1])

    def scalar(self) -> Tensor:
        return self if self.shape == () else self.reshape([])

    def expand(self, shape: Tensor | Sequence[Dim]) -> Tensor:
        return self.apply("Expand", self.builder.vector(shape))

    def transpose(self, perm: Sequence[int]) -> Tensor:
        return self if list(perm) == sorted(perm) else self.apply("Transpose", perm=list(perm))

    def move(self, source: int, target: int) -> Tensor:
        """Move one axis, keeping the order of the others."""
        if source == target:
            return self
        perm = list(range(self.rank))
        perm.insert(target % self.rank, perm.pop(source))
        return self.transpose(perm)

    def unsqueeze(self, *axes: int) -> Tensor:
        return self.apply("Unsqueeze", axes) if axes else self

    def squeeze(self, *axes: int) -> Tensor:
        return self.apply("Squeeze", axes) if axes else self

    def gather(self, indices: Operand, axis: int = 0) -> Tensor:
        picks = self.builder.tensor(indices, np.int64)
        return self.apply("Gather", picks if picks.dtype == np.int32 else picks.long(), axis=axis)

    def slice(self, start: Dim, stop: Dim = END, axis: int = 0, step: int = 1) -> Tensor:
        vector = self.builder.vector
        return self.apply("Slice", vector([start]), vector([stop]), [axis], [step])

    def flip(self, axis: int) -> Tensor:
        return self.slice(-1, -END, axis, -1).hint(self.shape)

    def pad(self, axis: int, before: Dim, after: Dim, fill: Operand | None = None) -> Tensor:
        amounts = self.builder.vector([before, after]).value
        if amounts is not None and not amounts.any():
            return self
        pads: list[Dim] = [0] * (2 * self.rank)
        pads[axis % self.rank], pads[axis % self.rank + self.rank] = before, after
        kept = [None if i == axis % self.rank else self.known(i) for i in range(self.rank)]
        return self.apply("Pad", self.builder.vector(pads), fill).hint(kept)

    def reduce(self, kind: str, *axes: int, keep: bool = False) -> Tensor:
        """`kind` is Sum, Max, Min, Prod or Mean; no axes means all of them."""
        if not axes:
            return self.apply(f"Reduce{kind}", keepdims=int(keep))
        if kind == "Sum" or self.builder.opset >= 18:
            return self.apply(f"Reduce{kind}", axes, keepdims=int(keep))
        return self.apply(f"Reduce{kind}", axes=list(axes), keepdims=int(keep))

    def cumsum(self, axis: int, exclusive: bool = False, reverse: bool = False) -> Tensor:
        return self.apply("CumSum", np.int64(axis), exclusive=int(exclusive), reverse=int(reverse))

    def clip(self, low: Operand, high: Operand) -> Tensor:
        return self.maximum(low).minimum(high)

    def where(self, if_true: Operand, if_false: Operand) -> Tensor:
        return self.apply("Where", if_true, if_false)

    sizes = _unary("Shape")
    exp = _unary("Exp")
    log = _unary("Log")
    sqrt = _unary("Sqrt")
    floor = _unary("Floor")
    __neg__ = _unary("Neg")
    __abs__ = _unary("Abs")
    __invert__ = _unary("Not")
    maximum = _binary("Max")
    minimum = _binary("Min")
    equals = _binary("Equal")
    __add__ = __radd__ = _binary("Add")
    __sub__ = _binary("Sub")
    __mul__ = __rmul__ = _binary("Mul")
    __matmul__ = _binary("MatMul")
    __lt__ = _binary("Less")
    __le__ = _binary("LessOrEqual")
    __gt__ = _binary("Greater")
    __ge__ = _binary("GreaterOrEqual")
    __and__ = _binary("And")
    __or__ = _binary("Or")
    __truediv__ = _binary("Div")  # truncates integers
    __mod__ = _binary("Mod")  # of integers, with the divisor's sign

    def __rsub__(self, other: Operand) -> Tensor:
        return self.builder.op("Sub", other, self)

    def __rtruediv__(self, other: Operand) -> Tensor:
        return self.builder.op("Div", other, self)


Operand: TypeAlias = Tensor | Array | np.generic | float | Sequence[int]
Dim: TypeAlias = Tensor | int
