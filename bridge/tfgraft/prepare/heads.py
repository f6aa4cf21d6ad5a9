"""What the author of a training graph predicts with, where no loose end says it."""

from collections import defaultdict
from collections.abc import Iterable

from tfgraft.graph import kinds
from tfgraft.graph.ir import Graph, Node, node_of
from tfgraft.prepare.evidence import COMPARES, GRADIENT_SCOPE

LAYERS = kinds.WEIGHTED - {"Gather", "GatherV2"}
_FINISHING = kinds.named(
    "BiasAdd Add AddV2 Identity Reshape Squeeze DepthToSpace Sigmoid Tanh Relu LeakyRelu Elu Softmax"
)
_MEASURES = {"Square", "SquaredDifference", "Sqrt", "Abs", "Pow", "Log", "Log1p", "Cumsum"}
_BEFORE_A_CRITIC = (
    kinds.RESHAPERS | kinds.ARITHMETIC | kinds.named("Concat ConcatV2 Square Abs Mean Sum Log Select")
)


def weights_of(graph: Graph, layers: Iterable[str]) -> set[str]:
    """The stored tensors behind the layers, which tell one network from another wherever it is used."""
    kernels = [graph.nodes[name].inputs[1] for name in layers]
    stored = graph.behind(kernels, through=kinds.FORWARDING | kinds.RESHAPERS | {"Transpose"})
    found = {name for name, node in stored.items() if node.op in kinds.VARIABLES}
    return found or {graph.origin(kernel).name for kernel in kernels}


def _finishes(graph: Graph, node: Node, body: set[str]) -> bool:
    """Whether the node is a bias, an activation or a move. Noise is none, nor is a small number that guards a log."""
    others = [tensor for tensor in node.inputs if node_of(tensor) not in body]
    if node.op not in _FINISHING or len(node.inputs) - len(others) != 1:
        return False
    return not node.op.startswith("Add") or (
        bool(graph.part(others).nodes_of(kinds.VARIABLES))
        and not any(x.op in kinds.RANDOM | kinds.PLACEHOLDERS for x in graph.behind(others).values())
    )


def finished(graph: Graph, layer: Node, body: set[str]) -> Node:
    """The tensor that a layer's bias and activation make of it. `body` holds the nodes that need no label."""
    readers, node = graph.consumers(), layer
    while following := [x for x in readers[node.name] if x.name in body and _finishes(graph, x, body)]:
        node = max(following, key=lambda reader: reader.op != "Reshape")
    return node


def scaled(graph: Graph, node: Node, body: set[str]) -> Node:
    """What a constant factor, and then an offset, make of a tensor, as of an action or an image."""
    readers = graph.consumers()
    for ops in (("Mul",), ("Add", "AddV2")):
        found = [x for x in readers[node.name] if x.op in ops and x.name in body]
        found = [x for x in found if any(graph.origin(tensor).op == "Const" for tensor in x.inputs)]
        if not found:
            break
        node = found[0]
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


def is_plain_head(graph: Graph, head: Node, body: set[str], losses: set[str] | None) -> bool:
    """Whether the head ends the model, and holds no part of a loss. A generator has no `losses` of its own.

    It is a layer with its bias and activation, or else it goes as it is into an op that compares it with a label.
    """
    after = graph.downstream(
        [head.name], stop=lambda x: x.name not in body or x.op in LAYERS | kinds.SHAPE_READERS
    )
    if losses is None:
        is_scaled = scaled(graph, head, body) is not head
        return not is_scaled and all(graph.nodes[name].op in _BEFORE_A_CRITIC for name in after - {head.name})
    before = graph.upstream([head.name], stop=lambda x: x.op in LAYERS or x.name not in body)
    path = [node for node in before.values() if node.name in body and node.op not in LAYERS]
    readers = [x for x in graph.consumers()[head.name] if not GRADIENT_SCOPE.search(x.name)]
    is_compared = any(x.name in losses and COMPARES.search(x.op) for x in readers)
    is_layer = all(_finishes(graph, node, body) for node in path)
    if not (is_layer or is_compared) or any(node.op in _MEASURES for node in path):
        return False
    data = graph.value_dependents(graph.names_of(kinds.PIPELINES | {"Placeholder"}))
    return all(node_of(x) not in data or node_of(x) in after for x in graph.read_by(after - {head.name}))
