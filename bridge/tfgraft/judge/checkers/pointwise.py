"""Lets TensorFlow evaluate a region of the original graph on a grid of values for one element."""

from collections.abc import Container, Mapping
from functools import cache
from statistics import NormalDist

import numpy as np

from tfgraft.graph import kinds
from tfgraft.graph.ir import Node, constant, make_node, node_of
from tfgraft.graph.scopes import Scopes
from tfgraft.graph.signature import dtype_of
from tfgraft.judge.original.intended import value_of
from tfgraft.runtimes.arrays import Array
from tfgraft.runtimes.dtypes import DType

_MOVES = kinds.RESHAPERS | {"Tile", "BroadcastTo", "Transpose", "Slice", "StridedSlice", "Unpack", "SplitV"}
_MAX_DEPTH = 64
# So many that a keep probability which is off by 0.0001 shows.
QUANTILES = ((np.arange(2**14) + 0.5) / 2**14).reshape(-1, 1)


@cache
def _normals() -> Array:
    return np.asarray(np.vectorize(NormalDist().inv_cdf)(QUANTILES))


class NotPointwiseError(Exception):
    """The region reads something other than the given tensors, scalars and noise."""


class Region:
    """Copies the ops between `given` tensors and a result into the top-level graph, to run on grids.

    Evenly spread quantiles stand in for each random op. What is stored or
    computed elsewhere lies along a last axis of its own.
    """

    def __init__(
        self,
        scopes: Scopes,
        data: set[str],
        given: Mapping[str, Array],
        ops: Container[str] = kinds.ELEMENTWISE,
    ) -> None:
        if unknown := [tensor for tensor in given if tensor not in scopes]:
            raise NotPointwiseError(f"{unknown[0]}, which the graph does not have")
        self._scopes, self._graph, self._data, self._ops = scopes, scopes.top, data, ops
        self._given = {scopes.root(tensor): value for tensor, value in given.items()}
        self._copies: dict[str, tuple[str, bool]] = {}
        # For each given tensor's root, the name under which the region first reads it.
        self.local_names: dict[str, str] = {}
        self.noise: list[Node] = []

    def copy(self, tensor: str) -> str:
        return self._copy(tensor, 0)[0]

    def _add(self, node: Node) -> str:
        node.name = f"region/{len(self._graph.nodes)}"
        return self._graph.add(node)

    def _copy(self, tensor: str, depth: int) -> tuple[str, bool]:
        """The copy's tensor, and whether it depends on a given one."""
        root = self._scopes.root(tensor)
        if root in self._given:
            self.local_names.setdefault(root, tensor)
        if root not in self._copies:
            if depth > _MAX_DEPTH:
                raise NotPointwiseError(node_of(root))
            self._copies[root] = self._make(root, depth + 1)
        return self._copies[root]

    def _make(self, tensor: str, depth: int) -> tuple[str, bool]:
        node = self._scopes.producer(tensor)
        is_handle = node.op == "VarHandleOp"
        dtype = node.attr("dtype") if is_handle else dtype_of(self._scopes.home(tensor), tensor)
        if tensor in self._given:
            return self._add(constant("", self._given[tensor], dtype)), True
        if node.op in kinds.UNIFORM_NOISE | kinds.NORMAL_NOISE:
            self.noise.append(node)
            grid = QUANTILES if node.op in kinds.UNIFORM_NOISE else _normals()
            return self._add(constant("", grid, dtype)), False
        if node.op in kinds.INTEGER_NOISE:
            self.noise.append(node)
            low, high = (value_of(self._scopes.producer(self._scopes.root(x))) for x in node.inputs[-2:])
            if low is None or high is None:
                raise NotPointwiseError(node.name)
            return self._add(constant("", np.floor(low + (high - low) * QUANTILES), dtype)), False
        if (value := value_of(node)) is not None:
            flat = value.reshape(-1)
            return self._add(constant("", flat[:1] if np.all(flat == flat[:1]) else flat, dtype)), False
        if node.op in ("OnesLike", "ZerosLike"):
            return self._add(constant("", node.op == "OnesLike", dtype)), False
        if node.op in ("Fill", "Split") or node.op in _MOVES:
            copy, is_given = self._copy(node.inputs[node.op in ("Fill", "Split")], depth)
            if is_given and node.op not in kinds.RESHAPERS:
                raise NotPointwiseError(node.name)
            return copy, is_given
        if node.op == "BiasAdd" and node.op in self._ops:
            node = make_node("", "AddV2", *node.inputs, T=dtype)
        if node.op in kinds.ASSIGNMENTS:
            return self.new_value(node, depth)
        if node.op in self._ops:
            copies = [self._copy(other, depth) for other in node.inputs]
            op = "SelectV2" if node.op == "Select" else node.op
            inputs, are_given = zip(*copies, strict=True)
            return self._add(Node("", op, list(inputs), node.attrs)), any(are_given)
        return self._stored(node, tensor), False

    def new_value(self, update: Node, depth: int = 0) -> tuple[str, bool]:
        value, is_given = self._copy(update.inputs[1], depth)
        if op := kinds.ASSIGNMENTS[update.op]:
            old, _ = self._copy(update.inputs[0], depth)
            value = self._add(make_node("", op, old, value, T=dtype_of(self._graph, value)))
        return value, is_given

    def _stored(self, node: Node, tensor: str) -> str:
        """A variable, or a size or rate computed elsewhere, which the run itself supplies."""
        if node.name not in self._graph.nodes or node.name in self._data:
            raise NotPointwiseError(node.name)
        if node.op == "VarHandleOp":
            tensor = self._add(make_node("", "ReadVariableOp", tensor, dtype=node.attr("dtype")))
        flat = self._add(constant("", [-1], DType.int32))
        return self._add(make_node("", "Reshape", tensor, flat, T=dtype_of(self._graph, tensor)))
