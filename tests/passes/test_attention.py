"""Attention in each spelling gives TensorFlow's numbers, empty rows included, and runtimes fuse it."""

import functools
from collections import Counter

import keras
import numpy as np
import onnx
import onnxruntime
import openvino as ov
import pytest
import tensorflow as tf
import tf_keras
from onnxruntime.quantization import quantize_dynamic

import tfgraft
from benchmarks.encoder import optimised
from onnx_text import assert_simplify_keeps, check, model_of, ops_of

WIDTH, HEADS, SIZE = 16, 2, 8
LOWEST = float(np.finfo(np.float32).min)
SIGNATURE = [tf.TensorSpec([None, None, WIDTH], name="x"), tf.TensorSpec([None, None], tf.int32, "mask")]


def weights(*shape, seed):
    return tf.constant(np.random.default_rng(seed).normal(0, 0.4, shape), tf.float32)


def dense(x, seed, width=WIDTH):
    """As GPT-2 writes it."""
    flat = tf.reshape(x, [-1, x.shape[-1]]) @ weights(x.shape[-1], width, seed=seed) + weights(
        1, width, seed=seed
    )
    return tf.reshape(flat, [tf.shape(x)[0], tf.shape(x)[1], width])


def norm(x):
    mean, variance = tf.nn.moments(x, [-1], keepdims=True)
    return tf.nn.batch_normalization(x, mean, variance, weights(WIDTH, seed=8), weights(WIDTH, seed=9), 1e-5)


def heads_of(x):
    split = [tf.shape(x)[0], -1, HEADS, SIZE]
    return (tf.transpose(tf.reshape(dense(x, seed), split), [0, 2, 1, 3]) for seed in range(3))


def joined(mixed, x):
    return dense(tf.reshape(tf.transpose(mixed, [0, 2, 1, 3]), tf.shape(x)), 3)


def by_hand(masked):
    """`masked(scores, keep)` is what Softmax gets."""

    def attend(x, mask):
        q, k, v = heads_of(x)
        scores = masked(tf.matmul(q, k, transpose_b=True), tf.cast(mask[:, None, None, :], tf.float32))
        return joined(tf.nn.softmax(scores + 1e-9) @ v, x)

    return attend


def causal(scores):
    places = tf.range(tf.shape(scores)[-1])
    return tf.cast(places[:, None] >= places, tf.float32)


def gated(scores):
    gate = causal(scores)
    return scores / SIZE**0.5 * gate - 1e4 * (1 - gate)


def position_bias(scores):
    places = tf.range(tf.shape(scores)[-1])
    return tf.transpose(tf.gather(weights(20, HEADS, seed=5), tf.abs(places[:, None] - places)), [2, 0, 1])


def folded(x, mask):
    batch, length = tf.shape(x)[0], tf.shape(x)[1]
    q, k, v = (tf.reshape(each, [batch * HEADS, -1, SIZE]) for each in heads_of(x))
    scores = tf.reshape(tf.matmul(q, k, transpose_b=True), [batch, HEADS, length, length])
    scores += (1 - tf.cast(mask[:, None, None, :], tf.float32)) * -1e8
    mixed = tf.nn.softmax(tf.reshape(scores, [batch * HEADS, length, length])) @ v
    return joined(tf.reshape(mixed, [batch, HEADS, length, SIZE]), x)


def layer(make, call):
    """A Keras layer with biases that are not zero."""

    @functools.cache
    def built():
        with tf.init_scope():
            call(made := make(), tf.ones((1, 2, WIDTH)), tf.ones((1, 2), tf.bool))
            made.set_weights([weights(*w.shape, seed=i).numpy() for i, w in enumerate(made.weights)])
        return made

    return lambda x, mask: call(built(), x, mask > 0)


def keys_masked(attention, x, keep):
    return attention(x, x, attention_mask=keep[:, None])


def causal_masked(attention, x, keep):
    return attention(x, x, attention_mask=keep[:, None], use_causal_mask=True)


def crossed(attention, x, keep):
    return attention(x, x[:, ::2, :5], attention_mask=keep[:, None, ::2])


def shared_memory(x, mask):
    """The first row's keys serve the whole batch, and its first query stands for all."""
    q, k, v = heads_of(x)
    keep = mask[:, None, :, None] * mask[:, None, None, :] > 0
    scores = tf.matmul(q[:1, :, :1], k[:1], transpose_b=True)
    return joined(tf.nn.softmax(tf.where(keep, scores, -1e9)) @ v[:1], x)


