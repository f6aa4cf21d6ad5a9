"""Families of TensorFlow ops."""


def _ops(names: str) -> frozenset[str]:
    return frozenset(names.split())


VARIABLES = _ops("Variable VariableV2 VarHandleOp")
PLACEHOLDERS = _ops("Placeholder PlaceholderV2 PlaceholderWithDefault")
# Each assignment, and the op that gives the variable's new value from the old one.
ASSIGNMENTS = {
    "Assign": None,
    "AssignVariableOp": None,
    "AssignAdd": "AddV2",
    "AssignAddVariableOp": "AddV2",
    "AssignSub": "Sub",
    "AssignSubVariableOp": "Sub",
}
RESTORES = _ops("Restore RestoreSlice RestoreV2")
TABLES = _ops("HashTable HashTableV2 MutableHashTable MutableHashTableV2")

UNIFORM_NOISE = _ops("RandomUniform StatelessRandomUniform StatelessRandomUniformV2")
NORMAL_NOISE = _ops("RandomStandardNormal StatelessRandomNormal StatelessRandomNormalV2")
INTEGER_NOISE = _ops("RandomUniformInt StatelessRandomUniformInt StatelessRandomUniformIntV2")
RANDOM = (UNIFORM_NOISE | NORMAL_NOISE | INTEGER_NOISE) | _ops(
    "TruncatedNormal StatelessTruncatedNormal StatelessTruncatedNormalV2 "
    "Multinomial StatelessMultinomial RandomShuffle"
)

FUSED_BATCH_NORMS = _ops("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3")
RESIZES = {"ResizeNearestNeighbor": "nearest", "ResizeBilinear": "linear", "ResizeBicubic": "cubic"}
FAKE_QUANTS = _ops(
    "FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel "
    "QuantizeAndDequantize QuantizeAndDequantizeV2 QuantizeAndDequantizeV3 QuantizeAndDequantizeV4"
)
WEIGHTED = _ops(
    "Conv2D Conv3D DepthwiseConv2dNative Conv2DBackpropInput Conv3DBackpropInputV2 MatMul BatchMatMul "
    "BatchMatMulV2 Einsum Gather GatherV2 ResourceGather"
)

SWITCHES = _ops("Switch RefSwitch")
MERGES = _ops("Merge RefMerge")
IFS = _ops("If StatelessIf")
CASES = _ops("Case StatelessCase")
WHILES = _ops("While StatelessWhile")
SELECTS = _ops("Select SelectV2")
LOOPS = WHILES | _ops("LoopCond")

# Ops that read only their input's shape.
SHAPE_READERS = _ops("Shape ShapeN Size Rank VariableShape ZerosLike OnesLike")
# Ops that keep their first input's values and order.
RESHAPERS = _ops("Identity StopGradient Snapshot Reshape Squeeze ExpandDims EnsureShape")
ARITHMETIC = _ops("Add AddV2 Sub Mul Div RealDiv DivNoNan Neg Inv Reciprocal Cast")
COMPARISONS = _ops("Less LessEqual Greater GreaterEqual Equal NotEqual")
ELEMENTWISE = (
    ARITHMETIC
    | COMPARISONS
    | SELECTS
    | _ops(
        "Floor Ceil Round Rint Sign Abs Sqrt Rsqrt Square Pow Exp Log Maximum Minimum Relu Relu6 ClipByValue "
        "LogicalNot LogicalAnd LogicalOr MulNoNan AddN FloorDiv"
    )
)

# Where an input pipeline hands its data to the model.
PIPELINES = _ops(
    "QueueDequeue QueueDequeueV2 QueueDequeueMany QueueDequeueManyV2 QueueDequeueUpTo QueueDequeueUpToV2 "
    "IteratorGetNext IteratorGetNextSync MultiDeviceIteratorGetNextFromShard Unstage "
    "ParseExample ParseExampleV2 ParseSingleExample ParseSingleSequenceExample ParseSequenceExampleV2 "
    "DecodeJpeg DecodePng DecodeBmp DecodeGif DecodeImage DecodeWav"
)
