"""Harmless stand-ins for nodes that only a branch not taken needs."""

import tensorflow as tf

from tfgraft.graph import kinds
from tfgraft.graph.ir import Graph, Node, constant, make_node, port_of
from tfgraft.graph.signature import output_dtypes

_BOUNDS = kinds.SWITCHES | kinds.MERGES


def leave_blank(graph: Graph, node: Node) -> None:
    """Zeros stand for the node, within its own branch. If they are ever used, the outputs will differ."""
    blanks, dtypes, gate = [], output_dtypes(node), _gate(graph, node)
    if not dtypes or tf.variant in dtypes:
        return
    for port, dtype in enumerate(dtypes):
        name, unknown = f"{node.name}/blank_{port}", tf.TensorShape(None)
        if dtype == tf.resource:
            blank = graph.add(
                make_node(name, "VarHandleOp", dtype=tf.float32, shape=unknown, shared_name=name)
            )
        else:
            zero = graph.add(constant(f"{name}/zero", b"" if dtype == tf.string else 0, dtype))
            blank = graph.add(make_node(name, "PlaceholderWithDefault", zero, dtype=dtype, shape=unknown))
        if gate:
            graph.add(make_node(f"{name}/gate", "Switch", blank, graph.producer(gate).inputs[1], T=dtype))
            blank = f"{name}/gate:{port_of(gate)}"
        blanks.append(blank)
    graph.add(make_node(node.name, "IdentityN", *blanks, T=dtypes))


def _gate(graph: Graph, node: Node) -> str | None:
    """The output of a TensorFlow 1 Switch that decides whether the node runs."""
    branch = graph.upstream([node.name], stop=lambda other: other.op in _BOUNDS).values()
    reads = (tensor for other in branch if other.op not in _BOUNDS for tensor in other.inputs)
    return next((tensor for tensor in reads if graph.producer(tensor).op in kinds.SWITCHES), None)
