"""Reads a GraphDef for the converter. The judge has a reader of its own."""

import math
from collections.abc import Iterable
from functools import cache
from typing import Any

import numpy as np

from tfgraft.errors import LimitError, ModelError
from tfgraft.graph.ir import Graph, Node, as_tensor, node_of, placeholder
from tfgraft.graph.kinds import SIDE_EFFECTS
from tfgraft.graph.signature import output_labels
from tfgraft.graph.write import SCALAR_PLACEHOLDERS_SINCE
from tfgraft.plan import Address
from tfgraft.request import limits
from tfgraft.runtimes.arrays import Array
from tfgraft.runtimes.dtypes import DType
from tfgraft.runtimes.tensorflow import LoadedGraph, RunError, decode_tensor, graph_version
from tfgraft.runtimes.tensorflow_protos import AttrValue
from tfgraft.sources.inline import inline_calls
from tfgraft.sources.old_ops import respell
from tfgraft.sources.validate import validate

_KEPT_PRIVATE_ATTRS = {"_output_shapes", "_user_specified_name"}


class _Reader:
    """Gives each call site its own copy of the function, under names that are unique in the model."""

    def __init__(self, graph_def: Any) -> None:
        self.functions = {function.signature.name: function for function in graph_def.library.function}
        self.taken = {node.name for node in graph_def.node}
        self.suffixes: dict[str, int] = {}
        self.names: dict[Address, str] = {}
        self._sizes: dict[str, int] = {}
        self._repeated = [0]

    def unique(self, wanted: str, address: Address) -> str:
        name = wanted
        while name in self.taken:
            self.suffixes[wanted] = self.suffixes.get(wanted, 0) + 1
            name = f"{wanted}_{self.suffixes[wanted]}"
        self.taken.add(name)
        self.names[address] = name
        return name

    def size(self, proto: Any, depth: int = 0) -> int:
        """How many nodes one node expands to, found without building any."""
        functions = (function for attr in proto.attr.values() for function in (attr.func, *attr.list.func))
        called = [name for name in (proto.op, *(x.name for x in functions)) if name in self.functions]
        for name in called:
            if name not in self._sizes and depth < limits.MAX_NESTING:
                inner = self.functions[name]
                self._sizes[name] = len(inner.signature.input_arg) + sum(
                    self.size(x, depth + 1) for x in inner.node_def
                )
            elif name not in self._sizes:
                raise _too_deep(name)
        return 1 + sum(self._sizes[name] for name in called)

    def node(self, proto: Any, name: str, address: Address) -> Node:
        node = Node(name, proto.op)
        if proto.op in self.functions:
            node.op = "StatefulPartitionedCall"
            signature = self.functions[proto.op].signature
            node.set(Tout=[DType(arg.type) for arg in signature.output_arg])
            node.set(Tin=[DType(arg.type) for arg in signature.input_arg])
            node.bodies["f"] = self.body(proto.op, (*address, "f"))
            return node
        for key in sorted(proto.attr):
            attr = proto.attr[key]
            if key.startswith("_") and key not in _KEPT_PRIVATE_ATTRS:
                continue
            if key == "value" and proto.op == "Const":
                node.value = _array(name, attr.tensor, self._repeated)
            elif attr.func.name in self.functions:
                node.bodies[key] = self.body(attr.func.name, (*address, key))
            elif attr.list.func:
                for index, function in enumerate(attr.list.func):
                    node.bodies[f"{key}/{index}"] = self.body(function.name, (*address, f"{key}/{index}"))
            else:
                # A copy, since a view would keep the whole file's memory alive.
                node.attrs[key] = AttrValue()
                node.attrs[key].CopyFrom(attr)
        return node

    def body(self, function_name: str, address: Address) -> Graph:
        if len(address) > 2 * limits.MAX_NESTING:
            raise _too_deep(function_name)
        function, graph = self.functions[function_name], Graph()
        names = {proto.name: self.unique(proto.name, (*address, proto.name)) for proto in function.node_def}
        for arg in function.signature.input_arg:
            names[arg.name] = self.unique(f"{arg.name}_arg", (*address, arg.name))
            graph.args.append(graph.add(placeholder(names[arg.name], DType(arg.type), None)))
        for proto in function.node_def:
            graph.add(self.node(proto, names[proto.name], (*address, proto.name)))

        ops = {names[proto.name]: proto.op for proto in function.node_def}

        @cache
        def ports(name: str) -> dict[str, int]:
            callee = self.functions.get(ops.get(name, ""))
            results = [f"{x.name}:0" for x in callee.signature.output_arg] if callee else []
            labels = results or output_labels(graph.nodes[name])
            return {label: port for port, label in enumerate(labels)}

        def tensor(reference: str) -> str:
            name, _, label = reference.partition(":")
            return f"{names[name]}:{ports(names[name]).get(label, label.rpartition(':')[2] or 0)}"

        for proto in function.node_def:
            node = graph.nodes[names[proto.name]]
            node.inputs = [tensor(name) for name in proto.input if not name.startswith("^")]
            node.controls = [names[name[1:]] for name in proto.input if name.startswith("^")]
        graph.results = [tensor(function.ret[arg.name]) for arg in function.signature.output_arg]
        effects = [names[name] for _, name in sorted(function.control_ret.items())]
        if effects:
            graph.add(Node(self.unique("side_effects", address), SIDE_EFFECTS, controls=effects))
        return graph


