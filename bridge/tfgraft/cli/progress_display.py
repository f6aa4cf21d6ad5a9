"""Shows progress on standard error."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from tfgraft.errors import printable
from tfgraft.request.progress import Progress


@contextmanager
def progress_display() -> Iterator[Progress]:
    """A live bar on a terminal; elsewhere, a line for each stage once a run has grown long."""
    if not sys.stderr.isatty():
        yield _Lines()
        return
    from rich import progress as bars
    from rich.console import Console

    stage = bars.TextColumn("{task.description}", markup=False)
    columns = bars.SpinnerColumn(), stage, bars.BarColumn(), bars.TimeElapsedColumn()
    display = bars.Progress(*columns, console=Console(stderr=True), transient=True)
    task = display.add_task("", total=None)

    def show(stage: str, done: int | None = None, total: int | None = None, /) -> None:
        is_counted = done is not None and total is not None and done <= total
        display.tasks[0].total = total if is_counted else None
        display.update(
            task, description=printable(stage) + (f" ({done:,})" if done else ""), completed=done or 0
        )

    with display:
        yield show


class _Lines:
    _QUIET_SECONDS = 10

    def __init__(self) -> None:
        self._next = time.monotonic() + self._QUIET_SECONDS

    def __call__(self, stage: str, done: int | None = None, total: int | None = None, /) -> None:
        if time.monotonic() > self._next:
            self._next = time.monotonic() + (self._QUIET_SECONDS if done else 0)
            print(printable(stage) + (f" ({done:,})" if done else ""), file=sys.stderr)
