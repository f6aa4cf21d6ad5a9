"""A graph model: a frozen graph in JSON, in which TensorFlow.js's converter has fused some ops."""

from collections import defaultdict
from typing import Any

from google.protobuf.json_format import ParseError

from tfgraft.errors import ModelError, UnsupportedError, gist
from tfgraft.graph import kinds
from tfgraft.graph.attrs import declared
from tfgraft.graph.ir import node_of
from tfgraft.graph.tfjs_json import constants_of, declared_ports, graph_def_of
from tfgraft.plan import TfjsFiles
from tfgraft.runtimes.dtypes import DType
from tfgraft.runtimes.tensorflow import encode_tensor
from tfgraft.runtimes.tensorflow_protos import AttrValue, NodeDef
from tfgraft.sources.graph_def import read_graph_def
from tfgraft.sources.js.weights import Weights
from tfgraft.sources.source import Source

_FUSED = {
    "_FusedConv2D": "Conv2D",
    "_FusedMatMul": "MatMul",
    "FusedDepthwiseConv2dNative": "DepthwiseConv2dNative",
}
_STEPS = kinds.named("BiasAdd Prelu Relu Relu6 Elu LeakyRelu Sigmoid Tanh")


def read_graph_model(files: TfjsFiles, document: dict[str, Any], weights: Weights) -> Source:
    try:
        graph_def = graph_def_of(document)
        inputs, outputs = (declared_ports(document, side) for side in ("inputs", "outputs"))
        _fill(graph_def, weights)
    except (ParseError, LookupError, TypeError, ValueError, AttributeError) as error:
        raise ModelError(
            f"{files.path} is damaged: {gist(error)} Copy or convert the model again."
        ) from error
    stored_ops: dict[str, str | None] = {}
    for nodes in (graph_def.node, *(function.node_def for function in graph_def.library.function)):
        for node in [x for x in nodes if x.op in (*_FUSED, "Prelu")]:
            *helpers, last = _unfused(node)
            nodes.extend(helpers)
            stored_ops |= {node.name: node.op} | dict.fromkeys(x.name for x in helpers)
            last.name = node.name
            node.CopyFrom(last)
    graph, names = read_graph_def(graph_def)
    source = Source(
        "TensorFlow.js graph model", graph, files, names, table_ops=graph.names_of(kinds.TABLE_FILLS)
    )
    # The converter leaves an input in the signature even if it has pruned it.
    source.inputs = {name: tensor for name, tensor in inputs.items() if node_of(tensor) in graph.nodes}
    if missing := [tensor for tensor in outputs.values() if node_of(tensor) not in graph.nodes]:
        raise ModelError(f"{files.path} is damaged: its signature names {missing[0]}, which the graph lacks.")
    source.outputs, source.stored_ops = outputs, stored_ops
    return source


def _fill(graph_def: Any, weights: Weights) -> None:
    """The shards hold 64-bit constants in 32 bits."""
    by_name = defaultdict(list)
    for name, value in weights:
        by_name[name].append(value)
    for node, name, which in constants_of(graph_def):
        if name not in by_name:
            raise ValueError(f"its weightsManifest lacks {name}")
        tensor = node.attr["value"].tensor
        tensor.CopyFrom(encode_tensor(by_name[name][which], DType(tensor.dtype)))


def _unfused(fused: Any) -> list[Any]:
    """The plain nodes, each of which reads the one before."""
    inputs, nodes = [x for x in fused.input if not x.startswith("^")], list[Any]()

    def add(op: str, *operands: str, **attrs: Any) -> str:
        kept = {key: x for key, x in fused.attr.items() if key in declared(op)}
        attrs = {"T": AttrValue(type=DType.float32)} | kept | attrs
        nodes.append(NodeDef(name=f"{fused.name}/{op}_{len(nodes)}", op=op, input=operands, attr=attrs))
        return f"{nodes[-1].name}:0"

    if fused.op == "Prelu":
        steps, y, extra = ["Prelu"], inputs[0], inputs[1:]
    else:
        steps = [x.decode(errors="replace") for x in fused.attr["fused_ops"].list.s if x != b"NoOp"]
        y, extra = add(_FUSED[fused.op], *inputs[:2]), inputs[2:]
    if not _STEPS.issuperset(steps) or len(extra) != steps.count("BiasAdd") + steps.count("Prelu"):
        raise UnsupportedError(
            f"{fused.name} fuses {', '.join(steps)}, which TensorFlow.js does not run. Give the model that it was "
            "converted from."
        )
    for step in steps:
        if step == "Prelu":
            y = add("Sub", add("Relu", y), add("Mul", extra.pop(0), add("Relu", add("Neg", y))))
        elif step == "LeakyRelu":
            y = add(step, y, alpha=fused.attr.get("leakyrelu_alpha", AttrValue(f=0.2)))
        elif step == "BiasAdd":  # the browser broadcasts it, and from Keras 3 it has the layer's rank
            is_last = fused.attr.get("data_format", AttrValue()).s != b"NCHW"
            y = add("AddV2" if is_last else step, y, extra.pop(0))
        else:
            y = add(step, y)
    nodes[0].input.extend(x for x in fused.input if x.startswith("^"))
    return nodes
