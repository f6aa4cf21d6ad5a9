"""Strings, as far as standard ONNX ops reach."""

import re
import sys
from collections.abc import Callable
from functools import reduce

import numpy as np

from tfgraft.errors import CannotTranslateError
from tfgraft.translate.builder import Builder
from tfgraft.translate.handlers.sparse import compact
from tfgraft.translate.registry import handles
from tfgraft.translate.tensor import Tensor
from tfgraft.translate.text import substituted

_PUNCTUATION = r"\\[^\w\s]"
_CHARACTER_CLASS = re.compile(rf"\[(?!\^)(?:{_PUNCTUATION}|(?!\[:)[^\\\]])+\]\+?|{_PUNCTUATION}", re.ASCII)
_LITERAL = re.compile(r"[^\\.^$*+?()\[\]{}|]+")
# Letters that have a case, and the marks that Unicode skips when it looks for one.
_CASED, _CASELESS = (
    r"[\p{Lu}\p{Ll}\p{Lt}]",
    r"[\p{Mn}\p{Me}\p{Cf}\p{Lm}\p{Sk}'.:\x{B7}\x{387}\x{2018}\x{2019}]",
)

# No locale that knows Unicode has the same name on every system. This one's is always installed.
_UNICODE_LOCALE = {"win32": "en-US", "darwin": "en_US.UTF-8"}.get(sys.platform, "C.UTF-8")


def text_constant(b: Builder, text: str) -> Tensor:
    return b.constant(text.encode(), object)


def joined(*parts: Tensor) -> Tensor:
    return reduce(lambda x, y: x.apply("StringConcat", y), parts)


@handles("StringLower StringUpper")
def change_case(b: Builder, x: Tensor) -> Tensor:
    action, locale = b.node.op.removeprefix("String").upper(), _UNICODE_LOCALE if b.attr("encoding") else "C"
    if b.attr("encoding"):
        if action == "UPPER":
            raise CannotTranslateError("ONNX maps one letter to one, and Unicode's upper case does not")
        x = _lower_special_letters(x)
    # The op takes a vector, and never returns an empty one.
    padded = b.concat([x.flat(), text_constant(b, "a").unsqueeze(0)])
    changed = padded.apply("StringNormalizer", case_change_action=action, is_case_sensitive=1, locale=locale)
    return changed.slice(0, -1).reshape(x.sizes())


def _lower_special_letters(x: Tensor) -> Tensor:
    """The two capitals with no one small letter: the dotted I becomes two, and sigma differs at a word's end."""
    b, dotted = x.builder, "\N{LATIN CAPITAL LETTER I WITH DOT ABOVE}"
    sigma = "\N{GREEK CAPITAL LETTER SIGMA}"
    pieces, counts = b.ops("StringSplit", 2, _replaced(x, [dotted], dotted.lower()), delimiter=sigma)

    def small_sigma(i: Tensor, before: Tensor) -> Tensor:
        after = joined(
            pieces.gather(i, -1), (i + 1 < counts).where(text_constant(b, sigma), text_constant(b, ""))
        )
        follows = before.apply("RegexFullMatch", pattern=f"(?s).*{_CASED}{_CASELESS}*")
        precedes = after.apply("RegexFullMatch", pattern=f"(?s){_CASELESS}*{_CASED}.*")
        return (follows & ~precedes).where(
            text_constant(b, "\N{GREEK SMALL LETTER FINAL SIGMA}"), text_constant(b, sigma)
        )

    return join_rows(pieces, counts, small_sigma).hint(x.shape)


@handles("StringToNumber")
def to_number(b: Builder, x: Tensor) -> Tensor:
    return x.cast(b.result_types[0].dtype)


@handles("StringJoin")
def join(b: Builder, *inputs: Tensor) -> Tensor:
    separator = [text_constant(b, b.attr("separator"))] if b.attr("separator") else []
    return joined(inputs[0], *(part for x in inputs[1:] for part in (*separator, x)))


