"""tfgraft beside other releases of TensorFlow and Keras, and in other shells."""

import json
import subprocess
import sys
import zipfile
from pathlib import Path

import keras
import pytest
import tensorflow as tf
import tf_keras

import tfgraft
from old_graphs import old_graph, save_frozen, v1
from tfgraft import errors
from tfgraft.runtimes.tensorflow import graph_version
from tfgraft.sources.keras import library
from tfgraft.translate import driver


def save_with_an_unknown_op(producer):
    with old_graph() as graph:
        tf.identity(tf.tanh(v1.placeholder(tf.float32, [2], "x"), "new"), "y")
    graph_def = graph.as_graph_def()
    graph_def.node[1].op, graph_def.versions.producer = "OpOfTomorrow", producer
    Path("m.pb").write_bytes(graph_def.SerializeToString())


@pytest.mark.parametrize("later", [0, 1])
def test_only_a_newer_graph_blames_the_installed_tensorflow(later):
    save_with_an_unknown_op(graph_version() + later)
    with pytest.raises(tfgraft.UnsupportedError, match="OpOfTomorrow") as caught:
        tfgraft.convert("m.pb", outputs=["y"])
    assert (f"TensorFlow {tf.__version__} is older" in str(caught.value)) == bool(later)


def test_bfloat16_blames_an_onnx_that_lacks_it(monkeypatch):
    with old_graph() as graph:
        x = v1.placeholder(tf.float32, [2], "x")
        tf.cast(tf.tanh(tf.cast(x, tf.bfloat16)), tf.float32, "y")
    monkeypatch.setattr(driver, "_ONNX_HAS_BFLOAT16", False)
    with pytest.raises(tfgraft.UnsupportedError, match="too old for bfloat16"):
        tfgraft.convert(save_frozen(graph))


def save_as_keras(version):
    dense = {"module": "keras.layers", "class_name": "LayerOfTomorrow", "config": {"name": "new"}}
    config = {"module": "keras", "class_name": "Sequential", "config": {"name": "m", "layers": [dense]}}
    tf_keras.Sequential([tf_keras.layers.Dense(1, input_shape=[2])]).save_weights("w.weights.h5")
    with zipfile.ZipFile("m.keras", "w") as archive:
        archive.writestr("metadata.json", json.dumps({"keras_version": version}))
        archive.writestr("config.json", json.dumps(config))
        archive.write("w.weights.h5", "model.weights.h5")


def test_a_newer_keras_file_blames_the_installed_keras():
    save_as_keras("3.999.0")
    with pytest.raises(tfgraft.TfgraftError, match=rf"{keras.__version__} (is|may be) too old"):
        tfgraft.convert("m.keras")


@pytest.mark.newest
def test_a_keras_2_file_names_the_release_to_install(monkeypatch):
    tf_keras.Sequential([tf_keras.layers.Dense(1, input_shape=[2])]).save("m.h5")
    monkeypatch.setattr(library, "find_spec", lambda name: None)
    release = tf.__version__.rpartition(".")[0]
    with pytest.raises(tfgraft.RequestError, match=rf"pip install 'tf-keras=={release}\.\*'"):
        tfgraft.convert("m.h5")


@pytest.mark.parametrize(
    ("shell", "word", "expected"),
    [
        ({}, r"C:\models\a.pb", r"C:\models\a.pb"),
        ({}, "x[1,?] $y's", "'x[1,?] $y''s'"),
        ({"PROMPT": "$P$G"}, "x[1,?] & y", '"x[1,?] & y"'),
        ({"PROMPT": "$P$G"}, '%PATH% "a" b\\', '""^%"PATH"^%" ""a"" b\\\\"'),
        ({"SHELL": "bash", "PROMPT": "$P$G"}, "it's", "'it'\"'\"'s'"),
    ],
)
def test_commands_are_quoted_for_the_shells_of_windows(shell, word, expected, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(errors.sys, "platform", "win32")
        patch.setattr(errors.os, "environ", shell)
        assert errors.quoted(word) == expected


@pytest.mark.parametrize("command", ["inspect", "convert"])
def test_a_graph_needs_no_import_of_tensorflow(command):
    with old_graph() as graph:
        tf.tanh(v1.placeholder(tf.float32, [None, 2], "x"), "y")
    program = f"import sys, tfgraft; tfgraft.{command}(sys.argv[1]); print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", program, save_frozen(graph)], capture_output=True)
    imported = set(done.stdout.decode().split())
    assert "numpy" in imported
    assert not imported & {"tensorflow", "keras", "h5py", "jinja2", "PIL"}
    assert ("onnxruntime" in imported) == (command == "convert")
