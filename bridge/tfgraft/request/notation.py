"""Parsers for the small notations that options are typed in."""

import json
import re
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, get_args

from tfgraft.errors import RequestError, suggestion
from tfgraft.request import limits

Dim = int | str | None
ResizeMode = Literal["nearest", "linear", "cubic"]

_MODES: dict[str, ResizeMode] = {mode: mode for mode in get_args(ResizeMode)}
_MODES |= {"bilinear": "linear", "bicubic": "cubic"}
_INPUT = re.compile(r"(?P<name>[^\[\]()]+?)\s*(?:\[(?P<square>[^\[\]()]*)\]|\((?P<round>[^\[\]()]*)\))?")


class InputSpec(NamedTuple):
    name: str
    shape: tuple[Dim, ...] | None


def parse_input(text: str) -> InputSpec:
    """`NAME` or `NAME[1,299,299,3]`."""
    match = _INPUT.fullmatch(text.strip())
    if match is None:
        raise RequestError(f"Cannot read --input {text!r}. Write it as NAME or 'NAME[1,299,299,3]'.")
    dims = match["square"] if match["square"] is not None else match["round"]
    if dims is None:
        return InputSpec(match["name"], None)
    words = dims.strip().removesuffix(",").split(",") if dims.strip() else []
    shape = tuple(_parse_dim(word.strip(), text) for word in words)
    limits.check_size(f"--input {match['name']}", shape, limits.MAX_INPUT_ELEMENTS)
    return InputSpec(match["name"], shape)


def _parse_dim(word: str, text: str) -> Dim:
    if word.lower() in ("?", "-1", "none"):
        return None
    if re.fullmatch("[0-9]{1,18}", word) and int(word) > 0:
        return int(word)
    if word.isidentifier():
        return word
    raise RequestError(
        f"Cannot read the dimension {word!r} in --input {text!r}. "
        "A dimension is a positive number, a name, ? or -1, and commas part them."
    )


def format_shape(shape: tuple[Dim, ...] | None) -> str:
    return "[...]" if shape is None else f"[{','.join('?' if dim is None else str(dim) for dim in shape)}]"


def parse_resize(text: str) -> tuple[str, ResizeMode]:
    """`MODE` or `GLOB=MODE`, as (glob, mode)."""
    glob, _, word = text.rpartition("=")
    word = word.strip().lower()
    if word not in _MODES:
        raise RequestError(
            f"--resize {text!r} names no mode.{suggestion(word, _MODES)} "
            "The modes are nearest, linear (bilinear) and cubic (bicubic)."
        )
    return glob.strip().removesuffix(":0") or "*", _MODES[word]


def parse_pair(flag: str, text: str) -> tuple[str, str]:
    """`NAME=VALUE`."""
    name, equals, value = text.partition("=")
    if not (equals and name.strip() and value.strip()):
        raise RequestError(f"Cannot read {flag} {text!r}. Write it as NAME=VALUE.")
    return name.strip(), value.strip()


def parse_value(text: str) -> Any:
    """A number, true or false, a list of those, or else a string."""
    try:
        return json.loads(text.lower())
    except (ValueError, RecursionError):
        try:
            return float(text)
        except ValueError:
            return text


def fits(shape: Sequence[Dim] | None, other: Sequence[Dim] | None) -> bool:
    """Whether one tensor could have both shapes."""
    if shape is None or other is None:
        return True
    sizes = [(a, b) for a, b in zip(shape, other, strict=False) if isinstance(a, int) and isinstance(b, int)]
    return len(shape) == len(other) and all(a == b for a, b in sizes)


def static_sizes(shape: Sequence[Dim]) -> tuple[int | None, ...]:
    return tuple(dim if isinstance(dim, int) else None for dim in shape)
