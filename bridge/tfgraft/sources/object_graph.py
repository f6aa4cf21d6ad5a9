"""The Python objects that a TensorFlow 2 SavedModel describes: its traced functions, and what they captured."""

from collections.abc import Iterator, Mapping
from typing import Any

from tfgraft.errors import ModelError
from tfgraft.graph import kinds
from tfgraft.runtimes.tensorflow_protos import TrackableObjectGraph
from tfgraft.sources.variables import Checkpoint

_OBJECTS_KEY = "_CHECKPOINTABLE_OBJECT_GRAPH"


def traced_functions(meta: Any) -> dict[str, str]:
    """For each method of the saved object, its trace for inference. Several such are numbered."""
    objects, found = meta.object_graph_def, dict[str, str]()
    for child in objects.nodes[0].children if objects.nodes else ():
        if child.local_name.startswith("_") and child.local_name != "__call__":
            continue
        saved = objects.nodes[child.node_id]
        names = [*saved.function.concrete_functions, saved.bare_concrete_function.concrete_function_name]
        traces = {x: objects.concrete_functions[x] for x in names if x in objects.concrete_functions}
        ranks = {name: _unusualness(saved.function.function_spec, trace) for name, trace in traces.items()}
        usual = {_tensor_types(traces[x]): x for x in reversed(ranks) if ranks[x] == min(ranks.values())}
        numbers = [f"/{index + 1}" for index in range(len(usual))] if len(usual) > 1 else [""] * len(usual)
        found |= {child.local_name + n: x for n, x in zip(numbers, reversed(usual.values()), strict=True)}
    return found


def _items(value: Any) -> list[Any]:
    return [*value.tuple_value.values, *value.list_value.values]


def _unusualness(spec: Any, trace: Any) -> tuple[bool, int]:
    """Whether the trace is one for training, and how many of its Python arguments differ from their defaults."""
    parts = {pair.key: pair.value for pair in spec.fullargspec.named_tuple_value.values}
    if not parts or len(arguments := _items(trace.canonicalized_input_signature)) != 2:
        return False, 0
    names = [name.string_value for name in _items(parts["args"])][spec.is_method :]
    given = dict(zip(names, _items(arguments[0]), strict=False)) | dict(arguments[1].dict_value.fields)
    defaults = dict(zip(names[::-1], _items(parts["defaults"])[::-1], strict=False))
    defaults |= dict(parts["kwonlydefaults"].dict_value.fields)
    changed = [x for x in defaults.keys() & given if given[x] != defaults[x] and not any(_specs(given[x]))]
    is_training = any(x.bool_value for name, x in given.items() if name in ("training", "is_training"))
    return is_training, len(changed)


def _specs(value: Any) -> Iterator[Any]:
    if value.HasField("tensor_spec_value"):
        yield value.tensor_spec_value
    for item in (*_items(value), *(x for _, x in sorted(value.dict_value.fields.items()))):
        yield from _specs(item)


def _tensor_types(trace: Any) -> tuple[object, ...]:
    return tuple(
        (x.dtype, *(dim.size for dim in x.shape.dim)) for x in _specs(trace.canonicalized_input_signature)
    )


def add_signature(meta: Any, key: str, function_name: str) -> None:
    """Give the graph a call of a traced function, as `tf.saved_model.save` does for a signature."""
    graph_def, trace = meta.graph_def, meta.object_graph_def.concrete_functions[function_name]
    function = next(x for x in graph_def.library.function if x.signature.name == function_name)
    arguments, signature = list(function.signature.input_arg), meta.signature_def[key]
    known = {object_id: tensor for tensor, object_id in captures(meta).items()}
    taken = {node.name for node in graph_def.node}

    def add(name: str, op: str) -> Any:
        while name in taken:
            name += "_"
        taken.add(name)
        return graph_def.node.add(name=name, op=op)

    inputs = []
    for index, argument in enumerate(arguments[: len(arguments) - len(trace.bound_inputs)]):
        notes, node = function.arg_attr[index].attr, add(argument.name, "Placeholder")
        node.attr["dtype"].type, shapes = argument.type, notes["_output_shapes"].list.shape
        shape = node.attr["shape"].shape
        shape.CopyFrom(shapes[0] if shapes else type(shape)(unknown_rank=True))
        name = notes["_user_specified_name"].s.decode(errors="replace")
        signature.inputs[name if name and name not in signature.inputs else node.name].name = f"{node.name}:0"
        inputs.append(node.name)
    for object_id in trace.bound_inputs:
        saved = meta.object_graph_def.nodes[object_id]
        if object_id not in known and saved.HasField("variable"):
            node = add(f"captured/{saved.variable.name}", "VarHandleOp")
            node.attr["dtype"].type, node.attr["shared_name"].s = saved.variable.dtype, node.name.encode()
            node.attr["shape"].shape.CopyFrom(saved.variable.shape)
            known[object_id] = node.name
        elif saved.HasField("constant"):
            known[object_id] = saved.constant.operation
        elif object_id not in known:
            raise ModelError(
                f"The SavedModel's {key} uses a {saved.WhichOneof('kind')} that its graph does not hold. Load it with "
                "tf.saved_model.load, and pass tfgraft.convert the function, with input_signature."
            )
        inputs.append(known[object_id])

    call, results = add("call", "StatefulPartitionedCall"), function.signature.output_arg
    call.input.extend(inputs)
    call.attr["f"].func.name = function_name
    call.attr["Tin"].list.type.extend(argument.type for argument in arguments)
    call.attr["Tout"].list.type.extend(result.type for result in results)
    keys = sorted(trace.output_signature.dict_value.fields)
    for index in range(len(results)):
        signature.outputs[
            keys[index] if len(keys) == len(results) else f"output_{index}"
        ].name = f"{call.name}:{index}"


def captures(meta: Any) -> dict[str, int]:
    """The object behind each tensor that the graph hands to a traced function after its arguments."""
    traces, found = meta.object_graph_def.concrete_functions, dict[str, int]()
    for node in meta.graph_def.node if traces else ():
        if node.op in kinds.CALLS and (name := node.attr["f"].func.name) in traces:
            inputs = [tensor for tensor in node.input if not tensor.startswith("^")]
            found |= zip(inputs[::-1], traces[name].bound_inputs[::-1], strict=False)
    return found


def keys_by_object(meta: Any, checkpoint: Checkpoint) -> Mapping[int, str]:
    """Each saved variable's key. As in `tf.saved_model.load`, objects are paired by their attributes' names."""
    if _OBJECTS_KEY not in checkpoint.shapes:
        return {}
    stored = TrackableObjectGraph.FromString(checkpoint.read(_OBJECTS_KEY).item()).nodes
    pairs, waiting = {0: 0}, [0]
    for object_id in waiting:
        children = {child.local_name: child.node_id for child in stored[pairs[object_id]].children}
        for child in meta.object_graph_def.nodes[object_id].children:
            if child.node_id not in pairs and child.local_name in children:
                pairs[child.node_id] = children[child.local_name]
                waiting.append(child.node_id)
    values = ((x, value) for x, other in pairs.items() for value in stored[other].attributes)
    return {object_id: value.checkpoint_key for object_id, value in values if value.name == "VARIABLE_VALUE"}
