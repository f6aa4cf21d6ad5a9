"""Writes a graph as the GraphDef that TensorFlow imports."""

import re
from dataclasses import replace
from typing import Any

from tfgraft.graph import kinds
from tfgraft.graph.ir import Graph, Node, node_of, port_of
from tfgraft.graph.signature import dtype_of, output_labels
from tfgraft.runtimes.tensorflow import encode_tensor, op_def
from tfgraft.runtimes.tensorflow_protos import GraphDef

# Before this version of GraphDef, a Placeholder's shape [] meant "unknown".
SCALAR_PLACEHOLDERS_SINCE = 22


def serialise(graph: Graph) -> bytes:
    graph_def = GraphDef(versions={"producer": SCALAR_PLACEHOLDERS_SINCE})
    for node in graph.nodes.values():
        _write_node(graph_def.node.add(), node, node.inputs, graph_def)
    return bytes(graph_def.SerializeToString())


def _retired_at(op: str) -> int:
    return int(op_def(op).deprecation.version) if op_def(op) else 0


def _write_node(proto: Any, node: Node, inputs: list[str], graph_def: Any) -> None:
    proto.name, proto.op = node.name, node.op
    if 0 < _retired_at(node.op) <= graph_def.versions.producer:
        # TensorFlow still runs a retired op in a graph that is old enough.
        graph_def.versions.producer = _retired_at(node.op) - 1
    proto.input.extend([*inputs, *(f"^{name}" for name in node.controls)])
    for key, attr in node.attrs.items():
        if not key.startswith("_"):  # those only record shapes, or place and compile nodes
            proto.attr[key].CopyFrom(attr)
    if node.value is not None:
        proto.attr["value"].tensor.CopyFrom(encode_tensor(node.value, node.attr("dtype")))
    for key, body in node.bodies.items():
        attr_name, listed, _ = key.partition("/")
        target = proto.attr[attr_name].list.func.add() if listed else proto.attr[attr_name].func
        target.name = _write_function(body, graph_def)


def _write_function(body: Graph, graph_def: Any) -> str:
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
        signature.input_arg.add(name=arg_names[node_of(arg)], type=dtype_of(body, arg))
    for index, result in enumerate(body.results):
        signature.output_arg.add(name=f"result{index}_", type=dtype_of(body, result))
        function.ret[f"result{index}_"] = reference(result)
    for node in body.nodes.values():
        if node.op == kinds.SIDE_EFFECTS:
            for name in node.controls:
                signature.control_output.append(f"effect{len(function.control_ret)}_")
                function.control_ret[signature.control_output[-1]] = name
        elif node.name not in arg_names:
            written = replace(node, controls=[name for name in node.controls if name not in arg_names])
            _write_node(function.node_def.add(), written, list(map(reference, node.inputs)), graph_def)
    return str(signature.name)
