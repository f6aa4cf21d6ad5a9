"""How far apart two sides are, gathered over samples in bounded memory."""

import heapq
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfgraft.judge.accuracy import Accuracy
from tfgraft.request.recipe import ATOL, RTOL, Threshold
from tfgraft.results import OutputCheck
from tfgraft.runtimes.arrays import Array, comparable, is_half, is_inexact

# Bins of log10(error / largest value); the first also counts exact matches.
HISTOGRAM_EDGES = np.arange(-9, 1.5, 0.5)
_WORST_KEPT = 3
_AT_MOST = {"max_abs"}
# A few samples show less than a column's true size, so it is taken as this many times what they show.
_COLUMN_ROOM = 10
# Runtimes compute sigmoids and the like to a fixed number of decimals, so no column counts as smaller than this.
_LEAST_SCALE = 0.1
# Models rule out a choice by moving its score by 10,000 or more. The other scores are _FAR_FROM_MASK times smaller.
_MASK, _FAR_FROM_MASK = 9000, 100


def scale_of(want: Array) -> float:
    return float(np.abs(want).max(initial=0, where=np.isfinite(want)))


def unmasked(want: Array) -> Array:
    """With 0 for the scores that a mask rules out, which say nothing of how large the others are."""
    if want.dtype.kind != "f" or scale_of(want) < _MASK:
        return want
    is_masked = np.abs(want) >= _MASK
    rest = np.where(is_masked, 0, want)
    return rest if _LEAST_SCALE <= scale_of(rest) < np.abs(want[is_masked]).min() / _FAR_FROM_MASK else want


def _unmasked_with_scale(want: Array) -> tuple[Array, float]:
    """Nearly every tensor is too small to hold a mask, and is read only once."""
    if (scale := scale_of(want)) >= _MASK:
        scale = scale_of(want := unmasked(want))
    return want, scale


def errors(got: Array, want: Array) -> Array:
    """Absolute errors. NaN and infinity match only themselves, and so do integers and text."""
    if not is_inexact(want):
        return np.where(got == want, 0.0, np.inf)
    with np.errstate(all="ignore"):
        difference = np.abs(got - want)
    if np.isfinite(difference).all():
        return np.asarray(difference)
    same = (got == want) | (np.isnan(got) & np.isnan(want))
    return np.where(same, 0.0, np.nan_to_num(difference, nan=np.inf, posinf=np.inf))


def column_sizes(value: Array) -> Array | None:
    """The largest value at each index of the last axis: as it is, and as a share of the tensor's."""
    if value.dtype.kind != "f" or is_half(value) or not value.ndim:
        return None
    value, scale = _unmasked_with_scale(value)
    if not scale:
        return None
    rows = value.reshape(-1, value.shape[-1])
    sizes = np.abs(rows).max(axis=0, initial=0, where=np.isfinite(rows))
    return np.stack([sizes, sizes / scale])


def scales(want: Array, columns: Array | None = None) -> Array:
    """What `atol` is a share of: the tensor's largest value, or less in a column that is always small.

    `columns` holds the most that `column_sizes` has been. A column of zeros has no size of its own.
    """
    _, scale = _unmasked_with_scale(want)
    if columns is None or not want.ndim or columns.shape != (2, want.shape[-1]):
        return np.asarray(scale)
    sizes = np.minimum(columns[0], columns[1] * scale, dtype=float)
    return np.where(sizes > 0, np.clip(_COLUMN_ROOM * sizes, _LEAST_SCALE * min(scale, 1), scale), scale)


def tolerances(want: Array, rtol: float, atol: float, columns: Array | None = None) -> Array:
    """An element may differ by `rtol` of itself plus `atol` of its scale."""
    if not is_inexact(want):
        return np.zeros(want.shape)
    return np.asarray(rtol * np.nan_to_num(np.abs(want), nan=0, posinf=0) + atol * scales(want, columns))


def ratios(error: Array, allowed: Array) -> Array:
    with np.errstate(all="ignore"):
        return np.where(error == 0, 0.0, error / allowed)


def _dot(a: Array, b: Array) -> float:
    """The real part, for float64 or complex128. `np.dot` would keep BLAS threads spinning."""
    return float(np.einsum("i,i", a.view("f8"), b.view("f8")))


