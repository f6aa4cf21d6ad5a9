"""Two passes of your own: one keeps the numbers, and one changes them and says how."""

from pathlib import Path

import numpy as np
import onnx_graphsurgeon as gs

import tfgraft
from tfgraft_passes.claims import Computed
from tfgraft_passes.graphs import scopes
from tfgraft_passes.records import Edit


def sigmoid_to_tanh(graph):
    """For a device that has no Sigmoid: sigmoid(x) = tanh(x / 2) / 2 + 1 / 2"""
    for scope in scopes(graph):
        for node in [node for node in scope.nodes if node.op == "Sigmoid"]:
            [x] = node.inputs
            half = gs.Constant(f"{node.name}__half", np.array(0.5, x.dtype))
            [halved] = scope.layer(op="Mul", inputs=[x, half], outputs=[f"{node.name}__halved"])
            [bent] = scope.layer(op="Tanh", inputs=[halved], outputs=[f"{node.name}__bent"])
            [scaled] = scope.layer(op="Mul", inputs=[bent, half], outputs=[f"{node.name}__scaled"])
            node.op, node.inputs = "Add", [scaled, half]
            yield Edit("custom", node.name, before="Sigmoid", after="Tanh")


def cap_relus(graph):
    """For a device whose activations end at 4."""
    for node in [node for node in graph.nodes if node.op == "Relu"]:
        [x], [y] = node.inputs, node.outputs
        node.op = "Clip"
        node.inputs += [gs.Constant(f"{node.name}__{end}", np.array(end, x.dtype)) for end in (0, 4)]
        claim = Computed(y.name, [x.name], lambda value: np.clip(value, 0, 4))
        yield Edit("custom", node.name, before="Relu", after="Clip", claim=claim)


if __name__ == "__main__":
    result = tfgraft.convert(
        Path(__file__).with_name("decoder.pb"), "no_sigmoid.onnx", passes=[sigmoid_to_tanh, cap_relus]
    )
    print(result.verdict, [edit.after for edit in result.edits])
