"""Strings, as far as standard ONNX ops reach."""

import re
from collections.abc import Callable
from functools import reduce

import numpy as np

from tfgraft.errors import CannotTranslateError
from tfgraft.translate.builder import Builder
from tfgraft.translate.handlers.sparse import compact
from tfgraft.translate.registry import handles
from tfgraft.translate.tensor import Tensor

_PUNCTUATION = r"\\[^\w\s]"
_CHARACTER_CLASS = re.compile(rf"\[(?!\^)(?:{_PUNCTUATION}|(?!\[:)[^\\\]])+\]\+?|{_PUNCTUATION}", re.ASCII)
_LITERAL = re.compile(r"[^\\.^$*+?()\[\]{}|]+")
# Letters that have a case, and the marks that Unicode skips when it looks for one.
_CASED, _CASELESS = (
    r"[\p{Lu}\p{Ll}\p{Lt}]",
    r"[\p{Mn}\p{Me}\p{Cf}\p{Lm}\p{Sk}'.:\x{B7}\x{387}\x{2018}\x{2019}]",
)


def _text(b: Builder, text: str) -> Tensor:
    return b.constant(text.encode(), object)


def _joined(*parts: Tensor) -> Tensor:
    return reduce(lambda x, y: x.apply("StringConcat", y), parts)


@handles("StringLower StringUpper")
def change_case(b: Builder, x: Tensor) -> Tensor:
    action, locale = b.node.op.removeprefix("String").upper(), "C.UTF-8" if b.attr("encoding") else "C"
    if b.attr("encoding"):
        if action == "UPPER":
            raise CannotTranslateError("ONNX maps one letter to one, and Unicode's upper case does not")
        x = _lower_special_letters(x)
    # The op takes a vector, and never returns an empty one.
    padded = b.concat([x.flat(), _text(b, "a").unsqueeze(0)])
    changed = padded.apply("StringNormalizer", case_change_action=action, is_case_sensitive=1, locale=locale)
    return changed.slice(0, -1).reshape(x.sizes())


def _lower_special_letters(x: Tensor) -> Tensor:
    """The two capitals with no one small letter: the dotted I becomes two, and sigma differs at a word's end."""
    b, dotted = x.builder, "\N{LATIN CAPITAL LETTER I WITH DOT ABOVE}"
    sigma = "\N{GREEK CAPITAL LETTER SIGMA}"
    pieces, counts = b.ops("StringSplit", 2, _replaced(x, [dotted], dotted.lower()), delimiter=sigma)

    def small_sigma(i: Tensor, before: Tensor) -> Tensor:
        after = _joined(pieces.gather(i, -1), (i + 1 < counts).where(_text(b, sigma), _text(b, "")))
        follows = before.apply("RegexFullMatch", pattern=f"(?s).*{_CASED}{_CASELESS}*")
        precedes = after.apply("RegexFullMatch", pattern=f"(?s){_CASELESS}*{_CASED}.*")
        return (follows & ~precedes).where(_text(b, "\N{GREEK SMALL LETTER FINAL SIGMA}"), _text(b, sigma))

    return _join_rows(pieces, counts, small_sigma).hint(x.shape)


@handles("StringToNumber")
def to_number(b: Builder, x: Tensor) -> Tensor:
    return x.cast(b.result_types[0].dtype)


@handles("AsString")
def as_string(b: Builder, x: Tensor) -> Tensor:
    b.ignore("fill")  # it pads to the width
    if b.attr("width") > 0:
        raise CannotTranslateError("ONNX cannot pad text to a width")
    if x.dtype.kind == "b":
        return x.where(_text(b, "true"), _text(b, "false"))
    if x.is_float:
        raise CannotTranslateError("ONNX formats only plain integers as TensorFlow does")
    return x.cast(object)


@handles("StringJoin")
def join(b: Builder, *inputs: Tensor) -> Tensor:
    separator = [_text(b, b.attr("separator"))] if b.attr("separator") else []
    return _joined(inputs[0], *(part for x in inputs[1:] for part in (*separator, x)))


def _join_rows(pieces: Tensor, counts: Tensor, separator: str | Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """Join the first `counts` pieces along the last axis; any others are empty.

    A separator may be a function of the next piece's number and the text so far.
    """
    b = pieces.builder

    def step(i: Tensor, text: Tensor) -> list[Tensor]:
        if separator:
            between = _text(b, separator) if isinstance(separator, str) else separator(i, text)
            text = _joined(text, ((i > 0) & (i < counts)).where(between, _text(b, "")))
        return [_joined(text, pieces.gather(i, -1))]

    empty = b.full(pieces.sizes().slice(0, -1), b"", object)
    return b.repeat(pieces.dim(-1), [empty], step)[0]


@handles("ReduceJoin")
def reduce_join(b: Builder, x: Tensor, axes: Tensor) -> Tensor:
    chosen = [axis % x.rank for axis in axes.flat().constant("axes")]
    for axis in chosen:
        x = _join_rows(x.move(axis, -1), x.dim(axis), b.attr("separator")).unsqueeze(axis)
    return x if b.attr("keep_dims") else x.squeeze(*chosen)


@handles("StaticRegexFullMatch RegexFullMatch")
def full_match(b: Builder, x: Tensor, pattern: Tensor | None = None) -> Tensor:
    return x.apply("RegexFullMatch", pattern=pattern.constant("pattern") if pattern else b.attr("pattern"))


def _replaced(x: Tensor, targets: list[str], rewrite: str) -> Tensor:
    for target in targets:
        pieces, counts = x.builder.ops("StringSplit", 2, x, delimiter=target)
        x = _join_rows(pieces, counts, rewrite).hint(x.shape)
    return x


@handles("StaticRegexReplace")
def regex_replace(b: Builder, x: Tensor) -> Tensor:
    """ONNX has no replacement, but splitting and joining removes or replaces fixed text."""
    pattern, rewrite = b.attr("pattern"), b.attr("rewrite")
    if b.attr("replace_global") and "\\" not in rewrite:
        if _LITERAL.fullmatch(pattern):
            return _replaced(x, [pattern], rewrite)
        is_class = pattern.isascii() and _CHARACTER_CLASS.fullmatch(pattern)
        if is_class and not (rewrite and pattern[-2:] == "]+"):
            targets = [c for c in map(chr, range(1, 128)) if re.fullmatch(pattern, c)]
            if len(rewrite) <= 1 or not set(rewrite) & set(targets):
                return _replaced(x, targets, rewrite)
    raise CannotTranslateError("ONNX can replace only fixed text or a set of ASCII characters")


@handles("StringSplitV2")
def split(b: Builder, x: Tensor, separator: Tensor) -> list[Tensor]:
    delimiter, limit = separator.constant("separator"), b.attr("maxsplit")
    attrs = {"maxsplit": limit} if limit > 0 else {}
    if not delimiter:
        if attrs:
            raise CannotTranslateError("it splits at white space with a limit")
        # onnxruntime takes only the space for white space.
        pieces, _ = b.ops("StringSplit", 2, _replaced(x, list("\t\n\v\f\r"), " "), delimiter=" ")
        return compact(pieces, ~pieces.equals(_text(b, "")))
    # In TensorFlow an empty string is one empty piece, not none.
    pieces, counts = b.ops("StringSplit", 2, x, delimiter=delimiter, **attrs)
    pieces = b.concat([pieces, b.full([x.dim(0), 1], b"", object)], 1)
    return compact(pieces, b.range(pieces.dim(1)) < counts.maximum(np.int64(1)).unsqueeze(1))
