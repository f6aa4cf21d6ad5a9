"""What the author of a training graph predicts with, where no loose end says it."""

from collections import defaultdict
from collections.abc import Iterable

from tfgraft.graph import kinds
from tfgraft.graph.ir import Graph, Node, node_of

LAYERS = kinds.WEIGHTED - {"Gather", "GatherV2"}
_FINISHING = {
    "BiasAdd",
    "Add",
    "AddV2",
    "Identity",
    "Reshape",
    "Sigmoid",
    "Tanh",
    "Relu",
    "Softmax",
    "DepthToSpace",
}
_MEASURES = {"Square", "SquaredDifference", "Sqrt", "Abs", "Pow"}
_BEFORE_A_CRITIC = (
    kinds.RESHAPERS | kinds.ARITHMETIC | kinds.named("Concat ConcatV2 Square Abs Mean Sum Log Select")
)


def weights_of(graph: Graph, layers: Iterable[str]) -> set[str]:
    """The stored tensors behind the layers, which tell one network from another wherever it is used."""
    kernels = [graph.nodes[name].inputs[1] for name in layers]
    stored = graph.behind(kernels, through=kinds.FORWARDING | kinds.RESHAPERS | {"Transpose"})
    found = {name for name, node in stored.items() if node.op in kinds.VARIABLES}
    return found or {graph.origin(kernel).name for kernel in kernels}


def finished(graph: Graph, layer: Node, body: set[str]) -> Node:
    """The tensor that a layer's bias and activation make of it. `body` holds the nodes that need no label."""
    readers, node = graph.consumers(), layer
    while following := [
        reader
        for reader in readers[node.name]
        if reader.name in body and reader.op in _FINISHING
        if sum(node_of(tensor) in body for tensor in reader.inputs) == 1
        if not graph.part(reader.inputs, stop=lambda x: x.name in body).holds(kinds.RANDOM)
    ]:
        node = max(following, key=lambda reader: reader.op != "Reshape")
    return node


def handed_to_the_loss(graph: Graph, layer: str, body: set[str], losses: set[str]) -> Node:
    """The last tensor through which all of a layer's values pass on their way to a loss, short of any logarithm."""
    forward = graph.downstream([layer], stop=lambda x: x.name not in body or x.op in kinds.SHAPE_READERS)
    readers = graph.consumers()
    met = [
        x.name
        for name in forward
        for x in readers[name]
        if x.name in losses and x.op not in kinds.SHAPE_READERS
    ]
    region = graph.upstream(met, stop=lambda x: x.name not in forward and x.name not in met).values()
    inside = {node.name for node in region if node.name in forward}
    awaited, cuts = {layer}, []
    for node in (node for node in region if node.name in inside):
        cuts += [node] if awaited == {node.name} else []
        awaited |= {x.name for x in readers[node.name] if x.name in inside or x.name in met}
        awaited.discard(node.name)
    before_log = next((index for index, node in enumerate(cuts) if node.op == "Log"), None)
    squashed = [node for node in cuts[:before_log] if node.op in ("Softmax", "Sigmoid") and before_log]
    return (squashed or cuts or [graph.nodes[layer]])[-1]


def generator_layers(graph: Graph, body: set[str]) -> set[str]:
    """The last layers of what makes samples for another network, which also reads real ones from an input."""

    def layers_before(node: Node) -> set[str]:
        data = node.inputs[2 if "BackpropInput" in node.op else 0]
        region = graph.behind([data], stop=lambda x: x.op in LAYERS or x.name not in body)
        return {name for name, other in region.items() if other.op in LAYERS and name in body}

    uses = defaultdict[frozenset[str], list[set[str]]](list)
    for node in (node for node in graph.nodes_of(LAYERS) if node.name in body):
        uses[frozenset(weights_of(graph, [node.name]))].append(layers_before(node))
    return {name for found in uses.values() if not all(found) for layers in found for name in layers}


def is_plain_head(graph: Graph, head: Node, body: set[str], is_generator: bool) -> bool:
    """Whether the head ends the model: nothing before it measures a distance, and what follows only prepares a loss."""
    before = graph.upstream([head.name], stop=lambda x: x.op in LAYERS or x.name not in body)
    if any(node.op in _MEASURES and node.name in body for node in before.values()):
        return False
    after = graph.downstream(
        [head.name], stop=lambda x: x.name not in body or x.op in LAYERS | kinds.SHAPE_READERS
    )
    data = graph.value_dependents(graph.names_of(kinds.PIPELINES | {"Placeholder"}))
    for node in (graph.nodes[name] for name in after - {head.name}):
        is_mixed = any(node_of(x) in data and node_of(x) not in after for x in node.inputs)
        if node.op not in _BEFORE_A_CRITIC if is_generator else is_mixed:
            return False
    return True
