"""Files at opsets 11 and 12 give TensorFlow's numbers, or the node that needs a later one is named."""

import numpy as np
import onnx
import pytest
import tensorflow as tf
from target_files import constants_of, converted, normal, ops_of, small_network, traced

import tfgraft
from onnx_text import feeds_for, model_of, run


def changed_since_11(x):
    whole = tf.cast(x * 9, tf.int32)
    first, rest = tf.split(x, [1, 4], 2)
    return {
        "softmax": tf.nn.softmax(x),
        "across": tf.nn.log_softmax(x, 1),
        "sum": tf.reduce_sum(rest, [1, 3]) + tf.reduce_sum(tf.squeeze(first, 2), [1, 2])[:, None],
        "compared": tf.cast(whole >= 2, tf.float32) + tf.cast(x <= 0, tf.float32),
        "clipped": tf.nn.relu(tf.clip_by_value(whole, -3, 4) + 1),
        "resized": tf.image.resize(x, [7, 9]),
        "computed_split": tf.split(x, [1, tf.shape(x)[0] - 1])[1],
        "gelu": tf.nn.gelu(x) + x * tf.nn.relu6(x + 3) / 6,
    }


@pytest.mark.parametrize("opset", [11, 12])
def test_ops_take_their_older_forms(tmp_path, opset):
    model = converted(tmp_path, changed_since_11, normal(3, 4, 5, 3), opset=opset)
    assert [entry.version for entry in model.opset_import] == [opset]
    assert model.ir_version <= 7


def test_an_op_with_no_older_form_names_the_opset_that_would_do(tmp_path):
    def pick(x):
        return {"y": tf.gather(x, tf.argsort(x)[:, :2], batch_dims=1, name="picked")}

    with pytest.raises(tfgraft.UnsupportedError, match="GatherND at picked: it needs --opset 12") as caught:
        converted(tmp_path, pick, normal(3, 5), opset=11)
    assert [choice.flags for choice in caught.value.choices] == [("--opset", "12")]
    assert not list(tmp_path.iterdir())
    converted(tmp_path, pick, normal(3, 5), opset=12)


@pytest.mark.parametrize("opset", [11, 13, 17])
def test_an_onnx_source_is_lowered(tmp_path, opset):
    body = """n = LayerNormalization(x, gamma, beta) g = Gelu(n) h = HardSwish(g) t = Trilu<upper=0>(h)
        a, b = Split<axis=2, num_outputs=2>(t) m = ReduceMax(a, axes) s = Shape<start=1>(b)
        r = Reshape<allowzero=1>(b, flat) c = Cast<to=1>(s) k = Mish(r) z = ReduceSum(c) u = Add(m, z) y = Add(u, k)"""
    weights = {"gamma": (5,), "beta": (5,), "axes": [1, 2], "flat": [-1, 1, 8]}
    model = model_of("float[N,4,5] x", body, "float[N,1,8] y", opset=20, **weights)
    onnx.save(model, tmp_path / "new.onnx")
    result = tfgraft.convert(tmp_path / "new.onnx", tmp_path / "old.onnx", opset=opset)
    lowered, feeds = onnx.load(tmp_path / "old.onnx"), feeds_for(model)
    assert (result.verdict, lowered.opset_import[0].version) == ("verified", opset)
    np.testing.assert_allclose(run(lowered, feeds), run(model, feeds), rtol=1e-4, atol=1e-5)


def test_int8_has_one_scale_for_a_tensor(tmp_path):
    data = normal(32, 8, 8, 3)
    options = {"opset": 11, "precision": "int8", "data": data, "budget": {"cosine": 0.99}}
    tfgraft.convert(traced(small_network, data), tmp_path / "m.onnx", **options)
    model = onnx.load(tmp_path / "m.onnx")
    onnx.checker.check_model(model, full_check=True)
    constants, makers = constants_of(model), {node.output[0]: node for node in model.graph.node}
    kernels = [makers[node.input[1]] for node in model.graph.node if node.op_type == "Conv"]
    assert model.opset_import[0].version == 11 and "QuantizeLinear" in ops_of(model)
    assert [(x.op_type, constants[x.input[1]].shape) for x in kernels] == [("DequantizeLinear", ())] * 2


def test_a_wrong_lowering_fails(tmp_path, monkeypatch):
    from tfgraft_passes.targets.opset import lower

    monkeypatch.setitem(lower._RULES, 13, ())
    with pytest.raises(tfgraft.ParityError):
        tfgraft.convert(traced(lambda x: tf.nn.softmax(x, 1), normal(2, 3, 4)), tmp_path / "m.onnx", opset=11)


def test_scales_by_channel_are_not_rounded_again(tmp_path):
    body = """q = QuantizeLinear(x, step, zero) d = DequantizeLinear(q, step, zero)
        k = DequantizeLinear<axis=0>(w, steps) c = Conv(d, k)
        r = QuantizeLinear(c, step, zero) y = DequantizeLinear(r, step, zero)"""
    whole = np.random.default_rng(0).integers(-127, 127, (2, 64, 1, 1), np.int8)
    grids = {"step": 0.0625, "zero": np.uint8(128), "steps": np.float32([2**-11, 1])}
    model = model_of("float[N,64,4,4] x", body, "float[N,2,4,4] y", w=whole, **grids)
    onnx.save(model, tmp_path / "new.onnx")
    tfgraft.convert(tmp_path / "new.onnx", tmp_path / "old.onnx", opset=11, verify=False)
    feeds = feeds_for(model)
    np.testing.assert_array_equal(
        run(onnx.load(tmp_path / "old.onnx"), feeds), run(model, feeds, optimise=False)
    )
