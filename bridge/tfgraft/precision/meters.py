"""Measures that look at each class and each column, so that the large ones cannot hide the small."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from tfgraft.judge.measures import are_probabilities
from tfgraft.runtimes.arrays import Array, comparable

# Two classes are nearly tied if the reference's odds between them are within 60 to 40.
_TIE_IN_LOGITS = float(np.log(60 / 40))
_TIE_IN_LEADS = 0.2  # and within this share of the winner's usual lead over the average class
_FAINTEST = 1e-12  # probabilities below this all mean "no"
_STRAY_SHARE = 1e-5  # of all decisions; so few wrong ones, or a single one, say nothing about a class
MANY_COLUMNS = 32  # more make one vector, such as an embedding, rather than separate quantities
# The least that a column's deviation counts as.
_OF_ITS_SIZE, _OF_ITS_SIZE_IF_GENERATED, _OF_THE_USUAL_COLUMN, _OF_A_PROBABILITY = 0.01, 0.5, 0.1, 0.05


def table_of(values: Sequence[Array], most: int = 2**22) -> Array:
    """Rows of all the values, thinned to about `most` numbers. A last axis that varies holds no columns."""
    widths = {value.shape[-1] if value.ndim > 1 else 1 for value in values if value.size}
    width = widths.pop() if len(widths) == 1 else 1
    step = 1 + sum(value.size for value in values) // most
    tables = [comparable(x).reshape(-1, width) for x in values]
    return np.concatenate([x[index % step :: step] for index, x in enumerate(tables)])


def deviations(table: Array, is_generated: bool) -> Array:
    """How much each column varies, which is what its errors are held against."""
    known = np.ma.masked_invalid(np.abs(table) if table.dtype.kind == "c" else table.astype(float))
    spread, size = known.std(0).filled(0), np.sqrt(np.square(known).mean(0).filled(0))
    # Random inputs all look alike to a trained model, so its outputs vary less than on real ones.
    spread = np.maximum(spread, size * (_OF_ITS_SIZE_IF_GENERATED if is_generated else _OF_ITS_SIZE))
    usual = float(np.median(spread[spread > 0])) if spread.any() else 1.0
    least = _OF_THE_USUAL_COLUMN * usual if table.shape[1] > MANY_COLUMNS else 0.0
    if known.count() and known.min() >= 0 and 0.5 < known.max() <= 1:
        least = max(least, _OF_A_PROBABILITY)
    return np.maximum(np.where(spread > 0, spread, usual), least)


class Columns:
    """Each column's root mean square error, as a share of its deviation."""

    def __init__(self, units: Array) -> None:
        self._units, self._squares, self._rows = units, np.zeros(len(units)), 0

    def add(self, got: Array, want: Array) -> None:
        with np.errstate(all="ignore"):
            error = np.where(np.isfinite(want), np.abs(got - want), 0).reshape(-1, len(self._units))
            self._squares += np.einsum("ij,ij->j", error, error, dtype=float)
        self._rows += len(error)

    @property
    def _errors(self) -> Array:
        return np.asarray(
            np.nan_to_num(np.sqrt(self._squares / max(self._rows, 1)) / self._units, nan=np.inf)
        )

    @property
    def measures(self) -> dict[str, float]:
        return {"column_error": float(self._errors.max()), "mean_column_error": float(self._errors.mean())}

    @property
    def culprits(self) -> dict[str, str]:
        return {"column_error": f"column {self._errors.argmax()}"} if len(self._units) > 1 else {}


class Ties:
    """Knows when the reference itself hardly prefers its class to another."""

    def __init__(self, table: Array) -> None:
        self._takes_log = are_probabilities(table)
        logits = self._logits(table)
        with np.errstate(invalid="ignore"):
            lead = float(np.median(np.nan_to_num(logits.max(-1) - logits.mean(-1), nan=np.inf)))
        self._width = min(_TIE_IN_LOGITS, _TIE_IN_LEADS * lead)

    def _logits(self, scores: Array) -> Array:
        return np.log(np.maximum(scores, _FAINTEST)) if self._takes_log else scores

    def settled(self, chosen: Array, scores: Array) -> Array:
        """`chosen`, with the reference's class wherever the two are nearly tied."""
        best, chosen = scores.argmax(-1), chosen.copy()
        differ = (chosen != best) & (chosen >= 0) & (chosen < scores.shape[-1])
        logits = self._logits(scores[differ])
        gaps = logits.max(-1, initial=-np.inf) - logits[np.arange(len(logits)), chosen[differ]]
        chosen[differ] = np.where(gaps <= self._width, best[differ], chosen[differ])
        return chosen


class Classes:
    """Agreement on decisions, in all and for the class that fares worst."""

    def __init__(self, key: str) -> None:
        self._key = key
        self._hits: Counter[object] = Counter()
        self._misses: Counter[object] = Counter()

    def add(self, got: Array, want: Array) -> None:
        same = got == want
        self.count(want[same], np.concatenate([want[~same], got[~same]]))

    def count(self, hits: Array, misses: Array) -> None:
        """A wrong decision is a miss for both of its classes."""
        for counter, found in ((self._hits, hits), (self._misses, misses)):
            names, counts = np.unique(found, return_counts=True)
            counter.update(dict(zip(names.tolist(), counts.tolist(), strict=True)))

    @property
    def _worst(self) -> tuple[float, object]:
        stray = 1 + _STRAY_SHARE * self._hits.total()
        overlaps = [(self._hits[x] / (self._hits[x] + n), x) for x, n in self._misses.items() if n > stray]
        return min(overlaps, key=lambda pair: pair[0], default=(1.0, None))

    @property
    def measures(self) -> dict[str, float]:
        hits, misses = self._hits.total(), self._misses.total() / 2
        return {self._key: hits / (hits + misses) if misses else 1.0, "class_iou": self._worst[0]}

    @property
    def culprits(self) -> dict[str, str]:
        return {"class_iou": f"class {self._worst[1]!r}"}
