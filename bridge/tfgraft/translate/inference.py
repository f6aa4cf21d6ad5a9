"""Output types of single nodes, by ONNX's rules and by TensorFlow's."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
import tensorflow as tf
from tensorflow.python.ops.array_ops import placeholder

from tfgraft.graph.attrs import op_def
from tfgraft.graph.ir import Node
from tfgraft.translate.folding import SHORT, entries
from tfgraft.translate.tensor import CannotTranslateError, Shape, Tensor

ML_DOMAIN = "ai.onnx.ml"
ML_OPSET = 2
_WRONG_FOR_OPEN_SIZES = ("MatrixDiag", "ExtractVolumePatches")
"""TensorFlow's shape functions for these ops."""


class Type(NamedTuple):
    dtype: np.dtype[Any]
    shape: Shape


def numpy_type(dtype: tf.DType) -> np.dtype[Any]:
    """Strings and handles are objects; quantised types are their plain integers."""
    dtype = dtype.base_dtype
    if dtype.is_quantized:
        return np.dtype(str(dtype.name).removeprefix("q"))
    return np.dtype(dtype.as_numpy_dtype if dtype.is_numpy_compatible else object)


def static_shape(spelt: Any) -> Shape:
    shape = tf.TensorShape(spelt)
    return None if shape.rank is None else tuple(shape.as_list())


def common_shape(first: Shape, second: Shape) -> Shape:
    """What holds for a tensor that has either shape."""
    if first is None or second is None or len(first) != len(second):
        return None
    return tuple(m if m == n else None for m, n in zip(first, second, strict=True))


def onnx_attrs(attrs: dict[str, Any]) -> dict[str, Any]:
    """Attributes with numpy dtypes spelt as ONNX's numbers."""
    to_number = onnx.helper.np_dtype_to_tensor_dtype
    return {k: int(to_number(v)) if isinstance(v, np.dtype) else v for k, v in attrs.items()}


def _is_short(x: Tensor) -> bool:
    """Whether `x` is a constant that could decide a shape."""
    return x.value is not None and x.value.size <= SHORT and x.dtype.kind == "i"


def _key(x: Any) -> Hashable:
    if not isinstance(x, Tensor):
        return None
    known = x.value if _is_short(x) else x.partial
    return x.dtype, x.shape, None if known is None else tuple(known.flat)


class OnnxTypes:
    """ONNX's type check and shape inference for one node at a time."""

    def __init__(self, opset: int) -> None:
        self._opset = opset
        self._seen: dict[Hashable, list[Type]] = {}

    def __call__(
        self, kind: str, inputs: Sequence[Tensor | None], attrs: dict[str, Any], count: int
    ) -> list[Type]:
        key = kind, tuple(map(_key, inputs)), repr(attrs), count
        if key not in self._seen:
            self._seen[key] = self._infer(kind, inputs, attrs, count)
        return self._seen[key]

    def _schema(self, kind: str) -> onnx.defs.OpSchema:
        for opset in range(self._opset, onnx.defs.onnx_opset_version() + 1):
            if onnx.defs.has(kind, opset):
                if opset > self._opset:
                    raise CannotTranslateError(f"it needs --opset {opset} or higher")
                return onnx.defs.get_schema(kind, opset)
        raise CannotTranslateError(f"ONNX has no op {kind}")

    def _infer(
        self, kind: str, inputs: Sequence[Tensor | None], attrs: dict[str, Any], count: int
    ) -> list[Type]:
        kind = kind.removesuffix("OrEqual")  # before opset 16 these lack shape inference
        given = {f"in{i}": x for i, x in enumerate(inputs) if x is not None}
        names = [f"in{i}" if x is not None else "" for i, x in enumerate(inputs)]
        outputs = [f"out{i}" for i in range(count)]
        helper = onnx.helper
        types = {
            name: helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in given.items()
        }
        data = {
            name: onnx.numpy_helper.from_array(np.asarray(x.value), name)
            for name, x in given.items()
            if _is_short(x)
        }
        found = onnx.shape_inference.infer_node_outputs(
            self._schema(kind),
            helper.make_node(kind, names, outputs, **onnx_attrs(attrs)),
            types,
            data,
            opset_imports=[helper.make_opsetid("", self._opset)],
        )
        results = [_from_proto(found[name].tensor_type) for name in outputs]
        results[0] = Type(results[0].dtype, _partial_shape(kind, inputs, results[0].shape))
        return results


