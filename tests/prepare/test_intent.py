"""Which model the user means: what is training, what is the author's word, and what must be asked."""

import numpy as np
import onnx
import onnxruntime
import pytest
import tensorflow as tf

import tfgraft
from answers import answers
from old_graphs import (
    assert_close,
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
from onnx_text import model_of
from tfgraft.graph.switch_names import value_at_inference

X = values(5, 8)


def normal(x, deviation=1.0):
    return tf.random.normal(tf.shape(x), stddev=deviation)


def build(body, functional=False):
    with old_graph(functional) as graph:
        tf.identity(body(v1.placeholder(tf.float32, [None, 8], "x")), "y")
    return graph


def trained(middle):
    """A classifier's training graph, with `middle` between its layers."""
    with old_graph() as graph:
        logits = tf.matmul(
            middle(dense(v1.placeholder(tf.float32, [None, 8], "x"), 8)), variable("w", values(8, 3))
        )
        tf.nn.softmax(logits, name="y")
        loss = tf.nn.sparse_softmax_cross_entropy_with_logits(
            v1.placeholder(tf.int32, [None], "labels"), logits
        )
        v1.train.GradientDescentOptimizer(0.1).minimize(tf.reduce_mean(loss))
    return graph


def input_names(path):
    return [port.name for port in onnx.load(path).graph.input]


def is_random(path):
    return any(op.startswith("Random") for op in op_types(path))


@pytest.mark.parametrize(
    ("name", "is_bool", "value"),
    [
        *(
            (name, True, False)
            for name in ("is_training", "net/phase_train", "isTrain", "keras_learning_phase_1")
        ),
        *((name, True, True) for name in ("is_test", "not_training", "inference_mode")),
        *(
            (name, True, None)
            for name in ("normalise", "Placeholder_1", "train/flag", "train_or_test", "valid_rows")
        ),
        *((name, False, None) for name in ("train_step", "dropout", "learning_rate")),
        ("training", False, False),
    ],
)
def test_what_a_name_says(name, is_bool, value):
    assert value_at_inference(name, is_bool) is value


def flag(name="is_training"):
    return v1.placeholder(tf.bool, [], name)


def blended(x, other):
    share = v1.placeholder(tf.float32, [], "share")
    return share * other + (1 - share) * x


def mirrored(x):
    return tf.reduce_mean(tf.stack([dense(x), dense(x[:, ::-1])]), 0)


SWITCHED = {
    "true by default": (
        lambda x: tf.cond(
            v1.placeholder_with_default(True, [], "is_training"), lambda: x, lambda: tf.nn.softmax(x)
        ),
        tf.nn.softmax,
    ),
    "a mean at inference": (lambda x: tf.cond(flag(), lambda: dense(x), lambda: mirrored(x)), mirrored),
    "named for testing": (lambda x: tf.cond(flag("is_test"), lambda: -x, lambda: x), lambda x: -x),
    "blended dropout": (lambda x: dense(blended(x, floor_dropout(x, 0.5))), dense),
    "blended batch norm": (
        lambda x: (h := dense(x)) + tf.math.rsqrt(blended(np.ones(6, "f4"), tf.nn.moments(h, [0])[1]) + 3),
        lambda x: dense(x) + 0.5,
    ),
    "noise under a nameless flag": (
        lambda x: dense(tf.cond(flag(None), lambda: x + normal(x), lambda: x)),
        dense,
    ),
}


@pytest.mark.parametrize("functional", [False, True])
@pytest.mark.parametrize("name", SWITCHED)
def test_a_switch_goes_to_inference(name, functional):
    training, inference = SWITCHED[name]

    tfgraft.convert(save_frozen(build(training, functional)), "out.onnx", outputs="y")

    assert input_names("out.onnx") == ["x"]
    assert not is_random("out.onnx")
    assert_close(run_onnx("out.onnx", x=X), run_graph(build(inference), x=X))


def test_a_name_and_an_effect_that_disagree_are_a_question():
    graph = build(lambda x: tf.cond(flag(), lambda: 2 * x, lambda: floor_dropout(x, 0.5)))

    by_effect, by_name = answers(save_frozen(graph), "--output", "y")

    assert_close(run_onnx(by_effect, x=X), 2 * X)
    assert_close(run_onnx(by_name, x=X), X)


def test_a_flag_with_another_name_that_only_adds_randomness_is_a_question():
    graph = build(
        lambda x: tf.cond(flag("stochastic"), lambda: dense(x) + normal(dense(x)), lambda: dense(x))
    )

    greedy, kept = answers(save_frozen(graph), "--output", "y")

    assert_close(run_onnx(greedy, x=X), run_graph(graph, x=X, stochastic=False))
    assert set(input_names(kept)) == {"x", "stochastic"}


@pytest.mark.parametrize("is_declared", [False, True])
def test_real_scalar_inputs_stay(is_declared):
    def model(x, temperature, normalise):
        x = tf.cond(normalise, lambda: x - tf.reduce_mean(x, 0), lambda: x)
        sample, best = lambda: tf.random.categorical(x / temperature, 1)[:, 0], lambda: tf.argmax(x, 1)
        return tf.cond(temperature > 0, sample, best)

    specs = [tf.TensorSpec([None, 8], name="x"), tf.TensorSpec([], name="temperature")]
    specs.append(tf.TensorSpec([], tf.bool, "normalise"))
    with old_graph() as graph:
        tf.identity(model(*(v1.placeholder(x.dtype, x.shape, x.name) for x in specs)), "y")

    if is_declared:
        tfgraft.convert(tf.function(model, input_signature=specs, autograph=False), "out.onnx")
    else:
        tfgraft.convert(save_frozen(graph), "out.onnx", outputs="y")

    got = run_onnx("out.onnx", x=X, temperature=np.zeros((), "f4"), normalise=np.array(True))
    np.testing.assert_array_equal(got, run_graph(graph, x=X, temperature=0, normalise=True))


def test_data_of_unknown_shape_is_no_switch_whatever_its_name():
    with old_graph() as graph:
        x = v1.placeholder(tf.float32, None, "test_input")
        tf.matmul(tf.where(x > 0, x, 0.1 * x), values(8, 3), name="y")

    with pytest.raises(tfgraft.RequestError, match="no shape for its input test_input"):
        tfgraft.convert(save_frozen(graph), "out.onnx")


def test_an_optional_state_stays_an_input_where_the_model_returns_it():
    def step(x):
        state = v1.placeholder_with_default(tf.zeros([tf.shape(x)[0], 6]), [None, 6], "state")
        return dense(tf.identity(dense(tf.concat([x, state], 1)), "next"), 3)

    stepwise, afresh = answers(save_frozen(build(step)))

    assert (input_names(stepwise), input_names(afresh)) == (["x", "state"], ["x"])


def gated(x, noise):
    return x * tf.nn.softmax(dense(x, 8, 1) + tf.nn.softplus(dense(x, 8, 2)) * noise)


NOISY = {
    "a fixed size": (lambda x: x + normal(x, 0.1), lambda x: x),
    "a size for each feature": (lambda x: x + normal(x) * values(8), lambda x: x),
    "a share of the signal": (lambda x: x + 0.1 * tf.math.reduce_std(x, 1, True) * normal(x), lambda x: x),
    "a share of each element": (lambda x: x + 0.1 * tf.abs(x) * normal(x), lambda x: x),
    "truncated": (lambda x: x + tf.random.truncated_normal(tf.shape(x), stddev=0.1), lambda x: x),
    "a gain in decibels": (
        lambda x: x * tf.exp(tf.random.uniform([tf.shape(x)[0], 1], -0.5, 0.5)),
        lambda x: x,
    ),
    "noisy gating": (lambda x: gated(x, normal(x)), lambda x: gated(x, 0)),
}


@pytest.mark.parametrize("name", sorted(NOISY.keys() - {"truncated"}))
def test_noise_in_a_training_graph_goes(name):
    noisy, plain = NOISY[name]

    result = tfgraft.convert(save_checkpoint(trained(noisy)), "out.onnx")

    assert "optimiser" in result.edits[0].after
    assert not is_random("out.onnx")
    assert_close(run_onnx("out.onnx", x=X), run_graph(trained(plain), x=X))


@pytest.mark.parametrize("name", NOISY)
def test_noise_with_no_evidence_is_a_question(name):
    noisy, plain = (build(lambda x, middle=middle: dense(middle(dense(x, 8)))) for middle in NOISY[name])

    off, *_, kept = answers(save_frozen(noisy), "--output", "y")

    assert_close(run_onnx(off, x=X), run_graph(plain, x=X))
    assert (is_random(off), is_random(kept)) == (False, True)


def network(x):
    return dense(dense(x, 16), 8, 1)


def langevin(x):
    return tf.while_loop(lambda i, x: i < 4, lambda i, x: (i + 1, x - network(x) + normal(x, 0.3)), (0, x))[1]


@pytest.mark.parametrize(
    "model",
    [
        lambda x: network(x + normal(x)),
        lambda x: 1.01 * (x - 0.1 * network(x)) + normal(x, 0.14),
        langevin,
        lambda x: tf.random.normal(tf.shape(x), network(x), 0.5),
    ],
    ids=["z added to a condition", "a diffusion step", "a sampler's loop", "a policy"],
)
def test_noise_behind_a_declared_interface_stays(model):
    function = tf.function(model, input_signature=[tf.TensorSpec([None, 8], name="x")], autograph=False)

    tfgraft.convert(function, "out.onnx")

    rows = np.tile(X[:1], (2000, 1))
    np.testing.assert_allclose(run_onnx("out.onnx", x=rows).std(0), np.std(function(rows), 0), rtol=0.2)


def test_a_policy_keeps_its_noise_beside_an_optimiser():
    with old_graph() as graph:
        mean = tf.matmul(dense(v1.placeholder(tf.float32, [None, 8], "x")), variable("w", values(6, 2)))
        tf.tanh(mean + normal(mean, 0.3), "y")
        v1.train.AdamOptimizer().minimize(tf.reduce_mean((mean - v1.placeholder(tf.float32, [None, 2])) ** 2))

    tfgraft.convert(save_checkpoint(graph), "out.onnx", outputs="y")

    assert is_random("out.onnx")


def test_a_generator_object_draws_new_numbers():
    generator = tf.random.Generator.from_seed(1)
    spec = tf.TensorSpec([None, 8], name="x")
    model = tf.function(
        lambda x: dense(tf.concat([x, generator.normal(tf.shape(x))], 1)), input_signature=[spec]
    )

    tfgraft.convert(model, "out.onnx")

    session = onnxruntime.InferenceSession("out.onnx")
    assert not np.array_equal(session.run(None, {"x": X}), session.run(None, {"x": X}))


@pytest.mark.parametrize("mask", [lambda u: u > 0.3, lambda u: u < 0.7])
def test_an_unscaled_mask_on_the_input_is_a_question(mask):
    graph = build(lambda x: dense(x * tf.cast(mask(tf.random.uniform(tf.shape(x))), tf.float32)))

    whole, kept = answers(save_frozen(graph))

    assert_close(run_onnx(whole, x=X), run_graph(build(dense), x=X))
    assert is_random(kept)


def test_teacher_forcing_is_never_averaged():
    def model(x):
        target, coin = v1.placeholder(tf.float32, [None, 8], "target"), tf.random.uniform([tf.shape(x)[0]])
        return dense(v1.where(coin < 0.75, dense(target, 8, 1), dense(dense(x, 8), 8, 1)))

    own, *_ = answers(save_frozen(build(model)))

    assert_close(run_onnx(own, x=X), run_graph(build(lambda x: dense(dense(dense(x, 8), 8, 1))), x=X))


def test_one_choice_settles_two_questions():
    with old_graph(), v1.Session() as session:
        x, weights = v1.placeholder(tf.float32, [None, 8], "x"), variable("w", values(8, 3))
        tf.matmul(x + normal(x, 0.1), weights, name="y")
        v1.train.ExponentialMovingAverage(0.9).apply([weights])
        session.run(v1.global_variables_initializer())
        session.run(weights.assign(values(8, 3, seed=1)))
        prefix = v1.train.Saver().save(session, "./model.ckpt")

    averaged, last, *random = answers(prefix)

    assert_close(run_onnx(averaged, x=X), X @ values(8, 3))
    assert_close(run_onnx(last, x=X), X @ values(8, 3, seed=1))
    assert list(map(is_random, random)) == [True, True]


@pytest.mark.parametrize("layer", ["Zoom", "Translation", "Rotation", "Contrast", "Flip"])
def test_augmentation_in_a_saved_model_goes(layer):
    import keras

    arguments = {"Flip": (), "Translation": (0.2, 0.2)}.get(layer, (0.2,))
    layers = [
        keras.Input((8, 8, 3), name="x"),
        getattr(keras.layers, f"Random{layer}")(*arguments),
        keras.layers.Conv2D(2, 3),
    ]
    model, x = keras.Sequential(layers), np.abs(values(2, 8, 8, 3))
    model.export("saved")

    tfgraft.convert("saved", "out.onnx")

    assert_close(run_onnx("out.onnx", x=x), model.predict(x, verbose=0))


@pytest.mark.parametrize("library", ["keras", "tf_keras"])
@pytest.mark.parametrize("is_forced", [False, True])
def test_a_keras_batch_norm_uses_the_batch_where_the_author_or_the_user_says_so(library, is_forced):
    keras = __import__(library)
    norm, x = keras.layers.BatchNormalization(), keras.Input((8,), name="x")
    model = keras.Model(x, norm(x, training=True) if is_forced else norm(x))
    norm.set_weights([values(8), values(8, seed=1), values(8, seed=2), 1 + values(8) ** 2])

    tfgraft.convert(model, "out.onnx", keep_batch_stats=not is_forced)

    np.testing.assert_array_equal(norm.get_weights()[2], values(8, seed=2))
    assert_close(
        run_onnx("out.onnx", x=X),
        model.predict(X, verbose=0) if is_forced else np.asarray(norm(X, training=True)),
    )


def test_a_folded_batch_norm_loses_its_bessel_factor(monkeypatch):
    stored = 1 + values(8) ** 2

    def model(x):
        ones, image = np.ones(8, "f4"), tf.reshape(x, [-1, 1, 1, 8])
        _, *moments = v1.nn.fused_batch_norm(image, ones, 0 * ones)
        for name, value, moment in zip(("mean", "variance"), (values(8), stored), moments, strict=True):
            (average := variable(name, value)).assign_sub(0.1 * (average - moment))
        count = tf.cast(tf.shape(x)[0], tf.float32)
        return (x - moments[0]) * tf.math.rsqrt(moments[1] * ((count - 1) / count) + 1e-3)

    tfgraft.convert(save_checkpoint(build(model)), "out.onnx", outputs="y")

    assert_close(run_onnx("out.onnx", x=X[:1]), (X[:1] - values(8)) / np.sqrt(stored + 1e-3))
    monkeypatch.setattr("tfgraft.prepare.batch_norm._drop_batch_factors", lambda *_: ())
    with pytest.raises(tfgraft.ParityError, match="size of the batch"):
        tfgraft.convert("logs", "out.onnx", outputs="y")


def test_a_step_counter_is_no_state():
    def rounded(x):
        return tf.quantization.fake_quant_with_min_max_args(x, -1, 1, 4)

    def model(x):
        return tf.cond(variable("step", 7).assign_add(1) >= 3, lambda: rounded(x), lambda: x)

    tfgraft.convert(save_checkpoint(build(model)), "out.onnx", outputs="y")

    assert_close(run_onnx("out.onnx", x=X), run_graph(build(rounded), x=X))


def test_the_inference_tower_gives_the_outputs():
    with old_graph() as graph:
        x, weights = v1.placeholder(tf.float32, [None, 8], "x"), variable("w", values(8, 3))
        tf.nn.softmax(tf.matmul(x, weights), name="y")
        logits, labels = tf.matmul(floor_dropout(x, 0.5), weights), v1.placeholder(tf.int32, [None])
        loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))
        v1.train.GradientDescentOptimizer(0.1).minimize(loss)

    assert [port.name for port in tfgraft.convert(save_checkpoint(graph), "out.onnx").outputs] == ["y"]


