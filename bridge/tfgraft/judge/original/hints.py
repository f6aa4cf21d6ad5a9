"""Reads from the graph what values an input can take."""

from tfgraft.graph import kinds
from tfgraft.graph.ir import Graph, Node, node_of
from tfgraft.judge.original.intended import value_of
from tfgraft.runtimes.arrays import Array
from tfgraft.samples.sample import Hint

_KEEPS_VALUES = kinds.named("Cast Enter Transpose Tile IdentityN") | kinds.RESHAPERS | kinds.SWITCHES
_KEEPS_VALUES |= kinds.SELECTS
_KEEPS_VALUES |= {"StridedSlice", "Slice", "Unpack", "Pack", "Split", "SplitV", "ConcatV2", "ReverseV2"}
_KEEPS_VALUES |= {"StringLower", "StringStrip", "StaticRegexReplace", "StringSplitV2", "StringSplit", "Max"}


def hint_for(stored: Graph, graph: Graph, tensor: str) -> Hint:
    """`graph` is the part of the `stored` one that the outputs need."""
    carriers = graph.downstream([node_of(tensor)], through=_KEEPS_VALUES)
    readers, limits, hint = graph.consumers(), [], Hint()
    for name in sorted(carriers):
        for node in readers[name]:
            reads = [node_of(other) in carriers for other in node.inputs] + [False] * 2
            if node.op in ("Gather", "GatherV2", "ResourceGather") and reads[1]:
                limits.append(_rows(graph, node))
            elif node.op == "OneHot" and reads[0]:
                depth = value_of(graph.origin(node.inputs[1]))
                limits.append(None if depth is None else int(depth))
            elif node.op.startswith("LookupTableFind") and reads[1]:
                hint = hint._replace(choices=_keys(stored, graph.origin(node.inputs[0]).name))
            elif node.op == "StringToNumber":
                hint = hint._replace(is_number=True)
            elif node.op in ("ReverseSequence", "CTCGreedyDecoder") and reads[1]:
                hint = hint._replace(is_length=True)
            elif node.op in kinds.COMPARISONS or node.op in kinds.WHILES:
                is_count = any(graph.origin(other).op in ("Range", "Merge") for other in node.inputs)
                hint = hint._replace(is_length=hint.is_length or is_count)
    return hint._replace(limit=min(filter(None, limits), default=2 if limits else None))


def _rows(graph: Graph, gather: Node) -> int | None:
    table = graph.origin(gather.inputs[0])
    while table.op == "Cast":
        table = graph.origin(table.inputs[0])
    axis = value_of(graph.origin(gather.inputs[2])) if gather.op == "GatherV2" else 0
    shape = table.attr("shape") if (value := value_of(table)) is None else value.shape
    return shape[int(axis)] if shape and axis is not None else None


def _keys(graph: Graph, table: str) -> Array | None:
    for fill in graph.nodes.values():
        is_fill = fill.op in kinds.TABLE_FILLS - kinds.FILE_TABLE_FILLS
        if is_fill and graph.origin(fill.inputs[0]).name == table:
            return value_of(graph.origin(fill.inputs[1]))
    return None
