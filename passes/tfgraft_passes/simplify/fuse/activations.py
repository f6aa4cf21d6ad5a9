"""Activations that TensorFlow spells out in arithmetic."""

import math

import numpy as np
import onnx_graphsurgeon as gs

from tfgraft_passes.editor import Editor, rule
from tfgraft_passes.simplify.fuse.algebra import (
    Line,
    bounded,
    close,
    gates,
    line_from,
    line_in,
    lines,
    power_of,
)
from tfgraft_passes.tensors import (
    Array,
    constant_operand,
    is_float32,
    operand,
    same_dims,
    scalar_of,
    with_rank,
)

GELU_CUBIC = 0.044715
GELU_TANH_SCALE = math.sqrt(2 / math.pi)


@rule("Min", "Max")
def fuse_clip(node: gs.Node, editor: Editor) -> bool:
    """Min(Max(x, low), high) -> Clip(x, low, high)."""
    outer = bounded(node) if is_float32(node.outputs[0]) else None
    if outer is None:
        return False
    other = editor.private(outer[0], *(("Max", "Relu") if node.op == "Min" else ("Min",)))
    inner = other and bounded(other)
    if inner is None:
        return False
    low, high = (inner[1], outer[1]) if node.op == "Min" else (outer[1], inner[1])
    return low <= high and editor.become(node, "Clip", inner[0], np.float32(low), np.float32(high))


def _ramp(node: gs.Node, outer: Line, editor: Editor) -> list[Line]:
    """Each (x, alpha, beta) for which `outer` of a Clip or HardSigmoid is HardSigmoid(x, alpha, beta)."""
    if node.op == "HardSigmoid":
        alpha, beta = node.attrs.get("alpha", 0.2), node.attrs.get("beta", 0.5)
        return [Line(node.inputs[0], alpha, beta)] if close(outer.slope, 1) and not outer.offset else []
    low, high = scalar_of(operand(node, 1)), scalar_of(operand(node, 2))
    if low is None or high is None or low >= high:
        return []
    if not close(outer.slope * low, -outer.offset) or not close(outer.slope * high + outer.offset, 1):
        return []
    return [
        Line(line.source, outer.slope * line.slope, outer.slope * line.offset + outer.offset)
        for line in lines(node.inputs[0], editor)
    ]


@rule("Mul", "Div", "Clip")
def fuse_hard_sigmoid(node: gs.Node, editor: Editor) -> bool:
    """Clip(x + 3, 0, 6) / 6 -> HardSigmoid(x), for any slope and offset."""
    found = line_from(node.outputs[0], editor, "Clip") if is_float32(node.outputs[0]) else None
    ramps = _ramp(*found, editor) if found else []
    # Going past the offset would take in arithmetic that belongs to x.
    ramp = next((line for line in ramps[1:] if close(line.offset, 0.5) and line.slope != 1), None)
    if ramp is None:
        return False
    return editor.become(node, "HardSigmoid", ramp.source, alpha=float(ramp.slope), beta=float(ramp.offset))


@rule("Mul", "Div")
def fuse_hard_swish(node: gs.Node, editor: Editor) -> bool:
    """x * Clip(x + 3, 0, 6) / 6 -> HardSwish(x)."""
    if not is_float32(node.outputs[0]):
        return False
    for source, gate, outer in gates(node.outputs[0], editor, "Clip", "HardSigmoid"):
        for ramp in _ramp(gate, outer, editor):
            if ramp.source is source and close(ramp.slope, 1 / 6) and close(ramp.offset, 0.5):
                return editor.become(node, "HardSwish", source)
    return False


@rule("Mul", "Div")
def fuse_gelu(node: gs.Node, editor: Editor) -> bool:
    """x / 2 * (1 + Erf(x / sqrt(2))) -> Gelu(x), and the same for its Tanh approximation."""
    if not is_float32(node.outputs[0]):
        return False
    for source, gate, outer in gates(node.outputs[0], editor, "Erf", "Tanh"):
        if not close(outer.offset, 0.5) or not close(abs(outer.slope), 0.5):
            continue
        sign = math.copysign(1, outer.slope)  # both functions are odd
        if gate.op == "Erf":
            inner = line_in(gate.inputs[0], source, editor)
            if inner is not None and not inner.offset and close(sign * inner.slope, math.sqrt(0.5)):
                return editor.become(node, "Gelu", source)
        elif sign > 0 and _is_gelu_polynomial(gate.inputs[0], source, editor):
            return editor.become(node, "Gelu", source, approximate="tanh")
    return False


def _is_gelu_polynomial(tensor: gs.Tensor, source: gs.Tensor, editor: Editor) -> bool:
    found = line_from(tensor, editor, "Add")
    if found is None or found[1].offset or not close(found[1].slope, GELU_TANH_SCALE):
        return False
    for linear, cubic in (found[0].inputs, found[0].inputs[::-1]):
        *_, term = lines(cubic, editor)
        base, exponent = power_of(term.source, editor)
        if linear is source and base is source and exponent == 3:
            return not term.offset and close(term.slope, GELU_CUBIC)
    return False


@rule("Max")
def fuse_leaky_relu(node: gs.Node, editor: Editor) -> bool:
    """Max(x, alpha * x) -> LeakyRelu(x), for alpha between 0 and 1."""
    if len(node.inputs) != 2 or not is_float32(node.outputs[0]):
        return False
    for source, scaled in (node.inputs, node.inputs[::-1]):
        line = line_in(scaled, source, editor)
        if line is not None and not line.offset and 0 < line.slope < 1:
            return editor.become(node, "LeakyRelu", source, alpha=float(line.slope))
    return False


def _negative_slope(tensor: gs.Tensor, source: gs.Tensor, editor: Editor) -> Array | None:
    """The alpha for which `tensor` is alpha * Min(source, 0)."""
    product = editor.private(tensor, "Mul")
    found = product and constant_operand(product)
    part = found and editor.producer(found[0], "Relu", "Min")
    held = part and bounded(part)
    if found is None or part is None or held is None or held[1] != 0:
        return None
    sign = -1 if part.op == "Relu" else 1
    line = line_in(held[0], source, editor)
    is_match = line is not None and line.slope == sign and not line.offset
    return sign * found[1] if is_match and np.isfinite(found[1]).all() else None


@rule("Add", "Sub")
def fuse_prelu(node: gs.Node, editor: Editor) -> bool:
    """Relu(x) - alpha * Relu(-x) -> PRelu(x, alpha)."""
    output = node.outputs[0]
    for positive, negative in (node.inputs, node.inputs[::-1]) if node.op == "Add" else (node.inputs,):
        relu = editor.private(positive, "Relu", "Max")
        held = relu and bounded(relu)
        if held is None or held[1] != 0 or not is_float32(output):
            continue
        source = held[0]
        slope = _negative_slope(negative, source, editor)
        if slope is not None and same_dims(source.shape, output.shape):
            # At full rank, since OpenVINO would match a vector against axis 1.
            slope = with_rank(np.asarray(slope if node.op == "Add" else -slope), len(source.shape))
            return editor.become(node, "PRelu", source, slope)
    return False


RULES = (fuse_clip, fuse_hard_swish, fuse_hard_sigmoid, fuse_gelu, fuse_leaky_relu, fuse_prelu)
