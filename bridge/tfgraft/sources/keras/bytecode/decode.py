"""Turns each release's bytecode into the same few steps, which `machine.py` follows."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tfgraft.sources.keras.bytecode.opcodes import OPCODES
from tfgraft.sources.keras.bytecode.unmarshal import (
    BACKSLASH,
    SLASH,
    Code,
    Dump,
    SlashedError,
    UnreadableError,
)

Release = tuple[int, int]
# A method of the machine, and its arguments.
Step = tuple[Any, ...]
# What Python's own stack holds in an empty slot.
NULL = object()

_HAS_ARGUMENT = 90
_NOTHING = "NOP RESUME PRECALL MAKE_CELL COPY_FREE_VARS SETUP_LOOP POP_BLOCK GEN_START NOT_TAKEN EXTENDED_ARG"
_SIMPLE: dict[str, list[Step]] = {
    **{name: [] for name in _NOTHING.split()},
    **{
        name: [("push", NULL)]
        for name in ("PUSH_NULL", "RETURN_GENERATOR", "LOAD_COMMON_CONSTANT", "LOAD_CLOSURE")
    },
    "POP_TOP": [("drop",)],
    "POP_ITER": [("drop",)],
    "ROT_TWO": [("swap", 2)],
    "ROT_THREE": [("swap", 3), ("swap", 2)],
    "ROT_FOUR": [("swap", 4), ("swap", 3), ("swap", 2)],
    "DUP_TOP": [("copy", 1)],
    "DUP_TOP_TWO": [("copy", 2), ("copy", 2)],
    "UNARY_POSITIVE": [],
    "UNARY_NEGATIVE": [("operate", "neg", 1)],
    "UNARY_INVERT": [("operate", "invert", 1)],
    "UNARY_NOT": [("operate", "not_", 1)],
    "TO_BOOL": [("operate", "truth", 1)],
    "GET_ITER": [("operate", "iter", 1)],
    "LIST_TO_TUPLE": [("operate", "tuple", 1)],
    "STORE_SUBSCR": [("store_item",)],
    "STORE_MAP": [("copy", 3), ("swap", 2), ("store_item",)],
    "RETURN_VALUE": [("finish",)],
    "YIELD_VALUE": [("give",)],
}
_SLICE: list[Step] = [("build", slice, 2), ("operate", "getitem", 2)]
_SIMPLE |= {
    "BINARY_SLICE": _SLICE,
    "SLICE+0": [("push", None), ("push", None), *_SLICE],
    "SLICE+1": [("push", None), *_SLICE],
    "SLICE+2": [("push", None), ("swap", 2), *_SLICE],
    "SLICE+3": _SLICE,
}
_NAMED_OPERATORS = {
    "POWER": "pow", "MULTIPLY": "mul", "DIVIDE": "div", "MODULO": "mod", "ADD": "add", "SUBTRACT": "sub",
    "SUBSCR": "getitem", "FLOOR_DIVIDE": "floordiv", "TRUE_DIVIDE": "truediv", "AND": "and_", "XOR": "xor",
    "OR": "or_", "MATRIX_MULTIPLY": "matmul",
}  # fmt: skip
_ARITHMETIC = "and_ floordiv lshift matmul mul mod or_ pow rshift sub truediv xor"
_NUMBERED_OPERATORS = f"add {_ARITHMETIC} iadd {_ARITHMETIC} getitem".split()
_COMPARISONS = ("lt", "le", "eq", "ne", "gt", "ge", "in", "not_in", "is_", "is_not")
_POSITIVE, _LIST_TO_TUPLE = 5, 6


@dataclass(frozen=True)
class _Instruction:
    name: str | None
    argument: int
    start: int
    end: int
    caches: int


def release_of(dump: Dump) -> Release:
    """The first release whose bytecode means the same."""
    code = dump.code
    if dump.layout == (3, 4):  # only where opcodes take one byte or three does the last end the code
        return (3, 5) if code.code.endswith(b"S") else (3, 6)
    if dump.layout == (3, 8):  # only 3.10's table of lines spans all the code, in even steps
        spanned = sum(BACKSLASH if step == SLASH else step for step in code.lines[::2])
        return (3, 10) if spanned == len(code.code) else (3, 6)
    if dump.layout < (3, 0):
        return dump.layout
    unknown = {}
    for release in (release for release in OPCODES if release >= (3, 11)):
        caches = dict(OPCODES[release].values())
        found = list(_instructions(code, release, dump))
        first = next((x.name for x in found if x.name not in ("MAKE_CELL", "COPY_FREE_VARS")), None)
        if first == "RESUME" and all(x.caches == caches[x.name] for x in found if x.name):
            unknown[release] = sum(x.name is None for x in found)
    if not unknown:
        raise UnreadableError("is not that of any Python from 2.7 to 3.14, or is a generator")
    return min(unknown, key=unknown.__getitem__)


def _instructions(code: Code, release: Release, dump: Dump) -> Iterator[_Instruction]:
    data, table, at, extension = code.code, OPCODES[release], 0, 0
    while at < len(data):
        opcode = data[at]
        if opcode == SLASH and dump.from_windows is not False and SLASH not in table:
            opcode = BACKSLASH
        width = 1 if release >= (3, 6) else 2 * (opcode >= _HAS_ARGUMENT)
        argument = int.from_bytes(data[at + 1 : at + 1 + width], "little") | extension
        end = after = at + 1 + width
        while release >= (3, 11) and data[end : end + 1] == b"\0":
            end += 2
        if opcode == SLASH and end > after:  # where that is an opcode, it has no cache
            opcode = BACKSLASH
        name = table[opcode][0] if opcode in table else None
        extension = (argument << 8 * width) & 0xFFFFFFFF if name == "EXTENDED_ARG" else 0
        yield _Instruction(name, argument, at, end, (end - after) // 2)
        at = end


def decode(code: Code, release: Release, dump: Dump) -> dict[int, tuple[list[Step], int]]:
    """By offset, an instruction's steps and the next offset. One that is not read fails only if it is reached."""
    program, instructions = {}, list(_instructions(code, release, dump))
    # Up to Python 3.4 a dict starts empty, and the argument only says how large it will grow.
    fills_maps = release < (3, 0) or any(x.name == "STORE_MAP" for x in instructions)
    for x in instructions:
        try:
            if dump.from_windows and x.argument & 0xFF == SLASH and release != (3, 6):
                raise SlashedError
            steps = [("build", dict, 0)] if x.name == "BUILD_MAP" and fills_maps else _steps(x, code, release)
        except UnreadableError as error:
            steps = [("fail", error)]
        except LookupError:
            steps = [("fail", UnreadableError("is malformed"))]
        program[x.start] = steps, x.end
    return program


