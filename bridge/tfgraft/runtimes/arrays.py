"""The arrays that pass between runtimes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Values = dict[str, Array]


def numpy_dtype(name: str) -> np.dtype[Any]:
    """The type of the arrays for a port of this dtype."""
    return np.dtype(object if name == "string" else name)


def is_inexact(value: Array) -> bool:
    return value.dtype.kind in "fc" or "float" in value.dtype.name


def is_half(value: Array) -> bool:
    return is_inexact(value) and value.itemsize <= 2


def as_bytes(texts: Array) -> Array:
    """Text as TensorFlow holds it."""
    items = [item.encode() if isinstance(item, str) else item for item in texts.ravel().tolist()]
    return np.array(items, object).reshape(texts.shape)


def as_text(value: Array) -> Array:
    """Text as onnxruntime takes it. Numbers stay as they are."""
    if value.dtype.kind not in "OSU":
        return value
    items = [x.decode(errors="replace") if isinstance(x, bytes) else x for x in value.ravel().tolist()]
    return np.array(items, object).reshape(value.shape)


def comparable(value: Array) -> Array:
    """Text as bytes, whichever runtime gave it, and half floats widened, so that errors do not round."""
    if value.dtype.kind in "OSU":
        return as_bytes(value)
    return value.astype("f4") if is_half(value) else value
