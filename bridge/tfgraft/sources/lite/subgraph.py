"""Walks a subgraph's operators, and gives each tensor of the file a node.

That node holds what the interpreter's tensor does, which may be integers. An operator on such tensors gets them
dequantised, and its result is quantised again.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tfgraft.errors import CannotTranslateError, LimitError, UnsupportedError
from tfgraft.graph import kinds
from tfgraft.graph.effects import LITE_PREFIX
from tfgraft.graph.ir import Graph, Node, identity, node_of, port_of
from tfgraft.request import limits
from tfgraft.runtimes.dtypes import DType
from tfgraft.runtimes.lite import indices, names_of, op_name
from tfgraft.sources.lite import tensors
from tfgraft.sources.lite.scope import Scope
from tfgraft.sources.lite.tensors import Grid
from tfgraft.sources.source import Source

# `rule(operator, *inputs)` returns the output, or a list of them. A missing input is None.
Rule = Callable[..., Any]

# These take and give tensors as they are stored.
_STORED = kinds.named(
    """WHILE IF CALL_ONCE STABLEHLO_COMPOSITE VAR_HANDLE READ_VARIABLE ASSIGN_VARIABLE DENSIFY CAST BITCAST SHAPE RANK
    GATHER GATHER_ND EMBEDDING_LOOKUP FILL ZEROS_LIKE DYNAMIC_UPDATE_SLICE"""
)
# These kernels pick among their input's integers, whatever grid the file gives their output.
_KEEP_GRID = kinds.named(
    """RESHAPE SQUEEZE EXPAND_DIMS TRANSPOSE SLICE STRIDED_SLICE TILE UNPACK MAX_POOL_2D AVERAGE_POOL_2D
    RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR SPACE_TO_DEPTH DEPTH_TO_SPACE BATCH_TO_SPACE_ND REVERSE_V2 TOPK_V2"""
)
_BOUNDS = {"RELU": (0, np.inf), "RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1)}


@dataclass
class LiteModel:
    """What all the subgraphs of a file share while it is read."""

    stored: Any
    content: bytes
    source: Source
    rules: dict[str, Rule]
    # The signature's subgraph, and those that run once to fill variables and tables.
    main: int
    once: list[int]
    # The node of each table, and of each variable that calls change.
    handles: dict[str, str] = field(default_factory=dict)


class Subgraph:
    def __init__(self, model: LiteModel, number: int, scope: Scope, depth: int = 0) -> None:
        if depth > limits.MAX_NESTING:
            raise LimitError(
                f"Subgraph {number} calls itself or is nested past the limit of {limits.MAX_NESTING} levels. "
                "Export the model without the recursion."
            )
        self.model, self.number, self.scope, self.depth = model, number, scope, depth
        self.stored = model.stored.subgraphs[number]
        self.tensors: dict[int, str] = {}
        # The last node that read or changed a variable, which the next one waits for.
        self.last_effect: list[str] = []

    def name(self, index: int) -> str:
        """A new node's name for the tensor."""
        stored = tensors.stored_name(self.stored.tensors[index])
        name = self.scope.fresh(tensors.node_name(stored) or f"tensor_{index}")
        self.model.source.names[str(self.number), str(index)] = name
        return name

    def tensor(self, index: int) -> str:
        if index not in self.tensors:
            stored = self.stored.tensors[index]
            value, shape = (
                tensors.value_of(stored, self.model.stored, self.model.content),
                indices(stored.shape),
            )
            if value is None and not stored.isVariable and 0 not in shape:
                raise ValueError(f"tensor {tensors.stored_name(stored)} is read before it has a value")
            if value is None:
                grid = tensors.grid_of(stored)
                value = np.broadcast_to(
                    np.asarray(grid.zero if grid else 0, tensors.dtype_of(stored).numpy), shape
                )
            self.tensors[index] = self.scope.graph.const(self.name(index), value)
        return self.tensors[index]

    def run(self, inputs: Sequence[str]) -> list[str]:
        self.tensors |= zip(indices(self.stored.inputs), inputs, strict=True)
        for stored in self.stored.operators or ():
            Operator(self, stored).lower()
        return list(map(self.tensor, indices(self.stored.outputs)))

    def inner(self, number: int, scope: Scope) -> "Subgraph":
        return Subgraph(self.model, number, scope, self.depth + 1)

    def body(self, number: int, inputs: Sequence[str]) -> Graph:
        scope = Scope(self.scope.taken, self.scope, self.scope.prefix)
        scope.graph.results = self.inner(number, scope).run(
            [scope.argument(self.scope.dtype(x)) for x in inputs]
        )
        return scope.graph


