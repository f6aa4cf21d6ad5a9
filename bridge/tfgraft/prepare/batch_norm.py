"""Gives each batch norm that is in training mode its moving statistics."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tfgraft.errors import Choice, ModelError, some
from tfgraft.graph import kinds
from tfgraft.graph.ir import Graph, Node, constant, node_of, port_of
from tfgraft.prepare.edits import pin, use_statistics
from tfgraft.prepare.inputs import declared_shape
from tfgraft.prepare.moments import BatchNorm, batch_reductions, find_batch_norms, reduces_over_batch
from tfgraft.runtimes.arrays import Array
from tfgraft.sources.source import Source
from tfgraft_passes import claims
from tfgraft_passes.records import Edit, Skip

_UPDATE_ARITHMETIC = kinds.ELEMENTWISE | kinds.RESHAPERS | set(kinds.ASSIGNMENTS) | kinds.SWITCHES


_KEEP = Choice(("--keep-batch-stats",), "if the model is meant to use each batch's own statistics")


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
    needed = graph.behind(outputs)
    norms = find_batch_norms(graph, needed, data)
    tracked = _tracked_statistics(source, graph, norms, needed, data)
    if not (norms or tracked):
        return
    readers, replacements, untrained = graph.consumers(), {}, set()
    for norm in norms:
        if norm.node.name not in tracked and (stored := _from_checkpoint(source, graph, norm, readers, data)):
            tracked[norm.node.name] = stored
    for name, averages in tracked.items():
        if len({moving.statistic for moving in averages}) < len(averages):
            raise ModelError(
                f"Batch norm is in training mode at {name}, and several variables average its statistics: "
                f"{some([moving.stored for moving in averages])}. Give a graph that was built for inference, with "
                "--checkpoint; or add:",
                choices=[_KEEP],
            )
        if {float(value) for moving in averages for value in np.unique(moving.value)} <= {0.0, 1.0}:
            untrained.add(name)
            yield Skip(name, "its moving statistics were never updated, so it keeps using the batch's own")
        elif len(averages) == 2 or graph.nodes[name].op not in kinds.FUSED_BATCH_NORMS:
            for moving in averages:
                value = constant(graph.fresh_name(f"{moving.stored}/stored"), moving.value)
                replacements[moving.statistic] = graph.add(value)
            claim = claims.BatchNorm(tuple((x.statistic, x.stored, x.updates) for x in averages))
            names = " and ".join(moving.stored for moving in averages)
            yield Edit("batch_norm", name, "batch statistics", names, claim=claim)
    layers = [x for x in norms if x.node.name in tracked or _is_a_layer(source, graph, x, readers, data)]
    yield from _drop_batch_factors(graph, list(replacements))
    use_statistics(graph, replacements)
    needed = graph.behind(outputs)
    lost = [
        x.node.name for x in layers if x.node.name not in untrained and _reads_its_batch(graph, x, needed)
    ]
    if source.loaders:  # this is the training checkpoint, so its author had only the batch's own to use
        yield from (
            Skip(x, "no moving statistics were saved, so it keeps using the batch's own") for x in lost
        )
    elif lost:
        raise ModelError(
            f"Batch norm is in training mode at {some(lost)}, and its moving statistics are not in this "
            f"{'checkpoint' if source.checkpoint else 'file: freezing deletes them'}. Give the training "
            "checkpoint with --checkpoint PREFIX, or add:",
            choices=[_KEEP],
        )


def _drop_batch_factors(graph: Graph, statistics: list[str]) -> Iterator[Edit]:
    """A folded batch norm takes Bessel's correction off the batch's variance. A moving variance is used as it is."""
    for product in [x for x in graph.nodes_of({"Mul"}) if not set(x.inputs).isdisjoint(statistics)]:
        for ratio in (x for x in map(graph.origin, product.inputs) if x.op in ("Div", "RealDiv")):
            less, count = graph.origin(ratio.inputs[0]), ratio.inputs[1]
            if less.op == "Sub" and less.inputs[0] == count and graph.origin(less.inputs[1]).scalar == 1:
                pin(graph, ratio.output, 1.0)
                claim = claims.BatchFactor(ratio.output, count)
                yield Edit("batch_norm", ratio.name, "(n - 1) / n for a batch of n", "1", claim=claim)


def _reads_its_batch(graph: Graph, norm: BatchNorm, needed: dict[str, Node]) -> bool:
    if not norm.reductions:
        return bool(norm.node.attr("is_training"))
    return any(name in needed and reduces_over_batch(graph, needed[name]) for name in norm.reductions)


def _is_a_layer(
    source: Source, graph: Graph, norm: BatchNorm, readers: dict[str, list[Node]], data: set[str]
) -> bool:
    """Whether the norm is one that would have moving statistics, unlike a standardising of the input over time."""
    if not norm.reductions or (norm.node.op != "Sub" and _parameters(graph, norm, readers, data)):
        return True
    # Only freezing loses the updates. Elsewhere, their absence shows that none was meant.
    if source.inputs or source.loaders:
        return False
    follows_a_layer = any(node.op in kinds.WEIGHTED for node in graph.upstream(norm.reductions).values())
    return follows_a_layer and any(dim != 1 for dim in declared_shape(graph, f"{norm.reductions[0]}:0") or ())


def _tracked_statistics(
    source: Source, graph: Graph, norms: list[BatchNorm], needed: dict[str, Node], data: set[str]
) -> dict[str, list[_Moving]]:
    """Follow each update op back to the batch statistic that it averages. The keys are the norms' nodes."""
    owner = {name: norm.node.name for norm in norms for name in norm.reductions or [norm.node.name]}
    updates = graph.nodes_of(kinds.ASSIGNMENTS)
    if not any(node.name in data for node in updates):
        return {}
    debiased = _debiasing_updates(graph, [node for node in updates if node.name not in data])
    found: dict[str, dict[tuple[str, str], _Moving]] = {}
    for update in updates:
        statistic = _averaged_tensor(graph, update, needed, data) if update.name in data else None
        if statistic is None:
            continue
        is_fused = graph.producer(statistic).op in kinds.FUSED_BATCH_NORMS and port_of(statistic) in (1, 2)
        origins = [node_of(statistic)] if is_fused else batch_reductions(graph, [statistic], data)
        owners = [owner[name] for name in origins if name in owner] or ([] if is_fused else origins)
        chain = [update, *debiased.get(graph.origin(update.inputs[0]).name, [])]
        variable = graph.origin(chain[-1].inputs[0]).name
        if owners and (value := source.stored_value(variable)) is not None:
            moving = _Moving(statistic, variable, tuple(node.name for node in chain), value)
            found.setdefault(owners[0], {})[statistic, variable] = moving
    return {name: [pairs[key] for key in sorted(pairs)] for name, pairs in found.items()}


