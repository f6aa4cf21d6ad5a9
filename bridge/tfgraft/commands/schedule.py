"""Finds each job's model and settles where its files go, before any work starts."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tfgraft.errors import ModelError, RequestError, TfgraftError
from tfgraft.files.staging import require_writable
from tfgraft.request.combinations import check_conversion
from tfgraft.request.job import Job, Located
from tfgraft.sources.formats import locate
from tfgraft.targets.known import wanted_by


def schedule(
    command: str, jobs: Sequence[Job | TfgraftError], also_written: Sequence[Path] = ()
) -> list[Job | TfgraftError]:
    """Each job as it can be run, or the error that stops it."""
    scheduled, claimed = list(jobs), set[Path]()
    for index, job in enumerate(jobs):
        try:
            if isinstance(job, Job):
                scheduled[index] = _settle(command, job, also_written, claimed)
        except TfgraftError as error:
            scheduled[index] = error
    return scheduled


def _settle(command: str, job: Job, also_written: Sequence[Path], claimed: set[Path]) -> Job:
    recipe = job.recipe
    job = replace(job, model=locate(job.model)) if isinstance(job.model, Path) else job
    read = [job.model.path, job.model.checkpoint] if isinstance(job.model, Located) else []
    read += [recipe.model, recipe.checkpoint, recipe.data, recipe.labels]
    written = [*filter(None, [recipe.report, recipe.save_failing]), *also_written]
    if command == "verify":
        if not job.converted.is_file():
            raise ModelError(f"{job.converted} does not exist. Give the converted .onnx or .xml file.")
        read.append(job.converted)
    if command == "convert":
        check_conversion(recipe, job.data is not None)
        onnx = recipe.output or Path()
        job = replace(job, output=onnx / f"{_stem(job)}.onnx" if onnx.is_dir() else onnx)
        if onnx.suffix.lower() in (".xml", ".bin"):
            raise RequestError(f"-o names the ONNX file. Give -o {onnx.with_suffix('.onnx')} --openvino.")
        written += [path for x in wanted_by(recipe) for path in x.files(x.file_beside(job.output))]
    for path in written:
        require_writable(path, read)
        if path.resolve() in claimed:
            raise RequestError(f"This command would write {path} twice. Rename one of the files.")
        claimed.add(path.resolve())
    return job


def _stem(job: Job) -> str:
    path = job.recipe.model
    if path is None:
        return re.sub(r"[^\w.-]", "_", job.name)
    path = path.resolve()
    if path.is_dir():
        return path.name
    if path.name in ("saved_model.pb", "saved_model.pbtxt", "checkpoint"):
        return path.parent.name
    return re.sub(r"\.(pb|pbtxt|h5|hdf5|keras|onnx|meta|index|data-.*|zip|tar(\.\w+)?|tgz)$", "", path.name)
