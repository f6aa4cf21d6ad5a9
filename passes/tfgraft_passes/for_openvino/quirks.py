"""Single ops that OpenVINO reads differently from the ONNX specification."""

import numpy as np
import onnx_graphsurgeon as gs

from tfgraft_passes.editor import Editor, rule
from tfgraft_passes.tensors import ints, value_of

# For these, an empty input means one that is left out.
_EMPTY_IS_ABSENT = ("Resize", "Reshape", "Expand", "ConstantOfShape", "Reduce", "Squeeze")


@rule()
def compute_empty_constants(node: gs.Node, editor: Editor) -> bool:
    """OpenVINO reads a constant of shape [0] as a scalar."""
    empty = [(value := value_of(tensor)) is not None and value.shape == (0,) for tensor in node.inputs]
    if not any(empty) or node.op.startswith(_EMPTY_IS_ABSENT):
        return False
    step, start = editor.stepper(node), ints([0])
    inputs = [
        step("Slice", np.zeros(1, tensor.dtype), start, start) if is_empty else tensor
        for tensor, is_empty in zip(node.inputs, empty, strict=True)
    ]
    return editor.set_inputs(node, *inputs)


RULES = ()