def join_rows(pieces: Tensor, counts: Tensor, separator: str | Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """Join the first `counts` pieces along the last axis; any others are empty.

    A separator may be a function of the next piece's number and the text so far.
    """
    b = pieces.builder

    def step(i: Tensor, text: Tensor) -> list[Tensor]:
        if separator:
            between = text_constant(b, separator) if isinstance(separator, str) else separator(i, text)
            text = joined(text, ((i > 0) & (i < counts)).where(between, text_constant(b, "")))
        return [joined(text, pieces.gather(i, -1))]

    empty = b.full(pieces.sizes().slice(0, -1), b"", object)
    return b.repeat(pieces.dim(-1), [empty], step)[0]


@handles("ReduceJoin")
def reduce_join(b: Builder, x: Tensor, axes: Tensor) -> Tensor:
    chosen = [axis % x.rank for axis in axes.flat().constant("axes")]
    for axis in chosen:
        x = join_rows(x.move(axis, -1), x.dim(axis), b.attr("separator")).unsqueeze(axis)
    return x if b.attr("keep_dims") else x.squeeze(*chosen)


@handles("StaticRegexFullMatch RegexFullMatch")
def full_match(b: Builder, x: Tensor, pattern: Tensor | None = None) -> Tensor:
    return x.apply("RegexFullMatch", pattern=pattern.constant("pattern") if pattern else b.attr("pattern"))


def _replaced(x: Tensor, targets: list[str], rewrite: str) -> Tensor:
    for target in targets:
        pieces, counts = x.builder.ops("StringSplit", 2, x, delimiter=target)
        x = join_rows(pieces, counts, rewrite).hint(x.shape)
    return x


@handles("StaticRegexReplace RegexReplace")
def regex_replace(b: Builder, x: Tensor, *texts: Tensor) -> Tensor:
    """ONNX has no replacement, but splitting and joining removes or replaces fixed text."""
    pattern, rewrite = [y.scalar().constant("pattern").decode() for y in texts] or map(
        b.attr, ("pattern", "rewrite")
    )
    if b.attr("replace_global") and "\\" not in rewrite:
        if _LITERAL.fullmatch(pattern):
            return _replaced(x, [pattern], rewrite)
        is_class = pattern.isascii() and _CHARACTER_CLASS.fullmatch(pattern)
        if is_class and not (rewrite and pattern[-2:] == "]+"):
            targets = [c for c in map(chr, range(1, 128)) if re.fullmatch(pattern, c)]
            if len(rewrite) <= 1 or not set(rewrite) & set(targets):
                return _replaced(x, targets, rewrite)
    return substituted(x, pattern, rewrite, b.attr("replace_global"))


@handles("StringSplitV2")
def split(b: Builder, x: Tensor, separator: Tensor) -> list[Tensor]:
    delimiter, limit = separator.constant("separator"), b.attr("maxsplit")
    attrs = {"maxsplit": limit} if limit > 0 else {}
    if not delimiter:
        if attrs:
            raise CannotTranslateError("it splits at white space with a limit")
        # onnxruntime takes only the space for white space.
        pieces, _ = b.ops("StringSplit", 2, _replaced(x, list("\t\n\v\f\r"), " "), delimiter=" ")
        return compact(pieces, ~pieces.equals(text_constant(b, "")))
    pieces, counts = b.ops("StringSplit", 2, x, delimiter=delimiter, **attrs)
    return _all_pieces(pieces, counts, least=1)


@handles("StringSplit")
def split_at_any(b: Builder, x: Tensor, separators: Tensor) -> list[Tensor]:
    """Each byte of the separators is one."""
    chosen = separators.scalar().constant("separator")
    if not chosen or not chosen.isascii():
        raise CannotTranslateError("it may cut a character in two, and ONNX's strings are UTF-8")
    first, *others = chosen.decode()
    pieces, counts = b.ops("StringSplit", 2, _replaced(x, others, first), delimiter=first)
    if b.attr("skip_empty"):
        return compact(pieces, ~pieces.equals(text_constant(b, "")))
    return _all_pieces(pieces, counts, least=0)


def _all_pieces(pieces: Tensor, counts: Tensor, least: int) -> list[Tensor]:
    """An empty string gives `least` empty pieces."""
    b = pieces.builder
    pieces = b.concat([pieces, b.full([counts.dim(0), 1], b"", object)], 1)
    return compact(pieces, b.range(pieces.dim(1)) < counts.maximum(np.int64(least)).unsqueeze(1))
