"""The types, shapes and small values of one node's outputs. Translation and the passes both use this."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnx_graphsurgeon as gs
from onnx import helper

from tfgraft_passes.op_kinds import BROADCASTING, SAME_TYPE
from tfgraft_passes.protos import attributes_key, lone_node_proto, tensor_proto, type_proto
from tfgraft_passes.shapes.dims import Dims, ShapeError
from tfgraft_passes.shapes.refine import REFINERS, Site, broadcast
from tfgraft_passes.shapes.values import is_partial
from tfgraft_passes.tensors import Array, DType, Shape, dtype_of, is_sequence, is_standard, operand


class Type(NamedTuple):
    dtype: DType | None = None
    shape: Shape | None = None
    sequence: bool = False


def type_of(tensor: gs.Tensor) -> Type:
    shape = None if tensor.shape is None else tuple(tensor.shape)
    return Type(dtype_of(tensor), shape, is_sequence(tensor))


def common(first: Type, second: Type) -> Type:
    """What holds for a tensor that may be either."""
    return (second if first.dtype is None else first)._replace(shape=common_shape(first.shape, second.shape))


def common_shape(first: Sequence[Any] | None, second: Sequence[Any] | None) -> tuple[Any, ...] | None:
    if first is None or second is None or len(first) != len(second):
        return None
    return tuple(a if a == b else None for a, b in zip(first, second, strict=True))


class NodeInference:
    """ONNX's own rules, refined. `values` are those of a node's inputs, where they are small and known."""

    def __init__(self, opsets: list[onnx.OperatorSetIdProto]) -> None:
        self.dims = Dims()
        self._opsets = opsets
        self._onnx_results: dict[Hashable, list[Type]] = {}

    def types(self, node: gs.Node, values: list[Array | None]) -> list[Type]:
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
        needed = [] if node.op in BROADCASTING else values
        data = {i: value for i, value in enumerate(needed) if value is not None and not is_partial(value)}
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
                    # Before opset 16, the comparisons with OrEqual lack shape inference.
                    onnx.defs.get_schema(node.op.removesuffix("OrEqual"), version, domain),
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
