"""`get` on an ONNX file."""

import tempfile
from pathlib import Path

import onnx_graphsurgeon as gs

from tfgraft.commands.get_values import expand, over_samples
from tfgraft.errors import ModelError
from tfgraft.files.onnx_file import save_onnx
from tfgraft.operate.onnx_cuts import cut_onnx, find_onnx_tensor
from tfgraft.request.job import Job
from tfgraft.runtimes.arrays import Values
from tfgraft.runtimes.onnxruntime import OnnxRunner, RunnerError
from tfgraft.sources.source import OnnxSource


def get_from_onnx(source: OnnxSource, job: Job) -> Values:
    tensors, values = source.graph.tensors(), {}
    stored = [name for name, tensor in tensors.items() if isinstance(tensor, gs.Constant)]
    names = expand(job.names, tensors, stored, tensors)
    found = {name: find_onnx_tensor(tensors, name, "Cannot get") for name in names}
    if computed := list({x.name: None for x in found.values() if not isinstance(x, gs.Constant)}):
        part = cut_onnx(source, job.recipe.with_options(outputs=computed))
        file = Path(job.stack.enter_context(tempfile.TemporaryDirectory(prefix="tfgraft-")), "part.onnx")
        try:
            runner = OnnxRunner(save_onnx(part.graph, file, {})[0], job.recipe.time_limit)
            values = over_samples(job, part.plan, runner.run)
        except RunnerError as error:
            raise ModelError(f"{error} Check the file and the data.") from error
    return {name: x.values if isinstance(x, gs.Constant) else values[x.name] for name, x in found.items()}
