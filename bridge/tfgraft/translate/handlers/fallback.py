"""Left to tf2onnx. Its handler runs on a graph of one node, and the result is spliced in."""

from typing import Any

import numpy as np
import onnx
import tensorflow as tf

from tfgraft.graph.attrs import op_def
from tfgraft.translate.builder import Builder
from tfgraft.translate.driver import Driver
from tfgraft.translate.inference import Type, numpy_type
from tfgraft.translate.registry import handles
from tfgraft.translate.tensor import CannotTranslateError, Scope, Tensor

_OPS = """AdjustContrastv2 DynamicPartition InvertPermutation RaggedRange
    RaggedTensorToSparse SparseFillEmptyRows SparseReshape Unique UniqueWithCounts"""

_NEWEST_OPSET = 18  # tf2onnx's; the ops that it writes keep their form in later ones
_to_onnx_type = onnx.helper.np_dtype_to_tensor_dtype


@handles(_OPS)
def run_tf2onnx(b: Driver, *inputs: Tensor) -> list[Tensor]:
    from tf2onnx import graph, handler, onnx_opset  # noqa: F401 - onnx_opset registers handlers

    opset = min(b.opset, _NEWEST_OPSET)
    names = [f"input{i}:0" for i in range(len(inputs))]
    results = [f"op:{port}" for port in range(len(b.result_types))]
    types = dict(zip(results, b.result_types, strict=True))
    types.update((name, Type(x.dtype, x.shape)) for name, x in zip(names, inputs, strict=True))
    nodes = [_source_node(name, x) for name, x in zip(names, inputs, strict=True)]
    nodes.append(onnx.helper.make_node(b.node.op, names, results, "op", **_attributes(b)))
    shapes = {
        name: None if shape is None else [-1 if n is None else n for n in shape]
        for name, (_, shape) in types.items()
    }
    dtypes = {name: _to_onnx_type(kind.dtype) for name, kind in types.items()}
    context = graph.Graph(nodes, shapes, dtypes, opset=opset, output_names=results[: b.ports[b.node.name]])
    [node] = [node for node in context.get_nodes() if node.type == b.node.op]
    convert, options = handler.tf_op.create_mapping(opset, None)[b.node.op]
    if "onnx_op" in options:
        options = {**options, "tf_op": node.type}
        node.type = options["onnx_op"]
    try:
        convert(context, node, **options, initialized_tables={}, dequantize=False)
    except ValueError as error:
        raise CannotTranslateError(f"tf2onnx says: {error}") from error
    context.topological_sort(context.get_nodes())
    tensors = dict(zip(names, inputs, strict=True))
    _splice(b, context, tensors)
    return [tensors[name] for name in context.outputs]


def _source_node(name: str, x: Tensor) -> onnx.NodeProto:
    if x.value is None:
        return onnx.helper.make_node("Placeholder", [], [name], name)
    value = onnx.numpy_helper.from_array(x.value, name)
    return onnx.helper.make_node("Const", [], [name], name, value=value)


def _attributes(b: Builder) -> dict[str, Any]:
    values = {attr.name: b.attr(attr.name) for attr in op_def(b.node.op).attr}
    return {
        name: _to_onnx_type(numpy_type(value)) if isinstance(value, tf.DType) else value
        for name, value in values.items()
        if not (isinstance(value, list) and (not value or isinstance(value[0], tf.DType)))
    }


def _splice(b: Builder, context: Any, tensors: dict[str, Tensor]) -> None:
    for node in context.get_nodes():
        if node.is_graph_input():
            continue
        if node.is_const():
            tensors[node.output[0]] = b.constant(node.get_tensor_value(as_list=False))
            continue
        inputs = [tensors[name] if name else None for name in node.input]
        attrs = {k: onnx.helper.get_attribute_value(v) for k, v in node.get_onnx_attrs().items()}
        if "to" in attrs:
            attrs["to"] = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(attrs["to"]))
        if bodies := node.get_body_graphs():
            attrs.update({name: _subgraph(b, body, tensors) for name, body in bodies.items()})
            types = [Type(_dtype(context, name), None) for name in node.output]
            outputs = b.raw(node.type, inputs, types, attrs)
        else:
            outputs = b.ops(node.type, len(node.output), *inputs, **attrs)
        tensors.update(zip(node.output, outputs, strict=True))


def _subgraph(b: Builder, body: Any, tensors: dict[str, Tensor]) -> Scope:
    body.topological_sort(body.get_nodes())
    with b.subgraph() as scope:
        for name in body.input_names:
            shape = body.get_shape(name)
            dims = None if shape is None else tuple(None if n < 0 else n for n in shape)
            tensors[name] = b.variable(_dtype(body, name), dims)
            scope.inputs.append(tensors[name])
        _splice(b, body, tensors)
    b.close(scope, [tensors[name] for name in body.outputs])
    return scope


def _dtype(context: Any, name: str) -> np.dtype[Any]:
    return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(context.get_dtype(name)))
