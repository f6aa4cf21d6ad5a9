"""What `bench` needs of a runtime."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy.typing as npt

from tfgraft.results import Port

Arrays = dict[str, npt.NDArray[Any]]


class Timed(ABC):
    """A model that is loaded on construction, after the runtime's import."""

    runtime: str
    inputs: list[Port]
    files: list[Path]

    def __init__(self, path: Path, threads: int | None, device: str) -> None:
        start = time.perf_counter()
        self.load(path, threads, device)
        self._load_seconds = time.perf_counter() - start

    @abstractmethod
    def load(self, path: Path, threads: int | None, device: str) -> None: ...

    @abstractmethod
    def bind(self, feeds: Arrays) -> Callable[[], object]:
        """One run on `feeds`, with as little around it as the runtime allows."""

    def describe(self) -> tuple[str, list[Port], int]:
        return self.runtime, self.inputs, sum(file.stat().st_size for file in self.files if file.is_file())

    def start(self, feeds: Arrays) -> float:
        """Returns the seconds to load and give a first answer, since some runtimes compile only then."""
        start = time.perf_counter()
        self._run = self.bind(feeds)
        self._run()
        return self._load_seconds + time.perf_counter() - start

    def time(self, seconds: float) -> list[float]:
        """Run for about `seconds`, and at least once."""
        self._run()  # another model has had the caches meanwhile
        marks = [time.perf_counter()]
        while len(marks) < 2 or marks[-1] - marks[0] < seconds:
            self._run()
            marks.append(time.perf_counter())
        return [end - start for start, end in pairwise(marks)]
