"""Translates a prepared TensorFlow graph to an ONNX graph."""

from collections.abc import Mapping
from functools import partial
from types import MappingProxyType
from typing import Any

import numpy as np
import onnx_graphsurgeon as gs

import tfgraft.translate.handlers  # noqa: F401 - fills the registry
from tfgraft.graph.ir import Graph
from tfgraft.prepare.prepared import Prepared
from tfgraft.request.job import Job
from tfgraft.request.limits import OLDEST_OPSET
from tfgraft.translate.composite import Complex, parts_of
from tfgraft.translate.control.frames import functional
from tfgraft.translate.control.ragged import ragged_writes
from tfgraft.translate.driver import BFLOAT16, Driver
from tfgraft.translate.emit import OPAQUE_DOMAIN, to_graphsurgeon
from tfgraft.translate.inference import Type
from tfgraft.translate.registry import Handler
from tfgraft.translate.tensor import Array, Tensor
from tfgraft.translate.unsupported import opset_needed
from tfgraft_passes.records import Edit


def translate(
    graph: Graph,
    inputs: Mapping[str, str],
    outputs: Mapping[str, str],
    *,
    opset: int,
    tables: Mapping[str, tuple[Array, Array]] = MappingProxyType({}),
    handlers: Mapping[str, Handler] = MappingProxyType({}),
    extensions: bool = False,
) -> gs.Graph:
    """Translate a frozen graph; `inputs` and `outputs` map ONNX names to TensorFlow tensors.

    An op that cannot be translated becomes an opaque node, which `require_supported` reports.
    """
    program = functional(graph, list(outputs.values()))
    driver = Driver(program, opset, tables, handlers)
    driver.ragged, driver.extensions = ragged_writes(program), extensions
    for name, tensor in inputs.items():
        placeholder = graph.producer(tensor)
        dtype = placeholder.attr("dtype").numpy
        port = Tensor(driver, name, _port_type(dtype), placeholder.attr("shape"), origin_name=None)
        driver.scope.inputs.append(port)
        driver.prefix = f"{name}__input"
        driver.values[tensor] = port.cast(dtype)
    for name, value in zip(outputs, driver.run(program), strict=True):
        driver.scope.outputs.append(_output(driver, name, value))
    return to_graphsurgeon(driver.scope, opset)


def _port_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """onnxruntime can neither take nor return a NumPy array of bfloat16."""
    return np.dtype(np.float32) if dtype == BFLOAT16 else dtype


def _output(driver: Driver, name: str, value: Any) -> Tensor:
    driver.prefix = f"{name}__output"
    if not isinstance(value, Tensor):
        what = "complex tensor" if isinstance(value, Complex) else "list or resource"
        reason = {"reason": f"onnxruntime cannot return a {what}", "opset": 0, "needs_extensions": False}
        types = [Type(np.dtype(np.float32), None)]
        [value] = driver.raw("Output", parts_of(value), types, reason, OPAQUE_DOMAIN)
    result = driver.copy(value.cast(_port_type(value.dtype)))
    result.name, result.origin_name = name, None
    return result


def translate_prepared(prepared: Prepared, job: Job) -> gs.Graph:
    """At the recipe's opset. If none was asked for, at the lowest from the default on that the ops need."""
    recipe = job.recipe
    model = prepared.graph, prepared.inputs, prepared.outputs
    at = partial(
        translate, *model, tables=prepared.tables, handlers=job.handlers, extensions=recipe.extensions
    )
    graph = at(opset=max(recipe.opset, OLDEST_OPSET))  # an older one is reached by lowering, at the end
    if "opset" in recipe.model_fields_set or not (needed := opset_needed(graph)):
        return graph
    prepared.record(Edit("opset", "model", f"{recipe.opset}, the default", f"{needed}, which its ops need"))
    return at(opset=needed)
