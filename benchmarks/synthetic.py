"""Models of a chosen size: `nodes COUNT FILE.pb`, or `weights MEGABYTES FOLDER`."""

import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

_WIDTH = 2048
_NODES_IN_BLOCK = 7


def write_nodes(count: int, path: Path) -> None:
    """A frozen chain of small residual blocks, `count` nodes long."""
    rng = np.random.default_rng(0)
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [None, 8], "input")
        for block in range(count // _NODES_IN_BLOCK):
            with tf.name_scope(f"block_{block}"):
                # Small steps, so that rounding does not grow along the chain.
                weights, bias = (rng.normal(0, 1e-3, shape).astype(np.float32) for shape in ((8, 8), 8))
                x = tf.identity(x + tf.tanh(tf.nn.bias_add(tf.matmul(x, weights), bias)))
        tf.identity(x, "output")
    path.write_bytes(graph.as_graph_def().SerializeToString())


def write_weights(megabytes: int, folder: Path) -> None:
    """A SavedModel of square dense layers that together hold about `megabytes`."""
    rng, module = np.random.default_rng(0), tf.Module()
    count = round(megabytes * 1e6 / (4 * _WIDTH**2))
    kernels = (
        rng.standard_normal((_WIDTH, _WIDTH), np.float32) / np.float32(_WIDTH**0.5) for _ in range(count)
    )
    module.kernels = [tf.Variable(kernel) for kernel in kernels]

    def call(x: tf.Tensor) -> tf.Tensor:
        for kernel in module.kernels:
            x += 0.1 * tf.tanh(tf.matmul(x, kernel))
        return x

    function = tf.function(call).get_concrete_function(tf.TensorSpec([None, _WIDTH], tf.float32))
    tf.saved_model.save(module, str(folder), signatures=function)


if __name__ == "__main__":
    {"nodes": write_nodes, "weights": write_weights}[sys.argv[1]](int(sys.argv[2]), Path(sys.argv[3]))
