"""Batch norm, input pipelines, baked batch sizes, outputs and state."""

import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from tensorflow.python.training import moving_averages

import tfgraft
from answers import answers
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

MEAN, VARIANCE = values(4, seed=1), 0.5 + values(4, seed=2) ** 2


def fused(x, gamma, beta, mean, variance):
    y, batch_mean, batch_variance = v1.nn.fused_batch_norm(x, gamma, beta, epsilon=1e-3)
    mean.assign_sub((mean - batch_mean) * 0.1)
    variance.assign_sub((variance - batch_variance) * 0.1)
    return y


def fused_with_own_average(x, gamma, beta, mean, variance):
    y, *new = v1.nn.fused_batch_norm(x, gamma, beta, mean, variance, 1e-3, exponential_avg_factor=0.1)
    with tf.control_dependencies([mean.assign(new[0]), variance.assign(new[1])]):
        return tf.identity(y)


def unfused(x, gamma, beta, mean, variance):
    batch_mean, batch_variance = tf.nn.moments(x, [0, 1, 2])
    updates = [
        mean.assign(0.9 * mean + 0.1 * batch_mean),
        variance.assign(0.9 * variance + 0.1 * batch_variance),
    ]
    with tf.control_dependencies(updates):
        return tf.nn.batch_normalization(x, batch_mean, batch_variance, beta, gamma, 1e-3)


def unfused_without_waiting(x, gamma, beta, mean, variance):
    return tf.nn.batch_normalization(x, *tf.nn.moments(x, [0, 1, 2]), beta, gamma, 1e-3)


def by_hand(x, gamma, beta, mean, variance):
    batch_mean = tf.reduce_mean(x, [0, 1, 2], keepdims=True)
    batch_variance = tf.reduce_mean(tf.square(x - batch_mean), [0, 1, 2], keepdims=True)
    variance.assign_add(0.1 * (tf.reshape(batch_variance, [4]) - variance))
    mean.assign_add(0.1 * (tf.reshape(batch_mean, [4]) - mean))
    return gamma * (x - batch_mean) / tf.sqrt(batch_variance + 1e-3) + beta


def by_mean_of_squares(x, gamma, beta, mean, variance):
    batch_mean = tf.reduce_mean(x, [0, 1, 2])
    batch_variance = tf.reduce_mean(x * x, [0, 1, 2]) - tf.square(batch_mean)
    mean.assign_sub((mean - batch_mean) * 0.1)
    variance.assign_sub((variance - batch_variance) * 0.1)
    return (x - batch_mean) * tf.math.rsqrt(batch_variance + 1e-3) * gamma + beta


