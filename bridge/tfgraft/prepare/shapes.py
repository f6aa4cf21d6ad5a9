"""Gives the inputs the shapes that were asked for, and checks that the graph takes them."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

import tensorflow as tf

from tfgraft import limits
from tfgraft.errors import RequestError, gist
from tfgraft.graph.ir import Graph, node_of, short
from tfgraft.graph.types import TensorType, infer_types
from tfgraft.plan import Plan
from tfgraft.prepare.batch_size import BatchRewriter
from tfgraft.specs import Dim, format_shape
from tfgraft_passes.records import Edit


def fixed_dims(shape: tuple[Dim, ...]) -> list[int | None]:
    return [dim if isinstance(dim, int) else None for dim in shape]


def apply_shapes(
    graph: Graph, plan: Plan, asked: Mapping[str, tuple[Dim, ...]], piped: Collection[str]
) -> Iterator[Edit]:
    """`plan` holds the stored shapes on entry and the new ones after. A pipeline's batch becomes free."""
    stored = {name: port.shape for name, port in plan.inputs.items()}
    wanted = {name: ("batch", *shape[1:]) for name in piped if (shape := stored[name]) and shape[0]}
    wanted |= asked
    if not wanted:
        return
    resized = [
        (old[0], new[0])
        for name, new in wanted.items()
        if (old := stored[name]) and len(old) == len(new) > 1 and isinstance(old[0], int) and old[0] != new[0]
    ]
    if resized:
        baked, size = next((pair for pair in resized if pair[1] != "batch"), resized[0])
        batched = [name for name, shape in stored.items() if shape and shape[0] == baked]
        wanted |= {name: (size, *(stored[name] or ())[1:]) for name in batched if name not in asked}
        _set(graph, plan, {name: (baked, *wanted[name][1:]) for name in batched})
        tensors = [plan.inputs[name].tensor for name in batched]
        rewriter = BatchRewriter(graph, _types(graph, wanted), tensors, baked, fixed_dims((size,))[0])
        if changed := rewriter.rewrite():
            claim = {"size": baked, "inputs": batched, "nodes": changed}
            after = f"batch {size}" if isinstance(size, int) else "any batch"
            yield Edit(
                "batch", changed[0], f"batch {baked} fixed in {len(changed)} node(s)", after, claim=claim
            )
    _set(graph, plan, wanted)
    graph.prune([*plan.outputs.values(), *(port.tensor for port in plan.inputs.values())])
    for tensor, found in _types(graph, wanted).items():
        limits.check_size(f"At these input shapes, tensor {short(tensor)}", found.shape or ())


def _set(graph: Graph, plan: Plan, shapes: Mapping[str, tuple[Dim, ...]]) -> None:
    for name, shape in shapes.items():
        plan.inputs[name] = replace(plan.inputs[name], shape=shape)
        graph.nodes[node_of(plan.inputs[name].tensor)].set(shape=tf.TensorShape(fixed_dims(shape)))


def _types(graph: Graph, wanted: Mapping[str, tuple[Dim, ...]]) -> dict[str, TensorType]:
    try:
        return infer_types(graph)
    except (ValueError, tf.errors.OpError) as error:
        shapes = ", ".join(name + format_shape(shape) for name, shape in wanted.items())
        raise RequestError(
            f"The graph cannot take {shapes}: {gist(error)} `tfgraft inspect` shows the shapes that it expects."
        ) from error
