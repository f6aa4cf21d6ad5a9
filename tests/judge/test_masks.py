"""Huge values in a tensor leave no room for a fault in its other values."""

import pytest
import tensorflow as tf

import tfgraft
from old_graphs import values

X = values(300, 16, seed=5)


def where(x, start=0):
    return tf.cast(x[:, start : start + 6] > 0.5, tf.float32)


HEADS = {
    "logits": lambda y, x: y - 1e9 * where(x),
    "two masks": lambda y, x: y - 1e4 * where(x) - 1e4 * where(x, 6),
    "distances": lambda y, x: y + 1e9 * where(x),
    "argmax": lambda y, x: tf.argmax(y - 1e4 * where(x), -1),
    "argmax of a softmax": lambda y, x: tf.argmax(tf.nn.softmax(y - 1e9 * where(x)), -1),
    "argmin": lambda y, x: tf.argmin(y + 1e9 * where(x), -1),
    "a threshold beside a huge column": lambda y, x: tf.concat([y, 1e6 * x[:, :1]], 1) > 0,
}


def model(head, error=0.0):
    kernel = (values(32, 6, seed=2) + error * values(32, 6, seed=1)) / 4
    return tf.function(
        lambda x: HEADS[head](tf.tanh(x @ values(16, 32) / 4) @ kernel, x),
        input_signature=[tf.TensorSpec([None, 16])],
        autograph=False,
    )


@pytest.mark.parametrize("head", HEADS)
def test_wrong_weights_are_caught(head):
    assert tfgraft.convert(model(head), "right.onnx", data=X).verdict == "verified"

    tfgraft.convert(model(head, 0.03), "wrong.onnx", verify=False)
    with pytest.raises(tfgraft.ParityError):
        tfgraft.verify(model(head), "wrong.onnx", data=X)


def test_the_int8_budget_is_that_of_the_other_logits():
    [reduced] = tfgraft.convert(model("logits"), "small.onnx", data=X, precision="int8").precision

    # Against the mask, any error would be next to nothing.
    assert 1e-3 < reduced.measures["output_0"]["column_error"] < 0.15
