"""Bad files and requests get an error that names the cause, and nothing is lost."""

import pickle
import zipfile
from pathlib import Path

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from test_formats import X, saved_module, small_keras, trained

import tfgraft
from old_graphs import (
    assert_close,
    conv,
    old_graph,
    run_graph,
    run_onnx,
    save_checkpoint,
    save_frozen,
    simple_model,
    v1,
)
from tfgraft.request import limits


def assert_refused(path, message, error=tfgraft.TfgraftError, **options):
    Path("out.onnx").write_text("earlier")
    with pytest.raises(error, match=message) as caught:
        tfgraft.convert(path, **{"output": "out.onnx", **options})
    assert caught.value.exit_code == 2
    assert Path("out.onnx").read_text() == "earlier"
    assert not list(Path().glob(".tfgraft*"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "git lfs pull"),
        (b"\n<!DOCTYPE html><title>404</title>", "HTML page"),
        (pickle.dumps({"weights": 1}), "pickle"),
        (b"\x1c\0\0\0TFL3" + bytes(40), "is damaged"),
        (b"PK\x03\x04 cut short", "truncated or damaged zip"),
        (b"\x89HDF\r\n\x1a\n cut short", "truncated or damaged HDF5"),
        (b"just some notes", "not a whole TensorFlow model"),
    ],
)
def test_files_that_are_no_model(content, message):
    Path("model.pb").write_bytes(content)

    assert_refused("model.pb", message, tfgraft.ModelError)


def test_absent_and_truncated_files():
    _, path = simple_model()

    assert_refused("modle.pb", "does not exist. Did you mean 'model.pb'")
    path.write_bytes(path.read_bytes()[:200])
    assert_refused(path, "truncated")


def test_a_pytorch_archive():
    with zipfile.ZipFile("model.pt", "w") as archive:
        archive.writestr("model/data.pkl", b"")

    assert_refused("model.pt", "PyTorch")


@pytest.mark.parametrize(
    ("suffix", "damage", "message"),
    [
        ("data-00000-of-00001", Path.unlink, "no data shard"),
        ("data-00000-of-00001", lambda path: path.write_bytes(bytes(path.stat().st_size)), "damaged"),
        ("data-00000-of-00001", lambda path: path.write_bytes(b"x"), "damaged"),
        ("index", Path.unlink, "lacks its index"),
        ("index", lambda path: path.write_bytes(b"x" * 99), "damaged"),
        ("meta", Path.unlink, "values but no graph"),
    ],
)
def test_incomplete_checkpoints(suffix, damage, message):
    prefix = save_checkpoint(trained())
    damage(Path(f"{prefix}.{suffix}"))

    assert_refused(prefix, message, tfgraft.ModelError)


def test_a_graph_that_was_never_frozen():
    assert_refused(save_frozen(trained()), "not frozen.*--checkpoint", outputs="y")
    assert "not frozen" in tfgraft.inspect("model.pb", outputs="y").problems[0]


def test_a_saved_model_without_variables():
    path = saved_module()
    (path / "variables").rename("elsewhere")

    assert_refused(path, "lacks its variables")


def test_a_saved_model_without_signatures():
    module = tf.Module()
    module.w = tf.Variable(1.0)
    tf.saved_model.save(module, "saved", signatures={})

    assert_refused("saved", "no forward graph.*no signature")


def test_a_keras_0_file():
    small_keras(tf_keras).save("model.h5")
    with h5py.File("model.h5", "r+") as file:
        file.attrs["keras_version"] = "0.3.3"

    assert_refused("model.h5", "Keras 0")


@pytest.mark.parametrize("library", [keras, tf_keras])
def test_weights_only_keras_files(library):
    small_keras(library).save_weights("model.weights.h5")

    assert_refused("model.weights.h5", "weights only")


@pytest.mark.parametrize("suffix", [".h5", ".keras"])
@pytest.mark.parametrize("library", [keras, tf_keras])
@pytest.mark.newest
def test_custom_layers_need_custom_objects(library, suffix):
    class Double(library.layers.Layer):
        def call(self, x):
            return 2 * x

    library.Sequential([library.Input((8,), name="x"), Double()]).save(f"model{suffix}")

    assert_refused(f"model{suffix}", "Double.*custom_objects")
    tfgraft.convert(f"model{suffix}", "out.onnx", custom_objects={"Double": Double})
    assert_close(run_onnx("out.onnx", x=X), 2 * X)


