"""Stand-ins in the user's own ONNX file, made on its protobuf without graphsurgeon."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tfgraft.judge.reference import refuted
from tfgraft.plan import Plan
from tfgraft.runtimes.arrays import numpy_dtype
from tfgraft.runtimes.onnxruntime import tensors_read


def _graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for attribute in (x for node in graph.node for x in node.attribute if x.HasField("g")):
        yield from _graphs(attribute.g)


class OnnxEdits:
    """Changes `model` in place, to have the plan's interface."""

    def __init__(self, model: onnx.ModelProto, plan: Plan) -> None:
        self.model, graph = model, model.graph
        scopes = _graphs(onnx.shape_inference.infer_shapes(model).graph)
        typed = (x for scope in scopes for x in (*scope.input, *scope.value_info, *scope.output))
        self._types = {x.name: x.type.tensor_type.elem_type for x in typed}
        self._types |= {x.name: x.data_type for x in graph.initializer}
        self._makers = {
            x: (scope, node) for scope in _graphs(graph) for node in scope.node for x in node.output
        }
        for field in ("input", "output", "value_info"):
            graph.ClearField(field)  # type: ignore[arg-type,unused-ignore]
        for port in plan.ports:
            self._detach(port.name)
            code = helper.np_dtype_to_tensor_dtype(numpy_dtype(port.dtype))
            graph.input.append(helper.make_tensor_value_info(port.name, code, None))
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in plan.outputs)

    def maker(self, tensor: str) -> onnx.NodeProto:
        if tensor not in self._makers:
            raise refuted(tensor, "no node of the file makes that tensor")
        return self._makers[tensor][1]

    def _detach(self, tensor: str) -> None:
        """Leave the name free for a stand-in."""
        if tensor in self._makers:
            outputs = self.maker(tensor).output
            outputs[:] = [f"{name}/stored" if name == tensor else name for name in outputs]
        for stored in (x for x in self.model.graph.initializer if x.name == tensor):
            stored.name = f"{tensor}/stored"

    def _code(self, tensor: str) -> int:
        return self._types.get(tensor) or onnx.TensorProto.FLOAT

    def _constant(self, name: str, value: Any, like: str) -> str:
        dtype = helper.tensor_dtype_to_np_dtype(self._code(like))
        self.model.graph.initializer.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        self.model.ir_version = max(self.model.ir_version, 4)  # before it, each one had to be an input too
        return name

    def pin(self, tensor: str, value: Any) -> None:
        self._detach(tensor)
        self._constant(tensor, value, like=tensor)

    def stand_in(self, output: str, build: Callable[[Callable[..., str]], str]) -> None:
        """`build` makes the tensor anew with `op(name, *inputs, **attrs)`, whose inputs are tensors or numbers."""
        stored, scope = self.maker(output), self._makers[output][0]
        place, nodes = list(scope.node).index(stored) + 1, list[onnx.NodeProto]()

        def op(kind: str, *inputs: Any, **attrs: Any) -> str:
            name = f"{output}/judge_{len(nodes)}"
            tensors = [
                x if isinstance(x, str) else self._constant(f"{name}_{index}", x, like=output)
                for index, x in enumerate(inputs)
            ]
            nodes.append(helper.make_node(kind, tensors, [name], **attrs))
            return name

        nodes.append(helper.make_node("Identity", [build(op)], [output]))
        self._detach(output)
        for node in reversed(nodes):
            scope.node.insert(place, node)

    def weighted_sum(self, output: str, inputs: tuple[str, ...], weights: tuple[float, ...]) -> None:
        terms = list(zip(inputs, weights, strict=True))
        self.stand_in(output, lambda op: op("Sum", *(op("Mul", *term) for term in terms)))

    def hold_at_middle(self, name: str) -> None:
        node = next((node for _, node in self._makers.values() if node.name == name), None)
        if node is None or not node.op_type.startswith("Random"):
            raise refuted(name, "the file has no such random op")
        ends = {"low": 0.0, "high": 1.0} | {x.name: x.f for x in node.attribute if x.name in ("low", "high")}
        middle = dict.fromkeys(ends, sum(ends.values()) / 2)
        self.set_attributes(node.output[0], **({"scale": 0.0} if "Normal" in node.op_type else middle))

    def set_attributes(self, output: str, **values: Any) -> None:
        """A value of None removes the attribute."""
        attributes = self.maker(output).attribute
        for index in reversed([index for index, x in enumerate(attributes) if x.name in values]):
            del attributes[index]
        attributes.extend(helper.make_attribute(key, x) for key, x in values.items() if x is not None)

    def runnable(self, outputs: Iterable[str] = (), fed: Iterable[str] = ()) -> onnx.ModelProto:
        """A copy without the nodes that the outputs do not need, since those may read inputs that are gone.

        It may have other `outputs`, and take the `fed` tensors as further inputs.
        """
        model = onnx.ModelProto.FromString(self.model.SerializeToString())
        if outputs:
            del model.graph.output[:]
            model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
        for tensor in fed:
            model.graph.input.append(helper.make_tensor_value_info(tensor, self._code(tensor), None))
            for node in model.graph.node:
                node.output[:] = [f"{x}/unused" if x == tensor else x for x in node.output]
        needed = {output.name for output in model.graph.output}
        for index in reversed(range(len(nodes := model.graph.node))):
            if needed.isdisjoint(nodes[index].output):
                del nodes[index]
            else:
                needed.update(tensors_read(nodes[index]))
        return model
