"""Lite files of each kind keep their numbers and their quantisation, and a fault in reading one is caught."""

import json
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
import tensorflow as tf
import tf_keras

import tfgraft
from lite_files import (
    KERNELS,
    ByHand,
    converted,
    interpret,
    operators_in,
    read,
    run_all,
    stored_arrays,
    table,
    write,
)
from old_graphs import assert_close, op_types, values
from tfgraft.sources.lite import file as lite_file
from tfgraft.sources.lite import tensors
from tfgraft.sources.lite.scope import Scope


def network(x):
    x = tf.nn.relu6(tf.nn.conv2d(x, values(3, 3, 3, 48) / 4, 2, "SAME") + values(48), name="stem")
    x += tf.nn.depthwise_conv2d(x, values(5, 5, 48, 1) / 5, [1] * 4, "SAME") * values(48, seed=1)
    x = tf.nn.avg_pool2d(tf.image.resize(x, [8, 8]), 2, 2, "VALID")
    x = tf.nn.relu(tf.nn.conv2d(x, values(1, 1, 48, 32) / 7, 1, "SAME"))
    return tf.nn.softmax(tf.reshape(x, [-1, 512]) @ (values(512, 10) / 60) + values(10))


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, made = tmp_path_factory.mktemp("lite"), {}

    def file(kind):
        if kind not in made:
            made[kind] = converted(network, [None, 12, 12, 3], kind=kind, path=str(folder / f"{kind}.tflite"))
        return made[kind]

    return file


@pytest.mark.parametrize("kind", ["float", "float16"])
def test_floats_with_a_free_batch(files, kind):
    result = tfgraft.convert(files(kind), "model.onnx")

    assert result.inputs[0].shape == ("batch", 12, 12, 3)
    assert_close(run_all("model.onnx", x := values(3, 12, 12, 3))[0], interpret(files(kind), x)[0])


def test_dynamic_range_keeps_its_weights_and_says_what_rounding_it_leaves_out(files):
    result = tfgraft.convert(files("dynamic"), "model.onnx")

    assert all(x.dtype == "i1" for x in stored_arrays("model.onnx") if x.size > 1024)
    assert "round each layer's input" in result.checks[0].notes[0]
    x = values(3, 12, 12, 3)
    np.testing.assert_allclose(run_all("model.onnx", x)[0], interpret(files("dynamic"), x)[0], atol=0.01)


@pytest.mark.parametrize("kind", ["int8", "uint8", "float ports", "int16"])
def test_integer_models_stay_quantised(files, kind):
    result = tfgraft.convert(files(kind), "model.onnx")

    assert all(x.dtype == "i1" for x in stored_arrays("model.onnx") if x.size > 1024)
    assert "integer tensors were compared" in " ".join(result.checks[0].notes)
    is_float = kind in ("float ports", "int16")
    x = (
        values(3, 12, 12, 3)
        if is_float
        else (values(3, 12, 12, 3) * 30 + 128 * (kind == "uint8")).astype(kind)
    )
    [got], [want] = run_all("model.onnx", x), interpret(files(kind), x)
    assert got.dtype == want.dtype
    np.testing.assert_allclose(got.astype("f4"), want, atol=4 / 256 if is_float else 4)
    if kind != "int16":
        layers = [x for x in onnx.load("model.onnx").graph.node if x.op_type in ("Conv", "Gemm")]
        assert [len(x.input) for x in layers] == [3] * 4  # with its bias, so that runtimes fuse it
        assert op_types("model.onnx").count("Transpose") <= 2


def old_dense(inputs, grid):
    """As TOCO wrote it: unsigned weights with one scale."""
    file, weights = ByHand(), (values(8, 16) * 40).astype("i1")
    stored = weights.view("u1") if grid is None else (weights + 120.0).clip(0, 255).astype("u1")
    bias = (
        file.constant(values(8)) if grid is None else file.constant(np.arange(8, dtype="i4") * 99, (2e-4, 0))
    )
    layer = [file.input([1, 4, 4], inputs, grid), file.constant(stored, (0.01, 120 if grid else 0)), bias]
    options = table("FullyConnectedOptions", fusedActivationFunction=1)
    file.op("FULLY_CONNECTED", layer, [file.tensor([1, 8], inputs, grid and (0.05, 100))], options)
    return file.save()


