"""Ops written with plainer ones. Each target picks those that it needs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from tfgraft_passes.editor import Editor, Step, rewrite, rule
from tfgraft_passes.evaluate import evaluate
from tfgraft_passes.graphs import subgraphs, walk
from tfgraft_passes.tensors import DType, dtype_of, ints, is_float, is_sequence, operand

END = 2**31 - 1  # past any axis, and within 32 bits


def cast(step: Step, tensor: gs.Tensor, dtype: DType | type[Any] | None) -> gs.Tensor:
    if dtype is None or dtype_of(tensor) == dtype:
        return tensor
    return step("Cast", tensor, to=onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def replace_outputs(node: gs.Node, values: Sequence[gs.Tensor], editor: Editor) -> bool:
    for old, new in zip(list(node.outputs), values, strict=False):
        if old.name and editor.is_used(old):
            editor.replace(old, new)
    return True


def compute_as(node: gs.Node, editor: Editor, dtype: type[Any], places: Sequence[int]) -> bool:
    """Cast the inputs at `places` to `dtype`, and the results back."""
    step = editor.stepper(node)
    inputs = [cast(step, x, dtype) if i in places and x.name else x for i, x in enumerate(node.inputs)]
    twin = editor.add_twin(node, inputs, np.dtype(dtype).name)
    pairs = zip(node.outputs, twin.outputs, strict=True)
    return replace_outputs(node, [cast(step, new, dtype_of(old)) for old, new in pairs], editor)


@rule("GreaterOrEqual", "LessOrEqual")
def spell_out_or_equal(node: gs.Node, editor: Editor) -> bool:
    step, strict = editor.stepper(node), node.op.removesuffix("OrEqual")
    return editor.become(node, "Or", step(strict, *node.inputs), step("Equal", *node.inputs))


@rule("Celu")
def spell_out_celu(node: gs.Node, editor: Editor) -> bool:
    step, alpha = editor.stepper(node), np.array(node.attrs.get("alpha", 1), dtype_of(node.inputs[0]))
    return editor.become(node, "Mul", step("Elu", step("Div", node.inputs[0], alpha)), alpha)


@rule("Mish")
def spell_out_mish(node: gs.Node, editor: Editor) -> bool:
    [x], step = node.inputs, editor.stepper(node)
    return editor.become(node, "Mul", x, step("Tanh", step("Softplus", x)))


@rule("Clip")
def clip_integers_by_extremes(node: gs.Node, editor: Editor) -> bool:
    x, step = node.inputs[0], editor.stepper(node)
    if is_float(x) or dtype_of(x) is None:
        return False
    for op, bound in (("Max", operand(node, 1)), ("Min", operand(node, 2))):
        x = x if bound is None else step(op, x, bound)
    return editor.become(node, "Identity", x)


@rule("Trilu")
def mask_triangle(node: gs.Node, editor: Editor) -> bool:
    x, step = node.inputs[0], editor.stepper(node)
    rows, columns = (
        step("Range", np.int64(0), step("Gather", step("Shape", x), np.int64(axis)), np.int64(1))
        for axis in (-2, -1)
    )
    offsets = step("Sub", columns, step("Unsqueeze", rows, ints([1])))
    is_cut = step(
        "Less" if node.attrs.get("upper", 1) else "Greater", offsets, operand(node, 1) or np.int64(0)
    )
    return editor.become(node, "Where", is_cut, np.zeros((), dtype_of(x)), x)


@rule("Compress")
def gather_instead_of_compressing(node: gs.Node, editor: Editor) -> bool:
    (source, keep), step, flat = node.inputs, editor.stepper(node), ints([-1])
    if "axis" not in node.attrs:
        source = step("Reshape", source, flat)
    indices = step("Squeeze", step("NonZero", step("Reshape", keep, flat)), ints([0]))
    return editor.become(node, "Gather", source, indices, axis=node.attrs.get("axis", 0))


def compute_in_single(graph: gs.Graph, *dtypes: str) -> None:
    """Compute in float32 what was in one of `dtypes`. Inputs and outputs keep their types."""

    @rule()
    def convert(node: gs.Node, editor: Editor) -> bool:
        places = [i for i, x in enumerate(node.inputs) if x.name and str(dtype_of(x)) in dtypes]
        is_movable = node.op != "Cast" and not subgraphs(node) and not any(map(is_sequence, node.outputs))
        return bool(places) and is_movable and compute_as(node, editor, np.float32, places)

    @rule("Cast")
    def skip_round_trip(node: gs.Node, editor: Editor) -> bool:
        inner = editor.producer(node.inputs[0], "Cast")
        return (
            inner is not None
            and str(dtype_of(node.inputs[0])) in dtypes
            and editor.set_inputs(node, *inner.inputs)
        )

    if any(str(dtype_of(x)) in dtypes for node in walk(graph) for x in node.inputs):
        rewrite(graph, convert, skip_round_trip)


@rule("BitwiseAnd", "BitwiseOr", "BitwiseXor", "Less")
def compute_on_both_choices(node: gs.Node, editor: Editor) -> bool:
    """op(Where(c, a, b), k) -> Where(c, op(a, k), op(b, k)) for constants, which is how Keras reads a sign bit."""
    choice = editor.producer(node.inputs[0], "Where")
    constants = [*choice.inputs[1:], node.inputs[1]] if choice else []
    if choice is None or not all(isinstance(x, gs.Constant) and not x.values.ndim for x in constants):
        return False
    yes, no = (evaluate(node, [x.values, constants[2].values], editor.opset) for x in constants[:2])
    if not yes or not no:
        return False
    if yes[0].dtype == bool:
        return bool(yes[0] and not no[0]) and editor.become(node, "Identity", choice.inputs[0])
    return editor.become(node, "Where", choice.inputs[0], yes[0], no[0])