def _from_proto(proto: onnx.TypeProto.Tensor) -> Type:
    dims = tuple(d.dim_value if d.HasField("dim_value") else None for d in proto.shape.dim)
    dtype = onnx.helper.tensor_dtype_to_np_dtype(proto.elem_type)
    return Type(np.dtype(dtype), dims if proto.HasField("shape") else None)


def _partial_shape(kind: str, inputs: Sequence[Tensor | None], found: Shape) -> Shape:
    """ONNX gives up on shape arguments that are not wholly constant."""
    x, target = (*inputs, None, None)[:2]
    if x is None or target is None or target.value is not None:
        return found
    if kind in ("Pad", "Tile") and found is None and x.shape is not None:
        return (None,) * x.rank
    known = entries(target) if kind in ("Reshape", "Expand") else None
    if known is None:
        return found
    dims = [None if n == -1 else n for n in known]
    if kind == "Reshape":
        return tuple(dims)
    if x.shape is None:
        return None
    own, dims = [1] * (len(dims) - x.rank) + list(x.shape), [1] * (x.rank - len(dims)) + dims
    return tuple(n if m == 1 or (m is None and n != 1) else m for m, n in zip(own, dims, strict=True))


class TensorFlowTypes:
    """TensorFlow's shape functions, run on what translation knows of a node's inputs."""

    def __init__(self) -> None:
        self._graph = tf.Graph()
        self._seen: dict[Hashable, list[Type]] = {}

    def __call__(self, node: Node, inputs: Sequence[Any]) -> list[Type]:
        attrs = {name: value for name, value in node.attrs.items() if not name.startswith("_")}
        spelt = tuple((name, value.SerializeToString()) for name, value in attrs.items())
        shapes = tuple(getattr(x, "shape", None) for x in inputs)
        key = node.op, spelt, shapes, tuple(map(_key, inputs))
        if key not in self._seen:
            self._seen[key] = self._infer(node, attrs, inputs)
        return self._seen[key]

    def _infer(self, node: Node, attrs: dict[str, Any], inputs: Sequence[Any]) -> list[Type]:
        if (signature := op_def(node.op)) is None:
            return []
        dtypes = _argument_types(node, signature.input_arg)
        with self._graph.as_default():
            try:
                feeds = [_stand_in(x, dtype) for x, dtype in zip(inputs, dtypes, strict=True)]
                op = self._graph.create_op(node.op, feeds, attrs=attrs, name=f"n{len(self._seen)}")
            except (ValueError, TypeError, tf.errors.OpError):  # retired, or in a branch that never runs
                outputs = _argument_types(node, signature.output_arg)
                return [Type(numpy_type(dtype), None) for dtype in outputs]
        is_trusted = not node.op.startswith(_WRONG_FOR_OPEN_SIZES)
        return [Type(numpy_type(y.dtype), static_shape(y.shape) if is_trusted else None) for y in op.outputs]


def _argument_types(node: Node, arguments: Any) -> list[tf.DType]:
    dtypes: list[tf.DType] = []
    for argument in arguments:
        if argument.type_list_attr:
            dtypes += node.attr(argument.type_list_attr)
        else:
            dtype = node.attr(argument.type_attr) if argument.type_attr else argument.type
            count = node.attr(argument.number_attr) if argument.number_attr else 1
            dtypes += [tf.as_dtype(dtype)] * count
    return dtypes


def _stand_in(x: Any, dtype: tf.DType) -> Any:
    if isinstance(x, Tensor) and x.dtype == numpy_type(dtype) and not dtype.is_quantized:
        if _is_short(x):
            return tf.constant(x.value, dtype)
        if x.partial is not None and x.partial.ndim:
            unknown = placeholder(dtype, [])
            return tf.stack([unknown if n is None else tf.constant(n, dtype) for n in x.partial])
    return placeholder(dtype, getattr(x, "shape", None))
