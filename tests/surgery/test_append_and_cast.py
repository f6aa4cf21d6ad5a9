"""--append and --cast, against TensorFlow's numbers and with wrong edits."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import tensorflow as tf

import tfgraft
from lite_files import converted, interpret, run_all
from old_graphs import assert_close, conv, dense, old_graph, run_graph, save_frozen, v1, values
from onnx_text import model_of
from tfgraft.report.terminal import summary
from tfgraft_passes.surgery.append import Append
from tfgraft_passes.surgery.cast import CastPort


@pytest.fixture
def graph():
    with old_graph() as graph:
        x = v1.placeholder(tf.float32, [None, 8], "x")
        y = tf.identity(dense(x) @ values(6, 300), "y")
        tf.nn.softmax(y, name="probs")
        tf.identity(dense(x, 1), "logit")
        ids = v1.placeholder(tf.int64, [None, 4], "ids")
        tf.reduce_sum(tf.gather(values(1000, 3), ids), 1, name="embedded")
        pixels = v1.placeholder(tf.float32, [None, 6, 6, 3], "image")
        conv(pixels, 5, name="map")
    save_frozen(graph)
    return graph


def convert(outputs="y", **options):
    return tfgraft.convert("model.pb", "out.onnx", outputs=outputs, **options)


def run(**feeds):
    session = onnxruntime.InferenceSession("out.onnx")
    return dict(zip((x.name for x in session.get_outputs()), session.run(None, feeds), strict=True))


@pytest.mark.parametrize(
    ("append", "wanted"),
    [
        ("softmax", lambda y: {"y": tf.nn.softmax(y)}),
        ("y=sigmoid", lambda y: {"y": tf.sigmoid(y)}),
        ("argmax", lambda y: {"y": tf.argmax(y, -1)}),
        ("softmax@0", lambda y: {"y": tf.nn.softmax(y, 0)}),
        (
            ["softmax", "topk:3"],
            lambda y: dict(zip(("y_values", "y_indices"), tf.math.top_k(tf.nn.softmax(y), 3), strict=True)),
        ),
    ],
)
def test_append_gives_tensorflows_numbers(graph, append, wanted):
    convert(append=append)

    got, want = run(x=values(5, 8)), wanted(run_graph(graph, x=values(5, 8)))
    assert list(got) == list(want)
    for name, value in want.items():
        assert_close(got[name], value.numpy())
    assert tfgraft.verify("model.pb", "out.onnx").verdict == "verified"


def test_all_interface_edits_together_at_opset_11(graph):
    convert(
        ["map", "y"],
        append=["*=softmax", "y=topk:2"],
        cast={"y_indices": "int32", "image": "float32", "map": np.float16},
        image_input={"image": {"scale": 1 / 255}},
        nchw=["image", "map"],
        rename={"y_indices": "classes"},
        opset=11,
    )

    image = np.random.default_rng(0).integers(0, 256, (2, 6, 6, 3)).astype("f4")
    got = run(x=values(2, 8), image=image.transpose(0, 3, 1, 2))
    want = tf.nn.softmax(run_graph(graph, "map", image=image / 255)).numpy()
    assert [(name, x.dtype) for name, x in got.items()] == [
        ("map", "f2"),
        ("y_values", "f4"),
        ("classes", "i4"),
    ]
    np.testing.assert_allclose(got["map"].transpose(0, 2, 3, 1), want, rtol=1e-3, atol=1e-7)
    assert (got["classes"] == tf.math.top_k(run_graph(graph, x=values(2, 8)), 2).indices).numpy().all()
    assert tfgraft.verify("model.pb", "out.onnx").verdict == "verified"


def test_the_top_of_a_saturated_softmax():
    with old_graph() as graph:
        tf.nn.softmax(v1.placeholder(tf.float32, [None, 3], "x"), name="y")
    save_frozen(graph)

    data = np.array([[0, -99, -95], [0, -300, -200], [1, 2, 3]], "f4")
    assert convert(append="topk:2", data=data).verdict == "verified"


def test_labels_are_held_against_indices_and_not_sorted_scores(graph):
    Path("labels.txt").write_text("\n".join(map(str, run_graph(graph, x=values(9, 8)).argmax(-1))))
    [check] = convert(append="topk:1", data=values(9, 8), labels="labels.txt").checks

    assert [x.measures.get("accuracy_converted") for x in check.outputs[:2]] == [None, 1]
    assert not check.notes


def test_a_cast_input(graph):
    convert("embedded", cast={"ids": "int32"})

    ids = np.array([[0, 5, 999, 256]])
    assert_close(run(ids=ids.astype("i4"))["embedded"], run_graph(graph, "embedded", ids=ids))


def test_the_users_data_decides_whether_a_cast_loses_values(graph):
    assert convert(cast={"x": "int8"}, data=np.round(9 * values(6, 8))).verdict == "verified"
    assert convert(cast={"x": "float16"}, data=values(6, 8)).verdict == "verified"
    with pytest.raises(tfgraft.RequestError, match=r"loses values.*becomes -?inf"):
        convert(cast={"x": "float16"}, data=1e6 * values(6, 8))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"append": "softmax", "outputs": "probs"}, "a softmax already"),
        ({"append": ["softmax", "softmax"]}, "a softmax already"),
        ({"append": "topk:301"}, "at most topk:300"),
        ({"append": "topk:0"}, "K from 1"),
        ({"append": "softmax@2"}, "no axis 2"),
        ({"append": "softmax", "outputs": "logit"}, "use --append sigmoid"),
        ({"append": ["argmax", "sigmoid"]}, "which is int64"),
        ({"append": "z=softmax"}, "no such output"),
        ({"append": "sigmoid", "outputs": ["y", "logit"]}, "--append logit=sigmoid"),
        ({"append": "argmax", "outputs": "map", "nchw": "map"}, "Drop --nchw"),
        ({"append": "argmax", "cast": {"y": "uint8"}}, "indices up to 299"),
        ({"cast": {"y": "int32"}}, "y=int32 loses values"),
        ({"cast": {"ids": "uint8"}, "outputs": "embedded"}, "ids=uint8 loses values"),
        ({"cast": {"z": "int32"}}, "choose from 'x', 'y'"),
        ({"cast": {"x": "text"}}, "float32"),
    ],
)
def test_refusals_name_the_next_step(graph, options, message):
    with pytest.raises(tfgraft.RequestError, match=message):
        convert(**options)
    assert not Path("out.onnx").exists()


def test_a_lite_file_of_integers():
    converted(lambda x: dense(x, 9), [1, 8], kind="uint8")
    [result] = tfgraft.convert("model.tflite", "out.onnx", append="topk:3", cast={"x0": "int32"}).checks

    x = np.arange(8, dtype="u1")[None] * 30
    want = tf.math.top_k(interpret("model.tflite", x)[0], 3).values.numpy()
    assert result.passed
    np.testing.assert_allclose(run_all("out.onnx", x.astype("i4"))[0], want, atol=1)


def test_an_onnx_image_needs_its_axis():
    onnx.save(model_of("float[n,3,4,5] x", "y = Conv(x, w)", "float[n,6,4,5] y", w=(6, 3, 1, 1)), "in.onnx")
    with pytest.raises(tfgraft.RequestError, match="argmax@1"):
        tfgraft.convert("in.onnx", "out.onnx", append="argmax")
    tfgraft.convert("in.onnx", "out.onnx", append="argmax@1")

    x = values(2, 3, 4, 5)
    assert (run(x=x)["y"] == tf.argmax(run_all("in.onnx", x)[0], 1).numpy()).all()


def seed(monkeypatch, owner, op, fault):
    real = owner.__call__

    def faulty(self, graph):
        records = list(real(self, graph))
        fault([node for node in graph.nodes if node.op == op][-1])
        return records

    monkeypatch.setattr(owner, "__call__", faulty)


@pytest.mark.parametrize(
    ("append", "op", "fault"),
    [
        ("softmax", "Softmax", lambda node: node.attrs.update(axis=0)),
        ("sigmoid", "Sigmoid", lambda node: setattr(node, "op", "HardSigmoid")),
        ("argmax", "ArgMax", lambda node: setattr(node, "op", "ArgMin")),
        ("topk:3", "TopK", lambda node: node.attrs.update(largest=0)),
    ],
)
def test_a_wrong_append_is_caught(graph, monkeypatch, append, op, fault):
    seed(monkeypatch, Append, op, fault)
    with pytest.raises(tfgraft.ParityError):
        convert(append=append)


def test_a_wrong_cast_is_caught(graph, monkeypatch):
    real = CastPort.__call__

    def through_a_byte(self, graph):
        list(real(replace(self, dtype="uint8"), graph))
        return real(self, graph)

    monkeypatch.setattr(CastPort, "__call__", through_a_byte)
    with pytest.raises(tfgraft.ParityError):
        convert("embedded", cast={"ids": "int32"})


def test_the_rows_of_a_batch_are_mixed_only_on_request():
    with old_graph() as graph:
        tf.squeeze(dense(v1.placeholder(tf.float32, [None, 8], "x"), 1), 1, name="y")
    save_frozen(graph)
    with pytest.raises(tfgraft.RequestError, match="would mix the rows"):
        convert(append="softmax")
    convert(append="softmax@0")

    x = values(5, 8)
    assert_close(run_all("out.onnx", x)[0], tf.nn.softmax(run_graph(graph, x=x)).numpy())


def test_the_summary_checks_an_output_under_its_new_name(graph):
    text = "\n".join(summary(convert(append="topk:2", rename={"y_indices": "classes"})))
    assert "classes: " in text.partition("Verified")[2]
