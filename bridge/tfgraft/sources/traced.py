"""Live `tf.function`s, which is also how Keras models are read."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.eager.context import eager_mode

from tfgraft.errors import RequestError, UnsupportedError
from tfgraft.graph.edits import outer_tensors
from tfgraft.graph.inline import inline_calls
from tfgraft.graph.ir import Graph, Node, constant, make_node
from tfgraft.graph.protos import from_graph_def
from tfgraft.sources.checkpoint import add_assignment
from tfgraft.sources.model import Source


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
    """A handle does not tell its table's types, so they come from a lookup in it."""
    graph = source.graph
    lookup = next(_lookups(graph, f"{capture}:0"), None)
    if lookup is None:
        raise UnsupportedError(
            f"The function captures {capture}, a resource that is neither a variable nor a lookup table. "
            "Make its data an argument of the function."
        )
    keys, values = lookup.attr("Tin"), lookup.attr("Tout")
    with eager_mode():
        parts = tf.raw_ops.LookupTableExportV2(table_handle=handle, Tkeys=keys, Tvalues=values)
    table = graph.add(
        make_node(capture, "HashTableV2", shared_name=capture, key_dtype=keys, value_dtype=values)
    )
    held = [graph.add(constant(f"{capture}/{i}", x.numpy(), x.dtype)) for i, x in enumerate(parts)]
    graph.add(make_node(f"{capture}/load", "LookupTableImportV2", table, *held, Tin=keys, Tout=values))
    source.table_ops.append(f"{capture}/load")


def _lookups(graph: Graph, table: str) -> Iterator[Node]:
    for node in graph.nodes.values():
        if node.op == "LookupTableFindV2" and graph.origin(node.inputs[0]).output == table:
            yield node
        for body in node.bodies.values():
            for arg, tensor in outer_tensors(node, body).items():
                if graph.origin(tensor).output == table:
                    yield from _lookups(body, arg)
