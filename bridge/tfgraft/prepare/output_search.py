"""The parts of a graph that bear on its outputs: its losses, its trained layers and its loose ends."""

import re
from collections.abc import Iterable
from itertools import islice

from tfgraft.graph import kinds
from tfgraft.graph.effects import is_unsafe
from tfgraft.graph.ir import Graph, Node, node_of
from tfgraft.graph.scopes import always_computed
from tfgraft.graph.signature import output_dtypes
from tfgraft.prepare.evidence import COMPARES, GRADIENT_SCOPE, objectives, training_steps
from tfgraft.prepare.heads import LAYERS, finished, handed_to_the_loss, is_plain_head, weights_of
from tfgraft.prepare.inputs import declared_shape, is_state
from tfgraft.prepare.labels import BOOKKEEPING, label_readers
from tfgraft.prepare.moments import reduces_over_batch
from tfgraft.runtimes.dtypes import DType
from tfgraft.runtimes.tensorflow import op_def

_MEASURES = re.compile("CrossEntropy|CTCLoss|^(Mean|Sum|L2Loss|Equal|InTopK(V2)?)$")
_NEVER_OUTPUT = (
    kinds.SWITCHES | kinds.SHAPE_READERS | kinds.PLACEHOLDERS | kinds.PIPELINES | kinds.NEXT_ITERATION
) | {"Exit", "Enter", "BroadcastGradientArgs", "TensorArraySizeV3", "TensorArrayWriteV3", *kinds.ASSIGNMENTS}
_DEFAULT_NAME = re.compile(
    r"(?i)(op|add|sub|mul|div|truediv|pow|matmul|concat|stack|strided_slice|transpose)(_\d+)*"
)
_FOR_A_LOSS = re.compile("(?i)loss|entropy|accuracy|cost|clip_by_value|random_normal|dropout")
_EMBEDDING = re.compile("(?i)embeddings?")
MOST_CANDIDATES = 12


def _is_data_source(node: Node) -> bool:
    if node.op in kinds.PLACEHOLDERS:
        return bool(node.attr("shape") != () and node.attr("dtype") != DType.bool)
    return node.op in kinds.PIPELINES


