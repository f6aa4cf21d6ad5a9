"""Gives each batch norm that is in training mode its moving statistics."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tfgraft.errors import ModelError, some
from tfgraft.graph import kinds
from tfgraft.graph.edits import use_statistics
from tfgraft.graph.ir import Array, Graph, Node, constant, node_of
from tfgraft.prepare.moments import BatchNorm, find_batch_norms
from tfgraft.source.model import Source
from tfgraft_passes.records import Edit, Skip

_UPDATE_ARITHMETIC = kinds.ELEMENTWISE | kinds.RESHAPERS | set(kinds.ASSIGNMENTS) | kinds.SWITCHES


@dataclass(frozen=True)
class _Moving:
    """A stored average of `statistic`: a variable that `updates` move, or else a checkpoint key."""

    statistic: str
    stored: str
    updates: tuple[str, ...]
    value: Array


def restore_statistics(
    source: Source, graph: Graph, outputs: list[str], data: set[str]
) -> Iterator[Edit | Skip]:
    needed = graph.upstream(map(node_of, outputs))
    norms = find_batch_norms(graph, needed, data)
    if not norms:
        return
    readers, lost, replacements = graph.consumers(), [], {}
    tracked = _tracked_statistics(source, graph, norms, needed, data)
    for norm in norms:
        pair = tracked.get(norm.node.name, [])
        if len({moving.statistic for moving in pair}) < len(pair):
            raise ModelError(
                f"Batch norm is in training mode at {norm.node.name}, and several variables average its statistics: "
                f"{some([moving.stored for moving in pair])}. Give a graph that was built for inference, with "
                "--checkpoint; or keep each batch's own statistics with --keep-batch-stats."
            )
        if len(pair) != 2:
            pair = _from_checkpoint(source, graph, norm, readers, data)
        if len(pair) != 2:
            if not norm.reductions or _parameters(graph, norm, readers, data):
                lost.append(norm.node.name)
        elif {float(value) for moving in pair for value in np.unique(moving.value)} <= {0.0, 1.0}:
            reason = "its moving statistics were never updated, so it keeps using the batch's own"
            yield Skip(norm.node.name, reason)
        else:
            for moving in pair:
                stored = constant(graph.fresh_name(f"{moving.stored}/stored"), moving.value)
                replacements[moving.statistic] = graph.add(stored)
            claim = {"pairs": [[moving.statistic, moving.stored, list(moving.updates)] for moving in pair]}
            names = " and ".join(moving.stored for moving in pair)
            yield Edit("batch_norm", norm.node.name, "batch statistics", names, claim=claim)
    if lost:
        raise ModelError(
            f"Batch norm is in training mode at {some(lost)}, and its moving statistics are not in this "
            f"{'checkpoint' if source.checkpoint else 'file: freezing deletes them'}. Give the training "
            "checkpoint with --checkpoint PREFIX. If the model is meant to use each batch's own statistics, "
            "pass --keep-batch-stats."
        )
    use_statistics(graph, replacements)


def _tracked_statistics(
    source: Source, graph: Graph, norms: list[BatchNorm], needed: dict[str, Node], data: set[str]
) -> dict[str, list[_Moving]]:
    """Follow each update op back to the batch statistic that it averages."""
    owner = {name: norm.node.name for norm in norms for name in norm.reductions or [norm.node.name]}
    updates = [node for node in graph.nodes.values() if node.op in kinds.ASSIGNMENTS]
    debiased = _debiasing_updates(graph, [node for node in updates if node.name not in data])
    found: dict[str, dict[tuple[str, str], _Moving]] = {}
    for update in updates:
        statistic = _averaged_tensor(graph, update, needed, data) if update.name in data else None
        if statistic is None:
            continue
        region = graph.upstream([node_of(statistic)], stop=lambda node: node.op not in _UPDATE_ARITHMETIC)
        owners = {owner[name] for name in region if name in owner}
        chain = [update, *debiased.get(graph.origin(update.inputs[0]).name, [])]
        variable = graph.origin(chain[-1].inputs[0]).name
        if len(owners) == 1 and (value := source.stored_value(variable)) is not None:
            moving = _Moving(statistic, variable, tuple(node.name for node in chain), value)
            found.setdefault(owners.pop(), {})[statistic, variable] = moving
    return {name: [pairs[key] for key in sorted(pairs)] for name, pairs in found.items()}


def _debiasing_updates(graph: Graph, updates: list[Node]) -> dict[str, list[Node]]:
    """Zero-debiasing averages into a hidden variable, and divides that into the one meant for use."""
    found = {}
    for update in updates:
        region = graph.upstream(
            [node_of(update.inputs[1])], stop=lambda node: node.op not in _UPDATE_ARITHMETIC
        )
        for node in region.values():
            if (
                node.op in ("Div", "RealDiv")
                and (hidden := graph.origin(node.inputs[0])).op in kinds.VARIABLES
            ):
                found[hidden.name] = [update]
    return found


def _averaged_tensor(graph: Graph, update: Node, needed: dict[str, Node], data: set[str]) -> str | None:
    tensor = update.inputs[1]
    while True:
        node = graph.producer(tensor)
        if node.name in needed and node.op not in kinds.RESHAPERS | {"Cast"}:
            return tensor
        inputs = {other for other in node.inputs if node_of(other) in data}
        if node.op not in _UPDATE_ARITHMETIC or len(inputs) != 1:
            return None
        tensor = inputs.pop()


def _parameters(graph: Graph, norm: BatchNorm, readers: dict[str, list[Node]], data: set[str]) -> list[Node]:
    """The learned scale and offset."""
    nodes = frontier = [norm.node]
    for _ in range(4 if norm.reductions else 0):
        frontier = [
            other for node in frontier for other in readers[node.name] if other.op in kinds.ARITHMETIC
        ]
        nodes = nodes + frontier
    stored = [graph.origin(x) for node in nodes for x in node.inputs if node_of(x) not in data]
    return [
        node
        for node in stored
        if node.op in kinds.VARIABLES or (node.value is not None and node.value.size > 1)
    ]


def _from_checkpoint(
    source: Source, graph: Graph, norm: BatchNorm, readers: dict[str, list[Node]], data: set[str]
) -> list[_Moving]:
    """With the update ops gone, only names are left: the statistics lie beside the learned parameters."""
    checkpoint = source.checkpoint
    parameters = [
        node
        for node in _parameters(graph, norm, readers, data)
        if checkpoint and node.name in checkpoint.shapes
    ]
    if checkpoint is None or not parameters:
        return []
    for node in parameters:
        if node.value is not None and not np.array_equal(node.value, checkpoint.read(node.name)):
            raise ModelError(
                f"{node.name} differs between the graph and {checkpoint.prefix}, so its moving statistics "
                "would not fit. Give the checkpoint that the graph was frozen from."
            )
    scope = parameters[0].name.rpartition("/")[0]
    beside = [key for key in checkpoint.shapes if key.rpartition("/")[0] == scope]
    keys = [[key for key in beside if word in key.rpartition("/")[2].lower()] for word in ("mean", "var")]
    statistics = _mean_and_variance(graph, norm)
    if [len(found) for found in keys] != [1, 1] or statistics is None:
        return []
    return [_Moving(x, key, (), checkpoint.read(key)) for x, [key] in zip(statistics, keys, strict=True)]


def _mean_and_variance(graph: Graph, norm: BatchNorm) -> tuple[str, str] | None:
    if not norm.reductions:
        return f"{norm.node.name}:1", f"{norm.node.name}:2"
    ordered = [graph.nodes[name] for name in graph.upstream([norm.node.name]) if name in norm.reductions]
    is_plain = [node.op for node in ordered] == ["Mean", "Mean"]
    if is_plain and ordered[0].name in graph.upstream([ordered[1].name]):
        return ordered[0].output, ordered[1].output
    return None
