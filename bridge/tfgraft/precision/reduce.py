"""Reduce verified fp32 files to fp16 or int8 under the accuracy guard, and check such files again.

The ONNX graph is reduced, and each target exports that as it would any other. What is judged is the file
that is delivered.
"""

import gc
import math
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

import onnx_graphsurgeon as gs

from tfgraft.errors import ParityError, RequestError, each, quoted, some
from tfgraft.files.onnx_file import save_onnx
from tfgraft.judge.judge import Judge
from tfgraft.judge.ports import Converted
from tfgraft.precision.builder import Builder, Setting
from tfgraft.precision.guard import AT_MOST, Guard, Verdict
from tfgraft.precision.half_builder import HalfBuilder
from tfgraft.precision.halves import Case, leading
from tfgraft.precision.int8_builder import Arithmetic, Int8Builder
from tfgraft.precision.search import MOST_IN_FLOAT, search
from tfgraft.request.job import Job
from tfgraft.results import Check, PrecisionResult
from tfgraft.targets.target import Target
from tfgraft_passes.targets.precision.layers import float_bytes, quantised_bytes

_ROWS_FOR_RANGES = 300
_ROWS_FOR_MEANS = 64  # where no range is fixed, the data only corrects biases and ranks layers
_PROBED_ROWS = 128  # for all layers together, which makes ranking cost about one trial
_LARGEST_SHARE = 0.8  # of the size of the weights; layers that share a kernel may each need their own
_ASK_FOR_DATA = "Generated samples may be unlike the model's real inputs, so give some with --data."


def require_reducible(graph: gs.Graph, job: Job) -> None:
    """What is wrong with the model comes first, so that nobody gathers data in vain."""
    precision, floats = job.recipe.precision, float_bytes(graph)
    if 4 * quantised_bytes(graph) > floats:  # most of the weights, by their number
        raise RequestError(
            f"The model's weights are quantised already, and {precision} would round them a second time. "
            "Drop --precision to keep them as they are, or start from the float model."
        )
    if not floats:
        raise RequestError(f"The model has no float32 weights to store as {precision}. Drop --precision.")
    if precision == "int8" and not job.recipe.weights_only and job.data is None:
        raise RequestError(
            "int8 sets the range of each activation from real inputs, and random ones give wrong ranges. "
            "Pass --data. Or add --weights-only, or use --precision int8-dynamic; these need no data."
        )


def reduce_precision(
    judge: Judge, onnx: Path, files: Mapping[Target, Path], has_loops: bool
) -> list[PrecisionResult]:
    """Rewrite in place the files that were exported from `onnx`. Raises ParityError if no reduced one fits."""
    guard, recipe = Guard(judge), judge.job.recipe
    if not guard.held_out:
        raise RequestError(
            "The accuracy guard needs samples that calibration has not seen. Pass --data with at least two; "
            "a few hundred make the result trustworthy."
        )
    evidence = judge.feeder.evidence
    if guard.is_generated and evidence.weak >= set(guard.held_out[0].expected):
        raise ParityError(
            f"{some(sorted(evidence.weak))} hardly changes on generated samples, so they cannot show what "
            f"{recipe.precision} costs. Give real inputs with --data."
        )
    is_symmetric = any(target.needs_symmetric_int8 for target in files)
    reductions: list[_Reduction] = []
    with tempfile.TemporaryDirectory(dir=onnx.parent) as scratch:
        for target, file in files.items():
            weights_only = recipe.weights_only or recipe.precision not in target.computes_in
            alike = next((x for x in reductions if x.weights_only == weights_only), None)
            builder = alike.builder if alike else _builder(judge, guard, onnx, weights_only, is_symmetric)
            folder = Path(tempfile.mkdtemp(dir=scratch))
            reduction = _Reduction(judge, guard, builder, target, folder / onnx.name, has_loops, weights_only)
            reduction.fit(alike.setting if alike else None, _size(target, file))
            reductions.append(reduction)
        for reduction, (target, file), trial in zip(reductions, files.items(), judge.trials, strict=True):
            target.close(trial.file.runner)  # Windows cannot replace a file that is open
            reduction.replace(file)
    return [reduction.result for reduction in reductions]


