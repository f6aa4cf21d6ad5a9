"""Nodes and graphs. Tensors are strings of the form `node:port`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tfgraft.graph import attrs as attr_values
from tfgraft.graph import kinds
from tfgraft.runtimes.arrays import Array
from tfgraft.runtimes.dtypes import DType


def node_of(tensor: str) -> str:
    return tensor.rpartition(":")[0]


def port_of(tensor: str) -> int:
    return int(tensor.rpartition(":")[2])


def as_tensor(name: str) -> str:
    """`op` and `op:0` name the same tensor."""
    return name if name.rpartition(":")[2].isdecimal() and ":" in name else f"{name}:0"


def short(tensor: str) -> str:
    return tensor.removesuffix(":0")


@dataclass(eq=False, slots=True)
class Node:
    """One op. `attrs` holds AttrValue protobufs. Those and arrays may be shared: replace them, never edit them."""

    name: str
    op: str
    inputs: list[str] = field(default_factory=list)
    attrs: dict[str, Any] = field(default_factory=dict)
    controls: list[str] = field(default_factory=list)
    bodies: dict[str, Graph] = field(default_factory=dict)
    value: Array | None = None

    @property
    def output(self) -> str:
        return f"{self.name}:0"

    @property
    def scalar(self) -> float | None:
        """A constant's value, if that is one number."""
        value = self.value
        return (
            float(value.item())
            if value is not None and value.size == 1 and value.dtype.kind in "biuf"
            else None
        )

    def attr(self, key: str, default: Any = None) -> Any:
        """The attribute as a plain value; if absent, the op's own default, else `default`."""
        if key in self.attrs:
            return attr_values.decode(self.attrs[key])
        definition = attr_values.declared(self.op).get(key)
        if definition is not None and definition.HasField("default_value"):
            return attr_values.decode(definition.default_value)
        return default

    def set(self, **values: Any) -> Node:
        self.attrs.update({key: attr_values.encode(self.op, key, value) for key, value in values.items()})
        return self

    def copy(self) -> Node:
        bodies = {key: body.copy() for key, body in self.bodies.items()}
        return Node(self.name, self.op, [*self.inputs], {**self.attrs}, [*self.controls], bodies, self.value)


Test = Callable[[Node], bool]


def make_node(name: str, op: str, *inputs: str, **attrs: Any) -> Node:
    return Node(name, op, list(inputs)).set(**attrs)


def constant(name: str, value: Any, dtype: DType | None = None) -> Node:
    array = np.asarray(value, dtype.numpy if dtype else None)
    return Node(name, "Const", value=array).set(dtype=dtype or DType.of(array.dtype))


def placeholder(name: str, dtype: DType, shape: Sequence[int | None] | None) -> Node:
    return make_node(name, "Placeholder", dtype=dtype, shape=shape)


def identity(name: str, tensor: str, dtype: DType) -> Node:
    return make_node(name, "Identity", tensor, T=dtype)


