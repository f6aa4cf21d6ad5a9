"""Write a block as ONNX's Attention op."""

from typing import NamedTuple

import numpy as np
import onnx_graphsurgeon as gs

from tfgraft_passes.editor import Editor, Operand, Step
from tfgraft_passes.origins import swap_names
from tfgraft_passes.simplify.attention.block import (
    Block,
    added_mask,
    adds_exactly,
    any_in_row,
    fill_of,
    largest,
    row_factors,
    with_axes,
)
from tfgraft_passes.simplify.attention.scores import Bias
from tfgraft_passes.simplify.layout.transposes import compose
from tfgraft_passes.tensors import Dim, ints, operand, perm_of, rank_of, value_of

_SWAP = [0, 2, 1, 3]  # between [batch, heads, rows, size] and [batch, rows, heads, size]
_LOWEST = np.finfo(np.float32).min
_Axis = tuple[gs.Tensor, int]


class _Heads(NamedTuple):
    """A tensor, and the order of its axes that gives [batch, heads, rows, size]."""

    tensor: gs.Tensor
    order: list[int]

    def size(self, axis: int) -> Dim:
        size: Dim = self.tensor.shape[self.order[axis]]
        return size


def _traced(tensor: gs.Tensor, order: list[int], editor: Editor) -> _Heads:
    transpose = editor.producer(tensor, "Transpose")
    perm = transpose and perm_of(transpose)
    return _Heads(transpose.inputs[0], compose(perm, order)) if transpose and perm else _Heads(tensor, order)


def _unrepeated(heads: _Heads, editor: Editor) -> _Heads:
    """Grouped-query attention repeats each head of the keys and values, which the op does by itself."""
    resize = editor.producer(heads.tensor, "Resize")
    scales = value_of(operand(resize, 2)) if resize else None
    if resize is None or scales is None or scales.shape != (4,):
        return heads
    modes = [resize.attrs.get(name) for name in ("mode", "coordinate_transformation_mode", "nearest_mode")]
    factors = scales[heads.order].tolist()
    if modes != ["nearest", "asymmetric", "floor"] or factors != [1, int(factors[1]), 1, 1]:
        return heads
    return _traced(resize.inputs[0], heads.order, editor)


def _operands(block: Block, editor: Editor, step: Step) -> tuple[_Heads, _Heads, _Heads] | None:
    """Query, key and value, if the op takes their numbers of heads and their sizes."""
    tensors = [*block.scores.product.inputs, block.node.inputs[1]]
    sizes = [tensors[0].shape[-1], tensors[1].shape[-2], tensors[2].shape[-1]]
    counts = [t.shape[1] if block.rank == 4 else 1 for t in (*tensors, block.node.outputs[0])]
    if not all(isinstance(size, int) and size for size in sizes + counts):
        return None
    if counts[0] != counts[3] or counts[1] != counts[2]:
        return None
    if block.rank == 3:
        tensors[1] = step("Transpose", tensors[1], perm=[0, 2, 1])
        query, key, value = (_Heads(step("Unsqueeze", tensor, ints([2])), _SWAP) for tensor in tensors)
        return query, key, value
    orders = [0, 1, 2, 3], [0, 1, 3, 2], [0, 1, 2, 3]
    queries, keys, values = (_traced(t, order, editor) for t, order in zip(tensors, orders, strict=True))
    few_keys, few_values = _unrepeated(keys, editor), _unrepeated(values, editor)
    return (
        (queries, few_keys, few_values) if few_keys.size(1) == few_values.size(1) else (queries, keys, values)
    )


class _Sizes:
    """MatMul and Add broadcast where the op wants equal sizes. This expands what may be too small."""

    def __init__(self, editor: Editor, step: Step) -> None:
        self._editor, self._step = editor, step

    def _read(self, tensor: gs.Tensor, axis: int) -> Operand:
        """One size as a vector. Layers share it, so that they also share the mask that it shapes."""
        size, notes = tensor.shape[axis], self._editor.notes
        if isinstance(size, int):
            return ints([size])
        if self._editor.producer(notes.get((_Sizes, size))) is None:
            notes[_Sizes, size] = self._step("Gather", self._step("Shape", tensor), ints([axis]))
        known: gs.Tensor = notes[_Sizes, size]
        return known

    def expand(self, tensor: gs.Tensor, wanted: dict[int, list[_Axis]]) -> gs.Tensor:
        """Broadcast each axis in `wanted` against the axes that are listed for it."""
        dims, shape = self._editor.shapes.dims, list(tensor.shape)
        target: list[Operand] = [ints([1])] * len(shape)
        for axis, others in wanted.items():
            own = shape[axis]
            larger = {t.shape[i]: (t, i) for t, i in others if dims.broadcast([own, t.shape[i]]) != own}
            if larger:
                target[axis] = self._step("Max", *(self._read(*other) for other in larger.values()))
                shape[axis] = dims.broadcast([own, *larger])
        if shape == list(tensor.shape):
            return tensor
        expanded = self._step("Expand", tensor, self._step("Concat", *target, axis=0))
        expanded.shape = shape
        return expanded


