"""The bits of floating-point numbers. They are computed, since older opsets cannot reinterpret them."""

import numpy as np

from tfgraft.errors import CannotTranslateError
from tfgraft.graph.ir import Node, node_of
from tfgraft.translate.builder import Builder
from tfgraft.translate.driver import Driver
from tfgraft.translate.handlers.gather import search
from tfgraft.translate.handlers.special import has_sign_bit
from tfgraft.translate.registry import handles
from tfgraft.translate.tensor import Array, Tensor


def _binades(dtype: np.dtype[np.generic]) -> Array:
    """For each value of the exponent field, the number whose fraction is zero."""
    limits = np.finfo(dtype.name)
    fields = np.arange(1 << limits.nexp, dtype=f"i{dtype.itemsize}")
    return (fields << limits.nmant).view(dtype)


def _magnitude_bits(x: Tensor) -> Tensor:
    one, binades = 1 << np.finfo(x.dtype.name).nmant, _binades(x.dtype)
    size = abs(x.wide())
    table = x.builder.constant(binades[1:], size.dtype)
    steps = (search(table, size, right=True) - 1).maximum(0)
    digits = (size < np.inf).where(size / table.gather(steps), x.apply("IsNaN").cast(size.dtype) / 2 + 1)
    return x.apply("IsNaN").where(len(binades) - 2, steps) * one + (digits * one).long()


def _from_magnitude_bits(bits: Tensor, dtype: np.dtype[np.generic]) -> Tensor:
    one, binades = 1 << np.finfo(dtype.name).nmant, _binades(dtype)
    table = bits.builder.constant(binades[1:]).wide()
    steps = (bits / one - 1).maximum(0)
    size = (bits - steps * one).cast(table.dtype) / one * table.gather(steps)
    return (bits > (len(binades) - 1) * one).where(np.nan, size)


def _reads_only_the_sign(b: Driver, reader: Node, lowest: int) -> bool:
    other = b.nodes[node_of(reader.inputs[-1])].value
    return other is not None and bool(np.all(other == {"BitwiseAnd": lowest, "Less": 0}.get(reader.op)))


@handles("Bitcast")
def bitcast(b: Driver, x: Tensor) -> Tensor:
    dtype = b.result_types[0].dtype
    if x.dtype == dtype or (x.dtype.itemsize == dtype.itemsize and {x.dtype.kind, dtype.kind} <= set("iu")):
        return x.cast(dtype)
    if x.dtype.itemsize != dtype.itemsize or "V" in (x.dtype.kind, dtype.kind):
        raise CannotTranslateError("it changes the width of the elements")
    signed = np.dtype(f"i{dtype.itemsize}")
    lowest = int(np.iinfo(signed).min)
    if x.is_float:
        sign = has_sign_bit(x.wide()).where(b.constant(lowest, signed), 0)
        readers = b.readers[b.node.name]
        if readers and all(_reads_only_the_sign(b, reader, lowest) for reader in readers):
            return sign  # as in every Keras 3 argmax
        return _magnitude_bits(x).cast(signed) + sign
    bits = x.cast(signed).long()
    magnitude = _from_magnitude_bits((bits < 0).where(bits - lowest, bits), dtype)
    return magnitude * (1 - (bits < 0).cast(dtype).wide() * 2)


@handles("NextAfter")
def next_after(b: Builder, x: Tensor, toward: Tensor) -> Tensor:
    direction = (toward > x).long() - (toward < x).long()
    place = _magnitude_bits(x) * x.apply("Sign").long() + direction
    neighbour = _from_magnitude_bits(abs(place), x.dtype) * place.apply("Sign").cast(x.dtype)
    return (x.apply("IsNaN") | toward.apply("IsNaN")).where(np.nan, neighbour)
