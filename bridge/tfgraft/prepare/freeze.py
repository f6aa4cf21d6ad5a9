"""Replaces variables by their stored values, and reads the lookup tables."""

from collections.abc import Iterable, Mapping

import numpy as np

from tfgraft.errors import ModelError, some
from tfgraft.graph import kinds
from tfgraft.graph.ir import Graph, Node, constant, make_node, node_of
from tfgraft.prepare.edits import prune
from tfgraft.runtimes.arrays import Array
from tfgraft.runtimes.dtypes import DType
from tfgraft.sources.initialise import values_after
from tfgraft.sources.source import Source

_CARRIERS = {"Identity", "Enter", "Switch"}


def drop_control_edges(graph: Graph, tensors: list[str]) -> None:
    """Keep only the edges that tie a node to its TensorFlow 1 branch or loop, and prune."""
    for node in graph.nodes.values():
        node.controls = [name for name in node.controls if _is_pivot(graph, graph.nodes[name])]
    prune(graph, tensors)
    for node in graph.nodes.values():
        for body in node.bodies.values():
            drop_control_edges(body, body.results)


def _is_pivot(graph: Graph, node: Node) -> bool:
    for _ in graph.nodes:
        if node.op != "Identity":
            break
        node = graph.producer(node.inputs[0])
    return node.op in kinds.SWITCHES | kinds.MERGES | {"Enter"}


def require_values(source: Source, variables: Iterable[str]) -> None:
    unsaved = [
        name for name in variables if name not in source.loaders and name not in source.local_variables
    ]
    if not unsaved:
        return
    if source.checkpoint is not None:
        raise ModelError(
            f"Checkpoint {source.checkpoint.prefix} holds no values for {some(unsaved)}. Give the checkpoint "
            "that belongs to this graph with --checkpoint, or a value with --set NAME=VALUE."
        )
    if source.assets is not None:
        raise ModelError(
            f"The SavedModel lacks its variables folder, which holds the values of {some(unsaved)}. "
            "Copy the whole model again, or give its checkpoint with --checkpoint PREFIX."
        )
    raise ModelError(
        f"The graph is not frozen: it holds the variables {some(unsaved)} but not their trained values. "
        "Give its checkpoint with --checkpoint PREFIX."
    )


def require_trained(graph: Graph, variables: list[str]) -> None:
    """A layer whose weights are all NaN makes every result NaN."""
    kernels = {graph.origin(x).name for layer in graph.nodes_of(kinds.LAYERS) for x in layer.inputs}
    for name in filter(kernels.__contains__, variables):
        value = graph.nodes[name].value
        if value is not None and value.size and value.flat[0] != value.flat[0] and np.all(value != value):
            raise ModelError(
                f"Every weight in {name} is NaN, so training diverged. Give an earlier checkpoint."
            )


def freeze(source: Source, graph: Graph, load: bool = True) -> None:
    """Without `load`, all but scalar variables become zeros of their shape, which cost neither reading nor memory."""
    handles = {}
    for node in graph.nodes_of(kinds.VARIABLES):
        dtype, shape = node.attr("dtype"), node.attr("shape")
        if node.name in source.loaders and (load or all(dim in (1, None) for dim in shape or ())):
            value = source.stored_value(node.name)
        else:
            value = np.broadcast_to(np.zeros((), dtype.numpy), [dim or 1 for dim in shape or ()])
        graph.const(node.name, value, dtype)
        if node.op == "VarHandleOp":
            handles[node.output] = dtype
    _read_by_value(graph, handles)


def _read_by_value(graph: Graph, handles: dict[str, DType]) -> None:
    """`handles` are the tensors that held a variable's handle and now hold its value."""
    for node in graph.sorted_nodes():
        if node.op in ("RefSwitch", "RefEnter", "RefIdentity", "RefMerge", "RefExit", "RefNextIteration"):
            node.op = node.op.removeprefix("Ref")
        held = {index: handles[tensor] for index, tensor in enumerate(node.inputs) if tensor in handles}
        if not held:
            continue
        dtype = held.get(0, DType.resource)
        if node.op in _CARRIERS:
            node.set(T=dtype)
            handles |= {f"{node.name}:0": dtype, f"{node.name}:1": dtype}
        elif node.op == "ReadVariableOp":
            node.op, node.attrs = "Identity", {"T": node.attrs["dtype"]}
        elif node.op == "VariableShape":
            node.op = "Shape"
            node.set(T=dtype)
        elif node.op in ("ResourceGather", "ResourceGatherNd"):
            _gather_by_value(graph, node)
        elif node.bodies or node.op == "IdentityN":
            _pass_by_value(node, held, handles)


def _gather_by_value(graph: Graph, node: Node) -> None:
    types = {"Tparams": node.attr("dtype"), "Tindices": node.attr("Tindices")}
    if node.op == "ResourceGatherNd":
        graph.make(node.name, "GatherNd", *node.inputs, **types)
        return
    batch_dims = node.attr("batch_dims")
    axis = constant(f"{node.name}/axis", batch_dims, DType.int32)
    gather = make_node(node.name, "GatherV2", *node.inputs, graph.add(axis), Taxis=DType.int32, **types)
    graph.add(gather.set(batch_dims=batch_dims))


def _pass_by_value(node: Node, held: Mapping[int, DType], handles: dict[str, DType]) -> None:
    key, skipped = ("T", 0) if "T" in node.attrs else ("Tin", 1)
    dtypes = node.attr(key)
    node.set(**{key: [held.get(index + skipped, dtype) for index, dtype in enumerate(dtypes)]})
    if key == "T":
        handles |= {f"{node.name}:{index}": dtype for index, dtype in held.items()}
    if shapes := node.op in kinds.WHILES and node.attr("output_shapes"):
        node.set(output_shapes=[None if i in held else x for i, x in enumerate(shapes)])
    for body in node.bodies.values():
        inner = {body.args[index - skipped]: dtype for index, dtype in held.items()}
        for arg, dtype in inner.items():
            body.nodes[node_of(arg)].set(dtype=dtype)
        _read_by_value(body, inner)


def read_tables(source: Source, graph: Graph, seconds: float) -> dict[str, tuple[Array, Array]]:
    """Each table's keys and values in the order of its keys, once TensorFlow has filled it."""
    tables = graph.nodes_of(kinds.TABLES)
    if not tables:
        return {}
    fills = {name: source.graph.origin(source.graph.nodes[name].inputs[0]).name for name in source.table_ops}
    if empty := [node.name for node in tables if node.name not in fills.values()]:
        raise ModelError(
            f"The lookup table {some(empty)} is never filled: freezing deletes a table's initialiser. "
            "Give the SavedModel or checkpoint instead, or cut the model after the lookup with --input."
        )
    exports = []
    for table in tables:
        op = "LookupTableExportV2" if table.op.endswith("V2") else "LookupTableExport"
        export = make_node(f"{table.name}/export", op, table.output)
        exports.append(export.set(Tkeys=table.attr("key_dtype"), Tvalues=table.attr("value_dtype")))
    steps = [name for name, table in fills.items() if table in graph.nodes]
    parts = values_after(source, steps, exports, seconds)
    return {
        table.name: (keys[keys.argsort()], values[keys.argsort()])
        for table, keys, values in zip(tables, parts[::2], parts[1::2], strict=True)
    }
