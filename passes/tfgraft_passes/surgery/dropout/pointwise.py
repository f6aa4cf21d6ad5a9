"""Reads a graph one element at a time: which tensors are scalars, noise or data, and what they compute."""

from collections.abc import Callable, Mapping
from enum import Enum
from typing import Any

import numpy as np
import onnx_graphsurgeon as gs

from tfgraft_passes.evaluate import ELEMENTWISE, compute
from tfgraft_passes.graphs import walk
from tfgraft_passes.op_kinds import RESHAPES
from tfgraft_passes.surgery.dropout.laws import normal_quantiles
from tfgraft_passes.tensors import Array, as_dtype, is_standard

SOURCES = {"RandomUniform", "RandomUniformLike", "RandomNormal", "RandomNormalLike", "Bernoulli"}
# These rearrange their first input, so they leave the law of its elements as it is.
MOVES = RESHAPES | {"Expand", "Tile", "Transpose", "Slice", "Split", "Gather"}
LAYERS = {"MatMul", "Gemm", "Conv", "ConvTranspose", "Einsum"}
LINEAR = {"Add", "Sub", "Mul", "Div", "Neg", "Sum", "Where", "Identity", "Cast"}
# What goes through a periodic function is an angle or a position, and no noise on the data.
READABLE = {*SOURCES, *MOVES, *ELEMENTWISE, "Identity"} - {"Sin", "Cos", "Mod"}
_MAX_DEPTH = 48


class Role(Enum):
    SCALAR = "the same in every element: a constant, or a scalar input"
    NOISE = "one random op, and scalars"
    DATA = "anything else"


class NotPointwiseError(Exception):
    """The tensor depends on data other than that given."""


def producer(tensor: gs.Tensor) -> gs.Node | None:
    return tensor.inputs[0] if tensor.inputs else None


def operands(node: gs.Node) -> list[gs.Tensor]:
    """The inputs whose values, and not only whose shapes, reach the output."""
    if node.op in MOVES or node.op == "Bernoulli":
        return list(node.inputs[:1])
    if node.op in SOURCES or node.op in ("Shape", "Size", "ConstantOfShape"):
        return []
    return [tensor for tensor in node.inputs if tensor.name or isinstance(tensor, gs.Constant)]


def ancestors(tensor: gs.Tensor, passes: Callable[[gs.Node], bool]) -> list[gs.Tensor]:
    """The tensor and those that its values come from, through the nodes that pass."""
    found, stack = dict[int, gs.Tensor](), [tensor]
    while stack:
        if id(tensor := stack.pop()) not in found:
            found[id(tensor)], node = tensor, producer(tensor)
            stack += operands(node) if node is not None and passes(node) else []
    return list(found.values())


def uniform_value(tensor: gs.Tensor) -> float | None:
    """The number in every element of a constant."""
    node = producer(tensor)
    if node is not None and node.op in ("Constant", "ConstantOfShape"):
        if "value" not in node.attrs:
            return node.attrs.get("value_float", 0.0 if node.op == "ConstantOfShape" else None)  # type: ignore[no-any-return]
        tensor = node.attrs["value"]
    if not isinstance(tensor, gs.Constant) or tensor.values.dtype.kind in "OSU" or not tensor.values.size:
        return None
    values = tensor.values
    first = values.flat[0]
    return float(first) if first == values.flat[-1] and np.all(values == first) else None


def _holds_scalars(tensor: gs.Tensor) -> bool:
    """A scalar, or a vector that is only ever read one element at a time, such as a rate for each layer."""
    if tensor.shape is None or len(tensor.shape) > 1:
        return False
    picks = [output for node in tensor.outputs for output in node.outputs]
    is_picked = all(node.op in MOVES for node in tensor.outputs) and all(map(_is_single, picks))
    return _is_single(tensor) or (bool(picks) and is_picked)


