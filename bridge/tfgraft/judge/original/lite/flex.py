"""Flex ops: TensorFlow nodes that a Lite file stores whole."""

from contextlib import ExitStack
from functools import cache
from typing import Any

import numpy as np
from flatbuffers import flexbuffers

from tfgraft.graph.effects import require_safe
from tfgraft.graph.ir import Graph, Node, placeholder
from tfgraft.graph.run import open_session
from tfgraft.graph.signature import input_dtypes
from tfgraft.judge.original.cpu import for_any_cpu
from tfgraft.runtimes.arrays import Array
from tfgraft.runtimes.tensorflow_protos import NodeDef


def _stacked(items: list[Any], *_: Array) -> Array:
    """An element that was never set is zeros."""
    blank = np.zeros_like(next((x for x in items if x is not None), np.float32(0)))
    return np.array([blank if x is None else x for x in items], blank.dtype)


# A list cannot leave the session that made it, so here it is a Python list.
LIST_OPS: dict[str, Any] = {
    "TensorListReserve": lambda _, count: [None] * count.item(),
    "EmptyTensorList": lambda *_: [],
    "TensorListFromTensor": lambda rows, _: list(map(np.asarray, rows)),
    "TensorListSetItem": lambda items, i, x: [*items[:i], *[None] * (i - len(items)), x, *items[i + 1 :]],
    "TensorListPushBack": lambda items, x: [*items, x],
    "TensorListGetItem": lambda items, i, _: _stacked(items)[i, ...] if items[i] is None else items[i],
    "TensorListLength": lambda items: np.array(len(items), "i4"),
    "TensorListStack": _stacked,
}


class FlexOps:
    def __init__(self, stack: ExitStack) -> None:
        self._stack, self._opened = stack, cache(self._open)

    def run(self, options: bytes, inputs: list[Any], count: int) -> list[Array]:
        node, session = self._opened(options)
        if session is None:
            return [LIST_OPS[node.op](*inputs)]
        return list(
            session.run([f"op:{x}" for x in range(count)], dict(zip(node.inputs, inputs, strict=True)))
        )

    def _open(self, options: bytes) -> tuple[Node, Any]:
        part = flexbuffers.GetRoot(options).AsVector[1]
        stored = NodeDef.FromString(part.AsBlob if part.IsBlob else part.AsStringBytes)
        graph, node = Graph(), Node("op", stored.op, attrs=dict(stored.attr))
        if node.op in LIST_OPS:
            return node, None
        node.inputs = [graph.add(placeholder(f"input{i}", x, None)) for i, x in enumerate(input_dtypes(node))]
        graph.add(node.copy())
        require_safe(graph)
        for_any_cpu(graph)
        return node, self._stack.enter_context(open_session(graph))
