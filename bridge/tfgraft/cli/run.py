"""Builds a command's jobs, has the worker do them, and prints what comes back."""

import json
import signal
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tfgraft.cli.options import recipe_options
from tfgraft.cli.progress_display import progress_display
from tfgraft.cli.worker import Task, supervise
from tfgraft.errors import ParityError, RequestError, TfgraftError, printable
from tfgraft.results import JSON_VERSION, to_json

_FUNCTIONS = {name: f"tfgraft.commands.{name}:{name}_job" for name in ("convert", "inspect", "get", "verify")}
_INTERRUPTED = 130


def run(command: str, flags: dict[str, Any]) -> int:
    """Returns the exit code."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        try:
            tasks, folders = _bench_task(flags) if command == "bench" else _tasks(command, flags)
        except TfgraftError as error:
            tasks, folders = [error], []
        with progress_display() as progress:
            done = supervise(
                [task for task in tasks if isinstance(task, Task)], folders, progress, flags["verbose"]
            )
            outcomes = [next(done) if isinstance(task, Task) else task for task in tasks]
            done.close()
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return _INTERRUPTED
    if len(outcomes) == 1:
        outcomes = [_saved(outcomes[0], flags)]
    _print(command, outcomes, flags)
    return max(outcome.exit_code if isinstance(outcome, TfgraftError) else 0 for outcome in outcomes)


def _bench_task(flags: dict[str, Any]) -> tuple[list[Any], list[Path]]:
    options = {key: flags[key] for key in ("threads", "batch", "seconds", "inputs", "device") if flags[key]}
    return [Task("tfgraft.bench:bench", (flags["files"],), options)], []


def _tasks(command: str, flags: dict[str, Any]) -> tuple[list[Any], list[Path]]:
    """A task, or the error that stops it, for each model; and the folders that they write to."""
    from tfgraft.sources.locate import locate

    models = flags.get("models") or [flags.get("model")]
    if len(models) == 1 and models[0] and models[0].suffix != ".toml":
        locate(models[0])  # a missing file is reported before the recipe's schema is built
    from tfgraft.files.paths import Targets
    from tfgraft.files.staging import require_writable
    from tfgraft.request.job import make_job
    from tfgraft.request.recipe_file import save_recipe

    options, tasks, folders, claimed = recipe_options(flags), list[Any](), list[Path](), set[Path]()
    if len(models) > 1 and (options.keys() & {"report", "save_failing"} or flags["save_recipe"]):
        raise RequestError(
            "--report, --save-failing and --save-recipe name one file. Use a recipe for each model."
        )
    if len(models) > 1 and "output" in options and not options["output"].is_dir():
        raise RequestError(
            f"With several models, -o names a folder, and {options['output']} is none. Create it."
        )
    for model in models:
        try:
            is_recipe = model is not None and model.suffix == ".toml"
            job = make_job(
                None if is_recipe else model, model if is_recipe else flags.get("recipe"), dict(options)
            )
            written = [job.recipe.report, job.recipe.save_failing]
            if command == "convert":
                written.append(target := Targets.of(job).onnx)
                if target.resolve() in claimed:
                    raise RequestError(
                        f"{model} and an earlier model would both write {target}. Set `output` in a recipe."
                    )
                claimed.add(target.resolve())
            for path in filter(None, [flags.get("save_recipe"), flags.get("npz")]):
                require_writable(path, job.sources)
            if flags.get("save_recipe"):
                save_recipe(job.recipe, flags["save_recipe"])
            folders += [path.parent.absolute() for path in written if path]
            extra = [flags[key] for key in ("names", "converted") if key in flags]
            tasks.append(Task("tfgraft.cli.tasks:run_job", (_FUNCTIONS[command], job, *extra), {}))
        except TfgraftError as error:
            tasks.append(error)
    return tasks, folders


def _saved(outcome: Any, flags: dict[str, Any]) -> Any:
    """Write `get`'s values, where that was asked for."""
    if not flags.get("npz") or isinstance(outcome, TfgraftError):
        return outcome
    from tfgraft.files.npz import npz_bytes
    from tfgraft.files.staging import write_atomically

    try:
        write_atomically(flags["npz"], npz_bytes(outcome))
    except TfgraftError as error:
        return error
    return outcome


def _document(command: str, outcome: Any) -> Any:
    if not isinstance(outcome, TfgraftError):
        body = {"files": outcome} if command == "bench" else outcome
        return to_json(body) if command == "get" else {"version": JSON_VERSION, **to_json(body)}
    result = to_json(outcome.result) if isinstance(outcome, ParityError) and outcome.result else {}
    error = {"type": type(outcome).__name__, "message": str(outcome), "exit_code": outcome.exit_code}
    return {"version": JSON_VERSION, "first_divergence": None, **result, "error": error}


def _print(command: str, outcomes: list[Any], flags: dict[str, Any]) -> None:
    if flags["json"]:
        documents = [_document(command, outcome) for outcome in outcomes]
        print(
            json.dumps(
                documents[0] if len(documents) == 1 else {"version": JSON_VERSION, "results": documents}
            )
        )
    for index, outcome in enumerate(outcomes):
        is_error = isinstance(outcome, TfgraftError)
        shown = outcome.result if isinstance(outcome, ParityError) else None if is_error else outcome
        if shown is not None and not flags["json"]:
            _show(command, shown, flags, gap=index > 0)
        if is_error:
            which = f" ({flags['models'][index]})" if len(outcomes) > 1 else ""
            print(
                f"{'Failed' if outcome.exit_code == 1 else 'Error'}{printable(which)}: {outcome}",
                file=sys.stderr,
            )
    if len(outcomes) > 1 and not flags["json"]:
        failed = [
            str(x)
            for x, outcome in zip(flags["models"], outcomes, strict=True)
            if isinstance(outcome, TfgraftError)
        ]
        print(
            printable(
                f"\n{len(outcomes) - len(failed)} of {len(outcomes)} converted"
                + (f"; not: {', '.join(failed)}" if failed else "")
            )
        )


def _show(command: str, outcome: Any, flags: dict[str, Any], gap: bool) -> None:
    from rich.console import Console

    from tfgraft.report import terminal

    lines: Iterable[Any]
    if command == "get":
        lines = (
            [printable(f"Wrote {len(outcome)} arrays to {flags['npz']}")]
            if flags["npz"]
            else terminal.values(outcome)
        )
    elif command in ("inspect", "bench"):
        lines = terminal.inspection(outcome) if command == "inspect" else [terminal.timings(outcome)]
    else:
        lines = terminal.summary(outcome, is_brief=not flags["verbose"])
    console = Console(
        highlight=False, markup=False, emoji=False, soft_wrap=True, width=None if sys.stdout.isatty() else 160
    )
    for line in [*[""] * gap, *lines]:
        console.print(line)
