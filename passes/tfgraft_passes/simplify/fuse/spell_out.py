"""Fused ops that the opset lacks, written in the form that onnxruntime and OpenVINO fuse again."""

import math
from collections.abc import Sequence
from functools import wraps

import numpy as np
import onnx_graphsurgeon as gs

from tfgraft_passes.editor import Editor, Rule, Step, rule
from tfgraft_passes.simplify.fuse.activations import GELU_CUBIC, GELU_TANH_SCALE
from tfgraft_passes.tensors import ints


def reduced(
    editor: Editor, step: Step, op: str, x: gs.Tensor, axes: Sequence[int], **attrs: int
) -> gs.Tensor:
    """A reduction in the form of the graph's opset."""
    if op == "ReduceSum" or editor.opset >= 18:
        return step(op, x, ints(axes), **attrs)
    return step(op, x, axes=list(axes), **attrs)


@rule("HardSwish")
def spell_out_hard_swish(node: gs.Node, editor: Editor) -> bool:
    [x] = node.inputs
    return editor.become(node, "Mul", x, editor.stepper(node)("HardSigmoid", x, alpha=1 / 6, beta=0.5))


@rule("Gelu")
def spell_out_gelu(node: gs.Node, editor: Editor) -> bool:
    [x], step = node.inputs, editor.stepper(node)
    if node.attrs.get("approximate") == "tanh":
        polynomial = step("Add", x, step("Mul", step("Pow", x, 3), GELU_CUBIC))
        gate = step("Add", step("Tanh", step("Mul", polynomial, GELU_TANH_SCALE)), 1)
        return editor.become(node, "Mul", step("Mul", x, 0.5), gate)
    gate = step("Add", step("Erf", step("Div", x, math.sqrt(2))), 1)
    return editor.become(node, "Mul", step("Mul", x, gate), np.float32(0.5))


@rule("LayerNormalization")
def spell_out_layer_norm(node: gs.Node, editor: Editor) -> bool:
    if len(node.inputs) != 3 or len(node.outputs) != 1:
        return False
    (x, gamma, beta), step = node.inputs, editor.stepper(node)
    axes = list(range(-len(gamma.shape), 0))
    centred = step("Sub", x, reduced(editor, step, "ReduceMean", x, axes))
    variance = reduced(editor, step, "ReduceMean", step("Pow", centred, 2), axes)
    normalised = step("Div", centred, step("Sqrt", step("Add", variance, node.attrs.get("epsilon", 1e-5))))
    return editor.become(node, "Add", step("Mul", normalised, gamma), beta)


def _below(opset: int, spelling: Rule) -> Rule:
    @wraps(spelling.apply)
    def apply(node: gs.Node, editor: Editor) -> bool:
        return editor.opset < opset and spelling.apply(node, editor)

    return Rule(spelling.ops, apply)


RULES = (_below(14, spell_out_hard_swish), _below(20, spell_out_gelu), _below(17, spell_out_layer_norm))
