"""Parsers for the small notations that options are typed in."""

import json
import math
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, get_args

from tfgraft.errors import RequestError, suggestion
from tfgraft.request import limits

if TYPE_CHECKING:
    from tfgraft_passes.globs import ActivationRule

Dim = int | str | None
ResizeMode = Literal["nearest", "linear", "cubic"]

_MODES: dict[str, ResizeMode] = {mode: mode for mode in get_args(ResizeMode)}
_MODES |= {"bilinear": "linear", "bicubic": "cubic"}
# Each activation, and its slope, alpha or beta where none is given.
ACTIVATIONS: dict[str, float] = dict.fromkeys(("linear", "relu", "relu6", "sigmoid", "tanh", "selu"), 0)
ACTIVATIONS |= dict.fromkeys(("softplus", "softsign", "mish", "hard_swish", "gelu", "gelu_tanh"), 0)
ACTIVATIONS |= {"leaky_relu": 0.2, "elu": 1, "hard_sigmoid": 1 / 6, "swish": 1}
_OTHER_NAMES = {"silu": "swish", "hardsilu": "hard_swish", "hswish": "hard_swish", "identity": "linear"}
_APPEND = re.compile(
    r"(?:(?P<op>softmax|sigmoid|argmax)|top_?k:(?P<count>[1-9][0-9]{0,8}))(?:@(?P<axis>-?[0-9]))?"
)
# Brackets that more text follows are part of the name, as in some ONNX files.
_NAME = r"[^\[\]()](?:[^\[\]()]|(?:\[[^\[\]]*\]|\([^()]*\))(?=.))*?"
_INPUT = re.compile(rf"(?P<name>{_NAME})\s*(?:\[(?P<square>[^\[\]()]*)\]|\((?P<round>[^\[\]()]*)\))?")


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


class AppendSpec(NamedTuple):
    output: str
    op: str
    k: int
    axis: int | None

    def __str__(self) -> str:
        axis = "" if self.axis is None else f"@{self.axis}"
        return f"{self.output}=" * bool(self.output) + self.op + f":{self.k}" * bool(self.k) + axis


def parse_append(text: str) -> AppendSpec:
    """`[OUTPUT=]OP[@AXIS]`."""
    output, _, word = text.rpartition("=")
    match = _APPEND.fullmatch(word.strip().lower())
    if match is None:
        raise RequestError(
            f"Cannot read --append {text!r}. Write softmax, sigmoid, argmax or topk:K, with K from 1, as in "
            "logits=topk:5. For an axis other than the last, end with @AXIS."
        )
    axis = int(match["axis"]) if match["axis"] else None
    return AppendSpec(output.strip(), match["op"] or "topk", int(match["count"] or 0), axis)


def _activation_name(word: str) -> str | None:
    """Without regard to case or underscores, so that HardSwish is hard_swish."""
    names = {name.replace("_", ""): name for name in ACTIVATIONS} | _OTHER_NAMES
    return names.get(re.sub("[-_ ]", "", word.lower()))


def parse_activation(text: str) -> "ActivationRule":
    """`GLOB=NAME[:NUMBER]`, where GLOB may also be `KIND` or `GLOB:KIND`."""
    from tfgraft_passes.claims import Curve
    from tfgraft_passes.globs import ActivationRule

    selector, _, new = (part.strip() for part in text.rpartition("="))
    word, _, digits = new.partition(":")
    if not selector or (name := _activation_name(word)) is None:
        raise RequestError(
            f"Cannot read --activation {text!r}.{suggestion(word, ACTIVATIONS) if selector else ''} Write it as "
            f"GLOB=NAME, as in swish=hard_swish or 'block1*=relu'. The names are: {', '.join(ACTIVATIONS)}."
        )
    number = parse_value(digits) if digits else ACTIVATIONS[name]
    if digits and not (ACTIVATIONS[name] and isinstance(number, int | float) and 0 < number < math.inf):
        takers = ", ".join(x for x, default in ACTIVATIONS.items() if default)
        raise RequestError(f"Cannot read --activation {text!r}. Only {takers} take a number, above 0.")
    scope, _, last = selector.rpartition(":")
    kind = _activation_name(last)
    kinds = tuple(x for x in ACTIVATIONS if x in (kind, f"{kind}_tanh"))
    glob = (scope or "*") if kind else selector.removesuffix(":0")
    return ActivationRule(text, glob, kinds, Curve(name, float(number)))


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
