"""Takes out the layers that the user names, such as augmentation that was traced in training mode."""

from collections.abc import Iterable, Iterator

from tfgraft.errors import RequestError, suggestion
from tfgraft.graph import kinds
from tfgraft.graph.ir import Graph, identity, node_of
from tfgraft.graph.names import layer_nodes
from tfgraft.graph.signature import dtype_of
from tfgraft.prepare.edits import substitute
from tfgraft_passes.claims import Bypass
from tfgraft_passes.records import Edit


def bypass_layers(graph: Graph, layers: Iterable[str], outputs: list[str]) -> Iterator[Edit]:
    for layer in layers:
        needed = graph.part(outputs)
        if not layer_nodes(needed, layer):
            scopes = {scope for name in needed.nodes for scope in name.split("/")[:-1]}
            hint = suggestion(layer, sorted(scopes))
            raise RequestError(f"--bypass {layer}: the model has no such layer.{hint}")
        ends = layer_ends(needed, layer, outputs)
        if ends is None:
            raise RequestError(
                f"--bypass {layer}: that scope does not have exactly one input and one output. "
                "Name a wider scope, or cut the model after it with --input."
            )
        start, end = ends
        substitute(graph, end, identity("", start, dtype_of(graph, start)))
        yield Edit("bypass", layer, "a layer", "removed, as asked", claim=Bypass(start, end))


def layer_ends(graph: Graph, layer: str, outputs: list[str]) -> tuple[str, str] | None:
    """The one tensor of data that enters a scope, and the one that leaves it."""
    inside = layer_nodes(graph, layer)
    sources = graph.names_of(kinds.PLACEHOLDERS | kinds.PIPELINES)
    data = graph.value_dependents(sources)
    # An inlined call has no scope in its name, and belongs to the layer that both feeds and reads it.
    inside |= graph.downstream(inside).intersection(graph.upstream(inside))
    entering = {x for x in graph.read_by(inside) if node_of(x) in data and node_of(x) not in inside}
    read = [*outputs, *(x for node in graph.nodes.values() if node.name not in inside for x in node.inputs)]
    leaving = {tensor for tensor in read if node_of(tensor) in inside}
    if len(entering) != 1 or len(leaving) != 1:
        return None
    start, end = entering.pop(), leaving.pop()
    return (start, end) if dtype_of(graph, start) == dtype_of(graph, end) else None
