"""Resize as a weighted sum of gathered pixels, for the forms that a runtime gets wrong."""

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from tfgraft_passes.editor import Editor, Step
from tfgraft_passes.surgery.swap_resize import GRID
from tfgraft_passes.tensors import ints, is_float32, operand, value_of

_FLOAT, _WHOLE = {"to": onnx.TensorProto.FLOAT}, {"to": onnx.TensorProto.INT64}
_CROP = "tf_crop_and_resize"


def gather_pixels(node: gs.Node, editor: Editor) -> bool:
    """Replace any float32 Resize of known rank."""
    attrs, source, result = node.attrs, node.inputs[0], node.outputs[0]
    if not is_float32(source) or source.shape is None or result.shape is None:
        return False
    if attrs.get("keep_aspect_ratio_policy", "stretch") != "stretch":
        return False
    step, rank = editor.stepper(node), len(source.shape)
    axes = [axis % rank for axis in attrs.get("axes", range(rank))]
    image, shape, box = source, step("Shape", source), value_of(operand(node, 1))
    for index, axis in enumerate(axes):
        scales = value_of(operand(node, 2))
        is_whole = attrs.get(GRID) != _CROP or (box is not None and list(box[index :: len(axes)]) == [0, 1])
        is_unscaled = scales is None or not scales.size or scales[index] == 1
        if source.shape[axis] == result.shape[axis] and is_whole and is_unscaled:
            continue
        size = step("Cast", step("Gather", shape, np.int64(axis)), **_FLOAT)
        centres, scale = _centres(node, step, size, index, len(axes))
        taps, weights = _taps(node, step, centres, scale, size)
        inside = step("Cast", step("Clip", taps, 0, step("Sub", size, 1)), **_WHOLE)
        trailing = ints([0, -1] + [1] * (rank - axis - 1))
        weighted = step("Mul", step("Gather", image, inside, axis=axis), step("Reshape", weights, trailing))
        image = step("ReduceSum", weighted, ints([axis + 1]), keepdims=0)
        if node.attrs.get(GRID, "half_pixel") == _CROP:
            outside = step("Or", step("Less", centres, 0), step("Greater", centres, step("Sub", size, 1)))
            fill = attrs.get("extrapolation_value", 0.0)
            image = step("Where", step("Reshape", outside, trailing[1:]), fill, image)
    return editor.become(node, "Identity", image)


def _centres(
    node: gs.Node, step: Step, size: gs.Tensor, index: int, axes: int
) -> tuple[gs.Tensor, gs.Tensor]:
    """Where each output pixel lies in the input, as a column, and the scale."""
    if operand(node, 3) is not None:
        count = step("Cast", step("Gather", node.inputs[3], np.int64(index)), **_FLOAT)
        scale = step("Div", count, size)
    else:
        scale = step("Gather", node.inputs[2], np.int64(index))
        count = step("Floor", step("Mul", size, scale))
    pixels, grid = (
        step("Unsqueeze", step("Range", 0, count, 1), ints([1])),
        node.attrs.get(GRID, "half_pixel"),
    )
    is_single, last = step("Less", count, 2), step("Sub", size, 1)
    if grid == "asymmetric":
        return step("Div", pixels, scale), scale
    if grid in ("align_corners", _CROP):
        across = step("Div", step("Mul", pixels, last), step("Max", step("Sub", count, 1), 1))
        if grid == "align_corners":
            return across, scale
        start, end = (step("Gather", node.inputs[1], np.int64(i)) for i in (index, index + axes))
        across = step("Where", is_single, step("Mul", last, 0.5), across)
        return step("Add", step("Mul", start, last), step("Mul", across, step("Sub", end, start))), scale
    centres = step("Sub", step("Div", step("Add", pixels, 0.5), scale), 0.5)
    if grid == "half_pixel_symmetric":
        centres = step("Add", centres, step("Mul", step("Sub", size, step("Div", count, scale)), 0.5))
    return step("Where", is_single, 0, centres) if grid == "pytorch_half_pixel" else centres, scale


def _taps(
    node: gs.Node, step: Step, centres: gs.Tensor, scale: gs.Tensor, size: gs.Tensor
) -> tuple[gs.Tensor, gs.Tensor]:
    """[pixels, taps] of input positions, and of their weights."""
    mode = node.attrs.get("mode", "nearest")
    if mode == "nearest":
        steps = {"floor": ("Floor", 0.0), "ceil": ("Ceil", 0.0)}
        steps |= {"round_prefer_ceil": ("Floor", 0.5), "round_prefer_floor": ("Ceil", -0.5)}
        op, shift = steps[node.attrs.get("nearest_mode", "round_prefer_floor")]
        return step(op, step("Add", centres, shift)), step("Add", step("Mul", centres, 0), 1)
    narrowing = step("Min", scale, 1) if node.attrs.get("antialias") else 1
    reach = step("Ceil", step("Div", 2 if mode == "cubic" else 1, narrowing))
    taps = step("Add", step("Floor", centres), step("Range", step("Sub", 1, reach), step("Add", reach, 1), 1))
    distance = step("Abs", step("Mul", step("Sub", taps, centres), narrowing))
    if mode == "cubic":
        a = node.attrs.get("cubic_coeff_a", -0.75)
        near = _polynomial(step, distance, [a + 2, -(a + 3), 0, 1])
        far = _polynomial(step, step("Min", distance, 2), [a, -5 * a, 8 * a, -4 * a])
        weights = step("Where", step("Less", distance, 1), near, far)
    else:
        weights = step("Relu", step("Sub", 1, distance))
    if node.attrs.get("exclude_outside"):
        is_outside = step("Or", step("Less", taps, 0), step("GreaterOrEqual", taps, size))
        weights = step("Where", is_outside, 0, weights)
    return taps, step("Div", weights, step("ReduceSum", weights, ints([1])))


def _polynomial(step: Step, x: gs.Tensor, coefficients: list[float]) -> gs.Tensor:
    total: gs.Tensor | float = coefficients[0]
    for coefficient in coefficients[1:]:
        total = step("Add", step("Mul", total, x), coefficient)
    return total
