"""What the two reducers share: trial files, and the fp32 files that the chosen ones replace."""

from abc import ABC, abstractmethod
from collections.abc import Set
from pathlib import Path

from tfgraft.request.recipe import Recipe
from tfgraft.runtimes.arrays import Values


class Reducer(ABC):
    """Lives in a child process. `companion` is the file beside `path` that may hold its weights."""

    def __init__(self, path: Path, companion: Path, scratch: Path, recipe: Recipe) -> None:
        self.path, self.precision, self.weights_only = path, recipe.precision, recipe.weights_only
        self.scratch = scratch / path.suffix.lstrip(".")
        self.scratch.mkdir()
        self.feeds: list[Values] = []
        self.out_of_range: list[str] = []
        self._names = [path.name, companion.name]

    def calibrate(self, feeds: list[Values]) -> int:
        """Returns the size of the fp32 model."""
        self.feeds = feeds
        return self._size(self.path.parent)

    def build(self, in_float: Set[str]) -> None:
        """Write a model with all layers but `in_float` reduced, and load it for `run`."""
        (self.scratch / "trial").mkdir(exist_ok=True)
        for name in self._names:
            (self.scratch / "trial" / name).unlink(missing_ok=True)
        self.write_and_load(self.scratch / "trial" / self.path.name, in_float)

    @abstractmethod
    def write_and_load(self, path: Path, in_float: Set[str]) -> None: ...

    @abstractmethod
    def run(self, feeds: Values) -> Values: ...

    def keep(self) -> tuple[int, list[str]]:
        """Set the latest build aside. Returns its size, and the nodes that its range kept in float."""
        return self._size((self.scratch / "trial").rename(self.scratch / "kept")), self.out_of_range

    def deliver(self) -> None:
        for name in self._names:
            if (kept := self.scratch / "kept" / name).exists():
                kept.replace(self.path.parent / name)
            else:
                (self.path.parent / name).unlink(missing_ok=True)

    def _size(self, folder: Path) -> int:
        return sum((folder / name).stat().st_size for name in self._names if (folder / name).exists())
