"""The outline of the intended model."""

import math
from collections.abc import Callable, Iterator

from tfgraft.graph import kinds
from tfgraft.graph.ir import Graph, Node, node_of
from tfgraft.graph.scopes import always_computed
from tfgraft.graph.signature import output_dtypes
from tfgraft.judge.original.intended import value_of
from tfgraft.runtimes.arrays import Array
from tfgraft.runtimes.outline import Outline, Step


def outline_of(graph: Graph, inputs: dict[str, str], compute: Callable[[str], Array | None]) -> Outline:
    """`compute` has TensorFlow give a tensor that comes from variables or from other constants."""
    fetchable = {node.name for node in always_computed(graph)}
    varying = graph.downstream([*map(node_of, inputs.values()), *graph.names_of(kinds.RANDOM)])
    homes = {name: scope for scope in graph.scopes() for name in scope.nodes}

    def constant(tensor: str) -> Array | None:
        name = node_of(tensor)
        origin = homes[name].origin(tensor)
        if origin.op == "Const":
            return value_of(origin)
        if name not in fetchable or name in varying:
            return None
        return compute(tensor)

    return Outline(list(_steps(graph, fetchable)), inputs, constant, weights_in(graph))


def _steps(scope: Graph, fetchable: set[str]) -> Iterator[Step]:
    for node in scope.sorted_nodes():
        outputs = tuple(f"{node.name}:{port}" for port in range(len(output_dtypes(node))))
        is_nested = node.name not in fetchable
        if node.op == "IdentityN":
            for source, result in zip(node.inputs, outputs, strict=True):
                yield Step(node.name, "Identity", (source,), (result,), (), is_nested)
            continue
        is_truncating = node.op == "Cast" and node.attr("SrcT").is_floating and node.attr("DstT").is_integer
        # ONNX's Max and Min are TensorFlow's Maximum and Minimum.
        op = "Truncate" if is_truncating else f"Reduce{node.op}" if node.op in ("Max", "Min") else node.op
        yield Step(node.name, op, tuple(node.inputs), outputs, _numbers(node), is_nested)
        for body in node.bodies.values():
            given = node.inputs[len(node.inputs) - len(body.args) :]
            for source, argument in zip(given, body.args, strict=False):
                yield Step(node.name, "Identity", (source,), (argument,), (), True)
            yield from _steps(body, set())


def _numbers(node: Node) -> tuple[float, ...]:
    if node.op == "Bucketize":
        return tuple(node.attr("boundaries"))
    if node.op == "FakeQuantWithMinMaxArgs":
        return node.attr("min"), node.attr("max")
    if node.op in kinds.CASES:
        return tuple(range(len(node.bodies)))
    return (0, 6) if node.op == "Relu6" else ()


def weights_in(graph: Graph) -> int:
    return sum(map(_elements, graph.walk()))


def _elements(node: Node) -> int:
    if node.op in kinds.VARIABLES:
        return math.prod(size or 1 for size in node.attr("shape") or ())
    if node.value is not None:
        return node.value.size
    return math.prod(x.size for x in node.attrs["value"].tensor.tensor_shape.dim) if node.op == "Const" else 0
