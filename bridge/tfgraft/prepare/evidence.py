"""What shows that a graph was built for training."""

import re
from collections.abc import Iterable

from tfgraft.graph import kinds
from tfgraft.graph.ir import Graph, Node, node_of
from tfgraft.plan import Plan
from tfgraft.sources.source import Source
from tfgraft_passes.claims import BatchNorm, Switch

COMPARES = re.compile("CrossEntropy|^Sub$|SquaredDifference|CTCLoss")
_OPTIMISER_STEP = re.compile("(Resource)?(Sparse)?Apply|(Resource)?Scatter(Sub|Add)$")
GRADIENT_SCOPE = re.compile(r"(^|/)gradients(_\d+)?/")


def training_steps(graph: Graph) -> list[Node]:
    """An optimiser's steps, or else the assignments that move a layer's weights by what the data gives."""
    if steps := [node for node in graph.nodes.values() if _OPTIMISER_STEP.match(node.op)]:
        return steps
    kernels = {graph.origin(node.inputs[1]).name for node in graph.nodes_of(kinds.LAYERS)}
    moves = [x for x in graph.nodes_of(kinds.ASSIGNMENTS) if graph.origin(x.inputs[0]).name in kernels]
    learned = (
        graph.downstream(graph.names_of(kinds.WEIGHTED))
        & graph.value_dependents(graph.names_of({"Placeholder"}))
        if moves
        else ()
    )
    return [node for node in moves if node.name in learned]


def targets(graph: Graph, outputs: list[str], names: Iterable[str]) -> set[str]:
    """Those of the named nodes that a loss compares a prediction with, on a path that no output needs."""
    needed = graph.behind(outputs)
    losses = [x.name for x in graph.nodes.values() if COMPARES.search(x.op) and x.name not in needed]
    learned = graph.downstream(graph.names_of(kinds.WEIGHTED)) if losses else set()
    reads = graph.read_by(name for name in losses if name in learned and not GRADIENT_SCOPE.search(name))
    raw = (tensor for tensor in reads if node_of(tensor) not in learned)
    return graph.behind(raw, until=kinds.SHAPE_READERS).keys() & names


def objectives(graph: Graph) -> set[str]:
    """The scopes in which gradients are taken, one for each loss."""
    return {name[: found.end()] for name in graph.nodes if (found := GRADIENT_SCOPE.search(name))}


def why_noise_is_for_training(source: Source, plan: Plan) -> str | None:
    """The evidence, if any, that noise on the data is there for training alone."""
    graph = source.graph
    # Noise that a switch leaves on was on at inference. With rival objectives, as in a GAN, it may be the point.
    if plan.claims(Switch) or len(objectives(graph)) > 1:
        return None
    if plan.claims(BatchNorm):
        return "batch norm was in training mode"
    if training_steps(graph):
        return "the graph holds an optimiser"
    is_fed_by_pipeline = any(edit.kind == "input" and "Queue" in edit.before for edit in plan.edits)
    has_loss = not source.outputs and any("CrossEntropy" in node.op for node in graph.nodes.values())
    if has_loss or (is_fed_by_pipeline and graph.holds(kinds.PIPELINES)):
        return "the graph holds a loss" if has_loss else "the graph reads a training queue"
    return None
