"""Builds graphs as TensorFlow 1 did, saves them in its formats, and runs them."""

from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import tensorflow as tf

v1 = tf.compat.v1


def values(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype("f4")


@contextmanager
def old_graph(functional=False):
    """A graph with Switch/Merge control flow, unless `functional`."""
    was_functional = v1.control_flow_v2_enabled()
    (v1.enable_control_flow_v2 if functional else v1.disable_control_flow_v2)()
    try:
        with tf.Graph().as_default() as graph:
            yield graph
    finally:
        (v1.enable_control_flow_v2 if was_functional else v1.disable_control_flow_v2)()


def dense(x, units=6, seed=0):
    width = x.shape[-1]
    return tf.tanh(
        x @ (values(width, units, seed=seed) / np.float32(width**0.5)) + values(units, seed=seed) / 4
    )


def conv(x, filters=4, seed=0, name=None):
    return tf.nn.conv2d(x, values(3, 3, x.shape[-1], filters, seed=seed) / 4, 1, "SAME", name=name)


def floor_dropout(x, keep, shape=None):
    """The spelling of 2016."""
    with tf.name_scope("dropout"):
        return x / keep * tf.floor(keep + tf.random.uniform(tf.shape(x) if shape is None else shape))


def variable(name, value, resource=False, trainable=True):
    return v1.Variable(value, name=name, use_resource=resource, trainable=trainable)


def save_frozen(graph, path="model.pb"):
    Path(path).write_bytes(graph.as_graph_def().SerializeToString())
    return Path(path)


def save_checkpoint(graph, prefix="logs/model.ckpt", **saver):
    with graph.as_default(), v1.Session(graph=graph) as session:
        session.run(v1.global_variables_initializer())
        return Path(v1.train.Saver(**saver).save(session, str(prefix)))


def run_graph(graph, output="y", **feeds):
    with graph.as_default(), v1.Session(graph=graph) as session:
        session.run([v1.global_variables_initializer(), v1.tables_initializer()])
        return session.run(f"{output}:0", {f"{name}:0": value for name, value in feeds.items()})


def run_onnx(path, feeds=None, /, **named):
    return onnxruntime.InferenceSession(path).run(None, feeds or named)[0]


def op_types(path):
    graphs, found = [onnx.load(path).graph], []
    for graph in graphs:
        found += [node.op_type for node in graph.node]
        graphs += [attr.g for node in graph.node for attr in node.attribute if attr.HasField("g")]
    return found


def assert_close(got, want):
    assert got.shape == want.shape
    np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5 * np.abs(want).max())


def simple_model(path="model.pb", shape=(None, 8)):
    with old_graph() as graph:
        tf.identity(dense(dense(v1.placeholder(tf.float32, shape, "x")), 3, 1), "y")
    return graph, save_frozen(graph, path)
