"""Small questions about tensors and nodes."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx
import onnx_graphsurgeon as gs

Array = npt.NDArray[Any]
DType = np.dtype[Any]
Dim = int | str | None
Shape = Sequence[Dim]

_RANDOM = ("Random", "Bernoulli", "Multinomial", "Dropout")


def as_dtype(spelt: Any) -> DType:
    """Graphsurgeon holds a NumPy type, a dtype or an ONNX code; this is always a dtype."""
    found: DType = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(spelt) if isinstance(spelt, int) else spelt)
    return np.dtype(object) if found.kind in "SU" else found


def dtype_of(tensor: gs.Tensor) -> DType | None:
    dtype = tensor.dtype
    return None if dtype is None or (isinstance(dtype, int) and not dtype) else as_dtype(dtype)


def is_float(tensor: gs.Tensor) -> bool:
    dtype = dtype_of(tensor)
    return dtype is not None and dtype.kind == "f"


def is_float32(tensor: gs.Tensor) -> bool:
    return dtype_of(tensor) == np.float32


def is_sequence(tensor: gs.Tensor) -> bool:
    return getattr(tensor, "type", None) == "sequence_type"


def is_standard(node: gs.Node) -> bool:
    return not node.domain or node.domain == "ai.onnx"


def is_random(node: gs.Node) -> bool:
    return bool(node.op.startswith(_RANDOM))


def is_static(shape: Shape | None) -> bool:
    return shape is not None and all(isinstance(dim, int) for dim in shape)


def same_dims(first: Shape | None, second: Shape | None) -> bool:
    """Whether two shapes are sure to be equal at run time."""
    if first is None or second is None:
        return False
    return tuple(first) == tuple(second) and None not in first


def rank_of(tensor: gs.Tensor) -> int | None:
    return None if tensor.shape is None else len(tensor.shape)


def operand(node: gs.Node, index: int) -> gs.Tensor | None:
    """An optional input, or None where it is left out."""
    if index >= len(node.inputs):
        return None
    tensor = node.inputs[index]
    return tensor if tensor is None or tensor.name or isinstance(tensor, gs.Constant) else None


def value_of(tensor: gs.Tensor | None) -> Array | None:
    return tensor.values if isinstance(tensor, gs.Constant) else None


def scalar_of(tensor: gs.Tensor | None) -> float | None:
    """The number in a constant of one element."""
    value = value_of(tensor)
    if value is None or value.size != 1 or value.dtype.kind not in "fiu":
        return None
    return float(value.reshape(()))


def constant_operand(node: gs.Node) -> tuple[gs.Tensor, Array] | None:
    """(x, c) for `x op c`, and for `c op x` where the order does not matter."""
    first, second = node.inputs
    if isinstance(second, gs.Constant):
        return first, second.values
    if isinstance(first, gs.Constant) and node.op in ("Add", "Mul"):
        return second, first.values
    return None


def axes_of(node: gs.Node, rank: int, index: int = 1) -> list[int] | None:
    """A node's `axes`, attribute or input, counted from the front; None unless constant."""
    axes = node.attrs.get("axes", value_of(operand(node, index)))
    if axes is None or rank == 0 or not len(np.ravel(axes)):
        return None
    return [int(axis) % rank for axis in np.ravel(axes)]


def perm_of(node: gs.Node) -> list[int] | None:
    """The permutation of a Transpose."""
    rank = rank_of(node.inputs[0])
    default = None if rank is None else range(rank)[::-1]
    perm = node.attrs.get("perm", default)
    return None if perm is None else [int(axis) for axis in perm]


def inverse(perm: Sequence[int]) -> list[int]:
    return sorted(range(len(perm)), key=perm.__getitem__)


def with_rank(value: Array, rank: int) -> Array:
    """`value` with the leading axes that broadcasting would give it."""
    return value.reshape((1,) * (rank - value.ndim) + value.shape)


def ints(values: Iterable[Any]) -> Array:
    return np.array(list(values), dtype=np.int64)


def per_channel(value: Array, shape: Shape | None, axis: int) -> Array | None:
    """One number for each channel, if that is all that `value` adds to a tensor of `shape`."""
    if shape is None or value.ndim > len(shape) or not -len(shape) <= axis < len(shape):
        return None
    channels = shape[axis]
    if not isinstance(channels, int) or value.size not in (1, channels):
        return None
    if with_rank(value, len(shape)).shape[axis] != value.size:
        return None
    return np.broadcast_to(value.ravel(), channels)
