"""A live function or Keras model, which the judge takes as TensorFlow's own objects."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from tfgraft.errors import gist
from tfgraft.graph.ir import identity, make_node
from tfgraft.graph.scopes import Scopes
from tfgraft.judge.original.intended import Stored
from tfgraft.judge.original.unfold import unfold
from tfgraft.plan import Address, Plan, TracedFunction
from tfgraft.runtimes.arrays import Array
from tfgraft.runtimes.dtypes import DType
from tfgraft.runtimes.tensorflow import RunError
from tfgraft.runtimes.tensorflow_protos import GraphDef

eagerly = tf.__internal__.eager_context.eager_mode


def open_function(function: Any, names: Mapping[Address, str]) -> Stored:
    """What the function captured gets nodes of its own, so that a run never changes the caller's objects."""
    stored = Stored(unfold(GraphDef.FromString(function.graph.as_graph_def().SerializeToString()), names))
    graph, results = stored.graph, function.structured_outputs
    if isinstance(results, Mapping):
        flat = [key for key in sorted(results) for _ in tf.nest.flatten(results[key])]
        named = zip(flat, function.outputs, strict=False)
        stored.declared = {key: {output.name} for key, output in named if flat.count(key) == 1}
    for output in function.outputs:
        graph.producer(output.name).controls += [x.name for x in function.graph.control_outputs]
    variables, scopes = {id(variable.handle): variable for variable in function.variables}, Scopes(graph)
    lookups = {scopes.root(node.inputs[0]): node for node in graph.walk() if node.op == "LookupTableFindV2"}
    for captured, inner in zip(function.captured_inputs[::-1], function.inputs[::-1], strict=False):
        name = inner.op.name
        with eagerly():
            if id(captured) in variables:
                own, value = names[name, "variable"], variables[id(captured)].value()
                stored.variables[own], dtype = np.asarray(value), DType(value.dtype.as_datatype_enum)
                shape = value.shape.as_list()
                handle = make_node(own, "VarHandleOp", dtype=dtype, shape=shape, shared_name=own)
                graph.add(identity(name, graph.add(handle), DType.resource))
            elif lookup := lookups.get(inner.name):
                keys, values = lookup.attr("Tin"), lookup.attr("Tout")
                types = {"Tkeys": int(keys), "Tvalues": int(values)}
                held = tf.raw_ops.LookupTableExportV2(table_handle=captured, **types)
                table = graph.make(name, "HashTableV2", shared_name=name, key_dtype=keys, value_dtype=values)
                parts = [graph.const(f"{name}/{i}", x.numpy(), (keys, values)[i]) for i, x in enumerate(held)]
                graph.make(f"{name}/fill", "LookupTableImportV2", table, *parts, Tin=keys, Tout=values)
            elif captured.dtype != tf.resource:
                graph.const(name, captured.numpy(), DType(captured.dtype.as_datatype_enum))
    return stored


def model_call(traced: TracedFunction, plan: Plan) -> Callable[..., list[Array]] | None:
    """A call of the Keras model itself, if the plan keeps its interface."""
    function = traced.function
    arguments = [x.name for x in function.inputs[: len(function.inputs) - len(function.captured_inputs)]]
    is_whole = {port.tensor for port in plan.inputs.values()} == set(arguments)
    is_whole &= set(plan.outputs.values()) <= {x.name for x in function.outputs}
    return partial(_call, traced, arguments) if traced.model is not None and is_whole else None


def _call(
    traced: TracedFunction, arguments: list[str], tensors: Sequence[str], feeds: Mapping[str, Array]
) -> list[Array]:
    try:
        with eagerly(), tf.device("CPU"):
            inputs = tf.nest.pack_sequence_as(traced.structure, [tf.constant(feeds[x]) for x in arguments])
            results = tf.nest.flatten(traced.model(inputs, training=False), expand_composites=True)
    except (tf.errors.OpError, ValueError, TypeError) as error:
        raise RunError(gist(error)) from error
    names = [output.name for output in traced.function.outputs]
    by_tensor = dict(zip(names, (result for result in results if result is not None), strict=True))
    return [np.asarray(by_tensor[tensor]) for tensor in tensors]
