"""One forward walk that gives every tensor a type and a shape, and small ones a value."""

from collections.abc import Sequence

import numpy as np
import onnx_graphsurgeon as gs

from tfgraft_passes.evaluate import evaluate
from tfgraft_passes.graphs import scopes, subgraphs, walk
from tfgraft_passes.protos import opset_imports
from tfgraft_passes.records import PassError
from tfgraft_passes.shapes.dims import ShapeError, is_made_up
from tfgraft_passes.shapes.node import NodeInference, Type, common, type_of
from tfgraft_passes.shapes.values import is_partial, is_small, partial_values, tracked
from tfgraft_passes.tensors import Array, Dim, Shape, is_sequence, is_standard, operand


class Inference(NodeInference):
    """Writes `dtype` and `shape` on the tensors of a tidy graph.

    While it is in use every dimension has a number or a name; `finish` removes the names
    that it made up. Shapes declared in the graph only fill in what cannot be inferred.
    """

    def __init__(self, graph: gs.Graph, strict: bool = False) -> None:
        super().__init__(opset_imports(graph))
        self._graph = graph
        self._values: dict[int, Array] = {}
        self._declared: dict[int, Shape] = {}
        self._alive: dict[int, gs.Tensor] = {}  # so that no id is used twice
        for tensor in self._variables():
            if tensor.shape is not None:
                self._declared[id(tensor)] = [_size(dim) for dim in tensor.shape]
        for tensor in graph.inputs:
            shape = tensor.shape and [d if isinstance(d, str) and d else _size(d) for d in tensor.shape]
            self.assign(tensor, type_of(tensor)._replace(shape=shape))
        for node in graph.nodes:
            try:
                self._infer(node)
            except ShapeError as error:
                if strict:
                    given = [[_public(d) for d in t.shape] for t in node.inputs if t.shape]
                    raise PassError(
                        f"node {node.name!r} ({node.op}) cannot take inputs of shape "
                        f"{', '.join(map(str, given))}: {error}"
                    ) from error
                self._give_up(node)

    def _variables(self) -> list[gs.Tensor]:
        inputs = [tensor for scope in scopes(self._graph) for tensor in scope.inputs]
        return inputs + [tensor for node in walk(self._graph) for tensor in node.outputs]

    def finish(self) -> None:
        for tensor in self._variables():
            if tensor.shape is not None:
                tensor.shape = [_public(dim) for dim in tensor.shape]

    def value(self, tensor: gs.Tensor) -> Array | None:
        """A small tensor's value; an object array where only part of it is known."""
        if not isinstance(tensor, gs.Constant):
            return self._values.get(id(tensor))
        return tracked(tensor.values)

    def update(self, node: gs.Node) -> None:
        """Infer one node. Its shapes stay open if it cannot run: it may never be reached."""
        try:
            self._infer(node)
        except ShapeError:
            self._give_up(node)

    def assign(self, tensor: gs.Tensor, found: Type) -> None:
        self._alive[id(tensor)] = tensor
        self._values.pop(id(tensor), None)
        if found.dtype is not None:
            tensor.dtype = found.dtype
            tensor.type = "sequence_type" if found.sequence else "tensor_type"
        shape = None if is_sequence(tensor) else _fill(found.shape, self._declared.get(id(tensor)))
        named = self.dims.named
        tensor.shape = shape and [
            named((id(tensor), i)) if dim is None else dim for i, dim in enumerate(shape)
        ]

    def _give_up(self, node: gs.Node) -> None:
        for tensor in node.outputs:
            self.assign(tensor, Type())

    def _infer(self, node: gs.Node) -> None:
        if node.attrs and subgraphs(node):
            found = self._control_flow(node)
            for tensor, result in zip(node.outputs, found, strict=True):
                self.assign(tensor, result)
            return
        values = [self.value(tensor) for tensor in node.inputs]
        for tensor, result in zip(node.outputs, self.types(node, values), strict=True):
            self.assign(tensor, result)
        if is_standard(node) and all(map(is_small, node.outputs)):
            self._track_values(node, values)

    def _track_values(self, node: gs.Node, values: list[Array | None]) -> None:
        needed = [value for i, value in enumerate(values) if operand(node, i) is not None]
        if node.op != "Shape" and all(v is not None and not is_partial(v) for v in needed):
            results = evaluate(node, values, self._graph.opset)
            results = [r for r in results or () if r.dtype.kind in "biuf"]
        else:
            results = partial_values(node, values, self.dims) if node.inputs else None
        if results and len(results) == len(node.outputs):
            self._values.update(zip(map(id, node.outputs), results, strict=True))

    def _body(self, body: gs.Graph, inputs: Sequence[Type]) -> list[Type]:
        for tensor, given in zip(body.inputs, inputs, strict=True):
            self.assign(tensor, given)
        for node in body.nodes:
            self.update(node)
        return [type_of(tensor) for tensor in body.outputs]

    def _control_flow(self, node: gs.Node) -> list[Type]:
        if node.op == "If":
            yes, no = (self._body(node.attrs[key], []) for key in ("then_branch", "else_branch"))
            return list(map(common, yes, no))
        if node.op == "Loop":
            return self._loop(node)
        for body in subgraphs(node):
            self._body(body, [Type()] * len(body.inputs))
        return [Type()] * len(node.outputs)

    def _loop(self, node: gs.Node) -> list[Type]:
        """Assume that the carried values keep their shapes, and relax until that holds."""
        body = node.attrs["body"]
        counters = [Type(np.dtype(np.int64), ()), Type(np.dtype(bool), ())]
        carried = [type_of(tensor) for tensor in node.inputs[2:]]
        while True:
            results = self._body(body, counters + carried)[1:]
            relaxed = list(map(common, carried, results))
            if [found.shape for found in relaxed] == [found.shape for found in carried]:
                break
            carried = relaxed
        # A name made up inside the body holds for one iteration only.
        stacked = [
            Type(dtype, None if shape is None else [None, *map(_public, shape)])
            for dtype, shape, _ in results[len(carried) :]
        ]
        return (relaxed + stacked)[: len(node.outputs)]


def _size(dim: Dim) -> int | None:
    return None if dim is None or isinstance(dim, str) or dim < 0 else int(dim)


def _public(dim: Dim) -> Dim:
    return None if is_made_up(dim) else dim


def _fill(found: Shape | None, declared: Shape | None) -> list[Dim] | None:
    """Fill the gaps of an inferred shape from the declared one, unless they disagree."""
    if found is None or declared is None or len(found) != len(declared):
        shape = declared if found is None else found
        return None if shape is None else list(shape)
    pairs = list(zip(found, declared, strict=True))
    if any(isinstance(a, int) and b is not None and a != b for a, b in pairs):
        return list(found)
    return [b if b is not None and (a is None or is_made_up(a)) else a for a, b in pairs]
