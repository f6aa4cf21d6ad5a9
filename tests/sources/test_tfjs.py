"""TensorFlow.js models give the numbers of the model that they were made from."""

import json
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from google.protobuf.json_format import MessageToDict

import tfgraft
from old_graphs import assert_close, old_graph, run_onnx, v1, values
from tfgraft.sources.js import graph_model, layers_model, weights


def save(topology, arrays, grid=None, **extra):
    """In shards that end within an array. Returns the arrays as they will be read."""
    entries, data, stored = [], b"", []
    for name, value in arrays:
        value = value.astype("i4") if value.dtype == "i8" else value
        entry = {
            "name": name,
            "shape": value.shape,
            "dtype": "string" if value.dtype == object else value.dtype.name,
        }
        raw = value.tobytes()
        if value.dtype == object:
            raw = b"".join(len(x).to_bytes(4, "little") + x for x in value.flat)
        elif grid and value.dtype == "f4" and value.size > 1:
            scale, low = float(np.ptp(value)) / (256 ** np.dtype(grid).itemsize - 1), float(value.min())
            whole = value.astype(grid) if grid == "float16" else np.rint((value - low) / scale).astype(grid)
            entry["quantization"] = {"dtype": grid} | (
                {} if grid == "float16" else {"scale": scale, "min": low}
            )
            raw, value = whole.tobytes(), (whole if grid == "float16" else whole * scale + low).astype("f4")
        entries, data, stored = [*entries, entry], data + raw, [*stored, value]
    Path("web").mkdir(exist_ok=True)
    Path("web/a.bin").write_bytes(data[:7])
    Path("web/b.bin").write_bytes(data[7:])
    manifest = [{"paths": ["./a.bin", "b.bin"], "weights": entries}]
    Path("web/model.json").write_text(
        json.dumps({"modelTopology": topology, "weightsManifest": manifest} | extra)
    )
    return stored


def taken_out(graph_def):
    arrays = []
    bodies = [(f"{x.signature.name}/", x.node_def) for x in graph_def.library.function]
    for prefix, nodes in [("", graph_def.node), *bodies]:
        constants = {node.name for node in nodes if node.op == "Const"}
        for node in nodes:
            node.input[:] = [prefix + x if x.split(":")[0] in constants else x for x in node.input]
            if node.op == "Const":
                node.name, tensor = prefix + node.name, node.attr["value"].tensor
                arrays.append((node.name, tf.make_ndarray(tensor)))
                tensor.CopyFrom(type(tensor)(dtype=tensor.dtype, tensor_shape=tensor.tensor_shape))
    return arrays


def signature(inputs, outputs):
    return {
        "inputs": {x: {"name": y} for x, y in inputs.items()},
        "outputs": {x: {"name": y} for x, y in outputs.items()},
    }


def fused_network(w, depthwise, dense, bias, alpha, x):
    x = tf.nn.conv2d(x, w, 2, "SAME") + bias
    x = tf.nn.relu6(tf.nn.depthwise_conv2d(tf.where(x < 0, x * alpha, x), depthwise, [1] * 4, "VALID"))
    x = tf.nn.leaky_relu(tf.reduce_mean(x, (1, 2)) @ dense.T + bias, 0.3)
    return tf.where(x < 0, x * alpha, x).numpy()


def save_fused(grid=None, bias=(4,)):
    with old_graph() as graph:
        x = v1.placeholder(tf.float32, [None, 8, 8, 3], "x")
        shapes = (3, 3, 3, 4), (2, 2, 4, 1), (4, 4), bias, (4,)
        w, depthwise, dense, *_ = (
            tf.constant(values(*s, seed=i), name=f"w{i}") for i, s in enumerate(shapes)
        )
        x = tf.nn.depthwise_conv2d(
            tf.nn.conv2d(x, w, 2, "SAME", name="conv"), depthwise, [1] * 4, "VALID", name="each"
        )
        x = tf.matmul(tf.reduce_mean(x, tf.constant([1, 2], tf.int64)), dense, transpose_b=True, name="dense")
        tf.nn.relu(x, "y")
    graph_def = graph.as_graph_def()
    nodes = {node.name: node for node in graph_def.node}
    for name, op, steps, extra in (
        ("conv", "_FusedConv2D", "BiasAdd Prelu", ["w3", "w4"]),
        ("each", "FusedDepthwiseConv2dNative", "NoOp Relu6", []),
        ("dense", "_FusedMatMul", "BiasAdd LeakyRelu", ["w3"]),
        ("y", "Prelu", "", ["w4"]),
    ):
        nodes[name].op = op
        nodes[name].input.extend(extra)
        nodes[name].attr["fused_ops"].list.s.extend(steps.encode().split())
    nodes["dense"].attr["leakyrelu_alpha"].f = 0.3
    nodes["y"].ClearField("attr")
    arrays = taken_out(graph_def)
    return save(
        MessageToDict(graph_def), arrays, grid, signature=signature({"image": "x:0"}, {"scores": "y:0"})
    )[:5]


