"""Bitwise ops."""

import numpy as np

from tfgraft.translate.builder import Builder
from tfgraft.translate.registry import handles
from tfgraft.translate.tensor import Tensor


@handles("BitwiseAnd BitwiseOr BitwiseXor")
def bitwise(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    return x.apply(b.node.op, y)


@handles("Invert")
def invert(b: Builder, x: Tensor) -> Tensor:
    return b.constant(~np.zeros((), x.dtype)) - x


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
