"""Applies --input, --output and --set to a model that is ONNX already."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import onnx_graphsurgeon as gs

from tfgraft.errors import WHERE_TENSORS_ARE, RequestError, suggestion
from tfgraft.operate.draft import Draft, port_of
from tfgraft.plan import Input, Plan
from tfgraft.request.recipe import Recipe
from tfgraft.sources.source import OnnxSource
from tfgraft_passes.claims import Setting
from tfgraft_passes.graphs import relink, replace_uses, tidy
from tfgraft_passes.records import Edit
from tfgraft_passes.shapes.infer import Inference
from tfgraft_passes.tensors import dtype_of


def cut_onnx(source: OnnxSource, recipe: Recipe) -> Draft:
    graph = source.graph
    draft = Draft(source.format, graph, Plan(source.original), {}, metadata=source.metadata)
    draft.run([_Cut(recipe)])
    inputs = {tensor.name: tensor for tensor in graph.inputs}
    asked = {find_onnx_tensor(inputs, spec.name, "--input").name: spec.shape for spec in recipe.input_specs}
    for port in map(port_of, graph.inputs):
        draft.stored_shapes[port.name] = port.shape
        draft.plan.inputs[port.name] = Input(port.name, port.dtype, asked.get(port.name) or port.shape)
    draft.plan.outputs = {tensor.name: tensor.name for tensor in graph.outputs}
    return draft


def find_onnx_tensor(tensors: Mapping[str, gs.Tensor], name: str, flag: str) -> gs.Tensor:
    for spelling in (name, f"{name}:0", name.removesuffix(":0")):
        if spelling in tensors:
            return tensors[spelling]
    hint = suggestion(name, tensors) + WHERE_TENSORS_ARE
    raise RequestError(f"{flag} {name}: the model has no such tensor.{hint}")


@dataclass(frozen=True)
class _Cut:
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
            yield Edit("set", tensor.name, "as stored", f"set to {value}", claim=Setting(tensor.name, value))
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
        raise RequestError(f"--set {name}={value}: that tensor is {dtype_of(tensor)}. Give one.") from None
