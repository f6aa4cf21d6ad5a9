"""onnxruntime's recurrent ops end the process on a batch of 0, so an empty batch gets one row for a while."""

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from tfgraft_passes.editor import Step
from tfgraft_passes.tensors import dtype_of, ints


class Batch:
    """The batch of a sequence that is laid out as [time, batch, features]."""

    def __init__(self, step: Step, sequence: gs.Tensor) -> None:
        self._step = step
        size = sequence.shape[1] if sequence.shape else None
        self._may_be_empty = not isinstance(size, int) or size == 0
        if self._may_be_empty:
            count = step("Gather", step("Shape", sequence), np.int64(1))
            self._rows = step("Range", np.int64(0), count, np.int64(1))
            self._missing = step("Cast", step("Equal", count, ints([0])), to=onnx.TensorProto.INT64)

    def filled(self, x: gs.Tensor, axis: int, rank: int) -> gs.Tensor:
        """`x` with a row of ones if it has none; as a length, 1 is valid too."""
        if not self._may_be_empty:
            return x
        pads = self._step("Mul", self._missing, ints(np.arange(2 * rank) == rank + axis))
        return self._step("Pad", x, pads, np.ones((), dtype_of(x)))

    def trimmed(self, y: gs.Tensor) -> gs.Tensor:
        """A result without that row. Unlike a Slice, a Gather keeps the name of the batch's size."""
        return self._step("Gather", y, self._rows, axis=-2) if self._may_be_empty else y