class Operator:
    """What a rule gets. Calling it adds a TensorFlow node."""

    def __init__(self, subgraph: Subgraph, stored: Any) -> None:
        self.subgraph, self.scope, self.stored = subgraph, subgraph.scope, stored
        self.kind, self.options = op_name(subgraph.model.stored, stored), stored.builtinOptions
        self.input_indices, self.output_indices = indices(stored.inputs), indices(stored.outputs)
        self.inputs = [None if x < 0 else subgraph.stored.tensors[x] for x in self.input_indices]
        self.outputs = [subgraph.stored.tensors[x] for x in self.output_indices]
        # It follows the rule's result. A recurrent rule, which applies it within its cell, turns it off.
        self.activation = names_of("ActivationFunctionType")[self.option("fusedActivationFunction")]

    def __call__(self, op: str, *inputs: Any, **attrs: Any) -> str:
        return self.scope.add(op, *inputs, **attrs)

    def option(self, name: str, default: Any = 0) -> Any:
        """A file may leave out the whole table."""
        return getattr(self.options, name, default)

    @property
    def dtype(self) -> DType:
        return tensors.dtype_of(self.outputs[0])

    def shape(self, place: int) -> list[int]:
        """Of an input, as it is at the input sizes that the file stores."""
        return indices(self.inputs[place].shape)  # type: ignore[union-attr]

    def grid(self, place: int) -> Grid | None:
        stored = self.inputs[place] if place < len(self.inputs) else None
        return stored and tensors.grid_of(stored)

    def stored_input(self, place: int) -> str:
        return self.subgraph.tensor(self.input_indices[place])

    def real(self, place: int, integers: str | None = None) -> str:
        """An input as floats. `integers` are some of its elements, to take in its place."""
        tensor, grid = integers or self.stored_input(place), self.grid(place)
        if grid is None:
            return tensor
        is_weight = self.scope.graph.producer(self.stored_input(place)).op == "Const"
        if grid.dtype == DType.uint8 and is_weight and self.kind != "DEQUANTIZE" and self._is_hybrid():
            # The first dynamic-range files stored signed weights under this type.
            tensor = self("Bitcast", tensor, type=DType.int8)
            grid = grid._replace(dtype=DType.int8, zero=np.zeros_like(grid.zero))
        return self.scope.dequantised(tensor, grid)

    def _is_hybrid(self) -> bool:
        reads_floats = any(x and tensors.dtype_of(x) == DType.float32 for x in self.inputs)
        return reads_floats or self.kind == "EMBEDDING_LOOKUP"

    def activated(self, x: str, name: str, scope: Scope | None = None) -> str:
        scope = scope or self.scope
        if name == "SIGN_BIT":
            raise CannotTranslateError("its activation is SIGN_BIT")
        if name == "RELU_N1_TO_1":
            return scope.clip(x, -1, 1)
        return x if name == "NONE" else scope.add(name.capitalize(), x)

    def lower(self) -> None:
        subgraph, scope = self.subgraph, self.scope
        rule = subgraph.model.rules.get("Flex" if self.kind.startswith("Flex") else self.kind)
        # An accelerator's op also reads scratch tensors, which nothing writes.
        given = [x for x in self.input_indices if rule or x in subgraph.tensors]
        stored = [None if x < 0 else subgraph.tensor(x) for x in given]
        names = list(map(subgraph.name, self.output_indices))
        scope.prefix, self._start = next(iter(names), self.kind.lower()), len(scope.graph.nodes)
        try:
            if rule is None:
                raise CannotTranslateError("")
            is_stored = self.kind in _STORED or self.kind.startswith("Flex")
            results = rule(
                self, *(x if is_stored or x is None else self.real(i) for i, x in enumerate(stored))
            )
            results = [results] if isinstance(results, str) else results
            results = results if is_stored else list(map(self._as_stored, results, self.output_indices))
        except CannotTranslateError as error:
            since = f" ({error})" if str(error) else ""
            if not names:
                raise UnsupportedError(
                    f"The operator {self.kind} has no translation{since}. Convert the model that it was made from."
                ) from None
            # Only an operator that the outputs need is refused, and by then the user can be offered cuts.
            op = f"{LITE_PREFIX}{self.kind}{since}"
            name = scope.fresh(f"{scope.prefix}/unsupported")
            scope.graph.add(Node(name, op, list(filter(None, stored))))
            for port, (index, own) in enumerate(zip(self.output_indices, names, strict=True)):
                dtype = tensors.dtype_of(self.outputs[port])
                subgraph.tensors[index] = scope.graph.add(identity(own, f"{name}:{port}", dtype))
            return
        for index, name, result in zip(self.output_indices, names, results[: len(names)], strict=True):
            subgraph.tensors[index] = self._named(result, name, len(results) == 1)

    def _as_stored(self, result: str, index: int) -> str:
        subgraph = self.subgraph
        grid = tensors.grid_of(subgraph.stored.tensors[index])
        if grid is None or not self.scope.dtype(result).is_floating:
            return self.activated(result, self.activation)
        grid = (self.kind in _KEEP_GRID and self.grid(0)) or grid
        if self.kind.startswith("RESIZE"):  # a claim may name it
            subgraph.model.source.names[str(subgraph.number), str(index), "resize"] = node_of(result)
        levels, (low, high) = np.iinfo(grid.dtype.numpy), _BOUNDS.get(self.activation, (np.inf, np.inf))
        ends = (np.array([levels.min + 0.5, levels.max - 0.5]) - grid.zero) * grid.scale
        is_implied = low <= ends[0] and ends[1] <= high  # the grid's own ends clip as much
        return self.scope.quantised(result if is_implied else self.activated(result, self.activation), grid)

    def _named(self, result: str, name: str, is_alone: bool) -> str:
        graph = self.scope.graph
        is_last = len(graph.nodes) > self._start and next(reversed(graph.nodes)) == node_of(result)
        if not (is_alone and is_last) or port_of(result) or node_of(result) in self.subgraph.last_effect:
            return graph.add(identity(name, result, self.scope.dtype(result)))
        node = graph.nodes.pop(node_of(result))
        node.name = name
        return graph.add(node)
