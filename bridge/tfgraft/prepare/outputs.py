"""Finds the outputs of a graph that declares none."""

import re
import shlex

import tensorflow as tf

from tfgraft.errors import RequestError
from tfgraft.graph import kinds
from tfgraft.graph.effects import is_unsafe
from tfgraft.graph.ir import NEXT_ITERATION, Graph, Node, node_of, short
from tfgraft.graph.scopes import always_computed
from tfgraft.graph.signature import output_dtypes

_OPTIMISER_STEP = re.compile("(Resource)?(Sparse)?Apply|(Resource)?Scatter(Sub|Add)$")
_BOOKKEEPING = re.compile(
    r".*Summary|Queue(Enqueue|Close|Size)|.*Grad(V\d)?$|.*Backprop(Filter)|Stack(Push|Pop)|IsVariableInit"
)
_GRADIENT_SCOPE = re.compile(r"(^|/)gradients(_\d+)?/")
_COMPARES = re.compile("CrossEntropy|^Sub$|SquaredDifference|CTCLoss")
_MEASURES = re.compile("CrossEntropy|CTCLoss|^(Mean|Sum|L2Loss|Equal|InTopK(V2)?)$")
_NEVER_OUTPUT = (
    kinds.SWITCHES | kinds.SHAPE_READERS | kinds.PLACEHOLDERS | kinds.PIPELINES | NEXT_ITERATION
) | {"Exit", "Enter", "BroadcastGradientArgs", "TensorArraySizeV3", "TensorArrayWriteV3", *kinds.ASSIGNMENTS}
_MOST_CANDIDATES = 12


class AmbiguousOutputsError(RequestError):
    def __init__(self, candidates: list[str]) -> None:
        self.candidates = [short(tensor) for tensor in candidates[:_MOST_CANDIDATES]]
        flags = "".join(f"\n  --output {shlex.quote(name)}" for name in self.candidates)
        advice = f"Choose among:{flags}" if flags else "Name them with --output."
        super().__init__(f"The graph does not make clear which tensors are its outputs. {advice}")


def is_data_source(node: Node) -> bool:
    if node.op in kinds.PLACEHOLDERS:
        return bool(node.attr("shape").rank != 0 and node.attr("dtype") != tf.bool)
    return node.op in kinds.PIPELINES


def find_outputs(graph: Graph, given_inputs: list[str]) -> list[str]:
    """The ends of the graph, leaving out losses, gradients, summaries and savers."""
    nodes, readers = graph.nodes.values(), graph.consumers()
    is_training = any(_OPTIMISER_STEP.match(node.op) for node in nodes)
    sources = [node for node in nodes if is_data_source(node)]
    sources = sources or [node for node in nodes if node.op in kinds.PLACEHOLDERS]
    # Whoever froze a graph chose its ends, a loss included.
    meetings = _label_readers(graph, sources) if any(node.op in kinds.VARIABLES for node in nodes) else {}
    losses = {name for names in meetings.values() for name in names}
    if not is_training:
        losses = {name for name in graph.downstream(losses) if _MEASURES.search(graph.nodes[name].op)}
    excluded = graph.downstream(
        node.name for node in nodes if _BOOKKEEPING.match(node.op) or node.name in losses
    )
    data = graph.value_dependents(
        [node_of(tensor) for tensor in given_inputs] or [node.name for node in sources]
    )
    learned = (
        graph.downstream(node.name for node in nodes if node.op in kinds.WEIGHTED) if is_training else data
    )
    # A gradient's helpers may read only forward tensors; then their scope alone tells them from outputs.
    body = {
        name for name in (data & learned) - excluded if not (is_training and _GRADIENT_SCOPE.search(name))
    }
    fetchable = {node.name for node in always_computed(graph)} & body
    model = [node for node in nodes if node.name in fetchable and _can_be_output(node)]
    awaited = {name for node in nodes for name in node.controls}
    ends = [node for node in model if not readers[node.name] and node.name not in awaited]
    if ends and len(ends) <= _MOST_CANDIDATES:
        return [node.output for node in ends]
    # With no loose end, the prediction is what the loss or a summary reads, but no statistic for a summary.
    trained = graph.upstream(losses)
    statistics = graph.downstream(
        x.name for x in model if x.op in ("Mean", "Max", "Min") and x.name not in trained
    )
    body -= statistics
    model = [node for node in model if node.name in body]
    last = [node for node in model if not any(x.name in body for x in readers[node.name])]
    last.sort(key=lambda node: node.name in trained)
    is_plain = all(_COMPARES.search(x.op) for node in last for x in readers[node.name] if x.name in losses)
    if len(last) == 1 and len(meetings) <= 1 and is_plain:
        return [last[0].output]
    if len(meetings) > 1 or not is_plain:
        # The loss may begin before the labels join, or the model may go on after another input has.
        before = [node for node in model if node.name in trained][-3:]
        joins = [
            node
            for node in nodes
            if len(meetings) > 1 and node.name in losses and node.op in kinds.ARITHMETIC
        ]
        last = list(dict.fromkeys([*last, *before, *joins[:2][::-1]]))
    raise AmbiguousOutputsError([node.output for node in ends or last[::-1]])


def _can_be_output(node: Node) -> bool:
    dtypes = output_dtypes(node)
    if is_unsafe(node):
        return not dtypes and node.op != "Assert" and "Save" not in node.op and "File" not in node.op
    return bool(dtypes) and node.op not in _NEVER_OUTPUT and dtypes[0] not in (tf.resource, tf.variant)


def _label_readers(graph: Graph, sources: list[Node]) -> dict[str, set[str]]:
    """For each label, the nodes at which it meets predictions. A label is an input that passes through no layer."""
    readers = graph.consumers()
    layers = [
        node for node in graph.nodes.values() if node.op in kinds.WEIGHTED and _has_weights(graph, node)
    ]
    layer_names = {node.name for node in layers}
    learned = graph.downstream(layer_names)
    found = {}
    for source in sources:
        for port in range(len(output_dtypes(source))):
            first = [node.name for node in readers[source.name] if f"{source.name}:{port}" in node.inputs]
            raw = (
                graph.downstream(set(first) - learned, stop=lambda node: node.name in learned)
                if first
                else set()
            )
            meetings = {node.name for name in raw for node in readers[name]} | set(first)
            if not meetings & layer_names and not _steers_layers(graph, meetings & learned, layer_names):
                found[f"{source.name}:{port}"] = meetings & learned
    return {label: names for label, names in found.items() if names}


def _steers_layers(graph: Graph, meetings: set[str], layers: set[str]) -> bool:
    """Whether an input, such as a length or a rate, joins the model before one of its forward layers."""
    forward = graph.downstream(
        meetings, stop=lambda node: bool(_BOOKKEEPING.match(node.op)) or _is_backward(graph, node)
    )
    return bool(forward & layers)


def _is_backward(graph: Graph, node: Node) -> bool:
    transposed = node.op == "MatMul" and (node.attr("transpose_a") or node.attr("transpose_b"))
    return bool(transposed) or "Backprop" in node.op


def _has_weights(graph: Graph, node: Node) -> bool:
    stored = kinds.VARIABLES | kinds.FAKE_QUANTS | {"Const"}
    return not _is_backward(graph, node) and any(graph.origin(x).op in stored for x in node.inputs[:2])