def _is_single(tensor: gs.Tensor) -> bool:
    return tensor.shape is not None and all(dim == 1 for dim in tensor.shape)


class Pointwise:
    def __init__(self, graph: gs.Graph) -> None:
        self.parameters = {id(tensor): tensor for tensor in graph.inputs if _holds_scalars(tensor)}
        self._roles = dict.fromkeys(self.parameters, Role.SCALAR)
        self._sources: dict[int, gs.Node] = {}
        for node in walk(graph):
            self._classify(node)

    def role(self, tensor: gs.Tensor) -> Role:
        if id(tensor) not in self._roles:
            self._roles[id(tensor)] = Role.DATA if uniform_value(tensor) is None else Role.SCALAR
        return self._roles[id(tensor)]

    def source(self, tensor: gs.Tensor) -> gs.Node | None:
        """The random op behind a tensor of noise."""
        return self._sources.get(id(tensor))

    def _classify(self, node: gs.Node) -> None:
        if not is_standard(node) or node.op not in READABLE:
            return
        reads = operands(node)
        sources = {id(found): found for tensor in reads if (found := self.source(tensor))}
        if node.op in SOURCES:
            sources[id(node)] = node
        if len(sources) > 1 or any(self.role(tensor) is Role.DATA for tensor in reads):
            return
        for output in node.outputs:
            self._roles[id(output)] = Role.NOISE if sources else Role.SCALAR
            self._sources.update((id(output), source) for source in sources.values())

    def evaluate(
        self, tensor: gs.Tensor, given: Mapping[int, Any], quantiles: Array, depth: int = 0
    ) -> Array:
        """One element of `tensor`, in float64, with each random op at the `quantiles` of its law."""
        if id(tensor) in given:
            return np.asarray(given[id(tensor)], np.float64)
        if (value := uniform_value(tensor)) is not None:
            return np.asarray(value)
        node = producer(tensor)
        if node is None or depth > _MAX_DEPTH or node.op not in READABLE:
            raise NotPointwiseError
        if self.role(tensor) is Role.DATA and node.op not in LINEAR:
            raise NotPointwiseError
        values = [self.evaluate(other, given, quantiles, depth + 1) for other in operands(node)]
        if node.op in SOURCES:
            return draw(node, quantiles, values)
        if node.op in MOVES or node.op == "Identity":
            return values[0]
        if node.op == "Cast" and as_dtype(node.attrs["to"]).kind not in "iub":
            return values[0]
        if (results := compute(node, values)) is None:
            raise NotPointwiseError
        return results[0].astype(np.float64)

    def region(self, tensor: gs.Tensor, ends: list[gs.Tensor]) -> tuple[list[gs.Node], list[gs.Tensor]]:
        """The nodes that compute `tensor` from `ends`, and the scalar inputs that they read."""
        nodes: dict[int, gs.Node] = {}
        parameters: dict[int, gs.Tensor] = {}
        stack = [tensor]
        while stack:
            tensor = stack.pop()
            node = producer(tensor)
            if any(tensor is end for end in ends):
                continue
            if id(tensor) in self.parameters:
                parameters[id(tensor)] = tensor
            elif node is not None and id(node) not in nodes and node.op in READABLE:
                nodes[id(node)] = node
                if self.role(tensor) is not Role.DATA or (node.op in LINEAR and len(nodes) <= _MAX_DEPTH):
                    stack += operands(node)
        return list(nodes.values()), list(parameters.values())


def draw(node: gs.Node, quantiles: Array, values: list[Array]) -> Array:
    attrs = node.attrs
    if node.op == "Bernoulli":
        return np.asarray(quantiles < values[0], np.float64)
    if node.op.startswith("RandomUniform"):
        low, high = attrs.get("low", 0.0), attrs.get("high", 1.0)
        return np.asarray(low + (high - low) * quantiles)
    return np.asarray(attrs.get("mean", 0.0) + attrs.get("scale", 1.0) * normal_quantiles(quantiles))
