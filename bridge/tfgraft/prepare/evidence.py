"""What shows that a graph was built for training."""

import re

from tfgraft.graph import kinds
from tfgraft.graph.ir import Graph
from tfgraft.plan import Plan
from tfgraft.sources.source import Source
from tfgraft_passes.claims import BatchNorm, Switch

OPTIMISER_STEP = re.compile("(Resource)?(Sparse)?Apply|(Resource)?Scatter(Sub|Add)$")
GRADIENT_SCOPE = re.compile(r"(^|/)gradients(_\d+)?/")


def has_optimiser(graph: Graph) -> bool:
    return any(OPTIMISER_STEP.match(node.op) for node in graph.nodes.values())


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
    if has_optimiser(graph):
        return "the graph holds an optimiser"
    is_fed_by_pipeline = any(edit.kind == "input" and "Queue" in edit.before for edit in plan.edits)
    has_loss = not source.outputs and any("CrossEntropy" in node.op for node in graph.nodes.values())
    if has_loss or (is_fed_by_pipeline and graph.holds(kinds.PIPELINES)):
        return "the graph holds a loss" if has_loss else "the graph reads a training queue"
    return None
