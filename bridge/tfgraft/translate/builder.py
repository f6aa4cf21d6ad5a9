"""Adds ONNX nodes on behalf of one TensorFlow node at a time."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike

from tfgraft.errors import CannotTranslateError
from tfgraft.graph.ir import Node
from tfgraft.translate.composite import Complex
from tfgraft.translate.exact.table import without_kernel
from tfgraft.translate.folding import infer_and_fold
from tfgraft.translate.inference import Type
from tfgraft.translate.kernels import data_inputs, working_type
from tfgraft.translate.tensor import Array, Dim, Op, Operand, Scope, Shape, Tensor
from tfgraft_passes.shapes.node import NodeInference


@cache
def _first_opset(kind: str) -> int:
    for opset in range(1, onnx.defs.onnx_opset_version() + 1):
        if onnx.defs.has(kind, opset):
            return opset
    raise CannotTranslateError(f"ONNX has no op {kind}")


class Builder:
    """What a handler gets: the TensorFlow node, and the means to add ONNX nodes."""

    def __init__(self, opset: int) -> None:
        self.opset = opset
        self.extensions = False
        """Whether ops of onnxruntime-extensions may be used."""
        self.scope = Scope()
        self.node = Node("", "NoOp", [], {})
        self.prefix = ""
        """What the names of new nodes and tensors start with."""
        self.result_types: list[Type] = []
        """The types that TensorFlow gives the node's outputs."""
        self.main: Op | None = None
        """The ONNX node that gets the TensorFlow node's name, if not the last one."""
        self.attrs_read: dict[str, set[str]] = defaultdict(set)
        """For each node, the attributes that its handler took account of."""
        self._inference = NodeInference([onnx.helper.make_opsetid("", opset)])
        self._used: Counter[str] = Counter()

    def attr(self, name: str, default: Any = None) -> Any:
        """The node's attribute; `default` if its op type has none of this name."""
        self.attrs_read[self.node.name].add(name)
        return self.node.attr(name, default)

    def ignore(self, *names: str) -> None:
        """Say that these attributes have no effect on this node."""
        self.attrs_read[self.node.name].update(names)

    def require_opset(self, opset: int) -> None:
        if self.opset < opset:
            raise CannotTranslateError(f"it needs --opset {opset} or higher", opset)

    def fresh_name(self, hint: str) -> str:
        self._used[self.prefix] += 1
        return f"{self.prefix}__{hint}{self._used[self.prefix]}"

    def is_unnamed(self, x: Tensor) -> bool:
        """Whether `x` was made for the current node, and stands for no TensorFlow tensor yet."""
        return x.maker == self.prefix and x.origin_name == ""

    def variable(self, dtype: DTypeLike, shape: Shape) -> Tensor:
        return Tensor(self, self.fresh_name("in"), np.dtype(dtype), shape)

    def constant(self, value: Any, dtype: DTypeLike | None = None) -> Tensor:
        array = np.asarray(value, dtype)
        return Tensor(self, self.fresh_name("const"), array.dtype, array.shape, array)

    def literal(self, value: Array) -> Tensor | Complex:
        """A constant of any of TensorFlow's types."""
        if value.dtype.kind == "c":
            return Complex(self.constant(value.real), self.constant(value.imag))
        return self.constant(value, object if value.dtype.kind in "SU" else None)

    def tensor(self, x: Operand, dtype: DTypeLike) -> Tensor:
        """Python numbers become constants of `dtype`, and lists int64 vectors."""
        if isinstance(x, Tensor):
            return x
        if isinstance(x, np.ndarray | np.generic):
            return self.constant(x)
        return self.constant(x, np.int64 if isinstance(x, Sequence) else dtype)

    def op(self, kind: str, *inputs: Operand | None, **attrs: Any) -> Tensor:
        """Add an ONNX node with one output."""
        return self.ops(kind, 1, *inputs, **attrs)[0]

    def ops(self, kind: str, count: int, *inputs: Operand | None, **attrs: Any) -> list[Tensor]:
        """Add an ONNX node with `count` outputs, in a type that onnxruntime can run."""
        while inputs and inputs[-1] is None:
            inputs = inputs[:-1]
        data = data_inputs(kind, len(inputs))
        typed = (inputs[i] for i in data)
        dtype = next((x.dtype for x in typed if isinstance(x, Tensor)), np.dtype("f4"))
        tensors = [None if x is None else self.tensor(x, dtype) for x in inputs]
        working = working_type(kind, dtype)
        if working is None:
            return without_kernel(kind, dtype, tensors, attrs)
        if working == dtype:
            return self._add(kind, tensors, attrs, count)
        tensors = [x.cast(working) if x and i in data else x for i, x in enumerate(tensors)]
        first, *rest = self._add(kind, tensors, attrs, count)
        keeps_type = first.dtype == working and kind not in ("ArgMax", "ArgMin", "NonZero")
        return [first.cast(dtype) if keeps_type else first, *rest]

    def _add(self, kind: str, inputs: list[Tensor | None], attrs: dict[str, Any], count: int) -> list[Tensor]:
        self.require_opset(_first_opset(kind))
        outputs = self.raw(kind, inputs, [Type(np.dtype("f4"), None)] * count, attrs)
        if (value := infer_and_fold(self.scope.ops[-1], self._inference)) is None:
            return outputs
        self.scope.ops.pop()
        return [self.constant(value, outputs[0].dtype)]

    def raw(
        self,
        kind: str,
        inputs: Sequence[Tensor | None],
        types: Sequence[Type],
        attrs: dict[str, Any],
        domain: str = "",
    ) -> list[Tensor]:
        """Add a node as it is, with the output types given."""
        op = Op(kind, self.fresh_name(kind), list(inputs), attrs, domain, origin=self.node.name)
        op.outputs = [
            Tensor(self, f"{op.name}_{port}", *found, producer=op) for port, found in enumerate(types)
        ]
        self.scope.ops.append(op)
        return op.outputs

    def principal(self, result: Tensor) -> Tensor:
        """Name the node that computes `result` after the TensorFlow node."""
        op = result.producer
        if op is not None and op.op == "Cast" and op.inputs[0] is not None:
            op = op.inputs[0].producer
        self.main = op
        return result

    def vector(self, items: Tensor | Sequence[Dim]) -> Tensor:
        """Numbers, scalars and vectors joined into one int64 vector."""
        if isinstance(items, Tensor):
            return items.long()
        values = [x.value if isinstance(x, Tensor) else x for x in items]
        if not any(value is None for value in values):
            return self.constant([n for x in values for n in np.ravel(np.asarray(x))], np.int64)
        parts = [self.tensor(x, np.int64).long() for x in items]
        return self.concat([x.unsqueeze(0) if x.shape == () else x.flat() for x in parts])

    def concat(self, parts: Sequence[Tensor], axis: int = 0) -> Tensor:
        return parts[0] if len(parts) == 1 else self.op("Concat", *parts, axis=axis)

    def stack(self, parts: Sequence[Tensor], axis: int = 0) -> Tensor:
        return self.concat([x.unsqueeze(axis) for x in parts], axis)

    def full(self, shape: Tensor | Sequence[Dim], value: Any, dtype: DTypeLike) -> Tensor:
        return self.constant(value, dtype).expand(shape)

    def range(self, stop: Dim) -> Tensor:
        """0, 1, ... below `stop`, as int64."""
        return self.op("Range", np.int64(0), self.tensor(stop, np.int64).long(), np.int64(1))

    @contextmanager
    def subgraph(self, scope: Scope | None = None) -> Iterator[Scope]:
        """Nodes added in this block go into a subgraph: a new one, unless it is given."""
        outer, self.scope = self.scope, scope or Scope()
        try:
            yield self.scope
        finally:
            self.scope = outer

    def close(self, scope: Scope, outputs: Sequence[Tensor]) -> None:
        """Give a subgraph outputs of its own: runtimes reject inputs and outer tensors there."""
        with self.subgraph(scope):
            scope.outputs = list(map(self.copy, outputs))

    def copy(self, x: Tensor) -> Tensor:
        """An Identity node, even of a constant."""
        return self.raw("Identity", [x], [Type(x.dtype, x.shape)], {})[0]

    def repeat(
        self,
        count: Dim,
        state: Sequence[Tensor],
        step: Callable[..., Sequence[Tensor]],
        until_stable: bool = False,
    ) -> list[Tensor]:
        """A Loop that runs `state = step(i, *state)`; the shapes must stay as they are.

        Any further results of `step` are returned stacked, after the final state. `until_stable` ends the loop
        once a step leaves the first tensor as it was.
        """
        types = [Type(x.dtype, x.shape) for x in state]
        with self.subgraph() as body:
            index, running = self.variable(np.int64, ()), self.variable(bool, ())
            carried = [self.variable(*kind) for kind in types]
            body.inputs = [index, running, *carried]
            results = list(step(index, *carried))
            results[: len(state)] = [y.hint(x.shape) for x, y in zip(state, results, strict=False)]
            goes_on = (
                (~results[0].equals(carried[0])).long().reduce("Sum") > 0
                if until_stable
                else self.constant(True)
            )
        self.close(body, [goes_on, *results])
        types += [Type(y.dtype, None if y.shape is None else (None, *y.shape)) for y in results[len(state) :]]
        inputs = [self.tensor(count, np.int64).long(), self.constant(True), *state]
        return self.raw("Loop", inputs, types, {"body": body})
