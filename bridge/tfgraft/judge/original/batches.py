"""Runs a graph that only takes its training batch size on any number of rows."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from tfgraft.plan import Plan
from tfgraft.runtimes.arrays import Array, Values
from tfgraft_passes.claims import BatchSize


@dataclass(frozen=True)
class BakedBatch:
    """The original graph always gets a full batch, so its constants stay as they were stored."""

    size: int = 0
    inputs: tuple[str, ...] = ()
    axes: Mapping[str, int | None] = field(default_factory=dict)
    _shared: list[tuple[Values, Values]] = field(default_factory=list)

    @classmethod
    def of(cls, plan: Plan) -> "BakedBatch":
        return next((cls(x.size, x.inputs, x.axes) for x in plan.claims(BatchSize).values()), cls())

    def fill(self, feeds: Mapping[str, Array], start: int = 0) -> Values:
        """A full batch from row `start` on. Other values fill it, so that any mixing of rows shows."""
        rows = np.arange(start, start + self.size)
        filled = {name: np.take(feeds[name], rows, axis=0, mode="clip") for name in self.inputs}
        for name, value in filled.items():
            if value.dtype.kind == "f":
                value[(rows < 0) | (rows >= len(feeds[name]))] *= 0.5
        return {**feeds, **filled}

    def run(self, run: Callable[[Mapping[str, Array]], Values], feeds: Mapping[str, Array]) -> Values:
        if not self.size:
            return run(feeds)
        count = len(feeds[self.inputs[0]])
        shift = int(
            count % self.size > 0
        )  # where there is room, so that a row's place must not matter either
        parts = [run(self.fill(feeds, start)) for start in range(-shift, count, self.size)]
        return {name: self._joined(name, [part[name] for part in parts], count, shift) for name in parts[0]}

    def share(self, run: Callable[[Mapping[str, Array]], Values], samples: list[Values]) -> None:
        """Answer several samples of one size from one full batch, for `recall` to hand out."""
        if not samples or set(samples[0]) != set(self.inputs):
            return
        count = len(samples[0][self.inputs[0]])
        if count * len(samples) <= self.size:
            joined = {name: np.concatenate([sample[name] for sample in samples]) for name in self.inputs}
            answers = run(self.fill(joined))
            for index, feeds in enumerate(samples):
                own = {
                    name: self._joined(name, [value], count, index * count) for name, value in answers.items()
                }
                self._shared.append((feeds, own))

    def recall(self, feeds: Mapping[str, Array]) -> Values | None:
        known = (own for fed, own in self._shared if all(np.array_equal(fed[x], feeds[x]) for x in fed))
        return next(known, None)

    def _joined(self, name: str, parts: list[Array], count: int, start: int = 0) -> Array:
        """`count` samples' rows, along the axis that has the batch's size or a multiple of it."""
        shape = parts[0].shape
        if (claimed := self.axes.get(name, -1)) is None and self.size == 1:
            return np.stack(parts)
        axes = [claimed] if claimed is not None and 0 <= claimed < len(shape) else []
        axes = axes or [
            axis for axis, dim in enumerate(shape[: 2 if len(shape) > 2 else 1]) if dim == self.size
        ]
        axes = axes or [axis for axis, dim in enumerate(shape[:1]) if dim % self.size == 0]
        if not axes:
            return parts[0]
        each = shape[axes[0]] // self.size
        rows = np.arange(start * each, (start + count) * each)
        return np.take(np.concatenate(parts, axes[0]), rows, axes[0])