def _may_be_extreme(block: Block, editor: Editor) -> bool:
    """Whether the mask may hold -inf or the lowest float. The op gives zeros for a row of those."""
    masks = block.scores.masks
    total = sum(largest(m.tensor, editor) if isinstance(m, Bias) else -fill_of(m, block) for m in masks)
    return not total < -float(_LOWEST)


def _stated_batch(block: Block, editor: Editor) -> Dim:
    """The batch size that the model names when it joins the heads again."""
    tensor = block.node.outputs[0]
    for op in ("Transpose", "Reshape"):
        readers = list(editor.readers(tensor))
        if len(readers) != 1 or readers[0].op != op:
            return None
        tensor = readers[0].outputs[0]
    return tensor.shape[0] if rank_of(tensor) == 3 else None


def _by_head(tensor: gs.Tensor, block: Block, step: Step) -> gs.Tensor:
    """A mask, or one number for each row, with the axes [batch, heads, rows, keys]."""
    tensor = with_axes(tensor, block.rank, step)
    return tensor if block.rank == 4 else step("Unsqueeze", tensor, ints([1]))


def _mask(block: Block, editor: Editor, step: Step) -> tuple[gs.Tensor | None, list[tuple[str, gs.Tensor]]]:
    """The op's mask, and the ops with a number for each row that then give empty rows their values."""
    mask, factors = added_mask(block, step), row_factors(block, step)
    repairs = [] if factors is None else [("Mul", _by_head(factors, block, step))]
    if mask is None:
        return None, repairs
    mask = _by_head(mask, block, step)
    if _may_be_extreme(block, editor):
        repairs.append(("Div", any_in_row(step("Greater", mask, -np.inf), step)))  # a row of -inf is 0 / 0
        mask = step("Where", step("Equal", mask, _LOWEST), np.nextafter(_LOWEST, np.float32(0)), mask)
    return mask, repairs


def _arranged(heads: _Heads, is_packed: bool, editor: Editor, step: Step) -> gs.Tensor:
    """As [batch, rows, heads * size] if packed, and else as [batch, heads, rows, size]."""
    if not is_packed:
        return step("Transpose", heads.tensor, perm=heads.order)
    rows_first = step("Transpose", heads.tensor, perm=compose(heads.order, _SWAP))
    return step("Reshape", rows_first, ints([0, 0, editor.shapes.dims.product(rows_first.shape[2:])]))


def write_op(block: Block, editor: Editor) -> bool:
    node, step = block.node, editor.stepper(block.softmax)
    if not adds_exactly(block) or (operands := _operands(block, editor, step)) is None:
        return False
    query, key, value = operands
    # With the heads side by side, as projections give them, the op needs no Transpose. A cache has them apart.
    is_packed = key.order[1] == value.order[1] == 2
    q, k, v = (_arranged(heads, is_packed, editor, step) for heads in operands)
    mask, repairs = _mask(block, editor, step)

    sizes, rows = _Sizes(editor, step), 1 if is_packed else 2
    batches, query_rows = [(tensor, 0) for tensor in (q, k, v)], []
    if mask is not None:
        batches += [] if _stated_batch(block, editor) == query.size(0) else [(mask, 0)]
        query_rows = [(mask, 2)]
        mask = sizes.expand(mask, {2: [(q, rows)], 3: [(v, rows)]})
    inputs = [
        sizes.expand(q, {0: batches, rows: query_rows}),
        sizes.expand(k, {0: batches, rows: [(v, rows)]}),
        sizes.expand(v, {0: batches}),
        mask,
    ]
    counts = {"q_num_heads": query.size(1), "kv_num_heads": key.size(1)} if is_packed else {}
    name = f"{node.name}__attention"
    fused = editor.add_node("Attention", name, inputs, {"scale": block.scores.scale, **counts}, [name])
    swap_names(fused, block.softmax)

    # The old sizes are kept, so that the Reshapes on both sides are seen to cancel.
    result, shape, heads = fused.outputs[0], node.outputs[0].shape, [query.size(1), value.size(3)]
    result.shape = [shape[0], shape[-2], editor.shapes.dims.product(heads)] if is_packed else shape
    if is_packed:
        result = step("Reshape", result, ints([0, 0, *heads]))
    for op, by_row in repairs:
        known = result.shape
        result = step(op, result, step("Transpose", by_row, perm=_SWAP) if is_packed else by_row)
        result.shape = known
    if block.rank == 3:
        return editor.become(node, "Squeeze", result, ints([2]))
    return editor.become(node, "Transpose", result, perm=_SWAP if is_packed else [0, 1, 2, 3])
