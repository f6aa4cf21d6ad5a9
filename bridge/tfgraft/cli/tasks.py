"""What the worker process runs for each command."""

import sys
from dataclasses import replace
from importlib import import_module
from typing import Any

from tfgraft.job import Job
from tfgraft.progress import Progress


def run_job(function: str, job: Job, *arguments: Any, progress: Progress) -> Any:
    if not job.is_onnx:
        progress("Loading TensorFlow")
        _import_tensorflow(with_keras=job.model.kind in ("keras", "hdf5"))
    module, _, name = function.partition(":")
    return getattr(import_module(module), name)(replace(job, progress=progress), *arguments)


def _import_tensorflow(with_keras: bool) -> None:
    """TensorFlow imports Keras if it can, and Keras imports SciPy: a third of the time, for nothing."""
    if "tensorflow" in sys.modules:
        return
    unused = ["scipy", "pandas", "jax", *(() if with_keras else ("keras", "tf_keras", "h5py"))]
    hidden = [name for name in unused if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        import_module("tensorflow")
    finally:
        for name in hidden:
            del sys.modules[name]
