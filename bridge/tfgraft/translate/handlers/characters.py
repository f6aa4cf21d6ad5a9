"""The characters within strings, and numbers written as text. Most of these need `--extensions`."""

import numpy as np

from tfgraft.errors import CannotTranslateError
from tfgraft.graph.ir import node_of, port_of
from tfgraft.graph.kinds import RESHAPERS
from tfgraft.translate.builder import Builder
from tfgraft.translate.driver import Driver
from tfgraft.translate.handlers.strings import join_rows, joined, text_constant
from tfgraft.translate.registry import handles
from tfgraft.translate.tensor import Tensor
from tfgraft.translate.text import Bytes, bytes_of, substituted

_MOST_REPEATS = 1000  # that RE2 takes in a pattern
_MOST_DECIMALS = 12  # a float32 times a higher power of ten is not exact in float64
# A float32 is 24 bits times a power of two, and its whole part has five groups of nine digits at most.
_GROUP, _GROUPS = 10**9, 5
_POWERS_OF_TWO = np.array([[2**n // _GROUP**i % _GROUP for i in range(_GROUPS)] for n in range(105)])


def _starts(text: Bytes) -> Tensor:
    """Which bytes begin a character of UTF-8."""
    is_inside = text.codes.builder.range(text.codes.dim(1)) < text.lengths.unsqueeze(1)
    return is_inside & ~(text.codes / 64).equals(2)


@handles("StringLength")
def length(b: Builder, x: Tensor) -> Tensor:
    text = bytes_of(x)
    return (text.lengths if b.attr("unit") == "BYTE" else _starts(text).long().reduce("Sum", 1)).reshape(
        x.sizes()
    )


@handles("UnicodeDecode UnicodeDecodeWithOffsets")
def code_points(b: Builder, x: Tensor) -> list[Tensor]:
    b.ignore("errors", "replacement_char")  # ONNX's strings are valid UTF-8
    if b.attr("input_encoding").upper().replace("-", "") != "UTF8":
        raise CannotTranslateError("ONNX's strings are UTF-8")
    text = bytes_of(x)
    starts, codes = _starts(text), text.codes.pad(1, 0, 3)
    places = starts.apply("NonZero").transpose([1, 0])
    first, *rest = (codes.apply("GatherND", places + np.array([0, i])) for i in range(4))
    more = (first.unsqueeze(1) >= np.array([0xC0, 0xE0, 0xF0])).long().reduce("Sum", 1)
    points = first % b.constant([128, 32, 16, 8]).gather(more)
    for i, byte in enumerate(rest):
        points = (more > i).where(points * 64 + byte % 64, points)
    splits = starts.long().reduce("Sum", 1).cumsum(0).pad(0, 1, 0)
    return [splits, points, places.gather(1, 1)][: len(b.result_types)]


@handles("UnicodeEncode")
def from_code_points(b: Driver, points: Tensor, splits: Tensor) -> Tensor:
    """As in `unicode_split`. No op makes a character from its number, so they are taken from the decoded text."""
    b.ignore("errors", "replacement_char")
    tensor = b.node.inputs[0]
    while (source := b.nodes[node_of(tensor)]).op in RESHAPERS:
        tensor = source.inputs[0]
    if (
        not source.op.startswith("UnicodeDecode")
        or port_of(tensor) != 1
        or b.attr("output_encoding") != "UTF-8"
    ):
        raise CannotTranslateError("ONNX can write only characters that were just decoded, as UTF-8")
    marked = substituted(b.values[source.inputs[0]].flat(), "(?s)(.)", r"\1<>")
    pieces, nothing = b.ops("StringSplit", 2, marked, delimiter="<>")[0].flat(), text_constant(b, "")
    characters = b.concat([pieces.apply("Compress", ~pieces.equals(nothing)), nothing.unsqueeze(0)])
    starts, ends = (x.long().unsqueeze(1) for x in (splits.slice(0, -1), splits.slice(1)))
    places = starts + b.range(b.vector([ends - starts, 0]).reduce("Max"))
    return join_rows(characters.gather((places < ends).where(places, -1)), ends, "")


@handles("StringStrip")
def strip(b: Builder, x: Tensor) -> Tensor:
    return substituted(x, r"\A[\t-\r ]+|[\t-\r ]+\z", "")


@handles("Substr")
def substring(b: Builder, x: Tensor, start: Tensor, count: Tensor) -> Tensor:
    if b.attr("unit") == "BYTE":
        raise CannotTranslateError("it may cut a character in two, and ONNX's strings are UTF-8")
    at, most = start.constant("position"), count.constant("length")
    if start.rank or max(abs(at), most) > _MOST_REPEATS:
        raise CannotTranslateError(f"its position and length must be single numbers, up to {_MOST_REPEATS}")
    x = substituted(x, rf"(?s)\A.{{{at}}}(.*)" if at >= 0 else rf"(?s)\A.*(.{{{-at}}})\z", r"\1", False)
    return substituted(x, rf"(?s)\A(.{{{max(most, 0)}}}).*", r"\1", False)


@handles("AsString")
def as_string(b: Builder, x: Tensor) -> Tensor:
    b.ignore("fill")  # it pads to the width
    if b.attr("width") > 0:
        raise CannotTranslateError("ONNX cannot pad text to a width")
    if x.dtype.kind == "b":
        return x.where(text_constant(b, "true"), text_constant(b, "false"))
    if not x.is_float:
        return x.cast(object)
    decimals = 6 if b.attr("precision") < 0 else b.attr("precision")
    if x.dtype == np.float64 or decimals > _MOST_DECIMALS:
        raise CannotTranslateError(
            f"only float32 can be written exactly, with up to {_MOST_DECIMALS} decimals"
        )
    x = x.cast(np.float64)
    is_finite = abs(x) < np.inf
    text = is_finite.where(_fixed_point(is_finite.where(abs(x), 0), decimals), text_constant(b, "inf"))
    sign = ((x < 0) | (1 / x < 0)).where(text_constant(b, "-"), text_constant(b, ""))
    return x.apply("IsNaN").where(text_constant(b, "nan"), joined(sign, text))


def _padded(number: Tensor, digits: int) -> Tensor:
    """With zeros in front."""
    count = (number.unsqueeze(-1) >= 10 ** np.arange(1, digits + 1)).long().reduce("Sum", -1)
    zeros = number.builder.constant([b"0" * (digits - 1 - n) for n in range(digits)], object)
    return joined(zeros.gather(count), number.cast(object))


def _fixed_point(x: Tensor, decimals: int) -> Tensor:
    """As C's `%f` writes a float32 that is not negative: every digit of its exact value, rounded to even."""
    b, scale = x.builder, 10**decimals
    whole = x.floor()
    fraction = ((x - whole) * scale).apply("Round").long()
    whole = whole + (fraction / scale).cast(x.dtype) if decimals else x.apply("Round")
    powers = 2.0 ** np.arange(len(_POWERS_OF_TWO))
    exponent = (whole.unsqueeze(-1) >= powers[1:] * 2**23).long().reduce("Sum", -1)
    bits = (whole / b.constant(powers).gather(exponent)).long()
    groups, carry = [], b.constant(0)
    for group in (
        (b.constant(_POWERS_OF_TWO).gather(exponent) * bits.unsqueeze(-1))
        .hint([None] * x.rank + [_GROUPS])
        .unstack(-1)
    ):
        groups.append((group + carry) % _GROUP)
        carry = (group + carry) / _GROUP
    text, has_begun = groups[-1].cast(object), groups[-1] > 0
    for group in reversed(groups[:-1]):
        text, has_begun = (
            has_begun.where(joined(text, _padded(group, 9)), group.cast(object)),
            has_begun | (group > 0),
        )
    return joined(text, text_constant(b, "."), _padded(fraction % scale, decimals)) if decimals else text