def test_old_unsigned_files():
    tfgraft.convert(path := old_dense("uint8", (0.02, 128)), "model.onnx")
    x = (values(1, 4, 4) * 40 + 128).astype("u1")
    np.testing.assert_allclose(run_all("model.onnx", x)[0].astype(int), interpret(path, x)[0], atol=1)

    tfgraft.convert(path := old_dense("float32", None), "model.onnx")
    np.testing.assert_allclose(
        run_all("model.onnx", x := values(1, 4, 4))[0], interpret(path, x)[0], atol=0.05
    )


def test_a_dead_layer_has_a_scale_of_zero_for_each_channel():
    def network(x):
        return tf.nn.conv2d(x, values(1, 1, 4, 8), 1, "SAME") + values(8)

    model = read(converted(network, [1, 3, 3, 4], kind="int8"))
    for tensor in model.subgraphs[0].tensors:
        if np.size(tensor.quantization.scale) == 8:
            tensor.quantization.scale = np.zeros(8, "f4")
    tfgraft.convert(path := write(model), "model.onnx")

    x = (values(1, 3, 3, 4) * 40).astype("i1")
    np.testing.assert_array_equal(run_all("model.onnx", x)[0], interpret(path, x)[0])


def test_the_cut_before_a_custom_op_keeps_all_that_it_reads():
    file = ByHand()
    x = file.input([1, 4])
    heads = [file.op(kind, [x], [file.tensor([1, 4])]) for kind in ("TANH", "LOGISTIC")]
    file.op("PoseDecoder", [file.constant(values(4)), *heads], [file.tensor([1, 4])])
    with pytest.raises(tfgraft.UnsupportedError, match="PoseDecoder") as caught:
        tfgraft.convert(path := file.save(), "model.onnx")

    tfgraft.convert(path, "model.onnx", outputs=str(caught.value).rstrip(".").split(" --output ")[1:])

    got = run_all("model.onnx", x := values(1, 4))
    assert_close(np.stack(got), np.stack([tf.tanh(x), tf.sigmoid(x)]))


def on_weights(size, change):
    def fault(real, *args):
        value = real(*args)
        return change(value.copy()) if value is not None and value.size == size else value

    return tensors, "value_of", fault


def one_weight_off(value):
    value.flat[np.abs(value).argmax()] //= 2
    return value


def on_second_grid(**changes):
    """Of the computed tensors. Its readers keep the true grid."""
    seen = []

    def fault(real, scope, tensor, grid):
        seen.append(tensor)
        moved = {key: change(getattr(grid, key)) for key, change in changes.items()}
        return real(scope, tensor, grid._replace(**moved) if len(seen) == 2 else grid)

    return Scope, "quantised", fault


def swapped_scales(real, tensor):
    grid = real(tensor)
    return grid._replace(scale=grid.scale[::-1]) if grid and grid.scale.size == 32 else grid


@pytest.mark.parametrize(
    ("kind", "fault"),
    [
        ("float", on_weights(48 * 32, lambda x: x * 1.01)),
        ("dynamic", on_weights(48 * 32, one_weight_off)),
        ("dynamic", (tensors, "grid_of", swapped_scales)),
        ("int8", on_weights(48 * 32, one_weight_off)),
        ("int8", (tensors, "grid_of", swapped_scales)),
        ("int8", on_second_grid(zero=lambda x: np.asarray(x + 1))),
        ("int8", on_second_grid(scale=lambda x: np.asarray(x * 1.02, "f4"))),
    ],
)
def test_a_fault_in_reading_is_caught(files, monkeypatch, kind, fault):
    path, (owner, name, wrong) = files(kind), fault
    real = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args: wrong(real, *args))

    with pytest.raises(tfgraft.ParityError) as caught:
        tfgraft.convert(path, "model.onnx")

    assert kind != "int8" or "Given the same inputs on both sides" in str(caught.value)
    assert not Path("model.onnx").exists()