def test_unknown_and_unsupported_ops_are_named_with_a_cut():
    graph, _ = simple_model()
    graph_def = graph.as_graph_def()
    next(node for node in graph_def.node if node.name == "Tanh").op = "MyActivation"
    Path("custom.pb").write_bytes(graph_def.SerializeToString())
    with old_graph() as graph:
        tf.strings.to_hash_bucket_strong(v1.placeholder(tf.string, [2], "x"), 5, [1, 2], "hash")

    assert_refused("custom.pb", r"Tanh \(MyActivation\).*--output add", tfgraft.UnsupportedError)
    assert_refused(save_frozen(graph), "StringToHashBucketStrong at hash", tfgraft.RequestError)
    assert tfgraft.convert("custom.pb", "out.onnx", outputs="add").verdict == "verified"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"outputs": "Tanh_l"}, "Did you mean 'Tanh_1'"),
        ({"outputs": "y:3"}, "has 1 outputs"),
        ({"inputs": "x[1,,8]"}, "Cannot read the dimension"),
        ({"inputs": "x[1,8"}, "Cannot read --input"),
        ({"inputs": "x[1,9]"}, r"cannot take x\[1,9\]"),
        ({"inputs": "x[1,8,8]"}, "cannot take"),
        ({"inputs": "x[900000,900000]"}, "past the limit"),
        ({"resize": "linear"}, "no resize op"),
        ({"resize": "bilnear"}, "Did you mean 'bilinear'"),
        ({"keep_dropout": True}, "nothing to keep"),
        ({"keep_random": "noise*"}, "matches no random op"),
        ({"opset": 9}, "opset"),
        ({"opsett": 17}, "Did you mean 'opset'"),
        ({"signature": "a"}, "--signature does not apply"),
        ({"set": {"x": "many"}}, "is float32"),
        ({"precision": "int8"}, "--data"),
        ({"output": "model.pb"}, "would be overwritten"),
        ({"output": "no/such/out.onnx"}, "does not exist"),
        ({"report": "model.pb"}, "would be overwritten"),
    ],
)
def test_requests_that_cannot_be_served(options, message):
    _, path = simple_model()
    stored = path.read_bytes()

    assert_refused(path, message, **options)
    assert path.read_bytes() == stored


def test_a_shape_whose_inner_tensors_would_be_huge():
    with old_graph() as graph:
        conv(v1.placeholder(tf.float32, [None, None, None, 1], "x"), 64)

    assert_refused(
        save_frozen(graph), "tensor Conv2D.*past the limit", tfgraft.LimitError, inputs="x[1,9000,9000,1]"
    )


def test_a_huge_tensor_made_within_the_graph():
    with old_graph() as graph:
        huge = tf.raw_ops.Fill(dims=[900_000, 900_000], value=1.0)
        tf.add(v1.placeholder(tf.float32, [2], "x"), tf.reduce_sum(huge, name="sum"), "y")

    assert_refused(save_frozen(graph), "past the limit", tfgraft.LimitError)
    with pytest.raises(tfgraft.LimitError):
        tfgraft.get("model.pb", "sum")


@pytest.mark.parametrize("functional", [False, True])
def test_an_endless_loop_ends_at_the_time_limit(functional):
    with old_graph(functional) as graph:
        x = v1.placeholder(tf.float32, [2], "x")
        tf.identity(tf.while_loop(lambda h: tf.reduce_sum(h * h) > -1, lambda h: [tf.sin(h)], [x])[0], "y")

    assert_refused(save_frozen(graph), "did not end", tfgraft.LimitError, time_limit=0.5)


def test_limits_on_nodes_nesting_and_unpacked_size(monkeypatch):
    with old_graph(True) as graph:
        call = tf.tanh
        for _ in range(6):
            call = tf.function(lambda x, inner=call: inner(x) + inner(-x), autograph=False)
        tf.identity(call(v1.placeholder(tf.float32, [2], "x")), "y")
    path = save_frozen(graph)
    with zipfile.ZipFile("model.zip", "w") as archive:
        archive.write(path)

    for limit, value, given in (
        ("MAX_NESTING", 4, path),
        ("MAX_NODES", 100, path),
        ("MAX_UNPACKED_BYTES", 99, "model.zip"),
    ):
        with monkeypatch.context() as patch:
            patch.setattr(limits, limit, value)
            assert_refused(given, "limit", tfgraft.LimitError)


@pytest.mark.parametrize("seed", range(60))
def test_damaged_copies_give_a_right_result_or_a_clean_error(seed):
    random = np.random.default_rng(seed)
    graph = trained()
    path = [
        lambda: simple_model()[1],
        lambda: Path(f"{save_checkpoint(graph)}.meta"),
        lambda: saved_module() / "saved_model.pb",
    ][seed % 3]()
    content = np.frombuffer(path.read_bytes(), "u1").copy()
    content[random.integers(0, len(content), 2)] = random.integers(0, 128, 2)
    path.write_bytes(content[: None if seed % 5 else random.integers(len(content))].tobytes())

    try:
        result = tfgraft.convert(path, "out.onnx")
    except tfgraft.TfgraftError:
        assert not Path("out.onnx").exists()
    else:
        assert result.verdict == "verified"
        if seed % 3 and [port.name for port in (*result.inputs, *result.outputs)] == ["x", "y"]:
            assert_close(run_onnx("out.onnx", x=X), run_graph(graph, x=X))
