"""A Lite subgraph under TensorFlow's names for its ops, which is how samples are aimed."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tfgraft.graph.ir import Graph, Node, node_of
from tfgraft.judge.original.lite.stored import StoredModel, is_quantised, type_name
from tfgraft.runtimes.arrays import Array
from tfgraft.runtimes.lite import indices
from tfgraft.runtimes.outline import Outline, Step

# Any other name only changes its case.
_OPS = {
    "BATCH_MATMUL": "BatchMatMulV2",
    "CONCATENATION": "ConcatV2",
    "DEPTHWISE_CONV_2D": "DepthwiseConv2dNative",
    "DEQUANTIZE": "Identity",
    "EMBEDDING_LOOKUP": "Gather",
    "FULLY_CONNECTED": "MatMul",
    "HASHTABLE_FIND": "LookupTableFindV2",
    "LOGISTIC": "Sigmoid",
    "QUANTIZE": "Identity",
    "TOPK_V2": "TopKV2",
    "TRANSPOSE_CONV": "ConvTranspose",
    "WHERE": "NonZero",
}


def tensorflow_op(kind: str) -> str:
    return _OPS.get(kind) or (kind.title().replace("_", "") if kind.isupper() else kind.removeprefix("Flex"))


def grid_of(tensor: Any) -> tuple[float, int]:
    return float(tensor.quantization.scale[0]), sum(indices(tensor.quantization.zeroPoint)[:1])


def real(tensor: Any, value: Array) -> Array:
    """What the integers stand for, where one grid holds for them all."""
    if not is_quantised(tensor) or len(tensor.quantization.scale) > 1:
        return value
    scale, zero = grid_of(tensor)
    return np.asarray((value.astype("f4") - zero) * scale)


def outline_of(
    stored: StoredModel,
    number: int,
    operators: list[Any],
    inputs: Mapping[str, int],
    name: Callable[[int], str],
) -> Outline:
    tensors, steps = stored.model.subgraphs[number].tensors, []
    held: dict[str, Any] = {}
    for operator in operators:
        kind, reads = stored.kind(operator), [x for x in indices(operator.inputs) if x >= 0]
        held |= {name(x): tensors[x] for x in reads if stored.data(tensors[x]) is not None}
        if outputs := tuple(map(name, indices(operator.outputs))):
            if kind == "DEQUANTIZE" and name(reads[0]) in held:
                held[outputs[0]] = held.pop(name(reads[0]))
            operands = tuple(
                map(name, reads[::-1] if kind in ("EMBEDDING_LOOKUP", "TRANSPOSE_CONV") else reads)
            )
            steps.append(
                Step(node_of(outputs[0]), tensorflow_op(kind), operands, outputs, (0, 6) * (kind == "RELU6"))
            )

    def constant(tensor: str) -> Array | None:
        try:
            value = np.frombuffer(stored.data(held[tensor]), type_name(held[tensor]))  # type: ignore[arg-type]
            return real(held[tensor], value.reshape(indices(held[tensor].shape)))
        except (KeyError, TypeError, ValueError):  # it is computed, or is text, packed or sparse
            return None

    weights = sum(math.prod(indices(x.shape)) for x in held.values())
    return Outline(steps, {port: name(x) for port, x in inputs.items()}, constant, weights)


def skeleton(outline: Outline) -> Graph:
    """A node for each tensor, with edges and constants but no attributes."""
    graph = Graph()
    for step in outline.steps:
        for tensor in step.outputs:
            graph.add(Node(node_of(tensor), step.op, list(step.inputs)))
    for tensor in {*outline.inputs.values(), *(x for step in outline.steps for x in step.inputs)}:
        if (value := outline.constant(tensor)) is not None or node_of(tensor) not in graph.nodes:
            graph.add(Node(node_of(tensor), "Placeholder", value=value))
    return graph
