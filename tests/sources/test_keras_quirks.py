"""What real Keras 2 and 3 files hold that Keras itself does not load back, or loads wrongly."""

import json
import shutil
import zipfile
from pathlib import Path
from unittest import mock

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from test_bad_models import assert_refused
from test_formats import X
from test_keras_is_data import both_formats, both_libraries, config_of, layer_of, load
from test_keras_weights import assert_gives

import tfgraft
from answers import answers
from old_graphs import assert_close, run_onnx, values


def saved(model, suffix=".h5"):
    for weight in model.trainable_weights:
        weight.assign(values(*weight.shape))
    model.save(f"model{suffix}")
    if suffix == ".h5":
        return Path("model.h5")
    shutil.unpack_archive("model.keras", "parts", "zip")
    return Path("parts")


def assert_loads(model, path, x=X):
    assert_close(np.asarray(load(path)(x)), np.asarray(model(x)))


@pytest.mark.newest
def test_keras_3_ops_and_axes_in_an_hdf5_file():
    x = keras.Input((8,), name="x")
    y = keras.layers.Reshape((2, 4))(keras.layers.Add()([x / 255.0 - 1, keras.ops.tanh(x[:, ::-1]) * x + x]))
    y = keras.layers.LayerNormalization(axis=[1, 2])(keras.ops.concatenate([y, keras.ops.softmax(y)], 1))
    model = keras.Model(x, keras.layers.Softmax(axis=[1, 2])(y))

    assert_gives(model, saved(model))


@both_formats
def test_keras_3_masks_and_activations(suffix):
    x = keras.Input((3,), dtype="int32")
    y = keras.layers.Bidirectional(keras.layers.GRU(2))(keras.layers.Embedding(4, 2, mask_zero=True)(x))
    model = keras.Model(
        x,
        keras.Sequential(
            [keras.layers.Dense(2, keras.layers.LeakyReLU(0.4)), keras.layers.Activation(tf.nn.softmax)]
        )(y),
    )

    assert_loads(model, saved(model, suffix), np.int32([[1, 2, 0]]))


@both_formats
def test_keras_2_ops(suffix):
    x = tf_keras.Input((8,), name="x")
    y = tf.concat([x[:, ::2] * np.float32([1, 2, 3, 4]), tf.reshape(x, (tf.shape(x)[0], 8))[:, :2]], 1)
    model = tf_keras.Model(x, tf_keras.layers.Dense(2, tf.nn.leaky_relu)(tf.cast(y > 0, tf.float32) + y))

    assert_loads(model, saved(model, suffix))


@both_libraries
@both_formats
def test_what_only_training_needs_may_be_missing(library, suffix):
    class Own(library.initializers.Initializer, library.regularizers.Regularizer):
        def __call__(self, x, dtype=None):
            return tf.zeros(()) if dtype is None else tf.ones(x)

        def get_config(self):
            return {}

    def own_loss(want, got):
        return got

    inner = library.Sequential([library.layers.Dense(2, kernel_initializer=Own(), bias_regularizer=Own())])
    model = library.Sequential([library.Input((8,), name="x"), inner])
    for part in (inner, model):
        part.compile("adam", own_loss, metrics=[own_loss])
    model.fit(X, X[:, :2], verbose=0)

    assert_gives(model, saved(model, suffix))


def test_a_branch_that_only_the_loss_needs():
    class Penalty(tf_keras.layers.Dense):
        pass

    x = tf_keras.Input((8,), name="x")
    model = tf_keras.Model(x, y := tf_keras.layers.Dense(2)(x))
    model.add_loss(tf.reduce_mean(Penalty(1)(y)))

    assert_gives(model, saved(model))


@both_libraries
@pytest.mark.parametrize("value", [None, False, 2])
def test_an_option_of_a_newer_keras_is_dropped_only_if_it_is_not_in_use(library, value):
    model = library.Sequential([library.Input((8,)), library.layers.Dense(2)])
    with layer_of(path := saved(model, ".keras")) as layer:
        layer["config"]["newer"] = value

    if value:
        assert_refused(path, "(?s)newer(?!.*Copy or save)")
    else:
        assert_loads(model, path)


