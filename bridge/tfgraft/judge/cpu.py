"""Forms of a graph that compute the same, for TensorFlow's CPU kernels or at a wider precision."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf

from tfgraft.graph import kinds
from tfgraft.graph.ir import Graph, Node, constant, make_node, node_of
from tfgraft.graph.signature import output_dtypes

_LAST = {"NCHW": "NHWC", "NCDHW": "NDHWC"}
_IMAGE_OPS = {"Conv2D", "Conv3D", "DepthwiseConv2dNative", "MaxPool", "AvgPool", "MaxPool3D", "AvgPool3D"}
_IMAGE_OPS |= {"DepthToSpace", "SpaceToDepth"}
_TRANSPOSED = {"Conv2DBackpropInput", "Conv3DBackpropInputV2"}
_HALVES = (tf.float16, tf.bfloat16)


def for_any_cpu(graph: Graph) -> None:
    """Most CPU kernels take channels last only, and the transposed convolutions no dilation."""
    for scope in graph.scopes():
        for node in list(scope.nodes.values()):
            if node.op in _TRANSPOSED and max(node.attr("dilations")) > 1:
                _spread_filter(scope, node)
            if node.op in _IMAGE_OPS | _TRANSPOSED and node.attr("data_format") in _LAST:
                _channels_last(scope, node)


def _numbers(graph: Graph, name: str, values: Any, beside: str) -> str:
    """A constant in the same TensorFlow 1 frame as the tensor `beside`."""
    made = constant(name, values, tf.int32)
    made.controls = [] if beside in graph.args else [node_of(beside)]
    return graph.add(made)


def _spread_filter(graph: Graph, node: Node) -> None:
    """A dilated filter is a plain one with zeros between its taps."""
    dilations, weights, dtype = node.attr("dilations"), node.inputs[1], node.attr("T")
    rates = dilations[2:] if node.attr("data_format") in _LAST else dilations[1:-1]

    def add(op: str, *inputs: Any, **attrs: Any) -> str:
        name = graph.fresh_name(f"{node.name}/spread")
        tensors = [
            x if isinstance(x, str) else _numbers(graph, f"{name}/{i}", x, weights)
            for i, x in enumerate(inputs)
        ]
        return graph.add(make_node(name, op, *tensors, T=dtype, **attrs))

    # Each tap heads a block of its own, and the other members of the block are zeros.
    blocks = add(
        "Pad", add("ExpandDims", weights, 0), [[0, math.prod(rates) - 1]] + [[0, 0]] * len(dilations)
    )
    spread = add("BatchToSpaceND", blocks, rates, [[0, rate - 1] for rate in rates])
    node.inputs[1] = add("Squeeze", spread, squeeze_dims=[0])
    node.set(dilations=[1] * len(dilations))


def _channels_last(graph: Graph, node: Node) -> None:
    name, dtype, rank = node.name, node.attr("T"), len(node.attr("data_format"))
    to_last, image = [0, *range(2, rank), 1], 2 if node.op in _TRANSPOSED else 0

    def numbers(role: str, values: list[int] | int) -> str:
        return _numbers(graph, f"{name}/{role}", values, node.inputs[image])

    inner = replace(node.copy(), name=f"{name}/channels_last").set(
        data_format=_LAST[node.attr("data_format")]
    )
    for key in ("strides", "ksize", "dilations"):
        if key in node.attrs:
            inner.set(**{key: [node.attr(key)[axis] for axis in to_last]})
    if pads := node.attr("explicit_paddings"):
        inner.set(explicit_paddings=[pads[2 * axis + end] for axis in to_last for end in (0, 1)])
    order = numbers("to_last", to_last)
    inner.inputs[image] = graph.add(
        make_node(f"{name}/input", "Transpose", node.inputs[image], order, T=dtype)
    )
    if image:
        types = dict.fromkeys(("Tparams", "Tindices", "Taxis"), tf.int32)
        sizes = make_node(f"{name}/sizes", "GatherV2", node.inputs[0], order, numbers("axis", 0), **types)
        inner.inputs[0] = graph.add(sizes)
    back = numbers("to_first", [0, rank - 1, *range(1, rank - 1)])
    graph.add(make_node(name, "Transpose", graph.add(inner), back, T=dtype))


def widen(graph: Graph) -> bool:
    """Compute in float32 what the graph computes in half precision. False if there is nothing to widen."""
    changed = False
    for scope in graph.scopes():
        for node in list(scope.nodes.values()):
            is_stored = node.op in ("ReadVariableOp", "ResourceGather", *kinds.VARIABLES)
            if is_stored and output_dtypes(node)[0] in _HALVES:
                cast = make_node(
                    node.name, "Cast", f"{node.name}/half:0", SrcT=node.attr("dtype"), DstT=tf.float32
                )
                scope.add(replace(node, name=f"{node.name}/half"))
                scope.add(cast)
            elif not is_stored:
                changed |= _widen_node(node)
    return changed


def _widen_node(node: Node) -> bool:
    wide = {}
    for key, attr in node.attrs.items():
        if attr.type and node.attr(key) in _HALVES:
            wide[key] = tf.float32
        elif attr.list.type and any(dtype in _HALVES for dtype in node.attr(key)):
            wide[key] = [tf.float32 if dtype in _HALVES else dtype for dtype in node.attr(key)]
    if wide and node.value is not None:
        node.value = node.value.astype(np.float32)
    node.set(**wide)
    return bool(wide)
