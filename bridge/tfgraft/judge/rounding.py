"""Tells rounding that the reference itself shows from faults, by evidence."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from tfgraft.errors import ModelError, ParityError, UnsupportedError
from tfgraft.graph import kinds
from tfgraft.judge.localise import Pair, Traces, pair_up
from tfgraft.judge.measures import column_sizes, errors, mismatch, scale_of, scales, tolerances
from tfgraft.judge.reference import Reference
from tfgraft.request.recipe import ATOL, RTOL
from tfgraft.runtimes.arrays import Array, Values, comparable, is_inexact
from tfgraft.runtimes.contrib_ops import DETECTION
from tfgraft.runtimes.runner import Traced

# The reference runs _TRIALS times, with each input moved by _LAST_BITS of itself, about two steps of float32.
# So few runs show less than the true spread, hence _MARGIN. The first run alone shows at least 1 / _FIRST_RUN.
_TRIALS, _LAST_BITS, _MARGIN, _FIRST_RUN = 6, 2e-7, 4, 30
# The spread of this share of the elements is the usual one. None gets more than _LONE_JUMP times that.
_USUAL, _LONE_JUMP = 0.9, 10
_HAIR = 1e-6  # of a column's largest value; a few roundings of float32
_FAINT_SIGMOID = 1e-2  # below this, a runtime's fixed decimals are too few for the tolerance
_FAINT_ERROR = 2e-5  # what such a sigmoid may move an output by: its own error, even as a percentage
# Past this share of its scale, the reference's own noise leaves nothing to compare.
_CHAOS = 0.05
# What the two sides may differ by, as a share of scale, where they enter a step function.
_ROUNDING = {2: 4e-3, 4: 2e-5, 8: 2e-5}
# Up to this size, a faint column may be what is left of sums as large as its neighbours.
_SHARED_SCALE = 100
# What TensorFlow's table of bicubic weights is off by, as a share of scale.
CUBIC_TABLE = 3e-3
_STEPS = {"ArgMax", "ArgMin", "TopKV2", "Floor", "Ceil", "Round", "Rint", "Sign", "Bucketize", "FloorDiv"}
_STEPS |= {"Less", "LessEqual", "Greater", "GreaterEqual", "Equal", "NotEqual", "Cast", "FloorMod"}
_SQUASHES = {"Tanh", "Sigmoid", "Softmax"}
_STEP_FAMILIES = ("FakeQuant", "Quantize", "NonMaxSuppression", "CombinedNonMax", "CTCGreedy", DETECTION)

# The file's tensors of some names, with the layers between them fused.
Fused = Callable[[frozenset[str]], list[Traced]]


@dataclass
class Excuse:
    """Other expected values, or extra error allowed, with the evidence in words."""

    reason: str
    expected: Values
    slack: dict[str, Array | float] = field(default_factory=dict)
    is_chaotic: bool = False

    def covers(self, got: Values, columns: Values) -> bool:
        for name, want in self.expected.items():
            if mismatch(got[name], want):
                return False
            want = comparable(want)
            allowed = tolerances(want, RTOL, ATOL, columns.get(name)) + self.slack.get(name, 0.0)
            if not (errors(comparable(got[name]), want) <= allowed).all():
                return False
        return True


def excuses(
    reference: Reference,
    feeds: Values,
    expected: Values,
    got: Values,
    columns: Values,
    exact: Values,
    traces: Callable[[], Traces],
    fused: Fused,
) -> Iterator[Excuse]:
    """The cheapest evidence first. The `exact` values of an input carry no rounding."""
    if wider := reference.run_wider(feeds):
        yield _spread("half precision rounds as much in TensorFlow itself", expected, [wider], {}, quantile=1)
    if excuse := _same_steps(reference, feeds, expected, traces(), fused):
        yield excuse
    if excuse := _steep_squash(expected, traces()):
        yield excuse
    if reference.rounds() and any(value.dtype.kind == "f" for value in feeds.values()):
        reason = "the reference moves as much when its inputs change in the last bits"
        runs = _nudged(reference, feeds, exact)
        trial = _spread(reason, expected, first := list(itertools.islice(runs, 1)), {}, quantile=1)
        trial.slack = {name: _FIRST_RUN * slack for name, slack in trial.slack.items()}
        if trial.is_chaotic or trial.covers(got, columns):
            yield _spread(reason, expected, [*first, *runs], columns, quantile=_USUAL)


def is_on_edge(
    reference: Reference, feeds: Values, expected: Values, got: Values, columns: Values, exact: Values
) -> bool:
    """Whether only those rows differ that the reference itself changes when its inputs move by a hair.

    An aimed sample lies on a threshold on purpose, and after a scale or a shift, rounding picks the side.
    """
    runs, moved = [], dict[str, Array | float]()
    for side in (1, -1):
        hair = {name: side * _hair(x, exact.get(name)) for name, x in feeds.items() if x.dtype.kind == "f"}
        with suppress(ModelError):
            runs.append(
                reference.run(feeds | {x: np.asarray(feeds[x] + y, feeds[x].dtype) for x, y in hair.items()})
            )
    for name, want in expected.items():
        if any(mismatch(run[name], want) for run in runs):
            return True
        want = comparable(want)
        allowed = tolerances(want, RTOL, ATOL, columns.get(name))
        jumps = np.any([errors(comparable(run[name]), want) > allowed for run in runs], axis=0)
        rows = jumps.any(tuple(range(1, jumps.ndim)), keepdims=True)
        # Where most rows jump, the jumps in the others may only have cancelled.
        moved[name] = np.where(rows | (2 * rows.sum() > rows.size), np.inf, 0)
    return any(map(np.any, moved.values())) and Excuse("", expected, moved).covers(got, columns)


def _hair(value: Array, exact: Array | None) -> Array:
    """Nothing for zeros and for `exact` values, which no arithmetic has rounded."""
    sizes = np.nan_to_num(np.abs(value), posinf=0)
    is_held = (value == 0) | np.isin(value, np.zeros(0) if exact is None else exact.astype(value.dtype))
    return np.where(is_held, 0, _HAIR * sizes.max(tuple(range(value.ndim - 1)), initial=0))


def is_beyond_rounding(expected: Values, got: Values) -> bool:
    """Whether one side has infinity or NaN where the other has not."""
    pairs = ((comparable(got[x]), comparable(y)) for x, y in expected.items() if is_inexact(y))
    return any(
        a.shape == b.shape and is_inexact(a) and (np.isfinite(a) != np.isfinite(b)).any() for a, b in pairs
    )


def vanishes(expected: Values, got: Values, usual: Values, columns: Values) -> bool:
    """Whether the outputs that differ are, on both sides, next to nothing against their `usual` values."""
    return all(
        Excuse("", {name: want}).covers(got, columns)
        or (is_inexact(want) and max(scale_of(want), scale_of(got[name])) < RTOL * scale_of(usual[name]))
        for name, want in expected.items()
    )


def _spread(reason: str, expected: Values, runs: list[Values], columns: Values, quantile: float) -> Excuse:
    excuse = Excuse(reason, expected)
    for name, value in expected.items():
        want = comparable(value)
        others = [comparable(run[name]) for run in runs if run[name].shape == want.shape]
        if not (others and want.size and is_inexact(want)):
            continue
        spread = _MARGIN * np.max([errors(other, want) for other in others], axis=0)
        if spread.max() > _CHAOS * scale_of(want):
            excuse.is_chaotic = True
        else:
            # A lone jump is a step function's, which has a stricter test of its own.
            usual = np.quantile(spread, quantile)
            slack = np.clip(spread, usual, _LONE_JUMP * usual)
            if (is_small := scales(want, columns.get(name)) < scale_of(want)).any():
                # A small column borrows no rounding from the large ones.
                own = _MARGIN * spread.reshape(-1, want.shape[-1]).max(axis=0)
                slack = np.where(is_small, np.minimum(slack, own), slack)
            excuse.slack[name] = slack
    return excuse


def _nudged(reference: Reference, feeds: Values, exact: Values) -> Iterator[Values]:
    random = np.random.default_rng(0)

    def nudge(name: str, value: Array) -> Array:
        if value.dtype.kind != "f":
            return value
        is_free = ~np.isin(value, exact.get(name, np.zeros(0)).astype(value.dtype))
        return np.asarray(
            value * (1 + _LAST_BITS * is_free * random.choice([-1, 1], value.shape)), value.dtype
        )

    for _ in range(_TRIALS):
        with suppress(ModelError):
            yield reference.run({name: nudge(name, value) for name, value in feeds.items()})


def _steep_squash(expected: Values, traces: Traces) -> Excuse | None:
    """A squash of huge values leaves a few elements between its limits, which carry those values' rounding.

    It must be the last op, so that nothing else can hide in the slack, and its input must match to a few roundings.
    """
    slack: dict[str, Array | float] = {}
    for row in traces.ours:
        ends = [name for name, x in expected.items() if row.op in _SQUASHES and np.array_equal(x, row.value)]
        for given in traces.pairs(row.reads[:1]) if ends else ():
            if given.view is None or mismatch(given.view, given.ours.value):
                continue
            values = comparable(given.ours.value)
            rounding = 2 * _HAIR * scale_of(values)
            if rounding < _CHAOS and errors(comparable(given.view), values).max(initial=0) <= rounding:
                slack |= dict.fromkeys(ends, rounding)
    return Excuse("a squash passes on the rounding of its huge input", expected, slack) if slack else None


def _is_step(row: Traced) -> bool:
    is_step = row.op in _STEPS or row.op.startswith(_STEP_FAMILIES)
    return is_step and not (row.op == "Cast" and is_inexact(row.value))


def _is_vanishing(row: Traced) -> bool:
    """Runtimes compute a sigmoid to a fixed number of decimals, which leaves few digits near zero."""
    return row.op == "Sigmoid" and scale_of(comparable(row.value)) < _FAINT_SIGMOID


def _as_run(pairs: list[Pair], fused: Fused) -> Values:
    """The file's values of these tensors. A trace of every tensor unfuses its layers, and so breaks other ties."""
    related = [(pair, pair.theirs.tensor) for pair in pairs if pair.theirs and pair.is_related]
    rows: dict[str, list[Traced]] = {}
    with suppress(ParityError, UnsupportedError):
        rows = {x.tensor: [x] for x in fused(frozenset(name for _, name in related))} if related else {}
    values = {}
    for pair, tensor in related:
        [again] = pair_up([pair.ours], rows.get(tensor, []))
        view = pair.view if again.view is None else again.view
        values[pair.ours.tensor] = np.asarray(view, pair.ours.value.dtype)
    return values


