"""Convert a function for a target, and compare the delivered file with TensorFlow outside tfgraft's judge."""

import numpy as np
import onnx
import onnxruntime
import tensorflow as tf

import tfgraft


def normal(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, np.float32)


def traced(function, x, free=(0,)):
    shape = [None if axis in free else size for axis, size in enumerate(x.shape)]
    return tf.function(function, input_signature=[tf.TensorSpec(shape, x.dtype, "x")])


def converted(tmp_path, function, x, free=(0,), **options):
    """The file's model, once onnxruntime has given TensorFlow's numbers from it. `function` returns a dict."""
    path = tmp_path / "m.onnx"
    tfgraft.convert(traced(function, x, free), path, **{"verify": False, **options})
    onnx.checker.check_model(path, full_check=True)
    session = onnxruntime.InferenceSession(path)
    assert_as_in_tensorflow(function, x, lambda names: session.run(names, {"x": x}))
    return onnx.load(path)


def assert_as_in_tensorflow(function, x, run):
    wanted = function(tf.constant(x))
    for (name, want), got in zip(wanted.items(), run(list(wanted)), strict=True):
        np.testing.assert_allclose(got.astype("f8"), want.numpy(), rtol=1e-3, atol=2e-4, err_msg=name)


def ops_of(model):
    return {node.op_type for node in model.graph.node}


def constants_of(model):
    return {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer}


def small_network(x):
    hidden = tf.nn.relu(tf.nn.conv2d(x, normal(3, 3, 3, 64) / 5, 1, "SAME") + normal(64))
    return {"y": tf.nn.conv2d(hidden, normal(3, 3, 64, 16) / 24, 2, "SAME") + normal(16)}
