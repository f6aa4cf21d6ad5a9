"""SavedModels as people publish them. Expected numbers come from the live objects."""

from pathlib import Path

import keras
import numpy as np
import onnxruntime
import pytest
import tensorflow as tf

import tfgraft
from answers import answers
from old_graphs import assert_close, old_graph, run_graph, run_onnx, save_checkpoint, v1, values, variable
from tfgraft.sources import saved_model

X = values(5, 8)
SPEC = tf.TensorSpec([None, 8], name="x")


class Reusable(tf.Module):
    """As on TF Hub: traced for training and for inference, with a variable, a constant and a table."""

    def __init__(self):
        self.first, self.second = (tf.Variable(values(8, 8, seed=seed)) for seed in range(2))
        self.shift = tf.constant(values(8))
        pairs = tf.lookup.KeyValueTensorInitializer(np.arange(8), values(8, seed=4))
        self.table = tf.lookup.StaticHashTable(pairs, 0.0)

    @tf.function
    def __call__(self, x, training=False, normalise=True):
        y = tf.tanh(x @ self.first + self.shift) @ self.second + self.table.lookup(tf.argmax(x, 1))[:, None]
        return {"scores": tf.nn.softmax(y) if normalise else y, "best": tf.reduce_max(y * (1 + training), 1)}


def test_with_no_signature_the_call_that_was_traced_for_inference_is_used():
    model = Reusable()
    for training, normalise in ((True, True), (False, False), (False, True)):
        model.__call__.get_concrete_function(SPEC, training, normalise=normalise)
    tf.saved_model.save(model, "model", signatures={})

    result = tfgraft.convert("model", "out.onnx")

    assert result.chosen == {"function": "__call__"}
    for port, got in zip(
        result.outputs, onnxruntime.InferenceSession("out.onnx").run(None, {"x": X}), strict=True
    ):
        assert_close(got, model(X)[port.name].numpy())


def test_traces_for_different_inputs_are_a_question():
    model = tf.Module()
    model.w = tf.Variable(values(8, 3))
    model.__call__ = tf.function(lambda x: x @ model.w)
    for shape in ([None, 8], [None, 2, 8]):
        model.__call__.get_concrete_function(tf.TensorSpec(shape))
    tf.saved_model.save(model, "model", signatures={})

    shapes = [onnxruntime.InferenceSession(file).get_inputs()[0].shape[1:] for file in answers("model")]

    assert sorted(shapes) == [[2, 8], [8]]


def test_with_nothing_traced_there_is_no_forward_graph():
    tf.saved_model.save(Reusable(), "model", signatures={})

    with pytest.raises(tfgraft.ModelError, match="no forward graph"):
        tfgraft.convert("model", "out.onnx")


@pytest.fixture
def keras_3():
    model = keras.Sequential([keras.Input([8], name="x"), *(keras.layers.Dense(8, "tanh") for _ in range(2))])
    tf.saved_model.save(model, "model")
    return model


def test_keras_3_saved_by_tensorflow(keras_3):
    [port] = tfgraft.convert("model", "out.onnx").inputs

    assert_close(run_onnx("out.onnx", {port.name: X}), keras_3.predict(X, verbose=0))


@pytest.mark.newest
def test_captured_variables_that_are_mixed_up_fail(keras_3, monkeypatch):
    def swapped(*arguments, read=saved_model.keys_by_object):
        keys = dict(read(*arguments))
        first, second = (number for number, key in keys.items() if "kernel" in key)
        return keys | {first: keys[second], second: keys[first]}

    monkeypatch.setattr(saved_model, "keys_by_object", swapped)

    with pytest.raises(tfgraft.ParityError):
        tfgraft.convert("model", "out.onnx")


def save_scaling(folder, factor, **others):
    model = tf.Module()
    model.factor = tf.Variable(float(factor))
    signatures = {
        key: tf.function(lambda x, n=n: x * model.factor + n).get_concrete_function(SPEC)
        for key, n in others.items()
    }
    tf.saved_model.save(model, folder, signatures)


@pytest.mark.parametrize(
    "others",
    [
        ("get_initial_state", "get_train_step", "get_metadata"),
        ("train", "save", "restore", "load", "reset", "set_weights"),
    ],
)
def test_the_only_signature_that_is_no_housekeeping_is_used(others):
    save_scaling("model", 2, infer=0, **dict.fromkeys(others, 1))

    assert tfgraft.convert("model", "out.onnx").chosen == {"signature": "infer"}
    assert_close(run_onnx("out.onnx", x=X), 2 * X)


