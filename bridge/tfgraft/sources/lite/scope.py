"""Adds TensorFlow nodes on behalf of one Lite operator at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tfgraft.graph.ir import Graph, Node, node_of, placeholder
from tfgraft.graph.signature import dtype_of, output_dtypes
from tfgraft.request import limits
from tfgraft.runtimes.dtypes import DType
from tfgraft.runtimes.tensorflow import op_def
from tfgraft.sources.lite.tensors import Grid

_QUANTISED = {DType.int8: DType.qint8, DType.uint8: DType.quint8}


@dataclass
class Scope:
    """A graph being built. A body gets an argument for each tensor that it reads from the `outer` scope."""

    # How often each name has been asked for, in the whole model.
    taken: dict[str, int]
    outer: "Scope | None" = None
    prefix: str = ""
    graph: Graph = field(default_factory=Graph)
    captured: dict[str, str] = field(default_factory=dict)

    def fresh(self, wanted: str) -> str:
        name = wanted
        while name in self.taken:
            self.taken[wanted] += 1
            name = f"{wanted}_{self.taken[wanted]}"
        self.taken[name] = 0
        limits.check_nodes(len(self.taken))
        return name

    def dtype(self, tensor: str) -> DType:
        return dtype_of(self.graph, self._local(tensor))

    def _local(self, tensor: str) -> str:
        if node_of(tensor) not in self.graph.nodes and tensor not in self.captured:
            assert self.outer is not None
            self.captured[tensor] = self.argument(self.outer.dtype(tensor))
        return self.captured.get(tensor, tensor)

    def argument(self, dtype: DType) -> str:
        self.graph.args.append(self.graph.add(placeholder(self.fresh(f"{self.prefix}/arg"), dtype, None)))
        return self.graph.args[-1]

    def constant(self, value: Any, dtype: DType | None = None) -> str:
        return self.graph.const(self.fresh(f"{self.prefix}/const"), value, dtype)

    def add(self, op: str, *inputs: Any, **attrs: Any) -> str:
        """Types and counts follow from the inputs. A number among them takes the others' type, or else int32."""
        args = list(op_def(op).input_arg)
        if listed := next((arg for arg in args if arg.number_attr or arg.type_list_attr), None):
            place, count = args.index(listed), len(inputs) - len(args) + 1
            args[place : place + 1] = [listed] * count
            if listed.number_attr:
                attrs[listed.number_attr] = count
            else:
                attrs[listed.type_list_attr] = list(map(self.dtype, inputs[place : place + count]))
        pairs = list(zip(args, inputs, strict=True))
        attrs = {
            arg.type_attr: self.dtype(x) for arg, x in pairs if arg.type_attr and isinstance(x, str)
        } | attrs
        node = Node(self.fresh(f"{self.prefix}/{op}"), op)
        for arg, x in pairs:
            dtype = attrs.setdefault(arg.type_attr, DType.int32) if arg.type_attr else arg.type
            node.inputs.append(self._local(x) if isinstance(x, str) else self.constant(x, DType(dtype)))
        return self.graph.add(node.set(**attrs))

    def outputs(self, first: str) -> list[str]:
        node = self.graph.producer(first)
        return [f"{node.name}:{port}" for port in range(len(output_dtypes(node)))]

    def control(self, op: str, inputs: Sequence[str], bodies: dict[str, Graph], **attrs: Any) -> list[str]:
        first = self.add(op, *inputs, **attrs)
        self.graph.producer(first).bodies = bodies
        return self.outputs(first)

    def loop(self, count: str, state: Sequence[str], step: Callable[..., Sequence[str]]) -> list[str]:
        """Runs `state = step(body, turn, *state)` for each turn below `count`."""
        body, test = (Scope(self.taken, self, self.prefix) for _ in range(2))
        inputs = [self.constant(0, DType.int32), count, *state]
        turn, stop, *carried = (body.argument(self.dtype(x)) for x in inputs)
        results = [body.add("AddV2", turn, 1), stop, *step(body, turn, *carried)]
        body.graph.results = [*results, *body.captured.values()]
        inputs += body.captured
        test.graph.results = [test.add("Less", *[test.argument(self.dtype(x)) for x in inputs][:2])]
        return self.control("While", inputs, {"cond": test.graph, "body": body.graph})[2 : len(results)]

    def quantised(self, real: str, grid: Grid) -> str:
        kind = _QUANTISED.get(grid.dtype, DType.qint32)
        integers = self.add("UniformQuantize", real, grid.scale, grid.zero, Tout=kind, **_attributes(grid))
        integers = self.add("Bitcast", integers, type=DType.of(kind.numpy))
        return self.cast(integers, grid.dtype)

    def dequantised(self, integers: str, grid: Grid) -> str:
        if grid.dtype == DType.int64:  # the bias of a layer with 16-bit activations
            return self.add("Mul", self.cast(integers, DType.float32), grid.scale)
        kind = _QUANTISED.get(grid.dtype, DType.qint32)
        marked = self.add("Bitcast", self.cast(integers, DType.of(kind.numpy)), type=kind)
        return self.add(
            "UniformDequantize", marked, grid.scale, grid.zero, Tout=DType.float32, **_attributes(grid)
        )

    def cast(self, tensor: str, dtype: DType) -> str:
        return tensor if self.dtype(tensor) == dtype else self.add("Cast", tensor, DstT=dtype)

    def clip(self, tensor: str, low: float, high: float) -> str:
        return self.add("Minimum", self.add("Maximum", tensor, low), high)


def _attributes(grid: Grid) -> dict[str, int]:
    levels = np.iinfo(grid.dtype.numpy)
    return {
        "quantization_axis": grid.axis,
        "quantization_min_val": levels.min,
        "quantization_max_val": levels.max,
    }