class Search:
    def __init__(self, graph: Graph, given_inputs: list[str]) -> None:
        self.graph, self.readers, nodes = graph, graph.consumers(), graph.nodes.values()
        steps = training_steps(graph)
        self.is_training, self._moved = bool(steps), {graph.origin(node.inputs[0]).name for node in steps}
        sources = [node for node in nodes if _is_data_source(node)]
        sources = sources or [node for node in nodes if node.op in kinds.PLACEHOLDERS]
        self._sources = {node.name for node in sources}
        # Whoever froze a graph chose its ends, a loss included.
        self.meetings = label_readers(graph, sources) if graph.nodes_of(kinds.VARIABLES) else {}
        if self.is_training:
            minimised = graph.upstream(node.name for node in steps).keys()
            self.meetings = {label: names for label, names in self.meetings.items() if names & minimised}
        self.losses = {name for names in self.meetings.values() for name in names}
        if not self.is_training:
            self.losses = {x for x in graph.downstream(self.losses) if _MEASURES.search(graph.nodes[x].op)}
        self.data = graph.value_dependents([*map(node_of, given_inputs)] or [node.name for node in sources])
        training = [node.name for node in nodes if BOOKKEEPING.match(node.op) or node.name in self.losses]
        self.body = self.data - graph.downstream(training)
        if self.is_training:
            learned = graph.downstream(node.name for node in nodes if node.op in kinds.WEIGHTED)
            # A gradient's helpers may read only forward tensors; then their scope alone tells them from outputs.
            self.body = {name for name in self.body & learned if not GRADIENT_SCOPE.search(name)}
        fetchable = {node.name for node in always_computed(graph)} & self.body
        self.model = [node for node in nodes if node.name in fetchable and _can_be_output(node)]
        awaited = {name for node in nodes for name in node.controls}
        self._loose = [x for x in self.model if not self.readers[x.name] and x.name not in awaited]

    def ends(self) -> list[Node]:
        """In a training graph a scalar is a loss, and a batch statistic is left over from a norm."""
        updates = self.graph.downstream(self.graph.names_of(kinds.ASSIGNMENTS))
        if not (self.is_training or self.meetings) or len(self._loose) > MOST_CANDIDATES:
            return self._loose
        kept = [x for x in self._loose if not (_is_moment(self.graph, x) or x.name in updates)]
        return [node for node in kept if declared_shape(self.graph, node.output) != ()]

    def last_layers(self, names: Iterable[str]) -> set[str]:
        region = self.graph.upstream(names, stop=lambda x: x.op in LAYERS or x.name not in self.data)
        return {name for name, node in region.items() if node.op in LAYERS and name in self.body}

    def next_states(self, outputs: list[str]) -> list[str]:
        """For each optional input that could be a state, the last named tensor that could be its next value."""
        found: list[str] = []
        for state in self.graph.part(outputs).nodes_of({"PlaceholderWithDefault"}):
            if not is_state(self.graph, state, outputs):
                named = (x.output for x in self.model[::-1] if is_named(x))
                found += islice((x for x in named if is_state(self.graph, state, [x])), 1)
        return found

    def trained_layers(self) -> set[str]:
        """The last layers before the losses. A target network, which no optimiser moves, is not among them."""
        layers = self.last_layers(self.losses)
        return {name for name in layers if weights_of(self.graph, [name]) & self._moved or not self._moved}

    def own_ends(self, ends: list[Node], trained: set[str]) -> list[Node]:
        """A loose end may be a leftover. The model's own come from just the trained weights.

        An inference tower has layers of its own on those weights, and is preferred. Of several alike, the first is.
        """
        wanted, layers = weights_of(self.graph, trained), {x.name: self.last_layers([x.name]) for x in ends}
        own = [x for x in ends if layers[x.name] and weights_of(self.graph, layers[x.name]) <= wanted]
        tower, first = list[Node](), dict[frozenset[str], set[str]]()
        for node in (node for node in own if layers[node.name].isdisjoint(trained)):
            used = frozenset(weights_of(self.graph, layers[node.name]))
            tower += [node] if first.setdefault(used, layers[node.name]) == layers[node.name] else []
        is_whole = weights_of(self.graph, self.last_layers(node.name for node in tower)) == wanted
        return tower if tower and is_whole else own

    def has_rivals(self, heads: list[Node], own: list[Node], is_generator: bool) -> bool:
        """Whether the model may go on after a head, or an untrained network reads the same input."""
        graph, chosen = self.graph, self.graph.upstream(node.name for node in (*heads, *own))
        # With more objectives than outputs, one network may only be there to judge another.
        is_whole = self._moved <= chosen.keys() and len(objectives(graph)) <= len(heads) + len(own)
        is_whole |= is_generator
        if not (
            is_whole
            and all(is_plain_head(graph, x, self.body, None if is_generator else self.losses) for x in heads)
        ):
            return True
        after = graph.downstream(
            (node.name for node in heads), stop=lambda x: x.name not in self.body or x.op in LAYERS
        )
        later = after - chosen.keys()
        if any(x.name in later and is_named(x) and not is_for_a_loss(x) for x in self.model):
            return True
        fed = graph.downstream(self._sources.intersection(chosen), stop=lambda x: x.op in LAYERS)
        first = {x.name for name in fed for x in self.readers[name] if x.op in LAYERS and x.name in self.body}
        return any(weights_of(graph, [name]).isdisjoint(self._moved) for name in first - chosen.keys())

    def on_the_way(self, outputs: list[Node]) -> list[Node]:
        """What users take from before the ends: an embedding that its author named, and a policy's sampled action."""
        graph, names = self.graph, [node.name for node in outputs]
        behind, tail = graph.upstream(names), Graph(graph.upstream(names, until=LAYERS))
        noise = tail.downstream(
            tail.names_of(kinds.NORMAL_NOISE), stop=lambda x: x.name in self.body and x.op != "Mul"
        )
        actions = {
            x.name for x in tail.nodes_of(("Add", "AddV2")) if noise.intersection(map(node_of, x.inputs))
        }
        actions &= graph.upstream(tail.names_of(("Sum", "Mean")), until=LAYERS).keys()
        return [
            x for x in self.model if x.name in behind and (_EMBEDDING.fullmatch(x.name) or x.name in actions)
        ]

    def by_inputs(self, outputs: list[Node]) -> list[list[Node]]:
        """Heads that share an input belong to one model."""
        models: list[tuple[set[str], list[Node]]] = []
        for node in outputs:
            needs = set(
                filter(self._sources.__contains__, self.graph.upstream([node.name], until=kinds.PIPELINES))
            )
            joined = [model for model in models if model[0] & needs]
            models = [model for model in models if not model[0] & needs]
            models.append(
                (needs.union(*(x for x, _ in joined)), [*(x for _, heads in joined for x in heads), node])
            )
        return [heads for _, heads in models]

    def last_tensors(self) -> list[Node]:
        """What only the loss, a metric or a summary reads, but no statistic for a summary."""
        trained = self.graph.upstream(self.losses)
        reductions = (x.name for x in self.model if x.op in ("Mean", "Max", "Min") and x.name not in trained)
        body = self.body - self.graph.downstream(reductions)
        return [
            x for x in self.model if x.name in body and all(y.name not in body for y in self.readers[x.name])
        ]

    def before_flattening(self, node: Node) -> Node:
        """TensorFlow's losses reshape what they are given."""
        is_for_loss = node.op == "Reshape" and any(x.name in self.losses for x in self.readers[node.name])
        return self.graph.producer(node.inputs[0]) if is_for_loss and "entropy" in node.name.lower() else node

    def joins(self) -> list[Node]:
        """Where one of several seeming labels meets the model, the model may go on.

        An action that picks one of the values, which are then summed, is a label after all.
        """
        met = [node for node in self.graph.nodes_of(("Add", "AddV2", "Mul")) if node.name in self.losses]
        met = [
            x
            for x in met
            if not (GRADIENT_SCOPE.search(x.name) or self.body.isdisjoint(map(node_of, x.inputs)))
        ]
        picks = {
            x.name
            for x in met
            if x.op == "Mul" and any(y.op in ("Sum", "Mean") for y in self.readers[x.name])
        }
        weighs = self.graph.downstream(
            picks | {x for x in self.losses if COMPARES.search(self.graph.nodes[x].op)}
        )
        return [x for x in met if x.name not in weighs][:1] if len(self.meetings) > 1 else []

    def heads(self, layers: set[str], is_generator: bool) -> list[Node]:
        """What each layer hands to its loss or its critic. None if two share weights, as training towers do."""
        graph, ordered = self.graph, [node for node in self.model if node.name in layers]
        forward = {name for name in self.losses if not GRADIENT_SCOPE.search(name)}
        if is_generator:
            found = [finished(graph, node, self.body) for node in ordered]
        else:
            handed = (handed_to_the_loss(graph, node.name, self.body, forward) for node in ordered)
            found = [] if self.joins() else list(dict.fromkeys(map(self.before_flattening, handed)))
        is_plain = len(found) == 1 or len(weights_of(graph, layers)) == len(layers)
        is_plain &= all(declared_shape(graph, node.output) != () for node in found)
        return found if is_plain and len(ordered) == len(layers) and set(found) <= set(self.model) else []


def is_for_a_loss(node: Node) -> bool:
    return bool(_FOR_A_LOSS.search(node.name))


def is_named(node: Node) -> bool:
    """Whether the author chose the name."""
    return not _DEFAULT_NAME.fullmatch(node.name.split("/")[-1].replace(node.op, "op"))


def _is_moment(graph: Graph, node: Node) -> bool:
    while node.op in kinds.RESHAPERS:
        node = graph.producer(node.inputs[0])
    return reduces_over_batch(graph, node)


def _can_be_output(node: Node) -> bool:
    dtypes = output_dtypes(node)
    if is_unsafe(node):
        # An op that TensorFlow does not know is refused later, by name.
        return op_def(node.op) is None
    is_for_gradient = "_gradient_op_type" in node.attrs and node.op == "IdentityN"
    return (
        bool(dtypes)
        and not is_for_gradient
        and node.op not in _NEVER_OUTPUT
        and dtypes[0] not in (DType.resource, DType.variant)
    )
