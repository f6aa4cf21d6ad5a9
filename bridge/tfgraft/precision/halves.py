"""Deals the samples out to two halves: one calibrates, and the other is held out."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tfgraft.errors import TfgraftError
from tfgraft.runtimes.arrays import Array, Values
from tfgraft.samples.reservoir import classes_of
from tfgraft.samples.sample import Sample

_MOST_ROWS = 4096  # more would slow each trial, and change a share of 0.99 very little
_ROWS_IN_RUN, _ELEMENTS_IN_RUN = 16, 2**18  # a traced run holds all its tensors at once


class Case(NamedTuple):
    """Inputs with the reference's answers, by the model's names and in its layouts."""

    sample: Sample
    expected: Values

    @property
    def rows(self) -> int:
        lengths = {len(x) if x.ndim else 1 for x in (*self.sample.feeds.values(), *self.expected.values())}
        return len(self.sample.names) if len(self.sample.names) > 1 or len(lengths) > 1 else lengths.pop()

    @property
    def has_rows(self) -> bool:
        arrays = (*self.sample.feeds.values(), *self.expected.values())
        return self.rows > 1 and all(x.shape[:1] == (len(self.sample.names),) for x in arrays)

    def only(self, rows: Array) -> "Case":
        return Case(self.sample.only(rows), {name: x[rows] for name, x in self.expected.items()})


class Halves(NamedTuple):
    """Each is shuffled, so that its first cases stand for all of it."""

    calibration: list[Case]
    held_out: list[Case]


def leading(cases: Sequence[Case], rows: int, by_rows: bool) -> list[Case]:
    """The first `rows` rows, and the rest of their last batch unless batches can be cut `by_rows`."""
    found = []
    for case in cases:
        if rows > 0:
            found.append(
                case.only(np.arange(rows)) if by_rows and case.has_rows and rows < case.rows else case
            )
        rows -= case.rows
    return found


def rows_stand_alone(cases: Sequence[Case], gives: Callable[[Case], bool]) -> bool:
    """Whether a batch may be taken apart. `gives` says whether the model gives a case's answers."""
    case = next((case for case in cases if case.has_rows), None)
    try:
        return case is not None and gives(case.only(np.arange(1, min(case.rows, _ROWS_IN_RUN), 2)))
    except TfgraftError:
        return False


def deal(cases: Sequence[Case], by_rows: bool) -> Halves:
    """Each class goes to both halves by turns. Of too many rows, those of the commonest classes are left out."""
    random = np.random.default_rng(0)
    whole = [not (by_rows and case.has_rows) for case in cases]
    classes = [
        classes_of(*case)[: 1 if is_whole else None] for case, is_whole in zip(cases, whole, strict=True)
    ]
    owners = np.repeat(np.arange(len(cases)), [len(x) for x in classes])
    rows = np.concatenate([np.arange(len(x)) for x in classes])
    kinds = np.unique(np.concatenate([x.astype(str) for x in classes]), return_inverse=True)[1]
    order = np.lexsort((random.random(len(kinds)), kinds))
    place_in_class = np.arange(len(order)) - np.searchsorted(kinds[order], kinds[order])
    order = order[np.sort(np.argsort(place_in_class, kind="stable")[:_MOST_ROWS])]

    def half(units: Array) -> list[Case]:
        parts = []
        for index in np.unique(owners[units]):
            case, picked = cases[index], random.permutation(rows[units[owners[units] == index]])
            if whole[index]:
                parts.append(case)
                continue
            per_row = max(1, sum(x[0].size for x in case.sample.feeds.values()))
            size = int(np.clip(_ELEMENTS_IN_RUN // per_row, 1, _ROWS_IN_RUN))
            parts += [case.only(picked[start : start + size]) for start in range(0, len(picked), size)]
        return [parts[index] for index in random.permutation(len(parts))]

    return Halves(half(order[::2]), half(order[1::2]))
