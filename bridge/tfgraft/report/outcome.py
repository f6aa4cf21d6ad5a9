"""Ends a run: delivers its files, or records why it failed. The report is written either way."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from tfgraft.errors import ParityError
from tfgraft.files.staging import deliver
from tfgraft.judge.judge import Judge
from tfgraft.judge.reference import ClaimError
from tfgraft.results import Divergence


@contextmanager
def reporting_failure(judge: Judge) -> Iterator[None]:
    try:
        yield
    except ParityError as error:
        error.result = result = judge.result
        result.verdict, result.message = "failed", str(error)
        if isinstance(error, ClaimError):
            layer = error.node.rpartition("/")[0] or error.node
            result.first_divergence = Divergence(layer, error.node, "edit", None, None, 0, None, "wrong edit")
        deliver_result(judge, [])
        raise


def deliver_result(judge: Judge, staged: Sequence[Path]) -> None:
    """Those of the `staged` files that were written go beside the job's output."""
    job, result = judge.job, judge.result
    files: dict[Path, Path | bytes] = {job.output.with_name(x.name): x for x in staged if x.exists()}
    result.files += [*files, *filter(None, [job.recipe.report])]
    if job.recipe.report:
        from tfgraft.report.page import render_page

        page = render_page(result, judge.trials, judge.profile)
        files[job.recipe.report] = page.encode(errors="backslashreplace")
    deliver(files)
