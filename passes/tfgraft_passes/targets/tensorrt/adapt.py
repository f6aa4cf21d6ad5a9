"""Rewrite what TensorRT's parser does not document into what it does."""

import numpy as np
import onnx_graphsurgeon as gs

from tfgraft_passes.editor import Editor, editing, rule
from tfgraft_passes.op_kinds import RESHAPES
from tfgraft_passes.simplify.drop_no_ops import RULES as DROP_NO_OPS
from tfgraft_passes.simplify.fold_constants import fold_constants
from tfgraft_passes.simplify.gathered_resize import gather_pixels
from tfgraft_passes.simplify.merge_duplicates import merge_nodes
from tfgraft_passes.targets import quantised, spellings, windows
from tfgraft_passes.targets.obstacles import Obstacle
from tfgraft_passes.targets.spellings import cast, compute_as
from tfgraft_passes.targets.tensorrt.documented import TYPES, typed_tensors, undocumented, why_not
from tfgraft_passes.tensors import dtype_of, scalar_of, value_of

_UNIT_GRID = np.float32(1), np.int8(0)
_NARROW = ("bool", "uint8", "int8", "uint16", "int16")
# These only move or compare their numbers, so a wider type changes nothing.
_EXACT_WHEN_WIDER = RESHAPES | {
    "Concat",
    "Expand",
    "Gather",
    "GatherND",
    "Pad",
    "ScatterND",
    "Slice",
    "Split",
}
_EXACT_WHEN_WIDER |= {"Identity", "Shape", "Tile", "Transpose", "Where", "ArgMax", "ArgMin", "Max", "Min"}
_EXACT_WHEN_WIDER |= {"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "ReduceMax", "ReduceMin"}


def adapt_for_tensorrt(graph: gs.Graph) -> list[Obstacle]:
    spellings.compute_in_single(graph, "float64")  # as the parser would, but so the check sees it
    with editing(graph) as editor:
        editor.sweep(dequantise_symmetrically, widen_before_lookup, merge_nodes)
        editor.sweep(quantise_symmetrically, widen_by_dequantising)
        editor.sweep(fold_constants, *RULES)
        editor.sweep(fold_constants, skip_narrow_tensor, *DROP_NO_OPS)
    return undocumented(graph)


@rule("DequantizeLinear")
def dequantise_symmetrically(node: gs.Node, editor: Editor) -> bool:
    """A grid with an offset cannot be moved without changing the numbers, so its rounding is done in float."""
    return bool(why_not(node)) and quantised.dequantise.apply(node, editor)


@rule("QuantizeLinear")
def quantise_symmetrically(node: gs.Node, editor: Editor) -> bool:
    """Cast makes no int8, so an int8 output is rounded in float and then quantised with a scale of 1."""
    if not why_not(node):
        return False
    if dtype_of(node.outputs[0]) != np.int8:
        return quantised.quantise.apply(node, editor)
    rounded = quantised.levels(node, editor.stepper(node))
    return rounded is not None and editor.become(node, node.op, rounded, *_UNIT_GRID)


@rule("Cast")
def widen_before_lookup(node: gs.Node, editor: Editor) -> bool:
    """Gather takes no int8, so an embedding table is widened whole. It stays int8 in the file."""
    lookup = editor.producer(node.inputs[0], "Gather")
    if lookup is None or dtype_of(lookup.inputs[0]) != np.int8 or dtype_of(node.outputs[0]) != np.float32:
        return False
    table = editor.stepper(node)("DequantizeLinear", lookup.inputs[0], *_UNIT_GRID)
    return editor.become(node, "Gather", table, lookup.inputs[1], **lookup.attrs)


@rule("Cast")
def widen_by_dequantising(node: gs.Node, editor: Editor) -> bool:
    """Cast takes no int8, and uint8 only from an input."""
    [whole], stored = node.inputs, value_of(node.inputs[0])
    if dtype_of(node.outputs[0]) != np.float32:
        return False
    if dtype_of(whole) == np.int8:
        return editor.become(node, "DequantizeLinear", whole, *_UNIT_GRID)
    if stored is None or stored.dtype != np.uint8:
        return False
    signed = editor.stepper(node)("DequantizeLinear", (stored ^ 128).view(np.int8), *_UNIT_GRID)
    return editor.become(node, "Add", signed, np.float32(128))


@rule(*_EXACT_WHEN_WIDER)
def widen_small_integers(node: gs.Node, editor: Editor) -> bool:
    dtype = dtype_of(typed_tensors(node)[0])
    if dtype is None or dtype.name not in _NARROW or dtype.name in TYPES[node.op]:
        return False
    places = [i for i, x in enumerate(node.inputs) if dtype_of(x) == dtype and (i or node.op != "Where")]
    return compute_as(node, editor, np.int32, places)


@rule("Cast")
def skip_narrow_tensor(node: gs.Node, editor: Editor) -> bool:
    """Cast(Cast(x, uint8)) -> x modulo 256, since uint8 may only enter or leave the model."""
    inner, step = editor.producer(node.inputs[0], "Cast"), editor.stepper(node)
    if inner is None or dtype_of(node.inputs[0]) != np.uint8:
        return False
    wrapped = step("Mod", cast(step, inner.inputs[0], np.int32), np.int32(256))
    return editor.set_inputs(node, wrapped)


@rule("NonZero")
def find_among_floats(node: gs.Node, editor: Editor) -> bool:
    step = editor.stepper(node)
    return bool(why_not(node)) and editor.set_inputs(
        node, cast(step, cast(step, node.inputs[0], bool), np.float32)
    )


@rule("CumSum")
def count_in_float(node: gs.Node, editor: Editor) -> bool:
    """A running count of flags or ones, which float32 holds exactly for any tensor that fits a GPU."""
    maker = editor.producer(node.inputs[0], "Cast", "Expand")
    is_count = maker is not None and (
        dtype_of(maker.inputs[0]) == np.bool_ or scalar_of(maker.inputs[0]) == 1
    )
    return is_count and bool(why_not(node)) and compute_as(node, editor, np.float32, [0])


@rule("BitwiseAnd")
def mask_by_remainder(node: gs.Node, editor: Editor) -> bool:
    for x, other in (node.inputs, node.inputs[::-1]):
        mask = scalar_of(other)
        if mask is not None and 0 <= mask < 2**30 and not int(mask) & (int(mask) + 1):
            return editor.become(node, "Mod", x, other.values + np.ones((), other.values.dtype))
    return False


@rule("Resize")
def resize_by_gathering(node: gs.Node, editor: Editor) -> bool:
    return bool(why_not(node)) and gather_pixels(node, editor)


@rule("TopK")
def sort_always(node: gs.Node, editor: Editor) -> bool:
    is_unsorted = not node.attrs.get("sorted", 1)
    return is_unsorted and editor.become(node, "TopK", *node.inputs, **{**node.attrs, "sorted": 1})


RULES = (
    widen_small_integers,
    find_among_floats,
    count_in_float,
    spellings.compute_on_both_choices,
    mask_by_remainder,
    resize_by_gathering,
    sort_always,
    spellings.clip_integers_by_extremes,
    spellings.gather_instead_of_compressing,
    windows.in_two_dimensions("AveragePool", "MaxPool"),
)
