"""Every name that `inspect --tensors` lists is one at which a cut works, in every format."""

from pathlib import Path

import keras
import pytest
import tensorflow as tf

import tfgraft
from lite_files import converted
from old_graphs import dense, floor_dropout, old_graph, save_checkpoint, save_frozen, v1, values, variable
from sources.test_tfjs import save_fused
from tfgraft.request.notation import fits

DECODER = Path(__file__).parents[2] / "examples" / "decoder.pb"


def network():
    keras.utils.set_random_seed(0)
    x = keras.Input([6, 6, 2], name="image")
    y = keras.layers.BatchNormalization(name="norm")(keras.layers.Conv2D(3, 3, name="conv")(x))
    y = keras.layers.Dense(4, activation="softmax", name="head")(keras.layers.GlobalMaxPool2D(name="pool")(y))
    return keras.Model(x, y, name="net")


def frozen():
    """A loop and a branch, whose inner tensors have no single value, and a node with two outputs."""
    with old_graph() as graph:
        a, b = tf.split(dense(v1.placeholder(tf.float32, [2, 4], "x")), 2, axis=1, name="halves")
        _, a = tf.while_loop(lambda i, _: i < 3, lambda i, x: (i + 1, tf.tanh(x)), (0, a))
        tf.add(a, tf.cond(tf.reduce_sum(b) > 0, lambda: tf.sin(b), lambda: tf.cos(b)), name="y")
    save_frozen(graph)
    return "model.pb"


def checkpoint():
    with old_graph() as graph:
        x, target = (v1.placeholder(tf.float32, [None, 4], name) for name in ("x", "target"))
        hidden = tf.nn.relu(x @ variable("w", values(4, 4)), name="hidden")
        y = tf.matmul(floor_dropout(hidden, 0.5), variable("v", values(4, 4, seed=1)), name="y")
        v1.train.AdamOptimizer().minimize(tf.reduce_mean((y - target) ** 2))
        save_checkpoint(graph)
    return "logs"


def saved_model():
    network().export("saved")
    return "saved"


def keras_file():
    network().save("net.keras")
    return "net.keras"


def lite():
    return converted(network(), [1, 6, 6, 2])


def integer_lite():
    return converted(network(), [1, 6, 6, 2], kind="float ports")


def tfjs():
    save_fused()
    return "web"


def onnx_file():
    return tfgraft.convert(DECODER, "whole.onnx", verify=False).files[0]


@pytest.mark.parametrize(
    "write", [frozen, checkpoint, saved_model, keras_file, lite, integer_lite, tfjs, onnx_file]
)
def test_each_listed_name_cuts(write):
    found = tfgraft.inspect(model := write(), tensors=True)
    names, given = [x.name for x in found.tensors], [x.name for x in found.inputs]
    inner = [x for x in found.tensors if x.name not in given]

    result = tfgraft.convert(model, "all.onnx", outputs=[x.name for x in inner])

    assert len(names) == len(set(names)) > 3
    assert (names[0], names[-1]) == (given[0], found.outputs[0].name)
    for listed, port in zip(inner, result.outputs, strict=True):
        assert (listed.name, listed.dtype) == (port.name, port.dtype)
        assert fits(listed.shape, port.shape) and (listed.shape is not None or write is frozen)
    for listed in inner[:-1]:
        ports = tfgraft.convert(model, "rest.onnx", inputs=[listed.name], verify=False).inputs
        assert (listed.name, listed.dtype) in [(port.name, port.dtype) for port in ports]


@pytest.mark.newest
def test_layers_are_listed_in_order_without_their_insides_or_training():
    listed = tfgraft.inspect(network(), tensors=True).tensors
    trained = tfgraft.inspect(checkpoint(), tensors=True).tensors

    assert " ".join(x.op for x in listed) == "Placeholder BiasAdd AddV2 Max BiasAdd Softmax Identity"
    assert [x.shape for x in listed] == [(None, 6, 6, 2), *[(None, 4, 4, 3)] * 2, (None, 3), *[(None, 4)] * 3]
    assert {"x", "hidden", "y"} <= {x.name for x in trained}
    assert not [x for x in trained if x.name.startswith(("gradients", "Adam", "target"))]
    assert tfgraft.inspect(DECODER).tensors == []


@pytest.mark.parametrize("option", ["inputs", "outputs"])
@pytest.mark.parametrize("write", [frozen, onnx_file])
def test_a_wrong_name_points_to_the_list(write, option):
    with pytest.raises(tfgraft.RequestError, match="tfgraft inspect MODEL --tensors"):
        tfgraft.convert(write(), "out.onnx", **{option: ["halve"]})


def test_a_tensor_within_a_fused_layer_can_be_an_output():
    model = keras.Sequential([keras.Input((6, 8)), keras.layers.LayerNormalization()])
    names = [x.name for x in tfgraft.inspect(model, tensors=True).tensors[1:]]

    assert tfgraft.convert(model, "all.onnx", outputs=names).verdict == "verified"
