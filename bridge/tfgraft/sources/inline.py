"""Replace calls by the nodes of their bodies."""

import re
from collections.abc import Mapping

from tfgraft.graph import kinds
from tfgraft.graph.ir import Graph, Node, identity, make_node, node_of
from tfgraft.graph.kinds import SIDE_EFFECTS
from tfgraft.graph.signature import output_dtypes
from tfgraft.runtimes.tensorflow_protos import AttrValue

_UNNAMED_COPY = re.compile(r"(^|/)Identity(_\d+)?$")


def rewire(graph: Graph, replacements: Mapping[str, str]) -> None:
    """Make every reader of a key read its value."""
    for node in graph.nodes.values():
        node.inputs = [replacements.get(tensor, tensor) for tensor in node.inputs]
    graph.results = [replacements.get(tensor, tensor) for tensor in graph.results]


def splice(graph: Graph, call: Node, body: Graph, arguments: list[str]) -> None:
    """Put `body` in the place of `call`, which becomes an IdentityN and so keeps its tensors' names."""
    rewire(body, dict(zip(body.args, arguments, strict=True)))
    args = set(map(node_of, body.args))
    effects = []
    for node in body.nodes.values():
        node.controls = [name for name in node.controls if name not in args]
        if node.op == SIDE_EFFECTS:
            effects += node.controls
        elif node.name not in args:
            if not node.inputs or any(node_of(tensor) not in body.nodes for tensor in node.inputs):
                node.controls += call.controls
            graph.add(node)
    dtypes = output_dtypes(call)
    if len(dtypes) == 1:
        joined = identity(call.name, body.results[0], dtypes[0])
    else:
        joined = (
            make_node(call.name, "IdentityN", *body.results, T=dtypes) if dtypes else Node(call.name, "NoOp")
        )
    joined.controls = [*effects, *call.controls]
    graph.add(joined)


def bypass_bundles(graph: Graph) -> None:
    """Let readers skip IdentityN nodes, so that needing one result of a call does not mean needing all."""
    sources: dict[str, str] = {}
    readers = graph.consumers()
    for node in graph.sorted_nodes():
        if node.op == "IdentityN" and node.inputs:
            for port, tensor in enumerate(node.inputs):
                sources[f"{node.name}:{port}"] = sources.get(tensor, tensor)
            # An op with a gradient of its own, such as swish, also leaves an unread copy beside its bundle.
            left = [x for x in readers[node_of(node.inputs[0])] if _UNNAMED_COPY.search(x.name)]
            for inner in left + [node] * any(node.output in x.inputs for x in readers[node.name]):
                inner.attrs[kinds.INNER] = AttrValue(b=True)
    rewire(graph, sources)


def inline_calls(graph: Graph) -> None:
    """Inline every call, within loop and branch bodies too."""
    for node in list(graph.nodes.values()):
        for body in node.bodies.values():
            inline_calls(body)
        if node.op in kinds.CALLS:
            splice(graph, node, node.bodies["f"], node.inputs)
    if any(node.op == "IdentityN" for node in graph.nodes.values()):
        bypass_bundles(graph)
