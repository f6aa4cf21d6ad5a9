"""Every source format, as users really save, copy and name it."""

import json
import shutil
import tarfile
import zipfile
from pathlib import Path

import h5py
import keras
import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
import tf_keras

import tfgraft
from answers import answers
from old_graphs import (
    assert_close,
    dense,
    old_graph,
    run_graph,
    run_onnx,
    save_checkpoint,
    save_frozen,
    simple_model,
    v1,
    values,
    variable,
)

X = values(3, 8)


def trained(resource=False):
    with old_graph() as graph:
        variable("global_step", 300, resource, trainable=False)
        weights = variable("layer/w", values(8, 4), resource)
        tf.tanh(tf.matmul(v1.placeholder(tf.float32, [None, 8], "x"), weights), "y")
    return graph


def assert_converts(path, graph, **options):
    assert tfgraft.convert(path, "out.onnx", **options).verdict == "verified"
    assert_close(run_onnx("out.onnx", x=X), run_graph(graph, x=X))


@pytest.mark.parametrize(
    "as_saved",
    [
        bytes,
        lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"),
        lambda text: b"\n# exported\n" + text,
    ],
)
def test_a_text_graph_under_any_name(as_saved):
    graph, _ = simple_model()
    Path("mödel one.pb").write_bytes(as_saved(str(graph.as_graph_def()).encode()))

    assert_converts("mödel one.pb", graph)


@pytest.mark.parametrize(
    "given",
    [
        "",
        "checkpoint",
        "model.ckpt-300",
        *(f"model.ckpt-300.{x}" for x in ("meta", "index", "data-00000-of-00001")),
    ],
)
def test_a_checkpoint_by_any_of_its_paths_after_a_move(given):
    graph = trained()
    save_checkpoint(graph, "old/model.ckpt-300")
    Path("old").rename("lögs [1]")
    Path("lögs [1]/checkpoint").write_text('model_checkpoint_path: "C:\\\\Users\\\\me\\\\model.ckpt-300"\r\n')

    assert_converts(Path("lögs [1]", given), graph)


def test_the_newest_checkpoint_of_a_folder_is_taken():
    graph = trained()
    save_checkpoint(graph, "logs/model.ckpt-1000")
    with old_graph() as other:
        variable("other", 1.0)
    save_checkpoint(other, "logs/model.ckpt-900")
    Path("logs/checkpoint").unlink()

    assert_converts("logs", graph)


@pytest.mark.parametrize("resource", [False, True])
def test_a_v1_checkpoint_beside_a_graph_without_a_saver(resource):
    graph = trained(resource)
    tf.io.write_graph(graph, "logs", "graph.pbtxt")
    save_checkpoint(graph, write_version=v1.train.SaverDef.V1)
    Path("logs/model.ckpt.meta").unlink()

    assert_converts("logs", graph)


def test_saver_renames_and_partitioned_variables():
    with old_graph() as graph:
        parts = v1.get_variable(
            "w",
            [8, 4],
            initializer=v1.random_normal_initializer(seed=1),
            partitioner=v1.fixed_size_partitioner(2),
        )
        bias = variable("bias", values(4))
        tf.add(v1.placeholder(tf.float32, [None, 8], "x") @ tf.convert_to_tensor(parts), bias, "y")

    assert_converts(save_checkpoint(graph, var_list={"w": parts, "bias/average": bias}), graph)


def test_channels_first_on_a_gpu_is_verified_on_a_cpu():
    weights, image = values(3, 3, 2, 4), values(1, 2, 6, 6)
    with old_graph() as graph, tf.device("/gpu:1"):
        x = tf.nn.conv2d(v1.placeholder(tf.float32, image.shape, "x"), weights, 1, "SAME", "NCHW")
        tf.nn.max_pool2d(x, 2, 2, "VALID", "NCHW", "y")
    want = tf.nn.max_pool2d(tf.nn.conv2d(image.transpose(0, 2, 3, 1), weights, 1, "SAME"), 2, 2, "VALID")

    tfgraft.convert(save_frozen(graph), "out.onnx")

    assert_close(run_onnx("out.onnx", x=image), want.numpy().transpose(0, 3, 1, 2))


def test_a_dilated_transposed_convolution_is_verified():
    weights, image = values(3, 2, 4, 2), values(1, 5, 6, 2)
    spread = np.zeros((5, 4, 4, 2), "f4")
    spread[::2, ::3] = weights
    with old_graph() as graph:
        x = v1.placeholder(tf.float32, image.shape, "x")
        tf.nn.conv2d_transpose(x, weights, [1, 9, 9, 4], 1, "VALID", dilations=[2, 3], name="y")

    tfgraft.convert(save_frozen(graph), "out.onnx")

    assert_close(
        run_onnx("out.onnx", x=image), tf.nn.conv2d_transpose(image, spread, [1, 9, 9, 4], 1, "VALID").numpy()
    )


