"""Prints the outcomes of a command's tasks, as text or as one JSON document."""

import json
from collections.abc import Iterable
from typing import Any

import click

from tfgraft.errors import ParityError, TfgraftError, printable
from tfgraft.report import terminal
from tfgraft.results import JSON_VERSION, to_json


def document(command: str, outcome: Any) -> Any:
    if not isinstance(outcome, TfgraftError):
        body = {"files": outcome} if command == "bench" else outcome
        return to_json(body) if command == "get" else {"version": JSON_VERSION, **to_json(body)}
    result = to_json(outcome.result) if isinstance(outcome, ParityError) and outcome.result else {}
    error = {"type": type(outcome).__name__, "message": str(outcome), "exit_code": outcome.exit_code}
    choices = {"choices": to_json(outcome.choices)}
    return {"version": JSON_VERSION, "first_divergence": None, **result, "error": error | choices}


def print_outcomes(command: str, outcomes: list[Any], flags: dict[str, Any]) -> None:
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
        written = printable(f"Wrote {len(outcome)} array{'s' * (len(outcome) != 1)} to {flags['npz']}")
        return [written] if flags["npz"] else terminal.values(outcome)
    if command in ("inspect", "bench"):
        return terminal.inspection(outcome) if command == "inspect" else terminal.timings(outcome)
    return terminal.summary(outcome, is_brief=not flags["verbose"])
