"""Spells in today's ops what only a GPU or an early TensorFlow could run."""

from tfgraft.graph.ir import Graph, Node, constant, make_node, node_of
from tfgraft.runtimes.dtypes import DType


def respell(graph: Graph) -> None:
    for scope in graph.scopes():
        for node in scope.nodes_of(("CudnnRNNCanonicalToParams", "CudnnRNNCanonicalToParamsV2")):
            _pack_weights(scope, node)


def _pack_weights(graph: Graph, node: Node) -> None:
    """cuDNN's buffer is every matrix and then every bias. A checkpoint holds those, and its Saver packs them."""
    dtype, parts = node.attr("T"), node.inputs[3:]
    frame = [] if parts[0] in graph.args else [node_of(parts[0])]

    def add(new: Node) -> str:
        new.name = graph.fresh_name(f"{node.name}/{new.name}")
        new.controls = [] if new.inputs else [*frame]
        return graph.add(new)

    flat, axis = add(constant("flat", [-1], DType.int32)), add(constant("axis", 0, DType.int32))
    vectors = [add(make_node(f"part_{i}", "Reshape", x, flat, T=dtype)) for i, x in enumerate(parts)]
    graph.make(node.name, "ConcatV2", *vectors, axis, T=dtype, N=len(vectors))
