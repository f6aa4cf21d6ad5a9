"""Compares detections and top-k results by matching their rows, since rounding changes their order and number."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tfgraft.precision.meters import Classes, Columns, deviations
from tfgraft.runtimes.arrays import Array, Values

_SAME_BOX = 0.5  # the overlap at which two boxes are of one object
_NEAR_THE_CUT = 0.1  # of the highest score; a row that close to the lowest may come or go
_SCORE_UNIT = 1 / 3  # of the highest score, as the scores that are kept vary little


@dataclass(frozen=True)
class Listing:
    """Outputs that list things, a row for each. Side by side they make a table for each image."""

    names: tuple[str, ...]
    rank: int  # of the leading axes: (rows,) or (images, rows)
    # Outputs that say how many rows are in use.
    counts: tuple[str, ...]
    score: int
    box: int | None
    labels: Array
    units: Array
    lowest: float
    highest: float

    def tables(self, values: Values) -> Iterator[tuple[Array, bool]]:
        """For each image, its rows without padding, and whether all its places were taken."""
        for table in _tables(values, self.names, self.rank):
            used = table[table[:, self.score] != 0]
            yield used, self.rank == 2 and len(used) == len(table)


def _tables(values: Values, names: Sequence[str], rank: int) -> Array:
    """[images, rows, columns]"""
    shapes = [(*(1, *values[x].shape[:rank])[-2:], int(np.prod(values[x].shape[rank:]))) for x in names]
    return np.concatenate(
        [values[x].reshape(y).astype(float) for x, y in zip(names, shapes, strict=True)], -1
    )


def find_listing(answers: Sequence[Values]) -> Listing | None:
    """The shortest list with scores: fractions that fall from row to row, or a varying number beside boxes."""
    numeric = [name for name, value in answers[0].items() if value.dtype.kind in "fiu"]
    leads = [(x, rank) for x in numeric for rank in (2, 1) if rank <= answers[0][x].ndim <= rank + 1]
    found = []
    for lead, rank in leads:
        names = tuple(x for x in numeric if all(y[x].shape[:rank] == y[lead].shape[:rank] for y in answers))
        fits = all(len({y[x].shape[rank:] for y in answers}) == 1 for x in names)
        if fits and (listing := _listing(answers, names, rank)):
            found.append((max(y[lead].shape[rank - 1] for y in answers), listing))
    return min(found, key=lambda pair: pair[0])[1] if found else None


def _listing(answers: Sequence[Values], names: tuple[str, ...], rank: int) -> Listing | None:
    tables = [table for values in answers for table in _tables(values, names, rank)]
    rows = np.concatenate(tables)
    if not rows.size or not np.isfinite(rows).all():
        return None
    is_whole = (rows == rows.round()).all(0)
    steps = np.concatenate([np.diff(table, axis=0) for table in tables])
    falls = (steps <= 0).all(0) & (steps < 0).any(0)
    is_share = (rows.min(0) >= 0) & (rows.max(0) <= 1) & (len({len(table) for table in tables}) > 1)
    widths = [int(np.prod(answers[0][name].shape[rank:])) for name in names]
    box = _box_column(rows, widths)
    in_box = np.isin(np.arange(rows.shape[1]), () if box is None else range(box, box + 4))
    likelihood = (2 * falls + is_share) * ~is_whole * ~in_box
    if not likelihood.any() or (box is None and not (falls & ~is_whole).any()):
        return None
    score = int(likelihood.argmax())
    rows = rows[rows[:, score] != 0]
    units, highest = deviations(rows, False), float(np.abs(rows[:, score]).max())
    units[score] = max(units[score], _SCORE_UNIT * highest)
    counts = tuple(
        name
        for name in answers[0].keys() - set(names)
        if all(
            x[name].ravel().tolist() == np.count_nonzero(_tables(x, names, rank)[..., score], -1).tolist()
            for x in answers
        )
    )
    labels = is_whole & ~in_box
    return Listing(names, rank, counts, score, box, labels, units, float(rows[:, score].min()), highest)


def _box_column(rows: Array, widths: Sequence[int]) -> int | None:
    """The first of four columns of one output that hold two corners, the low one first."""
    for width, end in sorted(zip(widths, np.cumsum(widths).tolist(), strict=True)):
        for start in range(end - width, end - 3):
            sides = rows[:, start + 2 : start + 4] - rows[:, start : start + 2]
            if (sides >= 0).all() and sides.any(0).all() and np.ptp(rows[:, start : start + 4], axis=0).all():
                return start
    return None


def _overlaps(first: Array, second: Array) -> Array:
    """Intersection over union, for each pair of boxes."""
    a, b = first[:, None], second[None]
    common = np.prod(
        np.maximum(np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2]), 0), -1
    )
    union = np.prod(a[..., 2:] - a[..., :2], -1) + np.prod(b[..., 2:] - b[..., :2], -1) - common
    return np.asarray(np.divide(common, union, out=(a == b).all(-1) * 1.0, where=union > 0))


class Detections:
    """Rows match if they have the same labels and their boxes overlap; with no boxes, if they are close."""

    def __init__(self, listing: Listing) -> None:
        self._listing, self._overlaps = listing, list[float]()
        self._columns = Columns(listing.units[~listing.labels])
        self._classes, self._matched, self._missed = Classes(""), 0, 0

    def add(self, got: Values, want: Values) -> str | None:
        """Returns what is wrong with `got`, if it is no such list."""
        listing, rank = self._listing, self._listing.rank
        forms = [
            [(x[y].dtype, x[y].shape[: rank - 1], x[y].shape[rank:]) for y in listing.names]
            for x in (got, want)
        ]
        if forms[0] != forms[1] or len({got[name].shape[:rank] for name in listing.names}) > 1:
            return "its lists have other shapes or dtypes than the reference's"
        if not all(np.isfinite(got[name]).all() for name in listing.names):
            return "its lists hold NaN or infinity"
        ours = list(listing.tables(got))
        for name in listing.counts:
            self._missed += got[name].ravel().tolist() != [len(rows) for rows, _ in ours]
        for (theirs, _), (rows, is_full) in zip(ours, listing.tables(want), strict=True):
            self._add_image(theirs, rows, is_full)
        return None

    def _likeness(self, got: Array, want: Array) -> Array:
        listing, box = self._listing, self._listing.box
        if box is None:
            apart = np.abs(want[:, None] - got[None]) / listing.units
            likeness = 1 - apart[..., ~listing.labels].max(-1)
        else:
            likeness = _overlaps(want[:, box : box + 4], got[:, box : box + 4])
        return np.asarray(likeness * (want[:, None, listing.labels] == got[None, :, listing.labels]).all(-1))

    def _add_image(self, got: Array, want: Array, is_full: bool) -> None:
        listing, pairs = self._listing, dict[int, int]()
        likeness = self._likeness(got, want)
        rows, others = np.nonzero(likeness >= _SAME_BOX)
        for index in np.argsort(-likeness[rows, others], kind="stable"):
            if rows[index] not in pairs and others[index] not in pairs.values():
                pairs[rows[index]] = others[index]
        ours, theirs = want[list(pairs)], got[list(pairs.values())]
        self._overlaps += likeness[list(pairs), list(pairs.values())].tolist()
        self._columns.add(theirs[:, ~listing.labels], ours[:, ~listing.labels])
        scores = want[:, listing.score]
        bar = (scores.min() if is_full and len(want) else listing.lowest) + _NEAR_THE_CUT * listing.highest
        if is_full and len(want):  # the best row of a full list is never near the cut
            bar = min(bar, scores.max())
        left = np.concatenate([np.delete(want, list(pairs), 0), np.delete(got, list(pairs.values()), 0)])
        left = left[left[:, listing.score] >= bar]
        self._matched, self._missed = self._matched + len(pairs), self._missed + len(left)
        if listing.labels.any():
            column = int(listing.labels.argmax())
            self._classes.count(ours[:, column].astype(int), left[:, column].astype(int))

    @property
    def measures(self) -> dict[str, float]:
        found = {"matched": self._matched / (self._matched + self._missed) if self._missed else 1.0}
        if self._listing.box is not None:
            found["box_iou"] = float(np.mean(self._overlaps or [1]))
            found["class_iou"] = self._classes.measures["class_iou"]
        return found | self._columns.measures

    @property
    def culprits(self) -> dict[str, str]:
        return self._classes.culprits
