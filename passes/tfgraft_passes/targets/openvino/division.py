"""Correctly rounded division, where its last bit decides a whole number.

OpenVINO computes a / b as a * (1 / b), so that Floor(41 / 41) is 0.
"""

import math
from itertools import product

import onnx_graphsurgeon as gs

from tfgraft_passes.editor import Editor, Step, rule
from tfgraft_passes.tensors import dtype_of, is_float32, scalar_of

_CARRIERS = {
    "Add",
    "Sub",
    "Mul",
    "Neg",
    "Abs",
    "Min",
    "Max",
    "Clip",
    "Where",
    "Reshape",
    "Unsqueeze",
    "Concat",
}
_DEPTH = 3
_SPLITTER = 2**12 + 1  # parts a float32 into two halves whose products are exact


def _is_rounded(tensor: gs.Tensor, editor: Editor, depth: int) -> bool:
    for reader in editor.readers(tensor):
        dtype = dtype_of(reader.outputs[0])
        truncates = reader.op == "Cast" and dtype is not None and dtype.kind in "iu"
        if truncates or reader.op in ("Floor", "Ceil", "Round"):
            return True
        if depth and reader.op in _CARRIERS and _is_rounded(reader.outputs[0], editor, depth - 1):
            return True
    return False


def _halves(step: Step, x: gs.Tensor) -> tuple[gs.Tensor, gs.Tensor]:
    spread = step("Mul", x, _SPLITTER)
    high = step("Sub", spread, step("Sub", spread, x))
    return high, step("Sub", x, high)


@rule("Div")
def divide_exactly(node: gs.Node, editor: Editor) -> bool:
    """Correct the quotient by its exact remainder, as Dekker's product gives it."""
    dividend, divisor = node.inputs
    is_power_of_two = abs(math.frexp(scalar_of(divisor) or 0)[0]) == 0.5
    if is_power_of_two or not is_float32(dividend) or not _is_rounded(node.outputs[0], editor, _DEPTH):
        return False
    step = editor.stepper(node)
    reciprocal = step("Reciprocal", divisor)
    quotient, remainder = step("Mul", dividend, reciprocal), dividend
    for left, right in product(_halves(step, quotient), _halves(step, divisor)):
        remainder = step("Sub", remainder, step("Mul", left, right))
    corrected = step("Add", quotient, step("Mul", remainder, reciprocal))
    return editor.become(node, "Where", step("IsNaN", corrected), quotient, corrected)
