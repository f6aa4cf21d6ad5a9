"""The last half of `convert` and `verify`: open the files, check them, and explain a failure."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tfgraft.errors import ParityError
from tfgraft.files.npz import npz_bytes
from tfgraft.files.staging import write_atomically
from tfgraft.judge.parity import Parity, Trial
from tfgraft.judge.ports import Converted
from tfgraft.judge.sides import ClaimError, Reference
from tfgraft.plan import Plan
from tfgraft.report.findings import explain_failure
from tfgraft.request.job import Job
from tfgraft.results import Divergence, Result
from tfgraft.runtimes.onnxruntime import OnnxRunner
from tfgraft.runtimes.runner import Runner


def open_file(path: Path, job: Job, has_loops: bool, stack: ExitStack) -> tuple[str, Runner]:
    """The runtime's name, and the file loaded in it."""
    seconds = job.recipe.time_limit if has_loops else None
    if path.suffix.lower() != ".xml":
        return OnnxRunner.runtime, OnnxRunner(path, seconds)
    from tfgraft.targets.openvino import OpenVinoRunner

    runner = stack.enter_context(OpenVinoRunner(path, job.recipe.device, time_limit=seconds))
    return f"OpenVINO on {job.recipe.device}", runner


def with_fixed_noise(path: Path, reference: Reference, folder: Path) -> Path:
    """A copy of the file that draws the reference's numbers, if randomness stays in the model."""
    if not reference.noise:
        return path
    from tfgraft.files.onnx_file import load_onnx, save_onnx
    from tfgraft.judge.noise import fix_in_onnx

    graph, _ = load_onnx(path)
    fix_in_onnx(graph, reference.noise)
    return save_onnx(graph, folder / "same_noise.onnx", {})[0]


class Judge:
    """Fills `result`, and keeps what a report shows beyond it."""

    def __init__(self, job: Job, plan: Plan, result: Result) -> None:
        self._job, self._plan, self.result = job, plan, result
        self.trials: list[Trial] = []
        self.profile: list[tuple[str, float]] = []

    def check(self, parity: Parity, files: Sequence[Converted]) -> None:
        """Raises ParityError unless every file passes."""
        job, result = self._job, self.result
        job.progress("Verifying")
        self.trials = parity.check(files, job.progress)
        result.checks = [parity.verdict(trial) for trial in self.trials]
        failed = [trial for trial, check in zip(self.trials, result.checks, strict=True) if not check.passed]
        if failed or job.recipe.report:
            job.progress("Tracing both sides")
            result.first_divergence, self.profile = parity.localise((failed or self.trials)[0])
        if failed:
            if job.recipe.save_failing and failed[0].worst:
                write_atomically(job.recipe.save_failing, npz_bytes(failed[0].worst.sample.feeds))
                result.files.append(job.recipe.save_failing)
            raise ParityError(*explain_failure(result, job.recipe))
        result.verdict = "verified"
        if self._plan.edits_of("resize"):
            feeder = parity.feeder
            result.drift = feeder.reference.drift(feeder.model_feeds(feeder.first[0].feeds))

    @contextmanager
    def reporting_failure(self) -> Iterator[None]:
        """Give a ParityError its result, and write the report all the same."""
        result = self.result
        try:
            yield
        except ParityError as error:
            result.verdict, result.message = "failed", str(error)
            if isinstance(error, ClaimError):
                layer = error.node.rpartition("/")[0] or error.node
                result.first_divergence = Divergence(
                    layer, error.node, "edit", None, None, 0.0, None, "wrong edit"
                )
            if report := self._job.recipe.report:
                result.files.append(report)
                write_atomically(report, self.page())
            error.result = result
            raise

    def page(self) -> bytes:
        from tfgraft.report.page import render_page

        return render_page(self.result, self.trials, self.profile).encode(errors="backslashreplace")
