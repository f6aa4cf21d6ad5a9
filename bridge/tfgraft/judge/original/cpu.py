"""Forms of a graph that compute the same, for TensorFlow's CPU kernels or at a wider precision."""

import math
from functools import partial
from typing import Any

import numpy as np

from tfgraft.graph import kinds
from tfgraft.graph.ir import Graph, Node
from tfgraft.graph.signature import output_dtypes
from tfgraft.judge.original.intended import Site, value_of
from tfgraft.judge.original.twins.table import use_twins
from tfgraft.runtimes.dtypes import DType

_LAST = {"NCHW": "NHWC", "NCDHW": "NDHWC"}
_IMAGE_OPS = {"Conv2D", "Conv3D", "DepthwiseConv2dNative", "MaxPool", "AvgPool", "MaxPool3D", "AvgPool3D"}
_IMAGE_OPS |= {"DepthToSpace", "SpaceToDepth"}
_TRANSPOSED = {"Conv2DBackpropInput", "Conv3DBackpropInputV2"}
_HALVES = (DType.float16, DType.bfloat16)


def for_any_cpu(graph: Graph) -> None:
    """Most CPU kernels take channels last only, and the transposed convolutions no dilation. Some ops have none."""
    use_twins(graph)
    for scope in graph.scopes():
        for node in list(scope.nodes.values()):
            if node.op in _TRANSPOSED and max(node.attr("dilations")) > 1:
                _spread_filter(scope, node)
            if node.op in _IMAGE_OPS | _TRANSPOSED and node.attr("data_format") in _LAST:
                _channels_last(scope, node)


def _spread_filter(graph: Graph, node: Node) -> None:
    """A dilated filter is a plain one with zeros between its taps."""
    dilations, weights = node.attr("dilations"), node.inputs[1]
    rates = dilations[2:] if node.attr("data_format") in _LAST else dilations[1:-1]
    add = partial(Site(graph, node.output, beside=weights).add, T=node.attr("T"))
    # Each tap heads a block of its own, and the other members of the block are zeros.
    padding = [[0, math.prod(rates) - 1]] + [[0, 0]] * len(dilations)
    blocks = add("Pad", add("ExpandDims", weights, 0), padding)
    spread = add("BatchToSpaceND", blocks, rates, [[0, rate - 1] for rate in rates])
    node.inputs[1] = add("Squeeze", spread, squeeze_dims=[0])
    node.set(dilations=[1] * len(dilations))


def _channels_last(graph: Graph, node: Node) -> None:
    dtype, rank = node.attr("T"), len(node.attr("data_format"))
    to_last, image = [0, *range(2, rank), 1], 2 if node.op in _TRANSPOSED else 0
    site = Site(graph, node.output, beside=node.inputs[image])
    inner = node.copy().set(data_format=_LAST[node.attr("data_format")])
    for key in node.attrs.keys() & {"strides", "ksize", "dilations"}:
        inner.set(**{key: [node.attr(key)[axis] for axis in to_last]})
    if pads := node.attr("explicit_paddings"):
        inner.set(explicit_paddings=[pads[2 * axis + end] for axis in to_last for end in (0, 1)])
    inner.inputs[image] = site.add("Transpose", node.inputs[image], to_last, T=dtype)
    if image:
        whole = {"Tparams": DType.int32, "Tindices": DType.int32}
        inner.inputs[0] = site.add("Gather", node.inputs[0], to_last, **whole)
    site.become("Transpose", site.keep(inner), [0, rank - 1, *range(1, rank - 1)], T=dtype)


def widen(graph: Graph) -> bool:
    """Compute in float32 what the graph computes in half precision. False if there is nothing to widen."""
    changed = False
    for scope in graph.scopes():
        for node in list(scope.nodes.values()):
            is_stored = node.op in ("ReadVariableOp", "ResourceGather", *kinds.VARIABLES)
            if is_stored and output_dtypes(node)[0] in _HALVES:
                site = Site(scope, node.output)
                site.become("Cast", site.keep(node), SrcT=node.attr("dtype"), DstT=DType.float32)
            elif not is_stored:
                changed |= _widen_node(node)
    return changed


def _widen_node(node: Node) -> bool:
    wide: dict[str, Any] = {}
    for key, attr in node.attrs.items():
        if attr.type and node.attr(key) in _HALVES:
            wide[key] = DType.float32
        elif attr.list.type and any(dtype in _HALVES for dtype in node.attr(key)):
            wide[key] = [DType.float32 if dtype in _HALVES else dtype for dtype in node.attr(key)]
    if wide and (value := value_of(node)) is not None:
        node.value = value.astype(np.float32)
    node.set(**wide)
    return bool(wide)
