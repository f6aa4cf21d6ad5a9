"""Lower a graph's opset: spell out what the older one lacks, then give each node its older signature.

onnx.version_converter does not serve here. It stops at the first op that it has no step for, and names no node.
"""

from itertools import accumulate, pairwise

import numpy as np
import onnx_graphsurgeon as gs

from tfgraft_passes.editor import Editor, Rule, editing, rule
from tfgraft_passes.graphs import walk
from tfgraft_passes.op_kinds import REDUCTIONS
from tfgraft_passes.simplify.fold_constants import fold_constants
from tfgraft_passes.simplify.fuse import spell_out
from tfgraft_passes.simplify.gathered_resize import gather_pixels
from tfgraft_passes.targets import quantised, spellings
from tfgraft_passes.targets.obstacles import Obstacle
from tfgraft_passes.targets.opset.signatures import signature_at
from tfgraft_passes.tensors import dtype_of, ints, is_float, is_standard, operand, rank_of, value_of

_EDITABLE = 13  # the passes write no older form than this
# These kept their signatures and changed their meaning, in the opset given.
_REDEFINED = {"RoiAlign": 16, "GridSample": 20, "DFT": 20, "GroupNormalization": 21}


def lower_opset(graph: gs.Graph, opset: int) -> list[Obstacle]:
    """The graph is of no use if there are obstacles."""
    obstacles: list[Obstacle] = []
    for stage in sorted({max(opset, _EDITABLE), opset}, reverse=True):
        if stage < graph.opset:
            _spell_out(graph, stage)
            obstacles += _change_signatures(graph, stage)
        if obstacles:
            break
    return obstacles


def _spell_out(graph: gs.Graph, opset: int) -> None:
    rules = [rule for since, some in _RULES.items() if opset < since <= graph.opset for rule in some]
    with editing(graph) as editor:
        editor.sweep(fold_constants, *rules)


def _change_signatures(graph: gs.Graph, opset: int) -> list[Obstacle]:
    obstacles, now = [], graph.opset
    for node in filter(is_standard, walk(graph)):
        first = since if (since := _REDEFINED.get(node.op, 0)) <= now else 0
        signature = signature_at(node, now, opset) if first <= opset else None
        if signature is None:
            later = (x for x in range(max(opset, first), now) if signature_at(node, now, x))
            needed = next(later, now)
            obstacles.append(Obstacle.at(node, f"it needs --opset {needed} or higher", needed))
            continue
        node.inputs, node.attrs = signature
        if node.op == "Resize" and opset < 13:  # these inputs could not be left out yet
            unused = gs.Constant(f"{node.name}__unused", np.zeros(0, np.float32))
            node.inputs = [tensor if tensor.name else unused for tensor in node.inputs]
    graph.opset = opset
    return obstacles


@rule("Softmax", "LogSoftmax", "Hardmax")
def normalise_last_axis(node: gs.Node, editor: Editor) -> bool:
    """Before opset 13 these work on all the axes from `axis` on, and its default is 1."""
    rank, axis = rank_of(node.inputs[0]), node.attrs.get("axis")
    if axis is None or (rank and axis == -1):
        return editor.become(node, node.op, *node.inputs, axis=rank - 1 if rank else -1)
    if not rank or axis == rank - 1:
        return False
    perm = list(range(rank))
    perm[axis], perm[-1] = perm[-1], perm[axis]
    moved = editor.stepper(node)("Transpose", node.inputs[0], perm=perm)
    return editor.forward(node, editor.add_twin(node, [moved], "last", {"axis": -1}), "Transpose", perm=perm)


@rule("Max", "Min")
def select_integers(node: gs.Node, editor: Editor) -> bool:
    if is_float(node.inputs[0]) or len(node.inputs) != 2:
        return False
    is_first = editor.stepper(node)("Greater" if node.op == "Max" else "Less", *node.inputs)
    return editor.become(node, "Where", is_first, *node.inputs)


@rule("Relu")
def relu_of_integers(node: gs.Node, editor: Editor) -> bool:
    [x] = node.inputs
    return not is_float(x) and editor.become(node, "Max", x, np.zeros((), dtype_of(x)))


@rule("Pow")
def match_exponent(node: gs.Node, editor: Editor) -> bool:
    base, exponent = node.inputs
    if not is_float(base) or dtype_of(base) == dtype_of(exponent):
        return False
    return editor.set_inputs(node, base, spellings.cast(editor.stepper(node), exponent, dtype_of(base)))


