"""The model that the user means: their own nodes, with stand-ins where a claim says so."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from tfgraft.graph import kinds
from tfgraft.graph.ir import Graph, Node, constant, make_node, node_of
from tfgraft.graph.signature import dtype_of, output_dtypes
from tfgraft.runtimes.arrays import Array
from tfgraft.runtimes.dtypes import DType


@dataclass
class Stored:
    """A model as its file or its function has it."""

    graph: Graph
    # Gives what TensorFlow's loader takes to open it whole: a serialised GraphDef, or a SavedModel's folder and tags.
    whole: Callable[[], object] | None = None
    # The tensors behind the names of the interface that it declares.
    declared: dict[str, set[str]] = field(default_factory=dict)
    checkpoint: str | None = None
    # The Saver's restore op and the tensor that gives it the prefix; then a SavedModel's main op.
    restore_op: str = ""
    prefix_tensor: str = ""
    main_op: str = ""
    # The initialisers of local variables.
    local_ops: list[str] = field(default_factory=list)
    # The folder that tables may be read from.
    assets: Path | None = None
    # The values of a traced function's variables, by the name of their node.
    variables: dict[str, Any] = field(default_factory=dict)


@dataclass
class Intended:
    """`inputs` and `outputs` give the tensor for each name of the interface."""

    graph: Graph
    inputs: dict[str, str]
    outputs: dict[str, str]

    def copy(self) -> "Intended":
        return Intended(self.graph.copy(), dict(self.inputs), dict(self.outputs))


def value_of(node: Node) -> Array | None:
    """A constant's value, which TensorFlow decodes."""
    return node.attr("value") if node.op == "Const" and node.value is None else node.value


class Site:
    """Adds nodes at one tensor, and can let one of them stand in for it.

    In a TensorFlow 1 loop, new constants join the frame of the tensor `beside`.
    """

    def __init__(self, scope: Graph, tensor: str, beside: str | None = None) -> None:
        self.scope, self.tensor, self._name = scope, tensor, node_of(tensor)
        self._frame = [] if beside is None or beside in scope.args else [node_of(beside)]

    def _fresh(self) -> str:
        return self.scope.fresh_name(f"{self._name}/judge_{len(self.scope.nodes)}")

    def constant(self, value: Any, dtype: DType = DType.int32) -> str:
        return self.scope.add(replace(constant(self._fresh(), value, dtype), controls=[*self._frame]))

    def node(self, op: str, *inputs: Any, **attrs: Any) -> Node:
        """An input that is no tensor becomes an int32 constant."""
        return make_node("", op, *(x if isinstance(x, str) else self.constant(x) for x in inputs), **attrs)

    def add(self, op: str, *inputs: Any, **attrs: Any) -> str:
        return self.keep(self.node(op, *inputs, **attrs))

    def keep(self, node: Node) -> str:
        """Add a copy of the node, under a new name."""
        return self.scope.add(replace(node.copy(), name=self._fresh()))

    def read(self, variable: Node) -> str:
        dtype = variable.attr("dtype")
        is_handle = variable.op == "VarHandleOp"
        return self.add("ReadVariableOp", variable.output, dtype=dtype) if is_handle else variable.output

    def assign(self, variable: Node, value: str) -> str:
        """Returns the name of the assignment's node."""
        if variable.op == "VarHandleOp":
            return node_of(self.add("AssignVariableOp", variable.output, value, dtype=variable.attr("dtype")))
        dtype = variable.attr("dtype")
        return node_of(self.add("Assign", variable.output, value, T=dtype, validate_shape=False))

    def become(self, op: str, *inputs: Any, **attrs: Any) -> str:
        return self.stand_in(self.node(op, *inputs, **attrs))

    def stand_in(self, node: Node) -> str:
        """Whatever read the tensor now reads this node, as with TensorFlow's `input_map`, but in bodies too."""
        if len(output_dtypes(self.scope.nodes[self._name])) <= 1:
            return self.scope.add(replace(node, name=self._name))
        new = self.keep(node)
        redirect(self.scope, {self.tensor: new})
        return new


def redirect(scope: Graph, moved: dict[str, str]) -> None:
    for node in scope.nodes.values():
        node.inputs = [moved.get(tensor, tensor) for tensor in node.inputs]
    scope.results = [moved.get(tensor, tensor) for tensor in scope.results]


def pin(graph: Graph, tensor: str, value: Any) -> None:
    """A variable is pinned where it is read, and a random op draws the value for each element."""
    graph = next(scope for scope in graph.scopes() if node_of(tensor) in scope.nodes)
    node = graph.producer(tensor)
    if node.op in kinds.SHAPED_NOISE and not np.ndim(value):
        site, dtype = Site(graph, tensor, beside=node.inputs[0]), dtype_of(graph, tensor)
        types = {"T": dtype, "index_type": dtype_of(graph, node.inputs[0])}
        site.become("Fill", node.inputs[0], site.constant(value, dtype), **types)
        return
    readers = [x.output for x in graph.consumers()[node.name] if x.op == "ReadVariableOp"]
    for read in readers if node.op == "VarHandleOp" else [tensor]:
        Site(graph, read).stand_in(constant("", value, dtype_of(graph, read)))


def skip_assignment(graph: Graph, update: Node) -> None:
    """The variable stays as it is, and a TensorFlow 1 assignment still hands it on."""
    has_result = bool(output_dtypes(update))
    kept = make_node("", "Identity", update.inputs[0], T=update.attr("T")) if has_result else Node("", "NoOp")
    graph.add(replace(kept, name=update.name, controls=update.controls))


def mend_frozen_updates(graph: Graph) -> None:
    """Freezing leaves ops that take a variable's reference and now get a constant, which TensorFlow will not import."""
    for node in list(graph.nodes.values()):
        is_carrier = node.op in ("RefSwitch", "RefEnter", "RefIdentity")
        holder = graph.origin(node.inputs[0]).op if is_carrier or node.op in kinds.ASSIGNMENTS else None
        if holder in ("Const", "Placeholder"):
            if is_carrier:
                node.op = node.op.removeprefix("Ref")
            else:
                skip_assignment(graph, node)
