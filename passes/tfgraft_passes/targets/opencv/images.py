"""Convolutions, pools and resizes that OpenCV rejects or computes wrongly."""

import numpy as np
import onnx_graphsurgeon as gs

from tfgraft_passes.editor import Editor, rule
from tfgraft_passes.simplify.gathered_resize import gather_pixels
from tfgraft_passes.surgery.swap_resize import GRID
from tfgraft_passes.targets.spellings import END
from tfgraft_passes.targets.windows import in_two_dimensions
from tfgraft_passes.tensors import Array, ints, is_float32, is_static, operand, rank_of, value_of

_REPEAT = {GRID: "asymmetric", "mode": "nearest", "nearest_mode": "floor"}
_LINEAR_GRIDS = ("half_pixel", "asymmetric", "align_corners")


@rule("ConvTranspose")
def dilate_kernel(node: gs.Node, editor: Editor) -> bool:
    """OpenCV 4 ignores a transposed convolution's dilations."""
    dilations, kernel = node.attrs.get("dilations", ()), value_of(node.inputs[1])
    if kernel is None or not set(dilations) - {1}:
        return False
    sizes = [(size - 1) * gap + 1 for size, gap in zip(kernel.shape[2:], dilations, strict=True)]
    wide = np.zeros([*kernel.shape[:2], *sizes], kernel.dtype)
    wide[tuple(slice(None, None, gap) for gap in (1, 1, *dilations))] = kernel
    attrs = {**node.attrs, "dilations": [1] * len(sizes), "kernel_shape": sizes}
    return editor.become(node, node.op, node.inputs[0], wide, *node.inputs[2:], **attrs)


@rule("ConvTranspose")
def crop_after_transposed_convolution(node: gs.Node, editor: Editor) -> bool:
    """OpenCV 4 takes only the same padding on both sides."""
    pads = list(node.attrs.get("pads", ()))
    starts, ends = ints(pads[: len(pads) // 2]), ints(pads[len(pads) // 2 :])
    if np.array_equal(starts, ends):
        return False
    even = np.minimum(starts, ends)
    twin = editor.add_twin(node, node.inputs, "uncropped", {**node.attrs, "pads": even.tolist() * 2})
    bounds = starts - even, np.where(ends > even, even - ends, END)
    return editor.forward(node, twin, "Slice", *bounds, ints(range(2, 2 + len(even))))


@rule("Conv", "ConvTranspose")
def state_kernel_shape(node: gs.Node, editor: Editor) -> bool:
    """OpenCV needs it where the kernel is no plain constant."""
    sizes = list(node.inputs[1].shape or [None] * 3)[2:]
    if "kernel_shape" in node.attrs or not is_static(sizes):
        return False
    return editor.become(node, node.op, *node.inputs, **node.attrs, kernel_shape=sizes)


@rule("AveragePool")
def pad_before_averaging(node: gs.Node, editor: Editor) -> bool:
    """OpenCV 4 counts the padding if PyTorch wrote the file, whatever the node says."""
    attrs, pads = dict(node.attrs), list(node.attrs.get("pads", ()))
    if not attrs.pop("count_include_pad", 0) or not any(pads):
        return False
    sides = ints([0, 0, *pads[: len(pads) // 2], 0, 0, *pads[len(pads) // 2 :]])
    padded = editor.stepper(node)("Pad", node.inputs[0], sides)
    return editor.become(node, node.op, padded, **{**attrs, "pads": [0] * len(pads)})


@rule("DepthToSpace", "SpaceToDepth")
def shuffle_by_convolving(node: gs.Node, editor: Editor) -> bool:
    """OpenCV 4 makes these a Reshape, for the sizes that it saw on reading. The kernel only picks channels."""
    [x], side = node.inputs, node.attrs["blocksize"]
    if is_static(x.shape) or not x.shape or not isinstance(x.shape[1], int) or not is_float32(x):
        return False
    deep = x.shape[1] if node.op == "DepthToSpace" else x.shape[1] * side**2
    picks: Array = np.eye(deep, dtype=np.float32)
    if node.attrs.get("mode", "DCR") == "DCR":
        picks = picks.reshape(deep, side, side, -1).transpose(0, 3, 1, 2)
    op, window = "ConvTranspose" if node.op == "DepthToSpace" else "Conv", [side, side]
    return editor.become(node, op, x, picks.reshape(deep, -1, *window), kernel_shape=window, strides=window)


@rule("Resize")
def resize_height_and_width(node: gs.Node, editor: Editor) -> bool:
    """OpenCV resizes only the last two of four axes."""
    source, scales = node.inputs[0], value_of(operand(node, 2))
    if scales is None or scales.shape != (4,) or scales[1] == 1 or scales[3] != 1:
        return False
    moved = editor.stepper(node)("Transpose", source, perm=[0, 3, 1, 2])
    twin = editor.add_twin(node, [moved, None, scales[[0, 3, 1, 2]]], "nchw")
    return editor.forward(node, twin, "Transpose", perm=[0, 2, 3, 1])


@rule("Resize")
def resize_plainly(node: gs.Node, editor: Editor) -> bool:
    """OpenCV is right on linear resizes and on whole repeats, given constant factors or sizes."""
    attrs, before, after = node.attrs, node.inputs[0].shape, node.outputs[0].shape
    scales, grid = value_of(operand(node, 2)), attrs.get(GRID, "half_pixel")
    is_spatial = rank_of(node.inputs[0]) == 4 and after and before[1] == after[1] and "axes" not in attrs
    if not is_spatial or attrs.get("antialias") or attrs.get("mode") == "cubic" or grid not in _LINEAR_GRIDS:
        return gather_pixels(node, editor)
    is_whole = scales is not None and scales.size and not (scales % 1).any()
    if attrs.get("mode", "nearest") == "nearest":
        if is_whole and dict(attrs) == _REPEAT:
            return False
        if is_whole and grid == "half_pixel" and attrs.get("nearest_mode", "round").startswith("round"):
            return editor.become(node, "Resize", *node.inputs, **_REPEAT)
        return gather_pixels(node, editor)
    sizes = operand(node, 3)
    if not isinstance(sizes, gs.Variable) or not is_static([*before[2:], *after[2:]]):
        return False
    # Only the batch was computed. The factors are rounded up, so that no pixel is lost.
    exact = np.divide(after[2:], before[2:])
    factors = np.where(np.float32(exact) < exact, np.nextafter(np.float32(exact), np.inf), exact)
    return editor.set_inputs(node, node.inputs[0], None, np.array([1, 1, *factors], np.float32))


RULES = (
    in_two_dimensions("Conv", "ConvTranspose", "AveragePool", "MaxPool"),
    dilate_kernel,
    crop_after_transposed_convolution,
    state_kernel_shape,
    pad_before_averaging,
    shuffle_by_convolving,
    resize_height_and_width,
    resize_plainly,
)
