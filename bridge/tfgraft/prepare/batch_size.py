"""Undoes a training batch size that was folded into constants."""

from collections.abc import Sequence

import numpy as np

from tfgraft.graph import kinds
from tfgraft.graph.ir import Graph, Node, constant, identity, make_node, node_of
from tfgraft.graph.run import TensorType
from tfgraft.runtimes.arrays import Array
from tfgraft.runtimes.dtypes import DType
from tfgraft.runtimes.tensorflow import op_def

# Ops that make a tensor of a given shape, and the input that gives it.
_SHAPE_INPUT = dict.fromkeys(("Fill", "Conv2DBackpropInput", "Conv3DBackpropInputV2", *kinds.RANDOM), 0)
_SHAPE_INPUT |= {"BroadcastTo": 1, "Tile": 1}
_READS_A_LIST = kinds.GATHERS | {"ReverseSequence"}
_LONGEST_SHAPE = 4
_KEEPS_ROWS = kinds.FORWARDING | kinds.ELEMENTWISE | kinds.GATHERS


def first_sizes(graph: Graph, data: set[str]) -> list[int]:
    """The first sizes of the constant shapes that the data is given or meets, any of which may be a batch's."""
    found = []
    for node in (node for node in graph.nodes.values() if node.name in data):
        if node.op == "Reshape" or "BackpropInput" in node.op:
            found.append(_first_size(graph, node.inputs[node.op == "Reshape"]))
        elif node.op in ("Concat", "ConcatV2", *kinds.MERGES, *kinds.WHILES, *kinds.ARITHMETIC):
            others = (x for x in node.inputs if node_of(x) not in data)
            # A decoder starts from one token for each sample, which it looks up.
            for other in graph.behind(others, through=_KEEPS_ROWS).values():
                if other.op in _SHAPE_INPUT:
                    found.append(_first_size(graph, other.inputs[_SHAPE_INPUT[other.op]]))
                elif other.value is not None and other.value.ndim and node.op not in kinds.ARITHMETIC:
                    found += [len(other.value)] * (other.value.ndim > 1 or _has_equal_rows(other.value))
    return [size for size in dict.fromkeys(found) if size > 0]


def _has_equal_rows(value: Array) -> bool:
    """A list of floats is more likely a bias."""
    return value.ndim > (value.dtype.kind == "f") and bool(np.all(value == value[:1]))


def _first_size(graph: Graph, shape: str) -> int:
    node = graph.origin(shape)
    while node.op in ("Pack", "ConcatV2", "ExpandDims"):
        node = graph.origin(node.inputs[0])
    return int(node.value.flat[0]) if node.value is not None and node.value.size else 0