def test_outputs_under_each_other_s_names_are_caught(monkeypatch):
    path, real = converted(lambda x: (tf.sin(x), tf.cos(x)), [2]), lite_file._ports

    def swapped(*args):
        ports = real(*args)
        return dict(zip(ports, reversed(ports.values()), strict=True))

    monkeypatch.setattr(lite_file, "_ports", swapped)
    with pytest.raises(tfgraft.ParityError, match="not the model's tensor"):
        tfgraft.convert(path, "model.onnx")


def test_openvino_and_verify_compare_integer_layers_too(files):
    result = tfgraft.convert(files("int8"), "model.onnx", openvino=True, nchw=["x0"])
    assert all("integer tensors were compared" in " ".join(check.notes) for check in result.checks)
    assert tfgraft.verify(files("int8"), "model.onnx").verdict == "verified"

    model = onnx.load("model.onnx")
    weights = next(x for x in model.graph.initializer if list(x.dims) == [32, 48, 1, 1])
    weights.raw_data = one_weight_off(onnx.numpy_helper.to_array(weights).copy()).tobytes()
    onnx.save(model, "model.onnx")
    with pytest.raises(tfgraft.ParityError, match="Given the same inputs"):
        tfgraft.verify(files("int8"), "model.onnx")


@pytest.mark.parametrize(
    ("kind", "mode"), [("float", "nearest"), ("int8", "nearest"), ("float ports", "cubic")]
)
def test_a_resize_is_swapped(files, kind, mode):
    result = tfgraft.convert(files(kind), "model.onnx", resize=mode)

    [resize] = [x for x in onnx.load("model.onnx").graph.node if x.op_type == "Resize"]
    assert onnx.helper.get_node_attr_value(resize, "mode") == mode.encode()
    assert kind == "int8" or max(result.drift.values()) > 1e-3


def test_a_batch_of_one_is_freed():
    path, x = converted(network, [1, 12, 12, 3]), values(3, 12, 12, 3)
    tfgraft.convert(path, "model.onnx", inputs=["x0[?,12,12,3]"])

    assert_close(run_all("model.onnx", x)[0], np.vstack([interpret(path, row[None])[0] for row in x]))


def test_inspect_and_get(files):
    found, x = tfgraft.inspect(files("int8")), (values(1, 12, 12, 3) * 30).astype("i1")
    assert (found.format, found.outputs[0].dtype, found.resize[0].mode) == (
        "TensorFlow Lite",
        "int8",
        "linear",
    )
    assert "stored as integers" in found.quantisation[0]
    assert found.ops["CONV_2D"] == 2
    scale, zero = tf.lite.Interpreter(files("int8")).get_input_details()[0]["quantization"]
    assert f"the scale {np.float32(scale)!s} and the zero point {zero}." in found.quantisation[1]

    settings = {"experimental_op_resolver_type": KERNELS, "experimental_preserve_all_tensors": True}
    interpreter = tf.lite.Interpreter(files("int8"), **settings)
    interpreter.allocate_tensors()
    interpreter.set_tensor(0, x)
    interpreter.invoke()
    by_shape = {tuple(x["shape"]): x for x in reversed(interpreter.get_tensor_details())}
    for tensor in (by_shape[32, 1, 1, 48], by_shape[1, 6, 6, 48]):
        [got] = tfgraft.get(files("int8"), tensor["name"], data={"x0": x}).values()
        np.testing.assert_array_equal(got, interpreter.get_tensor(tensor["index"]))


