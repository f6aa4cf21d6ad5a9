"""Parses a marshalled code object. Python's own `marshal` reads only its own release, and trusts its input."""

import re
import struct
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from typing import Any

MAX_BYTES = 2**20
_MAX_DEPTH = 32
# On Windows, Keras replaces each backslash in these bytes with a slash, be it in a path or in a number.
SLASH, BACKSLASH = 0x2F, 0x5C
_TEXT_LENGTH = re.compile(rb"[zZsatu\xfa\xda\xf3\xe1\xf4\xf5]/")
_ROUND_DIGITS = 12
_CELL, _FREE = 0x40, 0x80
_SINGLES = {"N": None, "F": False, "T": True, ".": ...}

_OLD_FIELDS = "code consts names varnames freevars cellvars filename name #line lines"
# The fields of a code object, by the first release that has them. Those with a # are plain 32-bit numbers.
_LAYOUTS = {
    (
        3,
        11,
    ): "#argcount #posonly #kwonly #stack #flags code consts names varnames kinds filename name qualname "
    "#line lines exceptions",
    (3, 8): f"#argcount #posonly #kwonly #nlocals #stack #flags {_OLD_FIELDS}",
    (3, 4): f"#argcount #kwonly #nlocals #stack #flags {_OLD_FIELDS}",
    (2, 7): f"#argcount #nlocals #stack #flags {_OLD_FIELDS}",
}


class UnreadableError(Exception):
    """The stored code is beyond what is read. The message completes "its code ..."."""


class SlashedError(UnreadableError):
    def __init__(self) -> None:
        super().__init__(
            "holds a number that Keras on Windows may have changed as it saved it (92 becomes 47)"
        )


@dataclass(frozen=True, eq=False)
class Code:
    """One function. From Python 3.11 on, `varnames` also lists its cells and free variables."""

    name: str
    argcount: int
    kwonly: int
    flags: int
    code: bytes
    consts: tuple[Any, ...]
    names: tuple[str, ...]
    varnames: tuple[str, ...]
    cellvars: tuple[str, ...]
    freevars: tuple[str, ...]
    filename: str
    lines: bytes


@dataclass(frozen=True)
class Dump:
    """`from_windows` is None where the bytes do not tell whether Keras replaced their backslashes."""

    code: Code
    layout: tuple[int, int]
    from_windows: bool | None


def unmarshal(data: bytes) -> Dump:
    """The bytes carry no version, so each layout is tried, and must account for all of them."""
    if len(data) > MAX_BYTES:
        raise UnreadableError(f"is longer than {MAX_BYTES:,} bytes")
    lengths = [] if BACKSLASH in data else [found.end() - 1 for found in _TEXT_LENGTH.finditer(data)][:8]
    for spot, layout in product([None, *lengths], _LAYOUTS):
        mended = data if spot is None else data[:spot] + b"\\" + data[spot + 1 :]
        with suppress(ValueError, LookupError, TypeError, struct.error):
            filename = _Parser(mended, layout, False).whole().filename
            from_windows = True if spot or re.match(r"[A-Za-z]:/", filename) else None
            from_windows = False if BACKSLASH in data or filename.startswith("/") else from_windows
            return Dump(_Parser(mended, layout, from_windows).whole(), layout, from_windows)
    raise UnreadableError("is not that of any Python from 2.7 to 3.14")


class _Parser:
    def __init__(self, data: bytes, layout: tuple[int, int], from_windows: bool | None) -> None:
        self._data, self._layout, self._from_windows, self._at = data, layout, from_windows, 0
        self._shared: list[Any] = []

    def whole(self) -> Code:
        code = self._object(0)
        if self._at != len(self._data) or not isinstance(code, Code):
            raise ValueError
        return code

    def _take(self, count: int) -> bytes:
        if not 0 <= count <= len(self._data) - self._at:
            raise ValueError
        self._at += count
        return self._data[self._at - count : self._at]

    def _int(self, size: int = 4) -> int:
        return int.from_bytes(self._take(size), "little", signed=size > 2)

    def _object(self, depth: int) -> Any:
        if depth > _MAX_DEPTH:
            raise ValueError
        tag, slot = self._int(1), len(self._shared)
        is_shared = tag & 0x80 or (tag == ord("t") and self._layout < (3, 0))
        if is_shared:
            self._shared.append(None)
        value = self._value(chr(tag & 0x7F), depth + 1)
        if is_shared:
            self._shared[slot] = value
        return value

    def _value(self, kind: str, depth: int) -> Any:
        match kind:
            case "i" | "I":
                if self._from_windows and SLASH in self._data[self._at : self._at + 4]:
                    raise SlashedError
                return self._int(4 if kind == "i" else 8)
            case "l":
                count = self._int()
                digits = [self._int(2) for _ in range(min(abs(count), 16))]
                return sum(digit << 15 * i for i, digit in enumerate(digits)) * (1 if count > 0 else -1)
            case "g":
                return self._float()
            case "y":
                return complex(self._float(), self._float())
            case "s" | "t" | "u" | "a" | "A" | "z" | "Z":
                text = self._take(self._int(1 if kind in "zZ" else 4))
                if self._layout < (3, 0) and kind != "u":
                    return text.decode("latin-1")
                return text if kind == "s" else text.decode(errors="surrogatepass")
            case "(" | ")" | ">":  # a constant set serves only to test for membership
                return tuple(self._object(depth) for _ in range(self._int(1 if kind == ")" else 4)))
            case ":":
                return slice(*(self._object(depth) for _ in range(3)))
            case "r" | "R":
                if (index := self._int()) == SLASH and self._from_windows and len(self._shared) > BACKSLASH:
                    raise SlashedError
                return self._shared[index]
            case "c":
                return self._code(depth)
        return _SINGLES[kind]

    def _float(self) -> float:
        """Of the numbers that Windows would store as these bytes, people write the round one."""
        data = self._take(8)
        options = [
            (byte, BACKSLASH) if byte == SLASH and self._from_windows is not False else (byte,)
            for byte in data
        ]
        numbers: list[float] = [struct.unpack("<d", bytes(option))[0] for option in product(*options)]
        if len(repr(roundest := min(numbers, key=lambda x: len(repr(x))))) <= _ROUND_DIGITS:
            return roundest
        if self._from_windows and SLASH in data[4:]:  # the lower bytes are beyond float32
            raise SlashedError
        return numbers[0]

    def _code(self, depth: int) -> Code:
        fields: dict[str, Any] = {"kwonly": 0}
        for key in _LAYOUTS[self._layout].split():
            fields[key.lstrip("#")] = self._int() if key[0] == "#" else self._object(depth)
        if "kinds" in fields:
            kinds = list(zip(fields["varnames"], fields["kinds"], strict=True))
            fields["cellvars"], fields["freevars"] = (
                tuple(x for x, k in kinds if k & bit) for bit in (_CELL, _FREE)
            )
        if self._layout < (3, 0):
            fields |= {key: str.encode(fields[key], "latin-1") for key in ("code", "lines")}
        texts = [fields["name"], fields["filename"]]
        texts += fields["names"] + fields["varnames"] + fields["cellvars"] + fields["freevars"]
        has_bytes = all(isinstance(fields[key], bytes) for key in ("code", "lines"))
        if not (has_bytes and isinstance(fields["consts"], tuple) and all(isinstance(x, str) for x in texts)):
            raise ValueError
        return Code(**{key: fields[key] for key in Code.__dataclass_fields__})
