"""Ends a run: delivers its files, or records why it failed. The report is written either way."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from tfgraft.errors import ParityError, RequestError
from tfgraft.files.ownership import external_data
from tfgraft.files.staging import deliver
from tfgraft.graph.steps import Step
from tfgraft.judge.judge import Judge
from tfgraft.judge.reference import ClaimError
from tfgraft.request.recipe_file import recipe_bytes
from tfgraft.results import Divergence
from tfgraft.targets.known import TARGETS
from tfgraft.targets.onnxruntime import OnnxRuntime


@contextmanager
def reporting_failure(judge: Judge, steps: Sequence[Step]) -> Iterator[None]:
    try:
        yield
    except ParityError as error:
        error.result = result = judge.result
        result.verdict, result.message = "failed", str(error)
        if isinstance(error, ClaimError):
            layer = error.node.rpartition("/")[0] or error.node
            result.first_divergence = Divergence(layer, error.node, "edit", None, None, 0, None, "wrong edit")
        deliver_result(judge, steps, [])
        raise


def deliver_result(judge: Judge, steps: Sequence[Step], staged: Sequence[Path]) -> None:
    """Those of the `staged` files that were written go beside the job's output."""
    job, result = judge.job, judge.result
    files: dict[Path, Path | bytes] = {job.output.with_name(x.name): x for x in staged if x.exists()}
    if files:
        result.stale = _stale(job.output, list(files))
        files |= {job.save_recipe: recipe_bytes(job.recipe, job.save_recipe)} if job.save_recipe else {}
    result.files += [*files, *filter(None, [job.recipe.report])]
    if job.recipe.report:
        from tfgraft.report.page import render_page

        files[job.recipe.report] = render_page(result, steps, judge.trials, judge.profile)
    deliver(files)


def _stale(onnx: Path, written: list[Path]) -> list[Path]:
    """The files of an earlier model that stay beside this one. Only now is it known whether it has a data file."""
    data, earlier_data = OnnxRuntime.weights_of(onnx), external_data(onnx)
    if data in written and data.exists() and not (OnnxRuntime.is_ours(onnx) and data in earlier_data):
        raise RequestError(f"{data} is in the way, and tfgraft did not write it. Move it, or change -o.")
    ours = [
        x
        for target in TARGETS
        if target.is_ours(file := target.file_beside(onnx))
        for x in target.files(file)
    ]
    return sorted(path for path in {*ours, *earlier_data} - {*written} if path.exists())
