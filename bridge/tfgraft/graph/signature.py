"""What a node yields, read from its op's definition."""

from typing import Any

from tfgraft.graph.ir import Graph, Node, port_of
from tfgraft.runtimes.dtypes import DType
from tfgraft.runtimes.tensorflow import op_def


def _arg_dtypes(node: Node, arg: Any) -> list[DType]:
    if arg.type_list_attr:
        return list(node.attr(arg.type_list_attr, []))
    dtype = node.attr(arg.type_attr, DType.float32) if arg.type_attr else DType(arg.type)
    return [dtype] * (node.attr(arg.number_attr, 1) if arg.number_attr else 1)


def output_dtypes(node: Node) -> list[DType]:
    """Empty for an op that TensorFlow does not know."""
    args = op_def(node.op).output_arg if op_def(node.op) else ()
    return [dtype for arg in args for dtype in _arg_dtypes(node, arg)]


def input_dtypes(node: Node) -> list[DType]:
    return [dtype for arg in op_def(node.op).input_arg for dtype in _arg_dtypes(node, arg)]


def inputs_named(node: Node, name: str) -> list[str]:
    """The tensors that a node gives for one of its op's arguments."""
    names = [arg.name for arg in op_def(node.op).input_arg for _ in _arg_dtypes(node, arg)]
    return [tensor for tensor, other in zip(node.inputs, names, strict=True) if other == name]


def output_labels(node: Node) -> list[str]:
    """Each output as a function body spells it: `arg:index`."""
    args = op_def(node.op).output_arg if op_def(node.op) else ()
    return [f"{arg.name}:{index}" for arg in args for index in range(len(_arg_dtypes(node, arg)))]


def dtype_of(graph: Graph, tensor: str) -> DType:
    dtypes, port = output_dtypes(graph.producer(tensor)), port_of(tensor)
    return dtypes[port] if port < len(dtypes) else DType.float32
