"""Tells when a generated sample lies outside what the model is defined on, from the reference's trace alone."""

import numpy as np

from tfgraft.judge.landmarks import CLIPS, NAN_TESTS
from tfgraft.runtimes.arrays import Values, comparable, is_inexact
from tfgraft.runtimes.runner import Traced

_WINDOWS = ("Conv", "Pool", "FFT")
# Runtimes differ on where NaN ranks.
_RANKS = CLIPS | {"Relu", "ArgMax", "ArgMin", "TopKV2", "MaxPool", "MaxPool3D", "Bucketize"}


def why_undefined(trace: list[Traced]) -> str | None:
    values = {row.tensor: row.value for row in trace}
    tested = {row.tensor for row in trace if row.op in NAN_TESTS}
    for row in reversed(trace):
        if row.tensor in tested:
            tested.update(row.reads)
    for row in trace:
        if not row.value.size and len(row.value) and any(word in row.op for word in _WINDOWS):
            return "an input is shorter than a window"
        if row.op == "Cast" and row.value.dtype.kind in "iu":
            limits = np.iinfo(row.value.dtype)
            sources = (x.astype("f8") for x in _floats_read(row, values).values())
            if not all(((x > limits.min - 1.0) & (x < limits.max + 1.0)).all() for x in sources):
                return "the model casts a number to a type that cannot hold it"
        is_untested = row.op in _RANKS and row.tensor not in tested
        if is_untested and any(np.isnan(x).any() for x in _floats_read(row, values).values()):
            return "the model ranks a NaN that it does not test for"
    return None


def _floats_read(row: Traced, values: Values) -> Values:
    return {x: comparable(values[x]) for x in row.reads if x in values and is_inexact(values[x])}
