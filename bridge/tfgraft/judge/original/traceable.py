"""Which tensors of the intended model a trace holds."""

from collections.abc import Container, Iterator

from tfgraft.graph.ir import node_of
from tfgraft.graph.scopes import always_computed
from tfgraft.graph.signature import output_dtypes
from tfgraft.judge.original.intended import Intended
from tfgraft.runtimes.dtypes import DType


def traceable(model: Intended, own_nodes: Container[str]) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Each numeric tensor between the inputs and the outputs, in order, with the traced tensors that it comes from.

    Only the inputs and `own_nodes` count, which leaves out the reference's own helpers.
    """
    graph, inputs = model.graph, set(model.inputs.values())
    data = graph.value_dependents(map(node_of, inputs))
    needed = graph.behind(model.outputs.values())
    fetchable = {x.name for x in always_computed(graph) if x.name in own_nodes or x.output in inputs}
    read = {*model.outputs.values(), *(tensor for node in needed.values() for tensor in node.inputs)}
    behind: dict[str, tuple[str, ...]] = {}
    traced: set[str] = set()
    for node in graph.sorted_nodes():
        if node.name not in data or node.name not in needed:
            continue
        sources = ([x] if x in traced else behind.get(node_of(x), ()) for x in node.inputs)
        behind[node.name] = tuple(dict.fromkeys(tensor for tensors in sources for tensor in tensors))
        for port, dtype in enumerate(output_dtypes(node) if node.name in fetchable else ()):
            tensor = f"{node.name}:{port}"
            if tensor in read and (dtype.is_floating or dtype.is_integer or dtype == DType.bool):
                traced.add(tensor)
                yield tensor, behind[node.name]
