"""Which spelling serves which op. An op with none is refused."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tfgraft.errors import CannotTranslateError
from tfgraft.translate.exact import windows
from tfgraft.translate.exact.functions import FUNCTIONS
from tfgraft.translate.tensor import Tensor

_SPELLINGS: dict[str, Callable[..., Tensor]] = FUNCTIONS | windows.SPELLINGS
_ORDERING = ("ArgMax", "ArgMin", "ReduceMax", "ReduceMin", "TopK")
_SIGN_BIT = np.uint64(1 << 63)


def without_kernel(
    kind: str, dtype: np.dtype[Any], inputs: Sequence[Tensor | None], attrs: dict[str, Any]
) -> list[Tensor]:
    x, *others = inputs
    if x is not None and dtype == np.uint64 and kind in _ORDERING:
        # With the highest bit flipped, signed numbers have the order of the unsigned ones.
        first, *rest = x.builder.ops(kind, 1 + (kind == "TopK"), (x + _SIGN_BIT).long(), *others, **attrs)
        return [first if kind.startswith("Arg") else first.cast(dtype) + _SIGN_BIT, *rest]
    if kind not in _SPELLINGS:
        raise CannotTranslateError(f"onnxruntime's {kind} would lose digits of {dtype}")
    return [_SPELLINGS[kind](*inputs, **attrs)]
