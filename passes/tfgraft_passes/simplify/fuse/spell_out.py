"""Fused ops that the opset lacks, written in the form that onnxruntime and OpenVINO fuse again."""

import math

import numpy as np
import onnx_graphsurgeon as gs

from tfgraft_passes.editor import Editor, rule
from tfgraft_passes.simplify.fuse.activations import GELU_CUBIC, GELU_TANH_SCALE


@rule("HardSwish")
def spell_out_hard_swish(node: gs.Node, editor: Editor) -> bool:
    if editor.opset >= 14:
        return False
    [x] = node.inputs
    return editor.become(node, "Mul", x, editor.stepper(node)("HardSigmoid", x, alpha=1 / 6, beta=0.5))


@rule("Gelu")
def spell_out_gelu(node: gs.Node, editor: Editor) -> bool:
    if editor.opset >= 20:
        return False
    [x], step = node.inputs, editor.stepper(node)
    if node.attrs.get("approximate") == "tanh":
        polynomial = step("Add", x, step("Mul", step("Pow", x, 3), GELU_CUBIC))
        gate = step("Add", step("Tanh", step("Mul", polynomial, GELU_TANH_SCALE)), 1)
        return editor.become(node, "Mul", step("Mul", x, 0.5), gate)
    gate = step("Add", step("Erf", step("Div", x, math.sqrt(2))), 1)
    return editor.become(node, "Mul", step("Mul", x, gate), np.float32(0.5))


@rule("LayerNormalization")
def spell_out_layer_norm(node: gs.Node, editor: Editor) -> bool:
    if editor.opset >= 17 or len(node.inputs) != 3 or len(node.outputs) != 1:
        return False
    (x, gamma, beta), step = node.inputs, editor.stepper(node)
    axes = list(range(-len(gamma.shape), 0))
    centred = step("Sub", x, step("ReduceMean", x, axes=axes))
    variance = step("ReduceMean", step("Pow", centred, 2), axes=axes)
    normalised = step("Div", centred, step("Sqrt", step("Add", variance, node.attrs.get("epsilon", 1e-5))))
    return editor.become(node, "Add", step("Mul", normalised, gamma), beta)


RULES = (spell_out_hard_swish, spell_out_gelu, spell_out_layer_norm)