class BatchRewriter:
    """`types` are those of the graph at the `baked` size. `wanted` is the new size, or None for any."""

    def __init__(
        self, graph: Graph, types: dict[str, TensorType], inputs: list[str], baked: int, wanted: int | None
    ) -> None:
        self.graph, self.types, self.inputs, self.baked, self.wanted = graph, types, inputs, baked, wanted
        names = [node_of(tensor) for tensor in inputs]
        self.data, self.sized = graph.value_dependents(names), graph.downstream(names)

    def rewrite(self) -> list[str]:
        """Returns the names of the nodes that held the size."""
        changed = []
        for node in list(self.graph.nodes.values()):
            if node.bodies:
                node.attrs.pop("output_shapes", None)
            if self._rewrite(node):
                changed.append(node.name)
        return changed

    def row_by_row(self) -> list[str]:
        """The lists of whole numbers that treat each sample in its own way, such as one batch's lengths."""
        steps = self.graph.nodes_of(kinds.COMPARISONS | {"ReverseSequence"})
        lists = (self.graph.origin(x) for step in steps for x in step.inputs)
        return [
            x.name
            for x in lists
            if x.value is not None and x.value.shape == (self.baked,) and x.value.dtype.kind == "i"
            if not (_has_equal_rows(x.value) or self._counter(x))
        ]

    def _rewrite(self, node: Node) -> bool:
        has_data = bool(node.inputs) and node_of(node.inputs[0]) in self.data
        if node.op == "Reshape" and has_data:
            return self._reshape(node)
        if node.op in ("Slice", "StridedSlice") and has_data:
            return self._slice(node)
        if node.op == "EnsureShape" and has_data:
            self.graph.add(identity(node.name, node.inputs[0], node.attr("T")))
            return True
        if node.op.startswith(("TensorArray", "TensorList")):
            return self._element_shape(node)
        if node.op in ("Gather", "GatherV2", "GatherNd") and has_data:
            return self._row_indices(node)
        if node.op in _SHAPE_INPUT:
            return self._maker(node, _SHAPE_INPUT[node.op])
        return self._repeated_rows(node)

    def _fixed(self, tensor: str) -> list[int] | None:
        """The value of a shape operand that does not follow the inputs."""
        node = self.graph.origin(tensor)
        if node.name in self.sized:
            return None
        if node.op in ("Pack", "ConcatV2"):
            parts = [self._fixed(part) for part in node.inputs[: node.attr("N")]]
            return None if None in parts else [dim for part in parts for dim in part or ()]
        if node.op == "ExpandDims":
            return self._fixed(node.inputs[0])
        if node.op == "StridedSlice" and node.attr("shrink_axis_mask") == 1:
            dims, index = map(self._fixed, node.inputs[:2])
            return [dims[index[0]]] if dims and index and self.types[node.output].shape == () else None
        return None if node.value is None or node.value.dtype.kind != "i" else node.value.reshape(-1).tolist()

    def _constant(self, node: Node, index: int, values: Sequence[int], role: str = "sizes") -> str:
        new = constant(f"{node.name}/{role}", values, self.types[node.inputs[index]].dtype)
        new.controls = [*self.graph.origin(node.inputs[index]).controls]
        return self.graph.add(new)

    def _with_batch(self, node: Node, index: int, dims: list[int], axis: int = 0) -> str:
        """A shape operand in which `dims[axis]`, a multiple of the old size, follows the new one."""
        factor, dtype = dims[axis] // self.baked, self.types[node.inputs[index]].dtype
        if self.wanted is not None:
            return self._constant(node, index, [*dims[:axis], factor * self.wanted, *dims[axis + 1 :]])
        if self.graph.origin(node.inputs[index]).controls:
            # Within a TensorFlow 1 loop the input is out of reach, and a size of 1 broadcasts.
            return self._constant(node, index, [*dims[:axis], factor, *dims[axis + 1 :]])
        name, source = f"{node.name}/batch", self.inputs[0]
        shape = make_node(f"{name}/shape", "Shape", source, T=self.types[source].dtype, out_type=dtype)
        zero = self.graph.const(f"{name}/zero", 0, DType.int32)
        types = {"Tparams": dtype, "Tindices": DType.int32, "Taxis": DType.int32}
        size = self.graph.make(f"{name}/size", "GatherV2", self.graph.add(shape), zero, zero, **types)
        parts = [self.graph.const(f"{name}/{i}", dim, dtype) for i, dim in enumerate(dims)]
        if factor > 1:
            times = self.graph.const(f"{name}/factor", factor, dtype)
            size = self.graph.make(f"{name}/times", "Mul", size, times, T=dtype)
        parts[axis] = size
        return self.graph.make(name, "Pack", *parts, T=dtype, N=len(parts))

    def _reshape(self, node: Node) -> bool:
        target, shape = self._fixed(node.inputs[1]), self.types[node.output].shape
        if not target or shape is None:
            return False
        fitting = [axis for axis, dim in enumerate(shape) if dim and dim % self.baked == 0]
        if not fitting or (target[0] == -1 and shape[0] is None):
            return False
        exact = [axis for axis in fitting if shape[axis] == self.baked and axis < min(2, len(shape) - 1)]
        axis = fitting[0] if target[fitting[0]] == -1 or not exact else exact[0]
        if target[axis] == -1:
            return False
        dims = [-1 if dim is None else dim for dim in shape]
        if -1 in dims:
            node.inputs[1] = self._with_batch(node, 1, dims, axis)
        else:
            node.inputs[1] = self._constant(node, 1, [*dims[:axis], -1, *dims[axis + 1 :]])
        return True

    def _slice(self, node: Node) -> bool:
        shape, begin, end = self.types[node.inputs[0]].shape, *map(self._fixed, node.inputs[1:3])
        if not (shape and begin and end) or (shape[0], begin[0], end[0]) != (self.baked, 0, self.baked):
            return False
        if node.op == "Slice":
            node.inputs[2] = self._constant(node, 2, [-1, *end[1:]])
        elif node.attr("shrink_axis_mask") & 1:
            return False
        else:
            node.set(end_mask=node.attr("end_mask") | 1)
        return True

    def _element_shape(self, node: Node) -> bool:
        """A recurrent layer's lists record the shape of one step, whose first axis is the batch."""
        shape = node.attr("element_shape")
        if shape and shape[0] == self.baked:
            node.set(element_shape=(None, *shape[1:]))
            return True
        names = [arg.name for arg in op_def(node.op).input_arg]
        index = names.index("element_shape") if "element_shape" in names else None
        dims = None if index is None else self._fixed(node.inputs[index])
        if index is None or not dims or dims[0] != self.baked:
            return False
        node.inputs[index] = self._constant(node, index, [-1, *dims[1:]])
        return True

    def _row_indices(self, gather: Node) -> bool:
        """Indices that count through the batch, as in picking each sequence's last step."""
        rows = (self.types[gather.inputs[0]].shape or (None,))[0]
        axis = self._fixed(gather.inputs[2]) if gather.op == "GatherV2" else [0]
        if not rows or rows % self.baked or gather.attr("batch_dims") or axis != [0]:
            return False
        arithmetic = kinds.ARITHMETIC | kinds.RESHAPERS | {"Pack"}
        region = self.graph.behind([gather.inputs[1]], through=arithmetic)
        counters = [(node, found) for node in region.values() if (found := self._counter(node))]
        for node, (start, step) in counters:
            dtype, name = self.types[node.output].dtype, f"{node.name}/rows"
            counts = self.graph.const(f"{name}/counts", [self.baked], DType.int32)
            self.types[counts] = TensorType(DType.int32, (1,))
            steps = make_node(
                f"{name}/steps", "Fill", counts, self.graph.const(f"{name}/step", step, dtype), T=dtype
            )
            steps.inputs[0] = self._with_batch(steps, 0, [self.baked])
            zero = self.graph.const(f"{name}/axis", 0, DType.int32)
            sums = self.graph.make(name, "Cumsum", self.graph.add(steps), zero, T=dtype, exclusive=True)
            self.graph.make(
                node.name, "AddV2", sums, self.graph.const(f"{name}/start", start, dtype), T=dtype
            )
        return bool(counters)

    def _counter(self, node: Node) -> tuple[int, int] | None:
        """The start and step of a fixed, rising sequence with one entry for each sample."""
        if node.op == "Range" and self.types[node.output].shape == (self.baked,):
            start, step = self._fixed(node.inputs[0]), self._fixed(node.inputs[2])
            return (start[0], step[0]) if start and step and self._fixed(node.inputs[1]) else None
        if node.value is None or node.value.shape != (self.baked,) or node.value.dtype.kind != "i":
            return None
        steps = np.unique(np.diff(node.value))
        return (
            (int(node.value[0]), int(steps[0]))
            if self.baked > 2 and len(steps) == 1 and steps[0] > 0
            else None
        )

    def _maker(self, node: Node, index: int) -> bool:
        dims = self._fixed(node.inputs[index])
        is_weight = node.op == "Fill" and self.types[node.output].dtype.is_floating
        if not dims or dims[0] != self.baked or (len(dims) == 1 and is_weight):
            return False
        if node.op == "Tile" and node_of(node.inputs[0]) in self.data:
            return False
        node.inputs[index] = self._with_batch(node, index, dims)
        return True

    def _repeated_rows(self, node: Node) -> bool:
        """A constant with one equal row for each sample, such as an initial state, a first token or a length."""
        changed = False
        is_state = node.op in ("ConcatV2", "Pack") or (node.op == "Enter" and not node.attr("is_constant"))
        for index, tensor in enumerate(node.inputs):
            value = self.graph.origin(tensor).value
            if value is None or value.shape[:1] != (self.baked,) or not _has_equal_rows(value):
                continue
            if value.ndim == 1:
                is_read = index == 1 if node.op in _READS_A_LIST else node.op in kinds.ELEMENTWISE | {"Enter"}
                is_for_rows = is_read and self.baked > _LONGEST_SHAPE
            else:
                is_activation = node.op in kinds.ELEMENTWISE or (node.op == "MatMul" and index == 0)
                is_for_rows = is_state or (is_activation and self.baked > 1)
                is_for_rows &= node.name in self.data or node.op == "Enter"
            if not is_for_rows:
                continue
            name, dtype = f"{node.name}/rows_{index}", self.types[tensor].dtype
            counts = self.graph.const(f"{name}/counts", [self.baked] + [1] * (value.ndim - 1), DType.int32)
            self.types[counts] = TensorType(DType.int32, (value.ndim,))
            tile = make_node(name, "Tile", self.graph.const(f"{name}/row", value[:1], dtype), counts, T=dtype)
            node.inputs[index] = self.graph.add(tile)
            changed = self._maker(tile, 1)
        return changed
