"""`verify` on files that were altered after we wrote them, or that another converter wrote."""

import json

import keras
import numpy as np
import onnx
import pytest
import tensorflow as tf
from onnx import numpy_helper

import tfgraft
from old_graphs import (
    assert_close,
    conv,
    dense,
    floor_dropout,
    old_graph,
    run_onnx,
    save_frozen,
    simple_model,
    v1,
    values,
)
from tfgraft.testing import assert_parity

CONVOLUTIONS = ["stem", "expand", "depthwise", "project", "shortcut"]


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    keras.utils.set_random_seed(0)
    layers = keras.layers

    def norm(x):
        spread = keras.initializers.RandomUniform(0.5, 1.5)
        return layers.BatchNormalization(
            moving_mean_initializer="normal", moving_variance_initializer=spread
        )(x)

    image = keras.Input((12, 12, 3), name="image")
    x = layers.ReLU()(norm(layers.Conv2D(8, 3, 2, name="stem")(layers.ZeroPadding2D()(image))))
    y = layers.ReLU(6)(norm(layers.Conv2D(16, 1, name="expand")(x)))
    y = layers.ReLU(6)(norm(layers.DepthwiseConv2D(3, padding="same", name="depthwise")(y)))
    y = layers.Add(name="join")(
        [norm(layers.Conv2D(8, 1, name="project")(y)), layers.Conv2D(8, 1, name="shortcut")(x)]
    )
    model = keras.Model(image, layers.Dense(5, "softmax", name="head")(layers.GlobalAveragePooling2D()(y)))
    path = tmp_path_factory.mktemp("converted") / "model.onnx"
    tfgraft.convert(model, path)
    return model, path


def altered(path, change):
    model = onnx.load(path)
    change(model.graph)
    onnx.save(model, "altered.onnx")
    return "altered.onnx"


def scale_weights(layer, factor=1.05):
    def change(graph):
        node = next(x for x in graph.node if f"/{layer}/" in x.name and x.op_type in ("Conv", "MatMul"))
        weights = next(x for x in graph.initializer if x.name == node.input[1])
        weights.CopyFrom(
            numpy_helper.from_array(numpy_helper.to_array(weights) * np.float32(factor), weights.name)
        )

    return change


def anonymous(change):
    def rename(graph):
        change(graph)
        kept = {x.name for x in (*graph.input, *graph.output, *graph.initializer)} | {""}
        names = {}
        for index, node in enumerate(graph.node):
            node.name = f"node{index}"
            for tensors in (node.input, node.output):
                tensors[:] = [x if x in kept else names.setdefault(x, f"t{len(names)}") for x in tensors]
        del graph.value_info[:]

    return rename


def failure(model, path, **options):
    with pytest.raises(tfgraft.ParityError) as caught:
        tfgraft.verify(model, path, **options)
    return caught.value


@pytest.mark.parametrize("disguise", [lambda change: change, anonymous], ids=["named", "anonymous"])
@pytest.mark.parametrize("layer", [*CONVOLUTIONS, "head"])
def test_scaled_weights_are_traced_to_their_layer(converted, layer, disguise):
    model, path = converted

    found = failure(model, altered(path, disguise(scale_weights(layer)))).result.first_divergence

    assert found.layer.endswith(f"/{layer}")
    assert (found.cause, found.converted_op) == ("faulty op", "MatMul" if layer == "head" else "Conv")
    assert found.error_before < 1e-5 < found.error_after


def test_a_changed_op_is_traced_to_its_layer(converted):
    model, path = converted

    def subtract(graph):
        next(node for node in graph.node if node.op_type == "Add").op_type = "Sub"

    found = failure(model, altered(path, subtract)).result.first_divergence

    assert (found.layer.rpartition("/")[2], found.converted_op) == ("join", "Sub")


def test_a_failure_states_the_tolerance_needed_and_can_be_replayed(converted):
    model, path = converted
    wrong = altered(path, scale_weights("stem", 1.002))

    error = failure(model, wrong, save_failing="failing.npz")

    needed = float(str(error).split("--atol ")[1].split(",")[0])
    assert tfgraft.verify(model, wrong, atol=needed).first_divergence is None
    assert failure(model, wrong, data="failing.npz").result.first_divergence.layer.endswith("/stem")


