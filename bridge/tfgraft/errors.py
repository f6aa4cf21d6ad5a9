"""The errors that tfgraft raises. Each message names the cause and the next step."""

from __future__ import annotations

import difflib
import os
import re
import shlex
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tfgraft.results import Result


@dataclass(frozen=True)
class Choice:
    """One answer to a question: the words to add to the command, and what they mean."""

    flags: tuple[str, ...]
    means: str = ""


class TfgraftError(Exception):
    """Base class. `exit_code` is what the command exits with, and `choices` answer a question.

    Each of `lines` stays one line, whatever the names in it hold.
    """

    exit_code = 2

    def __init__(self, *lines: str, choices: Iterable[Choice] = ()) -> None:
        super().__init__(*map(printable, lines))
        self.choices = list(choices)

    def __str__(self) -> str:
        answers = (f"  {quoted(*choice.flags)}    {choice.means}".rstrip() for choice in self.choices)
        return "\n".join([*self.args, *map(printable, answers)])


class ModelError(TfgraftError):
    """The model file is absent, damaged, incomplete or unsafe."""


class RequestError(TfgraftError):
    """An option does not fit the model, or one is needed to settle a choice."""


class UnsupportedError(TfgraftError):
    """The model holds something that has no right translation."""


class LimitError(TfgraftError):
    """The model or the request is past a stated limit."""


class ParityError(TfgraftError):
    """The numbers do not match, or a match could not be shown. `result` holds what was measured."""

    exit_code = 1

    result: Result | None = None


class CannotTranslateError(Exception):
    """Raised by a handler; the message completes "cannot be converted: ...". `opset` is one that would do."""

    def __init__(self, reason: str, opset: int = 0, needs_extensions: bool = False) -> None:
        super().__init__(reason)
        self.opset, self.needs_extensions = opset, needs_extensions


WHERE_TENSORS_ARE = " `tfgraft inspect MODEL --tensors` lists the names."


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the known names nearest to `name`, or nothing."""
    known = list(known)
    near = [other for other in known if other.lower().endswith("/" + name.lower())][:3]
    near = near or difflib.get_close_matches(name, known, n=3)
    return f" Did you mean {' or '.join(map(repr, near))}?" if near else ""


def some(names: Sequence[str], most: int = 6) -> str:
    """A list of names that stays short enough to read."""
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def gist(error: object) -> str:
    """A dependency's error on one line, without its stack of frames."""
    text = str(getattr(error, "message", None) or error) or type(error).__name__
    text = text.rsplit("Node: '", 1)[-1] if "Detected at node" in text else text
    return " ".join(text.split())[:400]


def printable(text: str) -> str:
    """Text from a model or a user, with its control characters spelled out so that it stays on its line."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def each(flag: str, values: Iterable[str]) -> tuple[str, ...]:
    """The words that give the flag once for each value."""
    return tuple(word for value in values for word in (flag, value))


def quoted(*words: object) -> str:
    """Words of a suggested command, safe to paste into a shell."""
    return " ".join(map(_quoted_on_windows if _has_windows_shell() else shlex.quote, map(str, words)))


def _has_windows_shell() -> bool:
    return sys.platform == "win32" and "SHELL" not in os.environ  # Git Bash sets it


def _quoted_on_windows(word: str) -> str:
    if re.fullmatch(r"[\w./:\\-]+", word):
        return word
    if "PROMPT" not in os.environ:  # PowerShell, which also takes curly quotes for its own
        return "'" + re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", word) + "'"
    # In cmd, only a caret outside the quotes keeps a percent sign from naming a variable.
    word = re.sub(r'(\\*)("|%|$)', lambda x: 2 * x[1] + {'"': '""', "%": '"^%"', "": ""}[x[2]], word)
    return f'"{word}"'


@contextmanager
def own_faults() -> Iterator[None]:
    """Damage is found as a model is read. Any other surprise is ours to mend, and is not blamed on the file."""
    try:
        yield
    except (LookupError, ValueError, TypeError) as error:
        raise fault_in_tfgraft(error) from error


def fault_in_tfgraft(error: Exception) -> TfgraftError:
    return TfgraftError(
        f"tfgraft stopped with {type(error).__name__}: {gist(error)}. Nothing was written. If TensorFlow runs "
        "this model, that is a fault in tfgraft: please report it with the output of -v."
    )