def by_sums(x, gamma, beta, mean, variance):
    count = tf.cast(tf.size(x) // 4, tf.float32)
    batch_mean = tf.reduce_sum(x, [0, 1, 2]) / count
    batch_variance = tf.reduce_sum((x - batch_mean) ** 2, [0, 1, 2]) / count
    mean.assign(0.5 * mean + 0.5 * batch_mean)
    variance.assign(0.5 * variance + 0.5 * batch_variance)
    return inference(x, gamma, beta, batch_mean, batch_variance)


def as_in_2016(x, gamma, beta, mean, variance):
    shift = tf.stop_gradient(mean)
    moments = tf.nn.normalize_moments(*tf.nn.sufficient_statistics(x, [0, 1, 2], shift))
    for stored, statistic in zip((mean, variance), moments, strict=True):
        moving_averages.assign_moving_average(stored, statistic, 0.9, zero_debias=stored is mean)
    return tf.nn.batch_normalization(x, *moments, beta, gamma, 1e-3)


def inference(x, gamma, beta, mean, variance):
    return tf.nn.batch_normalization(x, mean, variance, beta, gamma, 1e-3)


def with_norm(norm, resource=False, statistics=(MEAN, VARIANCE)):
    with old_graph() as graph:
        x = conv(v1.placeholder(tf.float32, [None, 5, 5, 3], "x"))
        stored = {"gamma": values(4, seed=3), "beta": values(4, seed=4)}
        stored |= dict(zip(("moving_mean", "moving_variance"), statistics, strict=True))
        with tf.name_scope("bn"):
            y = norm(x, *(variable(name, value, resource) for name, value in stored.items()))
        tf.nn.relu(y, "y")
    return graph


def freeze(graph, outputs=("y",)):
    with graph.as_default(), v1.Session(graph=graph) as session:
        session.run(v1.global_variables_initializer())
        frozen = v1.graph_util.convert_variables_to_constants(session, graph.as_graph_def(), list(outputs))
    tf.io.write_graph(frozen, ".", "frozen.pb", as_text=False)
    return "frozen.pb"


@pytest.mark.parametrize("resource", [False, True])
@pytest.mark.parametrize(
    "norm", [fused, fused_with_own_average, unfused, by_hand, by_mean_of_squares, by_sums, as_in_2016]
)
def test_training_batch_norm_gets_its_moving_statistics(norm, resource):
    x = values(3, 5, 5, 3)

    result = tfgraft.convert(save_checkpoint(with_norm(norm, resource)), "out.onnx", outputs="y")

    assert [edit.kind for edit in result.edits] == ["batch_norm"]
    assert_close(run_onnx("out.onnx", x=x), run_graph(with_norm(inference), x=x))


@pytest.mark.parametrize("norm", [fused, by_hand, unfused_without_waiting])
def test_frozen_training_batch_norm_needs_the_checkpoint(norm):
    graph, x = with_norm(norm), values(3, 5, 5, 3)
    frozen, prefix = freeze(graph), save_checkpoint(graph)

    with pytest.raises(tfgraft.ModelError, match=r"bn/.*--checkpoint"):
        tfgraft.convert(frozen, "out.onnx")
    tfgraft.convert(frozen, "out.onnx", checkpoint=prefix)
    tfgraft.convert(frozen, "as_stored.onnx", keep_batch_stats=True)

    assert_close(run_onnx("out.onnx", x=x), run_graph(with_norm(inference), x=x))
    assert_close(run_onnx("as_stored.onnx", x=x), run_graph(graph, x=x))


@pytest.mark.parametrize("shape", [(5, 5, 4), (4,)])
@pytest.mark.parametrize("library", ["keras", "tf_keras"])
def test_a_keras_batch_norm_traced_in_training_mode(library, shape):
    norm = __import__(library).layers.BatchNormalization()
    norm.build((None, *shape))
    norm.set_weights([values(4, seed=3), values(4, seed=4), MEAN, VARIANCE])
    call = tf.function(lambda x: norm(x, training=True), input_signature=[tf.TensorSpec([None, *shape])])
    x = values(3, *shape)

    tfgraft.convert(call, "out.onnx")

    assert_close(run_onnx("out.onnx", x=x), np.asarray(norm(x, training=False)))
    np.testing.assert_array_equal(norm.get_weights()[2], MEAN)


@pytest.mark.parametrize("shape", [(5, 5, 4), (4,)])
def test_a_training_argument_leaves_a_signature_and_its_idle_updates_are_no_state(shape):
    import tf_keras

    norm = tf_keras.layers.BatchNormalization()
    norm.build((None, *shape))
    norm.set_weights([values(4, seed=3), values(4, seed=4), MEAN, VARIANCE])
    specs = [tf.TensorSpec([None, *shape], name="x"), tf.TensorSpec([], tf.bool, "training")]
    tf.saved_model.save(norm, "saved", tf.function(norm, input_signature=specs).get_concrete_function())
    x = values(3, *shape)

    result = tfgraft.convert("saved", "out.onnx")

    assert [port.name for port in result.inputs] == ["x"]
    assert_close(run_onnx("out.onnx", x=x), norm(x).numpy())


def test_an_update_whose_rate_is_zero_at_inference_is_no_state():
    def norm(x, gamma, beta, mean, variance):
        flag = v1.placeholder(tf.bool, [])
        moments = tf.nn.moments(x, [0, 1, 2])
        rate = 1 - tf.cond(flag, lambda: 0.9, lambda: 1.0)
        updates = [
            stored.assign_sub((stored - new) * rate)
            for stored, new in zip((mean, variance), moments, strict=True)
        ]
        with tf.control_dependencies(updates):
            return inference(
                x, gamma, beta, *tf.cond(flag, lambda: moments, lambda: (mean + 0, variance + 0))
            )

    result = tfgraft.convert(save_checkpoint(with_norm(norm)), "out.onnx", outputs="y")

    assert [port.name for port in result.inputs] == ["x"]


OTHER_NORMS = {
    "mean only": (lambda x, mean: None, lambda x, mean, spread: x - mean),
    "absolute deviation": (lambda x, mean: tf.abs(x - mean), lambda x, mean, spread: (x - mean) / spread),
    "no scale or offset": (
        lambda x, mean: tf.square(x - mean),
        lambda x, mean, spread: (x - mean) / tf.sqrt(spread),
    ),
}


@pytest.mark.parametrize("kind", OTHER_NORMS)
def test_other_norms_over_the_batch(kind):
    deviation, normalise = OTHER_NORMS[kind]

    def in_training(x, gamma, beta, mean, spread):
        batch_mean = tf.reduce_mean(x, [0, 1, 2])
        mean.assign_sub(0.1 * (mean - batch_mean))
        if (deviations := deviation(x, batch_mean)) is None:
            return normalise(x, batch_mean, None)
        batch_spread = tf.reduce_mean(deviations, [0, 1, 2])
        spread.assign_sub(0.1 * (spread - batch_spread))
        return normalise(x, batch_mean, batch_spread)

    graph, x = with_norm(in_training), values(3, 5, 5, 3)

    tfgraft.convert(save_checkpoint(graph), "out.onnx", outputs="y")

    twin = with_norm(lambda x, gamma, beta, mean, spread: normalise(x, mean, spread))
    assert_close(run_onnx("out.onnx", x=x), run_graph(twin, x=x))
    with pytest.raises(tfgraft.ModelError, match="--checkpoint"):
        tfgraft.convert(freeze(graph), "out.onnx")


def test_standardising_the_input_over_time_is_no_batch_norm():
    with old_graph() as graph:
        x = v1.placeholder(tf.float32, [None, 8], "x")
        tf.identity(dense(tf.nn.batch_normalization(x, *tf.nn.moments(x, [0]), None, None, 1e-3)), "y")

    assert tfgraft.convert(save_frozen(graph), "out.onnx", data=values(9, 8)).edits == []


@pytest.mark.parametrize("is_folded", [False, True])
def test_indices_that_count_through_the_batch_follow_it(is_folded):
    def network(batch):
        with old_graph() as graph:
            steps = dense(tf.reshape(v1.placeholder(tf.float32, [batch, 4, 3], "x"), [-1, 3]))
            tf.gather(steps, (np.arange if is_folded else tf.range)(batch) * 4 + 3, name="y")
        return graph

    x = values(9, 4, 3)

    tfgraft.convert(save_frozen(network(6)), "out.onnx", inputs="x[n,4,3]")

    assert_close(run_onnx("out.onnx", x=x), run_graph(network(9), x=x))


def test_a_graph_that_mixes_its_rows_gets_no_other_batch_size():
    with old_graph() as graph:
        tf.matmul(values(6, 1), dense(v1.placeholder(tf.float32, [6, 8], "x"))[:1], name="y")

    with pytest.raises(tfgraft.ParityError):
        tfgraft.convert(save_frozen(graph), "out.onnx", inputs="x[n,8]")


def test_a_resize_fixed_for_another_input_size_is_refused_with_the_flag_that_fits():
    def network(size):
        with old_graph() as graph:
            v1.image.resize_nearest_neighbor(
                conv(v1.placeholder(tf.float32, [1, size, size, 3], "x")), [2 * size] * 2, name="y"
            )
        return graph

    path, x = save_frozen(network(4)), values(1, 6, 6, 3)

    with pytest.raises(tfgraft.RequestError, match=r"--set 'y/size=\[12, 12\]'"):
        tfgraft.convert(path, "out.onnx", inputs="x[1,6,6,3]")
    tfgraft.convert(path, "out.onnx", inputs="x[1,6,6,3]", set={"y/size": [12, 12]})

    assert_close(run_onnx("out.onnx", x=x), run_graph(network(6), x=x))


def test_statistics_that_were_never_updated_are_not_used():
    graph, x = with_norm(fused, statistics=(np.zeros(4, "f4"), np.ones(4, "f4"))), values(3, 5, 5, 3)

    result = tfgraft.convert(save_checkpoint(graph), "out.onnx", outputs="y")

    assert "never updated" in result.skipped[0].reason
    assert_close(run_onnx("out.onnx", x=x), run_graph(graph, x=x))


@pytest.mark.parametrize("axes", [[1, 2], [3]], ids=["instance", "layer"])
def test_norms_within_a_sample_are_left_alone(axes):
    def norm(x, gamma, beta, *_):
        return tf.nn.batch_normalization(x, *tf.nn.moments(x, axes, keepdims=True), beta, gamma, 1e-3)

    assert tfgraft.convert(freeze(with_norm(norm)), "out.onnx").edits == []


def test_monte_carlo_dropout_leaves_batch_norm_at_inference():
    def norm(x, gamma, beta, mean, variance):
        flag = v1.placeholder(tf.bool, [])
        in_training = lambda: v1.nn.fused_batch_norm(x, gamma, beta)[0]  # noqa: E731
        y = tf.cond(flag, in_training, lambda: inference(x, gamma, beta, mean, variance))
        return tf.cond(flag, lambda: floor_dropout(y, 0.5), lambda: y)

    x = values(3, 5, 5, 3)

    tfgraft.convert(freeze(with_norm(norm)), "out.onnx", keep_dropout=True)

    got, want = run_onnx("out.onnx", x=x), run_graph(with_norm(inference), x=x)
    assert 0.2 < np.mean(got[want > 0] == 0) < 0.8
    assert_close(got[got != 0], 2 * want[got != 0])


def from_queue():
    queue = tf.queue.FIFOQueue(64, [tf.float32, tf.int32], [[4, 4, 3], []])
    return queue.dequeue_many(16, "batch")


def from_iterator():
    data = tf.data.Dataset.from_tensor_slices((values(32, 4, 4, 3), np.zeros(32, "i4")))
    return v1.data.make_one_shot_iterator(data.batch(16, drop_remainder=True)).get_next("batch")


def from_placeholder():
    return v1.placeholder(tf.float32, [16, 4, 4, 3], "batch"), v1.placeholder(tf.int32, [16])


def baked_network(images, batch):
    """Holds its batch size in every kind of constant."""
    x = tf.nn.conv2d_transpose(conv(images), values(3, 3, 2, 4), [batch, 8, 8, 2], 2)
    steps = tf.reshape(tf.transpose(tf.reshape(x, [batch, 8, -1]), [1, 0, 2]), [8 * batch, 16])
    x = tf.reshape(dense(steps, 16), [8, batch, 16])[-1]
    x = tf.concat(
        [tf.slice(x, [0, 1], [batch, 5]), tf.zeros([batch, 2]), tf.tile(values(1, 3), [batch, 1])], 1
    )
    return tf.identity(x @ variable("w", values(10, 3)), "y")


@pytest.mark.parametrize("batch", [1, 3, "n"])
@pytest.mark.parametrize("pipeline", [from_queue, from_iterator, from_placeholder])
def test_a_training_batch_size_is_undone(pipeline, batch):
    with old_graph() as graph:
        images, labels = pipeline()
        loss = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, baked_network(images, 16))
        v1.summary.scalar("loss", tf.reduce_mean(loss))
        v1.train.AdamOptimizer().minimize(loss)
    rows = 5 if batch == "n" else batch
    with old_graph() as twin:
        baked_network(v1.placeholder(tf.float32, [rows, 4, 4, 3], "x"), rows)
    x = values(rows, 4, 4, 3)

    result = tfgraft.convert(
        save_checkpoint(graph), "out.onnx", inputs={"batch": [batch, 4, 4, 3]}, outputs="y"
    )

    assert result.outputs[0].shape[0] == batch or batch == "n"
    assert_close(run_onnx("out.onnx", batch=x), run_graph(twin, x=x))