def _builder(judge: Judge, guard: Guard, onnx: Path, weights_only: bool, is_symmetric: bool) -> Builder:
    precision, progress = judge.job.recipe.precision, judge.job.progress
    progress(f"Reducing to {precision}")
    builder: Builder
    if precision == "fp16":
        builder = HalfBuilder(onnx, guard.is_generated, progress, weights_only)
    else:
        static: Arithmetic = "static and symmetric" if is_symmetric else "static"
        arithmetic: Arithmetic = "float" if weights_only else static if precision == "int8" else "dynamic"
        per_channel = judge.job.recipe.opset >= 13  # before that, DequantizeLinear takes one scale
        builder = Int8Builder(onnx, guard.is_generated, progress, arithmetic, per_channel)
    # Nothing is fitted to the rows that fp16 sees: they show which tensors would overflow.
    cases = guard.calibration + guard.held_out if precision == "fp16" else _calibration(guard, builder)
    probes = leading(cases, max(1, _PROBED_ROWS // len(builder.sizes)), guard.by_rows)
    as_file = judge.trials[0].file.as_file
    builder.calibrate(*([as_file(case.sample.feeds) for case in some] for some in (cases, probes)))
    return builder


def _calibration(guard: Guard, builder: Builder) -> list[Case]:
    return leading(
        guard.calibration, _ROWS_FOR_RANGES if builder.has_ranges else _ROWS_FOR_MEANS, guard.by_rows
    )


def _size(target: Target, file: Path) -> int:
    return sum(path.stat().st_size for path in target.files(file) if path.exists())


class _Reduction:
    """The trials for one target. Each has a folder of its own, and only those that fit are kept."""

    def __init__(
        self,
        judge: Judge,
        guard: Guard,
        builder: Builder,
        target: Target,
        onnx: Path,
        has_loops: bool,
        weights_only: bool,
    ) -> None:
        self._judge, self._guard, self._target, self._onnx = judge, guard, target, onnx
        self.builder, self._has_loops, self.weights_only = builder, has_loops, weights_only
        self._name, self._precision = target.file_for(judge.job.recipe, onnx).name, judge.job.recipe.precision
        self._verdicts: dict[Setting, Verdict] = {}
        self._fitting: dict[Setting, tuple[Path, list[str]]] = {}

    def _trial(self, setting: Setting) -> Verdict:
        if setting in self._verdicts:
            return self._verdicts[setting]
        stage = f"Trial {len(self._verdicts) + 1} of {self._name}: {_in_words(setting)}"
        self._judge.job.progress(stage)
        gc.collect()  # the last trial's graph is full of cycles, and holds a copy of the weights
        graph, onnx = (
            self.builder.build(setting),
            Path(tempfile.mkdtemp(dir=self._onnx.parent), self._onnx.name),
        )
        if (share := float_bytes(graph) / self.builder.float_bytes) > MOST_IN_FLOAT:
            verdict = Verdict([], [f"{share:.0%} of the bytes of its weights would stay float32"])
        elif (share := share + quantised_bytes(graph) / self.builder.float_bytes) > _LARGEST_SHARE:
            verdict = Verdict([], [f"its weights would take {share:.2f} of their fp32 size"])
        else:
            save_onnx(graph, onnx, self.builder.metadata)
            del graph
            file = self._target.export(onnx)
            opened = self._judge.open(self._target, file, self._has_loops, onnx)
            verdict = self._guard.assess(opened, stage)
            self._target.close(opened.runner)
        if verdict.problems:
            shutil.rmtree(onnx.parent, ignore_errors=True)
        else:
            self._fitting[setting] = file, self.builder.out_of_range
        return self._verdicts.setdefault(setting, verdict)

    def fit(self, likely: Setting | None, bytes_before: int) -> None:
        """`likely` is what fitted in another runtime."""
        is_found = likely is not None and not self._trial(likely).problems
        self.setting = setting = likely if likely and is_found else search(self.builder, self._trial)
        verdict, rename = self._trial(setting), self._judge.job.recipe.rename
        if verdict.problems:
            raise ParityError(*self._refusal(setting))
        (file, out_of_range), builder = self._fitting[setting], self.builder
        computing = {*builder.computing} - {*setting.float_arithmetic, *out_of_range}
        names = [rename.get(x.output.name, x.output.name) for x in verdict.gauges]
        self.result = PrecisionResult(
            file=self._name,
            runtime=self._target.stand_in or self._target.title,
            precision=self._precision,
            weights_only=self._judge.job.recipe.weights_only or not self._target.computes_in,
            bytes_before=bytes_before,
            bytes_after=_size(self._target, file),
            calibration_samples=sum(case.rows for case in _calibration(self._guard, builder)),
            held_out_samples=sum(case.rows for case in self._guard.held_out),
            budget={name: gauge.bounds for name, gauge in zip(names, verdict.gauges, strict=True)},
            measures={name: gauge.measures for name, gauge in zip(names, verdict.gauges, strict=True)},
            layers=len(builder.sizes),
            returned_to_float=setting.float_weights,
            out_of_range=tuple(out_of_range),
            float_arithmetic=tuple(x for x in setting.float_arithmetic if x not in setting.float_weights),
            reduced_arithmetic=len(computing - {*setting.float_weights}),
            trials=len(self._verdicts),
            data="generated" if self._guard.is_generated else "given",
        )

    def _refusal(self, careful: Setting) -> list[str]:
        first = next(iter(self._verdicts.values()))
        lines = [
            f"{self._name} as {self._precision} is over the accuracy budget: {'; '.join(first.problems)}."
        ]
        if (last := self._trial(careful)) is not first:
            lines.append(f"With {_in_words(careful)}, which is as far as it may go: {last.problems[0]}.")
        if self._guard.is_generated:
            return [*lines, _ASK_FOR_DATA]
        smallest = min(
            (x for x in self._verdicts.values() if x.gauges), key=lambda x: x.distance, default=None
        )
        reached = smallest and _reached(smallest)
        higher = "drop --precision" if self._precision == "fp16" else "use --precision fp16"
        return [
            *lines,
            f"It would fit with {reached}; or {higher}." if reached else f"{higher.capitalize()}.",
        ]

    def replace(self, file: Path) -> None:
        reduced = self._target.files(self._fitting[self.setting][0])
        for new, old in zip(reduced, self._target.files(file), strict=True):
            old.unlink(missing_ok=True)
            if new.exists():
                new.replace(old)


def _in_words(setting: Setting) -> str:
    counts = {"float arithmetic": len(setting.float_arithmetic), "float weights": len(setting.float_weights)}
    parts = [f"{what} in {count} layer{'s' * (count > 1)}" for what, count in counts.items() if count]
    return " and ".join(parts) or ("all layers reduced" if setting.clips else "unclipped ranges")


def _reached(verdict: Verdict) -> str | None:
    """The flags of a budget that a file meets, with a quarter to spare for the samples that it was not run on."""
    bounds: dict[str, float] = {}
    for gauge in verdict.gauges:
        for key, bound in gauge.output.budget.items():
            if not math.isfinite(value := gauge.measures.get(key, math.inf)):
                return None
            spared = 1.25 * value if key in AT_MOST else value - 2 if key == "psnr" else 1.25 * value - 0.25
            bounds[key] = (max if key in AT_MOST else min)(bounds.get(key, bound), bound, max(spared, 0))
    is_all = bounds and not any(gauge.threshold for gauge in verdict.gauges)
    return quoted(*each("--budget", (f"{key}={x:.3g}" for key, x in bounds.items()))) if is_all else None


def verify_reduced(judge: Judge, file: Converted) -> None:
    """Raises ParityError unless the file is within the budget that `convert` would hold it to."""
    judge.job.progress("Verifying")
    for _ in judge.feeder:
        pass
    guard, result, precision = Guard(judge), judge.result, judge.job.recipe.precision
    verdict, rows = guard.on_all(file), sum(case.rows for case in guard.calibration + guard.held_out)
    notes = *file.notes, f"the file is {precision}, so the accuracy budget applies"
    outputs = tuple(gauge.result() for gauge in verdict.gauges)
    sides = file.file, file.runner.runtime, judge.reference.against
    result.checks += [Check(*sides, rows, "generated" if guard.is_generated else "given", outputs, notes)]
    result.assumed = judge.reference.assumed
    if verdict.problems:
        advice = "If it was made with a --budget, give the same here."
        raise ParityError(
            f"{file.file} is {precision}, and over the accuracy budget: {'; '.join(verdict.problems)}.",
            f"{_ASK_FOR_DATA} {advice}" if guard.is_generated else advice,
        )
    result.verdict = "verified"
