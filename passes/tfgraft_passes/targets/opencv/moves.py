"""Pads, slices and repeats that OpenCV rejects or computes wrongly."""

import numpy as np
import onnx_graphsurgeon as gs

from tfgraft_passes.editor import Editor, rule
from tfgraft_passes.targets.spellings import END
from tfgraft_passes.tensors import axes_of, ints, operand, value_of

_MOST_PARTS = 32  # of a Concat that stands for a Pad or a Tile


@rule("Pad")
def pad_by_copying(node: gs.Node, editor: Editor) -> bool:
    """OpenCV 4 mirrors only the last two of four axes, and repeats no edge."""
    source, pads, mode = node.inputs[0], value_of(operand(node, 1)), node.attrs.get("mode", "constant")
    if mode not in ("reflect", "edge") or pads is None or operand(node, 3) is not None or pads.min() < 0:
        return False
    step, sides = editor.stepper(node), pads.reshape(2, -1).T.tolist()
    if mode == "reflect" and len(sides) == 4 and sides[:2] == [[0, 0], [0, 0]]:
        return False
    for axis, (before, after) in enumerate(sides):
        size = node.inputs[0].shape and node.inputs[0].shape[axis]
        if (before or after) and isinstance(size, int):
            source = step("Gather", source, np.pad(ints(range(size)), (before, after), mode), axis=axis)
        elif before or after:
            places = np.pad(ints([*range(before + 1), *range(-after - 1, 0)]), (before, after), mode).tolist()
            rows = [
                step("Slice", source, ints([place]), ints([place + 1 or END]), ints([axis]))
                for place in places[:before] + places[len(places) - after :]
            ]
            source = step("Concat", *rows[:before], source, *rows[before:], axis=axis)
    return editor.become(node, "Identity", source)


@rule("Slice")
def gather_instead_of_stepping(node: gs.Node, editor: Editor) -> bool:
    """OpenCV 4 takes no step backwards."""
    source, (starts, ends, steps) = node.inputs[0], (value_of(operand(node, index)) for index in (1, 2, 4))
    if starts is None or ends is None or steps is None or not source.shape or steps.min() > 0:
        return False
    axes = axes_of(node, len(source.shape), 3) if operand(node, 3) else list(range(len(steps)))
    index = int(steps.argmin())
    if axes is None or not isinstance(size := source.shape[axes[index]], int):
        return False
    if len(axes) > 1:
        rest = [np.delete(ints(part), index) for part in (starts, ends, axes, steps)]
        source = editor.stepper(node)("Slice", source, *rest)
    places = ints(range(size)[starts[index] : ends[index] : steps[index]])
    return editor.become(node, "Gather", source, places, axis=axes[index])


@rule("Tile")
def tile_by_joining(node: gs.Node, editor: Editor) -> bool:
    """OpenCV 4's Tile goes wrong where more than one axis comes before the repeated one."""
    source, repeats = node.inputs[0], value_of(node.inputs[1])
    if repeats is None or not repeats.all():
        return False
    step = editor.stepper(node)
    for axis, count in enumerate(repeats.tolist()):
        size = node.inputs[0].shape and node.inputs[0].shape[axis]
        if count > _MOST_PARTS and isinstance(size, int):
            source = step("Gather", source, np.tile(ints(range(size)), count), axis=axis)
        elif count > 1:
            source = step("Concat", *[source] * count, axis=axis)
    return editor.become(node, "Identity", source)


@rule()
def give_own_constants(node: gs.Node, editor: Editor) -> bool:
    """OpenCV 4 makes a layer of a constant that some ops read, and other readers then take it for data.

    It also rejects one that is joined twice, and rearranges a Pad's in place.
    """
    for index, tensor in enumerate(node.inputs):
        if not isinstance(tensor, gs.Constant):
            continue
        others = (reader for reader in editor.readers(tensor) if reader is not node)
        is_repeated = any(x is tensor for x in node.inputs[:index])
        if is_repeated or any(x.op != node.op or node.op in ("Concat", "Pad") for x in others):
            return editor.set_inputs(node, *node.inputs[:index], tensor.values, *node.inputs[index + 1 :])
    return False


RULES = (pad_by_copying, gather_instead_of_stepping, tile_by_joining)
