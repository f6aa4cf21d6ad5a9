"""Follows tensors across bodies, frames and branches."""

from collections.abc import Iterator, Mapping

from tfgraft.graph import kinds
from tfgraft.graph.ir import Graph, Node, node_of, port_of

_HANDS_ON = kinds.named("Identity Snapshot StopGradient Enter Switch PlaceholderWithDefault ReadVariableOp")


class Scopes:
    def __init__(self, graph: Graph) -> None:
        self.top = graph
        self._homes = {name: scope for scope in graph.scopes() for name in scope.nodes}
        bodies = [(node, body) for node in graph.walk() for body in node.bodies.values()]
        self._outer = {arg: x for node, body in bodies for arg, x in outer_tensors(node, body).items()}

    def __contains__(self, tensor: str) -> bool:
        return node_of(tensor) in self._homes or node_of(tensor) in self.top.nodes

    def home(self, tensor: str) -> Graph:
        name = node_of(tensor)
        return self._homes.get(name) or next(scope for scope in self.top.scopes() if name in scope.nodes)

    def producer(self, tensor: str) -> Node:
        return self.home(tensor).producer(tensor)

    def aliases(self, tensor: str) -> Iterator[str]:
        """The tensor, then each earlier one that holds the same value."""
        for _ in self._homes:
            yield tensor
            node = self.producer(tensor)
            if tensor in self._outer:
                tensor = self._outer[tensor]
            elif node.op == "IdentityN":
                tensor = node.inputs[port_of(tensor)]
            elif node.op in _HANDS_ON:
                tensor = node.inputs[0]
            else:
                return

    def root(self, tensor: str) -> str:
        *_, last = self.aliases(tensor)
        return last


def always_computed(graph: Graph) -> list[Node]:
    """The nodes outside every TensorFlow 1 loop and branch, which are those that a run can fetch."""
    depth: dict[str, int] = {}
    order = graph.sorted_nodes()
    for node in order:
        reads = [graph.producer(tensor).op for tensor in node.inputs]
        level = max((depth.get(name, 0) for name in (*map(node_of, node.inputs), *node.controls)), default=0)
        if node.op in ("Enter", "RefEnter") or (node.op in kinds.SWITCHES and reads[1] != "LoopCond"):
            # Early releases switch a branch's result twice, on one predicate.
            before = graph.producer(node.inputs[0])
            level += before.op not in kinds.SWITCHES or before.inputs[1:] != node.inputs[1:]
        elif node.op == "Exit" or (node.op in kinds.MERGES and kinds.NEXT_ITERATION.isdisjoint(reads)):
            level -= 1
        depth[node.name] = level
    return [node for node in order if depth[node.name] <= 0]


def predicate_index(node: Node) -> int:
    return 1 if node.op in kinds.SWITCHES else 0


def passes_through(loop: Node, index: int) -> bool:
    """Whether a While hands this argument on unchanged."""
    body = loop.bodies["body"]
    return body.origin(body.results[index]).output == body.args[index]


def outer_tensors(node: Node, body: Graph) -> Mapping[str, str]:
    """The arguments of a body that always equal a tensor outside it."""
    if node.op in kinds.WHILES:
        return {arg: node.inputs[i] for i, arg in enumerate(body.args) if passes_through(node, i)}
    return dict(zip(body.args, node.inputs[len(node.inputs) - len(body.args) :], strict=False))
