"""The rules that fuse attention."""

import onnx_graphsurgeon as gs

from tfgraft_passes.editor import Editor, rule
from tfgraft_passes.graphs import walk
from tfgraft_passes.simplify.attention.block import find_block
from tfgraft_passes.simplify.attention.spelling import respell
from tfgraft_passes.simplify.attention.standard_op import write_op

_FIRST_OPSET = 23


@rule("MatMul")
def fuse_attention(node: gs.Node, editor: Editor) -> bool:
    """MatMul(Softmax(masked scores), value) -> Attention, or the spelling that runtimes fuse."""
    block = find_block(node, editor)
    return block is not None and (write_op if editor.opset >= _FIRST_OPSET else respell)(block, editor)


def may_hold_attention(editor: Editor) -> bool:
    """A quick test, which spares other models a sweep."""
    weights = (node.outputs[0] for node in walk(editor.graph) if node.op == "Softmax")
    return any(
        reader.op in ("MatMul", "Where", "Mul") for tensor in weights for reader in editor.readers(tensor)
    )
