"""Holds a graph against the operator table of TensorRT's ONNX parser.

The facts are those of docs/operators.md in github.com/onnx/onnx-tensorrt at its 10.1 release.
"""

from collections.abc import Iterator

import numpy as np
import onnx_graphsurgeon as gs

from tfgraft_passes.graphs import walk
from tfgraft_passes.op_kinds import REDUCTIONS
from tfgraft_passes.surgery.swap_resize import GRID
from tfgraft_passes.targets.obstacles import Obstacle
from tfgraft_passes.targets.tensorrt import NEWEST_OPSET, OLDEST_OPSET
from tfgraft_passes.tensors import dtype_of, is_sequence, is_standard, is_static, operand, rank_of, value_of

_HALF_OR_SINGLE = frozenset({"float32", "float16"})
_FLOATS = _HALF_OR_SINGLE | {"bfloat16"}
_NUMBERS = _FLOATS | {"int32", "int64"}
_ANY = _NUMBERS | {"bool"}
_OPS_BY_TYPES = {
    _HALF_OR_SINGLE: "DeformConv GridSample Mish NonMaxSuppression NonZero RoiAlign",
    _FLOATS: """Acos Acosh Asin Asinh Atan Atanh AveragePool BatchNormalization Ceil Celu Clip Conv ConvTranspose
        Cos Cosh CumSum Dropout Einsum Elu Erf Exp Floor GRU Gemm GlobalAveragePool GlobalLpPool GlobalMaxPool
        GroupNormalization HardSigmoid HardSwish Hardmax InstanceNormalization IsInf LRN LSTM LayerNormalization
        LeakyRelu Log LogSoftmax LpNormalization LpPool MatMul MaxPool MeanVarianceNormalization PRelu Pow
        QuantizeLinear RNN RandomNormal RandomNormalLike RandomUniform RandomUniformLike Reciprocal Resize Round
        Scan Selu Sigmoid Sin Sinh Softmax Softplus Softsign Sqrt Tan Tanh ThresholdedRelu Upsample""",
    _NUMBERS: """Abs Add ArgMax ArgMin DepthToSpace Div Equal Gelu Greater GreaterOrEqual IsNaN Less LessOrEqual
        Max Mean Min Mod Mul Neg Pad Range Relu Scatter ScatterElements ScatterND Shrink Sign SpaceToDepth Sub Sum
        TopK """
    + " ".join(REDUCTIONS),
    _ANY: """Concat Constant ConstantOfShape Expand EyeLike Flatten Gather GatherElements GatherND Identity If Loop
        OneHot Reshape ReverseSequence Shape Size Slice Split Squeeze Tile Transpose Trilu Unsqueeze Where""",
    _ANY | {"uint8", "float64"}: "Cast CastLike",
    frozenset({"bool"}): "And Not Or Xor",
    frozenset({"int8", "int4", "float8_e4m3fn"}): "DequantizeLinear",
}
TYPES = {op: types for types, ops in _OPS_BY_TYPES.items() for op in ops.split()}

# The input that must be a constant, and its name.
_CONSTANTS = dict.fromkeys((*REDUCTIONS, "Squeeze", "Unsqueeze"), (1, "axes"))
_CONSTANTS |= {"CumSum": (1, "axis"), "OneHot": (1, "depth"), "Pad": (3, "axes"), "Slice": (3, "axes")}
_CONSTANTS |= {"Dropout": (2, "training_mode")}
# The values that an attribute may have, if it is there.
_ATTRIBUTES: dict[str, dict[str, tuple[object, ...]]] = {
    "LSTM": {"input_forget": (0,), "layout": (0,)},
    "Resize": {
        GRID: ("half_pixel", "pytorch_half_pixel", "tf_half_pixel_for_nn", "asymmetric", "align_corners"),
        "mode": ("nearest", "linear"),
        "keep_aspect_ratio_policy": ("stretch",),
        "antialias": (0,),
    },
    "ScatterND": {"reduction": ("none",)},
    "TopK": {"sorted": (1,)},
}
_LARGEST_K = 3839


def undocumented(graph: gs.Graph) -> list[Obstacle]:
    found = [Obstacle.at(node, reason) for node in walk(graph) if (reason := why_not(node))]
    if not OLDEST_OPSET <= graph.opset <= NEWEST_OPSET:
        found.append(
            Obstacle("the model", f"Opset {graph.opset}", f"it reads {OLDEST_OPSET} to {NEWEST_OPSET}")
        )
    ports = {id(tensor) for tensor in (*graph.inputs, *graph.outputs)}
    for node in walk(graph):
        tensors = (*node.inputs, *node.outputs) if node.op == "Cast" else ()
        for kind in {str(dtype_of(x)) for x in tensors if id(x) not in ports} & {"uint8", "float64"}:
            found.append(Obstacle.at(node, f"{kind} is only for the model's inputs and outputs"))
    return found


