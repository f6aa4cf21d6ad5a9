"""Turns the builder's nodes into a graphsurgeon graph, leaving out what no output needs."""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from tfgraft.translate.tensor import Op, Scope, Tensor
from tfgraft_passes.origins import helper

ML_DOMAIN = "ai.onnx.ml"
OPAQUE_DOMAIN = "tensorflow"


def to_graphsurgeon(scope: Scope, opset: int) -> gs.Graph:
    drop_unused(scope)
    return _Emitter(opset).graph(scope, "tfgraft")


class _Emitter:
    def __init__(self, opset: int) -> None:
        self.opset = opset
        self._tensors: dict[Tensor, gs.Tensor] = {}

    def graph(self, scope: Scope, name: str) -> gs.Graph:
        nodes = []
        for op in scope.ops:
            attrs = {k: self._attr(v, f"{op.name}__{k}") for k, v in op.attrs.items()}
            inputs, outputs = map(self._tensor, op.inputs), map(self._tensor, op.outputs)
            node = gs.Node(op.op, op.name, attrs, list(inputs), list(outputs), op.domain or None)
            nodes.append(helper(node, op.origin))
        inputs, outputs = map(self._tensor, scope.inputs), map(self._tensor, scope.outputs)
        return gs.Graph(nodes, list(inputs), list(outputs), name=name, opset=self.opset)

    def _attr(self, value: Any, name: str) -> Any:
        if isinstance(value, np.dtype):
            return onnx.helper.np_dtype_to_tensor_dtype(value)
        if isinstance(value, onnx.TensorProto):
            return gs.Constant(name, onnx.numpy_helper.to_array(value))
        return self.graph(value, name) if isinstance(value, Scope) else value

    def _tensor(self, x: Tensor | None) -> gs.Tensor:
        if x is None:
            return gs.Variable.empty()
        if x not in self._tensors:
            if x.value is None:
                shape = None if x.shape is None else list(x.shape)
                self._tensors[x] = helper(gs.Variable(x.name, x.dtype, shape), x.origin_name)
            else:
                self._tensors[x] = gs.Constant(x.name, x.value)
        return self._tensors[x]


_Item = TypeVar("_Item")


def drop_unused(scope: Scope) -> None:
    live: set[Tensor | None] = set(scope.outputs)
    _mark(scope, live)
    _sweep(scope, live)


def _bodies(op: Op) -> list[Scope]:
    return [value for value in op.attrs.values() if isinstance(value, Scope)]


def _mark(scope: Scope, live: set[Tensor | None]) -> None:
    for op in reversed(scope.ops):
        if live.isdisjoint(op.outputs):
            continue
        if op.op == "Loop":
            _mark_loop(op, live)
            continue
        live.update(op.inputs)
        for body in _bodies(op):
            pairs = zip(op.outputs, body.outputs, strict=True)
            live.update(inner for outer, inner in pairs if op.op != "If" or outer in live)
            _mark(body, live)


def _mark_loop(op: Op, live: set[Tensor | None]) -> None:
    [body] = _bodies(op)
    live.update([*op.inputs[:2], body.outputs[0]])
    size = 0
    while size != len(live):  # a variable lives if a live one is computed from it
        size = len(live)
        live.update(y for y, final in zip(body.outputs[1:], op.outputs, strict=True) if final in live)
        _mark(body, live)
        for start, current, final in zip(op.inputs[2:], body.inputs[2:], op.outputs, strict=False):
            if current in live or final in live:
                live.update([start, final])


def _sweep(scope: Scope, live: set[Tensor | None]) -> None:
    scope.ops = [op for op in scope.ops if not live.isdisjoint(op.outputs)]
    for op in scope.ops:
        keep = [y in live for y in op.outputs]
        for body in _bodies(op):
            if op.op == "Loop":
                op.inputs, body.inputs = _kept(op.inputs, keep), _kept(body.inputs, keep)
            if op.op in ("If", "Loop"):
                body.outputs = [y for y in body.outputs if y in live]
                op.outputs = [y for y in op.outputs if y in live]
            _sweep(body, live)


def _kept(inputs: Sequence[_Item], keep: list[bool]) -> list[_Item]:
    """A Loop's inputs: the count, the condition and the live variables."""
    return [x for x, is_kept in zip(inputs, [True, True, *keep], strict=False) if is_kept]
