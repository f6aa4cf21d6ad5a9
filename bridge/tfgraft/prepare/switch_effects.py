"""What is left of training in a graph, once a scalar is pinned."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tfgraft.graph import kinds
from tfgraft.graph.ir import Graph, identity, node_of
from tfgraft.graph.scopes import outer_tensors
from tfgraft.prepare.branches import prune_branches, scalar_result
from tfgraft.prepare.edits import pin, prune
from tfgraft.prepare.moments import find_batch_norms, reduces_over_batch
from tfgraft.runtimes.arrays import Array

_NOISE_PROBE = np.linspace(0.001, 0.999, 9, dtype=np.float32)
_STEPS = kinds.COMPARISONS | {"Floor", "Ceil", "Round", "Rint", "Sign"}


class Effects(NamedTuple):
    """`training` is evidence, weightiest first: pipelines and labels, then masks and batch norms, then updates.

    Other randomness and means over the batch are only hints.
    """

    training: tuple[int, ...]
    randomness: int
    means: int


def effects_at(graph: Graph, outputs: list[str], tensor: str, value: Any, labels: set[str]) -> Effects | None:
    """None if an output is not computed at this value."""
    trial = Graph(graph.behind(outputs, controls=True)).copy()
    pin(trial, tensor, value)
    prune_branches(trial)
    if any(node_of(output) not in trial.nodes for output in outputs):
        return None
    drop_zero_terms(trial, tensor)
    prune(trial, outputs)
    read = trial.part(outputs)
    noise = {node.name for node in read.walk() if node.op in kinds.RANDOM}
    silenced = _silenced_noise(read, {})
    masks = {name for scope in read.scopes() for name in _masks(scope)}
    norms = sum(map(_count_norms, read.scopes()))
    pipelines = sum(node.op in kinds.PIPELINES or node.name in labels for node in read.walk())
    updates = sum(node.op in kinds.ASSIGNMENTS for node in trial.walk())
    means = sum(reduces_over_batch(scope, x) for scope in read.scopes() for x in scope.nodes.values())
    return Effects(
        (pipelines, len(masks - silenced) + norms, len(masks), updates), len(noise - silenced), means
    )


def drop_zero_terms(graph: Graph, pinned: str) -> int:
    """Where a pinned switch s blends two tensors, as in s * a + (1 - s) * b, drop the term that is 0."""
    steered = graph.downstream([node_of(pinned)], through=kinds.ARITHMETIC | kinds.RESHAPERS)
    known, zeros, count = dict[str, Array](), set[str](), 0
    for node in graph.upstream(sorted(steered), through=kinds.ARITHMETIC | kinds.RESHAPERS).values():
        if (value := scalar_result(node, known)) is not None:
            known[node.output] = value
        elif node.op == "Mul" and any(
            x in zeros or (node_of(x) in steered and known.get(x) == 0) for x in node.inputs
        ):
            zeros.add(node.output)
        elif node.op in ("Add", "AddV2", "Sub"):
            first, second = node.inputs
            if second in zeros or (first in zeros and node.op != "Sub"):
                graph.add(identity(node.name, first if second in zeros else second, node.attr("T")))
                count += 1
    return count


def _masks(scope: Graph) -> list[str]:
    """The random ops that are cut at a threshold which no layer computes: dropout, or a coin."""
    noise = scope.names_of(kinds.RANDOM)
    learned = scope.value_dependents(scope.names_of(kinds.WEIGHTED)) if noise else set()

    def is_mask(name: str) -> bool:
        near = scope.downstream([name], through=kinds.ELEMENTWISE | kinds.RESHAPERS)
        is_whole = scope.nodes[name].op in kinds.INTEGER_NOISE
        return is_whole or any(scope.nodes[other].op in _STEPS for other in near - learned)

    return list(filter(is_mask, noise))


def _count_norms(scope: Graph) -> int:
    """Centring alone, as of an utterance over its frames, is no batch norm."""
    data = scope.value_dependents(scope.names_of(kinds.PLACEHOLDERS | kinds.PIPELINES))
    learned = scope.downstream(scope.names_of(kinds.WEIGHTED))
    norms = find_batch_norms(scope, scope.nodes, data)
    return sum(not norm.reductions or norm.node.name in learned for norm in norms)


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
