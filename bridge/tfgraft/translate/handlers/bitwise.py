"""Bitwise ops."""

from typing import Any

import numpy as np

from tfgraft.translate.builder import Builder
from tfgraft.translate.registry import handle_each, handles
from tfgraft.translate.tensor import Tensor


@handles("LeftShift RightShift")
def shift(b: Builder, x: Tensor, distance: Tensor) -> Tensor:
    """By powers of two, since ONNX shifts unsigned integers only."""
    bits = 8 * x.dtype.itemsize
    powers = b.constant((np.uint64(1) << np.arange(bits, dtype=np.uint64)).astype(x.dtype))
    distance = distance.clip(0, bits - 1)
    if b.node.op == "LeftShift":
        return x * powers.gather(distance)
    if x.dtype.kind == "u":
        return x / powers.gather(distance)
    divisor = powers.gather(distance.minimum(bits - 2))  # the highest power is negative
    return distance.equals(bits - 1).where(-(x < 0).cast(x.dtype), (x - x % divisor) / divisor)


@handles("PopulationCount")
def population_count(b: Builder, x: Tensor) -> Tensor:
    powers = np.uint64(1) << np.arange(8 * x.dtype.itemsize, dtype=np.uint64)
    return (x.cast(np.uint64).unsqueeze(-1) / powers % 2).cast(np.int32).reduce("Sum", -1)


_ONE_LINERS: dict[str, Any] = {
    "BitwiseAnd BitwiseOr BitwiseXor": lambda b, x, y: x.apply(b.node.op, y),
    "Invert": lambda b, x: b.constant(~np.zeros((), x.dtype)) - x,
}
handle_each(_ONE_LINERS)
