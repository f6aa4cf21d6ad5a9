"""Each style builds a training graph and its inference twin. We convert the first; TensorFlow runs the second."""

import numpy as np
import pytest
import tensorflow as tf

import tfgraft
from old_graphs import (
    assert_close,
    conv,
    dense,
    floor_dropout,
    old_graph,
    op_types,
    run_graph,
    run_onnx,
    save_checkpoint,
    save_frozen,
    v1,
    values,
    variable,
)

STYLES = {}


def style(function):
    STYLES[function.__name__] = function
    return function


def uniform(x):
    return tf.random.uniform(tf.shape(x))


@style
def mask_before_scale(x, training):
    return x * tf.cast(uniform(x) < 0.6, tf.float32) / 0.6 if training else x


@style
def scaled_mask(x, training):
    return x * (tf.cast(uniform(x) > 0.25, tf.float32) / 0.75) if training else x


@style
def select_with_zeros_like(x, training):
    return v1.where(uniform(x) < 0.3, tf.zeros_like(x), x * (1 / 0.7)) if training else x


@style
def ceil_of_shifted_noise(x, training):
    return tf.math.ceil(tf.random.uniform(tf.shape(x), -0.2, 0.8)) * x * 1.25 if training else x


@style
def relu_of_sign(x, training):
    return tf.nn.relu(tf.sign(0.5 - uniform(x))) * 2 * x if training else x


@style
def normal_threshold(x, training):
    return 2 * x * tf.cast(tf.random.normal(tf.shape(x)) > 0, tf.float32) if training else x


@style
def modern(x, training):
    return tf.nn.dropout(x, 0.4) if training else x


@style
def stateless_with_fixed_seed(x, training):
    return tf.nn.experimental.stateless_dropout(x, 0.4, [1, 2]) if training else x


@style
def spatial(x, training):
    x = conv(tf.reshape(x, [-1, 2, 2, 2]))
    return tf.reshape(tf.nn.dropout(x, 0.5, [tf.shape(x)[0], 1, 1, 4]) if training else x, [-1, 16])


@style
def twice_in_a_row(x, training):
    return floor_dropout(floor_dropout(x, 0.8), 0.8) if training else x


@style
def unscaled(x, training):
    return x * tf.floor(0.65 + uniform(x)) if training else x * 0.65


@style
def drop_connect_on_weights(x, training):
    weights = tf.constant(values(8, 8))
    return x @ (tf.nn.dropout(weights, 0.3) if training else weights)


@style
def efficientnet_drop_path(x, training):
    branch = dense(x, 8, 5)
    return x + (floor_dropout(branch, 0.8, [tf.shape(x)[0], 1]) if training else branch)


@style
def stochastic_depth_by_cond(x, training):
    if training:
        return tf.cond(tf.random.uniform([]) < 0.8, lambda: x + dense(x, 8, 5), lambda: x)
    return x + 0.8 * dense(x, 8, 5)


@style
def zoneout(x, training):
    new = dense(x, 8, 5)
    return tf.where(uniform(x) < 0.1, x, new) if training else 0.1 * x + 0.9 * new


@style
def gaussian_noise_then_gaussian_dropout(x, training):
    if not training:
        return x
    with tf.name_scope("gaussian_noise"):
        x += tf.random.normal(tf.shape(x), stddev=0.3)
    return x * tf.random.normal(tf.shape(x), 1.0, 0.5)


@style
def uniform_jitter(x, training):
    with tf.name_scope("jitter"):
        return x + tf.random.uniform(tf.shape(x), -0.5, 0.5) if training else x


@style
def alpha(x, training):
    import tf_keras

    return tf_keras.layers.AlphaDropout(0.2)(x, training=True) if training else x


@style
def rate_placeholder(x, training):
    return tf.nn.dropout(x, v1.placeholder(tf.float32, [], "Placeholder_2")) if training else x


@style
def keep_of_unknown_shape(x, training):
    return (
        tf.ensure_shape(floor_dropout(x, v1.placeholder(tf.float32, None, "p")), x.shape) if training else x
    )


@style
def default_that_trains(x, training):
    return floor_dropout(x, v1.placeholder_with_default(0.5, [])) if training else x


@style
def switch_that_defaults_to_training(x, training):
    if not training:
        return x
    return tf.cond(v1.placeholder_with_default(True, []), lambda: tf.nn.dropout(x, 0.5), lambda: x)


