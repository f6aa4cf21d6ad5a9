"""Convolutions and pools in the forms that every runtime has."""

import onnx_graphsurgeon as gs

from tfgraft_passes.editor import Editor, Rule, rule
from tfgraft_passes.tensors import ints, rank_of, value_of

_NEUTRAL = {"kernel_shape": 1, "strides": 1, "dilations": 1, "output_padding": 0, "output_shape": 1}


def in_two_dimensions(*ops: str) -> Rule:
    """A window along one axis -> one of height 1."""

    @rule(*ops)
    def add_height(node: gs.Node, editor: Editor) -> bool:
        if rank_of(node.inputs[0]) != 3 or len(node.outputs) != 1:
            return False
        attrs = {key: [_NEUTRAL[key], *x] if key in _NEUTRAL else x for key, x in node.attrs.items()}
        if "pads" in attrs:
            attrs["pads"] = [0, attrs["pads"][0], 0, attrs["pads"][1]]
        step = editor.stepper(node)
        lifted = [
            step("Unsqueeze", x, ints([2])) if (value := value_of(x)) is None else value[:, :, None]
            for x in node.inputs[:2]
        ]
        twin = editor.add_twin(node, [*lifted, *node.inputs[2:]], "2d", attrs)
        return editor.forward(node, twin, "Squeeze", ints([2]))

    return add_height
