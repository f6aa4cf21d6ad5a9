"""QuantizeLinear and DequantizeLinear as float arithmetic, for a target that lacks their grid.

The numbers stay as they are and the weights stay small, but nothing is computed in integers any more.
"""

from typing import NamedTuple

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from tfgraft_passes.editor import Editor, Step, rule
from tfgraft_passes.origins import helper, origin_of
from tfgraft_passes.targets.spellings import cast
from tfgraft_passes.tensors import Array, dtype_of, operand, value_of


class _Grid(NamedTuple):
    """In float32, and shaped to broadcast against the node's input."""

    scale: Array
    zero: Array


def _grid_of(node: gs.Node) -> _Grid | None:
    shape, scale, zero = node.inputs[0].shape, value_of(node.inputs[1]), operand(node, 2)
    if scale is None or scale.dtype != np.float32 or scale.ndim > 1 or isinstance(zero, gs.Variable):
        return None
    if scale.size > 1 and shape is None:
        return None
    axis = scale.size > 1 and node.attrs.get("axis", 1) % len(shape)
    dims = [-1 if other == axis else 1 for other in range(len(shape))] if scale.size > 1 else []
    offset = np.zeros_like(scale) if zero is None else zero.values.astype(np.float32)
    return _Grid(scale.reshape(dims), offset.reshape(dims))


def levels(node: gs.Node, step: Step) -> gs.Tensor | None:
    """What a QuantizeLinear gives, in float32."""
    if (grid := _grid_of(node)) is None:
        return None
    limits, steps = np.iinfo(dtype_of(node.outputs[0]) or np.uint8), step("Div", node.inputs[0], grid.scale)
    return step("Clip", step("Add", step("Round", steps), grid.zero), limits.min, limits.max)


@rule("DequantizeLinear")
def dequantise(node: gs.Node, editor: Editor) -> bool:
    (whole, *_), step, grid = node.inputs, editor.stepper(node), _grid_of(node)
    if grid is None:
        return False
    maker = editor.producer(whole, "QuantizeLinear")
    if maker is None or (rounded := levels(maker, step)) is None:
        real = cast(step, whole, np.float32)
        return editor.become(
            node, "Mul", step("Sub", real, grid.zero) if grid.zero.any() else real, grid.scale
        )
    # In int32, which every target has, these steps from zero can still be compared with the source's integers.
    steps = helper(cast(step, step("Sub", rounded, grid.zero), np.int32), origin_of(whole))
    return editor.become(node, "Mul", cast(step, steps, np.float32), grid.scale)


@rule("QuantizeLinear")
def quantise(node: gs.Node, editor: Editor) -> bool:
    """For those that are left once `dequantise` has had its sweep."""
    rounded, dtype = levels(node, editor.stepper(node)), np.dtype(dtype_of(node.outputs[0]) or np.uint8)
    code = onnx.helper.np_dtype_to_tensor_dtype(dtype)
    return rounded is not None and editor.become(node, "Cast", rounded, to=code)