@style
def switch_that_is_true_at_inference(x, training):
    if not training:
        return x * 0.5
    return tf.cond(v1.placeholder(tf.bool, []), lambda: x * 0.5, lambda: x * tf.round(uniform(x)))


@style
def switch_that_picks_the_rate(x, training):
    if not training:
        return x
    return floor_dropout(x, tf.cond(v1.placeholder(tf.bool, []), lambda: 0.5, lambda: 1.0))


@style
def switch_as_a_number(x, training):
    if not training:
        return x
    return tf.cond(tf.equal(v1.placeholder(tf.int32, []), 1), lambda: floor_dropout(x, 0.5), lambda: x)


@style
def switch_through_select(x, training):
    return tf.where(v1.placeholder(tf.bool, []), floor_dropout(x, 0.5), x) if training else x


@style
def switch_cast_into_the_rate(x, training):
    return floor_dropout(x, 1 - 0.4 * tf.cast(v1.placeholder(tf.bool, []), tf.float32)) if training else x


@style
def cond_on_the_rate(x, training):
    if not training:
        return x
    keep = v1.placeholder(tf.float32, [])
    return tf.cond(keep < 1, lambda: floor_dropout(x, keep), lambda: x)


@style
def rates_in_a_vector(x, training):
    keeps = v1.placeholder(tf.float32, [2]) if training else None
    return floor_dropout(tf.tanh(floor_dropout(x, keeps[0])), keeps[1]) if training else tf.tanh(x)


@style
def integer_mask(x, training):
    return 2 * x * tf.cast(tf.random.uniform(tf.shape(x), 0, 2, tf.int32), tf.float32) if training else x


@style
def switch_that_picks_a_queue(x, training):
    if not training:
        return x
    return tf.cond(
        v1.placeholder(tf.bool, []), tf.queue.FIFOQueue(9, tf.float32, [[5, 8]]).dequeue, lambda: x
    )


@style
def switch_that_guards_python(x, training):
    def augment():
        return floor_dropout(tf.reshape(tf.numpy_function(np.flipud, [x], tf.float32), [-1, 8]), 0.5)

    return tf.cond(v1.placeholder(tf.bool, []), augment, lambda: x) if training else x


def loop(step, x):
    return tf.while_loop(lambda i, h: i < 3, lambda i, h: (i + 1, dense(step(h), 8, 7)), (0, x))[1]


@style
def within_a_loop(x, training):
    return loop(lambda h: floor_dropout(h, 0.7) if training else h, x)


@style
def variational_mask_made_before_a_loop(x, training):
    mask = tf.nn.dropout(tf.ones_like(x), 0.3)
    return loop(lambda h: h * mask if training else h, x)


@style
def switch_within_a_loop(x, training):
    flag = v1.placeholder(tf.bool, []) if training else None
    return loop(lambda h: tf.cond(flag, lambda: floor_dropout(h, 0.7), lambda: h) if training else h, x)


@style
def zoneout_within_a_loop(x, training):
    def step(h):
        mask = tf.floor(0.9 + uniform(h)) if training else 0.9
        return mask * dense(h, 8, 9) + (1 - mask) * h

    return loop(step, x)


@style
def within_a_function(x, training):
    return tf.function(lambda h: tf.nn.dropout(h, 0.5) if training else h, autograph=False)(x)


def build(middle, training, functional=False):
    with old_graph(functional) as graph:
        x = v1.placeholder(tf.float32, [None, 8], "x")
        tf.identity(dense(middle(dense(x, 8), training), 3, 1), "y")
    return graph


CONTROL_FLOW = [name for name in STYLES if any(word in name for word in ("cond", "switch", "loop"))]


@pytest.mark.parametrize(
    ("name", "functional"), [*((name, False) for name in STYLES), *((name, True) for name in CONTROL_FLOW)]
)
def test_training_graph_becomes_its_inference_twin(name, functional):
    x = values(5, 8, seed=3)

    result = tfgraft.convert(save_frozen(build(STYLES[name], True, functional)), "out.onnx", outputs="y")

    assert [port.name for port in result.inputs] == ["x"]
    assert not [op for op in op_types("out.onnx") if op.startswith("Random")]
    assert_close(run_onnx("out.onnx", x=x), run_graph(build(STYLES[name], False), x=x))