def test_signatures_variables_and_tables():
    module, spec = tf.Module(), [tf.TensorSpec([3], name="x")]
    module.total, module.gain = tf.Variable(values(3)), tf.Variable(values(3, seed=1))
    rows = tf.lookup.KeyValueTensorInitializer(["a", "b"], tf.range(2, dtype="int64"))
    module.table = tf.lookup.StaticHashTable(rows, 7)
    functions = {
        "add": tf.function(lambda x: {"sum": module.total.assign_add(x * module.gain) * 2}, spec),
        "tune": tf.function(lambda x: {"gain": module.gain.assign(x) + 1}, spec),
        "find": tf.function(
            lambda w: {"id": module.table.lookup(w)}, [tf.TensorSpec([None], tf.string, "w")]
        ),
    }
    tf.saved_model.save(module, "saved", functions)
    Path("model.tflite").write_bytes(tf.lite.TFLiteConverter.from_saved_model("saved").convert())
    assert {"CALL_ONCE", "ASSIGN_VARIABLE", "HASHTABLE_FIND"} <= operators_in("model.tflite")

    with pytest.raises(tfgraft.RequestError) as asked:
        tfgraft.convert("model.tflite", "model.onnx")
    assert [x.flags[1] for x in asked.value.choices] == ["add", "find", "tune"]

    result = tfgraft.convert("model.tflite", "model.onnx", signature="add")
    assert (result.inputs[0].name, result.outputs[0].name, len(result.inputs)) == ("x", "sum", 2)
    got, state = run_all("model.onnx", x := values(3, seed=2), values(3))
    assert_close(got, want := functions["add"](x)["sum"].numpy())
    assert_close(state, want / 2)

    tfgraft.convert("model.tflite", "model.onnx", signature="find")
    assert run_all("model.onnx", np.array(["b", "z"], object))[0].tolist() == [1, 7]


def test_buffers_past_the_flatbuffer_and_a_zip_of_labels(files):
    model, tail = read(files("float")), b""
    for buffer in model.buffers:
        if buffer.data is not None:
            data = bytes(buffer.data)
            buffer.data, buffer.offset, buffer.size = None, 2**16 + len(tail), len(data)
            tail += data + bytes(-len(data) % 16)
    path = Path(write(model))
    path.write_bytes(path.read_bytes().ljust(2**16, b"\0") + tail)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("labels.txt", "cat\ndog")
    x = values(1, 12, 12, 3)

    tfgraft.convert(path, "model.onnx")
    assert_close(run_all("model.onnx", x)[0], interpret(files("float"), x)[0])


def test_a_truncated_file_is_called_damaged(files):
    Path("cut.tflite").write_bytes(Path(files("float")).read_bytes()[:-900])

    with pytest.raises(tfgraft.ModelError, match="is damaged"):
        tfgraft.convert("cut.tflite", "model.onnx")


def test_a_cpu_whose_integer_kernels_overflow_is_named(files, monkeypatch):
    monkeypatch.setattr("tfgraft.runtimes.onnxruntime._saturates", lambda: True)

    assert "x64quantprecision" in tfgraft.convert(files("int8"), "model.onnx").checks[0].notes[0]


def test_integer_recurrence_and_layer_normalisation():
    layers = tf_keras.layers
    both = layers.Bidirectional(layers.LSTM(8, return_sequences=True))
    tf_keras.utils.set_random_seed(0)
    model = tf_keras.Sequential([tf_keras.Input([12, 6], 1), both, layers.LayerNormalization()])
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: [[values(1, 12, 6, seed=seed)] for seed in range(8)]
    Path("model.tflite").write_bytes(converter.convert())
    assert "UNIDIRECTIONAL_SEQUENCE_LSTM" in operators_in("model.tflite")

    tfgraft.convert("model.tflite", "model.onnx")
    x = values(1, 12, 6)
    assert np.abs(run_all("model.onnx", x)[0] - interpret("model.tflite", x)[0]).mean() < 0.03


def test_bench_times_the_interpreter(files):
    words = [sys.executable, "-m", "tfgraft", "bench", files("int8"), "--json", "--seconds", "0.1"]
    [row] = json.loads(subprocess.run(words, capture_output=True, check=True).stdout)["files"]

    assert row["runtime"].startswith("TensorFlow Lite")
    assert row["median_ms"] > 0
