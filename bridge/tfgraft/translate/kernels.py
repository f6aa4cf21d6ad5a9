"""Which element types onnxruntime's CPU kernels take, and what to compute in otherwise."""

from typing import Any

import numpy as np

_KERNEL_TYPES = {
    "f2 f4": """Acos Acosh Asin Asinh Atan Atanh AveragePool Conv ConvTranspose Cosh Det Elu Erf
        GlobalAveragePool LRN LeakyRelu Selu Sinh Softplus Softsign Tan""",
    "f2 f4 f8": "Ceil Floor MaxPool Round",
    "f2 f4 f8 i4 i8": """Einsum MatMul Pow ReduceMean ReduceProd ReduceSum ReduceMax
        ReduceMin TopK ArgMax ArgMin""",
    "f4 f8 i4 i8": "CumSum Range",
    "f2 f4 f8 i1 i2 i4 i8": "Neg",
    "f2 f4 f8 i4 i8 u1 O8": "Where",
    "f2 f4 f8 i4 i8 u1 i1 u4 u8": "Pad",
    "f2 f4 f8 i4 i8 u4 u8": "Add Clip Div Max Min Mul Sub",
    "f2 f4 f8 i4 i8 b1 O8": "Equal",
    "f2 f4 f8 i4 i8 u8": "Greater GreaterOrEqual Less LessOrEqual",
    "f4 f8": "IsInf DFT DepthToSpace SpaceToDepth",
    "f2 f4 i4 i1 u1": "Resize",
    "f4 i4 i8 u1 b1": "NonZero",
    "f4 f8 i8 O8": "Unique",
    "u1 u4 u8": "BitShift",
}
_TAKES: dict[str, list[np.dtype[Any]]] = {}
for _codes, _kinds in _KERNEL_TYPES.items():
    for _kind in _kinds.split():
        _TAKES[_kind] = [np.dtype(object if code == "O8" else code) for code in _codes.split()]

# These give the same bits for uint64 as for int64.
_BLIND_TO_SIGN = ("CumSum", "Einsum", "Equal", "MatMul", "Neg", "NonZero", "Range", "Unique", "Where")

_DATA_INPUTS: dict[str, tuple[int, ...]] = {"Where": (1, 2), "Pad": (0, 2)}
_DATA_INPUTS |= dict.fromkeys(("CumSum", "DFT", "Resize", "TopK"), (0,))
_DATA_INPUTS |= {f"Reduce{kind}": (0,) for kind in ("Max", "Mean", "Min", "Prod", "Sum")}


def data_inputs(kind: str, count: int) -> list[int]:
    """The positions of the inputs that share the op's element type."""
    return [i for i in range(count) if i in _DATA_INPUTS.get(kind, range(count))]


def _holds(wider: np.dtype[Any], dtype: np.dtype[Any]) -> bool:
    """NumPy calls it safe to cast 64-bit integers to doubles, which have 53 bits."""
    return np.can_cast(dtype, wider) and not (dtype.kind in "iu" and dtype.itemsize == wider.itemsize)


def working_type(kind: str, dtype: np.dtype[Any]) -> np.dtype[Any] | None:
    """The type to run `kind` in: `dtype` itself, or else one that holds its values, if there is one."""
    takes = _TAKES.get(kind)
    if takes is None or dtype in takes or dtype.kind == "O":
        return dtype
    if dtype == np.uint64 and kind in _BLIND_TO_SIGN:
        return np.dtype("i8")
    wider = ("u4", "u8") if kind == "BitShift" else ("i4", "i8", "f4", "f8")
    return next((x for x in map(np.dtype, wider) if x in takes and _holds(x, dtype)), None)