@pytest.mark.parametrize("resource", [False, True])
def test_rate_and_switch_may_be_variables(resource):
    def middle(x, training):
        keep, flag = variable("keep", 0.6, resource), variable("flag", True, resource, trainable=False)
        x = floor_dropout(x, keep)
        return tf.cond(flag, lambda: floor_dropout(x, 0.5), lambda: x)

    x = values(5, 8)
    prefix = save_checkpoint(build(middle, True))

    tfgraft.convert(prefix, "out.onnx", outputs="y")

    assert_close(run_onnx("out.onnx", x=x), run_graph(build(lambda x, _: x, False), x=x))
    assert tfgraft.inspect(prefix, outputs="y").dropout[0].controlled_by == "the variable keep"


@pytest.mark.parametrize("seed", range(12))
def test_random_networks_become_their_inference_twins(seed):
    random = np.random.default_rng(seed)
    # Styles that reshape or name their placeholders can stand only once in a graph.
    repeatable = sorted(set(STYLES) - {"spatial", "keep_of_unknown_shape"})
    layers = [(STYLES[name], random.integers(3)) for name in random.choice(repeatable, 4)]

    def middle(x, training):
        for index, (noise, joint) in enumerate(layers):
            y = noise(x, training)
            x = [dense(y, 8, index), x + dense(y, 8, index), tf.nn.relu(y) - 0.1][joint]
        return x

    x = values(5, 8, seed=seed)

    tfgraft.convert(save_frozen(build(middle, True, functional=seed % 2)), "out.onnx", outputs="y")

    assert_close(run_onnx("out.onnx", x=x), run_graph(build(middle, False), x=x))


def test_gates_without_randomness_stay():
    def middle(x, training):
        with tf.name_scope("dropout"):
            return x / 0.5 * tf.floor(0.5 + tf.sigmoid(x))

    graph, x = build(middle, True), values(5, 8)

    assert tfgraft.convert(save_frozen(graph), "out.onnx").edits == []
    assert_close(run_onnx("out.onnx", x=x), run_graph(graph, x=x))


@pytest.mark.parametrize(
    "sample",
    [
        lambda x: x + tf.exp(dense(x, 8, 4)) * tf.random.normal(tf.shape(x)),
        lambda x: tf.cast(uniform(x) < tf.sigmoid(x), tf.float32),
        lambda x: tf.nn.softmax(x - tf.math.log(-tf.math.log(uniform(x)))),
        lambda x: loop(lambda h: h + tf.exp(dense(h, 8, 4)) * tf.random.normal(tf.shape(h)), x),
    ],
    ids=["vae", "bernoulli", "gumbel", "in a loop"],
)
def test_samples_stay_random_while_dropout_goes(sample):
    path = save_frozen(build(lambda x, _: sample(floor_dropout(x, 0.5)), True))

    result = tfgraft.convert(path, "out.onnx", outputs="y")

    assert [edit.kind for edit in result.edits] == ["dropout", "random"]
    assert result.verdict == "verified"
    assert sum(op.startswith("Random") for op in op_types("out.onnx")) == 1


def test_noise_with_a_fixed_seed_keeps_tensorflows_numbers():
    graph, x = build(lambda x, _: x @ tf.random.stateless_normal([8, 8], [3, 4]), True), values(5, 8)

    tfgraft.convert(save_frozen(graph), "out.onnx")

    assert_close(run_onnx("out.onnx", x=x), run_graph(graph, x=x))


@pytest.mark.parametrize("functional", [False, True])
@pytest.mark.parametrize("name", ["modern", "stateless_with_fixed_seed", "switch_that_defaults_to_training"])
def test_keep_dropout_draws_a_new_mask_on_each_run(name, functional):
    import onnxruntime

    with old_graph(functional) as graph:
        tf.identity(STYLES[name](v1.placeholder(tf.float32, [None, 8], "x"), True), "y")

    tfgraft.convert(save_frozen(graph), "out.onnx", outputs="y", keep_dropout=True)

    session = onnxruntime.InferenceSession("out.onnx")
    first, second = (session.run(None, {"x": np.ones((2000, 8), "f4")})[0] for _ in range(2))
    assert not np.array_equal(first, second)
    assert len(np.unique(first)) == 2
    assert first.mean() == pytest.approx(1, abs=0.05)


def flip(x, training):
    with tf.name_scope("augment"):
        coin = tf.round(tf.random.uniform([tf.shape(x)[0], 1]))
        return coin * tf.reverse(x, [1]) + (1 - coin) * x


