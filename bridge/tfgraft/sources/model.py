"""What every reader returns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from tfgraft.errors import ModelError
from tfgraft.graph import kinds
from tfgraft.graph.ir import Array, Graph, Node, port_of
from tfgraft.results import DropoutSite
from tfgraft.sources.checkpoint import Checkpoint

# Runs the model exactly as TensorFlow loads it: (tensors to fetch, feeds by tensor) -> values.
Untouched = Callable[[Sequence[str], Mapping[str, Array]], list[Array]]


@dataclass
class Source:
    """A model as one graph with its calls inlined. Later stages work on copies of `graph`."""

    format: str
    graph: Graph
    written_by: str | None = None
    # Names to tensors, where the format declares an interface.
    inputs: dict[str, str] = field(default_factory=dict)
    outputs: dict[str, str] = field(default_factory=dict)
    signatures: list[str] = field(default_factory=list)
    # A TensorFlow 2 SavedModel holds a graph to run only for its signatures.
    lacks_signature: bool = False
    # Running these nodes gives the variables and the tables their values.
    restore_ops: list[str] = field(default_factory=list)
    table_ops: list[str] = field(default_factory=list)
    checkpoint: Checkpoint | None = None
    assets: Path | None = None
    # The dropout layers of a Keras model, which leave no node in a trace for inference.
    dropout_layers: list[DropoutSite] = field(default_factory=list)
    # Opens the model with its calls intact, for a reference that owes nothing to our own reading.
    open_untouched: Callable[[float | None], Untouched] | None = None

    @cached_property
    def loaders(self) -> dict[str, Node]:
        """The assignment that restores each variable, by the variable's name."""
        nodes = self.graph.upstream(self.restore_ops, controls=True).values()
        return {
            self.graph.origin(node.inputs[0]).name: node
            for node in nodes
            if node.op in ("Assign", "AssignVariableOp")
        }

    def stored_value(self, name: str) -> Array | None:
        """The value of a constant or a variable; None for other nodes and for unsaved variables."""
        node = self.graph.nodes[name]
        if node.op not in kinds.VARIABLES or name not in self.loaders:
            return node.value
        tensor = self.loaders[name].inputs[1]
        while (reader := self.graph.producer(tensor)).op in ("Identity", "Reshape"):
            tensor = reader.inputs[0]
        if reader.value is not None:
            return reader.value
        texts = [self.graph.origin(text).value for text in reader.inputs[1:]]
        if reader.op not in kinds.RESTORES or self.checkpoint is None or any(t is None for t in texts):
            raise ModelError(f"Variable {name} is restored through a {reader.op} op, which is not supported.")
        key, *part = (text.reshape(-1)[port_of(tensor)].decode() for text in texts if text is not None)
        return self.checkpoint.read(key, *part)
