"""Keep onnxruntime's sessions from joining Add and LayerNormalization into SkipLayerNormalization.

On a CPU that kernel takes four times as long as the two ops, which is 5% of a BERT. A session joins them
where the shapes of the addends are declared alike, so one addend's free size gets a name of its own. No node
changes, and the transformer optimiser, which works out shapes afresh, still joins them when it is asked to.
"""

import onnx_graphsurgeon as gs

from tfgraft_passes.editor import Editor, rule
from tfgraft_passes.shapes.dims import is_made_up
from tfgraft_passes.tensors import is_float32, rank_of, same_dims


@rule("LayerNormalization")
def keep_skip_apart(node: gs.Node, editor: Editor) -> bool:
    add = editor.private(node.inputs[0], "Add")
    if add is None or rank_of(add.inputs[0]) != 3 or not same_dims(add.inputs[0].shape, add.inputs[1].shape):
        return False
    branch = next((tensor for tensor in add.inputs if editor.private(tensor)), None)
    if branch is None or add.inputs[0] is add.inputs[1] or not is_float32(branch):
        return False
    for axis, size in enumerate(branch.shape):
        if isinstance(size, str) and not is_made_up(size):
            branch.shape = [*branch.shape[:axis], f"{size}__branch", *branch.shape[axis + 1 :]]
            return True
    return False
