"""Has TensorFlow compute what depends on no input, where translation needs the value."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from tfgraft.graph import kinds
from tfgraft.graph.effects import is_unsafe
from tfgraft.graph.ir import Graph, Node, node_of
from tfgraft.graph.run import open_session
from tfgraft.graph.signature import input_dtypes, output_dtypes
from tfgraft.runtimes.dtypes import DType
from tfgraft.runtimes.tensorflow import RunError, op_def
from tfgraft.translate.composite import Complex
from tfgraft.translate.inference import Type
from tfgraft.translate.tensor import Array, Tensor
from tfgraft_passes.shapes.values import SMALL

_MOST_ELEMENTS = 1 << 26  # in one result: a few bytes of a model can ask for any number
_SHAPE_TYPES = ("int32", "int64", "bool")


def value_of(x: Any) -> Array | None:
    if isinstance(x, Complex) and x.real.value is not None and x.imag.value is not None:
        return x.real.value + 1j * x.imag.value
    return x.value if isinstance(x, Tensor) else None


def may_decide_a_shape(x: Any) -> bool:
    """Whether a later op could gain by the value of `x`, which is not known yet."""
    is_open = isinstance(x, Tensor) and x.value is None and x.dtype.name in _SHAPE_TYPES
    return is_open and _least_size(x.shape) <= SMALL


def _least_size(shape: Sequence[int | None] | None) -> int:
    return math.prod(n or 1 for n in shape or ())


def _is_pure(node: Node) -> bool:
    if node.bodies or is_unsafe(node) or op_def(node.op).is_stateful:
        return False
    has_handle = not {DType.resource, DType.variant}.isdisjoint(output_dtypes(node))
    return not has_handle and node.op not in kinds.RANDOM and node.op not in kinds.PLACEHOLDERS


class Constants:
    """The nodes whose results are the same on every run. `values` is the driver's, by tensor."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self._values = values
        self._nodes: dict[str, Node] = {}

    def __contains__(self, tensor: str) -> bool:
        return node_of(tensor) in self._nodes or value_of(self._values.get(tensor)) is not None

    def note(self, node: Node, types: Sequence[Type]) -> None:
        """Call for each node in running order. A body's node may be constant on one call and not on the next."""
        self._nodes.pop(node.name, None)
        is_fed = not types or not all(tensor in self for tensor in node.inputs)
        if not is_fed and _is_pure(node) and all(_least_size(x.shape) <= _MOST_ELEMENTS for x in types):
            self._nodes[node.name] = node

    def compute(self, tensors: Sequence[str]) -> list[Array] | None:
        """None if TensorFlow has no CPU kernel, or rejects the values, as it may in a branch that never runs."""
        graph, pending = Graph(), list(map(node_of, tensors))
        while pending:
            node = self._nodes[pending.pop()]
            if node.name in graph.nodes:
                continue
            graph.add(copy := Node(node.name, node.op, [*node.inputs], node.attrs))
            for index, (tensor, dtype) in enumerate(zip(node.inputs, input_dtypes(node), strict=True)):
                if (value := value_of(self._values[tensor])) is None:
                    pending.append(node_of(tensor))
                else:
                    copy.inputs[index] = graph.const(f"{node.name}/known_input_{index}", value, dtype)
        try:
            with open_session(graph) as session:
                return session.run(tensors)
        except RunError:
            return None
