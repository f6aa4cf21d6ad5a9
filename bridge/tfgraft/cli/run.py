"""Has a worker process do a command's tasks, and prints what comes back."""

import json
import signal
import sys
from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import Any

import click

from tfgraft.cli.progress_display import progress_display
from tfgraft.errors import ParityError, TfgraftError, printable
from tfgraft.files.staging import STOP_SIGNALS
from tfgraft.report import terminal
from tfgraft.request.progress import Progress
from tfgraft.results import JSON_VERSION, to_json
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
        with progress_display() as progress:
            outcomes = list(_outcomes(command, flags, progress))
    except KeyboardInterrupt:
        click.echo("Interrupted.", err=True)
        return _INTERRUPTED
    _print(command, outcomes, flags)
    return max(outcome.exit_code if isinstance(outcome, TfgraftError) else 0 for outcome in outcomes)


def _outcomes(command: str, flags: dict[str, Any], progress: Progress) -> Iterator[Any]:
    """A worker that crashes gives way to a new one, for the models that are left."""
    pending = list(range(len(flags.get("models") or [None])))
    environment = {} if command == "bench" else _ENVIRONMENT
    while pending:
        with closing(Child("A library", environment=environment, shows_log=bool(flags["verbose"]))) as worker:
            try:
                tasks = worker.create("tfgraft.cli.tasks:start", command, flags, doing="starting")
                while pending:
                    yield tasks.call("outcome", pending[0], doing="starting", progress=progress)
                    pending.pop(0)
            except TfgraftError as crash:
                pending.pop(0)
                yield type(crash)(f"{crash} Run again with -v for its log.")


def document(command: str, outcome: Any) -> Any:
    if not isinstance(outcome, TfgraftError):
        body = {"files": outcome} if command == "bench" else outcome
        return to_json(body) if command == "get" else {"version": JSON_VERSION, **to_json(body)}
    result = to_json(outcome.result) if isinstance(outcome, ParityError) and outcome.result else {}
    error = {"type": type(outcome).__name__, "message": str(outcome), "exit_code": outcome.exit_code}
    choices = {"choices": to_json(outcome.choices)}
    return {"version": JSON_VERSION, "first_divergence": None, **result, "error": error | choices}


def _print(command: str, outcomes: list[Any], flags: dict[str, Any]) -> None:
    is_many, failed = len(outcomes) > 1, []
    if flags["json"]:
        documents = [document(command, outcome) for outcome in outcomes]
        click.echo(json.dumps({"version": JSON_VERSION, "results": documents} if is_many else documents[0]))
    for index, outcome in enumerate(outcomes):
        shown = getattr(outcome, "result", None) if isinstance(outcome, TfgraftError) else outcome
        if shown is not None and not flags["json"]:
            click.echo("\n".join([*[""] * (index > 0), *_lines(command, shown, flags)]))
        if isinstance(outcome, TfgraftError):
            failed.append(model := printable(str(flags["models"][index])) if is_many else "")
            label = ("Failed" if outcome.exit_code == 1 else "Error") + f" ({model})" * is_many
            click.echo(f"{label}: {outcome}", err=True)
    if is_many and not flags["json"]:
        but = f"; not: {', '.join(failed)}" if failed else ""
        click.echo(f"\n{len(outcomes) - len(failed)} of {len(outcomes)} converted{but}")


def _lines(command: str, outcome: Any, flags: dict[str, Any]) -> Iterable[str]:
    if command == "get":
        written = printable(f"Wrote {len(outcome)} arrays to {flags['npz']}")
        return [written] if flags["npz"] else terminal.values(outcome)
    if command in ("inspect", "bench"):
        return terminal.inspection(outcome) if command == "inspect" else terminal.timings(outcome)
    return terminal.summary(outcome, is_brief=not flags["verbose"])
