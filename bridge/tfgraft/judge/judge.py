"""Opens the reference and the converted files, compares them, and fills in the result."""

import tempfile
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from tfgraft.errors import ParityError
from tfgraft.files.npz import npz_bytes
from tfgraft.files.onnx_file import load_onnx, save_onnx
from tfgraft.files.staging import deliver
from tfgraft.judge.extended import Endings, Extended
from tfgraft.judge.feeder import Feeder
from tfgraft.judge.findings import explain_failure
from tfgraft.judge.parity import Parity, Trial
from tfgraft.judge.ports import Converted
from tfgraft.judge.reference import Reference
from tfgraft.judge.same_noise import fix_in_onnx
from tfgraft.judge.tensorflow_reference import TensorFlowReference
from tfgraft.plan import LiteFile, OnnxFile, Plan
from tfgraft.request.job import Job
from tfgraft.results import Result
from tfgraft.runtimes.onnxruntime import OnnxRunner
from tfgraft.samples.generated import Bounds
from tfgraft.targets.target import Target
from tfgraft_passes.claims import Activation, Resize

_SATURATES = (
    "onnxruntime's 8-bit kernels overflow on this CPU, so the file was checked with the session option "
    "session.x64quantprecision=1; set that wherever it runs on such a CPU"
)


class Judge:
    """`trials` and `profile` keep what a report shows beyond the result."""

    def __init__(self, job: Job, plan: Plan, result: Result) -> None:
        self._endings = Endings(plan, job.stack)
        self.job, self.result, self._plan, self._stack = job, result, self._endings.delivered, job.stack
        self.trials: list[Trial] = []
        self.profile: list[tuple[str, float]] = []

    @cached_property
    def reference(self) -> Reference:
        model = self._open_model(self._endings.model)
        return Extended(model, self._endings) if self._endings.steps else model

    def _open_model(self, plan: Plan) -> Reference:
        original = plan.original
        if isinstance(original, OnnxFile):
            from tfgraft.judge.onnx_reference import OnnxReference

            return OnnxReference(original, plan, self.job.recipe)
        if isinstance(original, LiteFile):
            from tfgraft.judge.lite.reference import LiteReference

            return LiteReference(original, plan, self.job.recipe, self._stack)
        return TensorFlowReference(original, plan, self.job.recipe, self._stack)

    def start(self, bounds: Bounds, is_reduced: bool = False) -> None:
        """Check the claims and get the first answers. With `is_reduced`, keep them for the accuracy guard."""
        job = self.job
        self.feeder = Feeder(self.reference, self._plan, job.recipe, job.data, bounds, is_reduced)
        self._parity = Parity(self.feeder)
        self.threshold_of = self._parity.threshold_of
        self.feeder.run_ahead()

    def open(self, target: Target, file: Path, has_loops: bool, onnx: Path | None = None) -> Converted:
        """Where randomness stays, what runs is a copy of `onnx` that draws the reference's numbers."""
        name, noise = file.name, self.reference.noise
        if noise:
            if onnx is None and target.suffix != ".onnx":
                raise ParityError(
                    f"{name} is random, and {target.title} cannot be given TensorFlow's numbers. Check an output "
                    "that is not, with --output, or verify the ONNX file."
                )
            graph, _ = load_onnx(onnx or file)
            fix_in_onnx(graph, noise)
            folder = Path(self._stack.enter_context(tempfile.TemporaryDirectory(prefix="tfgraft-")))
            file = target.export(save_onnx(graph, folder / "same_noise.onnx", {})[0])
        opened = Converted(
            name, target.open(file, has_loops), self._plan, self.job.recipe.map, onnx is not None
        )
        if self.reference.quantised() and isinstance(opened.runner, OnnxRunner):
            opened.notes += [_SATURATES] * opened.runner.sum_integers_exactly()
        opened.notes += target.caveats
        if self.job.data is None:
            _ = opened.outline  # read while the reference gives its first answers
        return opened

    def check(self, files: Sequence[Converted]) -> None:
        """Raises ParityError unless every file passes."""
        job, result, parity = self.job, self.result, self._parity
        job.progress("Verifying")
        self.trials = parity.check(files, job.progress)
        result.checks, result.assumed = list(map(parity.verdict, self.trials)), self.reference.assumed
        failed = [trial for trial, check in zip(self.trials, result.checks, strict=True) if not check.passed]
        if failed or job.recipe.report:
            job.progress("Tracing both sides")
            result.first_divergence, self.profile = parity.localise((failed or self.trials)[0])
        if failed:
            if job.recipe.save_failing and failed[0].worst:
                deliver({job.recipe.save_failing: npz_bytes(failed[0].worst.sample.feeds)})
                result.files.append(job.recipe.save_failing)
            raise ParityError(*explain_failure(result, job.recipe))
        result.verdict = "verified"
        if any(isinstance(edit.claim, Resize | Activation) for edit in self._plan.edits):
            result.drift = self.reference.drift(parity.feeder.model_feeds(parity.feeder.first[0].feeds))
