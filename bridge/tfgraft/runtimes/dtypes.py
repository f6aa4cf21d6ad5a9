"""TensorFlow's element types."""

import builtins
from enum import IntEnum
from importlib import import_module
from typing import Any

import numpy as np

_REFERENCE = 100  # TensorFlow 1 adds this to the type of a tensor that can be assigned


class DType(IntEnum):
    """The values are those of `DataType` in TensorFlow's protobufs."""

    float32, float64, int32, uint8, int16, int8, string, complex64, int64, bool = range(1, 11)
    qint8, quint8, qint32, bfloat16, qint16, quint16, uint16, complex128, float16, resource = range(11, 21)
    variant, uint32, uint64, float8_e5m2, float8_e4m3fn = range(21, 26)
    int4, uint4 = 29, 30

    @classmethod
    def _missing_(cls, value: object) -> "DType | None":
        return cls(value - _REFERENCE) if isinstance(value, int) and 0 < value - _REFERENCE < 100 else None

    @classmethod
    def of(cls, dtype: np.dtype[Any]) -> "DType":
        return cls.string if dtype.kind in "OSU" else cls[dtype.name]

    @property
    def numpy(self) -> np.dtype[Any]:
        """Text and handles are objects, and quantised types are plain integers."""
        if self.name in ("string", "resource", "variant"):
            return np.dtype(object)
        name = self.name.removeprefix("q")
        kind: type[np.generic] = np.sctypeDict.get(name) or getattr(import_module("ml_dtypes"), name)
        return np.dtype(kind)

    @property
    def is_floating(self) -> builtins.bool:
        return "float" in self.name

    @property
    def is_integer(self) -> builtins.bool:  # type: ignore[override,unused-ignore]
        return self.name.startswith(("int", "uint"))
