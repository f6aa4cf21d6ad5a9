"""Looks for inputs that take the model where plain samples did not."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

import numpy as np

from tfgraft.errors import LimitError, TfgraftError
from tfgraft.judge.evidence import is_void
from tfgraft.judge.gates import Gate, gates_of
from tfgraft.judge.landmarks import landmarks, lengths
from tfgraft.runtimes.arrays import Values, comparable, is_inexact
from tfgraft.runtimes.outline import Outline
from tfgraft.samples.aimed import Aim, Aimer
from tfgraft.samples.generated import Generator
from tfgraft.samples.sample import Sample, shapes_of

# The outputs for some inputs, and the values of the named inner tensors.
Watch = Callable[[Values, list[str]], tuple[Values, Values]]

# A run's work is taken as its input's elements times the model's weights, where an op counts as _OP_WEIGHTS.
# Effort follows from that and never from a clock, so that a verdict is the same on a busy machine.
_WORK, _OP_WEIGHTS = 3e10, 100
_FEWEST_RUNS, _MOST_RUNS = 3, 64
_STEERING = 3  # runs spent on the search, for each aimed sample that the model can afford
_PATIENCE = 24  # runs without progress, after which a gate is given up
_GROWTH, _MOST_ELEMENTS = 4, 2**18  # what a sample may always grow by, and what it needs no more than
_FURTHEST = 1e3  # times the largest value of the sample that a search starts from


class Explorer:
    def __init__(self, outline: Outline, watch: Watch) -> None:
        self._outline, self._watch = outline, watch
        self.gates = gates_of(outline)
        # The gates not yet taken, with the nearest miss of each.
        self._open: dict[Gate, tuple[float, Values]] = {gate: (-np.inf, {}) for gate in self.gates}
        self._watched, self._fetched = 0, list[str]()
        # By input, the values that were put exactly on a constant.
        self.exact: Values = {}
        self.has_looked = False

    def _cost(self, feeds: Values) -> tuple[int, int]:
        elements = max(sum(value.size for value in feeds.values()), 1)
        return elements, self._outline.weights + _OP_WEIGHTS * (len(self._outline.steps) + 1)

    def _runs(self, feeds: Values) -> int:
        elements, weights = self._cost(feeds)
        return int(np.clip(_WORK / elements / weights, _FEWEST_RUNS, _MOST_RUNS))

    def can_afford_more(self, feeds: Values) -> bool:
        return self._runs(feeds) > _FEWEST_RUNS

    def _run(self, feeds: Values) -> tuple[Values, dict[Gate, float]]:
        needed = dict.fromkeys(tensor for gate in self._open for tensor in gate.tensors)
        # TensorFlow plans the whole graph anew for each list of tensors, so the last one is kept while it will do.
        if not needed or not needed.keys() <= set(self._fetched):
            self._fetched = list(needed)
        expected, values = self._watch(feeds, self._fetched)
        return expected, {gate: gate.margin(values) for gate in self._open}

    def _record(self, feeds: Values, margins: dict[Gate, float]) -> frozenset[Gate]:
        self.has_looked = True
        is_finite = all(np.isfinite(x).all() for x in feeds.values() if x.dtype.kind == "f")
        for gate, margin in margins.items():
            if margin > 0:
                del self._open[gate]
            elif margin > self._open[gate][0] and is_finite:
                self._open[gate] = margin, feeds
        return frozenset(gate for gate, margin in margins.items() if margin > 0)

    def taken_by(self, feeds: Values, will_explore: bool) -> frozenset[Gate]:
        """The gates that this sample is the first to take. Only so many samples are looked into.

        A large model is left to the aimed samples, which are watched at no extra cost.
        """
        self._watched += 1
        runs = self._runs(feeds)
        if self._open and self._watched <= runs and not (will_explore and runs == _FEWEST_RUNS):
            with suppress(TfgraftError):
                return self._record(feeds, self._run(feeds)[1])
        return frozenset()

    def reopen(self, gates: frozenset[Gate]) -> None:
        """For a sample that was set aside."""
        self._open |= dict.fromkeys(gates, (-np.inf, {}))

    def _attempt(self, aims: Iterator[Aim] | list[Aim]) -> Iterator[tuple[Sample, Values]]:
        """The first one that the model takes and has an answer for."""
        for name, feeds in aims:
            try:
                expected, margins = self._run(feeds)
            except LimitError:
                raise
            except TfgraftError:
                continue
            numbers = (comparable(x) for x in expected.values() if is_inexact(x))
            if all(np.isfinite(x).all() for x in numbers) and not all(map(is_void, expected.values())):
                names, taken = (f"generated {name}, {shapes_of(feeds)}",), self._record(feeds, margins)
                yield Sample(names, feeds, is_derived=True, is_aimed=True, takes=taken), expected
                return

    def explore(
        self, generator: Generator, base: Values, graphs: Sequence[Outline]
    ) -> Iterator[tuple[Sample, Values]]:
        """The reference is the first of the `graphs`."""
        runs, (elements, weights) = self._runs(base), self._cost(base)
        marks = landmarks(graphs[0], graphs[1:])
        self.exact = {x: np.concatenate([[], *map(np.ravel, y.exact)]) for x, y in marks.items()}
        most = max(min(int(_WORK / _FEWEST_RUNS / weights), _MOST_ELEMENTS), _GROWTH * elements)
        aimer = Aimer(generator, base, marks, most if runs > _FEWEST_RUNS else max(most // 2, elements))
        yield from self._attempt(aimer.batches())
        for aims in itertools.islice(filter(None, aimer.aims(lengths(graphs))), runs - 1):
            yield from self._attempt(aims)
        movable = [x for x in base if base[x].dtype.kind == "f" and not (x in marks and marks[x].sets_sizes)]
        if movable := [x for x in movable if not generator.hints[x].limit]:
            yield from self._steer(movable, _STEERING * (runs - _FEWEST_RUNS))

    def _steer(self, movable: list[str], runs: int) -> Iterator[tuple[Sample, Values]]:
        """Climbs from each gate's nearest miss: a random move, which is doubled for as long as it helps."""
        random = np.random.default_rng(2)
        for gate in list(self._open):
            start, moves, idle = self._open.get(gate, (0, {}))[1], None, 0
            while runs > 0 and idle < _PATIENCE and self._open.get(gate, (0, {}))[1]:
                before, best = self._open[gate]
                moves = moves or _moves(random, best, movable, idle)
                feeds = best | {x: np.asarray(best[x] + move, best[x].dtype) for x, move in moves.items()}
                sizes = ((np.abs(feeds[x]), np.abs(start[x]).max(initial=1)) for x in movable)
                if all(feeds[x].shape == best[x].shape for x in best) and all(
                    (now <= _FURTHEST * then).all() for now, then in sizes
                ):
                    runs -= 1
                    aim = f"to steer {gate.node}", feeds
                    yield from (found for found in self._attempt([aim]) if found[0].takes)
                is_nearer = gate in self._open and self._open[gate][0] > before
                moves, idle = ({x: 2 * y for x, y in moves.items()}, 0) if is_nearer else (None, idle + 1)


def _moves(random: np.random.Generator, feeds: Values, movable: list[str], turn: int) -> Values:
    """In turn: along the sample itself, by one shift for each column, and by noise."""
    moves = {}
    for name in movable:
        value = feeds[name].astype("f8")
        size = np.abs(value).mean(tuple(range(value.ndim - 1))) if value.size else 0.0
        noise = random.standard_normal(value.shape[-1:] if turn % 3 == 1 else value.shape)
        moves[name] = value * random.choice([1, 1, -0.5]) if turn % 3 == 0 else np.asarray(noise * size / 2)
    return moves
