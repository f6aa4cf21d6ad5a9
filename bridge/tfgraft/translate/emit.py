"""Turns the builder's nodes into a graphsurgeon graph, leaving out what nothing uses."""

from typing import Any

import onnx
import onnx_graphsurgeon as gs

from tfgraft.translate.inference import ML_DOMAIN, ML_OPSET, onnx_attrs
from tfgraft.translate.liveness import drop_unused
from tfgraft.translate.tensor import Scope, Tensor

OPAQUE_DOMAIN = "tensorflow"


def to_graphsurgeon(scope: Scope, opset: int) -> gs.Graph:
    drop_unused(scope)
    emitter = _Emitter(opset)
    graph = emitter.graph(scope, "tfgraft")
    imports = [onnx.helper.make_opsetid("", opset)]
    if ML_DOMAIN in emitter.domains:
        imports.append(onnx.helper.make_opsetid(ML_DOMAIN, ML_OPSET))
    graph.ir_version = onnx.helper.find_min_ir_version_for(imports)
    if OPAQUE_DOMAIN in emitter.domains:
        imports.append(onnx.helper.make_opsetid(OPAQUE_DOMAIN, 1))
    graph.import_domains = imports
    return graph


class _Emitter:
    def __init__(self, opset: int) -> None:
        self.opset = opset
        self.domains: set[str] = set()
        self._tensors: dict[Tensor, gs.Tensor] = {}

    def graph(self, scope: Scope, name: str) -> gs.Graph:
        nodes = []
        for op in scope.ops:
            self.domains.add(op.domain)
            attrs = {k: self._attr(v, f"{op.name}__{k}") for k, v in onnx_attrs(op.attrs).items()}
            inputs, outputs = map(self._tensor, op.inputs), map(self._tensor, op.outputs)
            nodes.append(gs.Node(op.kind, op.name, attrs, list(inputs), list(outputs), op.domain or None))
        inputs, outputs = map(self._tensor, scope.inputs), map(self._tensor, scope.outputs)
        return gs.Graph(nodes, list(inputs), list(outputs), name=name, opset=self.opset)

    def _attr(self, value: Any, name: str) -> Any:
        if isinstance(value, onnx.TensorProto):
            return gs.Constant(name, onnx.numpy_helper.to_array(value))
        return self.graph(value, name) if isinstance(value, Scope) else value

    def _tensor(self, x: Tensor | None) -> gs.Tensor:
        if x is None:
            return gs.Variable.empty()
        if x not in self._tensors:
            if x.value is None:
                shape = None if x.shape is None else list(x.shape)
                self._tensors[x] = gs.Variable(x.name, x.dtype, shape)
            else:
                self._tensors[x] = gs.Constant(x.name, x.value)
        return self._tensors[x]
