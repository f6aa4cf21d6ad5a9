"""The worker's side of a command. It runs in a child process, so that a native crash is a clear error."""

import gc
import logging
import os
import traceback
from functools import cached_property
from pathlib import Path
from typing import Any

from tfgraft import errors
from tfgraft.cli.options import recipe_options
from tfgraft.cli.streams import steady_streams
from tfgraft.commands.run import run_scheduled
from tfgraft.commands.schedule import schedule
from tfgraft.errors import LimitError, RequestError, TfgraftError, quoted
from tfgraft.files.staging import deliver
from tfgraft.request.job import Job, make_job
from tfgraft.request.progress import Progress
from tfgraft.request.recipe_file import load_untrusted_recipe
from tfgraft.runtimes.child import report_progress


class Tasks:
    """One task for each model of the command line."""

    def __init__(self, command: str, flags: dict[str, Any], progress: Progress = report_progress) -> None:
        self._command, self._flags, self._progress = command, flags, progress

    def outcome(self, index: int) -> Any:
        """The task's result, or its error as one of the documented classes, which unpickle without heavy imports."""
        try:
            return self._run(index)
        except Exception as error:
            if self._flags["verbose"]:
                traceback.print_exc()
            if isinstance(error, MemoryError):
                return LimitError("There is not enough memory. Use smaller shapes or a larger machine.")
            if not isinstance(error, TfgraftError):
                return errors.fault_in_tfgraft(error)
            documented = next(base for base in type(error).__mro__ if base.__module__ == errors.__name__)
            plain = documented(*error.args)
            vars(plain).update(vars(error))
            return plain

    def _run(self, index: int) -> Any:
        flags = self._flags
        if self._command == "bench":
            from tfgraft.bench import bench

            options = {x: flags[x] for x in ("threads", "batch", "seconds", "inputs", "device") if flags[x]}
            return bench(flags["files"], **options, progress=self._progress)
        if index:
            gc.collect()  # the last model's graphs
        result = run_scheduled(self._command, self._jobs[index])
        if flags.get("npz"):
            from tfgraft.files.npz import npz_bytes

            deliver({flags["npz"]: npz_bytes(result)})
        return result

    @cached_property
    def _jobs(self) -> list[Job | TfgraftError]:
        flags, options = self._flags, recipe_options(self._flags)
        models = flags.get("models") or [flags.get("model")]
        if len(models) > 1 and (options.keys() & {"report", "save_failing"} or flags["save_recipe"]):
            raise RequestError("--report, --save-failing and --save-recipe take one model at a time.")
        if self._command == "inspect":
            options.setdefault("report", None)  # a recipe's is the conversion's, and stays as it is
        folder = options.get("output", "./")
        if len(models) > 1 and not (folder.endswith(("/", os.sep)) or Path(folder).is_dir()):
            raise RequestError(f"With several models, -o names a folder. Write it as {quoted(folder + '/')}.")
        return schedule(self._command, [self._job(model, options) for model in models], filter(None, models))

    def _job(self, model: Path | None, options: dict[str, Any]) -> Job | TfgraftError:
        fields = {
            key: self._flags.get(key) for key in ("names", "converted", "save_recipe", "npz", "tensors")
        }
        recipe = self._flags.get("recipe")
        try:
            if model is not None and model.suffix == ".toml":
                if recipe:
                    raise RequestError(f"{model} and --recipe are two recipes. Give one.")
                recipe, fields["recipe_file"] = load_untrusted_recipe(model), model
                model = None
            return make_job(model, recipe, options, **fields, progress=self._progress)
        except TfgraftError as error:
            return error


def start(command: str, flags: dict[str, Any]) -> Tasks:
    steady_streams()
    if flags["verbose"]:
        log = logging.getLogger("tfgraft")
        log.setLevel(logging.DEBUG)
        log.addHandler(logging.StreamHandler())
        log.propagate = False
    return Tasks(command, flags)
