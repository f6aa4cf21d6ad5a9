"""Turns the builder's nodes into a graphsurgeon graph, leaving out what nothing uses."""

from typing import Any

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from tfgraft.translate.liveness import drop_unused
from tfgraft.translate.tensor import Scope, Tensor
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