def _too_deep(function: str) -> LimitError:
    return LimitError(
        f"Function {function} calls itself or is nested past the limit of {limits.MAX_NESTING} levels. "
        "Export the model without the recursion."
    )


def _array(name: str, tensor: Any, spent: list[int]) -> Array:
    shape = [dim.size for dim in tensor.tensor_shape.dim]
    dtype = DType(tensor.dtype)
    if dtype in (DType.variant, DType.resource):
        return np.zeros(shape, object)
    if dtype != DType.string and (content := tensor.tensor_content):
        return np.frombuffer(content, dtype.numpy).reshape(shape)
    limits.check_size(f"Constant {name}", shape, limits.MAX_REPEATED_ELEMENTS)
    given = sum(len(values) for field, values in tensor.ListFields() if field.name.endswith("_val"))
    if given > 1 + (dtype.numpy.kind == "c") or not shape or 0 in shape:
        spent[0] += math.prod(shape) - given  # TensorFlow repeats the last value
        limits.check_repeats(spent[0])
        return decode_tensor(tensor)
    one = type(tensor)()
    one.CopyFrom(tensor)
    one.ClearField("tensor_shape")
    return np.broadcast_to(decode_tensor(one), shape)


def read_graph_def(graph_def: Any, roots: Iterable[str] | None = None) -> tuple[Graph, dict[Address, str]]:
    """The graph with its calls inlined, and the name that each node of a function got.

    With `roots`, only what those nodes need is read.
    """
    try:
        return _read(graph_def, roots)
    except (LookupError, ValueError, TypeError):
        # TensorFlow says whether the fault is the file's or ours.
        try:
            LoadedGraph(graph_def.SerializeToString())
        except RunError as error:
            raise ModelError(f"The graph is damaged: {error} Copy or export the model again.") from error
        raise


def is_newer(graph_def: Any) -> bool:
    return bool(graph_def.versions.producer > graph_version())


def _read(graph_def: Any, roots: Iterable[str] | None) -> tuple[Graph, dict[Address, str]]:
    limits.check_nodes(len(graph_def.node))
    reader, graph = _Reader(graph_def), Graph()
    protos = {proto.name: proto for proto in graph_def.node}
    for proto in graph_def.node:
        inputs = [as_tensor(name) for name in proto.input if not name.startswith("^")]
        controls = [name[1:] for name in proto.input if name.startswith("^")]
        if missing := [name for name in map(node_of, inputs) if name not in protos]:
            raise ModelError(
                f"The graph is damaged: node {proto.name} reads {missing[0]}, which is not in it. "
                "Copy or export the model again."
            )
        graph.add(Node(proto.name, proto.op, inputs, controls=[name for name in controls if name in protos]))
    if roots is not None:
        needed = graph.upstream(roots, controls=True)
        graph.nodes = {name: node for name, node in graph.nodes.items() if name in needed}
    if reader.functions:
        limits.check_nodes(sum(reader.size(protos[name]) for name in graph.nodes))
    for name, edges in graph.nodes.items():
        node = graph.nodes[name] = reader.node(protos[name], name, (name,))
        node.inputs, node.controls = edges.inputs, edges.controls
        if node.op == "Placeholder" and graph_def.versions.producer < SCALAR_PLACEHOLDERS_SINCE:
            _settle_old_shape(node)
    validate(graph)
    respell(graph)
    inline_calls(graph)
    return graph, reader.names


def _settle_old_shape(node: Node) -> None:
    if not node.attr("shape"):
        node.set(shape=(node.attr("_output_shapes") or [None])[0])
