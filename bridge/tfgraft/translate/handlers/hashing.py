"""Hashes of text. They are spelt in integer ops, since those of onnxruntime-extensions give other buckets."""

from collections.abc import Callable, Sequence

import numpy as np

from tfgraft.translate.builder import Builder
from tfgraft.translate.registry import handles
from tfgraft.translate.tensor import Dim, Tensor
from tfgraft.translate.text import Bytes, bytes_of

# The constants of FarmHash, of MurmurHash, and of SipHash.
_K0, _K1, _K2 = map(np.uint64, (0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F))
_MURMUR, _MURMUR_SEED = np.uint64(0xC6A4A7935BD1E995), np.uint64(0xDECAFCAFFE)
_SIP_START = np.frombuffer(b"somepseudorandomlygeneratedbytes", ">u8").astype(np.uint64)


def _xor(x: Tensor, y: Tensor | np.uint64) -> Tensor:
    return x.apply("BitwiseXor", y)


def _rotated(x: Tensor, bits: int) -> Tensor:
    """To the right."""
    return x / (1 << bits) + x * (1 << 64 - bits)


def _mixed(x: Tensor) -> Tensor:
    return _xor(x, x / (1 << 47))


def _combined(u: Tensor, v: Tensor, factor: Tensor) -> Tensor:
    return _mixed(_xor(v, _mixed(_xor(u, v) * factor)) * factor) * factor


class _Words:
    """Reads the eight bytes from any place in each string, as a little-endian number."""

    def __init__(self, text: Bytes) -> None:
        self.lengths, self.size = text.lengths, text.lengths.cast(np.uint64)
        self.most = text.codes.known(1)
        words = text.codes.cast(np.uint64).pad(1, 0, 8)
        for count in (1, 2, 4):
            words = words.slice(0, -count, 1) + words.slice(count, axis=1) * (1 << 8 * count)
        self._words = words

    def __call__(self, start: Dim) -> Tensor:
        places = self.lengths.builder.tensor(start, np.int64).clip(0, self._words.dim(1) - 1)
        return self._words.apply(
            "GatherElements", places.expand(self.lengths.sizes()).unsqueeze(1), axis=1
        ).squeeze(1)

    def filled(self, value: int | np.uint64) -> Tensor:
        return self.size.builder.full(self.size.sizes(), value, np.uint64).hint(self.size.shape)

    def fold(
        self, counts: Tensor, state: Sequence[Tensor], step: Callable[..., Sequence[Tensor]]
    ) -> list[Tensor]:
        """`state = step(i, *state)`, as often for each string as `counts` says."""

        def masked(i: Tensor, *old: Tensor) -> list[Tensor]:
            return [(i < counts).where(*pair) for pair in zip(step(i, *old), old, strict=True)]

        return counts.builder.repeat(counts.pad(0, 0, 1).reduce("Max"), state, masked)


def fingerprint(text: Tensor) -> Tensor:
    """FarmHash's Fingerprint64 of each string, as a uint64 vector."""
    word = _Words(bytes_of(text))
    length, size = word.lengths, word.size
    factor, head, second, tail = size * 2 + _K2, word(0), word(8), word(length - 8)

    def ends(first: Tensor) -> Tensor:
        return _rotated(first + second, 43) + _rotated(tail * factor, 30) + word(length - 16) * _K2

    def closed(u: Tensor, first: Tensor) -> Tensor:
        return _combined(u, first + _rotated(second + _K2, 18) + tail * factor, factor)

    def up_to_64() -> Tensor:
        a, e, f = head * _K2, word(16) * factor, word(24)
        y = ends(a)
        g, h = (y + word(length - 32)) * factor, (closed(y, a) + word(length - 24)) * factor
        return _combined(_rotated(e + f, 43) + _rotated(g, 30) + h, e + _rotated(f + a, 18) + g, factor)

    def up_to_3() -> Tensor:
        front, back = head % 256 + word(length / 2) % 256 * 256, size + word(length - 1) * 4
        return _mixed(_xor(front * _K2, back * _K0)) * _K2

    by_least_length: dict[int, Callable[[], Tensor]] = {
        1: up_to_3,
        4: lambda: _combined(size + head % (1 << 32) * 8, word(length - 4), factor),
        8: lambda: _combined(
            _rotated(tail, 37) * factor + head + _K2, (_rotated(head + _K2, 25) + tail) * factor, factor
        ),
        17: lambda: closed(ends(head * _K1), head * _K1),
        33: up_to_64,
        65: lambda: _long_fingerprint(word),
    }
    result = word.filled(_K2)
    for least, compute in by_least_length.items():
        if word.most is None or least <= word.most:
            result = (length >= least).where(compute(), result)
    return result


