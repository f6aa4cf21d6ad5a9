"""Compares detections and top-k results as sets, where scores are too close to have one order."""

import itertools

import numpy as np

from tfgraft.judge.measures import errors, mismatch, ratios, scales, tolerances
from tfgraft.request.recipe import ATOL, RTOL
from tfgraft.runtimes.arrays import Array, Values, comparable
from tfgraft.runtimes.contrib_ops import DETECTION

RANKERS = ("TopK", "NonMaxSuppression", "CombinedNonMax", DETECTION)
_TIE = 2e-5  # between two scores, as a share of the largest; what rounding moves them by
_MOST_TIED = 2048  # rows in one tie that are searched for a match


def in_order_of(expected: Values, got: Values) -> Values:
    """`got`, with rows swapped within each run of tied scores. A row moves in all outputs together."""
    for scores in expected.values():
        is_ranked = scores.dtype.kind == "f" and scores.ndim and scores.size > 1
        if not (is_ranked and np.isfinite(scores).all() and (np.diff(scores) <= 0).all()):
            continue
        names = [name for name, x in expected.items() if x.shape[: scores.ndim] == scores.shape]
        if any(mismatch(got[name], expected[name]) for name in names):
            continue
        count, rest = scores.size, {name: expected[name].shape[scores.ndim :] for name in names}
        ours, theirs = ({x: side[x].reshape(count, *rest[x]) for x in names} for side in (expected, got))
        order = _order(scores, ours, theirs)
        got = got | {name: theirs[name][order].reshape(got[name].shape) for name in names}
    return got


def _order(scores: Array, ours: Values, theirs: Values) -> Array:
    ours, theirs = ({x: comparable(y) for x, y in side.items()} for side in (ours, theirs))
    allowed = {name: tolerances(value, RTOL, ATOL) for name, value in ours.items()}

    def fits(rows: Array, others: Array) -> Array:
        found = (ratios(errors(theirs[x][others], ours[x][rows]), allowed[x][rows]) <= 1 for x in ours)
        return np.asarray(np.all([x.reshape(len(rows), -1).all(axis=1) for x in found], axis=0))

    order = np.arange(scores.size)
    is_wrong = ~fits(order, order)
    is_start = -np.diff(scores, prepend=np.inf) > _TIE * scales(scores)
    for start, end in itertools.pairwise([*np.flatnonzero(is_start), scores.size]):
        rows = left = start + np.flatnonzero(is_wrong[start:end])
        for row in rows if 1 < len(rows) <= _MOST_TIED else ():
            pick = int(fits(np.full(len(left), row), left).argmax())
            order[row], left = left[pick], np.delete(left, pick)
    return order
