"""Tells a training graph's labels from its inputs, and its forward layers from their gradients."""

import re

from tfgraft.graph import kinds
from tfgraft.graph.ir import Graph, Node, node_of
from tfgraft.graph.signature import output_dtypes
from tfgraft.prepare.evidence import GRADIENT_SCOPE

BOOKKEEPING = re.compile(
    r".*Summary|Queue(Enqueue|Close|Size)|.*Grad(V\d)?$|.*Backprop(Filter)|Stack(Push|Pop)|IsVariableInit"
)


def label_readers(graph: Graph, sources: list[Node]) -> dict[str, set[str]]:
    """For each label, the nodes at which it meets predictions. A label is an input that passes through no layer."""
    readers = graph.consumers()
    fed = graph.value_dependents(node.name for node in sources)
    forward = [x for x in graph.nodes_of(kinds.WEIGHTED) if x.name in fed and not _is_backward(x)]
    layers = [x for x in forward if any(node_of(y) not in fed or _is_stored(graph, y) for y in x.inputs[:2])]
    layer_names = {node.name for node in layers}
    learned = graph.downstream(layer_names)
    found = {}
    for source in sources:
        for port in range(len(output_dtypes(source))):
            first = [node.name for node in readers[source.name] if f"{source.name}:{port}" in node.inputs]
            raw = graph.downstream(set(first) - learned, stop=lambda x: x.name in learned) if first else set()
            meetings = {node.name for name in raw for node in readers[name]} | set(first)
            if not meetings & layer_names and not _steers_layers(graph, meetings & learned, layer_names):
                found[f"{source.name}:{port}"] = meetings & learned
    return {label: names for label, names in found.items() if names}


def _steers_layers(graph: Graph, meetings: set[str], layers: set[str]) -> bool:
    """Whether an input, such as a length or a rate, joins the model before one of its forward layers."""
    forward = graph.downstream(meetings, stop=lambda x: bool(BOOKKEEPING.match(x.op)) or _is_backward(x))
    return bool(forward & layers)


def _is_backward(node: Node) -> bool:
    transposed = node.op == "MatMul" and (node.attr("transpose_a") or node.attr("transpose_b"))
    # A transposed convolution has the op of a gradient, and its gradient that of a layer.
    return bool(transposed or GRADIENT_SCOPE.search(node.name))


def _is_stored(graph: Graph, tensor: str) -> bool:
    """Weights within a loop or a branch count as fed, since its predicate is."""
    return graph.origin(tensor).op in kinds.VARIABLES | {"Const"}