@dataclass(eq=False)
class Graph:
    """A whole model or one body. A body's `args` are the tensors of its Placeholder nodes."""

    nodes: dict[str, Node] = field(default_factory=dict)
    args: list[str] = field(default_factory=list)
    results: list[str] = field(default_factory=list)

    def add(self, node: Node) -> str:
        """Add the node, or replace the one of its name. Returns its first output."""
        self.nodes[node.name] = node
        return node.output

    def make(self, name: str, op: str, *inputs: str, **attrs: Any) -> str:
        return self.add(make_node(name, op, *inputs, **attrs))

    def const(self, name: str, value: Any, dtype: DType | None = None) -> str:
        return self.add(constant(name, value, dtype))

    def read_by(self, names: Iterable[str]) -> list[str]:
        return [tensor for name in names for tensor in self.nodes[name].inputs]

    def producer(self, tensor: str) -> Node:
        return self.nodes[node_of(tensor)]

    def origin(self, tensor: str) -> Node:
        """The producer of `tensor`, past the ops that only forward their first input."""
        node = self.producer(tensor)
        for _ in self.nodes:
            if node.op not in kinds.FORWARDING:
                break
            node = self.producer(node.inputs[0])
        return node

    def fresh_name(self, wanted: str) -> str:
        name, count = wanted, 0
        while name in self.nodes:
            count += 1
            name = f"{wanted}_{count}"
        return name

    def copy(self) -> Graph:
        return Graph({name: node.copy() for name, node in self.nodes.items()}, [*self.args], [*self.results])

    def scopes(self) -> Iterator[Graph]:
        """This graph and every body within it."""
        yield self
        for node in list(self.nodes.values()):
            for body in node.bodies.values():
                yield from body.scopes()

    def walk(self) -> Iterator[Node]:
        for scope in self.scopes():
            yield from list(scope.nodes.values())

    def consumers(self) -> dict[str, list[Node]]:
        """The nodes that read each node's outputs, by the producer's name."""
        readers: dict[str, list[Node]] = defaultdict(list)
        for node in self.nodes.values():
            for name in dict.fromkeys(map(node_of, node.inputs)):
                readers[name].append(node)
        return readers

    def nodes_of(self, ops: Container[str]) -> list[Node]:
        return [node for node in self.nodes.values() if node.op in ops]

    def names_of(self, ops: Container[str]) -> list[str]:
        return [node.name for node in self.nodes_of(ops)]

    def holds(self, ops: Container[str]) -> bool:
        """Whether one of the ops is in this graph or in a body."""
        return any(node.op in ops for node in self.walk())

    def behind(self, tensors: Iterable[str], **limits: Any) -> dict[str, Node]:
        """`upstream` from tensors."""
        return self.upstream(map(node_of, tensors), **limits)

    def part(self, tensors: Iterable[str], **limits: Any) -> Graph:
        """A view of the nodes that `tensors` are computed from."""
        return Graph(self.behind(tensors, **limits))

    def upstream(self, names: Iterable[str], *, controls: bool = False, **limits: Any) -> dict[str, Node]:
        """The named nodes and all that they read, producers first. The nodes at the `limits` are leaves."""
        found, entered, nodes = dict[str, Node](), set[str](), self.nodes
        stop = _limit(**limits) if limits else None
        # A name is yet to be entered, and a node is finished.
        stack = list[str | Node](names)[::-1]
        while stack:
            if isinstance(item := stack.pop(), Node):
                found[item.name] = item
            elif item not in entered:
                entered.add(item)
                stack.append(node := nodes[item])
                if stop and stop(node):
                    continue
                for name in reversed(node.controls):
                    if name in nodes and (controls or self._is_branch(name)):
                        stack.append(name)
                stack += map(node_of, reversed(node.inputs))
        return found

    def _is_branch(self, name: str) -> bool:
        """A constant in a TensorFlow 1 branch depends on the predicate only by a control edge to such a node."""
        node = self.nodes[name]
        source = self.nodes.get(node_of(node.inputs[0])) if node.op == "Identity" else None
        return source is not None and source.op == "Switch"

    def downstream(self, names: Iterable[str], **limits: Any) -> set[str]:
        """The named nodes and all that read them, short of the nodes at the `limits`."""
        readers, stop = self.consumers(), _limit(**limits)
        found = set(stack := list(names))
        while stack:
            for reader in readers[stack.pop()]:
                if reader.name not in found and not stop(reader):
                    found.add(reader.name)
                    stack.append(reader.name)
        return found

    def value_dependents(self, names: Iterable[str]) -> set[str]:
        """The nodes whose values, and not only whose shapes, depend on the named ones."""
        return self.downstream(names, until=kinds.SHAPE_READERS)

    def sorted_nodes(self) -> list[Node]:
        """Producers before consumers, but for the back edges of TensorFlow 1 loops."""
        back_edges = [node for node in self.nodes.values() if node.op in kinds.NEXT_ITERATION]
        forward = Graph({**self.nodes, **{node.name: Node(node.name, node.op) for node in back_edges}})
        order = forward.upstream(self.nodes, controls=True).values()
        return [node for node in order if node.op not in kinds.NEXT_ITERATION] + back_edges


def _limit(
    stop: Test | None = None, until: Container[str] = (), through: Container[str] | None = None
) -> Test:
    """A walk ends at a node that `stop` accepts, at an op in `until`, or at one that is not in `through`."""
    return stop or (lambda node: node.op in until or (through is not None and node.op not in through))
