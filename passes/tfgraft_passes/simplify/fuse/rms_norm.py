"""x / Sqrt(mean(x * x) + epsilon) * gamma -> RMSNormalization, or the spelling that runtimes fuse."""

import numpy as np
import onnx_graphsurgeon as gs

from tfgraft_passes.editor import Editor, rule
from tfgraft_passes.simplify.fuse.algebra import lines, power_of
from tfgraft_passes.simplify.fuse.normalisation import mean_of
from tfgraft_passes.tensors import constant_operand, is_float32, per_channel, rank_of

_FIRST_OPSET = 23


def _quotient(tensor: gs.Tensor, editor: Editor) -> tuple[gs.Node, gs.Tensor, gs.Tensor] | None:
    """(the node, x, y) where `tensor` is x / y or x * Reciprocal(y)."""
    node = editor.private(tensor, "Div", "Mul")
    if node is None or node.op == "Div":
        return node and (node, node.inputs[0], node.inputs[1])
    for source, factor in (node.inputs, node.inputs[::-1]):
        if reciprocal := editor.private(factor, "Reciprocal"):
            return node, source, reciprocal.inputs[0]
    return None


@rule("Mul")
def fuse_rms_norm(node: gs.Node, editor: Editor) -> bool:
    scaled = constant_operand(node)
    quotient = scaled and _quotient(scaled[0], editor)
    root = quotient and editor.private(quotient[2], "Sqrt")
    if not scaled or not quotient or not root or not is_float32(scaled[0]):
        return False
    division, source, _ = quotient
    *_, line = lines(root.inputs[0], editor)
    squares, gamma = mean_of(line.source, editor), per_channel(scaled[1], source.shape, -1)
    if squares is None or gamma is None or line.slope != 1 or line.offset <= 0:
        return False
    base, exponent = power_of(squares[0], editor)
    if base is not source or exponent != 2 or squares[1] != [(rank_of(source) or 0) - 1]:
        return False
    if editor.opset >= _FIRST_OPSET:
        return editor.become(node, "RMSNormalization", source, gamma, axis=-1, epsilon=float(line.offset))
    if division.op == "Div" and editor.producer(squares[0], "Pow"):
        return False
    step, mean = editor.stepper(node), editor.producer(line.source)
    assert mean is not None
    power = step("ReduceMean", step("Pow", source, 2), *mean.inputs[1:], **mean.attrs)
    normalised = step("Div", source, step("Sqrt", step("Add", power, line.offset)))
    return editor.become(node, "Mul", normalised, np.array(gamma))