def test_the_highest_version_in_a_serving_folder_is_used_and_never_an_older_one():
    for version in (9, 10):
        save_scaling(f"served/{version}", version, serving_default=0)

    assert tfgraft.convert("served", "out.onnx").chosen == {"version": "10"}
    assert_close(run_onnx("out.onnx", x=X), 10 * X)
    Path("served/11").mkdir()
    with pytest.raises(tfgraft.ModelError, match=r"11 lacks saved_model\.pb"):
        tfgraft.convert("served", "out.onnx")


@pytest.mark.parametrize("is_saved_model", [False, True])
def test_a_local_variable_has_its_first_value(is_saved_model):
    with old_graph() as graph, v1.Session() as session:
        x, kernel = v1.placeholder(tf.float32, [None, 8], "x"), variable("w", values(8, 3))
        local = v1.Variable(tf.range(3.0) + kernel[0], False, [v1.GraphKeys.LOCAL_VARIABLES], name="local")
        y = tf.add(x @ kernel, local, "y")
        session.run(v1.global_variables_initializer())
        session.run(v1.local_variables_initializer())
        want = session.run(y, {x: X})
        v1.saved_model.simple_save(session, "model", {"x": x}, {"y": y})

    tfgraft.convert("model" if is_saved_model else save_checkpoint(graph), "out.onnx")

    assert_close(run_onnx("out.onnx", x=X), want)


def test_a_signature_s_input_may_be_a_copy_that_nothing_reads():
    with old_graph(), v1.Session() as session:
        batches = v1.data.Iterator.from_structure((tf.float32, tf.float32), ([None, 8], [None, 8]))
        (first, second), scale = batches.get_next(), v1.placeholder(tf.float32, [3])
        y = (first - 2 * second) @ variable("w", values(8, 3)) * scale
        session.run(v1.global_variables_initializer())
        feeds = {"b": X, "a": X[::-1], "scale": values(3)}
        want = session.run(y, {first: feeds["b"], second: feeds["a"], scale: feeds["scale"]})
        copies = {"b": tf.identity(first), "a": tf.identity(tf.identity(second)), "scale": tf.identity(scale)}
        v1.saved_model.simple_save(session, "model", copies, {"y": y})

    assert [port.name for port in tfgraft.convert("model", "out.onnx").inputs] == sorted(feeds)
    assert_close(run_onnx("out.onnx", feeds), want)


def saved_without_its_mean(mean_of):
    with old_graph() as graph:
        x, kernel = v1.placeholder(tf.float32, [None, 8], "x"), variable("w", values(8, 3))
        tf.subtract(x @ kernel, mean_of(), "y")
    return graph, save_checkpoint(graph, var_list=[kernel])


@pytest.mark.parametrize("resource", [False, True])
def test_a_statistic_that_is_never_saved_or_changed_has_its_first_value(resource):
    graph, prefix = saved_without_its_mean(lambda: variable("mean", values(3), resource, trainable=False))

    result = tfgraft.convert(prefix, "out.onnx")

    assert_close(run_onnx("out.onnx", x=X), run_graph(graph, x=X))
    assert [x.node for x in result.skipped] == ["mean"]


def updated():
    mean = variable("mean", values(3), trainable=False)
    mean.assign_add(tf.ones(3))
    return mean


@pytest.mark.parametrize(
    "mean_of",
    [
        updated,
        lambda: variable("mean", values(3)),
        lambda: variable("mean", values(1, 3), trainable=False),
        lambda: variable("mean", tf.random.normal([3]), trainable=False),
    ],
    ids=["updated", "trainable", "matrix", "random"],
)
def test_an_unsaved_variable_that_may_have_had_another_value_is_refused(mean_of):
    _, prefix = saved_without_its_mean(mean_of)

    with pytest.raises(tfgraft.ModelError, match="holds no values for mean"):
        tfgraft.convert(prefix, "out.onnx", outputs=["y"])


def test_weights_that_are_all_nan_are_named():
    with old_graph() as graph:
        tf.matmul(v1.placeholder(tf.float32, [None, 8]), variable("w", np.full((8, 3), np.nan, "f4")))

    with pytest.raises(tfgraft.ModelError, match="Every weight in w is NaN"):
        tfgraft.convert(save_checkpoint(graph), "out.onnx")
