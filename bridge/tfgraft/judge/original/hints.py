"""Reads from the graph what values an input can take."""

from collections.abc import Callable

from tfgraft.graph import kinds
from tfgraft.graph.ir import Graph, Node, node_of
from tfgraft.judge.original.intended import value_of
from tfgraft.runtimes.arrays import Array
from tfgraft.samples.sample import Hint

_KEEPS_VALUES = kinds.named("Cast Enter Transpose Tile IdentityN") | kinds.RESHAPERS | kinds.SWITCHES
_KEEPS_VALUES |= kinds.SELECTS
_KEEPS_VALUES |= {"StridedSlice", "Slice", "Unpack", "Pack", "Split", "SplitV", "ConcatV2", "ReverseV2"}
_KEEPS_VALUES |= {"StringLower", "StringStrip", "StaticRegexReplace", "StringSplitV2", "StringSplit", "Max"}
# The operand that holds each row's length.
_LENGTHS = dict.fromkeys(("ReverseSequence", "CTCGreedyDecoder", "CTCBeamSearchDecoder"), 1)
_LENGTHS |= {"GatherTree": 2, "Addons>GatherTree": 2, "CudnnRNNV3": 4}


def hint_for(graph: Graph, tensor: str, keys_of: Callable[[str], Array | None]) -> Hint:
    """`graph` is what the outputs need, and `keys_of` reads a lookup table by its name."""
    carriers = graph.downstream([node_of(tensor)], through=_KEEPS_VALUES)
    readers, limits, hint = graph.consumers(), [], Hint()
    for name in sorted(carriers):
        for node in readers[name]:
            reads = [node_of(other) in carriers for other in node.inputs] + [False] * 2
            if (node.op in ("Gather", "GatherV2", "ResourceGather") and reads[1]) or (
                node.op.startswith("SparseSegment") and reads[1]
            ):
                limits.append(_rows(graph, node))
            elif node.op == "SparseTensorDenseMatMul" and reads[0]:
                limits.append(_size(graph, node.inputs[3], int(node.attr("adjoint_b"))))
            elif node.op.startswith(("Segment", "SparseSegment")) and reads[1 + node.op.startswith("Sparse")]:
                hint = hint._replace(order="sorted")
            elif (node.op, reads.index(True)) in (("InvertPermutation", 0), ("Transpose", 1)):
                hint = hint._replace(order="permutation")
            elif node.op == "Sub" and all(graph.origin(x).op == "StridedSlice" for x in node.inputs):
                # Row lengths are `splits[1:] - splits[:-1]`, and the rows are then numbered.
                if all(reads[:2]) and any(
                    graph.nodes[x].op == "Range" for x in graph.downstream([node.name])
                ):
                    hint = hint._replace(order="splits")
            elif node.op == "OneHot" and reads[0]:
                depth = value_of(graph.origin(node.inputs[1]))
                limits.append(None if depth is None else int(depth))
            elif node.op.startswith("LookupTableFind") and reads[1]:
                hint = hint._replace(choices=keys_of(graph.origin(node.inputs[0]).name))
            elif node.op == "StringToNumber":
                hint = hint._replace(is_number=True)
            elif node.op in _LENGTHS and reads[_LENGTHS[node.op]]:
                hint = hint._replace(is_length=True)
            elif node.op in kinds.COMPARISONS or node.op in kinds.WHILES:
                is_count = any(graph.origin(other).op in ("Range", "Merge") for other in node.inputs)
                hint = hint._replace(is_length=hint.is_length or is_count)
    return hint._replace(limit=min(filter(None, limits), default=2 if limits else None))


def _rows(graph: Graph, gather: Node) -> int | None:
    axis = value_of(graph.origin(gather.inputs[2])) if gather.op == "GatherV2" else 0
    return None if axis is None else _size(graph, gather.inputs[0], int(axis))


def _size(graph: Graph, tensor: str, axis: int) -> int | None:
    table = graph.origin(tensor)
    while table.op == "Cast":
        table = graph.origin(table.inputs[0])
    shape = table.attr("shape") if (value := value_of(table)) is None else value.shape
    return shape[axis] if shape else None