@pytest.mark.parametrize("pipeline", [from_queue, from_iterator, from_placeholder])
def test_the_interface_of_a_training_graph_is_found(pipeline):
    with old_graph() as graph:
        images, labels = pipeline()
        logits = floor_dropout(tf.reshape(conv(images), [16, -1]), 0.5) @ variable("w", values(64, 3))
        tf.nn.softmax(logits, name="probabilities")
        loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))
        tf.reduce_mean(tf.cast(tf.equal(tf.argmax(logits, 1, tf.int32), labels), tf.float32), name="accuracy")
        v1.summary.histogram("logits", logits)
        v1.train.MomentumOptimizer(0.1, 0.9).minimize(loss)

    result = tfgraft.convert(save_checkpoint(graph), "out.onnx")

    assert [port.name for port in (*result.inputs, *result.outputs)] == ["batch", "probabilities"]


def test_a_larger_image_is_not_cut_into_rows():
    with old_graph() as graph:
        dense(tf.reshape(conv(v1.placeholder(tf.float32, [None, 4, 4, 3], "x")), [-1, 64]))

    with pytest.raises(tfgraft.RequestError, match="4 rows for a batch of 1"):
        tfgraft.convert(save_frozen(graph), "out.onnx", inputs="x[n,8,8,3]")


