"""Apply the rewrites that OpenVINO needs. The ONNX file that users get does not have them."""

import onnx_graphsurgeon as gs

from tfgraft_passes.editor import editing
from tfgraft_passes.graphs import scopes
from tfgraft_passes.simplify.fold_constants import fold_constants
from tfgraft_passes.targets.openvino import integers, nans, quirks
from tfgraft_passes.targets.openvino.division import divide_exactly


def adapt_for_openvino(graph: gs.Graph) -> bool:
    """Returns whether `graph` may now differ from the file that it came from."""
    with editing(graph) as editor:
        editor.sweep(nans.keep_nans(graph), *integers.RULES)
        editor.sweep(quirks.resize_by_gathering, divide_exactly, nans.compare_the_other_way, *quirks.RULES)
        if editor.changed:
            editor.sweep(fold_constants)
        editor.sweep(quirks.compute_empty_constants)
    # OpenVINO rejects a body that returns one of its inputs, which loading the graph has repaired.
    return editor.changed or len(scopes(graph)) > 1
