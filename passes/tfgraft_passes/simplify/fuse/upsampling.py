"""Nearest-neighbour upsampling as one Resize with constant scales."""

import numpy as np
import onnx_graphsurgeon as gs

from tfgraft_passes.editor import Editor, rule
from tfgraft_passes.tensors import Array, ints, is_float32, is_static, operand, rank_of, same_dims, value_of

_REPEAT = {"coordinate_transformation_mode": "asymmetric", "mode": "nearest", "nearest_mode": "floor"}


@rule("Reshape")
def repeat_to_resize(node: gs.Node, editor: Editor) -> bool:
    """Reshape(Tile(Unsqueeze(image))) -> Resize(image), which can change layout with its neighbours."""
    tile = editor.private(node.inputs[0], "Tile")
    repeats = tile and value_of(tile.inputs[1])
    if tile is None or repeats is None or rank_of(tile.inputs[0]) != 5 or not is_float32(tile.inputs[0]):
        return False
    source, axes = tile.inputs[0], np.flatnonzero(repeats != 1).tolist()
    if len(axes) != 1 or axes[0] < 2 or source.shape[axes[0]] != 1 or not repeats.all():
        return False
    axis, scales = axes[0], repeats[1:].tolist()
    image = [*source.shape[:axis], *source.shape[axis + 1 :]]
    scaled = [editor.shapes.dims.product(pair) for pair in zip(image, scales, strict=True)]
    if not same_dims(scaled, node.outputs[0].shape):
        return False
    squeezed = editor.add("Squeeze", f"{node.name}__image", source, ints([axis]))
    return editor.become(node, "Resize", squeezed, None, np.array(scales, np.float32), **_REPEAT)


def _repeats(node: gs.Node | None) -> Array | None:
    scales = node and value_of(operand(node, 2))
    if node is None or scales is None or dict(node.attrs) != _REPEAT:
        return None
    return scales if scales.size and np.all(scales % 1 == 0) else None


@rule("Resize")
def merge_repeats(node: gs.Node, editor: Editor) -> bool:
    """Repeating rows and then columns -> one Resize."""
    inner = editor.private(node.inputs[0], "Resize")
    first, then = _repeats(inner), _repeats(node)
    if inner is None or first is None or then is None:
        return False
    return editor.set_inputs(node, inner.inputs[0], None, first * then)


@rule("Resize")
def resize_by_factor(node: gs.Node, editor: Editor) -> bool:
    """Resize(sizes computed from the shape) -> Resize(scales), where they are whole numbers and so exact."""
    source, sizes = node.inputs[0], operand(node, 3)
    if sizes is None or source.shape is None or {"axes", "keep_aspect_ratio_policy"} & set(node.attrs):
        return False
    scales = [*map(editor.shapes.dims.quotient, node.outputs[0].shape or [None], source.shape)]
    if not is_static(scales) or 0 in scales:
        return False
    return editor.set_inputs(node, source, operand(node, 1), np.array(scales, np.float32))
