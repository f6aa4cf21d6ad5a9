"""Judges a model that computes in integers, layer by layer and in steps of each layer's grid.

Two right runtimes round a few sums to neighbouring integers, and each layer spreads that further, so their outputs
differ by more than a fault might. Here every operator of the reference gets the file's own integers as its inputs,
and nothing is carried along.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tfgraft.graph import kinds
from tfgraft.judge.localise import Pair, layer_of, pair_up
from tfgraft.judge.measures import mismatch
from tfgraft.judge.reference import Reference
from tfgraft.results import Divergence
from tfgraft.runtimes.arrays import Array, Values
from tfgraft.runtimes.runner import Traced
from tfgraft.samples.sample import Sample

# A layer's sum is exact, so only one that lies next to a half may round the other way. Other ops meet true ties.
_MOST_ROUNDED_OTHERWISE = 0.25
# What an op may differ by that rounds many times within, or reads a table of 16-bit values, as a share of its range.
_INNER_ROUNDING, _TABLE_ROUNDING = 1 / 32, 1 / 1024
_ROUNDS_WITHIN = ("While", "If", "UnidirectionalSequence", "BidirectionalSequence")
# A runtime's fused kernels may move the outputs this many times as far as one step does in the reference.
_MARGIN, _TRIALS = 2, 16
_OFF_GRID = 0.01  # in steps
_NEAR = 0.25  # of a tensor's spread: the mean distance at which one with no name can still be its counterpart


class Layers(NamedTuple):
    """The reference's `outputs` from the file's integers, and what is wrong with the first that is not right."""

    outputs: Values
    compared: int
    problem: str | None = None
    divergence: Divergence | None = None


def _holding(row: Traced, whole: Array, dtype: np.dtype[Any]) -> Traced | None:
    levels = np.iinfo(dtype)
    fits = levels.min <= whole.min(initial=0) and whole.max(initial=0) <= levels.max
    return row._replace(value=whole.astype(dtype)) if fits else None


def _as_integers(row: Traced, dtype: np.dtype[Any], scale: float, zero: int) -> Traced | None:
    """A file may hold int8 as uint8, 128 higher, or as int32 steps from zero. OpenVINO keeps the real numbers."""
    value = row.value
    if row.op == "FakeQuantize":
        whole = np.rint(value / scale)
        is_on_grid = np.abs(value / scale - whole).max(initial=0) < _OFF_GRID
        return _holding(row, np.asarray(whole + zero), dtype) if is_on_grid else None
    if value.dtype == np.int32 and dtype.itemsize < 4 and row.op == "Cast":
        return _holding(row, np.asarray(value + zero), dtype)
    if value.dtype == np.uint8 and dtype == np.int8:
        return row._replace(value=np.asarray(value ^ 128).view(dtype))
    return row if value.dtype == dtype else None


def _counterpart(row: Traced, candidates: list[Traced], grid: tuple[float, int]) -> Pair:
    """The tensor of the same name, or else the nearest."""
    candidates = [x for x in candidates if x.value.size == row.value.size]
    candidates = [x for x in candidates if row.tensor == (x.tensor_origin or x.tensor)] or candidates
    return pair_up([row], list(filter(None, (_as_integers(x, row.value.dtype, *grid) for x in candidates))))[
        0
    ]


def _is_near(pair: Pair) -> bool:
    want = pair.ours.value.astype("f4")
    return pair.view is not None and bool(
        pair.is_named or np.abs(want - pair.view).mean() <= 1 + _NEAR * want.std()
    )


def compare_layers(
    reference: Reference, feeds: Values, converted: list[Traced], sample: Sample
) -> Layers | None:
    """None if the two sides share no integer tensor."""
    grids, converted = reference.quantised(), [x for x in converted if x.op != "input"]
    rows = [x for x in reference.trace(feeds) if x.tensor in grids]
    found = {x.tensor: y for x in rows if (y := _counterpart(x, converted, grids[x.tensor])).view is not None}
    # These have no counterpart, or else rounding has carried it far. They are tried once a reader seems wrong.
    far = {tensor for tensor, pair in found.items() if not _is_near(pair)}

    def objection(pair: Pair, own: Values) -> str | None:
        return _objection(pair.ours.op, np.asarray(pair.view), own[pair.ours.tensor], sample.is_aimed)

    while pairs := {tensor: pair for tensor, pair in found.items() if tensor not in far}:
        if not (run := reference.run_forced(feeds, {x: np.asarray(y.view) for x, y in pairs.items()})):
            break
        outputs, own = run
        if (wrong := next((pair for pair in pairs.values() if objection(pair, own)), None)) is None:
            return Layers(outputs, len(pairs))
        if not far.isdisjoint(wrong.ours.reads):
            far.difference_update(wrong.ours.reads)
            continue
        # A tensor with no name may have been mistaken for a look-alike. Now it is known what it should hold.
        tensor = wrong.ours.tensor
        found[tensor] = pair = _counterpart(wrong.ours._replace(value=own[tensor]), converted, grids[tensor])
        # The runtime may have dropped it. Another tensor's counterpart is then the nearest, but not its own.
        is_taken = any(
            x is not wrong and x.theirs and pair.theirs and x.theirs.tensor == pair.theirs.tensor
            for x in pairs.values()
        )
        if not _is_near(pair) or (is_taken and not pair.is_named and objection(pair, own)):
            del found[tensor]
        elif reason := objection(pair, own):
            node, theirs = pair.ours.node, pair.theirs
            place = layer_of(node), node, pair.ours.op, theirs and theirs.node, theirs and theirs.op
            problem = f"Given the same inputs on both sides, {node} {reason} (on {sample.names[0]})."
            return Layers(
                outputs, len(pairs), problem, Divergence(*place, 0, pair.error, "faulty op", sample.names[0])
            )
    return None


def _objection(op: str, got: Array, want: Array, is_aimed: bool) -> str | None:
    """An aimed sample may hold one value throughout, which then rounds the same way everywhere."""
    if problem := mismatch(got, want):
        return f"has {problem}"
    steps, levels = np.abs(got.astype("i4") - want), 2 ** (8 * want.itemsize)
    share = _INNER_ROUNDING if op.startswith(_ROUNDS_WITHIN) else 0 if op in kinds.LAYERS else _TABLE_ROUNDING
    if steps.max(initial=0) > (allowed := max(1, int(share * levels))):
        return f"is off by up to {steps.max()} steps, where rounding explains {allowed}"
    usual = _MOST_ROUNDED_OTHERWISE * steps.size
    if not is_aimed and op in kinds.LAYERS and np.count_nonzero(steps) > usual + 3 * math.sqrt(usual) + 1:
        return f"is off by a step in {np.count_nonzero(steps) / steps.size:.0%} of its elements, too many for rounding"
    return None


def is_within_spread(
    reference: Reference, feeds: Values, expected: Values, got: Values, traced: Values
) -> bool:
    """For a runtime that gives other outputs once it fuses the layers that were `traced` one by one."""
    if any(mismatch(got[name], want) for name, want in expected.items()):
        return False
    numbers = {
        name: want.astype("f8") for name, want in expected.items() if want.dtype.kind in "fiub" and want.size
    }

    def distances(run: Values) -> Array:
        gaps = [
            np.abs(run[x] - y) if run[x].shape == y.shape else np.array(np.inf) for x, y in numbers.items()
        ]
        return np.array([(gap.max(), gap.mean()) for gap in gaps])

    needed, spread = distances(got), distances(traced)
    for run in _nudged(reference, feeds):
        if (needed <= _MARGIN * (spread := np.maximum(spread, distances(run)))).all():
            return True
    return False


def _nudged(reference: Reference, feeds: Values) -> Iterator[Values]:
    """The outputs when integers move by a step: in turn those of the first tensors, and of the last."""
    quantised, random = set(reference.quantised()), np.random.default_rng(0)
    rows = [row for row in reference.trace(feeds) if row.tensor in quantised]
    first = [row for row in rows if quantised.isdisjoint(row.reads)]
    for trial in range(_TRIALS):
        forced = {}
        for row in first if trial % 4 else rows:
            levels, moves = np.iinfo(row.value.dtype), random.integers(-1, 2, row.value.shape)
            forced[row.tensor] = np.asarray(
                np.clip(row.value + moves, levels.min, levels.max), row.value.dtype
            )
        if found := reference.run_forced(feeds, forced):
            yield found[0]