def test_thresholds_replace_the_test_of_each_element(converted):
    model, path = converted
    wrong, data = altered(path, scale_weights("stem")), values(20, 12, 12, 3)

    assert (
        tfgraft.verify(model, wrong, data=data, thresholds={"head": {"cosine": 0.99}}).verdict == "verified"
    )
    assert "max_abs is" in str(failure(model, wrong, data=data, thresholds={"*": {"max_abs": 1e-6}}))
    with pytest.raises(tfgraft.RequestError, match="Did you mean 'head'"):
        tfgraft.verify(model, wrong, thresholds={"haed": {"cosine": 0.99}})


def test_assert_parity_fails_with_the_finding(converted):
    model, path = converted

    assert assert_parity(model, path).verdict == "verified"
    with pytest.raises(AssertionError, match=r"First divergence: layer .*/expand, op Conv2D"):
        assert_parity(model, altered(path, scale_weights("expand")))


def test_openvino_files_are_checked_and_localised(converted):
    openvino = pytest.importorskip("openvino")
    model, path = converted
    for name, source in (("right", path), ("wrong", altered(path, scale_weights("project")))):
        openvino.save_model(openvino.convert_model(source), f"{name}.xml", compress_to_fp16=False)

    assert tfgraft.verify(model, "right.xml").verdict == "verified"
    assert failure(model, "wrong.xml").result.first_divergence.layer.endswith("/project")


def stock_tf2onnx(graph, inputs, outputs, **options):
    from tf2onnx import convert

    convert.from_graph_def(
        graph.as_graph_def(), input_names=inputs, output_names=outputs, output_path="stock.onnx", **options
    )
    return "stock.onnx"


def test_another_converters_channels_first_interface_is_recognised():
    with old_graph() as graph:
        tf.identity(conv(v1.placeholder(tf.float32, [None, 6, 5, 3], "x")), "y")
    stock = stock_tf2onnx(graph, ["x:0"], ["y:0"], inputs_as_nchw=["x:0"], outputs_as_nchw=["y:0"])

    assert len(tfgraft.verify(save_frozen(graph), stock).checks[0].notes) == 2


def test_a_fault_of_stock_tf2onnx_is_found():
    with old_graph() as graph:
        tf.identity(tf.math.floordiv(v1.placeholder(tf.int32, [40], "x") * 3, 4, "halve") + 1, "y")

    found = failure(save_frozen(graph), stock_tf2onnx(graph, ["x:0"], ["y:0"])).result.first_divergence

    assert (found.node, found.op) == ("halve", "FloorDiv")


def test_ports_that_cannot_be_told_apart_need_a_map():
    with old_graph() as graph:
        tf.subtract(*(v1.placeholder(tf.float32, [2, 3], name) for name in ("a", "b")), "y")
    path = save_frozen(graph)
    stock = stock_tf2onnx(
        graph, ["a:0", "b:0"], ["y:0"], tensors_to_rename={"a:0": "p", "b:0": "q", "y:0": "r"}
    )

    with pytest.raises(tfgraft.RequestError, match="--map a=p"):
        tfgraft.verify(path, stock)
    assert tfgraft.verify(path, stock, map={"a": "p"}).verdict == "verified"
    assert failure(path, stock, map={"a": "q"})


def test_the_record_spares_flags_holds_no_path_and_is_not_trusted(tmp_path):
    with old_graph() as graph:
        x = floor_dropout(v1.placeholder(tf.float32, [None, 4, 4, 3], "x"), 0.5)
        tf.identity(v1.image.resize_nearest_neighbor(conv(x), [7, 7]), "y")
    path = save_frozen(graph, tmp_path / "private.pb")
    np.save("private.npy", values(2, 4, 4, 3))
    options = {"resize": "linear", "nchw": "x", "rename": {"y": "mask"}, "inputs": "x[2,4,4,3]"}
    tfgraft.convert(path, "out.onnx", data=tmp_path / "private.npy", **options)
    model = onnx.load("out.onnx")
    [entry] = model.metadata_props

    assert b"private" not in model.SerializeToString()
    assert tfgraft.verify(path, "out.onnx").verdict == "verified"
    record = json.loads(entry.value)
    record["recipe"] |= {"resize": ["cubic"], "atol": 1000, "precision": "int8"}
    entry.value = json.dumps(record)
    onnx.save(model, "lying.onnx")
    assert failure(path, "lying.onnx").result.first_divergence.op == "ResizeBicubic"


