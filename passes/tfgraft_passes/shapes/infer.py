"""One forward walk that gives every tensor a type and a shape, and small ones a value."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
import onnx
import onnx_graphsurgeon as gs
from onnx import helper

from tfgraft_passes.evaluate import evaluate
from tfgraft_passes.graphs import scopes, subgraphs, walk
from tfgraft_passes.op_kinds import BROADCASTING, SAME_TYPE
from tfgraft_passes.protos import (
    attributes_key,
    lone_node_proto,
    opset_imports,
    tensor_proto,
    type_proto,
)
from tfgraft_passes.records import PassError
from tfgraft_passes.shapes.dims import Dims, ShapeError, is_made_up
from tfgraft_passes.shapes.refine import REFINERS, Site, broadcast
from tfgraft_passes.shapes.values import SMALL, is_partial, is_small, partial_values
from tfgraft_passes.tensors import (
    Array,
    Dim,
    DType,
    Shape,
    dtype_of,
    is_sequence,
    is_standard,
    is_static,
    operand,
)


class Type(NamedTuple):
    dtype: DType | None = None
    shape: Shape | None = None
    sequence: bool = False


def type_of(tensor: gs.Tensor) -> Type:
    shape = None if tensor.shape is None else tuple(tensor.shape)
    return Type(dtype_of(tensor), shape, is_sequence(tensor))


class Inference:
    """Writes `dtype` and `shape` on the tensors of a tidy graph.

    While it is in use every dimension has a number or a name; `finish` removes the names
    that it made up. Shapes declared in the graph only fill in what cannot be inferred.
    """

    def __init__(self, graph: gs.Graph, strict: bool = False) -> None:
        self.dims = Dims()
        self._graph = graph
        self._opsets = opset_imports(graph)
        self._values: dict[int, Array] = {}
        self._onnx_results: dict[Hashable, list[Type]] = {}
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
        value: Array = tensor.values
        return value if value.size <= SMALL and value.dtype.kind in "biuf" else None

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
        tensor.shape = shape and [
            self.dims.named((id(tensor), axis)) if dim is None else dim for axis, dim in enumerate(shape)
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
        for tensor, result in zip(node.outputs, self._types(node, values), strict=True):
            self.assign(tensor, result)
        if is_standard(node) and all(map(is_small, node.outputs)):
            self._track_values(node, values)

    def _types(self, node: gs.Node, values: list[Array | None]) -> list[Type]:
        if not is_standard(node):
            return self._ask_onnx(node, values)
        if node.op in SAME_TYPE or node.op == "Identity":
            return [type_of(node.inputs[0])]
        if node.op == "LayerNormalization" and len(node.outputs) == 1:
            return [type_of(node.inputs[0])]
        if node.op == "Constant" and "value" in node.attrs:
            return [type_of(node.attrs["value"])]
        first, *rest = self._ask_onnx(node, values)
        if node.op in BROADCASTING:
            return [first._replace(shape=broadcast([t.shape for t in node.inputs], self.dims))]
        if node.op in REFINERS:
            try:
                shape = REFINERS[node.op](Site(node, values, first.shape, self.dims))
            except (ValueError, IndexError) as error:
                raise ShapeError("its arguments do not match the rank of its input") from error
            first = first._replace(shape=shape)
        return [first, *rest]

    def _ask_onnx(self, node: gs.Node, values: list[Array | None]) -> list[Type]:
        """ONNX's own inference for one node. Networks repeat themselves, hence the cache."""
        unknown = [Type()] * len(node.outputs)
        given = {i: t for i, t in enumerate(node.inputs) if operand(node, i) is not None}
        data = {
            i: value
            for i, value in enumerate(values)
            if value is not None and not is_partial(value) and node.op not in BROADCASTING
        }
        types = tuple((i, type_of(tensor)) for i, tensor in given.items())
        if any(found.dtype is None for _, found in types):
            return unknown
        key = (
            (node.op, node.domain, attributes_key(node), types),
            tuple(bool(tensor.name) for tensor in node.outputs),
            tuple((i, value.tobytes()) for i, value in data.items()),
        )
        if key not in self._onnx_results:
            domain = "" if is_standard(node) else node.domain
            version = next(entry.version for entry in self._opsets if entry.domain == domain)
            try:
                found = onnx.shape_inference.infer_node_outputs(
                    onnx.defs.get_schema(node.op, version, domain),
                    lone_node_proto(node),
                    {f"i{i}": type_proto(tensor) for i, tensor in given.items()},
                    {f"i{i}": tensor_proto("", value) for i, value in data.items()},
                    opset_imports=self._opsets,
                )
            except (onnx.defs.SchemaError, onnx.checker.ValidationError):
                return unknown  # not a matter of shapes; whoever loads the model reports it
            except onnx.shape_inference.InferenceError as error:
                raise ShapeError(str(error).rpartition("Error] ")[2].strip()) from error
            self._onnx_results[key] = [_parse(found.get(f"o{i}")) for i in range(len(unknown))]
        return self._onnx_results[key]

    def _track_values(self, node: gs.Node, values: list[Array | None]) -> None:
        needed = [value for i, value in enumerate(values) if operand(node, i) is not None]
        if node.op != "Shape" and all(v is not None and not is_partial(v) for v in needed):
            results = evaluate(node, values, self._graph.opset)
            results = [r for r in results or () if r.dtype.kind in "biuf"]
        else:
            results = partial_values(node, values, self.dims) if node.inputs else None
        if results and len(results) == len(node.outputs):
            for tensor, result in zip(node.outputs, results, strict=True):
                if is_partial(result) and is_static(list(result.flat)):
                    result = result.astype(np.int64).astype(tensor.dtype)
                self._values[id(tensor)] = result

    def _body(self, body: gs.Graph, inputs: Sequence[Type]) -> list[Type]:
        for tensor, given in zip(body.inputs, inputs, strict=True):
            self.assign(tensor, given)
        for node in body.nodes:
            self.update(node)
        return [type_of(tensor) for tensor in body.outputs]

    def _control_flow(self, node: gs.Node) -> list[Type]:
        if node.op == "If":
            yes, no = (self._body(node.attrs[key], []) for key in ("then_branch", "else_branch"))
            return list(map(_common, yes, no))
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
            relaxed = list(map(_common, carried, results))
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


def _common(first: Type, second: Type) -> Type:
    """What holds for a tensor that may be either."""
    shape = None
    if first.shape is not None and second.shape is not None and len(first.shape) == len(second.shape):
        shape = tuple(a if a == b else None for a, b in zip(first.shape, second.shape, strict=True))
    return (second if first.dtype is None else first)._replace(shape=shape)


def _parse(proto: onnx.TypeProto | None) -> Type:
    if proto is None:
        return Type()
    if proto.HasField("sequence_type"):
        return Type(_parse(proto.sequence_type.elem_type).dtype, None, sequence=True)
    tensor = proto.tensor_type
    if not tensor.elem_type:
        return Type()
    dims = [d.dim_value if d.HasField("dim_value") else d.dim_param or None for d in tensor.shape.dim]
    dtype = np.dtype(helper.tensor_dtype_to_np_dtype(tensor.elem_type))
    return Type(dtype, dims if tensor.HasField("shape") else None)
