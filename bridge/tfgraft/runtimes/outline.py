"""A graph as a plain list of ops, in which TensorFlow's and ONNX's are read alike."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import onnx

from tfgraft.files.onnx_view import Weights
from tfgraft.runtimes.arrays import Array


class Step(NamedTuple):
    """One op. `numbers` are the bounds and thresholds among its attributes.

    A run cannot give the tensors of one that `is_nested` in a loop or a branch.
    """

    name: str
    op: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    numbers: tuple[float, ...] = ()
    is_nested: bool = False


@dataclass
class Outline:
    """Steps in order, and the tensor of each input. `constant` gives a tensor that no input changes, if it can."""

    steps: list[Step] = field(default_factory=list)
    inputs: dict[str, str] = field(default_factory=dict)
    constant: Callable[[str], Array | None] = lambda _: None
    weights: int = 0


def onnx_outline(graph: onnx.GraphProto, folder: Path) -> Outline:
    """`folder` holds any external data."""
    stored: dict[str, onnx.TensorProto] = {}

    def steps(scope: onnx.GraphProto) -> Iterator[Step]:
        stored.update({tensor.name: tensor for tensor in scope.initializer})
        for node in scope.node:
            if node.op_type == "Constant" and node.attribute[0].name == "value":
                stored[node.output[0]] = node.attribute[0].t
            numbers = tuple(x.f for x in node.attribute if x.name in ("min", "max"))
            name = node.name or node.output[0]
            yield Step(name, node.op_type, tuple(node.input), tuple(node.output), numbers, scope is not graph)
            for attribute in node.attribute:
                yield from steps(attribute.g) if attribute.HasField("g") else ()

    def constant(name: str) -> Array | None:
        return Weights(folder)(stored[name]) if name in stored else None

    found = list(steps(graph))
    inputs = {x.name: x.name for x in graph.input if x.name not in stored}
    return Outline(found, inputs, constant, sum(math.prod(x.dims) for x in stored.values()))