def _debiasing_updates(graph: Graph, updates: list[Node]) -> dict[str, list[Node]]:
    """Zero-debiasing averages into a hidden variable, and divides that into the one meant for use."""
    found = {}
    for update in updates:
        region = graph.behind([update.inputs[1]], through=_UPDATE_ARITHMETIC)
        for node in region.values():
            hidden = graph.origin(node.inputs[0]) if node.op in ("Div", "RealDiv") else node
            if hidden is not node and hidden.op in kinds.VARIABLES:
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
        frontier = [x for node in frontier for x in readers[node.name] if x.op in kinds.ARITHMETIC]
        nodes = nodes + frontier
    stored = [graph.origin(x) for node in nodes for x in node.inputs if node_of(x) not in data]
    return [x for x in stored if x.op in kinds.VARIABLES or (x.value is not None and x.value.size > 1)]


def _from_checkpoint(
    source: Source, graph: Graph, norm: BatchNorm, readers: dict[str, list[Node]], data: set[str]
) -> list[_Moving]:
    """With the update ops gone, only names are left: the statistics lie in the layer's own scope."""
    checkpoint = source.checkpoint
    parameters = [
        node
        for node in _parameters(graph, norm, readers, data)
        if checkpoint and node.name in checkpoint.shapes
    ]
    if checkpoint is None:
        return []
    for node in parameters:
        if node.value is not None and not np.array_equal(node.value, checkpoint.read(node.name)):
            raise ModelError(
                f"{node.name} differs between the graph and {checkpoint.prefix}, so its moving statistics "
                "would not fit. Give the checkpoint that the graph was frozen from."
            )
    member = parameters[0].name if parameters else re.sub(r"/batchnorm(_\d+)?/", "/", norm.node.name)
    scope = member.rpartition("/")[0]
    beside = [key for key in checkpoint.shapes if key.rpartition("/")[0] == scope]
    keys = [[key for key in beside if word in key.rpartition("/")[2].lower()] for word in ("mean", "var")]
    statistics = _mean_and_variance(graph, norm, data)
    if [len(found) for found in keys] != [1, 1] or statistics is None:
        return []
    return [_Moving(x, key, (), checkpoint.read(key)) for x, [key] in zip(statistics, keys, strict=True)]


def _mean_and_variance(graph: Graph, norm: BatchNorm, data: set[str]) -> tuple[str, str] | None:
    if not norm.reductions:
        return f"{norm.node.name}:1", f"{norm.node.name}:2"
    reductions, deviations = map(graph.nodes.__getitem__, norm.reductions), (*kinds.SQUARES, "Sub")
    means = [node for node in reductions if graph.origin(node.inputs[0]).op not in deviations]
    # The root is taken of the variance plus a small constant.
    total = graph.origin(norm.node.inputs[0])
    variances = [tensor for tensor in total.inputs if node_of(tensor) in data]
    if [node.op for node in means] != ["Mean"] or total.op not in ("Add", "AddV2") or len(variances) != 1:
        return None
    variance = graph.producer(variances[0])
    while variance.op in kinds.RESHAPERS:
        variance = graph.producer(variance.inputs[0])
    return means[0].output, variance.output
