"""What the judge needs of a runtime that has loaded a converted file."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

from tfgraft.results import Port
from tfgraft.runtimes.arrays import Array, Values


class Traced(NamedTuple):
    """A tensor's value in one run, with its producer and the traced tensors that it comes from."""

    tensor: str
    node: str
    op: str
    value: Array
    reads: tuple[str, ...] = ()


class Runner(Protocol):
    """A converted file, by the names in that file."""

    inputs: list[Port]
    outputs: list[Port]

    def run(self, feeds: Mapping[str, Array]) -> Values: ...

    def trace(self, feeds: Mapping[str, Array]) -> list[tuple[str, str, Array]] | list[Traced]: ...
