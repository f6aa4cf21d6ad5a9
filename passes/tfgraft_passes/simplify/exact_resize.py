"""Repair the Resize nodes that onnxruntime would not run as TensorFlow does."""

from dataclasses import dataclass

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from tfgraft_passes.editor import Editor, Step, rewrite, rule
from tfgraft_passes.graphs import walk
from tfgraft_passes.records import Edit
from tfgraft_passes.simplify.gathered_resize import gather_pixels
from tfgraft_passes.tensors import Array, Dim, operand

_ROUNDING = {"asymmetric": "floor", "align_corners": "round_prefer_ceil", "half_pixel": "round_prefer_ceil"}
_SAMPLE_SIZE = 4096  # stands for any size when only the factor is known


@dataclass(frozen=True)
class ExactResize:
    """Resize(nearest) -> Gather, and Resize(cubic) -> a weighted Gather, only where needed.

    Where a sample falls on the border of two pixels, float32 rounding picks one, and the two
    libraries round differently. A cubic Resize that shrinks fails in onnxruntime once its
    optimiser has moved a Transpose through it. The model's meaning stays, so there are no records.
    """

    def __call__(self, graph: gs.Graph) -> tuple[Edit, ...]:
        if any(node.op == "Resize" for node in walk(graph)):
            rewrite(graph, _repair)
        return ()


@rule("Resize")
def _repair(node: gs.Node, editor: Editor) -> bool:
    before, after = node.inputs[0].shape, node.outputs[0].shape
    has_sizes = operand(node, 3) is not None and "axes" not in node.attrs
    if not has_sizes or before is None or after is None or len(before) != 4:
        return False
    sizes = [_numbers(editor, before[axis], after[axis]) for axis in (2, 3)]
    grid, mode = node.attrs.get("coordinate_transformation_mode"), node.attrs.get("mode", "nearest")
    if mode == "cubic":
        return not all(pair and pair[0] <= pair[1] for pair in sizes) and gather_pixels(node, editor)
    if mode != "nearest" or grid not in _ROUNDING or node.attrs.get("nearest_mode") != _ROUNDING[grid]:
        return False
    is_known = grid != "align_corners" or all(isinstance(size, int) for size in before[2:])
    if is_known and all(pair and _agree(grid, *pair) for pair in sizes):
        return False
    step = editor.stepper(node)
    rows, columns = (_pixels(step, grid, node, axis) for axis in (2, 3))
    return editor.become(node, "Gather", step("Gather", node.inputs[0], rows, axis=2), columns, axis=3)


def _numbers(editor: Editor, old: Dim, new: Dim) -> tuple[int, int] | None:
    """The two sizes, or an example of them if one is a known multiple of the other."""
    if isinstance(old, int) and isinstance(new, int):
        return old, new
    factor = editor.shapes.dims.quotient(new, old)
    return (_SAMPLE_SIZE, _SAMPLE_SIZE * factor) if isinstance(factor, int) else None


def _agree(grid: str, old: int, new: int) -> bool:
    """Whether TensorFlow, onnxruntime and exact arithmetic all pick the same pixels."""
    single, places = np.float32, np.arange(new)
    x = places.astype(single)
    found: list[Array]
    if grid == "align_corners":
        last, steps = old - 1, max(new - 1, 1)
        found = [(2 * places * last + steps) // (2 * steps), x * (single(last) / single(steps)) + single(0.5)]
        found.append(x * single(last) / single(steps) + single(0.5))
    else:
        shift = single(0.5 if grid == "half_pixel" else 0)
        found = [(2 * places + int(2 * shift)) * old // (2 * new), (x + shift) * (single(old) / single(new))]
        found.append((x + shift) / (single(new) / single(old)))
    return all(np.array_equal(np.floor(other), found[0]) for other in found[1:])


def _pixels(step: Step, grid: str, node: gs.Node, axis: int) -> gs.Tensor:
    """The input pixel for each output pixel, by TensorFlow's float32 arithmetic."""
    old, new = (
        step("Cast", step("Gather", sizes, np.int64(axis)), to=onnx.TensorProto.FLOAT)
        for sizes in (step("Shape", node.inputs[0]), node.inputs[3])
    )
    places, last = step("Range", 0, new, 1), step("Sub", old, 1)
    if grid == "align_corners":
        scale = step("Div", last, step("Max", step("Sub", new, 1), 1))
        centres = step("Add", step("Mul", places, scale), 0.5)
    else:
        places = step("Add", places, 0.5) if grid == "half_pixel" else places
        centres = step("Mul", places, step("Div", old, new))
    return step("Cast", step("Min", step("Floor", centres), last), to=onnx.TensorProto.INT64)
