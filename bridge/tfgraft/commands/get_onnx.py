"""`get` on an ONNX file."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import onnx_graphsurgeon as gs

from tfgraft.commands.from_onnx import find_onnx_tensor, read_onnx
from tfgraft.commands.get import expand, over_samples
from tfgraft.errors import ModelError
from tfgraft.files.onnx_file import load_onnx, save_onnx
from tfgraft.request.job import Job
from tfgraft.runtimes.arrays import Array
from tfgraft.runtimes.onnxruntime import OnnxRunner, RunnerError


def get_from_onnx(job: Job, names: Sequence[str]) -> dict[str, Array]:
    tensors = load_onnx(job.model.path)[0].tensors()
    stored = [name for name, tensor in tensors.items() if isinstance(tensor, gs.Constant)]
    found = {
        name: find_onnx_tensor(tensors, name, "Cannot get")
        for name in expand(names, tensors, stored, tensors)
    }
    computed = list({tensor.name: None for tensor in found.values() if not isinstance(tensor, gs.Constant)})
    values = _evaluate(replace(job, recipe=job.recipe.with_options(outputs=computed))) if computed else {}
    return {name: x.values if isinstance(x, gs.Constant) else values[x.name] for name, x in found.items()}


def _evaluate(job: Job) -> dict[str, Array]:
    part = read_onnx(job)
    with tempfile.TemporaryDirectory(prefix="tfgraft-") as folder:
        try:
            runner = OnnxRunner(
                save_onnx(part.graph, Path(folder, "part.onnx"), {})[0], job.recipe.time_limit
            )
            return over_samples(job, part.plan.inputs, job.recipe.outputs, runner.run)
        except RunnerError as error:
            raise ModelError(f"{error} Check the file and the data.") from error
