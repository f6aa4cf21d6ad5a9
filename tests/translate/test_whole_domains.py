"""Double precision, unread attributes, wide random integers and the tail of a sigmoid."""

import numpy as np
import pytest
import tensorflow as tf
from translation import Traced, floats, normal, op_counts, run, texts

from tfgraft.errors import UnsupportedError
from tfgraft_passes.simplify.sweeps import simplify

SIZES = [0, 1e-200, 1e-9, 0.01, 0.3, 0.999999, 1, 1.000001, 2.5, 5.5, 30, 710, 1e200, np.inf]
DOUBLES = np.array([*SIZES, *np.negative(SIZES), np.nan])
FUNCTIONS = (
    "Acos Acosh Asin Asinh Atan Atanh Cosh Elu Erf Expm1 LeakyRelu Log1p Selu Sinh Softplus Softsign Tan"
)
KERNEL = normal(3, 2, 2, 4, dtype=np.float64)
WINDOWS = {
    "conv": lambda x: tf.nn.conv2d(x[..., :2], KERNEL, 2, "SAME"),
    "dilated": lambda x: tf.nn.conv2d(x[..., :2], KERNEL, 1, "VALID", dilations=2),
    "depthwise": lambda x: tf.nn.depthwise_conv2d(x[..., :2], KERNEL, [1] * 4, "SAME"),
    "transposed": lambda x: tf.nn.conv2d_transpose(x, KERNEL, [2, 13, 12, 2], 2, "SAME"),
    "transposed_valid": lambda x: tf.nn.conv2d_transpose(x, KERNEL, [2, 16, 12, 2], 2, "VALID"),
    "average": lambda x: tf.nn.avg_pool2d(x, 3, 2, "SAME"),
    "nearest": lambda x: tf.image.resize(x, [5, 9], "nearest"),
    "singular_values": lambda x: tf.linalg.svd(x * [1, 1e-5, 1e-10, 0], compute_uv=False),
}


@pytest.mark.parametrize("op", FUNCTIONS.split())
def test_functions_keep_double_precision(op):
    name = "features" if op in ("Elu", "LeakyRelu", "Selu", "Softplus", "Softsign") else "x"
    values = (
        DOUBLES[~(np.abs(DOUBLES) > 100)] if op in ("Erf", "Tan") else DOUBLES
    )  # TensorFlow's Erf gives NaN
    traced = Traced(lambda x: getattr(tf.raw_ops, op)(**{name: x}), values)
    [got], [want] = run(traced.translated(), values), traced.expected()
    np.testing.assert_allclose(got, want, rtol=1e-12, atol=1e-15)


@pytest.mark.parametrize("dynamic", [(), (0, 1, 2)])
@pytest.mark.parametrize("name", WINDOWS)
def test_layers_keep_double_precision(name, dynamic):
    Traced(WINDOWS[name], normal(2, 7, 6, 4, dtype=np.float64), dynamic=dynamic).check(tolerance=1e-12)


def truncated(dtype):
    return lambda x: tf.raw_ops.Cast(x=x, DstT=dtype, Truncate=True)


def test_an_attribute_that_no_handler_reads_is_refused():
    with pytest.raises(UnsupportedError, match="no translation with Truncate=True"):
        Traced(truncated(tf.float16), normal(3)).check()


@pytest.mark.newest
def test_an_attribute_with_no_effect_is_accepted():
    Traced(truncated(tf.float64), normal(3)).check()
    Traced(lambda x: tf.raw_ops.MatMul(a=x, b=x, grad_a=True), normal(3, 3)).check()


def test_a_handler_of_the_user_need_not_read_attributes():
    handlers = {"Cast": lambda b, x: x}
    Traced(truncated(tf.float16), floats(1, 0.5)).check(handlers=handlers)


def test_unicode_upper_case_is_refused():
    with pytest.raises(UnsupportedError, match="upper case"):
        Traced(lambda x: tf.strings.upper(x, "utf-8"), texts(b"a")).check()


@pytest.mark.parametrize(
    ("low", "high", "dtype"),
    [(-(2**31), 2**31 - 1, tf.int32), (5, 2**40, tf.int64), (-(2**63), 2**63 - 1, tf.int64)],
)
def test_wide_random_integers_fill_their_range(low, high, dtype):
    traced = Traced(lambda x: tf.random.uniform(tf.shape(x), low, high, dtype), normal(20_000), dynamic=True)
    [got], [want] = run(traced.translated(), *traced.arrays), traced.expected()
    assert low <= got.min()
    assert got.max() < high
    for view in (lambda x: (x.astype(float) - low) / (high - low), lambda x: x % 64 / 64):
        shares = [np.histogram(view(x), 8, (0, 1))[0] / x.size for x in (got, want)]
        np.testing.assert_allclose(*shares, atol=0.02)


LOGITS = floats([-60, -30, -18, -25], [-12, 0, 3, 100], [-40, -41, -39, -70])
MAGNIFIED = {
    "log": tf.math.log,
    "log_of_a_mean": lambda p: tf.math.log(tf.reduce_mean(p[:, :3], 1) + 1e-12),
    "share": lambda p: p / tf.reduce_sum(p, 1, keepdims=True),
    "scaled": lambda p: p[::2] * 1e9,
    "threshold": lambda p: p > 1e-12,
    "ranking": lambda p: tf.math.top_k(p, 2).indices,
    "also_an_output": lambda p: [p, p**0.1],
    "in_a_branch": lambda p: tf.cond(p[0, 0] < 0.5, lambda: tf.math.log(p), lambda: p),
}


@pytest.mark.parametrize("name", MAGNIFIED)
def test_the_tail_of_a_sigmoid_is_kept_where_it_is_magnified(name):
    Traced(lambda x: MAGNIFIED[name](tf.sigmoid(x)), LOGITS).check(passes=[simplify, simplify])


def test_gates_and_scores_keep_the_plain_sigmoid():
    def model(x):
        swish = tf.nn.l2_normalize(x * tf.sigmoid(x), 1)
        return [swish, tf.sigmoid(x + 1) > 0.5, tf.math.log(tf.sigmoid(x * 2) + 1)]

    assert op_counts(Traced(model, normal(3, 4)).check(passes=[simplify]))["Sigmoid"] == 3