three = functools.partial(keras.layers.MultiHeadAttention, HEADS, SIZE)
two = functools.partial(tf_keras.layers.MultiHeadAttention, HEADS, SIZE)
BLOCKS = {
    "bert": by_hand(lambda s, keep: s / SIZE**0.5 + (1 - keep) * -1e4),
    "distilbert": by_hand(lambda s, keep: s * 0.2 - 1e30 * (1 - keep)),
    "vit": by_hand(lambda s, keep: s / SIZE**0.5),
    "t5": by_hand(lambda s, keep: s + (position_bias(s) + (1 - keep) * -1e9)),
    "gpt2": by_hand(lambda s, keep: gated(s)),
    "gpt2 padded": by_hand(lambda s, keep: gated(s) + (1 - keep) * -1e4),
    "bart": folded,
    "broadcast": shared_memory,
    "lowest": by_hand(lambda s, keep: s + (1 - keep) * LOWEST),
    "add -inf": by_hand(lambda s, keep: s + tf.math.log(keep)),
    "choose -inf": by_hand(lambda s, keep: tf.where(keep < 1, -np.inf, s)),
    "choose -1e9": by_hand(lambda s, keep: tf.where(keep > 0, s * 20, -1e9)),
    "keras 2": layer(two, keys_masked),
    "keras 2 causal": layer(two, causal_masked),
    "keras 3": layer(three, keys_masked),
    "keras 3 causal": layer(three, causal_masked),
    "keras 3 cross": layer(functools.partial(three, value_dim=3), crossed),
    "keras 3 dropout": layer(functools.partial(three, dropout=0.1), causal_masked),
    "grouped": layer(lambda: keras.layers.GroupQueryAttention(4, 4, 2), keys_masked),
    "one head": layer(keras.layers.Attention, lambda attention, x, keep: attention([x, x], [None, keep])),
}
# Its hidden keys keep a score of -1e4, and so take part in a row that the padding empties.
NEVER_FUSED = {"gpt2 padded"}
OPENVINO_LEAVES = {"gpt2", "gpt2 padded", "one head"}
OPTIMISER_FUSES = ["bert", "distilbert", "vit", "lowest", "choose -1e9", "keras 2", "keras 3"]


@functools.cache
def encoder(name):
    def encode(x, mask):
        x = norm(x)
        x = norm(BLOCKS[name](x, mask) + x)
        return norm(dense(tf.nn.gelu(dense(x, 6, 32)), 7) + x)

    return tf.function(encode, input_signature=SIGNATURE, autograph=False)


@pytest.fixture(scope="module")
def file_of(tmp_path_factory):
    @functools.cache
    def converted(name, opset):
        path = tmp_path_factory.mktemp("attention") / "m.onnx"
        tfgraft.convert(encoder(name), path, opset=opset, verify=False)
        return path

    return converted


def ops_in(path):
    return Counter(node.op_type for node in onnx.load(path).graph.node)


def assert_matches(run, name):
    """The masks pad on the right, on the left, and everywhere."""
    rng = np.random.default_rng(0)
    for mask in ([[1, 1, 1, 0, 0], [0, 0, 1, 1, 1], [0, 0, 0, 0, 0]], [[1]], [[1, 0, 1]]):
        feeds = {"x": rng.normal(size=(*np.shape(mask), WIDTH)).astype(np.float32), "mask": np.int32(mask)}
        np.testing.assert_allclose(run(feeds)[0], encoder(name)(**feeds), atol=1e-4)


def in_onnxruntime(path):
    session = onnxruntime.InferenceSession(path)
    return lambda feeds: session.run(None, {port.name: feeds[port.name] for port in session.get_inputs()})


@pytest.mark.parametrize("name", BLOCKS)
@pytest.mark.newest
def test_the_op_is_written_from_opset_23(file_of, name):
    path = file_of(name, 23)
    onnx.checker.check_model(path, full_check=True)
    ops = ops_in(path)
    assert (ops["Attention"], ops["Softmax"]) == ((0, 1) if name in NEVER_FUSED else (1, 0))
    assert (ops["LayerNormalization"], ops["Gelu"], ops["Gemm"], ops["Resize"]) == (3, 1, 0, 0)
    assert_matches(in_onnxruntime(path), name)