def _rounding_scales(want: Array) -> Array:
    """What each element's rounding is a share of. A huge column or a mask lends the others none of its own."""
    by_column = np.maximum(scales(want, column_sizes(want)), np.minimum(scales(want), _SHARED_SCALE))
    return np.asarray(np.maximum(by_column, np.nan_to_num(np.abs(want), posinf=0)))


def _logits_of(scores: list[str], rows: list[Traced]) -> set[str]:
    """The inputs of the squashes from which these tensors were only picked or moved."""
    behind, logits = set(scores), set[str]()
    for row in reversed(rows):
        if row.tensor in behind and len(row.reads) == 1 and row.op not in kinds.LAYERS:
            (logits if row.op in _SQUASHES else behind).update(row.reads)
    return logits


def _same_steps(
    reference: Reference, feeds: Values, expected: Values, traces: Traces, fused: Fused
) -> Excuse | None:
    """The reference's outputs when each step function gets the converted side's input.

    That input must be the reference's own but for rounding, so a wrong step still shows.
    """
    cubics = {row.tensor for row in traces.ours if row.op == "ResizeBicubic"}
    vanishing = {row.tensor for row in filter(_is_vanishing, traces.ours)}
    inputs = {x for row in traces.ours if _is_step(row) or _is_vanishing(row) for x in row.reads}
    wanted = cubics | vanishing | inputs

    def is_off(tensor: str, theirs: Array, ours: Array) -> bool:
        share, want = CUBIC_TABLE if tensor in cubics else _ROUNDING[theirs.itemsize], comparable(ours)
        allowed = share * _rounding_scales(want) + _LAST_BITS * (tensor in vanishing)
        return bool(mismatch(theirs, ours) or np.any(errors(comparable(theirs), want) > allowed))

    while True:
        forced = _as_run([x for x in traces.pairs(wanted) if is_inexact(x.ours.value)], fused)
        if (found := reference.run_forced(feeds, forced) if forced else None) is None:
            return None
        outputs, own = found
        if not (off := [x for x, theirs in forced.items() if is_off(x, theirs, own[x])]):
            break
        # A low score magnifies the rounding of its logit. So each of the two is compared on its own.
        if (logits := _logits_of(off, traces.ours)) <= wanted:
            return None
        wanted |= logits
    # What a step decides may jump. An error that is smooth must not grow on its way out.
    after = cubics | vanishing
    for row in traces.ours:
        if not after.isdisjoint(row.reads):
            after.add(row.tensor)
    is_smooth = not any(_is_step(row) and row.tensor in after for row in traces.ours)
    for name, want in expected.items():
        if (cubics or vanishing) and is_inexact(want) and not mismatch(outputs[name], want):
            want = comparable(want)
            grown = errors(comparable(outputs[name]), want) - tolerances(want, RTOL, ATOL)
            if is_smooth and grown.max(initial=0) > (_CHAOS * scale_of(want) if cubics else _FAINT_ERROR):
                return None
    if cubics:
        return Excuse("TensorFlow reads its bicubic weights from a table of 1024 steps", outputs)
    if vanishing:
        # An output that is such a sigmoid itself may be all error, and then nothing in the file is like it.
        faint = [x.value.ravel() for x in traces.ours if _is_vanishing(x) and forced.keys() >= set(x.reads)]
        ends = [
            name for name, want in expected.items() if any(np.array_equal(want.ravel(), x) for x in faint)
        ]
        return Excuse(
            "a sigmoid is near zero, and its logits match", outputs, dict.fromkeys(ends, _LAST_BITS)
        )
    return Excuse("ties: given the same values at each step, the reference breaks them alike", outputs)
