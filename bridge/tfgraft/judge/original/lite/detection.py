"""Runs a TensorFlow graph that holds Lite's detection op, for which only the interpreter has a kernel."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any

from flatbuffers import flexbuffers

from tfgraft.graph.ir import Graph, Node
from tfgraft.graph.run import feed_detections, open_session
from tfgraft.judge.original.lite.program import Program
from tfgraft.judge.original.lite.stored import StoredModel, new
from tfgraft.runtimes.arrays import Array
from tfgraft.runtimes.contrib_ops import DETECTION


def _alone(node: Node) -> StoredModel:
    """A Lite model of this one op, with the node's attributes as its options, as the Lite converter writes it."""
    subgraph = new("SubGraph", tensors=[], inputs=[0, 1, 2], outputs=[3, 4, 5, 6])
    stored = StoredModel(
        new("Model", version=3, operatorCodes=[], subgraphs=[subgraph], buffers=[new("Buffer")])
    )
    for _ in (*subgraph.inputs, *subgraph.outputs):
        stored.add_tensor(0, "float32")
    options = bytes(flexbuffers.Dumps({key: node.attr(key) for key in node.attrs if not key.startswith("_")}))
    subgraph.operators = [stored.operator(DETECTION, subgraph.inputs, subgraph.outputs, options)]
    return stored


class DetectingSession:
    """TensorFlow runs up to each such op, and on from the interpreter's results."""

    def __init__(self, graph: Graph, seconds: float) -> None:
        self._graph, self._stack = graph, ExitStack()
        nodes = [node for node in graph.sorted_nodes() if node.op == DETECTION]
        self._programs = {node.name: Program(_alone(node), 0, seconds, self._stack) for node in nodes}
        feed_detections(fed := graph.copy())
        self._results = {name: fed.nodes[name].inputs for name in self._programs}
        self._session, self.close = self._stack.enter_context(open_session(fed, seconds)), self._stack.close

    def run(
        self, tensors: Sequence[str], feeds: Mapping[str, Any] | None = None, targets: Sequence[str] = ()
    ) -> list[Array]:
        feeds, needed = dict(feeds or {}), self._graph.behind(tensors)
        for name, program in self._programs.items():
            if name in needed:
                inputs = dict(enumerate(self._session.run(needed[name].inputs, feeds)))
                feeds |= zip(self._results[name], program.run(inputs, range(3, 7)), strict=True)
        return self._session.run(tensors, feeds, targets)
