"""Between GraphDef protobufs and our graphs."""

import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.attr_value_pb2 import AttrValue
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.python.framework.versions import GRAPH_DEF_VERSION

from tfgraft.errors import LimitError, ModelError
from tfgraft.graph.attrs import op_def
from tfgraft.graph.ir import Array, Graph, Node, as_tensor, node_of, placeholder, port_of
from tfgraft.graph.signature import dtype_of, output_labels
from tfgraft.request import limits

# Before this GraphDef version, a Placeholder's shape [] meant "unknown".
_SCALAR_PLACEHOLDERS_SINCE = 22
_LARGE_ELEMENTS = 1024
_KEPT_PRIVATE_ATTRS = {"_output_shapes", "_user_specified_name"}


class _Reader:
    """Gives each call site its own copy of the function, under names that are unique in the model."""

    def __init__(self, graph_def: GraphDef) -> None:
        self.functions = {function.signature.name: function for function in graph_def.library.function}
        self.taken = {node.name for node in graph_def.node}
        self.suffixes: dict[str, int] = {}

    def unique(self, wanted: str) -> str:
        name = wanted
        while name in self.taken:
            self.suffixes[wanted] = self.suffixes.get(wanted, 0) + 1
            name = f"{wanted}_{self.suffixes[wanted]}"
        self.taken.add(name)
        _check_count(len(self.taken))
        return name

    def node(self, proto: Any, name: str, depth: int) -> Node:
        node = Node(name, proto.op)
        if proto.op in self.functions:
            node.op = "StatefulPartitionedCall"
            signature = self.functions[proto.op].signature
            node.set(Tout=[tf.as_dtype(arg.type) for arg in signature.output_arg])
            node.set(Tin=[tf.as_dtype(arg.type) for arg in signature.input_arg])
            node.bodies["f"] = self.body(proto.op, depth)
            return node
        for key in sorted(proto.attr):
            attr = proto.attr[key]
            if key.startswith("_") and key not in _KEPT_PRIVATE_ATTRS:
                continue
            if key == "value" and proto.op == "Const":
                node.value = _array(name, attr.tensor)
            elif attr.func.name in self.functions:
                node.bodies[key] = self.body(attr.func.name, depth)
            elif attr.list.func:
                for index, function in enumerate(attr.list.func):
                    node.bodies[f"{key}/{index}"] = self.body(function.name, depth)
            else:
                # A copy, since a view would keep the whole file's memory alive.
                node.attrs[key] = AttrValue()
                node.attrs[key].CopyFrom(attr)
        return node

    def body(self, function_name: str, depth: int) -> Graph:
        if depth >= limits.MAX_NESTING:
            raise LimitError(
                f"Function {function_name} calls itself or is nested past the limit of {limits.MAX_NESTING} "
                "levels. Export the model without the recursion."
            )
        function, graph = self.functions[function_name], Graph()
        names = {proto.name: self.unique(proto.name) for proto in function.node_def}
        for arg in function.signature.input_arg:
            names[arg.name] = self.unique(f"{arg.name}_arg")
            graph.args.append(graph.add(placeholder(names[arg.name], tf.as_dtype(arg.type), None)))
        for proto in function.node_def:
            graph.add(self.node(proto, names[proto.name], depth + 1))

        ops = {names[proto.name]: proto.op for proto in function.node_def}

        @cache
        def ports(name: str) -> dict[str, int]:
            callee = self.functions.get(ops.get(name, ""))
            labels = (
                [f"{x.name}:0" for x in callee.signature.output_arg]
                if callee
                else output_labels(graph.nodes[name])
            )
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
            graph.add(Node(self.unique("side_effects"), SIDE_EFFECTS, controls=effects))
        return graph


# A body's node whose control inputs run whenever the body does.
SIDE_EFFECTS = "ControlTrigger"


def _check_count(nodes: int) -> None:
    if nodes > limits.MAX_NODES:
        raise LimitError(
            f"The graph has more than {limits.MAX_NODES:,} nodes once its calls are expanded, which is the "
            "limit. Export a smaller part of the model."
        )


