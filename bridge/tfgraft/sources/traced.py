"""Keras models and `tf.function`s, read by tracing. Only this way needs TensorFlow's Python package."""

import random
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf

from tfgraft.errors import ModelError, RequestError, UnsupportedError, gist
from tfgraft.graph.ir import Graph, Node, constant, identity, make_node
from tfgraft.graph.scopes import outer_tensors
from tfgraft.plan import KerasWeights, TfjsFiles, TracedFunction
from tfgraft.request.job import Job, Located
from tfgraft.runtimes.dtypes import DType
from tfgraft.runtimes.tensorflow_protos import GraphDef
from tfgraft.sources.graph_def import read_graph_def
from tfgraft.sources.keras.trace import (
    is_keras_model,
    named_specs,
    noise_sites,
    output_names,
    trace_keras_model,
)
from tfgraft.sources.source import Source
from tfgraft.sources.variables import add_assignment
from tfgraft_passes.records import Skip

_BUILDING = threading.RLock()


@contextmanager
def as_a_guest() -> Iterator[None]:
    """Eager mode, whatever the caller's is. Keras draws its seeds from `random`, whose state is put back."""
    with _BUILDING, tf.__internal__.eager_context.eager_mode():
        state = random.getstate()
        try:
            yield
        finally:
            random.setstate(state)


def read_live_model(
    model: Any, job: Job, assumed: Sequence[Skip] = (), weights: KerasWeights | TfjsFiles | None = None
) -> Source:
    with as_a_guest():
        if is_keras_model(model):
            traced = replace(trace_keras_model(model, job), weights=weights, assumed=assumed)
            source = _from_trace(traced, "Keras model", output_names(model, traced.function))
            source.dropout_layers = noise_sites(model)
            source.options |= {"input_signature", *["imports"] * isinstance(job.model, Located)}
            return source
        source = _from_trace(TracedFunction(_concrete(model, job.input_signature)), "tf.function", None)
        source.options |= {"input_signature"}
        return source


def _concrete(model: Any, signature: Any) -> Any:
    """`signature` has an entry for each argument, or is a dict of them by keyword."""
    if hasattr(model, "graph") and hasattr(model, "structured_outputs"):
        if signature is not None:
            raise RequestError("A concrete function has its inputs already. Drop input_signature.")
        return model
    # A tf.Module is called through its __call__, which may be a tf.function.
    function = model if hasattr(model, "get_concrete_function") else getattr(model, "__call__", None)  # noqa: B004
    if function is None or (signature is None and getattr(function, "input_signature", None) is None):
        raise RequestError(
            "Give a path, a Keras model or a concrete function; or a tf.function, a tf.Module or another callable "
            f"with an input_signature. This {type(model).__name__} is none of those."
        )
    arguments = [signature] if isinstance(signature, tf.TensorSpec) else signature

    def forward(*tensors: Any) -> Any:
        given = tf.nest.pack_sequence_as(arguments, list(tensors))
        return model(**given) if isinstance(given, Mapping) else model(*given)

    specs = [] if signature is None else named_specs(arguments)
    try:
        return (tf.function(forward) if specs else function).get_concrete_function(*specs)
    except Exception as error:  # the caller's code may raise anything
        raise RequestError(
            f"TensorFlow cannot trace the function: {gist(error)} Check its input_signature."
        ) from error


def _from_trace(traced: TracedFunction, format: str, names: Sequence[str] | None) -> Source:
    function = traced.function
    graph_def = GraphDef.FromString(function.graph.as_graph_def().SerializeToString())
    graph, inner_names = read_graph_def(graph_def)
    source = Source(format, graph, traced, inner_names, written_by=f"TensorFlow {tf.__version__}")
    arguments = function.inputs[: len(function.inputs) - len(function.captured_inputs)]
    for tensor in arguments:
        source.inputs[graph.producer(tensor.name).attr("_user_specified_name", tensor.op.name)] = tensor.name
    results = function.structured_outputs
    if isinstance(results, Mapping) and len(results) == len(function.outputs):
        names = sorted(results)
    elif names is None or isinstance(results, Mapping):
        names = [f"output_{i}" for i in range(len(function.outputs))]
    source.outputs = {name: tensor.name for name, tensor in zip(names, function.outputs, strict=True)}
    effects = [operation.name for operation in function.graph.control_outputs]
    for tensor in source.outputs.values():
        graph.producer(tensor).controls += effects

    variables = {id(variable.handle): variable for variable in function.variables}
    for captured, tensor in zip(function.captured_inputs, function.inputs[len(arguments) :], strict=True):
        if id(captured) in variables:
            _bind_variable(source, tensor.op.name, variables[id(captured)])
        elif captured.dtype == tf.resource:
            _bind_table(source, tensor.op.name, captured)
        else:
            graph.add(_constant(tensor.op.name, captured))
    return source


def _constant(name: str, tensor: Any) -> Node:
    """A view of TensorFlow's buffer, which an assignment replaces and does not overwrite while it is shared."""
    return constant(name, np.asarray(tensor), DType(tensor.dtype.as_datatype_enum))


def _bind_variable(source: Source, capture: str, variable: Any) -> None:
    """Give the graph a variable of its own, so that running it never changes the caller's."""
    graph = source.graph
    name = source.names[capture, "variable"] = graph.fresh_name(variable.name.removesuffix(":0"))
    value = _constant(f"{name}/value", variable.value())
    shape = tuple(variable.value().shape)
    node = make_node(name, "VarHandleOp", dtype=value.attr("dtype"), shape=shape, shared_name=name)
    graph.add(identity(capture, graph.add(node), DType.resource))
    source.loaders[name] = add_assignment(graph, node, graph.add(value))


def _bind_table(source: Source, capture: str, handle: Any) -> None:
    """A handle does not tell its table's types, so they come from a lookup in it."""
    graph = source.graph
    lookup = next(_lookups(graph, f"{capture}:0"), None)
    if lookup is None:
        raise UnsupportedError(
            f"The function captures {capture}, a resource that is neither a variable nor a lookup table. "
            "Make its data an argument of the function."
        )
    keys, values = lookup.attr("Tin"), lookup.attr("Tout")
    try:
        parts = tf.raw_ops.LookupTableExportV2(table_handle=handle, Tkeys=int(keys), Tvalues=int(values))
    except tf.errors.OpError as error:
        raise ModelError(
            f"The table that {lookup.name} reads is empty. Give its layer a vocabulary; one that came from `adapt` "
            "is kept in a .keras file, but not in an .h5 file."
        ) from error
    table = graph.make(capture, "HashTableV2", shared_name=capture, key_dtype=keys, value_dtype=values)
    held = [graph.add(_constant(f"{capture}/{i}", x)) for i, x in enumerate(parts)]
    graph.make(f"{capture}/load", "LookupTableImportV2", table, *held, Tin=keys, Tout=values)
    source.table_ops.append(f"{capture}/load")


def _lookups(graph: Graph, table: str) -> Iterator[Node]:
    for node in graph.nodes.values():
        if node.op == "LookupTableFindV2" and graph.origin(node.inputs[0]).output == table:
            yield node
        for body in node.bodies.values():
            for arg, tensor in outer_tensors(node, body).items():
                if graph.origin(tensor).output == table:
                    yield from _lookups(body, arg)
