"""Let a graph that takes only one batch size take any, by running it in a loop."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import onnx_graphsurgeon as gs

from tfgraft_passes.claims import BatchSize
from tfgraft_passes.origins import helper
from tfgraft_passes.records import Edit
from tfgraft_passes.shapes.infer import Inference
from tfgraft_passes.surgery.ports import find_port, replace_port
from tfgraft_passes.tensors import ints, inverse, rank_of


@dataclass(frozen=True)
class RepeatBatches:
    """The last batch is filled up with copies of the last row, whose results are dropped.

    An output with no axis for its samples gets a new first one.
    """

    batch: BatchSize
    changes_interface: ClassVar[bool] = True

    def __call__(self, graph: gs.Graph) -> Iterator[Edit]:
        Inference(graph).finish()
        size, model, results = self.batch.size, graph.nodes, list(graph.outputs)
        graph.nodes = []
        index = helper(gs.Variable("batches/index", np.int64, []))
        going = helper(gs.Variable("batches/going", bool, []))
        body = gs.Graph(inputs=[index, going], name="batches", opset=graph.opset)
        outer, inner = _Writer(graph), _Writer(body)

        olds = [find_port(graph.inputs, name, "input") for name in self.batch.inputs]
        news = [replace_port(graph.inputs, old, "batch") for old in olds]
        count = outer("Gather", outer("Shape", news[0]), np.array(0))
        last = outer("Sub", count, np.array(1))
        rows = inner("Min", inner("Add", inner("Mul", index, np.array(size)), np.arange(size)), last)
        for old, new in zip(olds, news, strict=True):
            body.nodes.append(gs.Node("Gather", f"{old.name}/rows", {}, [new, rows], [old]))
        body.nodes += model

        orders = [self._samples_first(tensor) for tensor in results]
        body.outputs = [inner("Identity", going)]
        for tensor, order in zip(results, orders, strict=True):
            body.outputs.append(
                inner("Transpose", tensor, perm=order) if order else inner("Identity", tensor)
            )
        trips = outer("Add", outer("Div", last, np.array(size)), np.array(1))
        stacks = [helper(gs.Variable(f"batches/stack_{i}")) for i in range(len(results))]
        always = helper(gs.Constant("batches/always", np.array(True)))
        graph.nodes.append(gs.Node("Loop", "batches", {"body": body}, [trips, always], stacks))

        for tensor, order, joined in zip(results, orders, stacks, strict=True):
            if self.batch.axes[tensor.name] is not None:
                shape = outer("Shape", joined)
                rest = outer("Slice", shape, ints([2]), ints([np.iinfo(np.int64).max]))
                each = outer("Div", outer("Gather", shape, ints([1])), np.array(size))
                flat = outer("Reshape", joined, outer("Concat", ints([-1]), rest, axis=0))
                joined = outer("Slice", flat, ints([0]), outer("Mul", each, count))
            port = replace_port(graph.outputs, tensor, "batch")
            port.shape = None
            op, attrs = ("Transpose", {"perm": inverse(order)}) if order else ("Identity", {})
            graph.nodes.append(gs.Node(op, f"{port.name}/joined", attrs, [joined], [port]))
        yield from ()

    def _samples_first(self, tensor: gs.Tensor) -> list[int]:
        axis = self.batch.axes[tensor.name]
        return [axis, *(x for x in range(rank_of(tensor) or 0) if x != axis)] if axis else []


@dataclass
class _Writer:
    graph: gs.Graph

    def __call__(self, op: str, *operands: Any, **attrs: Any) -> gs.Variable:
        name = f"{self.graph.name}/batches_{len(self.graph.nodes)}"
        inputs = [
            helper(gs.Constant(f"{name}/{i}", x.astype(np.int64))) if isinstance(x, np.ndarray) else x
            for i, x in enumerate(operands)
        ]
        result: gs.Variable = helper(gs.Variable(name))
        self.graph.nodes.append(gs.Node(op, name, attrs, inputs, [result]))
        return result