def _steps(x: _Instruction, code: Code, release: Release) -> list[Step]:
    name, n = x.name or "", x.argument
    if name in _SIMPLE:
        return _SIMPLE[name]
    if "JUMP" in name or name == "FOR_ITER":
        return [_jump(name, x, release)]
    if name.startswith("CALL") and name != "CALL_INTRINSIC_1":
        return _call(name, n, release)
    if "_FAST" in name or name.endswith("_DEREF"):
        return _variables(name, n, code, release)
    kind, _, operator = name.partition("_")
    if kind in ("BINARY", "INPLACE") and operator in _NAMED_OPERATORS:
        return [("operate", "iadd" if name == "INPLACE_ADD" else _NAMED_OPERATORS[operator], 2)]
    # From 3.11 on, whatever is called has an empty slot beside it.
    slot: list[Step] = [("push", NULL)] if release >= (3, 11) else []
    match name:
        case "LOAD_CONST" | "RETURN_CONST":
            return [("push", code.consts[n]), *[("finish",)] * (kind == "RETURN")]
        case "LOAD_SMALL_INT":
            return [("push", n)]
        case "LOAD_GLOBAL":
            steps = [("load_global", code.names[n >> len(slot)]), *slot * (n & 1)]
            return steps if release >= (3, 13) else steps[::-1]
        case "LOAD_ATTR" if release >= (3, 12):
            return [("attribute", code.names[n >> 1]), *slot * (n & 1)]
        case "LOAD_ATTR" | "LOAD_METHOD":
            return [("attribute", code.names[n]), *slot * (name == "LOAD_METHOD")]
        case "IMPORT_NAME":
            return [("load_module", code.names[n])]
        case "IMPORT_FROM":
            return [("copy", 1), ("attribute", code.names[n])]
        case "BINARY_OP":
            return [("operate", _NUMBERED_OPERATORS[n], 2)]
        case "COMPARE_OP":
            return [
                (
                    "operate",
                    _COMPARISONS[n >> (0 if release < (3, 12) else 4 if release == (3, 12) else 5)],
                    2,
                )
            ]
        case "CONTAINS_OP" | "IS_OP":
            return [("operate", _COMPARISONS[n + (8 if kind == "IS" else 6)], 2)]
        case "BUILD_TUPLE" | "BUILD_LIST" | "BUILD_SLICE":
            return [("build", {"TUPLE": tuple, "LIST": list, "SLICE": slice}[operator], n)]
        case "BUILD_MAP":
            return [("build", dict, 2 * n)]
        case "BUILD_CONST_KEY_MAP":
            return [("build_keyed", n)]
        case "BUILD_LIST_UNPACK" | "BUILD_TUPLE_UNPACK" | "BUILD_TUPLE_UNPACK_WITH_CALL":
            return [("join", list if "LIST" in name else tuple, n)]
        case "LIST_APPEND" | "LIST_EXTEND" | "DICT_MERGE":
            return [("add_to", n, "update" if kind == "DICT" else operator.lower())]
        case "UNPACK_SEQUENCE" | "SWAP" | "COPY":
            return [(kind.lower(), n)]
        case "END_FOR":
            return [("drop",)] * (2 if release == (3, 12) else 1)
        case "KW_NAMES":
            return [("name_keywords", code.consts[n])]
        case "CALL_INTRINSIC_1" if n in (_POSITIVE, _LIST_TO_TUPLE):
            return _SIMPLE["UNARY_POSITIVE" if n == _POSITIVE else "LIST_TO_TUPLE"]
        case "MAKE_FUNCTION" | "MAKE_CLOSURE" | "SET_FUNCTION_ATTRIBUTE":
            return _function(name, n, release)
    raise UnreadableError("has a statement that is not read, such as with, try, raise or a format string")