def mismatch(got: Array, want: Array) -> str | None:
    if got.shape != want.shape:
        return f"shape {list(got.shape)}, expected {list(want.shape)}"
    if got.dtype != want.dtype and not (got.dtype.kind in "OSU" and want.dtype.kind in "OSU"):
        return f"dtype {got.dtype}, expected {want.dtype}"
    return None


class Tally:
    """One output's measures. Which ones apply follows from its shape and dtype."""

    def __init__(
        self, name: str, rtol: float = RTOL, atol: float = ATOL, threshold: Threshold | None = None
    ) -> None:
        self.name, self.threshold = name, threshold or Threshold()
        self.rtol = rtol if self.threshold.rtol is None else self.threshold.rtol
        self.atol = atol if self.threshold.atol is None else self.threshold.atol
        self.worst = self.needed_atol = 0.0
        self.problem: str | None = None
        self.histogram = np.zeros(len(HISTOGRAM_EDGES) - 1, int)
        self._worst_rows: list[tuple[float, str]] = []
        self._extremes: dict[str, float] = {}
        self._shares: dict[str, tuple[int, int]] = {}
        self._accuracy: Accuracy | None = None
        # Boxes, features and pixels also have a largest column, which means nothing.
        self._may_be_classes = True

    def add(
        self,
        got: Array,
        want: Array,
        names: Sequence[str] = ("sample",),
        labels: Array | None = None,
        slack: Array | float = 0.0,
        columns: Array | None = None,
        raw: Array | None = None,
        is_measured: bool = True,
    ) -> float:
        """Returns the worst error as a multiple of its tolerance, to which `slack` is added.

        Where an excuse changed what is wanted, the measures are still taken against the `raw` answer.
        A sample that is not `is_measured` enters them only if it fails.
        """
        if problem := mismatch(got, want):
            self.problem, self.worst = self.problem or f"{problem} on {names[0]}", math.inf
            return math.inf
        is_quantised = want.dtype.name in ("int8", "uint8", "int16")
        got, want = comparable(got), comparable(want)
        error = errors(got, want)
        ratio = ratios(error, tolerances(want, self.rtol, self.atol, columns) + slack)
        worst = float(ratio.max(initial=0))
        if not is_measured and worst <= 1:
            return worst
        self.worst = max(self.worst, worst)
        by_row = want.ndim > 0 and len(want) == len(names) and want.size > 0
        rows = (
            zip(ratio.reshape(len(names), -1).max(axis=1), names, strict=True)
            if by_row
            else [(worst, names[0])]
        )
        wrong = [(float(ratio), name) for ratio, name in rows if ratio]
        self._worst_rows = heapq.nlargest(_WORST_KEPT, self._worst_rows + wrong)
        if want.size and is_inexact(want):
            beyond_rtol = ratios(np.maximum(error - tolerances(want, self.rtol, 0), 0), scales(want, columns))
            self.needed_atol = max(self.needed_atol, float(beyond_rtol.max()))
        if raw is not None and raw.shape == want.shape:
            error = errors(got, want := comparable(raw))
        if want.size and is_inexact(want):
            self._add_floats(got, want, error)
        elif want.size:
            self._share("pixel_agreement" if want.ndim >= 3 else "agreement", got == want)
            if is_quantised:
                self._add_steps(got, want)
        if want.size and want.dtype.kind in "fiu":
            self._add_classes(got, want, labels)
        return worst

    def _add_floats(self, got: Array, want: Array, error: Array) -> None:
        scale, largest = scale_of(want) or 1e-30, float(error.max())
        self._extreme("max_abs", largest, max)
        self._extreme("max_rel", largest / scale, max)
        with np.errstate(all="ignore"):
            logs = np.clip(np.log10(error.ravel()[:: 1 + error.size // 2**16] / scale), -9, 1)
        self.histogram += np.histogram(logs, HISTOGRAM_EDGES)[0]
        finite = np.isfinite(want) & np.isfinite(got)
        a, b = (np.where(finite, side, 0).ravel().astype(np.result_type(side, "f8")) for side in (got, want))
        norms = math.sqrt(_dot(a, a)) * math.sqrt(_dot(b, b))
        self._extreme("cosine", _dot(a, b) / norms if norms else float(largest == 0), min)
        if is_image(want):
            squared = float(np.mean(np.abs(a - b) ** 2))
            peak = float(np.ptp(b.real)) or scale
            self._extreme("psnr", 10 * math.log10(peak**2 / squared) if squared else math.inf, min)

    def _add_steps(self, got: Array, want: Array) -> None:
        """Small integers mostly stand for real numbers, so it matters by how much they differ."""
        if steps := int(np.abs(got.astype("i4") - want).max()):
            self._extreme("max_abs", steps, max)
            self._may_be_classes &= want.ndim < 4 or want.shape[-1] == 1
        if want.ndim == 2 and want.shape[1] > 1:
            self._share("same_best", np.take_along_axis(got, want.argmax(1)[:, None], 1)[:, 0] == got.max(1))

    def _add_classes(self, got: Array, want: Array, labels: Array | None) -> None:
        classes = None
        if want.dtype.kind == "f" and want.ndim >= 2 and want.shape[-1] > 1:
            self._may_be_classes &= are_probabilities(want)
            if want.ndim == 4 and want.shape[1] * want.shape[2] > 1:
                self._share("pixel_agreement", got.argmax(-1) == want.argmax(-1))
            else:
                self._share("top1", got.argmax(-1) == want.argmax(-1))
                if want.shape[-1] > 5:
                    chosen = np.take_along_axis(got, want.argmax(-1)[..., None], -1)
                    self._share("top5", (got > chosen).sum(-1) < 5)
            got, want, classes = got.argmax(-1), want.argmax(-1), want.shape[-1]
        elif want.dtype.kind == "f":
            got, want, classes = got > 0.5, want > 0.5, 2
        if labels is not None:
            self._accuracy = self._accuracy or Accuracy(classes)
            self._accuracy.add(got, want, labels)

    def _extreme(self, key: str, value: float, pick: Any) -> None:
        self._extremes[key] = pick(self._extremes.get(key, value), value)

    def _share(self, key: str, hits: Array) -> None:
        before, total = self._shares.get(key, (0, 0))
        self._shares[key] = before + int(np.sum(hits)), total + np.size(hits)

    @property
    def measures(self) -> dict[str, float]:
        shares = {key: hits / total for key, (hits, total) in self._shares.items()}
        return self._extremes | shares | (self._accuracy.result()[0] if self._accuracy else {})

    @property
    def notes(self) -> list[str]:
        reason = self._accuracy and self._accuracy.result()[1]
        return [f"{self.name} gets no accuracy: {reason}"] if reason else []

    def shortfalls(self) -> list[str]:
        """The conditions of the threshold that are not met, in words."""
        found, measures = [], self.measures
        for key, bound in self.threshold.model_dump(exclude_none=True, exclude={"rtol", "atol"}).items():
            value = measures.get(key, measures.get("agreement") if key == "top1" else None)
            if value is None:
                found.append(f"{key} does not apply to this output")
            elif not (value <= bound if key in _AT_MOST else value >= bound):
                found.append(f"{key} is {value:.6g}, and the threshold is {bound:g}")
        return found

    @property
    def judges_elements(self) -> bool:
        given = set(self.threshold.model_dump(exclude_none=True))
        return not given or bool(given & {"rtol", "atol"})

    def result(self, internal: bool = False) -> OutputCheck:
        problem = self.problem or "; ".join(self.shortfalls()) or None
        passed = problem is None and (self.worst <= 1 or not self.judges_elements)
        names = tuple(name for _, name in self._worst_rows)
        found = self.worst, self.needed_atol, self.measures
        return OutputCheck(self.name, passed, *found, names, problem, internal, self._unfitting())

    def _unfitting(self) -> tuple[str, ...]:
        """Measures of classes, where neither values, name, labels nor a threshold say that it holds any."""
        has_accuracy = "accuracy_reference" in self.measures
        if self._may_be_classes or has_accuracy or "logit" in self.name.lower():
            return ()
        return tuple(key for key in self._shares if getattr(self.threshold, key, None) is None)


def is_image(value: Array) -> bool:
    return value.ndim == 4 and value.shape[-1] in (1, 3, 4) and min(value.shape[1:3]) >= 4


def are_probabilities(table: Array) -> bool:
    return table.shape[-1] > 1 and bool(table.min() >= 0) and np.allclose(table.sum(-1), 1, atol=1e-2)
