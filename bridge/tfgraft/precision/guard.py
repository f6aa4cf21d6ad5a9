"""The accuracy guard: runs a reduced file on the reference's samples, and holds it against the budget."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from tfgraft.errors import ModelError, ParityError
from tfgraft.judge.judge import Judge
from tfgraft.judge.measures import Tally, mismatch, unmasked
from tfgraft.judge.ports import Converted
from tfgraft.judge.ranked import RANKERS
from tfgraft.precision.budget import Bounds, Output, outputs_of, with_asked
from tfgraft.precision.detections import Detections
from tfgraft.precision.halves import Case, deal, rows_stand_alone
from tfgraft.precision.meters import Classes, Columns
from tfgraft.request.recipe import Budget, Threshold
from tfgraft.results import OutputCheck
from tfgraft.runtimes.arrays import Array, Values, comparable

AT_MOST = {"max_abs", "column_error", "mean_column_error"}
_OF_ELEMENTS = {"rtol", "atol"}


def _without_masks(got: Array, want: Array) -> tuple[Array, Array]:
    """Logits that both sides rule out become the lowest of the others, so that they do not set the budget."""
    if mismatch(got, want) or (rest := unmasked(want)) is want:
        return got, want
    is_masked = (want < rest) & (got < want / 2) & np.isfinite(got)
    return np.where(is_masked, rest.min(), got), np.where(is_masked, rest.min(), want)


class Gauge:
    """Gathers the measures of one output. `threshold` is a further condition, which is taken at its word."""

    def __init__(self, output: Output, threshold: Threshold | None = None) -> None:
        self.output, self.threshold = output, threshold
        tolerance = {key: x for key, x in output.budget.items() if key in _OF_ELEMENTS}
        self._tally = Tally(output.name, threshold=Threshold(**tolerance))
        self._literal = Tally(output.name, threshold=threshold)
        self._columns = None if output.units is None else Columns(output.units)
        self._classes = Classes(output.decides) if output.decides else None
        self._detections = Detections(output.listing) if output.listing else None
        meters: list[Columns | Classes | Detections | None] = [self._columns, self._classes, self._detections]
        self._meters = list(filter(None, meters))

    def add(self, got: Values, case: Case) -> None:
        output, sample = self.output, case.sample
        got, want = ({x: sample.unpadded(y) for x, y in side.items()} for side in (got, case.expected))
        theirs, ours = got[output.name], want[output.name]
        if self.threshold:
            self._literal.add(theirs, ours, sample.names)
        if self._detections:
            problem = self._detections.add(got, want)
            self._tally.problem = self._tally.problem or (problem and f"{problem} on {sample.names[0]}")
            return
        theirs, ours = _without_masks(theirs, ours)
        self._tally.add(theirs, ours, sample.names, sample.labels)
        if mismatch(theirs, ours) or not ours.size:
            return
        theirs, ours = comparable(theirs), comparable(ours)
        if self._columns:
            self._columns.add(theirs, ours)
            theirs, ours = (x.argmax(-1) if self._classes else x for x in (theirs, ours))
        if self._classes:
            if output.scores and output.ties:
                scores = comparable(want[output.scores])
                theirs = output.ties.settled(theirs.ravel(), scores.reshape(-1, scores.shape[-1]))
            self._classes.add(theirs.ravel(), ours.ravel())

    @property
    def measures(self) -> dict[str, float]:
        found, key = self._tally.measures, self.output.decides
        if self.output.ties and key:
            found[f"{key}_with_ties"] = found.get(key, found.get("agreement", 1))
        for meter in self._meters:
            found |= meter.measures
        return found

    @property
    def bounds(self) -> Bounds:
        return self.output.budget | (self.threshold.model_dump(exclude_none=True) if self.threshold else {})

    def shortfalls(self) -> list[str]:
        """Why the output is over its budget; empty if it is not."""
        measures, budget = self.measures, self.output.budget
        if self._tally.problem or math.isinf(measures.get("max_abs", 0)):
            return [self._tally.problem or "NaN or infinity stands where the reference has a number"]
        where = {key: f" ({text})" for meter in self._meters for key, text in meter.culprits.items()}
        found = [
            f"{key} is {measures[key]:.4g}{where.get(key, '')}, and the budget is {bound:.4g}"
            for key, bound in budget.items()
            if key in measures and not (measures[key] <= bound if key in AT_MOST else measures[key] >= bound)
        ]
        if budget.keys() & _OF_ELEMENTS and self._tally.worst > 1:
            found.append(f"an error is {self._tally.worst:.3g} times its tolerance")
        if self.threshold and not (literal := self._literal.result()).passed:
            found.append(literal.problem or f"an error is {literal.worst:.3g} times its threshold")
        return found

    def result(self) -> OutputCheck:
        problem = "; ".join(self.shortfalls()) or None
        return replace(self._tally.result(), passed=not problem, problem=problem, measures=self.measures)


@dataclass(frozen=True)
class Verdict:
    """`gauges` are of the held-out half, or else of the samples on which the file failed."""

    gauges: list[Gauge]
    problems: list[str]

    @property
    def distance(self) -> float:
        """One number by which to choose between two files that both fail."""
        found = [gauge.measures for gauge in self.gauges]
        shares = ("top1", "pixel_agreement", "matched")
        errors = (x.get("mean_column_error", 0) + sum(1 - x.get(key, 1) for key in shares) for x in found)
        return sum(errors) if found else math.inf


def _verdict(gauges: list[Gauge]) -> Verdict:
    return Verdict(gauges, [f"for {x.output.name}, {text}" for x in gauges for text in x.shortfalls()])


class Guard:
    """`convert` and `verify` both judge a reduced file with this, so that they agree."""

    def __init__(self, judge: Judge) -> None:
        feeder, recipe = judge.feeder, judge.job.recipe
        cases = [Case(*pair) for pair in feeder.kept.drawn()]
        self.is_generated, self._progress = feeder.is_generated, judge.job.progress

        def gives(case: Case) -> bool:
            got = feeder.answers(case.sample.feeds)
            return all(Tally(x, 1e-2, 1e-2).add(got[x], want) <= 1 for x, want in case.expected.items())

        takes_any_batch = all(port.shape and not isinstance(port.shape[0], int) for port in feeder.ports)
        self.by_rows = takes_any_batch and rows_stand_alone(cases, gives)
        if takes_any_batch and not self.by_rows and len(cases) == 1 and cases[0].has_rows:
            # The rows affect each other, so each half of the only batch needs answers of its own.
            parts = (cases[0].only(np.arange(first, cases[0].rows, 2)).sample for first in (0, 1))
            with suppress(ModelError):
                cases = [Case(part, feeder.answers(part.feeds)) for part in parts]
        self.calibration, self.held_out = deal(cases, self.by_rows)
        cases = self.calibration + self.held_out
        is_ranked = any(step.op.startswith(RANKERS) for step in feeder.outline.steps)
        answers = [{name: _without_masks(x, x)[1] for name, x in case.expected.items()} for case in cases]
        outputs = outputs_of(answers, is_ranked, self.is_generated)
        asked = recipe.budget.model_dump(exclude_none=True) if recipe.budget else {}
        tolerance = recipe.model_dump(include=_OF_ELEMENTS & recipe.model_fields_set)
        self._outputs: list[tuple[Output, Threshold | None]] = []
        for output, budget in zip(
            outputs, with_asked(asked, [_measured(x, cases) for x in outputs]), strict=True
        ):
            threshold = judge.threshold_of(output.name)
            typed: Bounds = budget or ({} if threshold or output.listing else tolerance)
            self._outputs.append(
                (replace(output, budget=typed if typed or threshold else output.budget), threshold)
            )
            # The other outputs of a listing have no budget of their own.
            others = (*output.listing.names[1:], *output.listing.counts) if output.listing else ()
            self._outputs += [(Output(x, {}), y) for x in others if (y := judge.threshold_of(x))]

    def _gauges(self) -> list[Gauge]:
        return [Gauge(*pair) for pair in self._outputs]

    def _run(self, file: Converted, cases: Sequence[Case], gauges: Sequence[Gauge], stage: str) -> None:
        for done, case in enumerate(cases):
            self._progress(stage, done, len(cases))
            got = file.run(case.sample.feeds, case.expected)
            for gauge in gauges:
                gauge.add(got, case)

    def on_all(self, file: Converted) -> Verdict:
        gauges = self._gauges()
        self._run(file, self.calibration + self.held_out, gauges, "Verifying")
        return _verdict(gauges)

    def assess(self, file: Converted, stage: str) -> Verdict:
        """The held-out half is run only for a file that fits the other. It must fit alone, and with the other."""
        both, held_out = self._gauges(), self._gauges()
        try:
            self._run(file, self.calibration, both, stage)
            if (first := _verdict(both)).problems:
                return first
            self._run(file, self.held_out, both + held_out, f"{stage}, on held-out samples")
        except ParityError as error:  # such as an index that rounding pushed out of range
            return Verdict([], [str(error)])
        alone, together = _verdict(held_out), _verdict(both)
        return together if together.problems and not alone.problems else alone


def _measured(output: Output, cases: Sequence[Case]) -> set[str]:
    """The keys of a budget that apply to the output."""
    gauge, case = Gauge(output), max(cases, key=lambda x: x.expected[output.name].size)
    gauge.add(case.expected, case)
    return (gauge.measures.keys() | (set() if output.listing else _OF_ELEMENTS)) & Budget.model_fields.keys()
