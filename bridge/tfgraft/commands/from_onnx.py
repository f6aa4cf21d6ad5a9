"""The first half of the pipeline, for a model that is ONNX already."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import onnx_graphsurgeon as gs

from tfgraft.commands.operate import Operated, bind_shapes, pass_errors, surgery
from tfgraft.errors import RequestError, suggestion
from tfgraft.files.onnx_file import load_onnx, save_onnx
from tfgraft.judge.onnx_reference import OnnxReference
from tfgraft.plan import Input, Plan
from tfgraft.request.job import Job
from tfgraft.request.opsets import OLDEST
from tfgraft.request.recipe import Recipe
from tfgraft.results import Port
from tfgraft_passes.graphs import relink, replace_uses, tidy
from tfgraft_passes.records import Edit
from tfgraft_passes.shapes.infer import Inference
from tfgraft_passes.surgery.running_statistics import use_running_statistics
from tfgraft_passes.tensors import dtype_of

_TENSORFLOW_ONLY = ("checkpoint", "averaged_weights", "signature", "bypass")


def port_of(tensor: gs.Tensor) -> Port:
    dtype = dtype_of(tensor)
    name = "unknown" if dtype is None else "string" if dtype.kind == "O" else dtype.name
    dims = tensor.shape and [
        dim if isinstance(dim, int) and dim >= 0 else str(dim) if isinstance(dim, str) and dim else None
        for dim in tensor.shape
    ]
    return Port(tensor.name, name, None if dims is None else tuple(dims))


def find_onnx_tensor(tensors: Mapping[str, gs.Tensor], name: str, flag: str) -> gs.Tensor:
    for spelling in (name, f"{name}:0", name.removesuffix(":0")):
        if spelling in tensors:
            return tensors[spelling]
    raise RequestError(f"{flag} {name}: the model has no such tensor.{suggestion(name, tensors)}")


@dataclass(frozen=True)
class _Cut:
    """Applies --input, --output and --set."""

    recipe: Recipe
    changes_interface: ClassVar[bool] = True

    def __call__(self, graph: gs.Graph) -> Iterator[Edit]:
        recipe, tensors = self.recipe, graph.tensors()
        if recipe.inputs or recipe.outputs or recipe.set:
            Inference(graph).finish()
        if recipe.outputs:
            graph.outputs = [find_onnx_tensor(tensors, name, "--output") for name in recipe.outputs]
            yield from (Edit("output", tensor.name, "a tensor", "an output") for tensor in graph.outputs)
        for name, value in recipe.set.items():
            tensor = find_onnx_tensor(tensors, name, "--set")
            replace_uses(graph, tensor, gs.Constant(f"{tensor.name}__set", _value(name, value, tensor)))
            yield Edit(
                "set",
                tensor.name,
                "as stored",
                f"set to {value}",
                claim={"tensor": tensor.name, "value": value},
            )
        for spec in recipe.input_specs:
            tensor = find_onnx_tensor(tensors, spec.name, "--input")
            for node in list(tensor.inputs):
                node.outputs = [gs.Variable(f"{x.name}__cut") if x is tensor else x for x in node.outputs]
                graph.inputs.append(tensor)
                yield Edit("input", tensor.name, node.op, "an input")
        tidy(graph)
        relink(graph)
        if recipe.inputs or recipe.outputs or recipe.set:
            graph.inputs = [x for x in graph.inputs if x.outputs or any(x is y for y in graph.outputs)]


def _value(name: str, value: Any, tensor: gs.Tensor) -> Any:
    try:
        return np.asarray(value, dtype_of(tensor))
    except (ValueError, TypeError, OverflowError):
        raise RequestError(
            f"--set {name}={value}: that tensor is {dtype_of(tensor)}. Give such a value."
        ) from None


def read_onnx(job: Job) -> Operated:
    recipe, path = job.recipe, job.model.path
    for option in _TENSORFLOW_ONLY:
        if getattr(recipe, option):
            raise RequestError(
                f"--{option.replace('_', '-')} is for TensorFlow models, and {path} is ONNX. Drop it."
            )
    is_asked = "opset" in recipe.model_fields_set
    graph, _ = load_onnx(path, recipe.opset if is_asked else OLDEST)
    if is_asked and graph.opset > recipe.opset:
        raise RequestError(
            f"{path} has opset {graph.opset}, which cannot be lowered. Drop --opset, or convert its source."
        )
    operated = Operated("ONNX", graph, Plan())
    operated.run([_Cut(recipe)])
    ports = map(port_of, graph.inputs)
    operated.plan.inputs = {port.name: Input(port.name, port.dtype, port.shape) for port in ports}
    operated.plan.outputs = {tensor.name: tensor.name for tensor in graph.outputs}
    return operated


def operate_on_onnx(job: Job) -> Operated:
    operated = read_onnx(job)
    plan, graph = operated.plan, operated.graph
    stored = {name: port.shape for name, port in plan.inputs.items()}
    operated.run([*([] if job.recipe.keep_batch_stats else [use_running_statistics]), *surgery(job.recipe)])
    for spec in job.recipe.input_specs:
        name = find_onnx_tensor({tensor.name: tensor for tensor in graph.inputs}, spec.name, "--input").name
        plan.inputs[name] = replace(plan.inputs[name], shape=spec.shape or plan.inputs[name].shape)
    bind_shapes(operated, stored)
    edited = None
    if plan.edits:
        # Later passes change the graph in place, and replace its weights without editing them.
        with pass_errors():
            Inference(graph).finish()
        edited = graph.copy()

    def reference(folder: Path) -> OnnxReference:
        path = job.model.path if edited is None else save_onnx(edited, folder / "intended.onnx", {})[0]
        return OnnxReference(job.model.path, path, plan, job.recipe)

    operated.reference = reference
    return operated
