"""Live `tf.function`s, which is also how Keras models are read."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfgraft.errors import RequestError, UnsupportedError
from tfgraft.graph.inline import inline_calls
from tfgraft.graph.ir import Graph, constant, make_node
from tfgraft.graph.protos import from_graph_def
from tfgraft.source.checkpoint import add_assignment
from tfgraft.source.model import Source


def read_function(function: Any) -> Source:
    if not hasattr(function, "graph"):
        if getattr(function, "input_signature", None) is None:
            raise RequestError(
                "Give a path, a Keras model, a tf.function that has an input_signature, or a concrete function; "
                f"this {type(function).__name__} is none of those."
            )
        function = function.get_concrete_function()
    return from_concrete(function, "tf.function")


def from_concrete(function: Any, format: str, output_names: Sequence[str] | None = None) -> Source:
    graph = from_graph_def(function.graph.as_graph_def())
    source = Source(format, graph, f"TensorFlow {tf.__version__}")
    arguments = function.inputs[: len(function.inputs) - len(function.captured_inputs)]
    for tensor in arguments:
        source.inputs[graph.producer(tensor.name).attr("_user_specified_name", tensor.op.name)] = tensor.name
    results = function.structured_outputs
    if output_names is None:
        flat_keys = isinstance(results, Mapping) and len(results) == len(function.outputs)
        output_names = sorted(results) if flat_keys else [f"output_{i}" for i in range(len(function.outputs))]
    source.outputs = {name: tensor.name for name, tensor in zip(output_names, function.outputs, strict=True)}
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
            graph.add(constant(tensor.op.name, captured.numpy(), captured.dtype))
    inline_calls(graph)
    return source


def _bind_variable(source: Source, capture: str, variable: Any) -> None:
    """Give the graph a variable of its own, so that running it never changes the caller's."""
    graph: Graph = source.graph
    name = graph.fresh_name(variable.name.removesuffix(":0"))
    node = make_node(name, "VarHandleOp", dtype=variable.dtype, shape=variable.shape, shared_name=name)
    graph.add(node)
    graph.add(make_node(capture, "Identity", node.output, T=tf.resource))
    # A view of TensorFlow's buffer, which an assignment replaces and does not overwrite while it is shared.
    value = graph.add(constant(f"{name}/value", np.asarray(variable.value()), variable.dtype))
    source.restore_ops.append(add_assignment(graph, node, value))


def _bind_table(source: Source, capture: str, handle: Any) -> None:
    graph = source.graph
    for key_dtype in (tf.string, tf.int64, tf.int32):
        for value_dtype in (tf.int64, tf.string, tf.int32, tf.float32, tf.float64, tf.bool):
            # A table's handle does not tell its types; the export op rejects wrong ones.
            try:
                parts = tf.raw_ops.LookupTableExportV2(
                    table_handle=handle, Tkeys=key_dtype, Tvalues=value_dtype
                )
            except tf.errors.OpError:
                continue
            types = {"key_dtype": key_dtype, "value_dtype": value_dtype}
            table = graph.add(make_node(capture, "HashTableV2", shared_name=capture, **types))
            held = [graph.add(constant(f"{capture}/{i}", x.numpy(), x.dtype)) for i, x in enumerate(parts)]
            load = make_node(f"{capture}/load", "LookupTableImportV2", table, *held)
            graph.add(load.set(Tin=key_dtype, Tout=value_dtype))
            source.table_ops.append(load.name)
            return
    raise UnsupportedError(
        f"The function captures {capture}, a resource that is neither a variable nor a lookup table. "
        "Make its data an argument of the function."
    )
