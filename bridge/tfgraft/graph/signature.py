"""What a node yields, read from its op's definition."""

from typing import Any

import tensorflow as tf

from tfgraft.graph.attrs import op_def
from tfgraft.graph.ir import Graph, Node, port_of


def _arg_dtypes(node: Node, arg: Any) -> list[tf.DType]:
    if arg.type_list_attr:
        return list(node.attr(arg.type_list_attr, []))
    dtype = node.attr(arg.type_attr, tf.float32) if arg.type_attr else tf.as_dtype(arg.type)
    return [dtype.base_dtype] * (node.attr(arg.number_attr, 1) if arg.number_attr else 1)


def output_dtypes(node: Node) -> list[tf.DType]:
    """Empty for an op that TensorFlow does not know."""
    args = op_def(node.op).output_arg if op_def(node.op) else ()
    return [dtype for arg in args for dtype in _arg_dtypes(node, arg)]


def input_count(node: Node) -> int:
    return sum(
        len(node.attr(arg.type_list_attr, []))
        if arg.type_list_attr
        else node.attr(arg.number_attr)
        if arg.number_attr
        else 1
        for arg in op_def(node.op).input_arg
    )


def output_labels(node: Node) -> list[str]:
    """Each output as a function body spells it: `arg:index`."""
    args = op_def(node.op).output_arg if op_def(node.op) else ()
    return [f"{arg.name}:{index}" for arg in args for index in range(len(_arg_dtypes(node, arg)))]


def dtype_of(graph: Graph, tensor: str) -> tf.DType:
    dtypes, port = output_dtypes(graph.producer(tensor)), port_of(tensor)
    return dtypes[port] if port < len(dtypes) else tf.float32
