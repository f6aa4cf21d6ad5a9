"""The nodes that hold a model's weights."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import onnx_graphsurgeon as gs

from tfgraft_passes.graphs import subgraphs, walk
from tfgraft_passes.op_kinds import WEIGHTED
from tfgraft_passes.tensors import Array, is_float32, is_standard, operand, value_of

_FEWEST_ELEMENTS = 256  # a smaller constant is a weight only as the kernel of a layer


def weights_of(node: gs.Node) -> dict[int, gs.Constant]:
    """The node's float32 weights, by their place among its inputs."""
    return {
        index: tensor
        for index, tensor in enumerate(node.inputs)
        if isinstance(tensor, gs.Constant)
        and is_float32(tensor)
        and (tensor.values.size >= _FEWEST_ELEMENTS or (index == 1 and node.op in WEIGHTED))
    }


def matrices_of(node: gs.Node) -> dict[int, gs.Constant]:
    """The weights that are no mere bias or scale."""
    return {
        index: tensor
        for index, tensor in weights_of(node).items()
        if (index == 1 and node.op in WEIGHTED) or sum(size > 1 for size in tensor.shape) > 1
    }


def float_bytes(graph: gs.Graph) -> int:
    """The size of the matrices that are stored in float32."""
    return sum({id(x): x.values.nbytes for node in walk(graph) for x in matrices_of(node).values()}.values())


def quantised_bytes(graph: gs.Graph) -> int:
    """The size of the matrices that are stored in 8 bits."""
    constants = {id(x): x.values for node in walk(graph) for x in node.inputs if isinstance(x, gs.Constant)}
    return sum(x.nbytes for x in constants.values() if x.dtype in (np.int8, np.uint8) and x.ndim > 1)


def with_bodies(node: gs.Node) -> Iterator[gs.Node]:
    yield node
    for body in subgraphs(node):
        yield from walk(body)


def outermost(graph: gs.Graph, is_from_inputs: bool) -> set[str]:
    """The layers that a float input reaches, or that reach an output, with no other layer between."""
    ends = [x for x in graph.inputs if is_float32(x)] if is_from_inputs else graph.outputs
    reached, found = {tensor.name for tensor in ends}, set()
    nodes = list(walk(graph))
    for node in nodes if is_from_inputs else reversed(nodes):
        near, far = (node.inputs, node.outputs) if is_from_inputs else (node.outputs, node.inputs)
        if any(tensor.name in reached for tensor in near):
            if matrices_of(node):
                found.add(node.name)
            elif node.op != "Shape":
                reached.update(tensor.name for tensor in far if tensor.name)
    return found


@dataclass(frozen=True)
class Linear:
    """A convolution or a dense layer: each output channel is a weighted sum of input channels."""

    kernel: Array
    out_axis: int
    groups: int
    # Where the channels are in the tensors that it reads and makes.
    channel_axis: int

    @staticmethod
    def of(node: gs.Node) -> "Linear | None":
        kernel, bias = value_of(operand(node, 1)), operand(node, 2)
        if node.op not in ("Conv", "Gemm", "MatMul") or not is_standard(node) or 1 not in weights_of(node):
            return None
        assert kernel is not None
        if isinstance(bias, gs.Variable) or isinstance(node.inputs[0], gs.Constant) or not kernel.size:
            return None
        if node.op == "Conv":
            return Linear(kernel, 0, node.attrs.get("group", 1), 1)
        is_plain = all(node.attrs.get(key, x) == x for key, x in (("alpha", 1), ("beta", 1), ("transA", 0)))
        if kernel.ndim != 2 or not is_plain:
            return None
        found = Linear(kernel, 0 if node.attrs.get("transB") else 1, 1, -1)
        return found if bias is None or bias.shape[-1:] == (bias.values.size,) == (found.outputs,) else None

    @property
    def outputs(self) -> int:
        return int(self.kernel.shape[self.out_axis])

    @property
    def summed_axes(self) -> tuple[int, ...]:
        return tuple(axis for axis in range(self.kernel.ndim) if axis != self.out_axis)

    @property
    def is_depthwise(self) -> bool:
        return self.groups == self.outputs > 1 and self.kernel.shape[1] == 1

    def spread(self, by_input: Array) -> Array:
        """A number for each input channel, shaped to broadcast against the kernel."""
        by_input = by_input.astype(np.float32)
        if self.out_axis:
            return by_input[:, None]
        rows = by_input.reshape(self.groups, -1, *[1] * (self.kernel.ndim - 2))
        return rows.repeat(self.outputs // self.groups, 0) if self.groups > 1 else rows

    def input_peaks(self) -> Array:
        """The largest weight that each input channel meets."""
        sizes = np.abs(self.kernel)
        if self.out_axis:
            return np.asarray(sizes.max(1))
        by_group = sizes.reshape(self.groups, self.outputs // self.groups, sizes.shape[1], -1)
        return np.asarray(by_group.max((1, 3)).ravel())