def test_an_onnx_batch_norm_that_never_trained_keeps_using_the_batch():
    ones, body = np.ones(8, "f4"), "y, m, v = BatchNormalization<training_mode=1>(x, one, zero, zero, one)"
    onnx.save(model_of("float[n,8] x", body, one=ones, zero=0 * ones), "source.onnx")

    tfgraft.convert("source.onnx", "out.onnx")

    assert_close(run_onnx("out.onnx", x=X), run_onnx("source.onnx", x=X))


def test_the_switch_of_an_onnx_dropout_leaves_with_it():
    body = "h = Dropout(x, rate, training)\n y = Relu(h)"
    onnx.save(model_of("float[n,8] x, bool training", body, rate=np.float32(0.5)), "source.onnx")

    tfgraft.convert("source.onnx", "out.onnx")

    assert_close(run_onnx("out.onnx", x=X), np.maximum(X, 0))


def test_noise_that_picks_elements_is_no_sample():
    def cropped(x):
        return dense(tf.gather(x, tf.random.uniform([], 0, 3, tf.int32) + tf.range(6), axis=1))

    first, _ = answers(save_frozen(build(cropped)))

    assert_close(run_onnx(first, x=X), run_graph(build(lambda x: dense(x[:, :6])), x=X))


def test_the_likeliest_choice_is_not_hidden_by_what_is_in_its_way():
    with old_graph(), v1.Session() as session:
        weights = variable("w", values(8, 3))
        tf.matmul(v1.placeholder(tf.float32, [2**20, 2**20, 8], "x"), weights, name="y")
        v1.train.ExponentialMovingAverage(0.9).apply([weights])
        session.run(v1.global_variables_initializer())
        session.run(weights.assign(values(8, 3, seed=1)))
        prefix = v1.train.Saver().save(session, "./model.ckpt")

    with pytest.raises(tfgraft.RequestError, match=r"--averaged-weights .* but then: Input x"):
        tfgraft.convert(prefix, "out.onnx")


