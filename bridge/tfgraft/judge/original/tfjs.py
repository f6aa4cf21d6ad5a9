"""Opens a TensorFlow.js model. TensorFlow has no reader for it, so its weights are decoded here a second time."""

import json
import math
import struct
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tfgraft.errors import ParityError
from tfgraft.graph.attrs import declared
from tfgraft.graph.ir import Graph, Node, node_of
from tfgraft.graph.tfjs_json import constants_of, declared_ports, graph_def_of
from tfgraft.judge.original.intended import Site, Stored
from tfgraft.judge.original.twins.ops import Ops
from tfgraft.judge.original.unfold import unfold
from tfgraft.plan import Address, TfjsFiles
from tfgraft.runtimes.arrays import Array
from tfgraft.runtimes.dtypes import DType
from tfgraft.runtimes.tensorflow import encode_tensor


def _weights(files: TfjsFiles, document: dict[str, Any]) -> Iterator[tuple[str, Array]]:
    """A quantised weight is looked up in a table of all its levels."""
    for shards, group in zip(files.shards, document.get("weightsManifest") or (), strict=True):
        data, offset = b"".join(path.read_bytes() for path in shards), 0
        for entry in group["weights"]:
            count, dtype, grid = math.prod(entry["shape"]), entry["dtype"], entry.get("quantization")
            if dtype == "string":
                values = np.empty(count, object)
                for place in range(count):
                    [length] = struct.unpack_from("<I", data, offset)
                    values[place], offset = data[offset + 4 : offset + 4 + length], offset + 4 + length
            else:
                values = np.frombuffer(data, grid["dtype"] if grid else dtype, count, offset)
                offset += values.nbytes
                if grid and grid["dtype"] != "float16":
                    levels = grid["min"] + grid["scale"] * np.arange(256**values.itemsize)
                    values = (levels if dtype == "float32" else (levels + 0.5) // 1)[values]
                values = values.astype(dtype, copy=False)
            yield entry["name"], values.reshape(entry["shape"])


def open_graph_model(files: TfjsFiles, names: Mapping[Address, str]) -> Stored:
    document, stored = json.loads(files.path.read_bytes()), defaultdict(list)
    for name, value in _weights(files, document):
        stored[name].append(value)
    graph_def = graph_def_of(document)
    for node, name, which in constants_of(graph_def):
        node.attr["value"].tensor.CopyFrom(encode_tensor(stored[name][which], DType(node.attr["dtype"].type)))
    graph = unfold(graph_def, names)
    for scope in list(graph.scopes()):
        for node in scope.sorted_nodes():
            if node.op in ("Prelu", "_FusedConv2D", "_FusedMatMul", "FusedDepthwiseConv2dNative"):
                last = scope.nodes.pop(node_of(_spelt_out(scope, node)))
                scope.add(replace(last, name=node.name, controls=node.controls))
    ports: dict[str, set[str]] = defaultdict(set)
    for side in ("inputs", "outputs"):
        for name, tensor in declared_ports(document, side).items():
            ports[name].add(tensor)
    return Stored(graph, declared=dict(ports))


def _spelt_out(scope: Graph, node: Node) -> str:
    """As TensorFlow.js runs it: the layer, then a bias if there is one, then an activation."""
    tf, y, activation = Ops(Site(scope, node.output, beside=node.inputs[0])), node.inputs[0], "Prelu"
    if node.op != "Prelu":
        layer = node.op.partition("Fused")[2]
        bias, activation = [*node.attr("fused_ops"), "Identity"][:2]
        attrs = {key: node.attr(key) for key in node.attrs.keys() & declared(layer).keys()}
        y = getattr(tf, layer)(*node.inputs[:2], **attrs)
        if bias == "BiasAdd" and node.attr("data_format", "NHWC") == "NCHW":
            y = tf.BiasAdd(y, node.inputs[2], data_format="NCHW")
        elif bias == "BiasAdd":  # of any shape that broadcasts
            y = tf.AddV2(y, node.inputs[2])
    if activation in ("Prelu", "LeakyRelu"):
        slope = node.inputs[-1] if activation == "Prelu" else node.attr("leakyrelu_alpha", 0.2)
        return tf.SelectV2(tf.Less(y, 0), tf.Mul(y, slope), y)
    return str(getattr(tf, activation)(y))


def check_layers(model: Any, files: TfjsFiles) -> None:
    """Each array is in use, under its own name and in each layer that it is filed under; and each weight is stored."""
    layers: dict[str, list[Any]] = defaultdict(list)
    for layer in model._flatten_layers(include_self=False):
        if layer.name != model.name and not hasattr(
            layer, "state_size"
        ):  # a cell is named anew when it is built
            layers[layer.name] += layer.weights
    unmatched = {id(weight) for weight in model.weights}
    for name, value in _weights(files, json.loads(files.path.read_bytes())):
        *scopes, role = name.split("/")
        holders = [layers[x] for x in scopes if layers.get(x)] or [model.weights]
        for weights in holders if files.unneeded.isdisjoint(scopes) else ():
            alike = (x for x in weights if role.isdigit() or x.name.partition(":")[0].split("/")[-1] == role)
            if not (same := {id(x) for x in alike if np.array_equal(x, value, equal_nan=True)}):
                raise _misloaded(name, files)
            unmatched -= same
    for weight in (x for x in model.weights if id(x) in unmatched):
        raise _misloaded(weight.name, files)


def _misloaded(name: str, files: TfjsFiles) -> ParityError:
    return ParityError(
        f"{name} was not loaded as {files.path.name} stores it. Give the Keras file that it was converted from."
    )
