"""Graphsurgeon objects as ONNX protobufs, leaving the weights where they are.

Graphsurgeon's exporter copies every weight three times, and fails on strings and empty lists.
"""

from collections.abc import Hashable
from typing import Any

import numpy as np
import onnx
import onnx_graphsurgeon as gs
from onnx import helper, numpy_helper

from tfgraft_passes.graphs import walk
from tfgraft_passes.origins import is_helper, origin_of
from tfgraft_passes.tensors import Array, dtype_of, is_sequence, is_standard

_ML_OPSET = 2  # the first with typed LabelEncoder tables


def tensor_proto(name: str, value: Array) -> onnx.TensorProto:
    return numpy_helper.from_array(value.astype(object) if value.dtype.kind in "SU" else value, name)


def type_proto(tensor: gs.Tensor) -> onnx.TypeProto:
    dtype = dtype_of(tensor)
    if dtype is None:
        return onnx.TypeProto()
    shape = tensor.shape
    if shape is not None:
        shape = [d if d is None or isinstance(d, str) else int(d) if d >= 0 else None for d in shape]
    proto = helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(dtype), shape)
    return helper.make_sequence_type_proto(proto) if is_sequence(tensor) else proto


def node_proto(node: gs.Node) -> onnx.NodeProto:
    proto = onnx.NodeProto(
        op_type=node.op,
        name=node.name,
        input=[tensor.name if tensor else "" for tensor in node.inputs],
        output=[tensor.name for tensor in node.outputs],
        attribute=[_attribute(key, node.attrs[key]) for key in sorted(node.attrs)],
    )
    if not is_standard(node):
        proto.domain = node.domain
    if is_helper(node):
        proto.doc_string = origin_of(node)
    return proto


def lone_node_proto(node: gs.Node) -> onnx.NodeProto:
    """The node by itself, with inputs i0, i1, ... and outputs o0, o1, ..."""
    proto = node_proto(node)
    proto.input[:] = [name and f"i{index}" for index, name in enumerate(proto.input)]
    proto.output[:] = [name and f"o{index}" for index, name in enumerate(proto.output)]
    return proto


def _attribute(key: str, value: Any) -> onnx.AttributeProto:
    if isinstance(value, gs.Graph):
        value = graph_proto(value)
    elif isinstance(value, gs.Constant):
        value = tensor_proto("", value.values)
    elif isinstance(value, type | np.dtype):
        value = helper.np_dtype_to_tensor_dtype(np.dtype(value))
    elif isinstance(value, list | tuple) and not value:
        kind = onnx.AttributeProto.INTS
        if key.endswith(("strings", "floats")):
            kind = getattr(onnx.AttributeProto, key.rpartition("_")[2].upper())
        return helper.make_attribute(key, [], attr_type=kind)
    return helper.make_attribute(key, value)


def attributes_key(node: gs.Node) -> Hashable:
    """Equal for nodes whose attributes are equal."""
    return tuple((key, _frozen(node.attrs[key])) for key in sorted(node.attrs))


def _frozen(value: Any) -> Hashable:
    if isinstance(value, int | str):
        return value
    if isinstance(value, list | tuple):
        return repr(list(value))
    return bytes(_attribute("value", value).SerializeToString())


def graph_proto(graph: gs.Graph) -> onnx.GraphProto:
    """The graph without its constants. A helper's doc string is its origin."""

    def described(tensor: gs.Tensor) -> onnx.ValueInfoProto:
        origin = origin_of(tensor) or None if is_helper(tensor) else None
        kind = None if dtype_of(tensor) is None else type_proto(tensor)
        return onnx.ValueInfoProto(name=tensor.name, type=kind, doc_string=origin)

    outputs = {id(tensor) for tensor in graph.outputs}
    named = (tensor for node in graph.nodes for tensor in node.outputs if tensor.name)
    inner = (tensor for tensor in named if id(tensor) not in outputs and dtype_of(tensor) is not None)
    return onnx.GraphProto(
        name=graph.name or "graph",
        node=[node_proto(node) for node in graph.nodes],
        input=map(described, graph.inputs),
        output=map(described, graph.outputs),
        value_info=map(described, inner),
    )


def constants_of(graph: gs.Graph) -> list[gs.Constant]:
    """Every constant once, in order of first use. All of them belong in the main graph."""
    read = [*(tensor for node in walk(graph) for tensor in node.inputs), *graph.outputs]
    return list({id(t): t for t in read if isinstance(t, gs.Constant)}.values())


def opset_imports(graph: gs.Graph) -> list[onnx.OperatorSetIdProto]:
    """The operator sets that the graph uses."""
    versions = {"ai.onnx.ml": _ML_OPSET}
    versions |= {entry.domain: entry.version for entry in graph.import_domains or ()}
    domains = sorted({node.domain for node in walk(graph) if not is_standard(node)})
    extra = [helper.make_opsetid(domain, versions.get(domain, 1)) for domain in domains]
    return [helper.make_opsetid("", graph.opset), *extra]


def empty_model(imports: list[onnx.OperatorSetIdProto]) -> onnx.ModelProto:
    """A model with the lowest IR version that its operator sets allow."""
    # Before IR version 4, every initializer had to be a graph input too.
    version = max(4, helper.find_min_ir_version_for(imports, ignore_unknown=True))
    return onnx.ModelProto(ir_version=version, opset_import=imports)