def layer(x, weights, name=None):
    return tf.tanh(tf.matmul(x, weights), name)


def minimise(loss, *variables):
    v1.train.AdamOptimizer().minimize(tf.reduce_mean(loss), var_list=list(variables))


def test_no_cut_is_advised_that_leaves_a_useless_model():
    def shuffled(x):
        return tf.transpose(x, tf.raw_ops.ListDiff(x=[1, 0, 2], y=tf.shape(x)[:1] * 0 + 2).out)

    graph = build(lambda x: dense(tf.reshape(shuffled(tf.tanh(h := shuffled(x))) + h, [-1, 8])))

    with pytest.raises(tfgraft.UnsupportedError) as caught:
        tfgraft.convert(save_frozen(graph), "out.onnx", outputs="y")

    assert "add:" not in str(caught.value)


@pytest.mark.parametrize("functional", [False, True])
@pytest.mark.parametrize("is_variational", [False, True])
def test_dropout_in_a_trained_loop_goes_and_its_fed_state_comes_back(functional, is_variational):
    def model(training):
        with old_graph(functional) as graph:
            x, state = (v1.placeholder(tf.float32, [None, 8], name) for name in ("x", "state"))
            weights, mask = variable("w", values(8, 8)), floor_dropout(tf.ones_like(x), 0.5)

            def step(index, h):
                kept = h if not training else h * mask if is_variational else floor_dropout(h, 0.5)
                return index + 1, tf.ensure_shape(layer(kept + x, weights), [None, 8]), kept

            _, _, last = tf.while_loop(lambda i, *_: i < 3, lambda i, h, _: step(i, h), (0, state, x * 0))
            y = tf.nn.softmax(tf.matmul(last, head := variable("head", values(8, 3))), name="y")
            minimise((tf.math.log(y + 1) - v1.placeholder(tf.float32, [None, 3])) ** 2, weights, head)
        return graph

    result = tfgraft.convert(save_checkpoint(model(True)), "out.onnx")

    assert len(result.outputs) == 2
    assert_close(run_onnx("out.onnx", x=X, state=-X), run_graph(model(False), x=X, state=-X))