def test_example_parsing_is_cut_off():
    with old_graph(), v1.Session() as session:
        records = v1.placeholder(tf.string, [None])
        parsed = tf.io.parse_example(records, {"size": tf.io.FixedLenFeature([8], tf.float32)})
        v1.saved_model.simple_save(session, "model", {"examples": records}, {"y": dense(parsed["size"])})
    x = values(3, 8)

    [port] = tfgraft.convert("model", "out.onnx").inputs

    assert port.shape[1:] == (8,)
    assert "feature 'size'" in tfgraft.inspect("model").edits[0].before
    assert_close(run_onnx("out.onnx", {port.name: x}), dense(x).numpy())


def test_averaged_weights_are_asked_about():
    with old_graph() as graph, v1.Session() as session:
        weights = variable("w", values(8, 3))
        tf.matmul(v1.placeholder(tf.float32, [None, 8], "x"), weights, name="y")
        v1.train.ExponentialMovingAverage(0.9).apply([weights])
        session.run(v1.global_variables_initializer())
        session.run(weights.assign(values(8, 3, seed=1)))
        prefix = v1.train.Saver().save(session, "./model.ckpt")
    x = values(2, 8)

    averaged, last = answers(prefix)

    assert_close(run_onnx(last, x=x), x @ values(8, 3, seed=1))
    assert_close(run_onnx(averaged, x=x), run_graph(graph, x=x))
    assert {tfgraft.verify(prefix, file).verdict for file in (averaged, last)} == {"verified"}


