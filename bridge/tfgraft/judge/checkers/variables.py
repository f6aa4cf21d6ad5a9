"""Claims about what a graph stores."""

import numpy as np

from tfgraft.graph import kinds
from tfgraft.graph.ir import Graph, Node, node_of, port_of
from tfgraft.graph.signature import dtype_of
from tfgraft.judge.checkers.audit import Audit, Probe
from tfgraft.judge.checkers.pointwise import Region
from tfgraft.judge.original.intended import Site, pin, skip_assignment, value_of
from tfgraft.judge.reference import refuted
from tfgraft.runtimes.arrays import Array
from tfgraft.runtimes.dtypes import DType
from tfgraft.runtimes.tensorflow import CheckpointReader
from tfgraft_passes.claims import BatchFactor, BatchNorm, TrainingUpdate

# A low and a high value of a statistic. An update that follows it must end higher on the second.
_STATISTICS = np.array([1.0, 3.0]).reshape(2, 1, 1)


def drop_update(audit: Audit, claim: TrainingUpdate) -> None:
    if claim.update not in audit.updates:
        raise refuted(claim.update, "it assigns no variable")
    skip_assignment(audit.model.graph, audit.updates[claim.update])
    audit.assume(claim.update, "this update belongs to training, so its variable keeps the stored value")


def use_moving_statistics(audit: Audit, node: str, claim: BatchNorm) -> None:
    graph, stored = audit.model.graph, {}
    for statistic, name, updates in claim.pairs:
        site = Site(graph, statistic)
        if updates:
            _probe_updates(audit, node, statistic, name, updates)
            stored[statistic] = site.read(graph.nodes[name])
        else:
            _check_name(audit, node, statistic, name)
            value = CheckpointReader(audit.stored.checkpoint or "").read(name)
            stored[statistic] = site.constant(value, DType.of(value.dtype))
    if not all(updates for *_, updates in claim.pairs):
        audit.assume(node, "no update op is left, so its moving statistics were found by their names")
    for statistic, tensor in stored.items():
        batch = graph.producer(statistic)
        if batch.op in kinds.FUSED_BATCH_NORMS:
            # The op takes the mean and the variance as inputs 3 and 4, and gives them as outputs 1 and 2.
            batch.inputs[port_of(statistic) + 2] = tensor
            batch.set(is_training=False, exponential_avg_factor=1.0)
        else:
            site, dtype = Site(graph, statistic), dtype_of(graph, statistic)
            cast = site.add("Cast", tensor, SrcT=dtype_of(graph, tensor), DstT=dtype)
            site.become("Reshape", cast, _shape_of(graph, batch), T=dtype)


def drop_batch_factor(audit: Audit, node: str, claim: BatchFactor) -> None:
    def objection(values: Array) -> str | None:
        return None if np.allclose(values, 1 - 1 / _STATISTICS) else "it is not (n - 1) / n"

    probe = Region(audit.scopes, audit.data, {claim.count: _STATISTICS}).copy(claim.tensor)
    audit.probes.append(Probe(node, [probe], objection))
    pin(audit.model.graph, claim.tensor, 1.0)


def check_batch_size_is_unread(audit: Audit) -> None:
    """Once the moving statistics stand in, nothing may scale them by the size of the batch."""
    alone = {pair[0] for claim in audit.plan.claims(BatchNorm).values() for pair in claim.pairs}
    graph = audit.model.graph.part(audit.model.outputs.values() if alone else ())
    for node in graph.nodes_of(kinds.ELEMENTWISE | kinds.RESHAPERS):
        others = [tensor for tensor in node.inputs if tensor not in alone]
        if len(others) < len(node.inputs) and audit.data.isdisjoint(map(node_of, others)):
            alone.add(node.output)
            counts = graph.part(others, through=kinds.ARITHMETIC | {"Identity", "StridedSlice", "Prod"})
            sizes = [x for x in counts.nodes_of({"Shape", "Size"}) if node_of(x.inputs[0]) in audit.data]
            if node.op in kinds.ARITHMETIC and sizes:
                raise refuted(node.name, "it still scales a moving statistic by the size of the batch")


def _probe_updates(audit: Audit, node: str, statistic: str, stored: str, updates: tuple[str, ...]) -> None:
    """Each update in the chain moves its variable after the tensor before it, from statistic to stored."""
    graph, leader = audit.model.graph, statistic

    def objection(values: Array) -> str | None:
        # Before the first step of training, a debiasing update divides by zero.
        rises = values.ndim == 3 and np.all((values[1] > values[0]) | np.isposinf(values[1]))
        return None if rises else f"the update does not move {stored} toward that statistic"

    for update in updates:
        if update not in audit.updates:
            raise refuted(node, f"{update} assigns no variable")
        probe = Region(audit.scopes, audit.data, {leader: _STATISTICS}).new_value(audit.updates[update])[0]
        audit.probes.append(Probe(node, [probe], objection))
        leader = graph.origin(graph.nodes[update].inputs[0]).output
    if node_of(leader) != stored:
        raise refuted(node, f"{updates[-1]} does not update {stored}")


def _check_name(audit: Audit, node: str, statistic: str, key: str) -> None:
    """The key must be named for what the statistic computes, and lie in the scope of this layer's nodes or weights."""
    graph, (scope, _, leaf) = audit.model.graph, key.rpartition("/")
    batch = graph.producer(statistic)
    if batch.op in kinds.FUSED_BATCH_NORMS:
        is_variance = port_of(statistic) == 2
    else:
        region = graph.part([statistic], through=kinds.ELEMENTWISE | kinds.RESHAPERS)
        reductions = region.nodes_of(("Mean", "Sum"))
        is_variance = any(graph.origin(x.inputs[0]).op in kinds.SQUARES for x in reductions)
    if ("var" if is_variance else "mean") not in leaf.lower():
        raise refuted(node, f"{statistic} is a {'variance' if is_variance else 'mean'}, and {key} is not")
    layer = graph.downstream([node], through=kinds.ARITHMETIC)
    members = layer | {graph.origin(x).name for x in graph.read_by(layer) if node_of(x) not in audit.data}
    if scope and not any(name.startswith(f"{scope}/") for name in members):
        raise refuted(node, f"{key} belongs to another layer")


def _shape_of(graph: Graph, statistic: Node) -> list[int]:
    """One number for each channel, with any axes that its reduction keeps."""
    nearest = graph.part([statistic.output], stop=lambda node: node.op in ("Mean", "Sum")).nodes.values()
    reduction = next(node for node in nearest if node.op in ("Mean", "Sum"))
    axes = value_of(graph.origin(reduction.inputs[1]))
    if axes is None or not reduction.attr("keep_dims"):
        return [-1]
    return [1 if axis in axes % (axes.size + 1) else -1 for axis in range(axes.size + 1)]
