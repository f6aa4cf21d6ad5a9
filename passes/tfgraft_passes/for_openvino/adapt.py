"""Apply the rewrites that OpenVINO needs. The ONNX file that users get does not have them."""

import onnx_graphsurgeon as gs

from tfgraft_passes.editor import editing
from tfgraft_passes.fold_constants import fold_constants
from tfgraft_passes.for_openvino.resize import resize_by_gathering
from tfgraft_passes.graphs import subgraphs, walk

RULES = (resize_by_gathering,)


def adapt_for_openvino(graph: gs.Graph) -> bool:
    """Returns whether `graph` may now differ from the file that it came from."""
    # OpenVINO rejects a body that returns one of its inputs, which tidying alone repairs.
    if not any(subgraphs(node) or any(node.op in rule.ops for rule in RULES) for node in walk(graph)):
        return False
    with editing(graph) as editor:
        editor.sweep(*RULES, fold_constants)
    return True
