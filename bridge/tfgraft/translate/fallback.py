"""An op with no handler of ours goes to tf2onnx's, on a graph of one node. The result is spliced in."""

from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from tfgraft.errors import CannotTranslateError
from tfgraft.graph.attrs import declared
from tfgraft.graph.effects import is_unsafe
from tfgraft.graph.ir import Node
from tfgraft.graph.kinds import PLACEHOLDERS
from tfgraft.runtimes.dtypes import DType
from tfgraft.translate.builder import Builder
from tfgraft.translate.inference import Type
from tfgraft.translate.tensor import Scope, Tensor

_NEWEST_OPSET = 18  # tf2onnx's; the ops that it writes keep their form in later ones
_to_onnx_type = onnx.helper.np_dtype_to_tensor_dtype


@cache
def _handlers(opset: int) -> dict[str, Any]:
    from tf2onnx import handler, onnx_opset  # noqa: F401 - onnx_opset registers handlers

    return dict(handler.tf_op.create_mapping(opset, None))


@cache
def has_tf2onnx_handler(op: str) -> bool:
    """Importing tf2onnx imports all of TensorFlow, so first see whether its handlers mention the op at all."""
    spec = find_spec("tf2onnx")
    files = Path(spec.origin).parent.glob("onnx_opset/*.py") if spec and spec.origin else ()
    return any(f'"{op}"'.encode() in file.read_bytes() for file in files) and op in _handlers(_NEWEST_OPSET)


def tf2onnx_ops() -> list[str]:
    """The ops of TensorFlow that tf2onnx translates, but for those that are cut off or never run."""
    return [op for op in _handlers(_NEWEST_OPSET) if not is_unsafe(Node("", op)) and op not in PLACEHOLDERS]


def run_tf2onnx(outputs_read: int, b: Builder, *inputs: Tensor) -> list[Tensor]:
    from tf2onnx import graph

    opsets = range(min(b.opset, _NEWEST_OPSET), _NEWEST_OPSET + 1)
    b.require_opset(next(opset for opset in opsets if b.node.op in _handlers(opset)))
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
    context = graph.Graph(nodes, shapes, dtypes, opset=opset, output_names=results[:outputs_read])
    [node] = [node for node in context.get_nodes() if node.type == b.node.op]
    convert, options = _handlers(opset)[b.node.op]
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
    values = {name: b.attr(name) for name in declared(b.node.op)}
    return {
        name: _to_onnx_type(value.numpy) if isinstance(value, DType) else value
        for name, value in values.items()
        if not (isinstance(value, list) and (not value or isinstance(value[0], DType)))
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
