"""Runs the reference and each converted file on the same samples, and judges them."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import numpy as np

from tfgraft.errors import ModelError, ParityError, RequestError, TfgraftError, some, suggestion
from tfgraft.plan import Plan
from tfgraft.progress import Progress
from tfgraft.recipe import Pixels, Recipe, Threshold
from tfgraft.results import Check, Divergence, OutputCheck
from tfgraft.verify.data import user_samples
from tfgraft.verify.data_files import apply_pixels, count_samples
from tfgraft.verify.evidence import Evidence, telling_tensors
from tfgraft.verify.localise import Pair, counterparts, depth_profile, first_divergence, pair_up
from tfgraft.verify.measures import Array, Tally
from tfgraft.verify.ports import Converted
from tfgraft.verify.rounding import excuses
from tfgraft.verify.samples import Bounds, Generator, numpy_dtype, resized
from tfgraft.verify.sides import Reference, Sample, Values

_AHEAD = 4
_KEPT_BYTES = 2**30
_GENERATED_FOR_PRECISION = 16


@dataclass
class Case:
    """One sample with both sides' answers."""

    sample: Sample
    expected: Values
    got: Values
    worst: float


@dataclass
class Trial:
    """All that is learned about one file."""

    file: Converted
    tallies: dict[str, Tally] = field(default_factory=dict)
    probes: list[OutputCheck] = field(default_factory=list)
    notes: dict[str, None] = field(default_factory=dict)
    problem: str | None = None
    rows: int = 0
    worst: Case | None = None
    state: Values = field(default_factory=dict)
    has_failed: bool = False