def test_a_random_flip_is_never_averaged_and_the_flag_named_settles_it():
    path, x = save_frozen(build(flip, True)), values(5, 8)

    with pytest.raises(tfgraft.RequestError, match=r"(?s)--bypass augment.*--keep-random augment/"):
        tfgraft.convert(path, "out.onnx")
    tfgraft.convert(path, "out.onnx", bypass="augment")

    assert_close(run_onnx("out.onnx", x=x), run_graph(build(lambda x, _: x, False), x=x))


@pytest.mark.parametrize(
    "choice",
    [
        lambda x: tf.cond(tf.random.uniform([]) < 0.5, lambda: 1 - x, lambda: x),
        lambda x: tf.cast(tf.cast(9 * x, tf.int32) * tf.cast(uniform(x) > 0.1, tf.int32), tf.float32),
    ],
    ids=["random inversion", "word dropout"],
)
def test_choices_without_a_meaningful_average_are_refused(choice):
    with pytest.raises(tfgraft.RequestError, match="--keep-random"):
        tfgraft.convert(save_frozen(build(lambda x, _: choice(x), True)), "out.onnx", outputs="y")


def test_a_random_slope_is_not_taken_for_a_sample():
    def middle(x, training):
        return tf.where(x > 0, x, x * (tf.random.uniform(tf.shape(x), 0.1, 0.3) if training else 0.2))

    path, x = save_frozen(build(middle, True)), values(5, 8)

    with pytest.raises(tfgraft.RequestError, match=r"--set random_uniform/RandomUniform=0.5"):
        tfgraft.convert(path, "out.onnx")
    tfgraft.convert(path, "out.onnx", set={"random_uniform/RandomUniform": 0.5})

    assert_close(run_onnx("out.onnx", x=x), run_graph(build(middle, False), x=x))


@pytest.mark.parametrize("library", ["keras", "tf_keras"])
@pytest.mark.parametrize("cell", ["LSTM", "GRU"])
def test_recurrent_dropout_forced_on(library, cell):
    keras = __import__(library)
    layer, steps = (
        getattr(keras.layers, cell)(4, dropout=0.3, recurrent_dropout=0.4),
        keras.Input((5, 3), name="x"),
    )
    x = values(2, 5, 3)

    tfgraft.convert(keras.Model(steps, layer(steps, training=True)), "out.onnx")

    assert_close(run_onnx("out.onnx", x=x), np.asarray(layer(x, training=False)))


def test_unscaled_dropout_with_a_fed_rate_needs_that_rate():
    def middle(x, training):
        return x * tf.floor(v1.placeholder(tf.float32, [], "survival") + uniform(x)) if training else x * 0.75

    path, x = save_frozen(build(middle, True)), values(5, 8)

    with pytest.raises(tfgraft.RequestError, match="--set survival=VALUE"):
        tfgraft.convert(path, "out.onnx")
    tfgraft.convert(path, "out.onnx", set={"survival": 0.75})

    assert_close(run_onnx("out.onnx", x=x), run_graph(build(middle, False), x=x))


def test_set_overrides_a_switch():
    def middle(x, training):
        return tf.cond(v1.placeholder(tf.bool, [], "flag"), lambda: floor_dropout(x, 0.5) * 3, lambda: x)

    x = values(5, 8)

    tfgraft.convert(save_frozen(build(middle, True)), "out.onnx", outputs="y", set={"flag": True})

    assert_close(run_onnx("out.onnx", x=x), run_graph(build(lambda x, _: x * 3, False), x=x))


def test_a_flag_that_has_nothing_to_do_with_training_stays_an_input():
    def middle(x, training):
        return tf.cond(v1.placeholder(tf.bool, [], "negate"), lambda: -x, lambda: x)

    result = tfgraft.convert(save_frozen(build(middle, True)), "out.onnx", outputs="y")

    assert [port.name for port in result.inputs] == ["x", "negate"]


@pytest.mark.parametrize(
    ("name", "live", "keep", "control"),
    [
        ("modern", True, 0.6, "the constant"),
        ("rate_placeholder", None, None, "the input Placeholder_2"),
        ("default_that_trains", True, 0.5, "the optional input"),
        ("switch_that_defaults_to_training", True, 0.5, "the switch"),
        ("switch_that_picks_the_rate", None, 0.5, "the switch"),
    ],
)
def test_inspect_says_whether_dropout_is_live_and_what_controls_it(name, live, keep, control):
    [site] = tfgraft.inspect(save_frozen(build(STYLES[name], True)), outputs="y").dropout

    assert (site.live, site.keep_probability) == (live, keep)
    assert site.controlled_by.startswith(control)
