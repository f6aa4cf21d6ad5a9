"""Tells randomness that a model is meant to have from noise that we cannot read."""

import numpy as np
import onnx_graphsurgeon as gs

from tfgraft_passes.surgery.dropout.laws import GRID
from tfgraft_passes.surgery.dropout.pointwise import (
    LAYERS,
    LINEAR,
    MOVES,
    NotPointwiseError,
    Pointwise,
    Role,
    operands,
    producer,
)

_PROBABILITIES = {"Sigmoid", "Softmax", "HardSigmoid", "CumSum"}


def is_wanted(view: Pointwise, source: gs.Node) -> bool:
    """Whether a random op that belongs to no site draws a sample: no mask, and no augmentation."""
    stack, seen = list(source.outputs), set[int]()
    trial = dict.fromkeys(view.parameters, 0.3)
    while stack:
        tensor = stack.pop()
        if id(tensor) in seen or view.role(tensor) is not Role.NOISE:
            continue
        seen.add(id(tensor))
        try:
            values = view.evaluate(tensor, trial, GRID)
        except NotPointwiseError:
            return False
        if len(np.unique(values)) < len(GRID) // 8:
            return False
        # Normal, Gumbel and the like are drawn as samples. Uniform noise has many other uses.
        is_uniform = np.allclose(np.diff(values, 2), 0, atol=1e-9 * np.ptp(values))
        for reader in tensor.outputs:
            leaves = view.role(reader.outputs[0]) is not Role.NOISE and any(
                x is tensor for x in operands(reader)
            )
            if leaves and is_uniform and not _samples_with(view, reader):
                return False
            stack += reader.outputs
    return True


def _samples_with(view: Pointwise, reader: gs.Node) -> bool:
    """A layer that takes noise as its input, or a draw against probabilities that the model computed."""
    data = [tensor for tensor in reader.inputs if view.role(tensor) is Role.DATA]
    node = producer(data[0]) if data else None
    while node is not None and node.op in MOVES | LINEAR:
        node = next((producer(x) for x in operands(node) if view.role(x) is Role.DATA), None)
    return reader.op in (*LAYERS, "Concat") or (
        node is not None and node.op in _PROBABILITIES and reader.op != "Mul"
    )
