"""Families of TensorFlow ops."""


def named(names: str) -> frozenset[str]:
    return frozenset(names.split())


VARIABLES = named("Variable VariableV2 VarHandleOp")
PLACEHOLDERS = named("Placeholder PlaceholderV2 PlaceholderWithDefault")
# Each assignment, and the op that gives the variable's new value from the old one.
ASSIGNMENTS = {
    f"Assign{change}{suffix}": op
    for change, op in (("", None), ("Add", "AddV2"), ("Sub", "Sub"))
    for suffix in ("", "VariableOp")
}
# Those, and the ops that change some of a variable's rows.
WRITES = {
    *ASSIGNMENTS,
    *(f"{kind}Scatter{how}" for kind in ("", "Resource") for how in ("Update", "Add", "Sub")),
}
# How the key ends under which `tf.train.ExponentialMovingAverage` saves the average of a variable.
AVERAGE_SUFFIX = "/ExponentialMovingAverage"
RESTORES = named("Restore RestoreSlice RestoreV2")
TABLES = named("HashTable HashTableV2 MutableHashTable MutableHashTableV2")
FILE_TABLE_FILLS = named("InitializeTableFromTextFile InitializeTableFromTextFileV2")
TABLE_FILLS = named("InitializeTable InitializeTableV2 LookupTableImport LookupTableImportV2")
TABLE_FILLS |= FILE_TABLE_FILLS

UNIFORM_NOISE = named("RandomUniform StatelessRandomUniform StatelessRandomUniformV2")
NORMAL_NOISE = named("RandomStandardNormal StatelessRandomNormal StatelessRandomNormalV2")
INTEGER_NOISE = named("RandomUniformInt StatelessRandomUniformInt StatelessRandomUniformIntV2")
TRUNCATED_NOISE = named("TruncatedNormal StatelessTruncatedNormal StatelessTruncatedNormalV2")
# Those that fill the shape which is their first input.
SHAPED_NOISE = UNIFORM_NOISE | NORMAL_NOISE | INTEGER_NOISE | TRUNCATED_NOISE
GAMMA_NOISE = named("RandomGamma StatelessRandomGammaV2 StatelessRandomGammaV3")
RANDOM = SHAPED_NOISE | GAMMA_NOISE | named("Multinomial StatelessMultinomial RandomShuffle")

FUSED_BATCH_NORMS = named("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3")
RESIZES = {"ResizeNearestNeighbor": "nearest", "ResizeBilinear": "linear", "ResizeBicubic": "cubic"}
FAKE_QUANTS = named(
    "FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel "
    "QuantizeAndDequantize QuantizeAndDequantizeV2 QuantizeAndDequantizeV3 QuantizeAndDequantizeV4"
)
CUDNN_RNNS = named("CudnnRNN CudnnRNNV2 CudnnRNNV3")
WEIGHTED = (
    named(
        "Conv2D Conv3D DepthwiseConv2dNative Conv2DBackpropInput Conv3DBackpropInputV2 MatMul BatchMatMul "
        "BatchMatMulV2 Einsum Gather GatherV2 ResourceGather FusedPadConv2D FusedResizeAndPadConv2D XlaConv XlaConvV2 "
        "XlaDot XlaDotV2"
    )
    | CUDNN_RNNS
)

GATHERS = named("Gather GatherV2 ResourceGather")
LAYERS = WEIGHTED - GATHERS
SQUARES = named("Square SquaredDifference Pow Mul")
CALLS = named("PartitionedCall StatefulPartitionedCall")
# A body's node whose control inputs run whenever the body does.
SIDE_EFFECTS = "ControlTrigger"
SWITCHES = named("Switch RefSwitch")
MERGES = named("Merge RefMerge")
IFS = named("If StatelessIf")
CASES = named("Case StatelessCase")
WHILES = named("While StatelessWhile")
SELECTS = named("Select SelectV2")
NEXT_ITERATION = named("NextIteration RefNextIteration")
FORWARDING = SWITCHES | named("Identity RefIdentity Snapshot StopGradient ReadVariableOp Enter RefEnter")
LOOPS = WHILES | named("LoopCond")

# Ops that read only their input's shape.
SHAPE_READERS = named("Shape ShapeN Size Rank VariableShape ZerosLike OnesLike")
# Ops that keep their first input's values and order.
RESHAPERS = named("Identity StopGradient Snapshot Reshape Squeeze ExpandDims EnsureShape")
ARITHMETIC = named("Add AddV2 Sub Mul Div RealDiv DivNoNan Neg Inv Reciprocal Cast")
COMPARISONS = named("Less LessEqual Greater GreaterEqual Equal NotEqual")
ELEMENTWISE = (ARITHMETIC | COMPARISONS | SELECTS) | named(
    "Floor Ceil Round Rint Sign Abs Sqrt Rsqrt Square Pow Exp Log Maximum Minimum Relu Relu6 ClipByValue "
    "LogicalNot LogicalAnd LogicalOr MulNoNan AddN FloorDiv"
)

PARSERS = named(
    "ParseExample ParseExampleV2 ParseSingleExample ParseSingleSequenceExample ParseSequenceExample "
    "ParseSequenceExampleV2"
)
DECODERS = named(
    "DecodeJpeg DecodeAndCropJpeg DecodePng DecodeBmp DecodeGif DecodeWebP DecodeImage DecodeWav DecodeRaw "
    "DecodePaddedRaw DecodeCSV"
)
# Where an input pipeline hands its data to the model.
PIPELINES = (PARSERS | DECODERS) | named(
    "QueueDequeue QueueDequeueV2 QueueDequeueMany QueueDequeueManyV2 QueueDequeueUpTo QueueDequeueUpToV2 "
    "IteratorGetNext IteratorGetNextSync MultiDeviceIteratorGetNextFromShard Unstage"
)


# An attribute of ours, on a node that nothing reads any more and that is still no end of the graph.
INNER = "_is_inner"