def _array(name: str, tensor: Any) -> Array:
    shape = [dim.size for dim in tensor.tensor_shape.dim]
    dtype = tf.as_dtype(tensor.dtype)
    if dtype in (tf.variant, tf.resource):
        return np.zeros(shape, object)
    if content := tensor.tensor_content:
        return np.frombuffer(content, dtype.as_numpy_dtype).reshape(shape)
    limits.check_size(f"Constant {name}", shape, limits.MAX_REPEATED_ELEMENTS)
    return np.asarray(tf.make_ndarray(tensor))


def from_graph_def(graph_def: GraphDef, roots: Iterable[str] | None = None) -> Graph:
    """Read the graph, or only what the nodes named in `roots` need."""
    _check_count(len(graph_def.node))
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
        graph.prune(f"{name}:0" for name in roots)
    for name, edges in graph.nodes.items():
        node = graph.nodes[name] = reader.node(protos[name], name, 0)
        node.inputs, node.controls = edges.inputs, edges.controls
        if node.op == "Placeholder" and graph_def.versions.producer < _SCALAR_PLACEHOLDERS_SINCE:
            _settle_old_shape(node)
    return graph


def _settle_old_shape(node: Node) -> None:
    if not node.attr("shape").rank:
        node.set(shape=(node.attr("_output_shapes") or [tf.TensorShape(None)])[0])


def is_large(node: Node) -> bool:
    """Whether this is a constant big enough to be kept out of protobufs."""
    value = node.value
    return value is not None and value.size > _LARGE_ELEMENTS and value.dtype != object and not node.controls


def to_graph_def(graph: Graph, *, keep_out: Callable[[Node], bool] = is_large) -> GraphDef:
    """Write the graph. Top-level constants that `keep_out` accepts become Placeholders, to be fed."""
    graph_def = GraphDef()
    graph_def.versions.producer = GRAPH_DEF_VERSION
    for node in graph.nodes.values():
        if node.value is not None and keep_out(node):
            node = placeholder(node.name, node.attr("dtype"), node.value.shape)
        elif 0 < _retired_at(node.op) <= graph_def.versions.producer:
            # TensorFlow still runs a retired op in a graph that is old enough.
            graph_def.versions.producer = _retired_at(node.op) - 1
        _write_node(graph_def.node.add(), node, node.inputs, graph_def)
    return graph_def


def _retired_at(op: str) -> int:
    return int(op_def(op).deprecation.version) if op_def(op) else 0


def _write_node(proto: Any, node: Node, inputs: list[str], graph_def: GraphDef) -> None:
    proto.name, proto.op = node.name, node.op
    proto.input.extend([*inputs, *(f"^{name}" for name in node.controls)])
    for key, attr in node.attrs.items():
        if not key.startswith("_"):
            proto.attr[key].CopyFrom(attr)
    if node.value is not None:
        proto.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(node.value, node.attr("dtype")))
    for key, body in node.bodies.items():
        attr_name, listed, _ = key.partition("/")
        target = proto.attr[attr_name].list.func.add() if listed else proto.attr[attr_name].func
        target.name = _write_function(body, graph_def)


def _write_function(body: Graph, graph_def: GraphDef) -> str:
    function = graph_def.library.function.add()
    signature = function.signature
    signature.name = f"body_{len(graph_def.library.function)}"
    signature.is_stateful = True
    arg_names = {
        node_of(arg): f"arg{index}_" + re.sub("[^a-z0-9]", "_", node_of(arg).lower())
        for index, arg in enumerate(body.args)
    }

    def reference(tensor: str) -> str:
        node = body.producer(tensor)
        return arg_names.get(node.name) or f"{node.name}:{output_labels(node)[port_of(tensor)]}"

    for arg in body.args:
        signature.input_arg.add(name=arg_names[node_of(arg)], type=dtype_of(body, arg).as_datatype_enum)
    for index, result in enumerate(body.results):
        signature.output_arg.add(name=f"result{index}_", type=dtype_of(body, result).as_datatype_enum)
        function.ret[f"result{index}_"] = reference(result)
    for node in body.nodes.values():
        if node.op == SIDE_EFFECTS:
            for name in node.controls:
                signature.control_output.append(f"effect{len(function.control_ret)}_")
                function.control_ret[signature.control_output[-1]] = name
        elif node.name not in arg_names:
            written = replace(node, controls=[name for name in node.controls if name not in arg_names])
            _write_node(function.node_def.add(), written, list(map(reference, node.inputs)), graph_def)
    return str(signature.name)
