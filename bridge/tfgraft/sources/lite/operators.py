"""Rules for the Lite operators that are one TensorFlow op, or a short formula."""

import math
import re
from typing import Any

from flatbuffers import flexbuffers

from tfgraft.errors import CannotTranslateError
from tfgraft.graph import kinds
from tfgraft.graph.attrs import declared
from tfgraft.graph.ir import Node
from tfgraft.runtimes.contrib_ops import DETECTION
from tfgraft.runtimes.dtypes import DType
from tfgraft.runtimes.lite import indices, names_of
from tfgraft.runtimes.tensorflow import op_def
from tfgraft.runtimes.tensorflow_protos import NodeDef
from tfgraft.sources.lite.subgraph import Operator, Rule
from tfgraft.sources.lite.tensors import dtype_of

# TensorFlow's op has the same name and inputs. Its attributes are the options of the same name.
_ALIKE = """ABS ADD_N ATAN2 BITWISE_XOR BROADCAST_ARGS BROADCAST_TO CEIL COS CUMSUM DEPTH_TO_SPACE DIV ELU EQUAL
    EXP FILL FLOOR FLOOR_DIV FLOOR_MOD GATHER_ND GREATER GREATER_EQUAL IMAG LEAKY_RELU LESS LESS_EQUAL LOG
    LOGICAL_AND LOGICAL_NOT LOGICAL_OR LOG_SOFTMAX MATRIX_DIAG MATRIX_SET_DIAG MAXIMUM MINIMUM MUL NEG NOT_EQUAL
    ONE_HOT PACK PAD POW RANGE RANK REAL RELU RELU6 REVERSE_SEQUENCE REVERSE_V2 RIGHT_SHIFT ROUND RSQRT SCATTER_ND
    SEGMENT_SUM SELECT SELECT_V2 SIGN SIN SLICE SPACE_TO_DEPTH SPARSE_TO_DENSE SQRT SQUARE SQUARED_DIFFERENCE SQUEEZE
    SUB SUM MEAN TANH TILE TRANSPOSE UNPACK UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_MIN UNSORTED_SEGMENT_PROD
    UNSORTED_SEGMENT_SUM WHERE ZEROS_LIKE COMPLEX_ABS BUCKETIZE"""
_RENAMED = {name: name.title().replace("_", "") for name in _ALIKE.split()} | {
    "ADD": "AddV2",
    "BATCH_TO_SPACE_ND": "BatchToSpaceND",
    "DYNAMIC_UPDATE_SLICE": "XlaDynamicUpdateSlice",
    "LOGISTIC": "Sigmoid",
    "PADV2": "PadV2",
    "RFFT2D": "RFFT2D",
    "SPACE_TO_BATCH_ND": "SpaceToBatchND",
    **{f"REDUCE_{name.upper()}": name for name in ("All", "Any", "Max", "Min", "Prod")},
}
_LEAST_NORM = 1e-6  # that L2_NORMALIZATION divides by


def _attributes(op: Operator, kind: str) -> dict[str, Any]:
    options = {
        re.sub("[A-Z]", r"_\g<0>", key).lower(): x for key, x in getattr(op.options, "__dict__", {}).items()
    }
    return {key: x for key, x in options.items() if key in declared(kind) and x is not None}


def _alike(op: Operator, *inputs: str | None) -> list[str]:
    kind = _RENAMED[op.kind]
    return op.scope.outputs(op(kind, *filter(None, inputs), **_attributes(op, kind)))


def _scalar(op: Operator, x: str) -> str:
    """Lite also takes a vector of one element."""
    return op("Reshape", x, [])


def _reshape(op: Operator, x: str, shape: str | None = None) -> str:
    if shape is not None and len(op.shape(1)) == 1 and op.scope.dtype(shape) == DType.int32:
        return op("Reshape", x, shape)
    sizes = indices(op.option("newShape", None))
    return op("Reshape", x, [] if sizes == [0] else sizes)  # old files wrote a scalar so


def _strided_slice(op: Operator, x: str, begin: str, end: str, strides: str) -> str:
    end = op("AddV2", begin, end) if op.option("offset") else end
    return op("StridedSlice", x, begin, end, strides, **_attributes(op, "StridedSlice"))


def _gelu(op: Operator, x: str) -> str:
    if op.option("approximate"):
        cubic = op("AddV2", x, op("Mul", op("Pow", x, 3), 0.044715))
        curve = op("Tanh", op("Mul", cubic, math.sqrt(2 / math.pi)))
    else:
        curve = op("Erf", op("Mul", x, math.sqrt(0.5)))
    return op("Mul", op("Mul", x, 0.5), op("AddV2", curve, 1))


def _unit_length(op: Operator, x: str) -> str:
    norm = op("Sqrt", op("Sum", op("Square", x), -1, keep_dims=True))
    return op("RealDiv", x, op("Maximum", norm, _LEAST_NORM))


