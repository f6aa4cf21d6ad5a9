"""What a runtime must offer to have files delivered for it. `known.py` lists those that do."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from tfgraft.request.recipe import Recipe

if TYPE_CHECKING:
    from tfgraft.runtimes.child import Remote
    from tfgraft.runtimes.runner import Runner


class Contents(NamedTuple):
    """What `verify` must know of a file before it is run."""

    metadata: Mapping[str, str]
    has_loops: bool
    is_reduced: bool


class Target(ABC):
    """It is made before the work starts, and what it opens stays open until `stack` closes."""

    title: ClassVar[str]
    suffix: ClassVar[str]
    # Whether it runs only the recurrent cells that ONNX's LSTM, GRU and RNN have by default.
    needs_plain_cells: ClassVar[bool] = False
    # Whether int8 must have zero points of 0 and float biases. If one wanted target says so, all files do.
    needs_symmetric_int8: ClassVar[bool] = False
    # Whether it picks the arithmetic for small weights itself, so that fp16 and int8-dynamic only store them.
    chooses_arithmetic: ClassVar[bool] = False

    def __init__(self, recipe: Recipe, stack: ExitStack) -> None:
        self.recipe, self.stack = recipe, stack

    @staticmethod
    @abstractmethod
    def is_wanted(recipe: Recipe) -> bool: ...

    @staticmethod
    @abstractmethod
    def file_beside(onnx: Path) -> Path:
        """Where its file goes, given where the ONNX file does."""

    @staticmethod
    @abstractmethod
    def weights_of(file: Path) -> Path:
        """The file that may hold the weights."""

    @staticmethod
    @abstractmethod
    def is_ours(file: Path) -> bool:
        """Whether tfgraft wrote the file, and so its weights too."""

    @classmethod
    def files(cls, file: Path) -> list[Path]:
        return [file, cls.weights_of(file)]

    @abstractmethod
    def export(self, onnx: Path) -> Path:
        """Run its own passes, and write its file beside the ONNX file."""

    @abstractmethod
    def contents(self, file: Path) -> Contents: ...

    @abstractmethod
    def open(self, file: Path, has_loops: bool) -> Runner: ...

    def close(self, runner: Runner) -> None:  # noqa: B027
        """Free what `open` holds outside this process, before `stack` would."""

    @abstractmethod
    def timer(self, file: Path, threads: int) -> Remote:
        """A `runtimes.runner.Timer` for the file, in a child process."""
