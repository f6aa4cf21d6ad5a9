"""What the judge and `bench` need of a runtime that has loaded a file."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

from tfgraft.results import Port
from tfgraft.runtimes.arrays import Array, Values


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

    def trace(self, feeds: Mapping[str, Array]) -> list[Traced]:
        """Each top-level tensor that depends on an input, in order."""
