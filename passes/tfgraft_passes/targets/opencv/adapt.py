"""Apply the rewrites that OpenCV needs."""

import onnx_graphsurgeon as gs

from tfgraft_passes.editor import Editor, editing, rule
from tfgraft_passes.graphs import walk
from tfgraft_passes.simplify import drop_no_ops
from tfgraft_passes.simplify.fold_constants import fold_constants
from tfgraft_passes.simplify.fuse import spell_out
from tfgraft_passes.simplify.merge_duplicates import merge_nodes
from tfgraft_passes.targets import quantised, spellings
from tfgraft_passes.targets.obstacles import Obstacle
from tfgraft_passes.targets.opencv import arithmetic, images, moves, recurrent, sizes
from tfgraft_passes.tensors import dtype_of, is_random, is_standard, value_of


@rule()
def fold_all_but_half_weights(node: gs.Node, editor: Editor) -> bool:
    """A kernel that is stored in float16 stays so however small it is, and OpenCV widens it as it loads."""
    stored = value_of(node.inputs[0]) if node.op == "Cast" else None
    is_kernel = stored is not None and stored.dtype == "f2" and stored.squeeze().ndim > 1
    return not is_kernel and fold_constants.apply(node, editor)


_CLEAN_UP = (fold_all_but_half_weights, *drop_no_ops.RULES)


def adapt_for_opencv(graph: gs.Graph) -> list[Obstacle]:
    """The obstacles are those of every OpenCV. What else the installed one fails on shows when it runs."""
    spellings.compute_in_single(graph, "float64", "float16")
    with editing(graph) as editor:
        editor.sweep(*_CLEAN_UP, sizes.assume_not_empty, recurrent.unroll_loop)
    with editing(graph) as editor:  # shapes are inferred afresh, and more of them are known
        editor.sweep(*_CLEAN_UP, sizes.drop_full_gather)
        editor.sweep(quantised.dequantise, merge_nodes)
        editor.sweep(quantised.quantise)
        editor.sweep(*_CLEAN_UP, recurrent.unroll, spell_out.spell_out_gelu)
        editor.sweep(*_CLEAN_UP, *sizes.RULES, *images.RULES, *moves.RULES, *arithmetic.RULES)
        editor.sweep(*arithmetic.LAST)
        editor.sweep(moves.give_own_constants)
    return [Obstacle.at(node, reason) for node in walk(graph) if (reason := _why_not(node))]


def _why_not(node: gs.Node) -> str | None:
    if any(dtype_of(tensor) == "O" for tensor in (*node.inputs, *node.outputs) if tensor.name):
        return "OpenCV has no strings"
    if is_random(node) and node.op != "Dropout":
        return "OpenCV's random numbers cannot be checked"
    return None if is_standard(node) else "OpenCV has only ONNX's standard ops"
