"""Single ops that OpenVINO reads differently from the ONNX specification."""

import numpy as np
import onnx_graphsurgeon as gs

from tfgraft_passes.editor import Editor, rule
from tfgraft_passes.tensors import dtype_of, ints, value_of

# For these, an empty input means one that is left out.
_EMPTY_IS_ABSENT = ("Resize", "Reshape", "Expand", "ConstantOfShape", "Reduce", "Squeeze")


@rule()
def compute_empty_constants(node: gs.Node, editor: Editor) -> bool:
    """OpenVINO reads a constant of no elements as a scalar."""
    empty = [(value := value_of(tensor)) is not None and value.size == 0 for tensor in node.inputs]
    if not any(empty) or node.op.startswith(_EMPTY_IS_ABSENT):
        return False
    step = editor.stepper(node)
    inputs = [
        step("Slice", np.zeros(np.maximum(t.shape, 1), t.dtype), ints([0] * len(t.shape)), ints(t.shape))
        if is_empty
        else t
        for t, is_empty in zip(node.inputs, empty, strict=True)
    ]
    return editor.set_inputs(node, *inputs)


@rule("Cast")
def compare_instead_of_casting(node: gs.Node, editor: Editor) -> bool:
    """A Cast to bool of a later output of a node, such as a Split, silently reads its first output."""
    source, dtype = node.inputs[0], dtype_of(node.inputs[0])
    maker = editor.producer(source)
    if maker is None or maker.outputs[0] is source or dtype is None or dtype_of(node.outputs[0]) != np.bool_:
        return False
    return editor.become(node, "Not", editor.stepper(node)("Equal", source, np.zeros((), dtype)))


RULES = (compare_instead_of_casting,)
