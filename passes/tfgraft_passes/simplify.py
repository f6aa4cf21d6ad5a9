"""The passes that keep a model's meaning, in order."""

import onnx_graphsurgeon as gs

from tfgraft_passes import drop_no_ops
from tfgraft_passes.bind_shapes import name_dynamic_dims
from tfgraft_passes.editor import editing
from tfgraft_passes.fold_constants import fold_constants, take_constant_branch
from tfgraft_passes.merge_duplicates import merge_constants, merge_nodes

CLEAN_UP = (fold_constants, take_constant_branch, *drop_no_ops.RULES)


def simplify(graph: gs.Graph) -> None:
    """Make `graph` smaller and faster, in place, and give its tensors types and shapes."""
    name_dynamic_dims(graph)
    with editing(graph) as editor:
        editor.sweep(*CLEAN_UP, merge_nodes)
        editor.sweep(merge_constants)
