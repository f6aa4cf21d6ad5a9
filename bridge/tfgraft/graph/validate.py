"""Finds damage in a graph when it is read, so that later stages can trust its structure."""

from functools import cache
from typing import Any

from tfgraft.errors import ModelError
from tfgraft.graph.attrs import op_def
from tfgraft.graph.ir import NEXT_ITERATION, Graph, Node, node_of, port_of
from tfgraft.graph.signature import input_count, output_dtypes

_FIELDS = {"string": "s", "int": "i", "float": "f", "bool": "b", "type": "type", "shape": "shape"}


def validate(graph: Graph) -> None:
    for scope in graph.scopes():
        counts: dict[str, int] = {}
        for node in scope.sorted_nodes():
            if fault := _fault(scope, node, counts):
                raise ModelError(
                    f"The graph is damaged: node {node.name} ({node.op}) {fault}. Copy or export the model again."
                )
            counts[node.name] = len(output_dtypes(node)) if op_def(node.op) else 2**31


@cache
def _declared(op: str) -> list[tuple[str, str, bool]]:
    """Each plain attribute's name, its protobuf field, and whether it has a default."""
    attrs: Any = op_def(op).attr
    return [
        (attr.name, _FIELDS.get(attr.type, "list"), attr.HasField("default_value"))
        for attr in attrs
        if attr.type in _FIELDS or (attr.type.startswith("list") and "func" not in attr.type)
    ]


def _fault(graph: Graph, node: Node, counts: dict[str, int]) -> str | None:
    for tensor in node.inputs:
        if graph.producer(tensor).op in NEXT_ITERATION:
            continue
        if node_of(tensor) not in counts:
            return "depends on itself"
        if port_of(tensor) >= counts[node_of(tensor)]:
            return f"reads {tensor}, which does not exist"
    if op_def(node.op) is None:
        return None
    for name, field, has_default in _declared(node.op):
        stored = node.attrs[name].WhichOneof("value") if name in node.attrs else "absent"
        # An empty list has no field at all.
        if stored != field and (stored, field) != (None, "list") and not (stored == "absent" and has_default):
            return f"has no valid attribute {name}"
    if len(node.inputs) != input_count(node):
        return f"has {len(node.inputs)} inputs in place of {input_count(node)}"
    return "has no value" if node.op == "Const" and node.value is None else None
