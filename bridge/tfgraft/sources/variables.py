"""A checkpoint's values, and which of them each variable gets."""

import math
import os
import shutil
import sys
import tempfile
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

from tfgraft.errors import ModelError, RequestError, suggestion
from tfgraft.graph import kinds
from tfgraft.graph.ir import Graph, Node, make_node
from tfgraft.runtimes.arrays import Array
from tfgraft.runtimes.dtypes import DType
from tfgraft.runtimes.tensorflow import CheckpointReader, RunError
from tfgraft.sources.checkpoint_files import V1_SHARD, files_of

_link = shutil.copyfile if sys.platform == "win32" else os.symlink  # there, links take a privilege
_MOST_COMPRESSION = 32  # V1 checkpoints use Snappy, which packs at most 22 bytes into one


class Checkpoint:
    """`pattern` is the prefix as TensorFlow takes it, until `stack` closes."""

    def __init__(self, prefix: Path, stack: ExitStack) -> None:
        self.prefix, self.pattern = prefix, str(prefix.absolute())
        self._values: dict[str, Array] = {}
        files, stem = files_of(prefix.absolute()), V1_SHARD.sub("", prefix.name)
        self._bytes = sum(file.stat().st_size for file in files)
        # TensorFlow takes a prefix for a glob, so one that holds brackets is reached through links.
        if set(prefix.absolute().with_name(stem).as_posix()) & set("*?[\\"):
            links = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tfgraft-")))
            self.pattern = str(links / f"checkpoint{prefix.name.removeprefix(stem)}")
            for path in files:
                _link(path, links / f"checkpoint{path.name.removeprefix(stem)}")

    @cached_property
    def _reader(self) -> CheckpointReader:
        try:
            return CheckpointReader(self.pattern)
        except RunError as error:
            raise self._damaged(error) from error

    @cached_property
    def shapes(self) -> dict[str, list[int]]:
        return dict(sorted(self._reader.shapes.items()))

    def read(self, key: str, part: str = "") -> Array:
        """`part` is a Saver's slice of a partitioned variable, such as `10 4 0,5:-`."""
        if key not in self.shapes:
            raise ModelError(
                f"Checkpoint {self.prefix} holds no value for {key}.{suggestion(key, self.shapes)} "
                "Give the checkpoint that belongs to this graph with --checkpoint."
            )
        if key not in self._values:
            if math.prod(self.shapes[key]) > _MOST_COMPRESSION * self._bytes:
                raise self._damaged(f"{key} has the shape {self.shapes[key]}, more than its files can hold.")
            try:
                self._values[key] = self._reader.read(key)
            except RunError as error:
                raise self._damaged(error) from error
        spans = [span.split(",") for span in part.split()[-1].split(":")] if part else []
        index = tuple(slice(None) if s == ["-"] else slice(int(s[0]), int(s[0]) + int(s[1])) for s in spans)
        return self._values[key][index] if index else self._values[key]

    def _damaged(self, error: object) -> ModelError:
        return ModelError(f"Checkpoint {self.prefix} is damaged or incomplete: {error} Copy it again.")


def add_assignment(graph: Graph, variable: Node, value: str) -> Node:
    name, dtype = graph.fresh_name(f"{variable.name}/load"), variable.attr("dtype")
    if variable.op == "VarHandleOp":
        node = make_node(name, "AssignVariableOp", variable.output, value, dtype=dtype)
    else:
        node = make_node(name, "Assign", variable.output, value, T=dtype, validate_shape=False)
    graph.add(node)
    return node


def assignments(graph: Graph, nodes: dict[str, Node]) -> dict[str, Node]:
    """The assignments among `nodes`, by the name of their variable."""
    return {graph.origin(x.inputs[0]).name: x for x in Graph(nodes).nodes_of(("Assign", "AssignVariableOp"))}


def find_loaders(
    graph: Graph, checkpoint: Checkpoint | None, restore_op: str, averaged: bool
) -> dict[str, Node]:
    """By the Saver's restore op; where none is named, by any in the graph, or else by the variables' names."""

    def by_name(suffix: str) -> dict[str, Node]:
        keys = checkpoint.shapes if checkpoint else {}
        saved = [x for x in graph.nodes.values() if x.op in kinds.VARIABLES and x.name + suffix in keys]
        return {x.name: load_by_key(graph, x, x.name + suffix) for x in saved}

    if checkpoint is None:
        loaders = {}
    elif (named := restore_op.removesuffix(":0")) in graph.nodes:
        loaders = assignments(graph, graph.upstream([named], controls=True))
    else:
        reading = [node for node in graph.nodes.values() if node.inputs]
        restoring = {x.name: x for x in reading if graph.origin(x.inputs[-1]).op in kinds.RESTORES}
        loaders = assignments(graph, restoring) or by_name("")
    averages = by_name(kinds.AVERAGE_SUFFIX) if averaged else {}
    if averaged and not averages:
        raise RequestError("--averaged-weights: the checkpoint holds no moving averages. Drop the flag.")
    return loaders | averages


def load_by_key(graph: Graph, variable: Node, key: str) -> Node:
    name, parts = f"{key}/restore", {"prefix": b"", "key": [key.encode()], "part": [b""]}
    inputs = [graph.const(f"{name}/{role}", text, DType.string) for role, text in parts.items()]
    return add_assignment(
        graph, variable, graph.make(name, "RestoreV2", *inputs, dtypes=[variable.attr("dtype")])
    )
