"""No command lets a model touch files or run stored Python. Marker files show it if one does."""

import json
import shutil
from pathlib import Path

import h5py
import keras
import numpy as np
import onnx
import pytest
import tensorflow as tf
import tf_keras
from test_formats import small_keras

import tfgraft
from old_graphs import dense, old_graph, save_checkpoint, save_frozen, simple_model, v1, values, variable

X = values(2, 8)


@pytest.fixture
def marker(tmp_path):
    path = tmp_path / "marker"
    yield str(path)
    assert not path.exists()


def use_everywhere(path, output="y"):
    tfgraft.inspect(path)
    tfgraft.get(path, output, data=X)
    tfgraft.convert(path, "out.onnx", outputs=output)
    assert tfgraft.verify(path, "out.onnx").verdict == "verified"


def after(effect, x):
    with tf.control_dependencies([effect]):
        return tf.identity(x)


EFFECTS = {
    "write": lambda marker, x: after(tf.io.write_file(marker, "x"), x),
    "print": lambda marker, x: after(tf.print(x, output_stream=f"file://{marker}"), x),
    "save": lambda marker, x: after(tf.raw_ops.Save(filename=marker, tensor_names=["x"], data=[x]), x),
    "debug": lambda marker, x: tf.raw_ops.DebugIdentityV2(input=x, debug_urls=[f"file://{marker}"]),
    "in a function": lambda marker, x: tf.function(lambda y: EFFECTS["write"](marker, y), autograph=False)(x),
    "in a loop": lambda marker, x: tf.while_loop(
        lambda i, y: i < 2, lambda i, y: (i + 1, EFFECTS["write"](marker, y)), (0, x)
    )[1],
}


@pytest.mark.parametrize("effect", EFFECTS)
def test_effects_that_the_outputs_do_not_need_are_cut_off(marker, effect):
    with old_graph(True) as graph:
        tf.identity(EFFECTS[effect](marker, dense(v1.placeholder(tf.float32, [None, 8], "x"))), "y")

    use_everywhere(save_frozen(graph))


@pytest.mark.parametrize("effect", EFFECTS)
def test_effects_in_a_saved_model_are_cut_off(marker, effect):
    module = tf.Module()
    module.w = tf.Variable(values(8, 3))
    call = tf.function(lambda x: {"y": EFFECTS[effect](marker, x @ module.w)}, autograph=False)
    tf.saved_model.save(module, "saved", call.get_concrete_function(tf.TensorSpec([None, 8], name="x")))

    use_everywhere("saved")
    assert tfgraft.convert("saved", "out.onnx").verdict == "verified"


def test_effects_in_a_restore_op_or_an_initialiser_do_not_run(marker):
    with old_graph() as graph:
        table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer([1], [2.0]), 0.0)
        x = v1.placeholder(tf.float32, [None, 8], "x")
        tf.identity(x @ variable("w", values(8, 3)) + table.lookup(tf.constant(1)), "y")
        write = tf.io.write_file(marker, "x")
    prefix = save_checkpoint(graph)
    meta = v1.MetaGraphDef.FromString(Path(f"{prefix}.meta").read_bytes())
    for node in meta.graph_def.node:
        if node.op in ("RestoreV2", "Assign", "LookupTableImportV2", "NoOp", "HashTableV2"):
            node.input.append(f"^{write.name}")
    Path(f"{prefix}.meta").write_bytes(meta.SerializeToString())

    use_everywhere(prefix)


NEEDED = {
    "ReadFile": lambda secret: tf.strings.to_number(tf.io.read_file(secret)),
    "PyFunc": lambda secret: tf.reshape(
        v1.py_func(lambda: np.float32(1), [], tf.float32, stateful=False), []
    ),
    "ImmutableConst": lambda secret: tf.raw_ops.ImmutableConst(
        dtype=tf.float32, shape=[], memory_region_name=secret
    ),
    "InitializeTableFromTextFile": lambda secret: tf.lookup.StaticHashTable(
        tf.lookup.TextFileInitializer(secret, tf.int64, -1, tf.float32, 0), 0.0
    ).lookup(tf.constant(0, tf.int64)),
}


@pytest.mark.parametrize("op", NEEDED)
def test_outputs_that_need_the_outside_are_refused(tmp_path, op):
    Path("secret").write_text("4242")
    with old_graph() as graph:
        tf.add(v1.placeholder(tf.float32, [None, 8], "x"), NEEDED[op](str(tmp_path / "secret")), "y")
    path = save_frozen(graph)

    for use in (
        lambda: tfgraft.convert(path, "out.onnx", verify=False),
        lambda: tfgraft.get(path, "y", data=X),
    ):
        with pytest.raises(tfgraft.ModelError, match=op):
            use()


