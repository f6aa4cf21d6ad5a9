"""Checkpoint files, V1 and V2."""

import tempfile
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.training import py_checkpoint_reader

from tfgraft.errors import ModelError, gist, suggestion
from tfgraft.graph import kinds
from tfgraft.graph.ir import Array, Graph, Node, constant, make_node


class Checkpoint:
    def __init__(self, prefix: Path) -> None:
        self.prefix = prefix.absolute()
        self._values: dict[str, Array] = {}
        shards = [path for path in prefix.parent.iterdir() if path.name.startswith(f"{prefix.name}.data-")]
        if Path(f"{prefix}.index").exists() and not shards:
            raise ModelError(
                f"Checkpoint {prefix} has its index but no data shard, which holds the values. "
                f"Copy {prefix.name}.data-00000-of-* into the same folder."
            )

    @cached_property
    def readable_prefix(self) -> str:
        """TensorFlow takes a prefix for a glob, so one that holds brackets is reached through links."""
        if not set(self.prefix.as_posix()) & set("*?[\\"):
            return str(self.prefix)
        self._links = tempfile.TemporaryDirectory(prefix="tfgraft-")
        for path in self.prefix.parent.iterdir():
            if path.name.startswith(self.prefix.name):
                Path(self._links.name, "checkpoint" + path.name.removeprefix(self.prefix.name)).symlink_to(
                    path
                )
        return str(Path(self._links.name, "checkpoint"))

    @cached_property
    def _reader(self) -> Any:
        try:
            return py_checkpoint_reader.NewCheckpointReader(self.readable_prefix)
        except (tf.errors.OpError, ValueError) as error:
            raise self._damaged(error) from error

    @cached_property
    def shapes(self) -> dict[str, list[int]]:
        return dict(sorted(self._reader.get_variable_to_shape_map().items()))

    def read(self, key: str, part: str = "") -> Array:
        """`part` is a Saver's slice of a partitioned variable, such as `10 4 0,5:-`."""
        if key not in self.shapes:
            raise ModelError(
                f"Checkpoint {self.prefix} holds no value for {key}.{suggestion(key, self.shapes)} "
                "Give the checkpoint that belongs to this graph with --checkpoint."
            )
        if key not in self._values:
            try:
                value = self._reader.get_tensor(key)
            except (tf.errors.OpError, ValueError, RuntimeError, IndexError) as error:
                raise self._damaged(error) from error
            self._values[key] = np.asarray(value, object if isinstance(value, bytes) else None)
        spans = [span.split(",") for span in part.split()[-1].split(":")] if part else []
        index = tuple(slice(None) if s == ["-"] else slice(int(s[0]), int(s[0]) + int(s[1])) for s in spans)
        return self._values[key][index] if index else self._values[key]

    def _damaged(self, error: Exception) -> ModelError:
        return ModelError(
            f"Checkpoint {self.prefix} is damaged or incomplete: {gist(error)} Copy all of its files again."
        )


def add_restore(graph: Graph, name: str, key: str, dtype: tf.DType) -> str:
    """Add TensorFlow's restore op for one key. Whoever runs it sets its first input to the prefix."""
    parts = {"prefix": b"", "key": [key.encode()], "part": [b""]}
    inputs = [graph.add(constant(f"{name}/{role}", text, tf.string)) for role, text in parts.items()]
    return graph.add(make_node(name, "RestoreV2", *inputs, dtypes=[dtype]))


def add_assignment(graph: Graph, variable: Node, value: str) -> str:
    """Add a node that sets the variable, and return its name."""
    name, dtype = graph.fresh_name(f"{variable.name}/load"), variable.attr("dtype")
    if variable.op == "VarHandleOp":
        graph.add(make_node(name, "AssignVariableOp", variable.output, value, dtype=dtype))
    else:
        graph.add(make_node(name, "Assign", variable.output, value, T=dtype, validate_shape=False))
    return name


def find_restore_ops(graph: Graph, checkpoint: Checkpoint) -> list[str]:
    """For a graph that names no Saver: its own restore ops, or else new ones by variable name."""
    found = [
        node.name
        for node in graph.nodes.values()
        if node.op in ("Assign", "AssignVariableOp") and graph.origin(node.inputs[1]).op in kinds.RESTORES
    ]
    return found or [
        add_assignment(graph, node, add_restore(graph, f"{node.name}/restore", node.name, node.attr("dtype")))
        for node in list(graph.nodes.values())
        if node.op in kinds.VARIABLES and node.name in checkpoint.shapes
    ]
