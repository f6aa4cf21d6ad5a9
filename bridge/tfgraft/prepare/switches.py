"""Finds training switches by their effect, and pins each to its inference value."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np

from tfgraft.graph import kinds
from tfgraft.graph.ir import Graph, Node, node_of
from tfgraft.graph.scopes import outer_tensors, predicate_index
from tfgraft.prepare.branches import prune_branches, scalar_result
from tfgraft.prepare.edits import pin, prune
from tfgraft.prepare.moments import reduces_over_batch
from tfgraft.runtimes.arrays import Array
from tfgraft.runtimes.dtypes import DType
from tfgraft_passes.claims import Switch
from tfgraft_passes.records import Edit

_GATES = kinds.SWITCHES | kinds.IFS | kinds.SELECTS
_STEERING = kinds.RESHAPERS | kinds.ELEMENTWISE | kinds.SWITCHES | {"Enter", "PlaceholderWithDefault"}
_BRANCH_ENDS = kinds.MERGES | kinds.WEIGHTED
_NOISE_PROBE = np.linspace(0.001, 0.999, 9, dtype=np.float32)


def pin_switches(
    graph: Graph, outputs: list[str], given: Collection[str], keep_noise: bool
) -> Iterator[Edit]:
    """A switch is a scalar at one of whose values the outputs need less training machinery."""
    for node, dtype in _candidates(graph, outputs):
        if node.output in given or node.name not in graph.behind(outputs):
            continue
        values = (False, True) if dtype == DType.bool else (0, 1)
        effects = [_training_effects(graph, outputs, node.output, value) for value in values]
        if effects[0] is None or effects[1] is None or effects[0] == effects[1]:
            continue
        value = values[effects[1] < effects[0]]
        if node.value is not None and node.value == value:
            continue
        opposite = _noisy_gates(graph, node) if keep_noise else []
        pin(graph, node.output, value, opposite)
        claim = Switch(node.output, value, tuple(opposite))
        yield Edit("switch", node.name, "training switch", f"pinned to {str(value).lower()}", claim=claim)


def _candidates(graph: Graph, outputs: list[str]) -> list[tuple[Node, DType]]:
    needed = graph.part(outputs)
    if not any(_is_training_op(scope, node) for scope in needed.scopes() for node in scope.nodes.values()):
        return []
    steering = needed.behind(_predicates(needed), through=_STEERING - {"PlaceholderWithDefault"})
    found = []
    for node in needed.nodes.values():
        stored = needed.origin(node.output) if node.op in ("ReadVariableOp", "Identity") else node
        dtype = stored.attr("dtype")
        if node.op in kinds.PLACEHOLDERS and not node.attr("shape"):
            if dtype == DType.bool or (node.name in steering and (dtype.is_integer or dtype.is_floating)):
                found.append((node, dtype))
        elif node.name in steering and dtype == DType.bool and stored.op in kinds.VARIABLES | {"Const"}:
            is_read = node.op == "ReadVariableOp" or node.op in ("Variable", "VariableV2", "Const")
            if is_read and (node.value is None or node.value.size == 1):
                found.append((node, dtype))
    return found


def _predicates(graph: Graph) -> Iterator[str]:
    for node in graph.nodes.values():
        if node.op in _GATES:
            yield node.inputs[predicate_index(node)]
        for body in node.bodies.values():
            outer = outer_tensors(node, body)
            steering = body.upstream(map(node_of, _predicates(body)), through=_STEERING)
            yield from (outer[inner.output] for inner in steering.values() if inner.output in outer)


def _is_training_op(graph: Graph, node: Node) -> bool:
    if node.op in kinds.FUSED_BATCH_NORMS:
        return bool(node.attr("is_training"))
    return node.op in {*kinds.RANDOM, *kinds.PIPELINES, *kinds.ASSIGNMENTS} or reduces_over_batch(graph, node)


def _training_effects(graph: Graph, outputs: list[str], tensor: str, value: Any) -> tuple[int, ...] | None:
    """With the tensor pinned: the pipelines, then the training ops that take effect, are read, and run."""
    trial = Graph(graph.behind(outputs, controls=True)).copy()
    pin(trial, tensor, value)
    prune_branches(trial)
    if any(node_of(output) not in trial.nodes for output in outputs):
        return None
    prune(trial, outputs)
    read = trial.part(outputs)
    counts = [
        sum(_is_training_op(scope, x) for scope in part.scopes() for x in scope.nodes.values())
        for part in (read, trial)
    ]
    pipelines = sum(node.op in kinds.PIPELINES for node in read.walk())
    return pipelines, counts[0] - len(_silenced_noise(read, {})), *counts


def _silenced_noise(graph: Graph, given: Mapping[str, Array]) -> set[str]:
    """The random ops whose values stop varying, as under a keep probability of 1."""
    known, source, silenced = dict(given), dict[str, str](), set[str]()
    for node in graph.sorted_nodes():
        for body in node.bodies.values():
            outer = outer_tensors(node, body)
            silenced |= _silenced_noise(body, {arg: known[x] for arg, x in outer.items() if x in known})
        if node.op in kinds.RANDOM:
            known[node.output], source[node.output] = _NOISE_PROBE, node.name
        elif node.op == "IdentityN":
            known |= {f"{node.name}:{i}": known[x] for i, x in enumerate(node.inputs) if x in known}
        elif (value := scalar_result(node, known)) is not None:
            known[node.output] = value
            noise = next((source[tensor] for tensor in node.inputs if tensor in source), None)
            if noise and np.all(value == value.flat[0]):
                silenced.add(noise)
            elif noise:
                source[node.output] = noise
    return silenced


def _noisy_gates(graph: Graph, switch: Node) -> list[str]:
    """The conditionals under this switch that guard noise, for Monte Carlo dropout to leave on."""
    gates: set[str] = set()

    def search(scope: Graph, steered: set[str]) -> None:
        steered = scope.downstream(steered, through=_STEERING)

        def is_gate(node: Node) -> bool:
            return node.op in _GATES and node_of(node.inputs[predicate_index(node)]) in steered

        for node in scope.nodes.values():
            if node.op in kinds.MERGES or (node.op in kinds.SELECTS and is_gate(node)):
                arms = scope.behind(
                    node.inputs, controls=True, stop=lambda x: is_gate(x) or x.op in _BRANCH_ENDS
                )
                if any(other.op in kinds.RANDOM for other in arms.values()):
                    bounds = arms.values() if node.op in kinds.MERGES else [node]
                    gates.update(other.name for other in bounds if is_gate(other))
            for body in node.bodies.values():
                if is_gate(node) and body.holds(kinds.RANDOM):
                    gates.add(node.name)
                else:
                    outer = outer_tensors(node, body)
                    search(body, {node_of(arg) for arg, x in outer.items() if node_of(x) in steered})

    search(graph, {switch.name})
    return sorted(gates)