@pytest.mark.parametrize("functional", [False, True])
def test_the_updates_of_a_norm_are_not_taken_for_outputs(functional):
    import tf_keras

    with old_graph(functional) as graph:
        x, target = (v1.placeholder(tf.float32, [None, 4], name) for name in ("x", "target"))
        hidden = tf_keras.layers.BatchNormalization()(
            x @ variable("a", values(4, 5)), training=v1.placeholder(tf.bool, [])
        )
        logits = hidden @ variable("b", values(5, 4))
        tf.nn.softmax(logits, name="y")
        v1.train.AdamOptimizer().minimize(
            tf.reduce_mean(tf.nn.softmax_cross_entropy_with_logits(target, logits))
        )

    assert [port.name for port in tfgraft.convert(save_checkpoint(graph), "out.onnx").outputs] == ["y"]


def test_fake_quant_uses_its_stored_range():
    def network(training):
        with old_graph() as graph:
            x = dense(v1.placeholder(tf.float32, [None, 8], "x"))
            low, high = variable("low", -0.8), variable("high", 0.7)
            if training:
                low = low.assign_sub(0.1 * (low - tf.reduce_min(x)))
                high = high.assign_sub(0.1 * (high - tf.reduce_max(x)))
            x = tf.quantization.fake_quant_with_min_max_vars(x, low, high, 4)
            tf.identity(floor_dropout(x, 0.5) if training else x, "y")
        return graph

    x, prefix = values(9, 8), save_checkpoint(network(True))

    tfgraft.convert(prefix, "out.onnx", outputs="y")

    assert_close(run_onnx("out.onnx", x=x), run_graph(network(False), x=x))
    assert (
        "1 activation tensors are rounded to 4 bits" in tfgraft.inspect(prefix, outputs="y").quantisation[0]
    )


def test_weights_stored_as_bytes_keep_their_values_and_are_explained():
    def network(training):
        with old_graph() as graph:
            stored = tf.constant(np.arange(24).reshape(8, 3) * 10, tf.quint8)
            weights = tf.quantization.dequantize(stored, -1.0, 1.5, "MIN_FIRST")
            x = v1.placeholder(tf.float32, [None, 8], "x")
            tf.matmul(floor_dropout(x, 0.5) if training else x, weights, name="y")
        return graph

    x, path = values(4, 8), save_frozen(network(True))

    tfgraft.convert(path, "out.onnx")

    assert_close(run_onnx("out.onnx", x=x), run_graph(network(False), x=x))
    assert "3 extra nodes" in tfgraft.inspect(path).quantisation[0]


