"""The shape of an input for which the graph records none, or no channels."""

import math

from tfgraft.errors import Choice, RequestError
from tfgraft.graph import kinds
from tfgraft.graph.ir import Graph, Node, node_of, placeholder, short
from tfgraft.graph.run import infer_types
from tfgraft.prepare.edits import confine
from tfgraft.request.notation import format_shape
from tfgraft.runtimes.tensorflow import RunError

_MAX_RANK = 5
Sizes = tuple[int | None, ...]


def discover_shape(graph: Graph, tensor: str, name: str, outputs: list[str]) -> Sizes:
    """The only rank that the graph takes, or else the one that the input's first use implies."""
    node, fitting = graph.producer(tensor), []
    trial = graph.copy()
    confine(trial, outputs)
    for rank in range(_MAX_RANK + 1):
        trial.add(placeholder(node.name, node.attr("dtype"), [None] * rank))
        try:
            infer_types(trial)
            fitting.append(rank)
        except RunError:
            continue
        if fitting == [0] and not _meets_layer_first(graph, node):
            return ()
    shapes = [with_channels(graph, tensor, (None,) * rank) for rank in fitting if rank]
    if len(shapes) == 1:
        return shapes[0]
    if (implied := _implied_shape(graph, node)) and len(implied) in fitting:
        return implied
    raise RequestError(
        f"The graph records no shape for its input {short(tensor)}. Give one, with your sizes for the question marks "
        "that you know:",
        choices=[
            Choice(("--input", name + format_shape(shape)), f"{len(shape)} axes")
            for shape in sorted(shapes or [(None, None)], key=lambda shape: len(shape) != 2)
        ],
    )


def _implied_shape(graph: Graph, node: Node) -> Sizes:
    """Rows that are reshaped into samples are flat. Numbers that meet only single weights form a list."""
    readers, region = (
        graph.consumers(),
        graph.downstream([node.name], through=kinds.ARITHMETIC | {"Identity"}),
    )
    for reader in (x for name in sorted(region) for x in readers[name] if x.op == "Reshape"):
        target = graph.origin(reader.inputs[1]).value
        if target is not None and len(target) > 2 and target[0] == -1:
            return None, math.prod(map(int, target[1:]))
    after = [graph.nodes[name] for name in graph.downstream([node.name]) - {node.name}]
    if any(x.op not in kinds.ELEMENTWISE | kinds.FORWARDING | {"Sigmoid", "Tanh"} for x in after):
        return ()
    weights = (graph.origin(tensor).value for x in after for tensor in x.inputs)
    widest = max((value.shape for value in weights if value is not None), key=len, default=())
    return (None,) if math.prod(widest) == 1 and len(widest) < 2 else (None, widest[-1])


def _meets_layer_first(graph: Graph, node: Node) -> bool:
    """Whether the input is data in its own right, and not a factor applied to other data."""
    others = [other.name for other in graph.nodes.values() if other.op == "Placeholder" and other is not node]
    joined = graph.downstream(others)
    alone = graph.downstream([node.name], stop=lambda other: other.name in joined)
    return not others or any(graph.nodes[name].op in kinds.WEIGHTED | {"Reshape"} for name in alone)


def with_channels(graph: Graph, tensor: str, shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
    """Fill in the sizes that the first layer fixes: its weights' channels, or the steps that it unrolls."""
    keeps_shape = kinds.ARITHMETIC | {"Identity", "BiasAdd"}
    readers = graph.consumers()
    region = graph.downstream([node_of(tensor)], through=keeps_shape)
    for layer in (x for name in sorted(region) for x in readers[name] if node_of(x.inputs[0]) in region):
        if layer.op == "Unpack" and -len(shape) < layer.attr("axis") < len(shape) and layer.attr("axis"):
            axis = layer.attr("axis") % len(shape)
            return (*shape[:axis], shape[axis] or layer.attr("num"), *shape[axis + 1 :])
        weights = graph.origin(layer.inputs[-1]).value
        if weights is None or weights.ndim != len(shape) or layer.attr("transpose_a"):
            continue
        if layer.op in ("Conv2D", "Conv3D", "DepthwiseConv2dNative", "MatMul"):
            axis = 1 if str(layer.attr("data_format")).startswith("NC") else len(shape) - 1
            count = weights.shape[-1 if layer.attr("transpose_b") else -2]
            return (*shape[:axis], shape[axis] or count, *shape[axis + 1 :])
    return shape