def test_a_sampled_class_can_be_the_output():
    model = tf.function(
        lambda x: tf.random.categorical(dense(x), 1), input_signature=[tf.TensorSpec([None, 8])]
    )

    assert tfgraft.convert(model, "out.onnx").verdict == "verified"


def test_an_update_that_runs_on_both_sides_of_a_switch_is_no_state():
    def model(x):
        mean, stored = tf.reduce_mean(x := dense(x, 8), 0), variable("mean", values(8), resource=True)
        with tf.control_dependencies([stored.assign_sub(0.1 * (stored - mean))]):
            return x - tf.cond(flag(), lambda: mean, lambda: stored + 0)

    tfgraft.convert(save_checkpoint(build(model, functional=True)), "out.onnx", outputs="y")

    assert_close(run_onnx("out.onnx", x=X), run_graph(build(lambda x: dense(x, 8) - values(8)), x=X))


def test_a_switch_that_feeds_labels_back_goes_to_the_other_side():
    with old_graph() as graph:
        x, target = (v1.placeholder(tf.float32, [None, 8], name) for name in ("x", "target"))
        first = layer(x, weights := variable("w", values(8, 8)))
        y = layer(tf.cond(flag("feed_previous"), lambda: first, lambda: target), weights, "y")
        minimise((y - target) ** 2, weights)

    tfgraft.convert(save_checkpoint(graph), "out.onnx", outputs="y")

    assert_close(run_onnx("out.onnx", x=X), run_graph(graph, x=X, target=X, feed_previous=True))


