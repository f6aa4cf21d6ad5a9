"""What the judge and `bench` need of a runtime that has loaded a file."""

import time
from collections.abc import Mapping
from itertools import pairwise
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol

from tfgraft.results import Port
from tfgraft.runtimes.arrays import Array, Values

if TYPE_CHECKING:
    from tfgraft.runtimes.outline import Outline


# Which tensors a trace gives: all, the quantised ones and the outputs, or those of some names.
Wanted = Literal["all", "integers"] | frozenset[str]
TRACERS = 3  # that a runner keeps, each with its own copy of the weights


class Traced(NamedTuple):
    """A tensor's value in one run, with its producer and the traced tensors that it comes from.

    In a file of ours, the origins name the original model's tensor and node that these stand for.
    """

    tensor: str
    node: str
    op: str
    value: Array
    reads: tuple[str, ...] = ()
    tensor_origin: str = ""
    node_origin: str = ""


class Runner(Protocol):
    """A converted file, by the names in that file."""

    runtime: str
    inputs: list[Port]
    outputs: list[Port]

    def run(self, feeds: Mapping[str, Array]) -> Values: ...

    def trace(self, feeds: Mapping[str, Array], wanted: Wanted = "all") -> list[Traced]:
        """Each top-level tensor that depends on an input, in order.

        Unless all are wanted, the layers between them stay fused, and so round as they do in `run`.
        """

    def outline(self) -> "Outline | None": ...


class Timer:
    """The class `module:name` loads a model from `args`. It has a `runtime`, `inputs` and `bind`."""

    def __init__(self, class_name: str, *args: object) -> None:
        load, start = resolve_name(class_name), time.perf_counter()
        self._model = load(*args)
        self._load_seconds = time.perf_counter() - start

    def describe(self) -> tuple[str, list[Port]]:
        return self._model.runtime, self._model.inputs

    def start(self, feeds: Values) -> float:
        """Returns the seconds to load and give a first answer, since some runtimes compile only then."""
        start = time.perf_counter()
        self._run = self._model.bind(feeds)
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
