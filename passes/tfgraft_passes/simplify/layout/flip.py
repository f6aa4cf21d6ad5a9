"""Run one node in another layout: f(x) -> Transpose(f'(Transpose(x, inverse)), perm)."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_graphsurgeon as gs

from tfgraft_passes.editor import Editor, Operand
from tfgraft_passes.op_kinds import BROADCASTING, REDUCTIONS, UNARY
from tfgraft_passes.tensors import (
    axes_of,
    ints,
    inverse,
    is_standard,
    is_static,
    operand,
    perm_of,
    rank_of,
    value_of,
    with_rank,
)

# Ops with an `axis` attribute, and its default.
_AXIS = {"ArgMax": 0, "ArgMin": 0, "Concat": 0, "Gather": 0, "Split": 0, "Softmax": -1, "LogSoftmax": -1}
_QUANTISERS = ("QuantizeLinear", "DequantizeLinear")
FLIPPABLE = UNARY | BROADCASTING | REDUCTIONS | {*_AXIS, *_QUANTISERS, "Pad", "Resize", "Slice", "Tile"}


def _operands(node: gs.Node) -> list[gs.Tensor]:
    """The inputs that share the node's layout, as opposed to its axes, pads or bounds."""
    return list(node.inputs if node.op in BROADCASTING or node.op == "Concat" else node.inputs[:1])


def _is_single(tensor: gs.Tensor) -> bool:
    return tensor.shape is not None and all(dim == 1 for dim in tensor.shape)


def data_inputs(node: gs.Node) -> list[gs.Tensor]:
    """The inputs that need a Transpose at run time if the node changes layout."""
    return [t for t in _operands(node) if isinstance(t, gs.Variable) and not _is_single(t)]


def layout_rank(node: gs.Node) -> int | None:
    """The rank of the permutations that `node` can be flipped by, if any."""
    if node.op not in FLIPPABLE or not is_standard(node):
        return None
    data = data_inputs(node)
    rank = rank_of(data[0]) if data else None
    if rank is None or rank < 2 or any(rank_of(tensor) != rank for tensor in data):
        return None
    if any(len(tensor.shape) > rank for tensor in _operands(node)):
        return None
    return rank if _has_known_arguments(node, rank) else None


def _has_known_arguments(node: gs.Node, rank: int) -> bool:
    if node.op in REDUCTIONS:
        return axes_of(node, rank) is not None
    if node.op in ("Pad", "Slice") and operand(node, 3) is not None:
        return axes_of(node, rank, 3) is not None
    if node.op == "Slice":
        return is_static(node.inputs[1].shape)
    if node.op == "Gather":
        return rank_of(node.inputs[1]) == 1
    if node.op in _QUANTISERS:
        return rank_of(node.inputs[1]) == 0
    if node.op == "Resize":
        crops = node.attrs.get("coordinate_transformation_mode") == "tf_crop_and_resize"
        return "axes" not in node.attrs and not crops
    return True


def accepts(node: gs.Node, perm: Sequence[int]) -> bool:
    """Runtimes resize only the trailing axes well, so a Resize must end up channels-first."""
    if node.op != "Resize":
        return True
    before, after, scales = node.inputs[0].shape, node.outputs[0].shape, value_of(operand(node, 2))
    leading = inverse(perm)[:2]
    if scales is not None and scales.size:
        return all(scales[axis] == 1 for axis in leading)
    return after is not None and all(before[axis] == after[axis] for axis in leading)


def output_perm(node: gs.Node, perm: Sequence[int]) -> list[int]:
    """The Transpose that follows the flipped node; it is shorter if the node drops axes."""
    if node.attrs.get("keepdims", 1):
        return list(perm)
    dropped = axes_of(node, len(perm)) or [node.attrs.get("axis", 0) % len(perm)]
    return without_axes(perm, dropped)


def without_axes(perm: Sequence[int], dropped: Sequence[int]) -> list[int]:
    """A permutation with some axes of its result taken out."""
    kept = [source for axis, source in enumerate(perm) if axis not in dropped]
    return [sorted(kept).index(source) for source in kept]


def flip(node: gs.Node, perm: Sequence[int], editor: Editor) -> gs.Node:
    """Replace `node` by one that works on inputs as they were before Transpose(perm)."""
    operands = _operands(node)
    inputs: list[Operand] = [untransposed(tensor, perm, editor) for tensor in operands]
    inputs += node.inputs[len(operands) :]
    attrs = dict(node.attrs)
    _move_arguments(node, perm, inputs, attrs, editor)
    after = output_perm(node, perm)
    suffix = "nchw" if list(perm) == [0, *range(2, len(perm)), 1] else "permuted"
    flipped = editor.add_twin(node, inputs, suffix, attrs)
    editor.forward(node, flipped, "Transpose", perm=after)
    return flipped


def untransposed(tensor: gs.Tensor, perm: Sequence[int], editor: Editor) -> Operand:
    if _is_single(tensor):
        return tensor
    if isinstance(tensor, gs.Constant):
        return with_rank(tensor.values, len(perm)).transpose(inverse(perm))
    transpose = editor.producer(tensor, "Transpose")
    if transpose is not None and perm_of(transpose) == list(perm):
        return transpose.inputs[0]
    return editor.transpose(f"{tensor.name}__permuted", tensor, inverse(perm))


def _move_arguments(
    node: gs.Node, perm: Sequence[int], inputs: list[Operand], attrs: dict[str, Any], editor: Editor
) -> None:
    rank, back = len(perm), inverse(perm)

    def reorder(index: int, order: Sequence[int]) -> None:
        tensor = operand(node, index)
        if isinstance(tensor, gs.Variable):
            inputs[index] = editor.add("Gather", f"{node.name}__reordered", tensor, ints(order))
        elif tensor is not None and tensor.values.size:
            inputs[index] = np.take(tensor.values, order)

    def moved(axes: Sequence[int] | None) -> list[int]:
        return [perm[axis] for axis in axes or ()]

    if node.op in _AXIS:
        attrs["axis"] = perm[attrs.get("axis", _AXIS[node.op])]
    elif node.op in REDUCTIONS and "axes" in attrs:
        attrs["axes"] = sorted(moved(axes_of(node, rank)))
    elif node.op in REDUCTIONS:
        inputs[1] = ints(sorted(moved(axes_of(node, rank))))
    elif node.op == "Slice" or (node.op == "Pad" and operand(node, 3) is not None):
        axes = axes_of(node, rank, 3) or range(node.inputs[1].shape[0])
        inputs[3:4] = [np.array(moved(axes), node.inputs[1].dtype)]
    elif node.op == "Pad":
        reorder(1, back + [rank + axis for axis in back])
    elif node.op == "Tile":
        reorder(1, back)
    elif node.op == "Resize":
        reorder(2, back)
        reorder(3, back)
