"""What a runtime must offer to have files delivered for it. `known.py` lists those that do."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from tfgraft.request.recipe import Recipe

if TYPE_CHECKING:
    from tfgraft.errors import TfgraftError
    from tfgraft.runtimes.arrays import Values
    from tfgraft.runtimes.child import Remote
    from tfgraft.runtimes.runner import Runner


class Contents(NamedTuple):
    """What `verify` must know of a file before it is run."""

    metadata: Mapping[str, str]
    has_loops: bool
    is_reduced: bool


class Target(ABC):
    """It is made before the work starts, and what it opens stays open until `stack` closes."""

    name: ClassVar[str]  # for --target
    title: ClassVar[str]
    suffix: ClassVar[str]
    # Whether it runs only the recurrent cells that ONNX's LSTM, GRU and RNN have by default.
    needs_plain_cells: ClassVar[bool] = False
    # Whether int8 must have zero points of 0 and float biases. If one wanted target says so, all files do.
    needs_symmetric_int8: ClassVar[bool] = False
    # The precisions at which it computes as the file says. At the others it gets only small weights.
    computes_in: ClassVar[tuple[str, ...]] = ("fp16", "int8", "int8-dynamic")

    stand_in: ClassVar[str] = ""  # the runtime that checks its file, if it cannot itself
    # What a check of its file leaves open.
    caveats: ClassVar[tuple[str, ...]] = ()

    def __init__(self, recipe: Recipe, stack: ExitStack) -> None:
        self.recipe, self.stack = recipe, stack

    @classmethod
    @abstractmethod
    def file_beside(cls, onnx: Path) -> Path:
        """Where its file goes, given where the ONNX file does."""

    @classmethod
    def file_for(cls, recipe: Recipe, onnx: Path) -> Path:
        """`onnx` itself goes to onnxruntime if that is named, and else to the first that is named and reads ONNX."""
        named = [name for name in recipe.targets if name != "openvino"]
        return onnx if named[:1] == [cls.name] and "onnxruntime" not in named else cls.file_beside(onnx)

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
        """Run its own passes, and write its file in or below the folder of `onnx`, which stays as it is."""

    def require_readable(self, file: Path) -> None:  # noqa: B027 - most runtimes show it by running the file
        """Raises ParityError if the runtime would reject a file for a reason that `open` cannot show."""

    def explain_failure(self, file: Path, first: Values, feeds: Values) -> TfgraftError | None:
        """A refusal, if the file is right and it is the runtime that fails on `feeds`, having run `first`."""
        return None

    @abstractmethod
    def contents(self, file: Path) -> Contents: ...

    @abstractmethod
    def open(self, file: Path, has_loops: bool) -> Runner: ...

    def close(self, runner: Runner) -> None:  # noqa: B027
        """Free what `open` holds outside this process, before `stack` would."""

    @abstractmethod
    def timer(self, file: Path, threads: int) -> Remote:
        """A `runtimes.runner.Timer` for the file, in a child process."""
