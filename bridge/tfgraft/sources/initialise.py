"""Has TensorFlow run the ops that set a model up, for the values that they leave behind."""

from collections.abc import Sequence
from pathlib import Path

from tfgraft.graph import kinds
from tfgraft.graph.effects import require_safe
from tfgraft.graph.ir import Graph, Node
from tfgraft.graph.run import open_session
from tfgraft.graph.signature import output_dtypes
from tfgraft.runtimes.arrays import Array
from tfgraft.sources.source import Source
from tfgraft.sources.variables import add_assignment


def values_after(source: Source, steps: Sequence[str], reads: Sequence[Node], seconds: float) -> list[Array]:
    """Every output of `reads`, once the variables are restored and the nodes in `steps` have run."""
    graph = Graph({**source.graph.nodes, **{node.name: node for node in reads}})
    restored = {x for x in graph.read_by(graph.upstream(steps)) if graph.producer(x).op in kinds.RESTORES}
    graph = Graph(graph.upstream([*steps, *(x.name for x in reads)], until=kinds.RESTORES)).copy()
    values = {tensor: graph.const(tensor.replace(":", "/"), source.value_of(tensor)) for tensor in restored}
    graph.nodes = {name: node for name, node in graph.nodes.items() if node.op not in kinds.RESTORES}
    loads = []
    for node in list(graph.nodes.values()):
        node.inputs = [values.get(tensor, tensor) for tensor in node.inputs]
        node.controls = [name for name in node.controls if name in graph.nodes]
        if node.name in source.loaders:
            value = graph.const(f"{node.name}/stored", source.stored_value(node.name))
            loads.append(add_assignment(graph, node, value).name)
    require_safe(graph, lambda x: x.op in kinds.FILE_TABLE_FILLS and _is_asset(source, graph, x.inputs[1]))
    with open_session(graph, seconds) as session:
        session.run([], targets=loads)
        session.run([], targets=steps)
        return session.run([f"{x.name}:{port}" for x in reads for port in range(len(output_dtypes(x)))])


def _is_asset(source: Source, graph: Graph, tensor: str) -> bool:
    value = graph.origin(tensor).value
    if source.assets is None or value is None or value.size != 1:
        return False
    folder = source.assets.parent.resolve() / source.assets.name
    return Path(value.item().decode()).resolve().is_relative_to(folder)
