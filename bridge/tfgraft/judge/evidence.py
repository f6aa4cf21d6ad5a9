"""Whether the samples prove anything about an output, and what to compare where they do not."""

from collections.abc import Iterable

import numpy as np

from tfgraft.judge.localise import Pair, counterparts
from tfgraft.judge.measures import column_sizes, errors, ratios, tolerances
from tfgraft.request.recipe import ATOL, RTOL
from tfgraft.runtimes.arrays import Array, Values, comparable, is_inexact
from tfgraft.runtimes.runner import Traced

_CLEAR = 3  # tolerances between two answers, so that one cannot pass for the other
_ENOUGH_DECISIONS = 32  # changed integers; fewer could all be right by luck
_SATURATED = 1e-3  # this near to 1, a probability hides the logit behind it


def varies(first: Array, second: Array) -> bool:
    """Whether a file that gave `first` where `second` is right would clearly fail, at unsaturated values."""
    if first.shape != second.shape:
        return False
    first, second = comparable(first), comparable(second)
    if not is_inexact(first):
        return int(np.sum(first != second)) >= _ENOUGH_DECISIONS
    moved = ratios(errors(first, second), tolerances(second, RTOL, ATOL)) > _CLEAR
    moved &= np.isfinite(first - second)
    size = np.maximum(np.abs(first), np.abs(second))
    is_squashed = size.max(initial=0, where=moved) <= 1
    return bool(np.any(moved & (np.abs(size - 1) > _SATURATED) if is_squashed else moved))


def is_void(value: Array) -> bool:
    return not value.size or (is_inexact(value) and not np.isfinite(comparable(value)).any())


class Evidence:
    """Watches the expected values go by."""

    def __init__(self, outputs: Iterable[str]) -> None:
        self.weak = set(outputs)
        self.void = set(self.weak)
        self.flat = set(self.weak)
        self.differing: set[str] = set()
        self._last: Values = {}
        # By output, the most that `column_sizes` has been. An axis whose length changes holds no columns.
        self.columns: Values = {}

    def add(self, expected: Values, is_aimed: bool = False) -> None:
        """An aimed sample may show that an output moves, but is no reason to skip the look inside."""
        for name, value in expected.items():
            if (sizes := column_sizes(value)) is not None:
                known = self.columns.get(name, sizes)
                self.columns[name] = np.maximum(known, sizes) if known.shape == sizes.shape else np.ones(())
        for name in list(self.weak):
            value = expected[name]
            if not is_void(value):
                self.void.discard(name)
            if value.size == 1 or np.any(value.ravel() != value.ravel()[:1]):
                self.flat.discard(name)
            others = [(value, self._last[name])] if name in self._last else []
            others += [(value[:-1], value[1:])] if value.ndim > 1 and len(value) > 1 and not others else []
            if not is_aimed and any(varies(a, b) for a, b in others):
                self.weak.discard(name)
            if any(not np.array_equal(a, b) and (a.shape == b.shape or not is_aimed) for a, b in others):
                self.differing.add(name)
            self._last[name] = value


def telling_tensors(output: str, pairs: list[Pair], other_run: list[Traced] | None) -> list[Pair]:
    """The nearest tensors before an output, such as its logits, that both sides have and that vary."""
    by_tensor = {pair.ours.tensor: pair for pair in pairs}
    shared = {pair.ours.tensor for pair in counterparts(pairs)}
    others = {row.tensor: row.value for row in other_run or ()}
    found, seen = [], set[str]()
    stack = list(by_tensor[output].ours.reads) if output in by_tensor else []
    while stack:
        tensor = stack.pop()
        if tensor in seen:
            continue
        seen.add(tensor)
        row = by_tensor[tensor].ours
        other = others.get(tensor, np.roll(row.value, 1))
        if tensor in shared and row.reads and is_inexact(row.value) and varies(row.value, other):
            found.append(by_tensor[tensor])
        else:
            stack += row.reads
    return found
