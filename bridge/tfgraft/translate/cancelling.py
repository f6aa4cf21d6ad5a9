"""Finds the differences of run-time sizes that are constant after all."""

import math
import random
from collections import defaultdict
from collections.abc import Hashable
from typing import Any

import numpy as np

from tfgraft.translate.tensor import Array, Op, Tensor
from tfgraft_passes.evaluate import MOVES, compute
from tfgraft_passes.shapes.values import is_small


def cancelled(x: Tensor) -> Tensor:
    """A small integer tensor as a constant, if the unknown terms of its sums all cancel.

    They do if two sets of huge, unrelated values for them give one result.
    """
    first, second = _Sums(seed=0).of(x), _Sums(seed=1).of(x)
    return x if first is None or np.any(first != second) else x.builder.constant(first, x.dtype)


class _Sums:
    """Evaluates in Python's integers, with a made-up value for each unknown."""

    def __init__(self, seed: int) -> None:
        draw = random.Random(seed).getrandbits
        self._unknown: dict[Hashable, int] = defaultdict(lambda: draw(128))
        self._seen: dict[Tensor, Array] = {}

    def of(self, x: Tensor) -> Array | None:
        if x.value is not None:
            return x.value.astype(object)
        if x.dtype.kind != "i" or x.shape is None or not is_small(x):
            return None
        if x not in self._seen:
            shape, found = [n or 0 for n in x.shape], x.producer and self._result(x.producer)
            if found is None:
                found = [self._unknown[x, "element", i] for i in range(math.prod(shape))]
            self._seen[x] = np.array(found, object).reshape(shape)
        return self._seen[x]

    def _result(self, op: Op) -> Any:
        first = op.inputs[0] if op.inputs else None
        if op.op == "Shape" and first is not None:
            return [self._size(first, axis) for axis in range(first.rank)]
        is_scaling = op.op == "Mul" and any(x and x.value is not None for x in op.inputs)
        if not is_scaling and op.op not in (*MOVES, "Add", "Sub", "Cast"):
            return None
        data = len(op.inputs) if op.op in ("Add", "Sub", "Mul", "Concat") else 1
        inputs = [x and (self.of(x) if i < data else x.value) for i, x in enumerate(op.inputs)]
        if any(array is None for array in inputs):
            return None
        results = inputs if op.op == "Cast" else compute(op, inputs)
        return results[0] if results and len(op.outputs) == 1 else None

    def _size(self, x: Tensor, axis: int) -> int:
        """One size, followed back through the ops that only move its axis."""
        while (
            (size := x.known(axis)) is None and (op := x.producer) and op.inputs and (before := op.inputs[0])
        ):
            if op.op == "Transpose":
                axis = op.attrs["perm"][axis]
            elif op.op == "Unsqueeze" and (new := op.inputs[1]) and new.value is not None:
                axis -= int((new.value % x.rank < axis).sum())
            elif op.op not in ("Identity", "Cast"):
                break
            if before.shape is None:
                return self._unknown[before, "size", axis]
            x = before
        return self._unknown[x, "size", axis] if size is None else size
