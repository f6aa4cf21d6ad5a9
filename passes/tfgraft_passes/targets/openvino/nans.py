"""Keep NaN through the ops in which OpenVINO turns it into a number."""

from functools import partial, reduce

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from tfgraft_passes.editor import Editor, Rule, rule
from tfgraft_passes.graphs import walk
from tfgraft_passes.tensors import dtype_of, is_float, scalar_of, value_of

_LOSE_NAN = ("Clip", "Exp", "HardSigmoid", "Max", "Min", "Relu", "ReduceMax", "ReduceMin")
_LAYERS = ("Conv", "ConvTranspose", "Gemm", "GRU", "LSTM", "MatMul", "RNN")


def _tests_for_nan(node: gs.Node) -> bool:
    is_finite = node.op == "Less" and scalar_of(node.inputs[1]) == np.inf
    return node.op == "IsNaN" or is_finite or (node.op == "Equal" and node.inputs[0] is node.inputs[1])


def _worth_guarding(graph: gs.Graph) -> list[gs.Node]:
    """A guard after a layer keeps the two from fusing, so it is only for a model that expects NaN."""
    nodes = list(walk(graph))
    after_layers: set[int] = set()
    for node in () if any(map(_tests_for_nan, nodes)) else nodes:
        if node.op in _LAYERS or any(id(x) in after_layers for x in node.inputs):
            after_layers.update(map(id, node.outputs))
    return [node for node in nodes if node.op in _LOSE_NAN and id(node.outputs[0]) not in after_layers]


def keep_nans(graph: gs.Graph) -> Rule:
    """The rule for this graph as it is now, before other rules add tests for NaN of their own."""
    pending = {id(node): node for node in _worth_guarding(graph)}

    def keep_nan(node: gs.Node, editor: Editor) -> bool:
        is_reduction, step = node.op.startswith("Reduce"), editor.stepper(node)
        sources = [
            x for x in node.inputs if is_float(x) and ((v := value_of(x)) is None or np.isnan(v).any())
        ]
        if pending.pop(id(node), None) is None or not sources:
            return False
        is_number = reduce(partial(step, "And"), [step("Equal", x, x) for x in sources])
        if is_reduction:
            flags = step("Cast", is_number, to=onnx.TensorProto.FLOAT)
            is_number = step("Less", 0, step("ReduceMin", flags, *node.inputs[1:], **node.attrs))
        plain = editor.add_twin(node, list(node.inputs), "plain").outputs[0]
        return editor.become(node, "Where", is_number, plain, np.array(np.nan, dtype_of(sources[0])))

    return rule(*_LOSE_NAN)(keep_nan)


@rule("Greater", "GreaterOrEqual")
def compare_the_other_way(node: gs.Node, editor: Editor) -> bool:
    """In OpenVINO, NaN is greater than anything, but rightly less than nothing."""
    x, y = node.inputs
    return is_float(x) and editor.become(node, node.op.replace("Greater", "Less"), y, x)
