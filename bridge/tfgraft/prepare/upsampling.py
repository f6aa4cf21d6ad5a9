"""Finds nearest-neighbour upsampling that was written as repeats, and makes it a resize op."""

from collections.abc import Iterator, Mapping

import numpy as np

from tfgraft.graph.effects import is_unsafe
from tfgraft.graph.ir import Graph, Node, node_of, placeholder
from tfgraft.graph.run import TensorType, infer_types, open_session
from tfgraft.prepare.edits import resize_by
from tfgraft.runtimes.dtypes import DType
from tfgraft.runtimes.tensorflow import RunError
from tfgraft_passes.claims import Upsampling
from tfgraft_passes.records import Edit

_REPEATERS = {"Tile", "BroadcastTo", "ConcatV2", "Pack", "GatherV2"}
_MOVERS = _REPEATERS | {"Reshape", "ExpandDims", "Squeeze", "Transpose", "Identity", "Split", "Unpack"}
_PROBE_SHAPE = (1, 3, 5, 2)


def raise_upsampling(graph: Graph) -> Iterator[Edit]:
    if not any(node.op in _REPEATERS for node in graph.nodes.values()):
        return
    types, absorbed = infer_types(graph), set[str]()
    for node in graph.sorted_nodes()[::-1]:
        if node.name in absorbed or node.op not in ("Reshape", "ConcatV2", "GatherV2"):
            continue
        if not _is_image(types[node.output]):
            continue
        for start, region in _single_sources(graph, node, types)[::-1]:
            if factors := _repeat_factors(graph, start, node.output, types[start]):
                absorbed |= region
                resize_by(graph, start, node.name, factors, "ResizeNearestNeighbor")
                claim = Upsampling(start, factors)
                before = f"repeats, {factors[0]}x{factors[1]}"
                yield Edit("upsampling", node.name, before, "a nearest resize", claim=claim)
                break


def _is_image(found: TensorType) -> bool:
    return bool(found.dtype == DType.float32 and found.shape is not None and len(found.shape) == 4)


def _single_sources(graph: Graph, end: Node, types: Mapping[str, TensorType]) -> list[tuple[str, set[str]]]:
    """The images, nearest first, of which `end` is only a rearrangement with repeats."""
    found, region, front = [], {end.name}, _moved(end)
    order = {name: index for index, name in enumerate(graph.upstream([end.name], through=_MOVERS))}
    while front:
        latest = max(front, key=lambda tensor: (order[node_of(tensor)], tensor))
        repeats = any(graph.nodes[name].op in _REPEATERS for name in region)
        if repeats and len(front) == 1 and _is_image(types[latest]):
            found.append((latest, set(region)))
        node = graph.producer(latest)
        if node.op not in _MOVERS:
            break
        region.add(node.name)
        front = {tensor for tensor in front if node_of(tensor) != node.name} | _moved(node)
    return found


def _moved(node: Node) -> set[str]:
    if node.op in ("ConcatV2", "Pack"):
        return set(node.inputs[: node.attr("N")])
    return {node.inputs[node.op == "Split"]}


def _repeat_factors(graph: Graph, start: str, end: str, found: TensorType) -> tuple[int, int] | None:
    """Let TensorFlow run the region on numbered pixels."""
    shape = [dim or size for dim, size in zip(found.shape or (), _PROBE_SHAPE, strict=True)]
    part = Graph(graph.behind([end], stop=lambda node: node.name == node_of(start))).copy()
    part.add(placeholder(node_of(start), DType.float32, None))
    if any(map(is_unsafe, part.walk())):
        return None
    image = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    try:
        with open_session(part) as session:
            [result] = session.run([end], {start: image})
    except RunError:
        return None
    rows, columns = (new // old for new, old in zip(result.shape[1:3], shape[1:3], strict=True))
    repeated = image.repeat(rows, 1).repeat(columns, 2)
    return (rows, columns) if rows * columns > 1 and np.array_equal(result, repeated) else None
