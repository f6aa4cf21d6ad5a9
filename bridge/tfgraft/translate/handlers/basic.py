"""Constants, identities, casts and shapes."""

from typing import Any

import numpy as np

from tfgraft.translate.builder import Builder
from tfgraft.translate.composite import Complex
from tfgraft.translate.registry import COMPLEX_HANDLERS, handle_each, handles
from tfgraft.translate.tensor import Tensor

_IDENTITIES = """Identity IdentityN RefIdentity StopGradient PreventGradient Snapshot CheckNumerics
    CheckNumericsV2 EnsureShape PlaceholderWithDefault GuaranteeConst DeepCopy DebugIdentity
    DebugIdentityV2 DebugGradientIdentity XlaOptimizationBarrier NoOp"""


@handles("Const")
def const(b: Builder) -> Tensor | Complex:
    return b.literal(np.asarray(b.node.value))


@handles(_IDENTITIES)
@handles(_IDENTITIES, COMPLEX_HANDLERS)
def identity(b: Builder, *inputs: Any) -> tuple[Any, ...]:
    return inputs


@handles("Cast")
def cast(b: Builder, x: Tensor) -> Tensor:
    dtype = b.result_types[0].dtype
    if not x.is_float or dtype.kind in "iub" or np.can_cast(x.dtype, dtype):
        b.ignore("Truncate")  # it says how to round to a shorter float
    if dtype.kind == "b" and x.dtype.kind != "b":
        return ~x.equals(0)  # OpenVINO's cast to bool drops fractions
    return x.cast(dtype)


@handles("ZerosLike OnesLike")
def constant_like(b: Builder, x: Tensor) -> Tensor:
    return b.full(x.sizes(), b"" if x.dtype.kind == "O" else b.node.op == "OnesLike", x.dtype)


@handles("Range")
def arange(b: Builder, start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    if not start.is_float:
        return b.op("Range", start, limit, delta)
    # onnxruntime adds `delta` over and over, and counts in another precision.
    count = ((limit - start) / delta).apply("Ceil")
    return b.range(count).cast(start.dtype) * delta + start


@handles("LinSpace")
def linspace(b: Builder, start: Tensor, stop: Tensor, count: Tensor) -> Tensor:
    step = (stop - start) / (count - 1).maximum(1).cast(start.dtype)
    return b.range(count).cast(start.dtype) * step + start


@handles("BroadcastArgs")
def broadcast_args(b: Builder, first: Tensor, second: Tensor) -> Tensor:
    length = first.dim(0).maximum(second.dim(0))
    x, y = (dims.pad(0, length - dims.dim(0), 0, 1) for dims in (first, second))
    if first.value is not None and second.value is not None:
        return b.constant(np.broadcast_shapes(first.value, second.value), np.int64)
    return x.equals(1).where(y, x)


@handles("BroadcastGradientArgs")
def broadcast_gradient_args(b: Builder, first: Tensor, second: Tensor) -> list[Tensor]:
    """The axes that each operand was broadcast along; summing an axis of 1 changes nothing."""
    length = max(first.static(0), second.static(0))
    shapes = [b.vector([1] * (length - dims.static(0)) + [dims]) for dims in (first, second)]
    if first.value is not None and second.value is not None:
        ones = [np.flatnonzero(np.asarray(dims.value) == 1) for dims in shapes]
        same = np.array_equal(first.value, second.value)
        return [b.constant(axes[:0] if same else axes) for axes in ones]
    return [dims.equals(1).apply("NonZero").flat() for dims in shapes]


_ONE_LINERS: dict[str, Any] = {
    "Print": lambda b, x, *printed: x,
    "Shape ShapeN": lambda b, *inputs: [x.sizes() for x in inputs],
    "Size": lambda b, x: x.apply("Size") if x.sizes().value is None else x.sizes().reduce("Prod"),
    "Rank": lambda b, x: x.sizes().dim(0),
    "Fill": lambda b, dims, value: value.scalar().expand(dims),
    "Empty": lambda b, dims: b.full(dims, 0, b.result_types[0].dtype),
}
handle_each(_ONE_LINERS)
