"""How data flows forward through a graph: from which inputs, through which weights, to what can be fetched."""

import re
from collections.abc import Iterable
from functools import cached_property

from tfgraft.graph import kinds
from tfgraft.graph.effects import is_unsafe
from tfgraft.graph.ir import Graph, Node, node_of
from tfgraft.graph.scopes import always_computed
from tfgraft.graph.signature import output_dtypes
from tfgraft.prepare.evidence import GRADIENT_SCOPE
from tfgraft.prepare.inputs import only_scales_noise
from tfgraft.prepare.moments import reduces_over_batch
from tfgraft.runtimes.dtypes import DType
from tfgraft.runtimes.tensorflow import op_def

_BOOKKEEPING = re.compile(
    r".*Summary|Queue(Enqueue|Close|Size)|.*Grad(V\d)?$|.*BackpropFilter|Stack(Push|Pop)|IsVariableInit"
    r"|(Resource)?(Sparse)?Apply"
)
_RECURRENT = re.compile("LSTM|GRU|RNN")
_OPEN = kinds.PLACEHOLDERS | kinds.PIPELINES
_NEVER_OUTPUT = (kinds.SWITCHES | kinds.SHAPE_READERS | kinds.NEXT_ITERATION | _OPEN) | kinds.named(
    "Exit Enter BroadcastGradientArgs TensorArraySizeV3 TensorArrayWriteV3"
)
_FINGERPRINT_ELEMENTS = 16


