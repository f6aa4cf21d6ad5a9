"""What a tensor held on the calibration data, and the 8-bit grid that suits it."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from tfgraft_passes.tensors import Array

_STEPS = 255
_DRAWN = 2048  # values kept from each run, to weigh clipping against rounding
_CLIPS = np.geomspace(1, 1 / 16, 17)  # shares of the whole range to try
# Rounding errors average out in the next layer. Clipping always pulls one way, and at the values that matter.
_COST_OF_CLIPPING = 4


class Grid(NamedTuple):
    """A value is `scale * (whole number - zero)`."""

    scale: np.float32
    zero: np.uint8 | np.int8


def grid_over(low: float, high: float, is_symmetric: bool) -> Grid:
    low, high = min(low, 0), max(high, 0)
    span = 2 * max(-low, high) * _STEPS / (_STEPS - 1) if is_symmetric else high - low
    scale = np.float32(span / _STEPS) or np.float32(1)
    return Grid(scale, np.int8(0) if is_symmetric else np.uint8(round(-low / float(scale))))


class Seen:
    """The extremes and moments of each channel, which is an index along `axis`."""

    def __init__(self, axis: int) -> None:
        self._axis, self._count = axis, 0
        self.low, self.high = np.full(1, np.inf), np.full(1, -np.inf)
        self._sums = self._squares = np.zeros(1)
        self._drawn: list[Array] = []
        self._random = np.random.default_rng(0)
        self.grid = cache(self._grid)

    def add(self, value: Array, with_moments: bool = True) -> None:
        if not value.size:
            return
        axis = self._axis % value.ndim if value.ndim > 1 else 0
        rows = value.reshape(math.prod(value.shape[:axis]), *value.shape[axis : axis + 1] or [1], -1)
        if self._count and rows.shape[1] != len(self.low):  # an axis whose length changes holds no channels
            self.low, self.high = self.low.min(keepdims=True), self.high.max(keepdims=True)
            self._sums, self._squares = self._sums.mean(keepdims=True), self._squares.mean(keepdims=True)
            rows = rows.reshape(1, 1, -1)
        self.low, self.high = np.minimum(self.low, rows.min((0, 2))), np.maximum(self.high, rows.max((0, 2)))
        if with_moments or not self._count:
            self._sums = self._sums + np.einsum("ijk->j", rows)
            self._squares = self._squares + np.einsum("ijk,ijk->j", rows, rows)
            self._count += len(rows) * rows.shape[2]
        self._drawn.append(value.ravel()[self._random.integers(0, value.size, _DRAWN)])

    @property
    def is_usable(self) -> bool:
        return self._count > 0 and bool(np.isfinite(self._squares + self.high - self.low).all())

    @property
    def mean(self) -> Array:
        return self._sums / self._count

    @property
    def power(self) -> Array:
        """The mean square."""
        return self._squares / self._count

    @property
    def variance(self) -> Array:
        # The bound takes out the rounding of the sums, which would make a constant channel seem to vary.
        return np.asarray(np.clip(self.power - self.mean**2, 0, (self.high - self.low) ** 2 / 4))

    @property
    def peak(self) -> Array:
        return np.asarray(np.maximum(-self.low, self.high))

    def grid_after(self, gains: Array, is_symmetric: bool) -> Grid:
        """For the tensor with each channel multiplied by its gain."""
        return grid_over(float((self.low * gains).min()), float((self.high * gains).max()), is_symmetric)

    def _grid(self, is_symmetric: bool, clips: bool) -> Grid:
        """With `clips`, the range that loses least, where rare large values are given up for finer steps."""
        low, high = float(self.low.min()), float(self.high.max())
        sizes, peak = np.abs(np.concatenate(self._drawn)), max(-low, high)
        large, live = sizes[sizes > peak * _CLIPS[-1]].astype(float), np.count_nonzero(sizes)

        def grid_at(share: float) -> Grid:
            return grid_over(max(low, -peak * share), min(high, peak * share), is_symmetric)

        def loss(share: float) -> float:
            clipped = np.square(large[large > peak * share] - peak * share).sum()
            return float(_COST_OF_CLIPPING * clipped + rounding_noise(grid_at(share).scale) * live)

        return grid_at(min(_CLIPS, key=loss) if clips else 1)


def rounding_noise(step: Array | np.floating) -> Array:
    """The variance that rounding to multiples of `step` adds."""
    return np.asarray(np.square(step, dtype=float) / 12)
