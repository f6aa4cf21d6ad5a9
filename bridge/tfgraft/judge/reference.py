"""The reference: the model that the user means, against which a file is compared."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

import numpy as np

from tfgraft.errors import ParityError
from tfgraft.runtimes.arrays import Array, Values
from tfgraft.runtimes.outline import Outline
from tfgraft.runtimes.runner import Traced
from tfgraft.samples.sample import Hint
from tfgraft_passes.records import Skip

EDITED = ", with the edits checked and applied"


class ClaimError(ParityError):
    """The original graph does not bear out what the edit at `node` claims."""

    node = ""


def refuted(node: str, reason: str) -> ClaimError:
    error = ClaimError(f"The original graph does not confirm the edit at {node}: {reason}.")
    error.node = node
    return error


def relative_changes(before: Values, after: Values) -> dict[str, float]:
    """How far each output moved, as a share of its largest value."""
    return {
        name: float(np.abs(after[name] - value).max(initial=0) / (np.abs(value).max(initial=0) or 1))
        for name, value in before.items()
        if value.dtype.kind == "f" and value.shape == after[name].shape
    }


class Reference(ABC):
    """Goes by the names of the plan's interface. The methods with a default are aids that a reference may lack."""

    against: str
    # What could not be checked, by node.
    assumed: list[Skip]
    # The op type of each random node that stays, by name.
    noise: dict[str, str]
    notes: Sequence[str] = ()

    @abstractmethod
    def run(self, feeds: Mapping[str, Array]) -> Values: ...

    @abstractmethod
    def trace(self, feeds: Mapping[str, Array]) -> list[Traced]: ...

    @abstractmethod
    def outline(self) -> Outline: ...

    def weights(self) -> int:
        """How many numbers the model holds."""
        return self.outline().weights

    def watch(self, feeds: Mapping[str, Array], tensors: list[str]) -> tuple[Values, Values]:
        """The outputs, and the values of some tensors of the outline."""
        traced = {row.tensor: row.value for row in self.trace(feeds)} if tensors else {}
        constant = self.outline().constant
        values = {x: traced[x] if x in traced else constant(x) for x in tensors}
        return self.run(feeds), {x: np.array(np.nan) if y is None else y for x, y in values.items()}

    @abstractmethod
    def rounds(self) -> bool:
        """Whether the model holds sums or functions, whose rounding differs between runtimes."""

    def run_together(self, samples: list[Values]) -> None:  # noqa: B027
        """Get ready to `run` these, if they cost less together than one by one."""

    def hint(self, name: str) -> Hint:
        return Hint()

    def run_wider(self, feeds: Mapping[str, Array]) -> Values | None:
        """The outputs with half precision raised to float32; None if the model has none."""
        return None

    def run_forced(self, feeds: Mapping[str, Array], forced: Values) -> tuple[Values, Values] | None:
        """The outputs when the readers of some tensors get other values, and what those tensors were."""
        return None

    def quantised(self) -> Mapping[str, tuple[float, int]]:
        """The computed tensors that hold real numbers as integers, each with its scale and its zero."""
        return {}

    def reads_values(self, output: str) -> bool:
        """Whether the output depends on the inputs' values."""
        return True

    def drift(self, feeds: Mapping[str, Array]) -> dict[str, float]:
        """How far swapped resizes and activations move each output, relative to its largest value."""
        return {}