def typed_tensors(node: gs.Node) -> list[gs.Tensor]:
    """Those that the table's types speak of; the rest are indices, sizes and conditions."""
    if node.op in ("Cast", "CastLike"):
        return [*node.inputs[:1], *node.outputs]
    if node.op in ("Where", "If", "Loop", "ConstantOfShape", "OneHot") or not node.inputs:
        return list(node.outputs)
    return list(node.inputs[:1])


def why_not(node: gs.Node) -> str | None:
    if not is_standard(node) or node.op not in TYPES:
        return "the parser lacks this op"
    if any(map(is_sequence, (*node.inputs, *node.outputs))):
        return "the parser has no sequences"
    for dtype in filter(None, map(dtype_of, typed_tensors(node))):
        if dtype.name not in TYPES[node.op]:
            return f"it does not take {'strings' if dtype.kind == 'O' else dtype.name}"
    index, name = _CONSTANTS.get(node.op, (len(node.inputs), ""))
    if isinstance(operand(node, index), gs.Variable) and not _is_constant_node(node.inputs[index]):
        return f"its {name} must be a constant"
    for key, values in _ATTRIBUTES.get(node.op, {}).items():
        if node.attrs.get(key, values[0]) not in values:
            return f"it does not take {key}={node.attrs[key]}"
    return next(_restrictions(node), None)


def _is_constant_node(tensor: gs.Tensor) -> bool:
    return any(maker.op == "Constant" for maker in tensor.inputs)


def _restrictions(node: gs.Node) -> Iterator[str]:
    op, attrs = node.op, node.attrs
    if op in ("AveragePool", "MaxPool") and len(attrs["kernel_shape"]) not in (2, 3):
        yield "it pools only in two or three dimensions"
    if op in ("AveragePool", "MaxPool", "LpPool") and set(attrs.get("dilations", ())) - {1}:
        yield "it does not take dilations"
    if op in ("MaxPool", "LayerNormalization") and any(tensor.name for tensor in node.outputs[1:]):
        yield "it gives only its first output"
    if op in ("QuantizeLinear", "DequantizeLinear"):
        zero = operand(node, 2)
        if zero is not None and (dtype_of(zero) == np.uint8 or np.any(value_of(zero))):
            yield "it takes only int8 with a zero point of 0"
    if op in ("LSTM", "GRU", "RNN") and attrs.get("direction") == "bidirectional":
        kinds = list(attrs.get("activations", ()))
        if kinds[: len(kinds) // 2] != kinds[len(kinds) // 2 :]:
            yield "both directions must have the same activations"
    if op == "TopK" and (k := value_of(operand(node, 1))) is not None and k.max() > _LARGEST_K:
        yield f"it gives at most {_LARGEST_K} elements"
    if op == "Dropout" and np.any(value_of(operand(node, 2))):
        yield "it does not run in training mode"
    if op == "EyeLike" and not is_static(node.inputs[0].shape):
        yield "its input must have a fixed shape"
    if op == "Hardmax" and not is_static((node.inputs[0].shape or [None])[attrs.get("axis", -1) :][:1]):
        yield "its axis must have a fixed size"
    if op == "GridSample" and rank_of(node.inputs[0]) != 4:
        yield "its input must have four axes"
    if op == "Resize" and "axes" in attrs and isinstance(operand(node, 2), gs.Variable):
        yield "computed scales must cover all axes"
    if op == "DeformConv" and len(pads := list(attrs.get("pads", ()))) and pads[: len(pads) // 2] * 2 != pads:
        yield "its padding must be the same on both sides"
    if op == "If":
        pairs = zip(attrs["then_branch"].outputs, attrs["else_branch"].outputs, strict=True)
        if any(rank_of(a) != rank_of(b) for a, b in pairs):
            yield "both branches must give the same rank"
    if op == "Loop":
        yield from _loop_restrictions(node)


def _loop_restrictions(node: gs.Node) -> Iterator[str]:
    body, carried = node.attrs["body"], len(node.inputs) - 2
    for start, end in zip(node.inputs[2:], body.outputs[1:], strict=False):
        sizes = zip(start.shape or (), end.shape or (), strict=False)
        if rank_of(start) != rank_of(end) or any(isinstance(a, int) and a != b for a, b in sizes):
            yield "what it carries must keep its shape"
    if len(node.outputs) > carried and value_of(operand(node, 0)) is None:
        yield "it stacks results over a number of steps that is not fixed; --input NAME[DIMS] can fix it"
