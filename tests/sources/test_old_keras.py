"""Files that no current Keras can write.

Each folder in old_keras.tar.xz holds a small model with random weights, named after the Keras release and the
backend that saved it. Beside it lie inputs, and what `predict` gave for them there.
"""

import tarfile
from pathlib import Path

import numpy as np
import pytest
from test_bad_models import assert_refused
from test_keras_is_data import load

import tfgraft
from old_graphs import assert_close, run_onnx

ARCHIVE = Path(__file__).with_name("old_keras.tar.xz")
UNCLEAR = "1.0.8_theano_cnn_th"
with tarfile.open(ARCHIVE) as _archive:
    NAMES = [member.name for member in _archive if member.isdir() and member.name != UNCLEAR]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(path := tmp_path_factory.mktemp("old"), filter="data")
    return path


@pytest.mark.parametrize("name", NAMES)
def test_a_model_predicts_what_it_did(folder, name):
    stored = dict(np.load(folder / f"{name}.npz"))
    want, inputs = stored.pop("y"), list(stored.values())

    if name.endswith(("_th", "padding")):  # no CPU kernel, or a layer of ours
        [port] = tfgraft.convert(folder / name, "out.onnx").inputs
        got = run_onnx("out.onnx", **{port.name: inputs[0]})
    else:
        got = load(min((folder / name).iterdir()))(inputs if len(inputs) > 1 else inputs[0])

    assert_close(np.asarray(got), want)


def test_what_is_rearranged_or_not_stored_is_said(folder):
    result = tfgraft.convert(folder / "1.2.2_theano_cnn_tf", "out.onnx")

    reasons = " ".join(item.reason for item in result.assumed)
    assert "rearranged" in reasons
    assert "dim ordering, which Keras 1 did not save, is tf" in reasons


def test_a_batch_norm_of_the_earliest_releases_is_not_guessed(folder):
    assert_refused(folder / UNCLEAR, "a deviation or a variance")