@pytest.mark.parametrize("name", BLOCKS)
@pytest.mark.newest
def test_older_opsets_get_a_spelling_that_openvino_fuses(file_of, name):
    path = file_of(name, 18)
    assert {node.domain for node in onnx.load(path).graph.node} == {""}
    assert_matches(in_onnxruntime(path), name)
    kinds = Counter(op.get_type_name() for op in ov.convert_model(path).get_ops())
    assert kinds["ScaledDotProductAttention"] == (name not in OPENVINO_LEAVES)


@pytest.mark.parametrize("name", OPTIMISER_FUSES)
def test_the_transformer_optimiser_fuses_the_whole_layer(file_of, name):
    path = optimised(file_of(name, 18), "bert")
    ops = ops_in(path)
    assert [ops[op] for op in ("Attention", "SkipLayerNormalization", "BiasGelu", "MatMul")] == [1, 2, 1, 3]
    assert_matches(in_onnxruntime(path), name)


def test_a_session_fuses_gelu_and_keeps_the_quick_norms(file_of, tmp_path):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "m.onnx"), 3
    onnxruntime.InferenceSession(file_of("vit", 23), options)
    assert ops_in(tmp_path / "m.onnx") == Counter(
        Attention=1, BiasGelu=1, LayerNormalization=3, MatMul=6, Add=7
    )


@pytest.mark.parametrize("opset", [18, 23])
def test_the_dynamic_quantiser_finds_every_projection(file_of, tmp_path, opset):
    quantize_dynamic(file_of("keras 3 dropout", opset), tmp_path / "m.onnx")
    assert ops_in(tmp_path / "m.onnx")["MatMulInteger"] == 6


@pytest.mark.parametrize(
    ("name", "opset"),
    [("keras 3 dropout", 13), ("grouped", 23), ("add -inf", 23), ("lowest", 28)],
)
@pytest.mark.newest
def test_the_openvino_file_matches_too(tmp_path, name, opset):
    assert (
        tfgraft.convert(encoder(name), tmp_path / "m.onnx", opset=opset, openvino=True).verdict == "verified"
    )
    assert_matches(ov.compile_model(tmp_path / "m.xml", "CPU", {"INFERENCE_PRECISION_HINT": "f32"}), name)


def block(steps, opset=23, key="float[n,2,4,t] k", after="w = Identity(p)", axis=-1, **constants):
    inputs = f"float[n,2,s,4] q, {key}, float[n,2,t,3] v, bool[n,1,s,t] m, bool[n,1,s,t] other"
    body = f"a = MatMul(q, k) {steps} p = Softmax<axis={axis}>(b) {after} y = MatMul(w, v)"
    return model_of(inputs, body, opset=opset, **constants)


def test_heads_that_come_apart_stay_apart():
    check(block("b = Div(a, two)", two=2.0), "Transpose Attention")
    check(block("b = Where(m, a, fill)", fill=-1e9), "Transpose Where Attention")
    check(block("b = Where(m, a, fill)", 18, fill=-1e9), "MatMul Where Add Softmax MatMul")


@pytest.mark.parametrize(
    "model",
    [
        block("b = Mul(a, factor)", factor=-2.0),
        block("b = Identity(a)", axis=2),
        block("b = Where(m, a, fill)", fill=-5.0),
        block("c = Where(m, a, fill) b = Mul(c, factor)", fill=-1e9, factor=1e-9),
        block("b = Where(m, a, fill)", after="w = Where(other, p, zero)", fill=-1e9, zero=0.0),
        block("c = Where(m, a, fill) b = Where(other, c, lower)", fill=-1e4, lower=-2e4),
        block("b = Identity(a)", key="float[n,1,4,t] k"),
    ],
)
def test_near_misses_are_left_alone(model):
    assert "Softmax" in ops_of(assert_simplify_keeps(model))


@pytest.mark.parametrize(
    ("opset", "axes", "ops"),
    [
        (23, [-1], "RMSNormalization"),
        (18, [-1], "Pow ReduceMean Add Sqrt Div Mul"),
        (23, [1], "Mul ReduceMean Add Sqrt Reciprocal Mul Mul"),
    ],
)
def test_rms_normalisation(opset, axes, ops):
    body = """a = Mul(x, x) b = ReduceMean(a, axes) c = Add(b, epsilon) d = Sqrt(c) e = Reciprocal(d)
              f = Mul(x, e) y = Mul(gamma, f)"""
    check(model_of("float[n,3,4] x", body, opset=opset, axes=axes, epsilon=1e-3, gamma=(4,)), ops)
