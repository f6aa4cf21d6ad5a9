"""The two sides of a check, and what passes between them."""

from collections.abc import Mapping
from typing import Protocol

from tfgraft.errors import ParityError
from tfgraft.results import Port
from tfgraft.runtimes.arrays import Array, Values
from tfgraft.runtimes.runner import Traced
from tfgraft.samples.sample import Hint


class ClaimError(ParityError):
    """The original graph does not bear out what an edit claims."""

    def __init__(self, node: str, reason: str) -> None:
        super().__init__(f"The original graph does not confirm the edit at {node}: {reason}.")
        self.node = node


class Reference(Protocol):
    """The intended model, by the names of its own interface."""

    against: str
    inputs: list[Port]
    outputs: dict[str, str]
    # The op type of each random node that stays, by name.
    noise: dict[str, str]

    def run(self, feeds: Mapping[str, Array]) -> Values: ...

    def run_together(self, samples: list[Values]) -> None:
        """Get ready to `run` these, if they cost less together than one by one."""

    def trace(self, feeds: Mapping[str, Array]) -> list[Traced]: ...

    def hint(self, name: str) -> Hint: ...

    def rounds(self) -> bool:
        """Whether the model holds sums or functions, whose rounding differs between runtimes."""

    def run_wider(self, feeds: Mapping[str, Array]) -> Values | None:
        """The outputs with half precision raised to float32; None if the model has none."""

    def run_forced(self, feeds: Mapping[str, Array], forced: Values) -> tuple[Values, Values] | None:
        """The outputs when the readers of some tensors get other values, and what those tensors were."""

    def reads_values(self, output: str) -> bool:
        """Whether the output depends on the inputs' values."""

    def drift(self, feeds: Mapping[str, Array]) -> dict[str, float]:
        """How far a Resize swap moves each output, relative to its largest value."""
