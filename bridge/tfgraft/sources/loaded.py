"""A session in which a model's variables and lookup tables hold their stored values."""

import os
from collections.abc import Iterable
from pathlib import Path

import tensorflow as tf

from tfgraft.graph import kinds
from tfgraft.graph.effects import confine, is_unsafe, require_safe
from tfgraft.graph.ir import Graph, Node, constant, node_of
from tfgraft.graph.session import Session
from tfgraft.sources.model import Source


def open_session(source: Source, graph: Graph, tensors: Iterable[str], seconds: float) -> Session:
    """Prune `graph`, an edited copy of the source's, to `tensors`, and load it with TensorFlow's own ops."""
    tensors = list(tensors)
    needed = graph.upstream(map(node_of, tensors), controls=True)
    loaders = [load.name for name, load in source.loaders.items() if _is(needed, name, kinds.VARIABLES)]
    loaders += [
        name
        for name in source.table_ops
        if _is(needed, source.graph.origin(source.graph.nodes[name].inputs[0]).name, kinds.TABLES)
    ]
    for node in source.graph.upstream(loaders).values():
        if node.name not in needed:
            graph.add(node.copy())
            graph.nodes[node.name].controls = []
    for node in list(graph.nodes.values()):
        if node.op in kinds.RESTORES and source.checkpoint is not None:
            # Whatever path the graph holds, only our checkpoint is read.
            prefix = constant(
                f"{node.name}/our_prefix", os.fsencode(source.checkpoint.readable_prefix), tf.string
            )
            node.inputs[0] = graph.add(prefix)

    def reads_own_files(node: Node) -> bool:
        if node.op in kinds.RESTORES:
            return source.checkpoint is not None
        return node.op.startswith("InitializeTableFromTextFile") and _is_asset(source, graph, node.inputs[1])

    roots = [*tensors, *(f"{name}:0" for name in loaders)]
    confine(graph, roots, lambda node: is_unsafe(node) and not reads_own_files(node))
    require_safe(graph, reads_own_files)
    session = Session.of(graph, seconds)
    session.run([], targets=loaders)
    return session


def _is(nodes: dict[str, Node], name: str, ops: frozenset[str]) -> bool:
    return name in nodes and nodes[name].op in ops


def _is_asset(source: Source, graph: Graph, tensor: str) -> bool:
    value = graph.origin(tensor).value
    if source.assets is None or value is None or value.size != 1:
        return False
    folder = source.assets.parent.resolve() / source.assets.name
    return Path(value.item().decode()).resolve().is_relative_to(folder)
