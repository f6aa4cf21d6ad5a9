"""Finds damage in a graph when it is read, so that later stages can trust its structure."""

from tfgraft.errors import ModelError
from tfgraft.graph import kinds
from tfgraft.graph.attrs import declared, field_of
from tfgraft.graph.ir import Graph, Node, node_of, port_of
from tfgraft.graph.signature import input_dtypes, output_dtypes
from tfgraft.runtimes.contrib_ops import CONTRIB_OPS
from tfgraft.runtimes.tensorflow import op_def


def validate(graph: Graph) -> None:
    for scope in graph.scopes():
        counts: dict[str, int] = {}
        for node in scope.sorted_nodes():
            if fault := _fault(scope, node, counts):
                what = f"node {node.name} ({node.op}) {fault}"
                raise ModelError(f"The graph is damaged: {what}. Copy or export the model again.")
            counts[node.name] = len(output_dtypes(node)) if op_def(node.op) else 2**31


def _fault(graph: Graph, node: Node, counts: dict[str, int]) -> str | None:
    for tensor in node.inputs:
        if graph.producer(tensor).op in kinds.NEXT_ITERATION:
            continue
        if node_of(tensor) not in counts:
            return "depends on itself"
        if port_of(tensor) >= counts[node_of(tensor)]:
            return f"reads {tensor}, which does not exist"
    if op_def(node.op) is None or node.op in CONTRIB_OPS:  # those had other inputs in early releases
        return None
    for name, definition in declared(node.op).items():
        field, is_list = field_of(definition)
        if name in node.attrs:
            # An empty list has no field at all.
            is_valid = node.attrs[name].WhichOneof("value") in (("list", None) if is_list else (field,))
        else:
            is_valid = definition.HasField("default_value") or field in ("func", "tensor")
        if not is_valid:
            return f"has no valid attribute {name}"
    if len(node.inputs) != len(input_dtypes(node)):
        return f"has {len(node.inputs)} inputs in place of {len(input_dtypes(node))}"
    return "has no value" if node.op == "Const" and node.value is None else None
