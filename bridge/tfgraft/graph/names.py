"""From the names that users type to tensors."""

from collections.abc import Mapping

from tfgraft.errors import WHERE_TENSORS_ARE, RequestError, suggestion
from tfgraft.graph.ir import Graph, as_tensor, node_of, port_of, short
from tfgraft.graph.signature import output_dtypes

# The attribute for a tensor's name in its file, where that is no valid name of a node.
STORED_NAME = "_stored_name"


def find_tensor(graph: Graph, name: str, aliases: Mapping[str, str], what: str) -> str:
    """The tensor meant by a signature key, a tensor or node name, or a layer's name."""
    name = name.strip()
    if short(name) in aliases:
        return aliases[short(name)]
    stored = (x.output for x in graph.nodes.values() if x.attr(STORED_NAME) == short(name))
    tensor = next(stored, as_tensor(name))
    if node_of(tensor) in graph.nodes:
        node = graph.producer(tensor)
        count = len(output_dtypes(node))
        if port_of(tensor) >= count and (count or node.op == "NoOp" or "Assign" in node.op):
            raise RequestError(f"{what} {name}: that {node.op} node has {count} outputs. Name a tensor.")
        return tensor
    if layer := _layer_output(graph, short(name)):
        return layer
    hint = suggestion(short(name), [*aliases, *graph.nodes]) + WHERE_TENSORS_ARE
    raise RequestError(f"{what} {name}: the model has no such tensor.{hint}")


def layer_nodes(graph: Graph, layer: str) -> set[str]:
    return {name for name in graph.nodes if f"/{layer}/" in f"/{name}"}


def _layer_output(graph: Graph, layer: str) -> str | None:
    inside = layer_nodes(graph, layer)
    read = graph.read_by(graph.nodes.keys() - inside)
    leaving = {tensor for tensor in read if node_of(tensor) in inside and graph.origin(tensor).inputs}
    return leaving.pop() if len(leaving) == 1 else None