def test_an_archive_that_keras_2_13_saved_on_windows():
    layers = tf_keras.layers
    lookup = layers.IntegerLookup(output_mode="count")
    lookup.adapt([7, 7, 8])
    model = tf_keras.Sequential(
        [tf_keras.Input((2,), dtype="int64"), lookup, layers.Dense(3), layers.Dense(3)]
    )
    folder, old = saved(model, ".keras"), "_layer_checkpoint_dependencies"
    with h5py.File(folder / "model.weights.h5", "r+") as file:
        for name in list(file["layers"]):
            file.move(f"layers/{name}", f"{old}\\{name.replace('_1', '_2')}")
    with zipfile.ZipFile("old.keras", "w") as archive:
        for part in filter(Path.is_file, folder.rglob("*")):
            archive.write(part, part.relative_to(folder).as_posix().replace("/layers/", f"/{old}\\"))

    assert_loads(model, Path("old.keras"), np.int64([[7, 8], [8, 1]]))


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_cudnn_layers(kind):
    def network(layer):
        steps = [tf_keras.layers.Bidirectional(layer(3, return_sequences=True)), layer(2, go_backwards=True)]
        return tf_keras.Sequential([tf_keras.Input((2, 4)), *steps])

    path = saved(network(getattr(tf_keras.src.layers, f"CuDNN{kind}")))
    (twin := network(getattr(tf_keras.layers, kind))).load_weights(path)

    assert_loads(twin, path, X.reshape(3, 2, 4))


@pytest.mark.newest
def test_keras_3_never_traces_to_cudnn():
    model = keras.Sequential([keras.Input((2, 4)), keras.layers.Bidirectional(keras.layers.LSTM(2))])

    with mock.patch("keras.src.backend.tensorflow.rnn._is_gpu_available", return_value=True):
        plain = tf.function(model).get_concrete_function(tf.TensorSpec((1, 2, 4))).graph.get_operations()
        ops = tfgraft.inspect(model).ops

    assert "CudnnRNNV3" in {op.type for op in plain} - ops.keys()
    assert model.layers[0].forward_layer.use_cudnn == "auto"


def test_mobilenets_relu6():
    model = tf_keras.Sequential([tf_keras.Input((8,)), tf_keras.layers.Activation("relu")])
    with layer_of(path := saved(model)) as layer:
        layer["config"]["activation"] = "relu6"

    assert_close(load(path)(X * 9), np.clip(X * 9, 0, 6))


def test_only_damage_is_called_damage():
    model = keras.Sequential([keras.Input((8,)), keras.layers.Dense(2)])
    with config_of(path := saved(model, ".keras")) as config:
        config["config"]["layers"][-1]["config"]["units"] = -1
    assert_refused(path, "(?s)Keras cannot build(?!.*Copy or save)")

    (path / "config.json").write_text(json.dumps(config)[:-9])
    assert_refused(path, "truncated or damaged.*Copy or save")

    with h5py.File("data.h5", "w") as file:
        file["images"] = X
    assert_refused("data.h5", "not from Keras")


def test_names_that_tensorflow_no_longer_takes():
    x = tf_keras.Input((8,), name="x")
    model = tf_keras.Model(x, tf_keras.layers.Dense(2, name="odd")(x))
    with h5py.File(path := saved(model), "r+") as file:
        file.attrs.update(
            keras_version="2.2.4", model_config=file.attrs["model_config"].replace("odd", "+1 layer")
        )

    assert_loads(model, path)


def test_a_sequential_that_was_never_told_its_input_asks():
    model = tf_keras.Sequential([tf_keras.layers.Flatten(input_shape=(2, 2)), tf_keras.layers.Dense(2)])
    with config_of(path := saved(model)) as config:
        del config["config"]["layers"][0], config["config"]["layers"][0]["config"]["batch_input_shape"]

    for file, x in zip(answers(path), (X[:, :4].reshape(3, 2, 2), X[:, :4]), strict=True):
        assert_close(run_onnx(file, input=x), model(x.reshape(3, 2, 2)).numpy())