@pytest.mark.parametrize(
    ("grid", "bias"), [(None, (4,)), (None, (1, 4)), ("uint8", (4,)), ("uint16", (4,)), ("float16", (4,))]
)
def test_a_graph_model_with_fused_ops(grid, bias):
    stored, x = save_fused(grid, bias), values(2, 8, 8, 3)
    result = tfgraft.convert("web", "model.onnx")

    assert (result.inputs[0].name, result.outputs[0].name) == ("image", "scores")
    assert_close(run_onnx("model.onnx", image=x), fused_network(*stored, x))
    np.testing.assert_allclose(tfgraft.get("web/model.json", "w0")["w0"], stored[0], atol=1e-6)


def test_fused_activations_can_be_swapped():
    save_fused()
    result = tfgraft.convert("web", "model.onnx", activation="*=tanh")

    assert [edit.before for edit in result.edits] == ["relu6", "leaky_relu:0.3"]


def test_a_graph_model_with_a_loop_and_no_signature():
    def function(x):
        return tf.while_loop(lambda i, _: i < 3, lambda i, y: (i + 1, tf.tanh(y @ values(4, 4))), (0, x))[1]

    graph_def = (
        tf.function(function).get_concrete_function(tf.TensorSpec([None, 4], name="x")).graph.as_graph_def()
    )
    arrays = taken_out(graph_def)
    save(MessageToDict(graph_def), arrays)
    tfgraft.convert("web/model.json", "model.onnx")

    assert_close(run_onnx("model.onnx", x=values(2, 4)), function(values(2, 4)).numpy())


@pytest.mark.parametrize("by_id", [False, True])
def test_an_initialiser_fills_the_tables(by_id):
    def table():
        return tf.raw_ops.HashTableV2(
            key_dtype=tf.string, value_dtype=tf.int64, shared_name="t", name="table"
        )

    with old_graph() as set_up:
        keys, ids = tf.constant(["a", "b"]), tf.constant([4, 5], tf.int64)
        tf.raw_ops.LookupTableImportV2(table_handle=table(), keys=keys, values=ids)
    with old_graph() as graph:
        handle, words = (
            v1.placeholder(tf.resource, [], "table") if by_id else table(),
            v1.placeholder(tf.string, [None], "x"),
        )
        tf.raw_ops.LookupTableFindV2(
            table_handle=handle, keys=words, default_value=tf.constant(-1, tf.int64), name="y"
        )
    graph_def, set_up_def = graph.as_graph_def(), set_up.as_graph_def()
    arrays, extra = (
        taken_out(graph_def) + taken_out(set_up_def),
        {"signature": signature({"x": "x:0"}, {"y": "y:0"})},
    )
    if by_id:
        extra["signature"]["inputs"]["table:0"] = shared = {"name": "table:0", "resourceId": 7}
        extra["initializerSignature"] = {"outputs": {"table:0": shared}}
    save(MessageToDict(graph_def), arrays, modelInitializer=MessageToDict(set_up_def), **extra)
    tfgraft.convert("web", "model.onnx")

    assert run_onnx("model.onnx", x=np.array(["b", "z", "a"], object)).tolist() == [5, -1, 4]


def save_layers(package, edit=lambda text: text):
    """The converter lists the layers by the alphabet, and not in their order."""
    layers = package.layers
    inner = package.Sequential(
        [package.Input([6]), layers.Dense(6, name="z"), layers.BatchNormalization(name="norm")]
    )
    x = package.Input([5, 4], name="x")
    y = inner(layers.Bidirectional(layers.LSTM(3, name="lstm"), name="both")(x))
    model = package.Model(x, layers.Dense(6, "softmax", name="a")(y))
    model.set_weights(
        [np.abs(values(*w.shape, seed=i)) - (w.ndim > 1) * 0.8 for i, w in enumerate(model.get_weights())]
    )
    arrays = sorted((getattr(w, "path", w.name).removesuffix(":0"), np.asarray(w)) for w in model.weights)
    config = json.loads(edit(model.to_json()))
    save({"keras_version": "3.8.0" if package is keras else "2.15.0", "model_config": config}, arrays)
    return model


