"""What a graph was trained for: each loss, the way to it, and the weights that it moves."""

import re
from dataclasses import dataclass

import numpy as np

from tfgraft.graph import kinds
from tfgraft.graph.ir import Node, node_of
from tfgraft.graph.signature import output_dtypes
from tfgraft.prepare.evidence import COMPARES, GRADIENT_SCOPE, training_steps
from tfgraft.prepare.outputs.flow import Flow, weight_in
from tfgraft.runtimes.dtypes import DType
from tfgraft.sources.source import Source

# TensorFlow names the nodes of an op's gradient after the op.
_GRADIENT_OF = re.compile(GRADIENT_SCOPE.pattern + r"(?P<op>.+?)_grad(_\d+)?/")


@dataclass(frozen=True)
class Objective:
    """`path` holds the forward nodes whose values the loss can change by moving the weights in `moved`."""

    path: frozenset[str]
    moved: frozenset[object]


def find_objectives(source: Source, flow: Flow) -> list[Objective]:
    steps, differentiated = training_steps(flow), dict[str, set[str]]()
    for name in flow.nodes:
        if (found := _GRADIENT_OF.search(name)) and found["op"] in flow.data:
            differentiated.setdefault(name[: found.start("op")], set()).add(found["op"])
    scopes = {step.name: _scopes_behind(flow, step) for step in steps}
    objectives = []
    for scope, names in differentiated.items():
        # Gradients may be gathered in variables, or be fed back in, before a step applies them.
        own = [x for x in steps if scope in scopes[x.name]] or [x for x in steps if not scopes[x.name]]
        objectives += [(_objective(flow, names, own), own)] if own else []
    if not objectives:
        losses = _comparisons(flow, steps) if flow.nodes_of(kinds.VARIABLES) or ends_in_a_rating(flow) else []
        return [_objective(flow, losses, steps)] if losses else []
    ran = [x for x, own in objectives if len(objectives) > 1 and not _never_ran(source, flow, own)]
    return ran or [objective for objective, _ in objectives]


def ends_in_a_rating(flow: Flow) -> bool:
    """Whether a frozen graph, whose ends its author chose, has one that sums up a batch against its labels."""
    if flow.nodes_of(kinds.VARIABLES) or training_steps(flow):
        return False
    sums = [x for x in flow.loose_ends if flow.sums_up(flow.origin(f"{x}:0"))]
    return bool(sums and flow.needs(sums) - flow.needs(flow.weighted))


def _scopes_behind(flow: Flow, step: Node) -> set[str]:
    behind = flow.behind(
        step.inputs, stop=lambda x: x.name in flow.data or bool(GRADIENT_SCOPE.search(x.name))
    )
    return {name[: found.end()] for name in behind if (found := GRADIENT_SCOPE.search(name))}


def _objective(flow: Flow, ends: set[str] | list[str], steps: list[Node]) -> Objective:
    def carries_no_gradient(node: Node) -> bool:
        is_discrete = all(x == DType.bool or x.is_integer for x in output_dtypes(node))
        return is_discrete or node.op == "StopGradient" or node.name not in flow.data

    path = flow.upstream(ends, stop=carries_no_gradient)
    moved = {flow.origin(step.inputs[0]).name for step in steps}
    # A sparse step writes only to its slots, which are named within their variable.
    moved |= flow.nodes.keys() & {name.rpartition("/")[0] for name in moved}
    weights = frozenset(weight_in(flow.nodes[name]) for name in moved)
    weights = weights or frozenset[object]().union(*flow.weighted.values())
    return Objective(frozenset(x for x in path if not carries_no_gradient(path[x])), weights)


def _comparisons(flow: Flow, steps: list[Node]) -> list[str]:
    """With no gradients to show the way: where a prediction meets an input, and the result is summed or applied."""
    learned = flow.downstream(flow.layers)
    applied = flow.upstream(step.name for step in steps)

    def is_loss(node: Node) -> bool:
        is_entropy = node.op == "Mul" and any(flow.producer(x).op.startswith("Log") for x in node.inputs)
        if not (is_entropy or COMPARES.search(node.op) or (node.op == "Mul" and "logistic" in node.name)):
            return False
        if not any(node_of(x) not in learned and flow.raw_inputs(x) for x in node.inputs):
            return False
        if steps:
            return node.name in applied
        return node.op != "Sub" or any(flow.sums_up(flow.nodes[name]) for name in flow.after([node.name]))

    return [name for name in flow.in_order(learned & flow.data) if is_loss(flow.nodes[name])]


def _never_ran(source: Source, flow: Flow, steps: list[Node]) -> bool:
    """A notebook's cell that is run again leaves an optimiser whose slots, or biases, keep their first values."""
    touched = {x.name for step in steps for x in map(flow.origin, step.inputs) if x.op in kinds.VARIABLES}
    # A target network's own weights are copied in, so slots are the better witness.
    slots, is_unchanged = touched - {flow.origin(step.inputs[0]).name for step in steps}, []
    for name in slots or touched:
        initial = flow.nodes.get(f"{name}/Assign")
        first = initial and flow.origin(initial.inputs[1])
        first = flow.origin(first.inputs[1]) if first and first.op == "Fill" else first
        if first and first.value is not None and (value := source.stored_value(name)) is not None:
            is_unchanged.append(bool(np.all(value == first.value)))
    return bool(is_unchanged) and all(is_unchanged)
