"""What the worker process runs for each command."""

from dataclasses import replace
from importlib import import_module
from typing import Any

from tfgraft.cli.quick_start import import_tensorflow_core
from tfgraft.request.job import Job
from tfgraft.request.progress import Progress


def run_job(function: str, job: Job, *arguments: Any, progress: Progress) -> Any:
    if not job.is_onnx:
        progress("Loading TensorFlow")
        import_tensorflow_core()
    module, _, name = function.partition(":")
    return getattr(import_module(module), name)(replace(job, progress=progress), *arguments)