def _long_fingerprint(word: _Words) -> Tensor:
    """Blocks of 64 bytes. The last one ends with the string, and so may overlap the one before."""

    def half(start: Tensor, a: Tensor, b: Tensor) -> list[Tensor]:
        a, last = a + word(start), word(start + 24)
        total = a + word(start + 8) + word(start + 16)
        return [total + last, _rotated(b + a + last, 21) + _rotated(total, 44) + a]

    def block(start: Tensor, factor: Tensor | np.uint64, weight: int, *state: Tensor) -> list[Tensor]:
        x, y, z, v0, v1, w0, w1 = state
        x = _xor(_rotated(x + y + v0 + word(start + 8), 37) * factor, w1 * weight)
        y = _rotated(y + v1 + word(start + 48), 42) * factor + v0 * weight + word(start + 40)
        z = _rotated(z + w0, 33) * factor
        return [z, y, x, *half(start, v1 * factor, x + w0), *half(start + 32, z + w1, y + word(start + 16))]

    seed, zero = word.filled(81), word.filled(0)
    y = seed * _K1 + 113
    state = [seed * _K2 + word(0), y, _mixed(y * _K2 + 113) * _K2, zero, zero, zero, zero]
    x, y, z, v0, v1, w0, w1 = word.fold(
        (word.lengths - 1) / 64, state, lambda i, *old: block(i * 64, _K1, 1, *old)
    )
    factor, w0 = z % 256 * 2 + _K1, w0 + (word.size - 1) % 64
    x, y, z, v0, v1, w0, w1 = block(word.lengths - 64, factor, 9, x, y, z, v0 + w0, v1, w0 * 2 + v0, w1)
    return _combined(_combined(v0, w0, factor) + _mixed(y) * _K0 + z, _combined(v1, w1, factor) + x, factor)


def _murmur(text: Tensor) -> Tensor:
    word = _Words(bytes_of(text))

    def step(i: Tensor, total: Tensor) -> list[Tensor]:
        is_whole, part = i < word.lengths / 8, word(i * 8)
        return [_xor(total, is_whole.where(_mixed(part * _MURMUR) * _MURMUR, part)) * _MURMUR]

    [total] = word.fold((word.lengths + 7) / 8, [_xor(word.size * _MURMUR, _MURMUR_SEED)], step)
    return _mixed(_mixed(total) * _MURMUR)


def _siphash(text: Tensor) -> Tensor:
    """SipHash-2-4. The last word holds the length, and two more steps of two rounds finish."""
    word, key = _Words(bytes_of(text)), np.array(text.builder.attr("key")).astype(np.uint64)
    last = word.lengths / 8

    def step(i: Tensor, a: Tensor, b: Tensor, c: Tensor, d: Tensor) -> list[Tensor]:
        part = word(i * 8) + i.equals(last).where(word.size * (1 << 56), 0)
        c, d = i.equals(last + 1).where(_xor(c, np.uint64(255)), c), _xor(d, part)
        for _ in range(2):
            a, c = a + b, c + d
            a, b, d = _rotated(a, 32), _xor(_rotated(b, 51), a), _xor(_rotated(d, 48), c)
            a, c = a + d, c + b
            b, c, d = _xor(_rotated(b, 47), c), _rotated(c, 32), _xor(_rotated(d, 43), a)
        return [_xor(a, part), b, c, d]

    a, b, c, d = word.fold(last + 3, list(map(word.filled, _SIP_START ^ np.tile(key, 2))), step)
    return _xor(_xor(a, b), _xor(c, d))


def chained(first: Tensor, second: Tensor) -> Tensor:
    """TensorFlow's FingerprintCat64, which makes one fingerprint of two."""
    total = _xor(_xor(first, _MURMUR), _mixed(second * _MURMUR) * _MURMUR) * _MURMUR
    return _mixed(_mixed(total) * _MURMUR)


_HASHES = {
    "StringToHashBucket": _murmur,
    "StringToHashBucketFast": fingerprint,
    "StringToHashBucketStrong": _siphash,
}


@handles(" ".join(_HASHES))
def hash_bucket(b: Builder, text: Tensor) -> Tensor:
    if b.attr("num_buckets") == 1:  # as for a vocabulary with one spare bucket
        b.ignore("key")
        return b.full(text.sizes(), 0, np.int64)
    buckets: Tensor = _HASHES[b.node.op](text) % b.attr("num_buckets")
    return buckets.long().reshape(text.sizes())
