"""Runs each converted file on the reference's samples, and judges it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import numpy as np

from tfgraft.errors import ParityError, RequestError, TfgraftError, some, suggestion
from tfgraft.judge.alone import Finding, check_alone, check_detectors
from tfgraft.judge.domain import why_undefined
from tfgraft.judge.evidence import telling_tensors
from tfgraft.judge.feeder import Feeder
from tfgraft.judge.gates import DETECTS, Gate, coverage
from tfgraft.judge.localise import Traces, counterparts, depth_profile, first_divergence
from tfgraft.judge.measures import Tally
from tfgraft.judge.ports import Converted
from tfgraft.judge.ranked import RANKERS, in_order_of
from tfgraft.judge.rounding import CUBIC_TABLE, Excuse, excuses, is_beyond_rounding, is_on_edge, vanishes
from tfgraft.judge.steps import compare_layers, is_within_spread
from tfgraft.request.progress import Progress
from tfgraft.request.recipe import Threshold
from tfgraft.results import Check, Divergence, OutputCheck
from tfgraft.runtimes.arrays import Values, is_half
from tfgraft.samples.sample import Sample
from tfgraft_passes.claims import Appended, NewName, Resize

_ASK_FOR_DATA = "Give real inputs with --data."
_MOST_TRACED_ROWS = 8
_ALWAYS_STEPPED = 3  # samples of an integer model whose layers are compared even if its outputs match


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
    is_excused: bool = False
    trace: Traces | None = None
    taken: set[Gate] = field(default_factory=set)
    # The gates that only a fed inner tensor took.
    alone: set[Gate] = field(default_factory=set)
    aimed: int = 0
    # For each sample on which an integer model was compared layer by layer, how many; and the layer that failed.
    stepped: list[int] = field(default_factory=list)
    divergence: Divergence | None = None

    @property
    def has_failed(self) -> bool:
        return self.worst is not None and self.worst.worst > 1

    def note(self, text: str) -> None:
        self.notes[text] = None


class Parity:
    """Compares files with the reference, on the samples of one feeder."""

    def __init__(self, feeder: Feeder) -> None:
        self.feeder = feeder
        self._reference, self._plan, self._recipe = feeder.reference, feeder.plan, feeder.recipe
        old_names = {claim.to: name for name, claim in self._plan.claims(NewName).items()}
        self._thresholds = {old_names.get(name, name): x for name, x in self._recipe.thresholds.items()}
        for name in sorted(self._thresholds.keys() - {"*", *self._plan.outputs}):
            hint = suggestion(name, self._plan.outputs)
            raise RequestError(f"--threshold {name}: the model has no such output.{hint}")
        is_chosen = self._thresholds or {"rtol", "atol"} & self._recipe.model_fields_set
        self._is_default = not is_chosen
        # A place in these is a rank, and no class.
        self._sorted_scores = {x.outputs[0] for x in self._plan.claims(Appended).values() if x.count}

    def check(self, files: Sequence[Converted], progress: Progress) -> list[Trial]:
        trials, done = [Trial(file) for file in files], 0
        will_explore = self.feeder.is_generated

        def samples() -> Iterator[tuple[Sample, Values]]:
            yield from self.feeder
            if any(not trial.rows and trial.problem is None for trial in trials):
                yield from self.feeder.last_resort()

        for sample, expected in samples():
            takes = self.feeder.explorer.taken_by(sample.feeds, will_explore)
            self._judge(trials, replace(sample, takes=takes), expected)
            done += 0 if sample.is_derived else len(sample.names)
            progress("Verifying", done, self.feeder.total)
        if will_explore and all(self.verdict(x).passed for x in trials):
            for sample, expected in self.feeder.aimed([file.outline for file in files]):
                self._judge(trials, sample, expected)
                if not all(self.verdict(trial).passed for trial in trials):
                    break
        for trial in trials:
            if will_explore and self.feeder.first and self.verdict(trial).passed:
                self._check_alone(trial, check_detectors)
            if self.verdict(trial).passed:
                trial.problem = self._lack_of_evidence(trial)
            if self.verdict(trial).passed and self._is_default:
                self._look_inside(trial, with_sites=trial is trials[0])
            is_open = (
                will_explore and self.verdict(trial).passed and self._is_default and not trial.is_excused
            )
            if is_open and self.feeder.explorer.can_afford_more(self.feeder.first[0].feeds):
                self._check_alone(trial, check_alone)
        return trials

    def _judge(self, trials: list[Trial], sample: Sample, expected: Values) -> None:
        judged = [x for x in trials if x.problem is None and self._compare(x, sample, expected)]
        for trial in judged:
            trial.taken |= sample.takes
            trial.aimed += sample.is_aimed
        if len(judged) < len(trials):
            self.feeder.explorer.reopen(sample.takes)

    def _in_order(self, expected: Values, got: Values) -> Values:
        is_ranked = any(step.op.startswith(RANKERS) for step in self.feeder.outline.steps)
        return in_order_of(expected, got) if is_ranked else got

    def threshold_of(self, output: str) -> Threshold | None:
        return self._thresholds.get(output) or self._thresholds.get("*")

    def _tally(self, name: str) -> Tally:
        return Tally(name, self._recipe.rtol, self._recipe.atol, self.threshold_of(name))

    def _compare(self, trial: Trial, sample: Sample, expected: Values) -> bool:
        """False if the sample was set aside."""
        try:
            got = trial.file.run(sample.feeds | ({} if sample.is_aimed else trial.state), expected)
        except ParityError as error:
            if sample.is_aimed and self._is_undefined(sample):
                return False
            trial.problem = f"{error} (on {sample.names[0]})"
            trial.worst = Case(sample, expected, {}, np.inf)
            return False
        trial.state = {name: got[output] for name, output in self.feeder.carried.items()}
        # A tolerance that the user chose is taken at its word, and one failure needs no second opinion.
        judged, columns = Excuse("", expected), self.feeder.evidence.columns
        if self._is_default and self._reference.quantised():
            if len(trial.stepped) < _ALWAYS_STEPPED or not judged.covers(got, columns):
                judged = self._in_steps(trial, sample, expected, got)
            got = self._in_order(judged.expected, got)
        elif not judged.covers(got, columns):
            got = self._in_order(expected, got)
            may_excuse = (self._is_default and not trial.has_failed) or sample.is_aimed
            if may_excuse and not judged.covers(got, columns):
                judged = self._excuse(trial, sample, expected, got) or judged
                got = self._in_order(judged.expected, got)
        if judged.is_chaotic:
            if not sample.is_aimed:
                trial.note(f"a generated sample was set aside: on it, {judged.reason}")
            return False
        worst, rows = 0.0, len(sample.names)
        for name, want in judged.expected.items():
            tally = trial.tallies.get(name) or trial.tallies.setdefault(name, self._tally(name))
            if sample.is_derived and not tally.judges_elements:
                continue  # a share or an average is one of the user's own samples
            theirs, slack, raw = got[name], judged.slack.get(name, 0.0), expected[name]
            if not judged.slack and want.shape == theirs.shape:
                want, theirs, raw = map(sample.unpadded, (want, theirs, raw))
            shares, is_measured = columns.get(name), not sample.is_aimed
            labels = None if name in self._sorted_scores else sample.labels
            found = tally.add(theirs, want, sample.names, labels, slack, shares, raw, is_measured)
            worst = max(worst, found)
        if sample.is_aimed and worst <= 1:
            trial.trace = None
        trial.rows += 0 if sample.is_derived else rows
        if trial.worst is None or worst > max(trial.worst.worst, sample.is_aimed):
            trial.worst = Case(sample, expected, got, worst)
        return True

    def _in_steps(self, trial: Trial, sample: Sample, expected: Values, got: Values) -> Excuse:
        """What an integer model's outputs should be, given how the file's layers rounded."""
        feeds, columns = self.feeder.model_feeds(sample.feeds), self.feeder.evidence.columns
        converted = trial.file.trace(sample.feeds, "integers")
        if (layers := compare_layers(self._reference, feeds, converted, sample)) is None:
            return Excuse("", expected)
        trial.problem, trial.divergence, trial.is_excused = layers.problem, layers.divergence, True
        if layers.problem:
            return Excuse("", expected)
        trial.stepped.append(layers.compared)
        traced, judged = trial.file.traced_answers(converted, got), Excuse("", layers.outputs)
        if judged.covers(self._in_order(layers.outputs, traced), columns):
            is_same = judged.covers(self._in_order(layers.outputs, got), columns)
            if not is_same and is_within_spread(self._reference, feeds, expected, got, traced):
                trial.note(
                    "with its layers fused, the runtime rounds otherwise, by no more than single steps explain"
                )
                return Excuse("", got)
        return judged

    def _is_undefined(self, sample: Sample) -> bool:
        try:
            return bool(why_undefined(self._reference.trace(self.feeder.model_feeds(sample.feeds))))
        except TfgraftError:
            return False

    def _excuse(self, trial: Trial, sample: Sample, expected: Values, got: Values) -> Excuse | None:
        is_ours = self.feeder.is_generated or sample.is_derived
        traces = cache(lambda: self._trace(trial, sample))
        fused = partial(trial.file.trace, sample.feeds)
        only_rounding = Excuse("the reference's outputs are only rounding", expected, is_chaotic=True)
        is_finite, columns = not is_beyond_rounding(expected, got), self.feeder.evidence.columns
        usual = trial.worst.expected if trial.worst and self.feeder.is_generated else None
        if is_finite and usual and vanishes(expected, got, usual, columns):
            return only_rounding
        if is_ours and (reason := why_undefined(traces().ours)):
            trial.trace = None
            return Excuse(reason, expected, is_chaotic=True)
        feeds, exact, chaos = self.feeder.model_feeds(sample.feeds), self.feeder.explorer.exact, None
        found = excuses(self._reference, feeds, expected, got, columns, exact, traces, fused)
        for excuse in found if is_finite else ():
            if excuse.covers(self._in_order(excuse.expected, got), columns):
                if not sample.is_aimed:
                    trial.note(
                        f"some elements are past the plain tolerance by rounding alone: {excuse.reason}"
                    )
                trial.is_excused, trial.trace = trial.is_excused or not sample.is_aimed, None
                return replace(excuse, is_chaotic=False)
            if excuse.is_chaotic and is_ours:
                chaos, trial.trace = only_rounding, None
        if (
            sample.is_aimed
            and is_finite
            and is_on_edge(self._reference, feeds, expected, got, columns, exact)
        ):
            chaos, trial.trace = only_rounding, None
        return chaos

    def _trace(self, trial: Trial, sample: Sample) -> Traces:
        """Empty, with a note on the trial, if either side cannot be traced."""
        try:
            theirs = trial.file.trace(sample.feeds)
            ours = self._reference.trace(self.feeder.model_feeds(sample.feeds))
        except TfgraftError as error:
            trial.note(f"inner tensors could not be compared: {error}")
            ours, theirs = [], []
        trial.trace = Traces(sample.names[0], ours, theirs)
        return trial.trace

    def _lack_of_evidence(self, trial: Trial) -> str | None:
        void = self.feeder.evidence.void
        blind = [
            x.node
            for x in self.feeder.explorer.gates
            if x.way == DETECTS and x not in trial.taken | trial.alone
        ]
        if blind and self.feeder.is_generated and self.feeder.evidence.weak - self.feeder.evidence.differing:
            return (
                f"Nothing is detected in any generated input, so {some(blind)} is unchecked. {_ASK_FOR_DATA}"
            )
        if not trial.rows and not trial.aimed:
            return f"The reference does not agree with itself on any generated input. {_ASK_FOR_DATA}"
        if void and (self.feeder.is_generated or void == set(self._plan.outputs)):
            return f"The samples prove nothing: {some(sorted(void))} is empty or NaN on all of them. {_ASK_FOR_DATA}"
        return None

    def _look_inside(self, trial: Trial, with_sites: bool) -> None:
        """Compare edit sites, and logits or other inner tensors where the outputs prove little."""
        evidence, first = self.feeder.evidence, self.feeder.first
        sites = {f"{node}:0" for node in self._plan.claims(Resize) if with_sites}
        weak = sorted(evidence.weak - evidence.void)
        if not (sites or weak) or trial.stepped:
            return
        pairs = self._trace(trial, first[0]).pairs()
        if weak and not pairs and self.feeder.is_generated:
            why = [*trial.notes][-1]
            trial.problem = f"The samples say little about {some(weak)}, and {why} {_ASK_FOR_DATA}"
            return
        has_second = weak and pairs and len(first) > 1 and not first[1].is_derived
        second = self._reference.trace(self.feeder.model_feeds(first[1].feeds)) if has_second else None
        probes = {pair.ours.tensor: pair for pair in counterparts(pairs) if pair.ours.tensor in sites}
        for name in weak:
            found = telling_tensors(self._plan.outputs[name], pairs, second)
            probes |= {pair.ours.tensor: pair for pair in found}
            if found or name in evidence.differing:
                continue
            if self.feeder.is_generated:
                trial.problem = f"The generated samples prove nothing: {name} never changes. {_ASK_FOR_DATA}"
            elif name in evidence.flat:
                trial.note(f"{name} has one value throughout the samples, so they say little about it")
        # Inner tensors carry the same rounding that the outputs were excused for, or that of half precision.
        if trial.is_excused or any(is_half(pair.ours.value) for pair in pairs):
            return
        has_cubic = any(pair.ours.op == "ResizeBicubic" for pair in pairs)
        for tensor, pair in probes.items():
            assert pair.view is not None
            name, want = tensor.removesuffix(":0"), pair.ours.value
            tally = Tally(name, atol=CUBIC_TABLE) if has_cubic else Tally(name)
            if tally.add(pair.view.astype(want.dtype), want, first[0].names) > 1 and trial.worst:
                trial.worst = replace(trial.worst, sample=first[0])
            trial.probes.append(tally.result(internal=True))

    def _check_alone(self, trial: Trial, check: Callable[..., Iterator[Finding]]) -> None:
        explorer = self.feeder.explorer
        missed = [gate for gate in explorer.gates if gate not in trial.taken]
        with suppress(TfgraftError):  # what cannot be traced stays listed as not exercised
            for tensor, gates, wrong in check(self.feeder, trial.file, missed):
                if wrong:
                    nodes = some(list(dict.fromkeys(gate.node for gate in gates)))
                    trial.problem = (
                        f"{some(wrong)} differs when {tensor} is fed on both sides, to reach {nodes}."
                    )
                    return
                trial.alone.update(gates)

    def verdict(self, trial: Trial) -> Check:
        file = trial.file
        outputs = (*(tally.result() for tally in trial.tallies.values()), *trial.probes)
        samples: Any = "generated" if self.feeder.is_generated else "given"
        counts = f"{min(trial.stepped, default=0)} of {len(self._reference.quantised())}"
        stepped = (
            f"{counts} integer tensors were compared one by one, and differ only by rounding; the outputs' errors "
            "are those roundings, carried through the model"
        )
        notes = (
            *file.notes,
            *self._reference.notes,
            *self.feeder.notes,
            *([stepped] if trial.stepped and not trial.problem else []),
            *trial.notes,
            *(x for y in trial.tallies.values() for x in y.notes),
        )
        explorer = self.feeder.explorer
        # A large model is looked into only by aimed samples, and there are none once a file has failed.
        gates = explorer.gates if explorer.has_looked or trial.alone else []
        covered = coverage(gates, trial.taken, trial.alone, trial.aimed)
        sides = file.file, file.runner.runtime, self._reference.against
        return Check(*sides, trial.rows, samples, outputs, notes, trial.problem, covered)

    def localise(self, trial: Trial) -> tuple[Divergence | None, list[tuple[str, float]]]:
        """The first divergence on a failing sample, if there is one, and its error by depth."""
        if trial.divergence or trial.worst is None or not trial.worst.got:
            return trial.divergence, []
        # A trace that is still held is of a sample that failed, or that was looked into.
        held = trial.trace or self._trace(trial, self._worst_row(trial, trial.worst.sample))
        pairs = held.pairs()
        names = [output.name for output in self.verdict(trial).outputs if not output.passed]
        failed = {self._plan.outputs.get(name, f"{name}:0") for name in names}
        found = first_divergence(pairs, held.theirs, failed, held.sample) if failed else None
        return found, depth_profile(pairs)

    def _worst_row(self, trial: Trial, sample: Sample) -> Sample:
        """One row is enough to trace, and a large batch would not fit in memory with all its tensors."""
        is_fixed = any(not port.shape or isinstance(port.shape[0], int) for port in self.feeder.ports)
        if len(sample.names) <= _MOST_TRACED_ROWS or is_fixed:
            return sample
        named = [name for x in trial.tallies.values() if x.worst > 1 for name in x.result().worst_samples]
        row = next((sample.names.index(name) for name in named if name in sample.names), 0)
        return sample.only(np.array([row]))
