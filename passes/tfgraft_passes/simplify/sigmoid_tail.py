"""Sigmoid in full precision, where the model magnifies its smallest values.

onnxruntime's Sigmoid is off by up to 1e-7, and so is 0 below about -17. As a gate or a score that is
harmless. Under a logarithm, in a divisor or in a ranking it is not.
"""

import numpy as np
import onnx_graphsurgeon as gs

from tfgraft_passes.editor import Editor, rule
from tfgraft_passes.tensors import dtype_of, is_float, value_of

_MAGNIFIERS = {"ArgMax", "ArgMin", "Log", "Pow", "Reciprocal", "Sign", "Sqrt", "TopK"}
_COMPARISONS = {"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"}
# What is tiny before these can be tiny after them.
_CARRIERS = {"Abs", "Cast", "CumSum", "Div", "Min", "Mul", "Neg", "Pow", "Relu", "Sub", "Sum", "Where"}
_CARRIERS |= {"Concat", "Expand", "Flatten", "Gather", "GatherElements", "GatherND", "Identity", "Pad"}
_CARRIERS |= {"Reshape", "Slice", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"}
_CARRIERS |= {"AveragePool", "GlobalAveragePool", "GlobalMaxPool", "MaxPool"}
_CARRIERS |= {f"Reduce{kind}" for kind in ("Max", "Mean", "Min", "Prod", "Sum")}
_SMALL = 1e-3  # beside this, an error of 1e-7 begins to show
_SATURATED = 80  # the sigmoid is 1 here, and the exponential still finite


def _magnifies(node: gs.Node, tensor: gs.Tensor) -> bool:
    constants = [np.abs(x) for x in map(value_of, node.inputs) if x is not None and x.dtype.kind == "f"]
    if node.op == "Pow" and node.inputs[0] is tensor and constants:
        return bool((node.inputs[1].values < 1).any())
    if node.op == "Div":
        return node.inputs[1] is tensor or any((x < _SMALL).any() for x in constants)
    if node.op == "Mul":
        return any((x > 1 / _SMALL).any() for x in constants)
    if node.op in _COMPARISONS:
        return not constants or bool((constants[0] < _SMALL).any())
    return node.op in _MAGNIFIERS


def _carries(node: gs.Node, source: gs.Tensor) -> bool:
    if node.op == "Mul" and any(x is source for x in node.inputs):
        return False  # a swish, which is an activation like any other
    if node.op in ("Add", "Max", "Clip"):
        floors = [x for x in map(value_of, node.inputs[:2]) if x is not None]
        return all((x < _SMALL).any() for x in floors)
    return node.op in _CARRIERS and is_float(node.outputs[0])


def _tail_matters(sigmoid: gs.Node, editor: Editor) -> bool:
    pending, seen = list(sigmoid.outputs), set()
    while pending:
        for reader in editor.readers(tensor := pending.pop()):
            if _magnifies(reader, tensor):
                return True
            if id(reader) not in seen and _carries(reader, sigmoid.inputs[0]):
                seen.add(id(reader))
                pending += reader.outputs
    return False


@rule("Sigmoid")
def spell_out_sigmoid(node: gs.Node, editor: Editor) -> bool:
    """Sigmoid(x) -> e / (e + 1) with e = Exp(x), which also rounds near 1 as TensorFlow does."""
    [x], step = node.inputs, editor.stepper(node)
    dtype = dtype_of(x)
    if dtype not in (np.float32, np.float64) or not _tail_matters(node, editor):
        return False
    limit = np.array(_SATURATED, dtype)
    power = step("Exp", step("Where", step("Less", limit, x), limit, x))
    return editor.become(node, "Div", power, step("Add", power, np.ones((), dtype)))