@pytest.mark.parametrize("library", ["keras", "tf_keras"])
def test_a_stateful_model_exposes_its_state(library):
    keras = __import__(library)
    model = keras.Sequential(
        [keras.Input(batch_shape=(2, 3, 4), name="x"), keras.layers.LSTM(5, stateful=True)]
    )

    result = tfgraft.convert(model, "out.onnx")

    session, names = onnxruntime.InferenceSession("out.onnx"), [port.name for port in result.inputs[1:]]
    assert [port.name for port in result.outputs[1:]] == [f"{name}_next" for name in names]
    state = [np.zeros((2, 5), "f4")] * 2
    for call in range(3):
        x = values(2, 3, 4, seed=call)
        y, *state = session.run(None, {"x": x, **dict(zip(names, state, strict=True))})
        assert_close(y, np.asarray(model(x)))


def test_a_power_iteration_is_no_state():
    with old_graph() as graph:
        weights, u = variable("w", values(8, 4)), variable("u", values(1, 4))
        v = tf.nn.l2_normalize(u @ tf.transpose(weights))
        with tf.control_dependencies([u.assign(tf.nn.l2_normalize(v @ weights))]):
            tf.matmul(v1.placeholder(tf.float32, [None, 8], "x"), weights / tf.norm(v @ weights), name="y")
    x = values(2, 8)

    tfgraft.convert(save_checkpoint(graph), "out.onnx", outputs="y")

    assert_close(run_onnx("out.onnx", x=x), run_graph(graph, x=x))


def test_a_variable_that_a_tensorflow_1_graph_carries_over_is_state():
    with old_graph() as graph:
        total = variable("total", np.full((1, 6), 0.5, "f4"))
        y = tf.tanh(dense(v1.placeholder(tf.float32, [1, 8], "x")) + total)
        with tf.control_dependencies([total.assign(y)]):
            tf.identity(y, "y")

    result = tfgraft.convert(save_checkpoint(graph), "out.onnx", outputs="y")

    assert [port.name for port in result.outputs] == ["y", "total_next"]
    assert "it starts at 0.5" in result.edits[-1].after


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("grid", [{}, {"align_corners": True}, {"half_pixel_centers": True}])
@pytest.mark.parametrize("stored", ["nearest", "cubic"])
def test_a_swapped_resize_equals_tensorflows_own(stored, grid, mode):
    ops = {"nearest": "ResizeNearestNeighbor", "linear": "ResizeBilinear", "cubic": "ResizeBicubic"}
    x = values(1, 5, 7, 2)
    with old_graph() as graph:
        getattr(tf.raw_ops, ops[stored])(
            images=v1.placeholder(tf.float32, x.shape, "x"), size=[8, 13], **grid
        )
    want = getattr(tf.raw_ops, ops[mode])(images=x, size=[8, 13], **grid).numpy()

    result = tfgraft.convert(save_frozen(graph), "out.onnx", resize=mode.upper())

    assert len(result.edits) == (mode != stored)
    # TensorFlow reads its bicubic weights from a table.
    np.testing.assert_allclose(
        run_onnx("out.onnx", x=x), want, atol=3e-3 * np.abs(want).max() if mode == "cubic" else 1e-5
    )


def test_a_glob_picks_resize_sites_and_must_match_one():
    def network(second):
        with old_graph() as graph:
            x = v1.image.resize_nearest_neighbor(
                v1.placeholder(tf.float32, [1, 4, 4, 2], "x"), [6, 6], name="a/up"
            )
            second(x, [9, 9], name="y")
        return graph

    path, x = save_frozen(network(v1.image.resize_nearest_neighbor)), values(1, 4, 4, 2)

    tfgraft.convert(path, "out.onnx", resize="y*=bilinear")

    assert_close(run_onnx("out.onnx", x=x), run_graph(network(v1.image.resize_bilinear), x=x))
    with pytest.raises(tfgraft.RequestError, match="sites are: a/up, y"):
        tfgraft.convert(path, "out.onnx", resize="decoder*=linear")


@pytest.mark.parametrize("size", [(5, 6), (None, None)])
def test_upsampling_written_as_repeats_can_be_swapped(size):
    import keras

    def model(interpolation):
        return keras.Sequential(
            [
                keras.Input((*size, 2), name="x"),
                keras.layers.UpSampling2D((2, 3), interpolation=interpolation),
            ]
        )

    x = values(2, 5, 6, 2)

    tfgraft.convert(model("nearest"), "out.onnx", resize="linear")

    assert "Resize" in op_types("out.onnx")
    assert_close(run_onnx("out.onnx", x=x), np.asarray(model("bilinear")(x)))
