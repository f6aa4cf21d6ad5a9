"""Reads from the graph what values an input can take."""

from tfgraft.graph import kinds
from tfgraft.graph.ir import Array, Graph, Node, node_of
from tfgraft.samples.sample import Hint
from tfgraft.sources.model import Source

_KEEPS_VALUES = (
    kinds.RESHAPERS | kinds.SWITCHES | kinds.SELECTS | {"Cast", "Enter", "Transpose", "Tile", "IdentityN"}
)
_KEEPS_VALUES |= {"StridedSlice", "Slice", "Unpack", "Pack", "Split", "SplitV", "ConcatV2", "ReverseV2"}
_KEEPS_VALUES |= {"StringLower", "StringStrip", "StaticRegexReplace", "StringSplitV2", "StringSplit", "Max"}


def hint_for(source: Source, graph: Graph, tensor: str) -> Hint:
    carriers = graph.downstream([node_of(tensor)], stop=lambda node: node.op not in _KEEPS_VALUES)
    readers, limits, hint = graph.consumers(), [], Hint()
    for name in sorted(carriers):
        for node in readers[name]:
            reads = [node_of(other) in carriers for other in node.inputs] + [False] * 2
            if node.op in ("Gather", "GatherV2", "ResourceGather") and reads[1]:
                limits.append(_rows(graph, node))
            elif node.op == "OneHot" and reads[0]:
                depth = graph.origin(node.inputs[1]).value
                limits.append(None if depth is None else int(depth))
            elif node.op.startswith("LookupTableFind") and reads[1]:
                hint = hint._replace(choices=_keys(source, graph.origin(node.inputs[0]).name))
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
    axis = graph.origin(gather.inputs[2]).value if gather.op == "GatherV2" else 0
    shape = table.attr("shape") if table.value is None else table.value.shape
    return shape[int(axis)] if shape and axis is not None else None


def _keys(source: Source, table: str) -> Array | None:
    for name in source.table_ops:
        load = source.graph.nodes[name]
        if source.graph.origin(load.inputs[0]).name == table and "File" not in load.op:
            return source.graph.origin(load.inputs[1]).value
    return None
