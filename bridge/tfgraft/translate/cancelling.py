"""Finds the differences of run-time sizes that are constant after all."""

import math
from collections import defaultdict
from collections.abc import Hashable
from typing import Any

import numpy as np

from tfgraft.translate.folding import FOLDERS, MOVES, SHORT
from tfgraft.translate.tensor import Array, Op, Tensor

_UNIT = 1 << 128


def cancelled(x: Tensor) -> Tensor:
    """A small integer tensor as a constant, if the unknown terms of its sums all cancel."""
    result = _Sums().of(x)
    return x if result is None or abs(result).max() > _UNIT // 2 else x.builder.constant(result, x.dtype)


class _Sums:
    """Evaluates in Python's integers, where each unknown stands as a power of `_UNIT` of its own."""

    def __init__(self) -> None:
        self._unknown: dict[Hashable, int] = defaultdict(lambda: _UNIT ** (len(self._unknown) + 1))
        self._seen: dict[Tensor, Array] = {}

    def of(self, x: Tensor) -> Array | None:
        if x.value is not None:
            return x.value.astype(object)
        if x.dtype.kind != "i" or x.shape is None or not all(n and n <= SHORT for n in x.shape):
            return None
        if x not in self._seen:
            shape, found = [n or 0 for n in x.shape], x.producer and self._result(x.producer)
            if found is None:
                found = [self._unknown[x, "element", i] for i in range(math.prod(shape))]
            self._seen[x] = np.array(found, object).reshape(shape)
        return self._seen[x]

    def _result(self, op: Op) -> Any:
        first = op.inputs[0] if op.inputs else None
        if op.kind == "Shape" and first is not None:
            return [self._size(first, axis) for axis in range(first.rank)]
        is_scaling = op.kind == "Mul" and any(x and x.value is not None for x in op.inputs)
        if not is_scaling and op.kind not in (*MOVES, "Add", "Sub", "Cast"):
            return None
        data = len(op.inputs) if op.kind in ("Add", "Sub", "Mul", "Concat") else 1
        inputs = [x and (self.of(x) if i < data else x.value) for i, x in enumerate(op.inputs)]
        if any(array is None for array in inputs):
            return None
        return inputs[0] if op.kind == "Cast" else FOLDERS[op.kind](*inputs, **op.attrs)

    def _size(self, x: Tensor, axis: int) -> int:
        """One size, followed back through the ops that only move its axis."""
        while (
            (size := x.known(axis)) is None and (op := x.producer) and op.inputs and (before := op.inputs[0])
        ):
            if op.kind == "Transpose":
                axis = op.attrs["perm"][axis]
            elif op.kind == "Unsqueeze" and (new := op.inputs[1]) and new.value is not None:
                axis -= int((new.value % x.rank < axis).sum())
            elif op.kind not in ("Identity", "Cast"):
                break
            if before.shape is None:
                return self._unknown[before, "size", axis]
            x = before
        return self._unknown[x, "size", axis] if size is None else size