@rule("QuantizeLinear", "DequantizeLinear")
def one_scale_for_a_tensor(node: gs.Node, editor: Editor) -> bool:
    """One scale for each channel becomes float arithmetic, and then all of the model does.

    onnxruntime would round such weights again, to one scale, if it found them between quantised tensors.
    """
    if "by channel" not in editor.notes:
        editor.notes["by channel"] = any(map(_is_by_channel, walk(editor.graph)))
    if editor.notes["by channel"] and node.op == "DequantizeLinear":
        return quantised.dequantise.apply(node, editor)
    grid = [x.values for x in node.inputs[1:] if isinstance(x, gs.Constant)]
    if len(grid) < len(node.inputs) - 1 or _is_by_channel(node) or (not grid[0].ndim and not node.attrs):
        return False
    return editor.become(node, node.op, node.inputs[0], *(x.flat[0] for x in grid))


def _is_by_channel(node: gs.Node) -> bool:
    grid = map(value_of, node.inputs[1:] if node.op in ("QuantizeLinear", "DequantizeLinear") else ())
    return any(x is not None and (x != x.flat[0]).any() for x in grid)


@rule("Split")
def slice_at_computed_sizes(node: gs.Node, editor: Editor) -> bool:
    if not isinstance(sizes := operand(node, 1), gs.Variable):
        return False
    step, axis = editor.stepper(node), ints([node.attrs.get("axis", 0)])
    lengths = [step("Gather", sizes, ints([index])) for index in range(len(node.outputs))]
    edges = [ints([0]), *accumulate(lengths, lambda a, b: step("Add", a, b))]
    parts = [step("Slice", node.inputs[0], start, end, axis) for start, end in pairwise(edges)]
    return spellings.replace_outputs(node, parts, editor)


@rule("Split")
def split_by_sizes(node: gs.Node, editor: Editor) -> bool:
    """An older Split makes equal parts unless it is given their sizes."""
    if not (count := node.attrs.get("num_outputs")):
        return False
    x, axis = node.inputs[0], node.attrs.get("axis", 0)
    length = x.shape and x.shape[axis]
    part = -(-length // count) if isinstance(length, int) else None
    sizes = None if part is None else ints([part] * (count - 1) + [length - part * (count - 1)])
    return editor.become(node, "Split", x, sizes, axis=axis)


@rule(*REDUCTIONS)
def settle_empty_axes(node: gs.Node, editor: Editor) -> bool:
    axes = value_of(operand(node, 1))
    if not node.attrs.get("noop_with_empty_axes") or axes is None or not axes.size:
        return False
    return editor.become(node, node.op, *node.inputs, keepdims=node.attrs.get("keepdims", 1))


@rule("Resize")
def resize_without_options(node: gs.Node, editor: Editor) -> bool:
    return bool(node.attrs.get("antialias") or "axes" in node.attrs) and gather_pixels(node, editor)


@rule("Shape")
def slice_whole_shape(node: gs.Node, editor: Editor) -> bool:
    if not node.attrs:
        return False
    bounds = ints([node.attrs.get("start", 0)]), ints([node.attrs.get("end", spellings.END)])
    return editor.become(node, "Slice", editor.stepper(node)("Shape", node.inputs[0]), *bounds)


@rule("Reshape")
def forget_allowzero(node: gs.Node, editor: Editor) -> bool:
    """The two readings differ only on an empty tensor, where the older one fails to run."""
    target = value_of(node.inputs[1])
    is_alike = "allowzero" in node.attrs and (target is None or bool(target.all()))
    return is_alike and editor.become(node, "Reshape", *node.inputs)


# By the opset that made each rule needless.
_RULES: dict[int, tuple[Rule, ...]] = {
    20: (spell_out.spell_out_gelu,),
    18: (split_by_sizes, settle_empty_axes, resize_without_options, spellings.spell_out_mish),
    17: (spell_out.spell_out_layer_norm,),
    15: (slice_whole_shape,),
    14: (spell_out.spell_out_hard_swish, spellings.mask_triangle, relu_of_integers, forget_allowzero),
    13: (normalise_last_axis, one_scale_for_a_tensor, slice_at_computed_sizes, settle_empty_axes),
    12: (
        spellings.spell_out_or_equal,
        spellings.spell_out_celu,
        spellings.clip_integers_by_extremes,
        select_integers,
        match_exponent,
    ),
}