def saved_module(path="saved", signatures=("serving_default",)):
    module = tf.Module()
    module.w = tf.Variable(values(8, 4), name="w")
    call = tf.function(lambda x: {"y": tf.tanh(x @ module.w)}).get_concrete_function(
        tf.TensorSpec([None, 8], name="x")
    )
    tf.saved_model.save(module, path, dict.fromkeys(signatures, call))
    return Path(path)


def zipped():
    return shutil.make_archive("model", "zip", ".", "saved")


def tarred():
    return shutil.make_archive("model", "gztar", "saved")


def versioned():
    Path("serving").mkdir()
    Path("saved").rename("serving/0001")
    return "serving"


@pytest.mark.parametrize(
    "given",
    [
        lambda: "saved",
        lambda: "saved/saved_model.pb",
        lambda: "saved/variables/variables.index",
        zipped,
        tarred,
        versioned,
    ],
)
def test_a_saved_model_by_any_of_its_paths(given):
    saved_module()

    assert_converts(given(), trained())


def test_signatures_are_listed_where_the_choice_would_be_a_guess():
    path = saved_module(signatures=("embed", "classify"))

    with pytest.raises(tfgraft.RequestError, match="--signature classify\n  --signature embed"):
        tfgraft.convert(path, "out.onnx")
    assert tfgraft.inspect(path).signatures == ["classify", "embed"]
    assert_converts(path, trained(), signature="embed")


def test_a_table_from_an_asset_file():
    Path("words.txt").write_text("cat\ndog\n")
    module = tf.Module()
    words = tf.lookup.TextFileInitializer("words.txt", tf.string, -2, tf.int64, -1)
    module.table = tf.lookup.StaticHashTable(words, -1)
    call = tf.function(
        lambda x: module.table.lookup(x), input_signature=[tf.TensorSpec([None], tf.string, "x")]
    )
    tf.saved_model.save(module, "saved", call)
    Path("words.txt").unlink()
    x = np.array(["dog", "emu", "cat"])

    tfgraft.convert("saved", "out.onnx", data=x)

    assert run_onnx("out.onnx", x=x.astype(object)).tolist() == [1, -1, 0]


def small_keras(library):
    x = library.Input((8,), name="x")
    y = library.layers.Dense(4, "hard_sigmoid", name="hidden")(library.layers.Dropout(0.25, name="drop")(x))
    return library.Model(x, library.layers.Dense(2, name="scores")(y))


@pytest.mark.parametrize("suffix", [".h5", ".keras"])
@pytest.mark.parametrize("library", [keras, tf_keras])
def test_keras_files_open_with_their_own_defaults_whatever_their_name(library, suffix):
    model = small_keras(library)
    model.save(f"model{suffix}")
    path = Path(f"model{suffix}").rename("download.bin")

    result = tfgraft.convert(path, "out.onnx")

    assert [port.name for port in (*result.inputs, *result.outputs)] == ["x", "scores"]
    assert_close(run_onnx("out.onnx", x=X), np.asarray(model(X)))
    assert [(x.node, x.live, x.keep_probability) for x in tfgraft.inspect(path).dropout] == [
        ("drop", False, 0.75)
    ]


def test_a_keras_2_13_archive():
    model = small_keras(tf_keras)
    model.save("model.keras")
    shutil.unpack_archive("model.keras", "parts", "zip")
    with h5py.File("parts/model.weights.h5", "r+") as file:
        file.move("layers", "_layer_checkpoint_dependencies")
    Path("parts/metadata.json").write_text(json.dumps({"keras_version": "2.13.1"}))

    tfgraft.convert(shutil.make_archive("old", "zip", "parts"), "out.onnx")

    assert_close(run_onnx("out.onnx", x=X), model(X).numpy())


@pytest.mark.parametrize("library", [keras, tf_keras])
def test_live_keras_models_with_a_layer_as_output_and_monte_carlo_dropout(library):
    model = small_keras(library)

    tfgraft.convert(model, "hidden.onnx", outputs="hidden")
    sampled = tfgraft.convert(model, "sampled.onnx", keep_dropout=True)

    assert_close(run_onnx("hidden.onnx", x=X), np.asarray(model.get_layer("hidden")(X)))
    assert [edit.kind for edit in sampled.edits] == ["random"]
    np.testing.assert_array_equal(model(X), model(X))


