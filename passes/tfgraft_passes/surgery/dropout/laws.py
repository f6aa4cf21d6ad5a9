"""Names the law that a noisy function of one element follows."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal

import numpy as np

from tfgraft_passes.tensors import Array

GRID = (np.arange(1024) + 0.5) / 1024
_PROBES = np.array([[-1.7], [0.0], [0.6], [2.3]])
_EDGES = np.concatenate([[1e-12], GRID, [1 - 1e-12]])

# (x as a column, quantiles as a row) -> y
Noisy = Callable[[Array, Array], Array]
Kind = Literal["mean", "alpha", "scaled"]


@dataclass(frozen=True)
class Law:
    """At inference, y = weight * x. `keep` is the chance that an element survives."""

    form: str
    kind: Kind
    weight: float = 1.0
    keep: float | None = None
    is_silent: bool = False
    # A quantile of the noise at which a mask keeps its element, and the deviation of added noise.
    kept_at: float = 0.0
    spread: float = 0.0

    @property
    def is_mask(self) -> bool:
        return self.form not in ("added noise", "multiplied noise")


def normal_quantiles(quantiles: Array) -> Array:
    return np.asarray(np.vectorize(NormalDist().inv_cdf)(quantiles))


def _table(function: Noisy, quantiles: Array) -> Array:
    return np.broadcast_to(function(_PROBES, quantiles), (len(_PROBES), len(quantiles)))


def two_outcomes(function: Noisy) -> tuple[Array, Array, float] | None:
    """If the noise only chooses between two results: both at the probes, and the first one's exact chance."""
    table = _table(function, _EDGES)
    jumps = np.flatnonzero(np.any(table[:, 1:] != table[:, :-1], axis=0))
    if len(jumps) != 1 or not np.isfinite(table).all():
        return None
    low, high = _EDGES[jumps[0]], _EDGES[jumps[0] + 1]
    for _ in range(4):
        points = np.linspace(low, high, 65)
        index = np.argmax(np.any(_table(function, points) != table[:, :1], axis=0))
        low, high = points[index - 1], points[index]
    return table[:, 0], table[:, -1], float(high)


def law_of(function: Noisy, precision: float) -> Law | None:
    """None unless the function is training noise on x. `precision` is that of the graph's constants."""

    def close(a: Array | float, b: Array | float) -> bool:
        return bool(np.allclose(a, b, rtol=precision, atol=precision))

    x = _PROBES[:, 0]
    outcomes = two_outcomes(function)
    if outcomes is None:
        table = _table(function, GRID)
        if not np.isfinite(table).all() or not close(table.mean(axis=1), x):
            return None
        spread = table.std(axis=1)
        if close(spread, 0):
            return Law("dropout", "mean", keep=1.0, is_silent=True)
        return Law("added noise" if spread[1] > 0 else "multiplied noise", "mean", spread=float(spread[1]))
    kept, dropped, keep = outcomes
    if kept_at := float(np.ptp(kept) == 0):
        kept, dropped, keep = dropped, kept, 1 - keep
    slope, offset = (kept[3] - kept[1]) / x[3], kept[1]
    if np.ptp(dropped) != 0 or slope <= 0 or not close(kept, slope * x + offset):
        return None
    shown = round(keep, 6)
    if offset == dropped[0] == 0:
        if close(keep * slope, 1):
            return Law("dropout", "mean", keep=shown)
        return Law("unscaled dropout", "scaled", float(np.float32(keep * slope)), shown, kept_at=kept_at)
    # AlphaDropout keeps the mean and variance of a standard normal input, and not each element's mean.
    mean = keep * offset + (1 - keep) * dropped[0]
    variance = keep * (slope**2 + offset**2) + (1 - keep) * dropped[0] ** 2
    return Law("alpha dropout", "alpha", keep=shown) if close(mean, 0) and close(variance, 1) else None