@pytest.mark.parametrize("package", [tf_keras, keras])
@pytest.mark.newest
def test_a_layers_model_from_keras(package):
    model, x = (
        save_layers(package, lambda text: text.replace('"batch_shape"', '"batchInputShape"')),
        values(2, 5, 4),
    )
    result = tfgraft.convert("web", "model.onnx")

    assert_close(run_onnx("model.onnx", x=x), np.asarray(model(x)))
    assert "as TensorFlow.js does" in result.assumed[-1].reason


def test_a_layers_model_that_tensorflow_js_wrote():
    conv = {"name": "c", "filters": 2, "kernel_size": [1, 1], "activation": "relu6", "use_bias": False}
    conv |= {"batch_input_shape": [None, 3, 3, 2], "kernel_regularizer": None, "dilation_rate": None}
    grow = {"name": "u", "size": [2, 2], "data_format": "channels_last", "interpolation": "bilinear"}
    config = [{"class_name": "Conv2D", "config": conv}, {"class_name": "UpSampling2D", "config": grow}]
    kernel, x = 4 * values(1, 1, 2, 2), values(1, 3, 3, 2)
    save(
        {"class_name": "Sequential", "config": config, "keras_version": "tfjs-layers 0.7.0"},
        [("c/kernel", kernel)],
    )
    result = tfgraft.convert("web", "model.onnx")

    want = v1.image.resize_bilinear(
        tf.nn.relu6(x @ kernel[0, 0]), [6, 6]
    )  # TensorFlow.js has no half-pixel centres
    assert_close(run_onnx("model.onnx", {result.inputs[0].name: x}), want.numpy())


def shifted(real, entry, stream):
    value = real(entry, stream)
    return value + np.float32(0.01) if value.ndim == 2 else value


def without_activation(real, node):
    node.attr["fused_ops"].list.s[:] = [x for x in node.attr["fused_ops"].list.s if x != b"Relu6"]
    return real(node)


def crossed(real, model, arrays, files):
    swap = {"a/kernel": "z/kernel", "z/kernel": "a/kernel"}
    return real(model, [(swap.get(name, name), x) for name, x in arrays], files)


@pytest.mark.parametrize(
    ("write", "owner", "name", "fault"),
    [
        (lambda: save_fused("uint8"), weights, "_decode", shifted),
        (save_fused, graph_model, "_unfused", without_activation),
        (lambda: save_layers(tf_keras), weights, "_decode", shifted),
        (lambda: save_layers(tf_keras), layers_model, "_fill", crossed),
    ],
)
def test_a_fault_in_reading_is_caught(monkeypatch, write, owner, name, fault):
    write()
    real = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args: fault(real, *args))

    with pytest.raises(tfgraft.ParityError):
        tfgraft.convert("web", "model.onnx")


@pytest.mark.parametrize(
    ("shard", "message"),
    [
        ("../b.bin", "outside its folder"),
        ("..\\\\b.bin", "outside its folder"),
        ("link.bin", "outside its folder"),
        ("c.bin", "c.bin, which is missing"),
        ("a.bin", "end too early"),
    ],
)
def test_shards_must_be_whole_and_in_the_model_s_folder(shard, message):
    save_fused()
    Path("web/link.bin").symlink_to(Path("web/b.bin").rename("b.bin").resolve())
    Path("web/model.json").write_text(Path("web/model.json").read_text().replace("b.bin", shard))

    with pytest.raises(tfgraft.ModelError, match=message):
        tfgraft.convert("web/model.json", "model.onnx")


def test_an_output_that_is_a_vanishing_sigmoid_is_judged_by_its_logits():
    with old_graph() as graph:
        logits = tf.tanh(v1.placeholder(tf.float32, [None, 4], "x") @ values(4, 1)) - 20
        tf.identity(tf.sigmoid(logits), "y")
    arrays = taken_out(graph_def := graph.as_graph_def())
    save(MessageToDict(graph_def), arrays, signature=signature({"x": "x:0"}, {"score": "y:0"}))

    assert "its logits match" in tfgraft.convert("web", "model.onnx").checks[0].notes[0]
