"""Weights find their architecture, and each array its layer."""

import json
from pathlib import Path

import h5py
import keras
import numpy as np
import pytest
import tf_keras
from test_bad_models import assert_refused
from test_formats import X, small_keras

import tfgraft
from answers import answers
from old_graphs import assert_close, run_onnx
from tfgraft.sources.keras import listed_weights, tree_weights


def assert_gives(model, path, **options):
    result = tfgraft.convert(path, "out.onnx", **options)
    assert_close(run_onnx("out.onnx", x=X), np.asarray(model(X)))
    return result


def save_pair(model, architecture="pair/model.json", weights="pair/weights.h5"):
    Path(architecture).parent.mkdir(exist_ok=True)
    Path(architecture).write_text(model.to_json())
    model.save_weights(weights)
    return model


@pytest.mark.parametrize(
    ("library", "weights", "given"),
    [
        (tf_keras, "pair/weights.h5", "pair/model.json"),
        (tf_keras, "pair/epoch-7.hdf5.h5", "pair"),
        (tf_keras, "pair/a.weights.h5", "pair/a.weights.h5"),
        (keras, "pair/a.weights.h5", "pair/model.json"),
    ],
)
def test_either_half_or_their_folder(library, weights, given):
    model = save_pair(small_keras(library), weights=weights)
    Path("pair/labels.json").write_text('{"config": ["cat", "dog"]}')

    result = assert_gives(model, given)

    assert result.chosen == {"graph": str(Path("pair/model.json")), "checkpoint": str(Path(weights))}


def test_several_weights_are_a_question_unless_one_shares_the_name():
    early = save_pair(small_keras(tf_keras), "pair/net.json", "pair/epoch-9.h5")
    late = save_pair(small_keras(tf_keras), "pair/net.json", "pair/epoch-10.h5")
    Path("pair/notes.h5").write_text("no HDF5")
    tf_keras.Sequential([tf_keras.layers.Dense(1, input_shape=(2,))]).save_weights("pair/other.h5")

    for file, model in zip(answers("pair/net.json"), (late, early), strict=True):
        assert_close(run_onnx(file, x=X), model(X).numpy())

    assert_gives(save_pair(small_keras(tf_keras), "pair/net.json", "pair/net_weights.h5"), "pair/net.json")


def test_checkpoint_replaces_the_weights_of_a_whole_model():
    small_keras(keras).save("model.keras")
    (best := small_keras(keras)).save_weights("best.weights.h5")

    assert_gives(best, "model.keras", checkpoint="best.weights.h5")


def test_two_architectures_that_fit_are_not_guessed_between():
    save_pair(small_keras(tf_keras), "pair/a.json", "pair/c.h5")
    config = json.loads(Path("pair/a.json").read_text())
    config["config"]["layers"][-1]["config"]["activation"] = "tanh"
    Path("pair/b.json").write_text(json.dumps(config))

    assert_refused("pair/c.h5", "Several architectures fit")


@pytest.mark.parametrize("name", ["pair/weights.h5", "pair/model.weights.h5"])
@pytest.mark.parametrize("widths", [(4,), (4, 4, 4), (4, 5)], ids=["missing", "left over", "other shape"])
def test_weights_must_fit_exactly(name, widths):
    def stack(*widths):
        return tf_keras.Sequential([tf_keras.Input((8,)), *map(tf_keras.layers.Dense, widths)])

    save_pair(stack(4, 4), weights=name)
    stack(*widths).save_weights(name)

    assert_refused("pair", "do not fit")


def test_names_outrank_the_order_of_layers():
    x = tf_keras.Input((8,), name="x")
    model = tf_keras.Model(x, tf_keras.layers.Subtract()([tf_keras.layers.Dense(3)(x) for _ in "ab"]))
    save_pair(model)
    with h5py.File("pair/weights.h5", "r+") as file:
        file.attrs["layer_names"] = file.attrs["layer_names"][::-1]

    assert_gives(model, "pair")


def test_a_nested_model_that_was_frozen_after_its_architecture_was_saved():
    inner = tf_keras.Sequential([tf_keras.Input((8,)), *(tf_keras.layers.Dense(8) for _ in "ab")])
    model = save_pair(tf_keras.Sequential([tf_keras.Input((8,), name="x"), inner]))
    inner.layers[0].trainable = False
    model.save_weights("pair/weights.h5")

    assert_gives(model, "pair")


def test_an_architecture_alone_and_other_json():
    Path("model.json").write_text(small_keras(tf_keras).to_json())
    Path("labels.json").write_text('{"cat": 0}')

    assert_refused("model.json", "no HDF5 file of weights")
    assert_refused("labels.json", "JSON, but no model")


def swapped_arrays(assign):
    return lambda layer, weights, values: assign(layer, weights, values[1::-1] + values[2:])


@pytest.mark.parametrize(
    ("suffix", "owner", "name", "fault"),
    [
        (".h5", listed_weights, "_in_stored_order", lambda real: lambda *given: real(*given)[::-1]),
        (".h5", listed_weights, "_assign", swapped_arrays),
        (".h5", listed_weights, "_assign", lambda real: lambda *given: None),
        (".keras", tree_weights, "array_of", lambda real: lambda item: real(item) * 2),
    ],
    ids=["layers swapped", "arrays swapped", "not filled", "doubled"],
)
def test_the_judge_catches_a_wrong_filling(monkeypatch, suffix, owner, name, fault):
    norms = (tf_keras.layers.BatchNormalization() for _ in "ab")
    model = tf_keras.Sequential([tf_keras.Input((8,)), *norms])
    model.set_weights(np.random.default_rng(0).uniform(1, 2, (8, 8)))
    model.save(f"model{suffix}")
    monkeypatch.setattr(owner, name, fault(getattr(owner, name)))

    with pytest.raises(tfgraft.ParityError, match="was not loaded as"):
        tfgraft.convert(f"model{suffix}", "out.onnx")


def test_layers_under_other_names_are_matched_by_order_and_that_is_said():
    save_pair(tf_keras.Sequential([tf_keras.Input((8,), name="x"), tf_keras.layers.Dense(2)]))
    (later := tf_keras.Sequential([tf_keras.Input((8,)), tf_keras.layers.Dense(2)])).save_weights(
        "pair/weights.h5"
    )

    assert "other names" in assert_gives(later, "pair").assumed[0].reason


def test_weights_that_are_named_after_another_architecture_are_left_to_it():
    model = save_pair(small_keras(tf_keras), "pair/critic.json", "pair/critic.h5")
    Path("pair/actor.json").write_text(model.to_json())

    assert_refused("pair/actor.json", "no HDF5 file of weights")
    assert_gives(model, "pair/actor.json", checkpoint="pair/critic.h5")
