"""One set of inputs, and what is known of the values that an input can take."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from tfgraft.runtimes.arrays import Array, Values

# Where the ways of rounding differ.
HALVES = np.arange(-8, 9) / 2


@dataclass(frozen=True)
class Sample:
    """Inputs for one run. `names` holds a name for each row, or one for the whole."""

    names: tuple[str, ...]
    feeds: Values
    labels: Array | None = None
    # Rows at the end that only fill a fixed batch.
    padding: int = 0
    # Made from one of the user's samples, and so not counted among them.
    is_derived: bool = False
    # Aimed at a value or a size that a graph names.
    is_aimed: bool = False
    # The ways through the model that no earlier sample took.
    takes: frozenset[Any] = frozenset()

    def only(self, rows: Array) -> "Sample":
        feeds = {name: value[rows] for name, value in self.feeds.items()}
        labels = None if self.labels is None else self.labels[rows]
        return Sample(tuple(self.names[row] for row in rows), feeds, labels)

    def unpadded(self, result: Array) -> Array:
        rows = len(self.names)
        return result[:rows] if self.padding and result.shape[:1] == (rows + self.padding,) else result


class Hint(NamedTuple):
    """What an input is used for, where that limits its values."""

    limit: int | None = None
    is_length: bool = False
    choices: Array | None = None
    is_number: bool = False
    # Integers that must rise, cut another input into rows, or hold each index once.
    order: Literal["sorted", "splits", "permutation"] | None = None
    # The ends of the grid that it is rounded to.
    span: tuple[float, float] | None = None


@dataclass
class Landmarks:
    """The values of an input at which a graph does something else. Each is a number, or one for each column."""

    # What it is compared with, clipped to or bucketed by; `fillers` are those that it is tested to equal.
    values: list[Array] = field(default_factory=list)
    fillers: list[Array] = field(default_factory=list)
    # Those that it meets as it is, where no rounding can put it on the other side.
    exact: list[Array] = field(default_factory=list)
    # A centre and a spread that the graph brings to 0 and 1.
    ranges: list[Array] = field(default_factory=list)
    # A start and a step that it is rounded to.
    grids: list[Array] = field(default_factory=list)
    # Where a table that it indexes differs between the graphs.
    rows: list[int] = field(default_factory=list)
    takes_nan: bool = False
    takes_nan_in_part: bool = False
    takes_infinity: bool = False
    takes_ids: bool = False
    # Whether a large value would cost memory or time.
    sets_sizes: bool = False


def shapes_of(feeds: Values) -> str:
    return " ".join("x".join(map(str, value.shape)) or "scalar" for value in feeds.values())