@pytest.mark.parametrize("is_keyed", [False, True])
@pytest.mark.parametrize("library", [keras, tf_keras])
def test_several_keras_inputs_and_outputs_keep_their_names(library, is_keyed):
    z, a = (library.Input((8,), name=name) for name in "za")
    results = [library.layers.Subtract(name="less")([z, a]), library.layers.Dense(2, name="dense")(a)]
    keyed = {"z": z, "a": a}, {"less": results[0], "dense": results[1]}
    model = library.Model(*keyed) if is_keyed else library.Model([z, a], results)
    model.save("model.keras")

    tfgraft.convert("model.keras", "out.onnx")

    [less] = onnxruntime.InferenceSession("out.onnx").run(["less"], {"z": 3 * X, "a": X})
    assert_close(less, 2 * X)
    np.testing.assert_array_equal(
        *tfgraft.get("model.keras", "*kernel").values(), model.get_layer("dense").kernel
    )


def test_keras_3_dropout_forced_on_is_removed():
    x = keras.Input((8,), name="x")
    model = keras.Model(x, keras.layers.Dropout(0.5)(x, training=True))
    model.export("saved")

    tfgraft.convert("saved", "out.onnx")

    np.testing.assert_array_equal(run_onnx("out.onnx", x=X), X)


@pytest.mark.newest
def test_augmentation_left_active_by_export_is_settled_by_the_first_choice_where_its_name_does_not_say():
    layers = keras.layers
    head = layers.Conv2D(2, 3)
    model = keras.Sequential(
        [
            keras.Input((6, 6, 3), name="x"),
            layers.RandomGrayscale(),
            layers.RandomBrightness(0.2, (-9, 9), name="light"),
            layers.RandomFlip(),
            layers.RandomRotation(0.2, name="turn"),
            head,
        ]
    )
    model.export("saved")
    image = values(2, 6, 6, 3)

    assert_close(run_onnx(answers("saved")[0], x=image), np.asarray(head(image)))


def test_a_function_with_a_table_and_a_captured_tensor():
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer([3, 5], [0.5, 2.0]), -1.0)
    offset = tf.constant(values(300))
    call = tf.function(
        lambda x: table.lookup(x)[:, None] + offset, input_signature=[tf.TensorSpec([None], tf.int32)]
    )
    x = np.array([5, 4, 3], "i4")

    tfgraft.convert(call, "out.onnx")

    assert_close(run_onnx("out.onnx", x=x), call(x).numpy())


def test_get_reads_and_evaluates_by_any_spelling():
    graph = trained()
    prefix = save_checkpoint(graph)

    got = tfgraft.get(prefix, "global_step", "layer/w:0", "y", data=X)

    assert got["global_step"] == 300
    np.testing.assert_array_equal(got["layer/w:0"], values(8, 4))
    assert_close(got["y"], run_graph(graph, x=X))
    assert list(tfgraft.get(prefix, "layer/?")) == ["layer/w"]
    with pytest.raises(tfgraft.RequestError, match="--data"):
        tfgraft.get(prefix, "y")
    with pytest.raises(tfgraft.RequestError, match="Did you mean 'global_step'"):
        tfgraft.get(prefix, "global_stpe")
    Path(f"{prefix}.meta").unlink()
    assert list(tfgraft.get(prefix, "*")) == ["global_step", "layer/w"]


def test_an_input_of_unknown_shape_gets_its_rank_from_the_graph_or_is_asked_for():
    def graph_of(first):
        with old_graph() as graph:
            tf.identity(first(v1.placeholder(tf.float32, None, "x")), "y")
        return save_frozen(graph)

    [port] = tfgraft.convert(
        graph_of(lambda x: tf.nn.conv2d(x - 1, values(3, 3, 2, 4), 1, "SAME")), "out.onnx"
    ).inputs

    assert (len(port.shape), port.shape[3]) == (4, 2)
    with pytest.raises(tfgraft.RequestError, match=r"--input 'x\["):
        tfgraft.convert(graph_of(lambda x: dense(tf.reshape(x, [-1, 8]))), "out.onnx")


def test_archives_cannot_reach_outside(tmp_path):
    with zipfile.ZipFile("up.zip", "w") as archive:
        archive.writestr("../marker", "x")
    link = tarfile.TarInfo("saved_model.pb")
    link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path / "marker")
    with tarfile.open("link.tar", "w") as archive:
        archive.addfile(link)

    for path in ("up.zip", "link.tar"):
        with pytest.raises(tfgraft.ModelError, match="outside the archive"):
            tfgraft.convert(path, "out.onnx")
