"""The accuracy guard: return the most sensitive layers to float until a reduced model is within budget."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tfgraft.judge.measures import Tally, errors, mismatch, scale_of
from tfgraft.precision.budget import shortfalls
from tfgraft.request.recipe import Threshold
from tfgraft.runtimes.arrays import Array, comparable, is_inexact
from tfgraft.runtimes.child import Remote

Progress = Callable[[str], object]
_MOST_GROUPS = 48  # of neighbouring layers, each of which costs one trial to rank
_RANKING_SAMPLES = 16


class Sample(NamedTuple):
    """Arrays by the ONNX file's port names. `expected` comes from TensorFlow."""

    feeds: Mapping[str, Array]
    expected: Mapping[str, Array]


@dataclass(frozen=True)
class Trial:
    in_float: tuple[str, ...]
    held_out: list[Tally]
    problems: list[str]


@dataclass(frozen=True)
class Guard:
    """Judges what a reducer builds. A reducer is a child that serves `build` and `run`."""

    calibration: Sequence[Sample]
    held_out: Sequence[Sample]
    budgets: Mapping[str, Threshold]
    channels_first: Collection[str]
    progress: Progress
    time_limit: float

    def trial(self, reducer: Remote, in_float: Sequence[str]) -> Trial:
        """Both halves of the data must fit, so that a search cannot just get lucky on one."""
        reducer.call("build", set(in_float), doing="reducing the precision")
        held_out = self._tallies(reducer, self.held_out)
        problems = [text for tally in held_out for text in shortfalls(tally)]
        if not problems:
            problems = [x for tally in self._tallies(reducer, self.calibration) for x in shortfalls(tally)]
        return Trial(tuple(in_float), held_out, problems)

    def _run(self, reducer: Remote, sample: Sample) -> Mapping[str, Array]:
        feeds = dict(sample.feeds)
        return dict(reducer.call("run", feeds, doing="running the model", seconds=self.time_limit))

    def _tallies(self, reducer: Remote, samples: Sequence[Sample]) -> list[Tally]:
        tallies = [Tally(name, threshold=budget) for name, budget in self.budgets.items()]
        for sample in samples:
            got = self._run(reducer, sample)
            for tally in tallies:
                pair = got[tally.name], sample.expected[tally.name]
                if tally.name in self.channels_first:
                    pair = np.moveaxis(pair[0], 1, -1), np.moveaxis(pair[1], 1, -1)
                tally.add(*pair)
        return tallies

    def rank(self, reducer: Remote, layers: Sequence[str]) -> list[list[str]]:
        """Groups of layers, by how far the outputs move when only that group is reduced."""
        size = -(-len(layers) // _MOST_GROUPS)
        groups = [list(layers[start : start + size]) for start in range(0, len(layers), size)]
        harm = []
        for number, group in enumerate(groups, 1):
            self.progress(f"Measuring the sensitivity of layer {number} of {len(groups)}")
            reducer.call("build", set(layers) - set(group), doing="reducing the precision")
            samples = self.calibration[:_RANKING_SAMPLES]
            harm.append(sum(_distance(self._run(reducer, sample), sample.expected) for sample in samples))
        return [groups[index] for index in np.argsort(np.negative(harm), kind="stable")]

    def search(self, reducer: Remote, ranked: Sequence[Sequence[str]], naive: Trial) -> Trial:
        """The fewest leading groups that fit, by doubling and then halving; else the last failure.

        The last group is never returned to float, since that would leave nothing reduced.
        """
        failed, fitted, best, last = 0, len(ranked), None, naive
        while fitted - failed > 1:
            count = (failed + fitted) // 2 if best else min(2 * failed or 1, fitted - 1)
            in_float = [layer for group in ranked[:count] for layer in group]
            self.progress(f"Trying with {len(in_float)} of the layers in float")
            last = self.trial(reducer, in_float)
            if last.problems:
                failed = count
            else:
                fitted, best = count, last
        if best is not None and best is not last:
            return self.trial(reducer, best.in_float)  # the reducer holds its latest build
        return last


def _distance(got: Mapping[str, Array], expected: Mapping[str, Array]) -> float:
    """Mean squared error on each output's own scale, at most 1 for each."""
    total = 0.0
    for name, want in expected.items():
        if mismatch(got[name], want):
            total += 1
        elif want.size:
            error = errors(comparable(got[name]), comparable(want))
            scale = scale_of(comparable(want)) or 1 if is_inexact(want) else 1
            total += float(np.mean(np.minimum(error / scale, 1) ** 2))
    return total