def _suppress(op: Operator, *inputs: str) -> list[str]:
    kind = f"NonMaxSuppression{op.kind[-2:]}"
    return op.scope.outputs(op(kind, *inputs, pad_to_max_output_size=True))


def _custom(op: Operator, *inputs: str) -> list[str]:
    """Its options are TensorFlow's attributes, as a map."""
    options = flexbuffers.Loads(op.stored.customOptions.tobytes())
    attrs = {key: x for key, x in options.items() if key in declared(op.kind)}
    inputs = (inputs[0], _scalar(op, inputs[1])) if op.kind == "Mfcc" else inputs  # its sample rate
    if op.kind == DETECTION:
        attrs = {key: x if declared(op.kind)[key].type == "float" else int(x) for key, x in attrs.items()}
    return op.scope.outputs(op(op.kind, *inputs, **attrs))


def _flex(op: Operator, *inputs: str) -> list[str]:
    """A TensorFlow node, stored whole."""
    parts = flexbuffers.GetRoot(op.stored.customOptions.tobytes()).AsVector
    stored = NodeDef.FromString(parts[1].AsStringBytes)
    if op_def(stored.op) is None or any(x.HasField("func") or x.list.func for x in stored.attr.values()):
        raise CannotTranslateError("it needs code that is not in the file")
    if stored.op in kinds.VARIABLES | kinds.TABLES:
        raise CannotTranslateError("it keeps a state in TensorFlow")
    attrs = {key: x for key, x in stored.attr.items() if key in declared(stored.op)}
    node = Node(op.scope.fresh(f"{op.scope.prefix}/{stored.op}"), stored.op, list(inputs), attrs)
    return op.scope.outputs(op.scope.graph.add(node))


RULES: dict[str, Rule] = dict.fromkeys(_RENAMED, _alike) | {
    "ARG_MAX": lambda op, x, axis: op("ArgMax", x, _scalar(op, axis), output_type=op.dtype),
    "ARG_MIN": lambda op, x, axis: op("ArgMin", x, _scalar(op, axis), output_type=op.dtype),
    "BITCAST": lambda op, x: op("Bitcast", x, type=op.dtype),
    "CAST": lambda op, x: op.scope.cast(x, op.dtype),
    "CONCATENATION": lambda op, *parts: op("ConcatV2", *parts, op.option("axis")) if parts[1:] else parts[0],
    "DENSIFY": lambda op, x: x,
    "DEQUANTIZE": lambda op, x: op.scope.cast(x, op.dtype),
    "EXPAND_DIMS": lambda op, x, axis: op("ExpandDims", x, _scalar(op, axis)),
    "FAKE_QUANT": lambda op, x: op(
        "FakeQuantWithMinMaxArgs", x, **_attributes(op, "FakeQuantWithMinMaxArgs")
    ),
    "GELU": _gelu,
    "HARD_SWISH": lambda op, x: op("Mul", x, op("Mul", op("Relu6", op("AddV2", x, 3)), 1 / 6)),
    "L2_NORMALIZATION": _unit_length,
    "LOCAL_RESPONSE_NORMALIZATION": lambda op, x: op(
        "LRN", x, depth_radius=op.option("radius"), **_attributes(op, "LRN")
    ),
    "MIRROR_PAD": lambda op, x, pads: op(
        "MirrorPad", x, pads, mode=names_of("MirrorPadMode")[op.option("mode")]
    ),
    "NON_MAX_SUPPRESSION_V4": _suppress,
    "NON_MAX_SUPPRESSION_V5": _suppress,
    "PRELU": lambda op, x, alpha: op("Sub", op("Relu", x), op("Mul", alpha, op("Relu", op("Neg", x)))),
    "QUANTIZE": lambda op, x: x,
    "RELU_0_TO_1": lambda op, x: op.scope.clip(x, 0, 1),
    "RELU_N1_TO_1": lambda op, x: op.scope.clip(x, -1, 1),
    "RESHAPE": _reshape,
    "SHAPE": lambda op, x: op("Shape", x, out_type=op.dtype),
    "SOFTMAX": lambda op, x: op("Softmax", op("Mul", x, op.option("beta"))),
    "SPLIT": lambda op, axis, x: op.scope.outputs(
        op("Split", _scalar(op, axis), x, num_split=len(op.outputs))
    ),
    "SPLIT_V": lambda op, x, sizes, axis: op.scope.outputs(
        op("SplitV", x, sizes, _scalar(op, axis), num_split=len(op.outputs))
    ),
    "STRIDED_SLICE": _strided_slice,
    "TOPK_V2": lambda op, x, count: op.scope.outputs(
        op("TopKV2", x, _scalar(op, count), index_type=dtype_of(op.outputs[1]))
    ),
    "UNIQUE": lambda op, x: op.scope.outputs(op("Unique", x, out_idx=dtype_of(op.outputs[1]))),
    **dict.fromkeys((DETECTION, "AudioSpectrogram", "Mfcc"), _custom),
    "Flex": _flex,
}
