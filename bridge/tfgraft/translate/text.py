"""What standard ONNX cannot do with text: read its bytes, and replace by a pattern."""

from typing import Any, NamedTuple

import numpy as np

from tfgraft.errors import CannotTranslateError
from tfgraft.translate.inference import Type
from tfgraft.translate.tensor import Tensor
from tfgraft_passes.sessions import EXTENSIONS_DOMAIN

# A tokenizer with one token for each byte. It pads with 0, so the tokens start at 1.
_BYTE_TOKENS = "".join(f"{byte + 1} b'\\x{byte:02x}' 1\n" for byte in range(256))
_POWERS_OF_TEN = np.array([10**n for n in range(20)], np.uint64)


class Bytes(NamedTuple):
    """Strings as int64 rows, filled up with zeros, and their lengths."""

    codes: Tensor
    lengths: Tensor


def _extension(kind: str, what: str, result: Type, x: Tensor, *others: Tensor, **attrs: Any) -> Tensor:
    if not x.builder.extensions:
        raise CannotTranslateError(f"standard ONNX cannot {what}", needs_extensions=True)
    return x.builder.raw(kind, [x, *others], [result], attrs, EXTENSIONS_DOMAIN)[0]


def bytes_of(text: Tensor) -> Bytes:
    """One row for each element. Integers that were written as text need no extension."""
    op = text.origin().producer
    if op and op.op == "Cast" and (numbers := op.inputs[0]) and numbers.dtype.kind == "i":
        return _digits(numbers.long().flat())
    flat = text.flat()
    result = Type(np.dtype(np.int64), (flat.known(0), None))
    tokens = _extension("TrieTokenizer", "read the bytes of text", result, flat, vocab=_BYTE_TOKENS).pad(
        1, 0, 1
    )
    return Bytes((tokens - 1).maximum(0), (tokens > 0).long().reduce("Sum", 1))


def _digits(numbers: Tensor) -> Bytes:
    b, magnitude = numbers.builder, abs(numbers).cast(np.uint64).unsqueeze(1)
    count = (magnitude >= _POWERS_OF_TEN[1:]).long().reduce("Sum", 1) + 1
    lengths = count + (numbers < 0).long()
    powers = lengths.unsqueeze(1) - 1 - np.arange(len(_POWERS_OF_TEN))
    digits = (magnitude / b.constant(_POWERS_OF_TEN).gather(powers.maximum(0)) % 10).long()
    codes = (powers >= count.unsqueeze(1)).where(ord("-"), digits + ord("0"))
    return Bytes((powers < 0).where(0, codes), lengths)


def substituted(x: Tensor, pattern: str, rewrite: str, everywhere: bool = True) -> Tensor:
    """Both libraries use RE2. This one takes no empty pattern."""
    texts = (
        x.builder.constant([y.encode(errors="surrogateescape")], object) for y in (pattern or "(?:)", rewrite)
    )
    result = Type(x.dtype, x.shape)
    return _extension(
        "StringRegexReplace", "replace by a pattern", result, x, *texts, global_replace=int(everywhere)
    )
