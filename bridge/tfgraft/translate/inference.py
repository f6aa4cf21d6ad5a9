"""The types that TensorFlow gives a node's outputs, from what translation knows of its inputs."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfgraft.graph.ir import Graph, Node, constant, placeholder
from tfgraft.graph.run import infer_types
from tfgraft.graph.signature import input_dtypes, output_dtypes
from tfgraft.runtimes.dtypes import DType
from tfgraft.runtimes.tensorflow import RunError, op_def
from tfgraft.translate.folding import entries
from tfgraft.translate.tensor import Shape, Tensor
from tfgraft_passes.shapes.values import tracked

# TensorFlow's shape functions for these ops are wrong where sizes are open.
_UNTRUSTED = ("MatrixDiag", "ExtractVolumePatches")


class Type(NamedTuple):
    dtype: np.dtype[Any]
    shape: Shape


def _known(x: Any) -> Any:
    """The entries of an integer tensor that could decide a shape, as far as they are known."""
    if not isinstance(x, Tensor) or x.dtype.kind != "i":
        return None
    return entries(x) if x.value is None else tracked(x.value)


class TensorFlowTypes:
    """Networks repeat themselves, hence the cache."""

    def __init__(self) -> None:
        self._seen: dict[Hashable, list[Type]] = {}

    def __call__(self, node: Node, inputs: Sequence[Any]) -> list[Type]:
        attrs = tuple((key, x.SerializeToString()) for key, x in node.attrs.items() if key[0] != "_")
        known = tuple(None if x is None else tuple(x.flat) for x in map(_known, inputs))
        key = node.op, attrs, tuple(getattr(x, "shape", None) for x in inputs), known
        if key not in self._seen:
            self._seen[key] = _infer(node, inputs) if op_def(node.op) else []
        return self._seen[key]


def _infer(node: Node, inputs: Sequence[Any]) -> list[Type]:
    graph, alone = Graph(), Node("node", node.op, attrs=node.attrs)
    alone.inputs = [_stand_in(graph, x, dtype) for x, dtype in zip(inputs, input_dtypes(node), strict=False)]
    graph.add(alone)
    try:
        shapes = [found.shape for found in infer_types(graph, [alone]).values()]
    except RunError:  # in a branch that never runs
        shapes = []
    shapes = shapes if shapes and not node.op.startswith(_UNTRUSTED) else [None] * len(output_dtypes(node))
    return [Type(dtype.numpy, shape) for dtype, shape in zip(output_dtypes(node), shapes, strict=True)]


def _stand_in(graph: Graph, x: Any, dtype: DType) -> str:
    name, known = f"input{len(graph.nodes)}", _known(x) if dtype.is_integer else None
    if known is not None and None not in list(known.flat):
        return graph.const(name, known, dtype)
    if known is None or not known.ndim or all(n is None for n in known):
        return graph.add(placeholder(name, dtype, getattr(x, "shape", None)))
    parts = [
        placeholder(f"{name}/{i}", dtype, ()) if n is None else constant(f"{name}/{i}", n, dtype)
        for i, n in enumerate(known)
    ]
    return graph.make(name, "Pack", *map(graph.add, parts), T=dtype, N=len(parts))