class Parity:
    def __init__(self, reference: Reference, plan: Plan, recipe: Recipe, data: Any, bounds: Bounds) -> None:
        self.reference, self._plan, self._recipe, self._data, self._bounds = (
            reference,
            plan,
            recipe,
            data,
            bounds,
        )
        self._pixels = {edit.node: Pixels(**edit.claim) for edit in plan.edits_of("image_input")}
        self._carried = {edit.claim["input"]: edit.claim["output"] for edit in plan.edits_of("state")}
        self.ports = [
            replace(port, dtype="uint8") if port.name in self._pixels else port for port in reference.inputs
        ]
        self._names = {edit.claim["to"]: edit.node for edit in plan.edits_of("rename")}
        self._thresholds = {self._names.get(name, name): value for name, value in recipe.thresholds.items()}
        for name in self._thresholds.keys() - {"*", *plan.outputs}:
            raise RequestError(
                f"--threshold {name}: the model has no such output.{suggestion(name, plan.outputs)}"
            )
        self._evidence = Evidence(name for name in plan.outputs if reference.reads_values(name))
        self._state: Values = {}
        self._notes: list[str] = []
        self._first: list[Sample] = []
        self._stream: Iterator[tuple[Sample, Values]] = self._generated() if data is None else self._given()
        # Samples and their answers, to calibrate and judge a reduced precision on.
        self.kept: list[tuple[Values, Values]] = []
        self._room = _KEPT_BYTES if recipe.precision != "fp32" else 0
        # The budget of an output that was reduced on purpose.
        self.budget: Callable[[Array], Threshold] | None = None

    def run_ahead(self) -> None:
        """Get the first answers from the reference, while conversion goes on in another thread."""
        self._stream = itertools.chain(list(itertools.islice(self._stream, _AHEAD)), self._stream)

    def model_feeds(self, feeds: Values) -> Values:
        dtypes = {port.name: port.dtype for port in self.reference.inputs}
        return feeds | {
            name: apply_pixels(feeds[name], x).astype(dtypes[name]) for name, x in self._pixels.items()
        }

    def _expect(self, feeds: Values) -> Values:
        """A stateful model goes on from its last call. `feeds` gets the state that was used."""
        feeds |= self._state
        expected = self.reference.run(self.model_feeds(feeds))
        self._state = {name: expected[output] for name, output in self._carried.items()}
        self._evidence.add(expected)
        return expected

    def _generated(self) -> Iterator[tuple[Sample, Values]]:
        hints = {port.name: self.reference.hint(port.name) for port in self.ports}
        generator = Generator(self.ports, hints, self._bounds)
        yield from generator.samples(self._expect, lambda: bool(self._evidence.weak))
        self._notes += generator.notes
        for feeds in generator.more(_GENERATED_FOR_PRECISION if self._room and not self.budget else 0):
            self._keep(feeds, self._expect(feeds))

    def _keep(self, feeds: Values, expected: Values) -> None:
        if self._room > 0 and not self.budget:
            self._room -= sum(value.nbytes for value in (*feeds.values(), *expected.values()))
            self.kept.append((feeds, expected))

    def _given(self) -> Iterator[tuple[Sample, Values]]:
        aliases = self._plan.input_aliases()
        blank = {
            port.name: np.zeros(port.shape, numpy_dtype(port.dtype))
            for port in self.ports
            if port.name in self._carried
        }  # type: ignore[arg-type]
        first = None
        for sample in user_samples(self._data, self.ports, aliases, self._recipe, frozenset(self._carried)):
            sample = replace(sample, feeds=blank | sample.feeds)
            try:
                expected = self._expect(sample.feeds)
            except ModelError as error:
                raise RequestError(
                    f"{sample.names[0]} does not fit the model. {error} Check the data."
                ) from error
            self._keep(sample.feeds, expected)
            first = first or sample
            yield sample, expected
        if first and self._carried:
            again = Sample((f"{first.names[0]}, called again",), dict(first.feeds))
            yield again, self._expect(again.feeds)
        # The user's data often has one size, which would leave a size frozen into the file unseen.
        for feeds in resized(self.ports, first.feeds, self._bounds) if first and not self.budget else ():
            try:
                yield Sample((f"{first.names[0]}, resized",), feeds), self._expect(feeds)  # type: ignore[union-attr]
            except ModelError:
                continue
            break

    def check(self, files: Sequence[Converted], progress: Progress) -> list[Trial]:
        trials = [Trial(file) for file in files]
        total, done = count_samples(self._data), 0
        for sample, expected in self._stream:
            if len(self._first) < 2:
                self._first.append(sample)
            for trial in trials:
                if trial.problem is None:
                    self._compare(trial, sample, expected)
            done += len(sample.names)
            progress("Verifying", done, total)
        for index, trial in enumerate(trials):
            if self.verdict(trial).passed:
                self._look_inside(trial, with_sites=index == 0)
        return trials

    def _tally(self, name: str, want: Array) -> Tally:
        threshold = (
            self._thresholds.get(name)
            or self._thresholds.get("*")
            or (self.budget(want) if self.budget else None)
        )
        return Tally(name, self._recipe.rtol, self._recipe.atol, threshold)

    def _within_tolerance(self, got: Values, expected: Values, slack: dict[str, Any]) -> bool:
        tallies = {name: self._tally(name, want) for name, want in expected.items()}
        return all(
            not tally.judges_elements or tally.add(got[name], expected[name], slack=slack.get(name, 0.0)) <= 1
            for name, tally in tallies.items()
        )

    def _compare(self, trial: Trial, sample: Sample, expected: Values) -> None:
        try:
            got = trial.file.run(sample.feeds | trial.state, expected)
        except ParityError as error:
            trial.problem = f"{error} (on {sample.names[0]})"
            trial.worst = Case(sample, expected, {}, np.inf)
            return
        trial.state = {name: got[output] for name, output in self._carried.items()}
        slack: dict[str, Any] = {}
        if not trial.has_failed and not self._within_tolerance(got, expected, {}):
            # A tolerance that the user chose is taken at its word.
            is_default = not (self._thresholds or {"rtol", "atol"} & self._recipe.model_fields_set)
            pairs = cache(lambda: self.pairs(trial, sample)[0])
            trial.has_failed = True
            for excuse in (
                excuses(self.reference, self.model_feeds(sample.feeds), expected, pairs) if is_default else ()
            ):
                if self._within_tolerance(got, excuse.expected, excuse.slack):
                    expected, slack, trial.has_failed = excuse.expected, excuse.slack, False
                    trial.notes[
                        f"some elements are past the plain tolerance by rounding alone: {excuse.reason}"
                    ] = None
                    break
                if excuse.is_chaotic and self._data is None:
                    trial.has_failed = False
                    trial.notes[
                        "a generated sample was set aside: on it, the reference does not agree with itself"
                    ] = None
                    return
        worst, rows = 0.0, len(sample.names)
        for name, want in expected.items():
            if name not in trial.tallies:
                trial.tallies[name] = self._tally(name, want)
            is_padded = (
                sample.padding
                and not slack
                and want.shape[:1] == got[name].shape[:1] == (rows + sample.padding,)
            )
            ours, theirs = (want[:rows], got[name][:rows]) if is_padded else (want, got[name])
            worst = max(
                worst,
                trial.tallies[name].add(theirs, ours, sample.names, sample.labels, slack.get(name, 0.0)),
            )
        trial.rows += rows
        if trial.worst is None or worst > trial.worst.worst:
            trial.worst = Case(sample, expected, got, worst)

    def pairs(self, trial: Trial, sample: Sample) -> tuple[list[Pair], Any]:
        try:
            converted = trial.file.trace(sample.feeds)
            return pair_up(self.reference.trace(self.model_feeds(sample.feeds)), converted), converted
        except TfgraftError:
            return [], []

    def _look_inside(self, trial: Trial, with_sites: bool) -> None:
        """Compare edit sites, and logits or other inner tensors where the outputs prove little."""
        evidence, is_generated = self._evidence, self._data is None
        sites = {f"{edit.node}:0" for edit in self._plan.edits_of("resize") if with_sites and not self.budget}
        if not trial.rows:
            trial.problem = "The reference does not agree with itself on any generated input. Give real inputs with --data."
        elif evidence.void and (is_generated or evidence.void == set(self._plan.outputs)):
            trial.problem = f"The samples prove nothing: {some(sorted(evidence.void))} is empty or NaN on all of them. Give real inputs with --data."
        if trial.problem or not (sites or (evidence.weak and not self.budget)):
            return
        pairs, _ = self.pairs(trial, self._first[0])
        other = (
            self.reference.trace(self.model_feeds(self._first[1].feeds))
            if len(self._first) > 1 and evidence.weak
            else None
        )
        probes = {pair.ours.tensor: pair for pair in counterparts(pairs) if pair.ours.tensor in sites}
        for name in sorted(evidence.weak - evidence.void):
            found = telling_tensors(self._plan.outputs[name], pairs, other)
            probes |= {pair.ours.tensor: pair for pair in found}
            if not found and name not in evidence.differing:
                if is_generated:
                    trial.problem = f"The generated samples prove nothing: {name} is the same on all of them. Give real inputs with --data."
                trial.notes[f"{name} hardly varies over the samples, so they say little about it"] = None
        for tensor, pair in probes.items():
            want = pair.ours.value
            tally = Tally(tensor.removesuffix(":0"), self._recipe.rtol, self._recipe.atol)
            is_half = any(
                other.ours.value.dtype.itemsize == 2 and other.ours.value.dtype.kind != "i" for other in pairs
            )
            if pair.view is not None and not is_half and not trial.notes:
                tally.add(pair.view.astype(want.dtype), want, self._first[0].names)
                trial.probes.append(tally.result(internal=True))
        if not all(probe.passed for probe in trial.probes) and trial.worst:
            trial.worst = replace(trial.worst, sample=self._first[0])

    def verdict(self, trial: Trial) -> Check:
        outputs = (*(tally.result() for tally in trial.tallies.values()), *trial.probes)
        notes = (*trial.file.notes, *self._notes, *trial.notes)
        file, kind = trial.file, "generated" if self._data is None else "given"
        return Check(
            file.file, file.runtime, self.reference.against, trial.rows, kind, outputs, notes, trial.problem
        )  # type: ignore[arg-type]

    def localise(self, trial: Trial) -> tuple[Divergence | None, list[tuple[str, float]]]:
        """The first divergence on the worst sample, if the file failed, and its error by depth."""
        if trial.worst is None or not trial.worst.got:
            return None, []
        sample, check = self._worst_row(trial), self.verdict(trial)
        pairs, converted = self.pairs(trial, sample)
        failed = {self._plan.outputs.get(x.name, f"{x.name}:0") for x in check.outputs if not x.passed}
        found = first_divergence(pairs, converted, failed, sample.names[0]) if failed else None
        return found, depth_profile(pairs)

    def _worst_row(self, trial: Trial) -> Sample:
        """One row is enough to trace, and a large batch would not fit in memory with all its tensors."""
        assert trial.worst is not None
        sample = trial.worst.sample
        named = [
            name
            for tally in trial.tallies.values()
            if tally.worst > 1
            for name in tally.result().worst_samples
        ]
        row = next((sample.names.index(name) for name in named if name in sample.names), 0)
        if len(sample.names) <= 8 or any(
            not port.shape or isinstance(port.shape[0], int) for port in self.ports
        ):
            return sample
        return Sample(
            (sample.names[row],), {name: value[row : row + 1] for name, value in sample.feeds.items()}
        )