def _jump(name: str, x: _Instruction, release: Release) -> Step:
    # Where opcodes take two bytes and jumps count bytes, an odd 47 was a 92.
    distance = x.argument + (BACKSLASH - SLASH) * (release == (3, 6) and x.argument & 0xFF == SLASH)
    distance *= 2 if release >= (3, 10) else 1
    is_relative = release >= (3, 11) or name in ("JUMP_FORWARD", "FOR_ITER")
    target = x.end - distance if "BACKWARD" in name else x.end * is_relative + distance
    if name == "FOR_ITER":
        return ("advance", target, release >= (3, 12))
    test = re.search("IF_(TRUE|FALSE|NONE|NOT_NONE)", name)
    return ("jump_if", target, test[1], name.endswith("OR_POP")) if test else ("jump", target)


def _call(name: str, n: int, release: Release) -> list[Step]:
    if release < (3, 6):
        return [("call_with_pairs", n & 0xFF, n >> 8, "_VAR" in name, name.endswith("_KW"))]
    slots = 2 if release >= (3, 11) else 1
    if name == "CALL_FUNCTION_EX":
        return [*[("push", NULL)] * (release < (3, 14) and not n & 1), ("call_unpacked", slots)]
    return [*[("name_keywords",)] * name.endswith("_KW"), ("call", n, slots)]


def _variables(name: str, n: int, code: Code, release: Release) -> list[Step]:
    names = code.cellvars + code.freevars if name.endswith("_DEREF") and release < (3, 11) else code.varnames
    if name == "LOAD_FAST_AND_CLEAR" and names[n] in code.cellvars:
        raise UnreadableError("defines a function within a comprehension")
    actions = re.findall("LOAD|STORE", name)
    indices = (n >> 4, n & 15) if len(actions) == 2 else (n,)
    return [(action.lower(), names[i]) for action, i in zip(actions, indices, strict=True)]


def _function(name: str, n: int, release: Release) -> list[Step]:
    """The machine finds a function's free variables by name, so the tuple of their cells is dropped."""
    steps: list[Step] = [("drop",)] if (3, 0) < release < (3, 11) else []  # its qualified name
    steps += [] if name == "SET_FUNCTION_ATTRIBUTE" else [("make_function",)]
    drop_below: list[Step] = [("swap", 2), ("drop",)]
    if release < (3, 6):
        if n >> 8:
            raise UnreadableError("defines a function with annotations or keyword-only arguments")
        return [*steps, *drop_below * (name == "MAKE_CLOSURE"), ("set_defaults", n)]
    if name == "MAKE_FUNCTION" and release >= (3, 13):
        return steps
    # The cells, the annotations and the defaults of keyword-only arguments lie above the other defaults.
    return [*steps, *drop_below * (n >> 1).bit_count(), *[("set_defaults", None)] * (n & 1)]