def test_a_restore_op_in_the_forward_pass_reads_no_other_checkpoint(tmp_path):
    with old_graph() as other:
        variable("secret", 4242.0)
    secret = save_checkpoint(other, tmp_path / "private" / "model")
    with old_graph() as graph:
        [stolen] = tf.raw_ops.RestoreV2(
            prefix=str(secret), tensor_names=["secret"], shape_and_slices=[""], dtypes=[tf.float32]
        )
        tf.add(v1.placeholder(tf.float32, [None, 8], "x") * variable("w", 1.0), stolen, "y")
    prefix = save_checkpoint(graph)

    for use in (
        lambda: tfgraft.convert(prefix, "out.onnx", outputs="y"),
        lambda: tfgraft.get(prefix, "y", data=X),
    ):
        with pytest.raises(tfgraft.ModelError):
            use()


@pytest.mark.parametrize("suffix", [".h5", ".keras"])
@pytest.mark.parametrize("library", [keras, tf_keras])
def test_a_lambda_layer_runs_only_when_trusted(tmp_path, library, suffix):
    marker = tmp_path / "marker"
    layer = library.layers.Lambda(
        lambda x, path: (open(path, "w").close(), x * 2)[1], (8,), arguments={"path": str(marker)}
    )
    library.Sequential([library.Input((8,), name="x"), library.Sequential([layer])]).save(f"model{suffix}")
    marker.unlink(missing_ok=True)

    for use in (tfgraft.convert, tfgraft.inspect, lambda path: tfgraft.get(path, "*")):
        with pytest.raises(tfgraft.ModelError, match="--trust-code"):
            use(f"model{suffix}")
    assert not marker.exists()
    assert tfgraft.convert(f"model{suffix}", "out.onnx", trust_code=True).verdict == "verified"


def test_a_keras_file_names_no_outside_file_or_function():
    Path("words.txt").write_text("secret\n")
    x = tf_keras.Input((1,), dtype=tf.string)
    tf_keras.Model(x, tf_keras.layers.StringLookup(vocabulary="words.txt")(x)).save("lookup.h5")
    x = tf_keras.Input((8,))
    tf_keras.Model(x, tf.abs(x)).save("op.h5")
    with h5py.File("op.h5", "r+") as file:
        file.attrs["model_config"] = file.attrs["model_config"].replace('"math.abs"', '"io.gfile.remove"')
    small_keras(keras).save("linked.h5")
    with h5py.File("linked.h5", "r+") as file:
        file["more"] = h5py.ExternalLink("other.h5", "/")

    for path, message in (
        ("lookup.h5", "reads a file"),
        ("op.h5", "io.gfile.remove"),
        ("linked.h5", "another file"),
    ):
        with pytest.raises(tfgraft.ModelError, match=message):
            tfgraft.inspect(path)


@pytest.mark.parametrize(
    "named",
    [
        {
            "module": "a_module_beside_the_model",
            "class_name": "Layer",
            "registered_name": "Layer",
            "config": {},
        },
        {"module": "builtins", "class_name": "function", "registered_name": "function", "config": "print"},
        {"module": "keras.models", "class_name": "load_model", "registered_name": None, "config": {}},
    ],
)
def test_a_keras_archive_imports_and_calls_nothing_by_name(marker, monkeypatch, named):
    Path("a_module_beside_the_model.py").write_text(f"open({marker!r}, 'w').close()")
    monkeypatch.syspath_prepend(".")
    small_keras(tf_keras).save("model.keras")
    shutil.unpack_archive("model.keras", "parts", "zip")
    config = json.loads(Path("parts/config.json").read_text())
    config["config"]["layers"][-1]["config"]["activation"] = named
    Path("parts/config.json").write_text(json.dumps(config))

    with pytest.raises(tfgraft.ModelError, match=r"Python (module|function)"):
        tfgraft.inspect("parts")


def test_external_data_stays_within_the_files_folder():
    _, path = simple_model()
    Path("models").mkdir()
    tfgraft.convert(path, "out.onnx")
    model = onnx.load("out.onnx")
    weights = max(model.graph.initializer, key=lambda tensor: len(tensor.raw_data))
    Path("secret").write_bytes(weights.raw_data)
    onnx.external_data_helper.set_external_data(weights, "../secret")
    weights.ClearField("raw_data")
    Path("models/out.onnx").write_bytes(model.SerializeToString())

    for use in (
        lambda x: tfgraft.get(x, "*"),
        lambda x: tfgraft.verify(path, x),
        lambda x: tfgraft.convert(x, "copy.onnx"),
    ):
        with pytest.raises(tfgraft.ModelError):
            use("models/out.onnx")
