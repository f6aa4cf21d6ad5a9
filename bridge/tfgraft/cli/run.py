"""Has a worker process do a command's tasks, and prints what comes back."""

import signal
import sys
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import click

from tfgraft.cli.progress_display import progress_display
from tfgraft.errors import TfgraftError
from tfgraft.files.staging import STOP_SIGNALS
from tfgraft.request.progress import Progress
from tfgraft.runtimes.child import Child

_INTERRUPTED = 128 + signal.SIGINT
# The worker is ours alone, so TensorFlow's sessions can run in it, with the kernels that every CPU has.
_ENVIRONMENT = {"CUDA_VISIBLE_DEVICES": "-1", "KERAS_BACKEND": "tensorflow", "TF_ENABLE_ONEDNN_OPTS": "0"}


def run(command: str, flags: dict[str, Any]) -> int:
    """Returns the exit code."""
    for stop in set(STOP_SIGNALS) - {signal.SIGINT}:
        if signal.getsignal(stop) != signal.SIG_IGN:  # as under nohup
            signal.signal(stop, lambda number, _: sys.exit(128 + number))
    try:
        with closing(_start_worker(command, flags)) as worker:
            # Imported only now, while the worker starts.
            from tfgraft.cli.outcomes import print_outcomes

            with progress_display() as progress:
                outcomes = list(_outcomes(worker, command, flags, progress))
    except KeyboardInterrupt:
        click.echo("Interrupted.", err=True)
        return _INTERRUPTED
    print_outcomes(command, outcomes, flags)
    return max(outcome.exit_code if isinstance(outcome, TfgraftError) else 0 for outcome in outcomes)


def _start_worker(command: str, flags: dict[str, Any]) -> Child:
    environment = {} if command == "bench" else _ENVIRONMENT
    worker = Child("A library", environment=environment, shows_log=bool(flags["verbose"]))
    model = next(iter(flags.get("models") or ()), flags.get("model") or flags.get("recipe"))
    worker.begin("tfgraft.commands.head_start:head_start", command, model, flags.get("verify") is not False)
    return worker


def _outcomes(worker: Child, command: str, flags: dict[str, Any], progress: Progress) -> Iterator[Any]:
    """A worker that crashes gives way to a new one, for the models that are left."""
    pending = list(range(len(flags.get("models") or [None])))
    while pending:
        with closing(worker if worker.is_alive else _start_worker(command, flags)) as worker:
            try:
                tasks = worker.create("tfgraft.cli.tasks:start", command, flags, doing="starting")
                while pending:
                    yield tasks.call("outcome", pending[0], doing="starting", progress=progress)
                    pending.pop(0)
            except TfgraftError as crash:
                pending.pop(0)
                yield type(crash)(f"{crash} Run again with -v for its log.")
