"""Files for TensorRT hold only what its parser documents, and say that it was not run."""

import keras
import numpy as np
import onnx
import pytest
import tensorflow as tf
from target_files import constants_of, converted, normal, ops_of, small_network, traced

import tfgraft
from lite_files import run_all
from onnx_text import graph_of
from tfgraft.report.terminal import summary
from tfgraft_passes.editor import rule
from tfgraft_passes.shapes.infer import Inference
from tfgraft_passes.targets.tensorrt import adapt
from tfgraft_passes.targets.tensorrt.documented import undocumented


def attribute_values(model, name):
    found = (x for node in model.graph.node for x in node.attribute if x.name == name)
    return list(map(onnx.helper.get_attribute_value, found))


@pytest.mark.newest
def test_what_the_parser_lacks_is_rewritten(tmp_path):
    def model(x):
        whole = tf.cast(x * 50, tf.int32)
        return {
            "cubic": tf.image.resize(x, [8, 12], "bicubic"),
            "pooled": tf.nn.max_pool1d(x[:, 0], 2, 2, "SAME"),
            "masked": tf.bitwise.bitwise_and(whole, 15) + tf.clip_by_value(whole, -3, 4),
            "class": keras.ops.argmax(x, -1),
            "kept": tf.boolean_mask(x, x > 0),
            "double": tf.cast(tf.tanh(tf.cast(x, tf.float64)), tf.float32),
            "bytes": tf.cast(tf.reverse(tf.cast(tf.abs(whole), tf.uint8), [1]), tf.float32),
        }

    file = converted(tmp_path, model, normal(2, 4, 6, 3), targets="tensorrt")
    assert not ops_of(file) & {"BitwiseAnd", "Compress"} and b"cubic" not in attribute_values(file, "mode")
    assert attribute_values(file, "kernel_shape") in ([[1, 2]], [[2, 1]])
    assert not {onnx.TensorProto.DOUBLE, onnx.TensorProto.UINT8} & set(attribute_values(file, "to"))


@pytest.mark.parametrize(
    ("inputs", "body", "reason"),
    [
        ("float[2,2] x", "y = Det(x)", "lacks this op"),
        ("int32[2] x", "y = CumSum(x, zero)", "does not take int32"),
        ("float[2,2] x, int64[1] a", "y = ReduceSum(x, a)", "axes must be a constant"),
        ("float[2] x", 'y = ScatterND<reduction="add">(x, at, x)', "reduction=add"),
        ("float[1,1,4,4] x", "y = MaxPool<kernel_shape=[2,2], dilations=[2,2]>(x)", "dilations"),
        ("float[2] x", "y = QuantizeLinear(x, one, offset)", "zero point of 0"),
        ("float[2] x", "b = Cast<to=2>(x) y = Cast<to=1>(b)", "uint8 is only for"),
        ("float[5000] x", "y, i = TopK(x, many)", "at most 3839"),
    ],
)
def test_the_table(inputs, body, reason):
    graph = graph_of(inputs, body, zero=0, at=[[0], [1]], one=1.0, offset=np.int8(3), many=[3840])
    Inference(graph).finish()
    assert reason in undocumented(graph)[0].reason


def test_a_node_with_no_form_is_named_by_convert_and_by_verify(tmp_path):
    model = traced(lambda x: tf.bitwise.bitwise_xor(x, 5, name="mixed"), np.int32([1, 2]))
    with pytest.raises(tfgraft.UnsupportedError, match="BitwiseXor at mixed: the parser lacks"):
        tfgraft.convert(model, tmp_path / "m.onnx", targets="tensorrt")
    assert not list(tmp_path.iterdir())
    tfgraft.convert(model, tmp_path / "m.onnx", verify=False)
    with pytest.raises(tfgraft.ParityError, match="BitwiseXor at mixed"):
        tfgraft.verify(model, tmp_path / "m.onnx", targets="tensorrt")
    with pytest.raises(tfgraft.RequestError, match="opsets up to 20"):
        tfgraft.convert(model, tmp_path / "m.onnx", targets="tensorrt", opset=21)


def test_int8_is_symmetric_and_the_summary_says_what_was_not_run(tmp_path):
    data = normal(32, 8, 8, 3)
    options = {"targets": "tensorrt", "precision": "int8", "data": data, "budget": {"cosine": 0.99}}
    result = tfgraft.convert(traced(small_network, data), tmp_path / "m.onnx", **options)
    model = onnx.load(tmp_path / "m.onnx")
    zeros = [constants_of(model)[x.input[2]] for x in model.graph.node if x.op_type.endswith("uantizeLinear")]
    assert "QuantizeLinear" in ops_of(model) and all(x.dtype == np.int8 and not x.any() for x in zeros)
    assert "TensorRT itself was not run" in "\n".join(summary(result))
    assert result.precision[0].runtime == "onnxruntime"


def test_a_wrong_rewrite_fails(tmp_path, monkeypatch):
    monkeypatch.setattr(adapt, "RULES", (rule("Tanh")(lambda x, editor: editor.become(x, "Erf", *x.inputs)),))
    with pytest.raises(tfgraft.ParityError):
        tfgraft.convert(traced(tf.tanh, normal(2, 3)), tmp_path / "m.onnx", targets="tensorrt")


def test_a_causal_mask_from_running_counts(tmp_path):
    def masked(x):
        ones = tf.ones(tf.shape(x), tf.int32)
        return {"y": tf.where(tf.cumsum(ones, 0) >= tf.cumsum(ones, 1), x, -1.0)}

    assert "CumSum" in ops_of(converted(tmp_path, masked, normal(3, 5), (0, 1), targets="tensorrt"))


def test_an_embedding_table_can_be_int8(tmp_path):
    table, ids = normal(500, 32), np.arange(500, dtype="i4").reshape(100, 5)
    model = traced(lambda x: tf.gather(table, x), ids)
    tfgraft.convert(model, file := tmp_path / "m.onnx", targets="tensorrt", precision="int8", data=ids)

    assert file.stat().st_size < 0.35 * table.nbytes
    np.testing.assert_allclose(run_all(file, ids)[0], table[ids], atol=np.abs(table).max() / 250)


@pytest.mark.newest
def test_an_opset_that_the_parser_lacks_is_not_offered(tmp_path):
    x, layer = normal(2, 5, 8), keras.layers.MultiHeadAttention(2, 4)
    layer(x, x)
    converted(tmp_path, lambda x: {"y": layer(x, x)}, x, opset=23)
    with pytest.raises(tfgraft.UnsupportedError, match="newer than opset 20") as caught:
        tfgraft.convert(tmp_path / "m.onnx", tmp_path / "again.onnx", targets="tensorrt")
    assert not caught.value.choices
