"""Hashing of integers written as text. ONNX cannot read a string's bytes, but digits can be computed."""

import numpy as np

from tfgraft.errors import CannotTranslateError
from tfgraft.translate.builder import Builder
from tfgraft.translate.registry import handles
from tfgraft.translate.tensor import Tensor

# The constants of FarmHash's Fingerprint64.
_K0, _K1, _K2 = map(np.uint64, (0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F))
_POWERS_OF_TEN = np.array([10**n for n in range(20)], np.uint64)


def _integers_behind(text: Tensor) -> Tensor:
    op = text.origin().producer
    if op is None or op.op != "Cast" or op.inputs[0] is None or op.inputs[0].dtype.kind != "i":
        raise CannotTranslateError("ONNX can hash integers, but not strings")
    return op.inputs[0].long()


def _xor(x: Tensor, y: Tensor) -> Tensor:
    return x.apply("BitwiseXor", y)


def _rotated(x: Tensor, bits: int) -> Tensor:
    return x / (1 << bits) + x * (1 << 64 - bits)


def _mixed(x: Tensor) -> Tensor:
    return _xor(x, x / (1 << 47))


@handles("StringToHashBucketFast")
def hash_bucket(b: Builder, text: Tensor) -> Tensor:
    numbers = _integers_behind(text)
    magnitude = abs(numbers).cast(np.uint64)
    digits = (magnitude.unsqueeze(-1) >= _POWERS_OF_TEN[1:]).long().reduce("Sum", -1) + 1
    length = digits + (numbers < 0).long()

    def fetch(start: Tensor | int, count: int) -> Tensor:
        """`count` characters of the decimal text, as a little-endian word."""
        powers = (length - start - 1).unsqueeze(-1) - np.arange(count)
        digit = magnitude.unsqueeze(-1) / b.constant(_POWERS_OF_TEN).gather(powers.clip(0, 19)) % 10
        codes = (powers >= digits.unsqueeze(-1)).where(ord("-"), digit.long() + ord("0")).cast(np.uint64)
        places = np.array([1 << 8 * i for i in range(count)], np.uint64)
        weighted = (codes * places).hint([None] * numbers.rank + [count])
        first, *rest = weighted.unstack(-1)  # onnxruntime's ReduceSum would round
        return sum(rest, first)

    size = length.cast(np.uint64)
    factor = size * 2 + _K2

    def combined(u: Tensor, v: Tensor) -> Tensor:
        return _mixed(_xor(v, _mixed(_xor(u, v) * factor)) * factor) * factor

    front, back = fetch(0, 1) + fetch(length / 2, 1) * 256, size + fetch(length - 1, 1) * 4
    head, middle, tail = fetch(0, 8), fetch(8, 8), fetch(length - 8, 8)
    by_least_length = {
        1: _mixed(_xor(front * _K2, back * _K0)) * _K2,
        4: combined(size + fetch(0, 4) * 8, fetch(length - 4, 4)),
        8: combined(_rotated(tail, 37) * factor + head + _K2, (_rotated(head + _K2, 25) + tail) * factor),
        17: combined(
            _rotated(head * _K1 + middle, 43) + _rotated(tail * factor, 30) + fetch(length - 16, 8) * _K2,
            head * _K1 + _rotated(middle + _K2, 18) + tail * factor,
        ),
    }
    bucket = b.constant(0)
    for least, fingerprint in by_least_length.items():
        bucket = (length >= least).where((fingerprint % b.attr("num_buckets")).long(), bucket)
    return bucket
