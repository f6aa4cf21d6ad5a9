"""Finds the places where a graph normalises by the statistics of its batch."""

from collections.abc import Container
from dataclasses import dataclass

import numpy as np

from tfgraft.graph import kinds
from tfgraft.graph.ir import Graph, Node, node_of
from tfgraft.runtimes.arrays import Array

_MOMENT_ARITHMETIC = kinds.ELEMENTWISE | kinds.RESHAPERS | {"SquaredDifference"}
_DEVIATION = kinds.RESHAPERS | {"Square", "SquaredDifference", "Sub", "Pow", "Cast", "Div", "RealDiv"}


@dataclass(frozen=True)
class BatchNorm:
    """`node` is the fused op, or else the root of a hand-written variance or the subtraction of a mean."""

    node: Node
    reductions: tuple[str, ...] = ()


def _axes(graph: Graph, node: Node) -> Array | None:
    axes = graph.origin(node.inputs[1])
    if axes.op == "Range":
        start = graph.origin(axes.inputs[0]).value
        return None if start is None else start.reshape(1)
    return axes.value


def reduces_over_batch(graph: Graph, node: Node, ops: Container[str] = ("Mean", "Sum")) -> bool:
    if node.op not in ops:
        return False
    axes = _axes(graph, node)
    return axes is not None and bool(np.any(axes == 0))


def find_batch_norms(graph: Graph, needed: dict[str, Node], data: set[str]) -> list[BatchNorm]:
    """`needed` holds what the outputs read, and `data` the nodes whose values depend on the inputs."""
    found, centring = [], []
    has_reductions = any(node.name in data and reduces_over_batch(graph, node) for node in needed.values())
    for node in needed.values():
        if node.name not in data:
            continue
        is_training = node.op in kinds.FUSED_BATCH_NORMS and node.attr("is_training")
        if is_training and not _is_layer_norm(graph, node):
            found.append(BatchNorm(node))
        elif not has_reductions:
            continue
        elif node.op in ("Sqrt", "Rsqrt", "Pow") and (reductions := _moments_under(graph, node, data)):
            found.append(BatchNorm(node, reductions))
        elif node.op == "BatchNormWithGlobalNormalization" and node_of(node.inputs[2]) in data:
            found.append(BatchNorm(node, batch_reductions(graph, node.inputs[1:3], data)))
        elif node.op == "Sub" and (reductions := batch_reductions(graph, node.inputs[1:], data)):
            centred = graph.origin(node.inputs[0])
            if any(graph.origin(graph.nodes[name].inputs[0]) is centred for name in reductions):
                centring.append(BatchNorm(node, reductions))
    # Other norms take off the batch's mean too, and then scale by something else or not at all.
    for norm in centring:
        if not any(set(norm.reductions) & set(other.reductions) for other in found):
            found.append(norm)
    return found


def _is_layer_norm(graph: Graph, node: Node) -> bool:
    """Keras 2 computes layer norm as a training batch norm, with each sample reshaped into a channel."""
    reshape = graph.origin(node.inputs[0])
    if reshape.op != "Reshape" or node.attr("data_format") != "NCHW":
        return False
    target = graph.origin(reshape.inputs[1])
    first = graph.origin(target.inputs[0]).value if target.op == "Pack" else target.value
    return first is not None and int(first.flat[0]) == 1


def batch_reductions(graph: Graph, tensors: list[str], data: set[str]) -> tuple[str, ...]:
    """The batch reductions that `tensors` come from by arithmetic alone; none if other data enters."""
    region = graph.behind(tensors, stop=lambda x: x.op not in _MOMENT_ARITHMETIC or x.name not in data)
    ends = [node for node in region.values() if node.name in data and node.op not in _MOMENT_ARITHMETIC]
    return tuple(node.name for node in ends) if all(reduces_over_batch(graph, node) for node in ends) else ()


def _moments_under(graph: Graph, root: Node, data: set[str]) -> tuple[str, ...]:
    """The reductions of a mean and a variance, if `root` takes the root of that variance."""
    direct = batch_reductions(graph, root.inputs[:1], data)
    reductions = set(direct)
    has_square = False
    for name in direct:
        region = graph.behind([graph.nodes[name].inputs[0]], through=_DEVIATION)
        has_square |= any(node.op in kinds.SQUARES for node in region.values())
        reductions |= {node.name for node in region.values() if reduces_over_batch(graph, node)}
    return tuple(sorted(reductions)) if has_square and len(reductions) > 1 else ()
