"""The dtype and static shape of each tensor, from TensorFlow's shape inference."""

from typing import NamedTuple

import tensorflow as tf

from tfgraft.graph.ir import Graph
from tfgraft.graph.protos import to_graph_def


class TensorType(NamedTuple):
    dtype: tf.DType
    shape: tuple[int | None, ...] | None


def infer_types(graph: Graph) -> dict[str, TensorType]:
    """Types of the top-level tensors. Raises ValueError where TensorFlow finds shapes that do not fit."""
    imported = tf.Graph()
    with imported.as_default():
        tf.import_graph_def(to_graph_def(graph), name="")
    return {
        tensor.name: TensorType(
            tensor.dtype.base_dtype, None if tensor.shape.rank is None else tuple(tensor.shape.as_list())
        )
        for operation in imported.get_operations()
        for tensor in operation.outputs
    }