def test_noise_that_the_loss_predicts_is_for_the_user_to_give():
    with old_graph() as graph:
        x, weights = v1.placeholder(tf.float32, [None, 8], "x"), variable("w", values(8, 8))
        y = layer(tf.add(0.9 * x, 0.4 * (noise := normal(x)), "noisy"), weights, "y")
        minimise((y - noise) ** 2, weights)

    first, *_ = answers(save_checkpoint(graph), "--output", "y")

    assert_close(run_onnx(first, noisy=X), run_graph(graph, noisy=X))


@pytest.mark.parametrize(
    "augment",
    [
        lambda x: x * tf.random.uniform([], 0.5, 1.2),
        lambda x: x + tf.random.uniform(tf.shape(x)),
        lambda x: tf.where(tf.random.uniform(tf.shape(x)) < v1.placeholder(tf.float32, [], "keep"), x, 0.0),
    ],
    ids=["a lopsided gain", "a one-sided shift", "a mask with a fed rate"],
)
def test_the_first_choice_leaves_the_data_as_it_is(augment):
    first, *_ = answers(save_frozen(build(lambda x: dense(augment(x)))))

    assert_close(run_onnx(first, x=X), run_graph(build(dense), x=X))


def test_a_transposed_convolution_after_dropout_is_part_of_the_model():
    with old_graph() as graph:
        x, a, b = (
            v1.placeholder(tf.float32, [2, 4, 4, 3], "x"),
            *(variable(n, values(2, 2, 3, 3)) for n in "ab"),
        )
        hidden = floor_dropout(tf.nn.conv2d(x, a, 1, "SAME"), v1.placeholder(tf.float32, None, "keep"))
        y = tf.nn.conv2d_transpose(hidden, b, [2, 8, 8, 3], 2, name="y")
        minimise((y - v1.placeholder(tf.float32, [2, 8, 8, 3])) ** 2, a, b)

    assert [port.name for port in tfgraft.convert(save_checkpoint(graph), "out.onnx").outputs] == ["y"]
