"""Has TensorFlow infer a graph's shapes, or run it."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import NamedTuple

from tfgraft.graph import kinds
from tfgraft.graph.ir import Graph, Node, placeholder
from tfgraft.graph.signature import output_dtypes
from tfgraft.graph.write import serialise
from tfgraft.runtimes.contrib_ops import CONTRIB_OPS, DETECTION
from tfgraft.runtimes.dtypes import DType
from tfgraft.runtimes.plain_sessions import PlainSession, plain_session
from tfgraft.runtimes.tensorflow import LoadedGraph, Shape

_MOST_SHAPE_ELEMENTS = 1024  # a larger constant holds weights, whose values decide no shape


class TensorType(NamedTuple):
    dtype: DType
    shape: Shape


def feed_detections(graph: Graph) -> None:
    """TensorFlow cannot import Lite's detection op, so each hands on four placeholders instead."""
    for node in graph.nodes_of({DETECTION}):
        rows = node.attr("max_detections") * node.attr("max_classes_per_detection")
        shapes = enumerate([(1, rows, 4), (1, rows), (1, rows), (1,)])
        results = [graph.add(placeholder(f"{node.name}/fed_{i}", DType.float32, x)) for i, x in shapes]
        graph.make(node.name, "IdentityN", *results, T=output_dtypes(node))


def infer_types(graph: Graph, nodes: Sequence[Node] = ()) -> dict[str, TensorType]:
    """The types of the outputs of `nodes`, or of every top-level node. Raises RunError if shapes do not fit."""
    light = Graph(dict(graph.nodes))
    for node in graph.nodes.values():
        if node.value is not None and node.value.size > _MOST_SHAPE_ELEMENTS and not node.controls:
            light.add(placeholder(node.name, node.attr("dtype"), node.value.shape))
    for scope in (light := light.copy() if light.holds(CONTRIB_OPS) else light).scopes():
        for node in scope.nodes_of(CONTRIB_OPS):  # TensorFlow cannot import these
            scope.make(node.name, "PlaceholderWithDefault", node.inputs[0], dtype=node.attr("T"), shape=None)
    feed_detections(light)
    loaded = LoadedGraph(serialise(light))
    return {
        f"{node.name}:{port}": TensorType(dtype, loaded.shape(f"{node.name}:{port}"))
        for node in nodes or graph.nodes.values()
        for port, dtype in enumerate(output_dtypes(node))
    }


@contextmanager
def open_session(graph: Graph, seconds: float | None = None, stored: object = None) -> Iterator[PlainSession]:
    """A session on the graph, or on the `stored` model that it was read from.

    `seconds` limits a run with loops; without them, a run ends by itself.
    """
    ops = {node.op for node in graph.walk()}
    limit = seconds if ops & kinds.LOOPS else None
    with closing(plain_session(stored or serialise(graph), ops, limit)) as session:
        yield session
