"""What a reader returns: a TensorFlow graph, or an ONNX one."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from tfgraft.errors import ModelError
from tfgraft.graph import kinds
from tfgraft.graph.effects import require_safe
from tfgraft.graph.ir import Graph, Node, node_of, port_of
from tfgraft.graph.run import open_session
from tfgraft.plan import Address, Original
from tfgraft.request.limits import RUN_SECONDS
from tfgraft.request.notation import fits, format_shape
from tfgraft.results import DropoutSite
from tfgraft.runtimes.arrays import Array
from tfgraft.sources.variables import Checkpoint

if TYPE_CHECKING:
    from pathlib import Path

    import onnx_graphsurgeon as gs

    from tfgraft.files.onnx_file import Metadata


@dataclass
class OnnxSource:
    """A model that its reader gives as ONNX, which skips preparation and translation."""

    format: str
    graph: gs.Graph
    original: Original
    metadata: Metadata
    options: frozenset[str] = frozenset()
    chosen: dict[str, str] = field(default_factory=dict)


@dataclass
class Source:
    """A model as one graph with its calls inlined. Later stages work on copies of `graph`."""

    format: str
    graph: Graph
    original: Original
    names: dict[Address, str] = field(default_factory=dict)
    # Which of the options that only some formats take apply to this one.
    options: frozenset[str] = frozenset({"bypass"})
    written_by: str | None = None
    # Whether that is a later TensorFlow than the installed one.
    is_newer: bool = False
    # The files and the parts of them that were used, wherever there could have been others.
    chosen: dict[str, str] = field(default_factory=dict)
    # Names to tensors, where the format declares an interface.
    inputs: dict[str, str] = field(default_factory=dict)
    outputs: dict[str, str] = field(default_factory=dict)
    signatures: list[str] = field(default_factory=list)
    # The tensors in each of a MetaGraph's collections.
    collections: dict[str, list[str]] = field(default_factory=dict)
    # A TensorFlow 2 SavedModel holds a graph to run only for its signatures.
    lacks_signature: bool = False
    # The assignment that gives each variable its value, by the variable's name, and the nodes that fill tables.
    loaders: dict[str, Node] = field(default_factory=dict)
    # The initialiser of each local variable, which no checkpoint holds and its author runs; and of any like it.
    local_variables: dict[str, str] = field(default_factory=dict)
    table_ops: list[str] = field(default_factory=list)
    checkpoint: Checkpoint | None = None
    assets: Path | None = None
    # The file's own op for each node that the reader rewrote as several, and None for those that it added.
    stored_ops: dict[str, str | None] = field(default_factory=dict)
    # The dropout layers of a Keras model, which leave no node in a trace for inference.
    dropout_layers: list[DropoutSite] = field(default_factory=list)

    def stored_value(self, name: str) -> Array | None:
        """The value of a constant or a variable; None for other nodes and for unsaved variables."""
        if (loader := self.loaders.get(name)) is None:
            return self.graph.nodes[name].value
        value, shape = self.value_of(loader.inputs[1]), self.graph.nodes[name].attr("shape")
        if not shape or fits(shape, value.shape):  # early graphs wrote [] for an unknown shape
            return value
        if self.graph.origin(loader.inputs[1]).op == "Reshape" and value.size == math.prod(shape):
            return value.reshape(shape)
        raise ModelError(
            f"{name} has the shape {format_shape(shape)} in the graph, and {format_shape(value.shape)} in the "
            "checkpoint. Give the checkpoint that belongs to this graph with --checkpoint."
        )

    def value_of(self, tensor: str) -> Array:
        """What a constant or a restore op gives, or what is computed from those."""
        while (reader := self.graph.producer(tensor)).op in ("Identity", "Reshape"):
            tensor = reader.inputs[0]
        if reader.value is not None:
            return reader.value
        if reader.op not in kinds.RESTORES and self.graph.part([tensor]).holds(kinds.RESTORES):
            return self._assembled(tensor)
        texts = [self.graph.origin(text).value for text in reader.inputs[1:]]
        if reader.op not in kinds.RESTORES or self.checkpoint is None or any(t is None for t in texts):
            raise ModelError(
                f"A variable is restored through {reader.name}, and {reader.op} is not supported."
            )
        key, *part = (text.reshape(-1)[port_of(tensor)].decode() for text in texts if text is not None)
        return self.checkpoint.read(key, *part)

    def _assembled(self, tensor: str) -> Array:
        """A Saver may build one variable from several values, as for cuDNN's layers."""
        graph = self.graph.part([tensor], until=kinds.RESTORES).copy()
        restores = {name: graph.nodes.pop(name) for name in graph.names_of(kinds.RESTORES)}
        for node in list(graph.nodes.values()):
            node.controls = []
            for index, read in enumerate(node.inputs):
                if node_of(read) in restores:
                    node.inputs[index] = graph.const(read.replace(":", "/"), self.value_of(read))
        require_safe(graph)
        with open_session(graph, RUN_SECONDS) as session:
            return session.run([tensor])[0]
