"""Works out all that a command reads and writes, for all its models, before any work starts."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from tfgraft.errors import ModelError, RequestError, TfgraftError
from tfgraft.files import ownership
from tfgraft.request.combinations import check_options
from tfgraft.request.job import Job, Located
from tfgraft.request.recipe import MODELS_NAME
from tfgraft.sources.formats import locate
from tfgraft.targets.known import target_of, wanted_by

Identity = tuple[int, int]


def schedule(
    command: str, jobs: Sequence[Job | TfgraftError], named: Iterable[Path] = ()
) -> list[Job | TfgraftError]:
    """Each job as it can be run, or the error that stops it. `named` are the files on the command line."""
    located = [_attempt(_located, command, job) for job in jobs]
    # A job that cannot run still has inputs to protect.
    readers = [new if isinstance(new, Job) else old for old, new in zip(jobs, located, strict=True)]
    files = (file for job in readers if isinstance(job, Job) for file in _reads(job))
    read = cache(lambda: {_identity(file) for file in (*named, *files) if os.path.exists(file)})
    for job in readers:
        report = job.recipe.report if isinstance(job, Job) and command != "get" else None
        if report and ownership.is_our_report(report) and _identity(report) not in read():
            with suppress(OSError):  # it would speak for this run, if this one ends before it has its own
                report.resolve().unlink()
    claimed: set[str] = set()

    def claim(command: str, job: Job) -> Job:
        paths = _writes(command, job)
        for path in paths:
            if path.exists() and _identity(path) in read():
                raise RequestError(
                    f"{path} is an input of this run, and would be overwritten. Choose another path."
                )
        places = [os.path.normcase(path.resolve()) for path in paths]
        for index, path in enumerate(paths):
            if places[index] in (*claimed, *places[:index]):
                raise RequestError(f"This command would write {path} twice. Rename one of the files.")
        _require_replaceable(command, job)
        claimed.update(places)
        return job

    return [_attempt(claim, command, job) for job in located]


def _attempt(step: Callable[[str, Job], Job], command: str, job: Job | TfgraftError) -> Job | TfgraftError:
    try:
        return step(command, job) if isinstance(job, Job) else job
    except TfgraftError as error:
        return error
    except OSError as error:
        return RequestError(f"Cannot use {error.filename}: {error.strerror}. Choose another path.")


def _identity(path: Path) -> Identity:
    status = path.stat()
    return status.st_dev, status.st_ino


def _located(command: str, job: Job) -> Job:
    job = replace(job, model=locate(job.model)) if isinstance(job.model, Path) else job
    check_options(command, job)
    if command == "verify" and not job.converted.is_file():
        raise ModelError(f"{job.converted} does not exist. Give the converted .onnx or .xml file.")
    if command != "convert":
        return job
    onnx = job.recipe.output or Path()
    if onnx.name == MODELS_NAME:
        (onnx := onnx.parent).mkdir(parents=True, exist_ok=True)
    if not onnx.is_dir() and onnx.suffix.lower() in (".xml", ".bin"):
        raise RequestError(f"-o names the ONNX file. Give -o {onnx.with_suffix('.onnx')} --openvino.")
    return replace(job, output=onnx / f"{_stem(job)}.onnx" if onnx.is_dir() else onnx)


def _stem(job: Job) -> str:
    if job.recipe.model is None:
        return re.sub(r"[^\w.-]", "_", job.name)
    path = Path(os.path.abspath(job.recipe.model))  # a link keeps its own name
    if path.is_dir():
        return path.name
    if path.name in ("saved_model.pb", "saved_model.pbtxt", "checkpoint"):
        return path.parent.name
    return re.sub(
        r"\.(pb|pbtxt|h5|hdf5|keras|tflite|json|onnx|meta|index|data-.*|zip|tar(\.\w+)?|tgz)$", "", path.name
    )


def _reads(job: Job) -> Iterator[Path]:
    recipe = job.recipe
    models = (
        [job.model.path, job.model.checkpoint, *job.model.beside] if isinstance(job.model, Located) else []
    )
    models += [recipe.model, recipe.checkpoint, job.converted if job.converted.name else None]
    for model in filter(None, models):
        yield from (model, *(model / "assets").rglob("*"), *(model / "variables").rglob("*"))
        with suppress(OSError):
            yield from ownership.external_data(model)
    yield from target_of(job.converted).files(job.converted) if job.converted.name else ()
    yield from filter(None, (job.recipe_file, recipe.data, recipe.labels))
    if recipe.data and recipe.data.is_dir():
        from tfgraft.samples.files import data_files

        with suppress(TfgraftError):
            yield from data_files(recipe.data, recipe.labels)


def _side_files(command: str, job: Job) -> list[tuple[Path, tuple[str, ...]]]:
    """What the job writes besides the model, with the suffixes of the files that each may replace."""
    files: list[tuple[Path | None, tuple[str, ...]]] = [(job.save_recipe, (".toml",)), (job.npz, (".npz",))]
    files += [(job.recipe.report, (".html", ".htm"))] * (command != "get")
    files += [(job.recipe.save_failing, (".npz",))] * (command in ("convert", "verify"))
    return [(path, suffixes) for path, suffixes in files if path]


def _writes(command: str, job: Job) -> list[Path]:
    targets = wanted_by(job.recipe) if command == "convert" else []
    models = [path for target in targets for path in target.files(target.file_for(job.recipe, job.output))]
    return [*models, *(path for path, _ in _side_files(command, job))]


def _require_replaceable(command: str, job: Job) -> None:
    """A file may replace only one of its own kind, and a file that the user did not name only one of ours."""
    for path in _writes(command, job):
        if not path.resolve().parent.is_dir():
            raise RequestError(
                f"Cannot write {path}: the folder {path.parent} does not exist. Create it first."
            )
        if path.exists() and not path.is_file():
            raise RequestError(f"Cannot write {path}: it is not an ordinary file. Choose another path.")
    named = _side_files(command, job)
    if command == "convert":
        named += [] if ownership.is_onnx(job.output) else [(job.output, (".onnx",))]
        for target in wanted_by(job.recipe)[1:]:
            file = target.file_for(job.recipe, job.output)
            for path in () if target.is_ours(file) else filter(Path.exists, target.files(file)):
                raise RequestError(
                    f"{path} is in the way, and tfgraft did not write it. Move it, or change -o."
                )
    for path, suffixes in named:
        if path.exists() and path.stat().st_size and path.suffix.lower() not in suffixes:
            raise RequestError(
                f"{path} exists and is no {suffixes[0]} file. Remove it, or choose another path."
            )