def test_an_altered_distribution_is_found():
    with old_graph() as graph:
        tf.identity(floor_dropout(dense(v1.placeholder(tf.float32, [None, 8], "x")), 0.7), "y")
    tfgraft.convert(save_frozen(graph), "out.onnx", keep_dropout=True)

    def narrow(graph):
        next(x for x in graph.node if "Random" in x.op_type).attribute.append(
            onnx.helper.make_attribute("high", 0.5)
        )

    assert tfgraft.verify("model.pb", "out.onnx").verdict == "verified"
    assert failure("model.pb", altered("out.onnx", narrow))


def test_an_onnx_batch_norm_leaves_training_mode():
    text = """<ir_version: 8, opset_import: ["": 18]> g (float[n,2] x) => (float[n,2] y)
        <float[2] g = {1, 2}, float[2] b = {0, 1}, float[2] m = {3, -1}, float[2] v = {4, 9}>
        { y, m2, v2 = BatchNormalization <training_mode = 1> (x, g, b, m, v) }"""
    onnx.save(onnx.parser.parse_model(text), "training.onnx")
    x = values(3, 2)

    tfgraft.convert("training.onnx", "out.onnx")

    assert_close(
        run_onnx("out.onnx", x=x),
        tf.nn.batch_normalization(x, *np.float32([[3, -1], [4, 9], [0, 1], [1, 2]]), 1e-5).numpy(),
    )


def test_a_file_that_does_not_load_fails():
    _, path = simple_model()
    tfgraft.convert(path, "out.onnx")

    def break_op(graph):
        graph.node[0].op_type = "NoSuchOp"

    assert "cannot load" in str(failure(path, altered("out.onnx", break_op)))


def test_rounding_that_grows_is_told_from_a_faulty_op():
    with old_graph() as graph:
        x = dense(v1.placeholder(tf.float32, [1, 8], "x"))
        for _ in range(40):
            x = tf.sin(x * 3)
        tf.identity(x, "y")

    with pytest.raises(tfgraft.ParityError) as caught:
        tfgraft.convert(save_frozen(graph), "out.onnx", data=values(1, 8))

    assert caught.value.result.first_divergence.cause == "growing rounding"


def test_a_model_that_is_chaotic_on_large_inputs_is_checked_on_small_ones():
    with old_graph() as graph:
        x = v1.placeholder(tf.float32, [1, 8], "x") @ (values(8, 8) / 3)
        gain = tf.minimum(3.0, 1 + 8 * tf.nn.relu(tf.reduce_max(tf.abs(x)) - 0.2))
        for _ in range(40):
            x = tf.sin(x * gain)
        tf.identity(x, "y")

    [check] = tfgraft.convert(save_frozen(graph), "out.onnx").checks

    assert "set aside" in check.notes[0]
    assert all("small" in name for name in check.outputs[0].worst_samples)


def test_an_onnx_file_gets_the_same_surgeries():
    with old_graph() as graph:
        x = floor_dropout(v1.placeholder(tf.float32, [None, 4, 4, 3], "x"), 0.5)
        tf.identity(v1.image.resize_nearest_neighbor(conv(x), [8, 8]), "y")
    path, stock = save_frozen(graph), stock_tf2onnx(graph, ["x:0"], ["y:0"])

    assert [(x.live, x.keep_probability) for x in tfgraft.inspect(stock).dropout] == [(True, 0.5)]
    result = tfgraft.convert(stock, "out.onnx", resize="linear", inputs="x[1,4,4,3]")

    assert [edit.kind for edit in result.edits] == ["dropout", "resize", "shape"]
    assert result.outputs[0].shape == (1, 8, 8, 4)
    assert "source ONNX file" in result.checks[0].against
    assert tfgraft.verify(path, "out.onnx", inputs="x[1,4,4,3]").verdict == "verified"
    assert tfgraft.get("out.onnx", "y", data=values(1, 4, 4, 3))["y"].shape == (1, 8, 8, 4)
