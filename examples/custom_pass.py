"""A pass of your own, for a device that has no Sigmoid."""

from pathlib import Path

import numpy as np
import onnx_graphsurgeon as gs

import tfgraft
from tfgraft_passes.graphs import scopes
from tfgraft_passes.records import Edit


def sigmoid_to_tanh(graph):
    """sigmoid(x) = tanh(x / 2) / 2 + 1 / 2"""
    for scope in scopes(graph):
        for node in [node for node in scope.nodes if node.op == "Sigmoid"]:
            [x] = node.inputs
            half = gs.Constant(f"{node.name}__half", np.array(0.5, x.dtype))
            [halved] = scope.layer(op="Mul", inputs=[x, half], outputs=[f"{node.name}__halved"])
            [bent] = scope.layer(op="Tanh", inputs=[halved], outputs=[f"{node.name}__bent"])
            [scaled] = scope.layer(op="Mul", inputs=[bent, half], outputs=[f"{node.name}__scaled"])
            node.op, node.inputs = "Add", [scaled, half]
            yield Edit("custom", node.name, before="Sigmoid", after="Tanh")


if __name__ == "__main__":
    result = tfgraft.convert(
        Path(__file__).with_name("decoder.pb"), "no_sigmoid.onnx", passes=[sigmoid_to_tanh]
    )
    print(result.verdict, [edit.after for edit in result.edits])