class Flow(Graph):
    """A view of a graph that must not change meanwhile. With `given` inputs, only what follows them is data."""

    def __init__(self, graph: Graph, given: list[str]) -> None:
        super().__init__(graph.nodes)
        self._readers, self._weights = graph.consumers(), dict[str, frozenset[object]]()
        self.order = {name: index for index, name in enumerate(self.nodes)}
        training = (
            x for x in self.nodes.values() if _BOOKKEEPING.match(x.op) or GRADIENT_SCOPE.search(x.name)
        )
        # A forward loop also fills lists that its gradient made.
        self._backward = self.downstream((x.name for x in training), until=kinds.WHILES)
        self._from_variables = self.downstream(self.names_of(kinds.VARIABLES), until=kinds.SHAPE_READERS)
        fed = self._fed_tensors()
        self._reach = {tensor: self._reached_from(tensor) for tensor in dict.fromkeys(fed + given)}
        # Where the graph makes a network's input itself, as noise or as a constant, the user will supply it.
        self.made = [] if given else self._made_inputs()
        self._reach |= {tensor: self._reached_from(tensor) for tensor in self.made}
        self.data = set[str]().union(*(self._reach[tensor] for tensor in given or self._reach))

    def consumers(self) -> dict[str, list[Node]]:
        return self._readers

    def in_order(self, names: Iterable[str]) -> list[str]:
        return sorted(names, key=self.order.__getitem__)

    def _fed_tensors(self) -> list[str]:
        """Switches, rates and other scalars are settings, unless there is nothing else."""
        fed = [f"{x.name}:{port}" for x in self.nodes_of(_OPEN) for port in range(len(output_dtypes(x)))]

        def is_setting(node: Node) -> bool:
            if node.op in kinds.PIPELINES:
                return False
            if node.attr("shape") == () or node.attr("dtype") == DType.bool:
                return True
            return node.attr("shape") is None and only_scales_noise(self, node.output)

        data = [tensor for tensor in fed if not is_setting(self.producer(tensor))]
        saving = self.upstream(self.names_of(kinds.RESTORES))
        fed = [tensor for tensor in fed if node_of(tensor) not in saving]
        return data or [x for x in fed if output_dtypes(self.producer(x))[0] != DType.bool] or fed

    def _reached_from(self, tensor: str, barriers: Iterable[str] = ()) -> set[str]:
        barred = self._backward.union(barriers)

        def ends(node: Node) -> bool:
            return node.name in barred or node.op in kinds.SHAPE_READERS or node.op in _OPEN

        first = [x.name for x in self._readers[node_of(tensor)] if tensor in x.inputs and not ends(x)]
        return self.downstream(first, stop=ends)

    def _made_inputs(self) -> list[str]:
        fed = set(map(node_of, self._reach)).union(*self._reach.values())
        layers = [x for x in self.nodes_of(kinds.LAYERS) if x.name in self._from_variables - self._backward]
        operands = [x for layer in layers if layer.name not in fed for x in _operands(layer)]
        unlearned = [x for x in operands if node_of(x) not in self._from_variables]
        noise = [x for x in unlearned if self.part([x]).holds(kinds.SHAPED_NOISE)]
        if any(layer.name in fed for layer in layers):
            return list(dict.fromkeys(noise))
        stored = (x for x in self.behind(unlearned).values() if x.value is not None and x.value.ndim > 1)
        return list(dict.fromkeys(noise or (x.output for x in stored if x.value.any())))  # type: ignore[union-attr]

    def needs(self, names: Iterable[str]) -> frozenset[str]:
        """The inputs that the nodes' values are computed from."""
        names = list(names)
        return frozenset(x for x, reached in self._reach.items() if not reached.isdisjoint(names))

    def is_data(self, tensor: str) -> bool:
        origin = self.origin(tensor)  # a weight that enters a branch does not follow its predicate
        return origin.name in self.data or origin.op in _OPEN or origin.output in self._reach

    def raw_inputs(self, tensor: str) -> set[str]:
        """The inputs that reach the tensor through no weights."""
        return {x for x, reached in self._raw.items() if x == tensor or node_of(tensor) in reached}

    @cached_property
    def _raw(self) -> dict[str, set[str]]:
        return {tensor: self._reached_from(tensor, self.weighted) for tensor in self._reach}

    @cached_property
    def sampled(self) -> set[str]:
        """A sampled loss, which looks up some of a layer's weights by its labels and is no layer itself."""
        return self.downstream(x.name for x in self.nodes.values() if x.op.endswith("CandidateSampler"))

    @cached_property
    def weighted(self) -> dict[str, frozenset[object]]:
        """The nodes that combine data with weights, and those weights."""
        found = {}
        for node in (self.nodes[name] for name in self.in_order(self.data - self.sampled)):
            stored = [x for x in _operands(node) if not self.is_data(x)]
            # Weight decay joins a loss as one number, and makes no layer of it. Nor does a loop's length.
            learned = self.behind(
                (x for x in stored if node_of(x) in self._from_variables),
                stop=lambda x: self.sums_up(x) or x.op in kinds.SHAPE_READERS or x.name in self.data,
            )
            weights: set[object] = {name for name, x in learned.items() if x.op in kinds.VARIABLES}
            if not weights and node.op in kinds.LAYERS:
                weights = {weight_in(x) for x in map(self.origin, stored) if x.value is not None}
            if weights and node.op not in kinds.FORWARDING and node.op not in kinds.ASSIGNMENTS:
                found[node.name] = frozenset(weights)
        return found

    @cached_property
    def layers(self) -> dict[str, frozenset[object]]:
        """The weighted nodes that mix their data, unlike a bias, a norm or a lookup. Else all of them."""

        def mixes(node: Node) -> bool:
            is_nested = any(body.holds(kinds.LAYERS) for body in node.bodies.values())
            return is_nested or node.op in kinds.LAYERS or bool(_RECURRENT.search(node.op))

        return {name: x for name, x in self.weighted.items() if mixes(self.nodes[name])} or self.weighted

    def network(self, name: str) -> frozenset[object]:
        """The weights of all layers behind a node. They tell one network from another, wherever it is used."""
        if name not in self._weights:
            behind = self.upstream([name], stop=lambda x: x.name not in self.data)
            self._weights[name] = frozenset[object]().union(*(self.layers.get(x, ()) for x in behind))
        return self._weights[name]

    def last_layers(self, name: str) -> set[str]:
        behind = self.upstream([name], stop=lambda x: x.name in self.layers or x.name not in self.data)
        return behind.keys() & self.layers

    def after(self, names: Iterable[str]) -> set[str]:
        """The named nodes, and what is computed from them before another layer."""
        return self.downstream(names, stop=lambda x: x.name in self.layers or x.name not in self.data)

    def sums_up(self, node: Node) -> bool:
        """Whether the node makes one number, or one row, of a whole batch."""
        return node.op == "L2Loss" or reduces_over_batch(
            self, node, ("Mean", "Sum", "Max", "Min", "All", "Any")
        )

    @cached_property
    def per_sample(self) -> set[str]:
        """What follows a layer and still has a row for each sample, unlike a loss or a statistic."""
        rows = self.downstream(self.layers, stop=lambda x: x.name not in self.data or self.sums_up(x))
        return rows - self.downstream(self.names_of(kinds.WRITES), stop=lambda x: x.name in self.layers)

    @cached_property
    def fetchable(self) -> dict[str, Node]:
        found = {x.name for x in always_computed(self) if x.name in self.data and _can_be_output(x)}
        return {name: self.nodes[name] for name in self.in_order(found)}

    @cached_property
    def loose_ends(self) -> list[str]:
        awaited = {name for node in self.nodes.values() for name in node.controls}
        return [name for name in self.fetchable if not self._readers[name] and name not in awaited]


def weight_in(node: Node) -> object:
    """A variable goes by its name, and a constant by its values, since each use of it may hold its own copy."""
    return (
        node.name
        if node.value is None
        else (node.value.shape, node.value.flat[:_FINGERPRINT_ELEMENTS].tobytes())
    )


def _operands(node: Node) -> list[str]:
    return node.inputs[1:] if "BackpropInput" in node.op else node.inputs  # the first is only a shape


def _can_be_output(node: Node) -> bool:
    if is_unsafe(node):
        return op_def(node.op) is None  # an op that TensorFlow does not know is refused later, by name
    dtypes = output_dtypes(node)
    is_check = dtypes == [DType.bool] and any(body.holds({"Assert"}) for body in node.bodies.values())
    return (
        bool(dtypes)
        and not (kinds.INNER in node.attrs or is_check)
        and node.op not in _NEVER_OUTPUT
        and node.op not in kinds.ASSIGNMENTS
        and dtypes[0] not in (DType.resource, DType.variant)
    )
