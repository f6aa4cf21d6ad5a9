"""Which tensors of a training graph are the outputs. In each model, `x` is the input and `y` the prediction."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import tensorflow as tf

import tfgraft
from answers import answers
from old_graphs import (
    assert_close,
    old_graph,
    op_types,
    run_graph,
    run_onnx,
    save_checkpoint,
    v1,
    values,
    variable,
)

X = values(5, 8)
PLAIN = []


def plain(model):
    """The model needs no flag, and has no other input or output."""
    PLAIN.append(model)
    return model


def fed(*shape, dtype=tf.float32, name=None):
    return v1.placeholder(dtype, [None, *shape], name)


def weights(*shape, resource=False):
    count = len(v1.global_variables())
    return variable(f"w{count}", values(*shape, seed=count) / 2, resource)


def layer(x, kernel, name=None):
    return tf.tanh(tf.matmul(x, kernel), name)


def scores(x, name=None):
    return tf.add(layer(x, weights(8, 6)) @ weights(6, 3), weights(3), name)


def minimise(loss, *variables):
    return v1.train.AdamOptimizer().minimize(tf.reduce_mean(loss), var_list=list(variables) or None)


def entropy(logits):
    return tf.nn.softmax_cross_entropy_with_logits(fed(3), logits)


@plain
def classifier(x):
    minimise(entropy(logits := scores(x, "y")))
    v1.summary.histogram("logits", logits)
    tf.reduce_mean(tf.cast(tf.equal(tf.argmax(logits, 1), fed(dtype=tf.int64)), tf.float32), name="accuracy")


@plain
def softmax_for_a_metric(x):
    minimise(entropy(logits := scores(x)))
    tf.equal(tf.argmax(tf.nn.softmax(logits, name="y"), 1), fed(dtype=tf.int64))


@plain
def siamese(x, name=None):
    kernel = weights(8, 3)
    apart = tf.reduce_sum((layer(x, kernel, "y") - layer(fed(8, name="other"), kernel)) ** 2, 1, name=name)
    minimise(fed() * apart)
    return apart


@plain
def guarded_logarithm(x):
    y = tf.nn.softmax(scores(x), name="y")
    minimise(-fed(3) * tf.math.log(tf.clip_by_value(y / tf.reduce_sum(y, 1, True), 1e-9, 1)))


@plain
def clipped_for_a_logarithm(x):
    minimise(-fed(3) * tf.math.log(tf.clip_by_value(scores(x, "y"), 1e-10, 1)))


@plain
def errors_fed_by_hand(x):
    layer(x, kernel := weights(8, 3), "y")
    kernel.assign_sub(tf.matmul(x, fed(3), transpose_a=True))


@plain
def tagger(x):
    minimise(tf.nn.sigmoid_cross_entropy_with_logits(fed(3), scores(x, "y")))


@plain
def leftover(x):
    tf.reduce_max(hidden := layer(x, weights(8, 8)), 1, name="debug")
    minimise((scores(hidden, "y") - fed(3)) ** 2)


@plain
def constant_target(x):
    minimise(tf.abs(scores(x, "y") - 100))


@plain
def autoencoder(x):
    minimise((layer(layer(x, weights(8, 2)), weights(2, 8), "y") - x) ** 2)


@plain
def masked_autoencoder(x):
    minimise(((x - layer(x, weights(8, 8), "y")) * fed(8)) ** 2)


@plain
def denoiser(x):
    minimise((tf.subtract(x, layer(x, weights(8, 8)), "y") - fed(8)) ** 2)


@plain
def logarithmic_error(x):
    price = tf.nn.softplus(x @ weights(8, 1), "y")
    minimise((tf.math.log(price + 1) - tf.math.log(fed(1) + 1)) ** 2)


@plain
def learned_in_the_loss(x):
    minimise((scores(x, "y") - fed(3)) ** 2 * weights(3))


@plain
def line(x):
    slope = weights(8)
    minimise((tf.add(x * slope, weights(8), "y") - fed(8)) ** 2 + tf.nn.l2_loss(slope))


@plain
def samples_in_columns(x):
    y = tf.nn.relu(weights(3, 8) @ tf.transpose(x), "y")
    minimise((tf.transpose(y) - tf.transpose(v1.placeholder(tf.float32, [3, None]))) ** 2)


@plain
def gan(x):
    maker, critic = weights(8, 4), weights(4, 1)

    def judge(sample):
        return layer(tf.reshape(sample * 2, [-1, 4]), critic)

    real, fake = judge(fed(4)), judge(tf.add(layer(x, maker) / 2, 0.5, "y"))
    minimise(fake - real, critic)
    minimise(-fake, maker)


@plain
def perceptual_loss(x):
    def features(image):
        return layer(image - 0.5, tf.constant(values(3, 4)))

    minimise((features(scores(x, "y")) - features(fed(3))) ** 2)


@plain
def q_learner(x):
    online, target = weights(8, 3), weights(8, 3)
    chosen = tf.reduce_sum(layer(x, online, "y") * tf.one_hot(fed(dtype=tf.int32), 3), 1)
    minimise((chosen - fed() - 0.9 * tf.reduce_max(layer(fed(8), target), 1)) ** 2, online)


@plain
def policy(x):
    y = tf.nn.softmax(scores(x), name="y")
    tf.random.categorical(tf.math.log(y), 1, name="action")
    minimise(-tf.math.log(tf.gather(tf.reshape(y, [-1]), fed(dtype=tf.int32))) * fed())


@plain
def actor_and_two_critics(x):
    actor, critics = weights(8, 2), [weights(10, 1), weights(10, 1)]
    action, replayed, reward = tf.multiply(2.0, layer(x, actor), "y"), tf.concat([x, fed(2)], 1), fed(1)
    minimise(-layer(tf.concat([x, action], 1), critics[0]), actor)
    minimise(sum((layer(replayed, critic) - reward) ** 2 for critic in critics), *critics)


@plain
def policy_and_baseline(x):
    actor, baseline = weights(8, 3), weights(8, 1)
    minimise(-tf.reduce_sum(tf.math.log(tf.nn.softmax(x @ actor, name="y")) * fed(3), 1) * fed(), actor)
    minimise((fed(8) @ baseline - fed(1)) ** 2, baseline)


@plain
def critic_with_a_fed_gradient(x):
    actor, critic = weights(8, 2), weights(10, 1)
    [gradient] = tf.gradients(tf.multiply(2.0, layer(x, actor), "y"), actor, -fed(2))
    v1.train.AdamOptimizer().apply_gradients([(gradient, actor)])
    minimise((tf.concat([fed(8), fed(2)], 1) @ critic - fed(1)) ** 2, critic)


@plain
def triplets(x):
    kernel = weights(8, 3)
    anchor, near, far = layer(x, kernel, "y"), layer(fed(8), kernel), layer(fed(8), kernel)
    minimise(tf.nn.relu(tf.reduce_sum((anchor - near) ** 2 - (anchor - far) ** 2, 1) + 1))


@plain
def inference_tower(x):
    kernel = weights(8, 3)
    minimise(entropy(tf.nn.dropout(fed(8), 0.5) @ kernel))
    tf.nn.softmax(x @ kernel, name="y")
    tf.nn.softmax(fed(8) @ kernel)


@plain
def split_among_towers(x):
    kernel = weights(8, 3)
    halves = [layer(half, kernel) for half in (x[:2], x[2:])]
    tf.concat(halves, 0, "y")
    minimise(sum(tf.reduce_mean((half - fed(3)) ** 2) for half in halves))


@plain
def loss_without_an_optimiser(x):
    tf.reduce_mean(entropy(scores(x, "y")))


@plain
def gradients_fed_back(x):
    gradients = tf.gradients(tf.reduce_mean(entropy(scores(x, "y"))), v1.trainable_variables())
    given = [v1.placeholder(tf.float32, gradient.shape) for gradient in gradients]
    v1.train.AdamOptimizer().apply_gradients(zip(given, v1.trainable_variables(), strict=True))


@plain
def triplets_within_one_batch(x):
    y = layer(x, weights(8, 3), "y")
    near, far = (tf.reduce_sum((y[0::3] - y[start::3]) ** 2, 1) for start in (1, 2))
    minimise(tf.nn.relu(1 - far / (near + 0.01)))


@plain
def pairs_within_one_batch(x):
    y = layer(x, weights(8, 3), "y")
    minimise(tf.abs(y[:2, :] - y[2:4, :]))


@plain
def result_of_a_branch_switched_twice(x):
    """As releases before 1.0 wrote a batch norm's conditional."""
    hidden, flag = layer(x, weights(8, 8)), tf.constant(False)
    first = tf.raw_ops.Switch(data=weights(8), pred=flag)
    second = tf.raw_ops.Switch(data=first[0], pred=flag)
    mean, _ = tf.raw_ops.Merge(inputs=[second[0], first[1]])
    y = scores(hidden - tf.stop_gradient(mean), "y")
    minimise(entropy(y))


def recurrence(steps, start, step):
    """Every state and the last one, as `dynamic_rnn` gives them."""
    count = tf.shape(steps)[0]
    rows, states = tf.TensorArray(tf.float32, count).unstack(steps), tf.TensorArray(tf.float32, count)

    def body(index, state, states):
        state = step(state, rows.read(index))
        return index + 1, state, states.write(index, state)

    _, last, states = tf.while_loop(lambda index, *_: index < count, body, (0, start, states))
    return tf.transpose(states.stack(), [1, 0, 2]), last


@plain
def tower_with_a_recurrent_layer(x):
    first, kernel, last = weights(8, 8), weights(4, 8), weights(4, 3)

    def network(data, name=None):
        steps = tf.transpose(tf.reshape(layer(data, first), [-1, 2, 4]), [1, 0, 2])
        start = tf.zeros([tf.shape(steps)[1], 4])
        layer(steps[0], kernel[:, :4])  # Keras tries one step first
        return layer(recurrence(steps, start, lambda h, row: layer(h + row, kernel[:, :4]))[1], last, name)

    network(x, "y")
    minimise((network(fed(8)) - fed(3)) ** 2)


def ports(result):
    return [port.name for port in result.inputs], [port.name for port in result.outputs]


def built(model):
    with old_graph() as graph:
        model(fed(8, name="x"))
    return graph, save_checkpoint(graph)


@pytest.mark.parametrize("model", PLAIN)
def test_the_output_is_what_the_author_predicts_with(model):
    graph, prefix = built(model)

    assert ports(tfgraft.convert(prefix, "out.onnx")) == (["x"], ["y"])
    assert_close(run_onnx("out.onnx", x=X), run_graph(graph, x=X))


def two_heads(x):
    tf.nn.softmax(logits := x @ weights(8, 3), name="classes")
    minimise((logits - (target := fed(3))) ** 2 + (tf.matmul(x, weights(8, 3), name="boxes") - target) ** 2)


def class_and_scores(x):
    minimise(entropy(logits := scores(x, "y")))
    tf.argmax(logits, 1, name="best")


def shares_of_a_mixture(x):
    heads = [tf.nn.softplus(x @ weights(8, 8), name) for name in "ab"]
    minimise(sum((tf.multiply(head / sum(heads), x, f"y{i}") - fed(8)) ** 2 for i, head in enumerate(heads)))


def face_embedding(x):
    tf.math.l2_normalize(hidden := layer(x, weights(8, 8)), 1, name="embeddings")
    minimise(entropy(scores(hidden, "y")))


def collected(x):
    v1.add_to_collection("predict_op", hidden := layer(x, weights(8, 8), "hidden"))
    minimise(entropy(scores(hidden, "y")))


@pytest.mark.parametrize(
    ("model", "outputs"),
    [
        (two_heads, ["classes", "boxes"]),
        (class_and_scores, ["best", "y"]),
        (shares_of_a_mixture, ["a", "y0", "y1", "b"]),
        (face_embedding, ["embeddings", "y"]),
        (collected, ["hidden", "y"]),
    ],
)
def test_all_that_needs_the_same_inputs_is_an_output(model, outputs):
    assert ports(tfgraft.convert(built(model)[1], "out.onnx")) == (["x"], outputs)


@pytest.mark.parametrize("padding", [0, 1])
def test_a_tagger_gives_its_scores_and_the_transitions_that_decode_them(padding):
    def tagger(x):
        unary = tf.reshape(x @ weights(8, 12), [-1, 4, 3], "y")
        if padding:
            unary = tf.concat([unary, tf.fill([tf.shape(x)[0], 4, 1], -1000.0)], 2)
        count, tags = 3 + padding, fed(4, dtype=tf.int32)
        transitions = variable("transitions", values(count, count))
        right = tf.reduce_sum(unary * tf.one_hot(tags, count), [1, 2])
        right += tf.reduce_sum(
            tf.gather(tf.reshape(transitions, [-1]), tags[:, :-1] * count + tags[:, 1:]), 1
        )
        _, paths = recurrence(
            tf.transpose(unary[:, 1:], [1, 0, 2]),
            unary[:, 0],
            lambda before, row: row + tf.reduce_logsumexp(before[:, :, None] + transitions, 1),
        )
        minimise(tf.reduce_logsumexp(paths, 1) - right)

    graph, prefix = built(tagger)

    assert ports(tfgraft.convert(prefix, "out.onnx")) == (["x"], ["y", "transitions"])
    unary, transitions = onnxruntime.InferenceSession("out.onnx").run(None, {"x": X})
    assert_close(unary, run_graph(graph, x=X))
    assert_close(transitions, run_graph(graph, "transitions"))


def test_rows_that_a_loss_keeps_small_are_no_outputs():
    with old_graph() as graph:
        user, item = (tf.gather(weights(9, 4), fed(dtype=tf.int32, name=x)) for x in ("user", "item"))
        y = tf.add(tf.reduce_sum(user * item, 1), variable("mean", np.float32(3)), "y")
        minimise(tf.nn.l2_loss(y - fed()) + tf.nn.l2_loss(user) + tf.reduce_sum(item**2))
    feeds = {"user": np.array([1, 8], "i4"), "item": np.array([0, 3], "i4")}

    assert ports(tfgraft.convert(save_checkpoint(graph), "out.onnx")) == (["user", "item"], ["y"])
    assert_close(run_onnx("out.onnx", feeds), run_graph(graph, **feeds))


def test_workers_that_train_a_shared_network_are_a_question():
    def agents(x):
        layer(x, shared := weights(8, 3), "y")
        for _ in range(2):
            tf.argmax(action := layer(fed(8), own := weights(8, 3)), 1)
            [gradient] = tf.gradients(tf.reduce_mean((action - fed(3)) ** 2), own)
            v1.train.AdamOptimizer().apply_gradients([(gradient, shared)])

    graph, prefix = built(agents)

    shared, _, _ = answers(prefix)

    assert_close(run_onnx(shared, x=X), run_graph(graph, x=X))


def test_a_batch_that_is_joined_from_several_queues_is_one_input():
    with old_graph() as graph:
        parts = [tf.queue.FIFOQueue(9, [tf.float32] * 2, [[8], [3]]).dequeue_many(4) for _ in range(3)]
        x, labels = (
            tf.concat([part[i] for part in parts], 0, name) for i, name in enumerate(["x", "labels"])
        )
        minimise((scores(x, "y") - labels) ** 2)
    x = values(12, 8)

    assert ports(tfgraft.convert(save_checkpoint(graph), "out.onnx")) == (["x"], ["y"])
    assert_close(run_onnx("out.onnx", x=x[:5]), run_graph(graph, x=x)[:5])


def test_the_steps_that_a_graph_unrolls_fix_the_input():
    with old_graph() as graph:
        layer(sum(tf.unstack(fed(None, 8, name="x"), 21, 1)), weights(8, 3), "y")
    x = values(2, 21, 8)

    tfgraft.convert(save_checkpoint(graph), "out.onnx")

    assert_close(run_onnx("out.onnx", x=x), run_graph(graph, x=x))


def test_a_draw_from_a_policy_is_named_and_can_be_asked_for():
    _, prefix = built(policy)

    [left] = tfgraft.convert(prefix, "out.onnx").skipped
    tfgraft.convert(prefix, "drawn.onnx", outputs=left.node)

    assert any(op.startswith("Random") for op in op_types("drawn.onnx"))


def two_models(x):
    for data, name in ((fed(8, name="earlier"), "first"), (x, "y")):
        kernel = weights(8, 3)
        minimise((layer(data, kernel, name) - fed(3)) ** 2, kernel)


def joined_after_the_last_layer(x):
    minimise((tf.add(scores(x, "y"), fed(3, name="base"), "sum") - fed(3)) ** 2)


def named_distance(x):
    siamese(x, "distance")


def distance_that_a_metric_reads(x):
    tf.reduce_mean(tf.cast(tf.equal(tf.cast(siamese(x) < 1, tf.int32), fed(dtype=tf.int32)), tf.float32))


def decoder_on_its_own(x):
    decoder = weights(2, 8)
    minimise((layer(layer(x, weights(8, 2)), decoder, "y") - x) ** 2)
    layer(fed(2, name="code"), decoder)


@pytest.mark.parametrize(
    ("model", "other_inputs"),
    [
        (two_models, ["earlier"]),
        (joined_after_the_last_layer, ["x", "base"]),
        (named_distance, ["x", "other"]),
        (distance_that_a_metric_reads, ["x", "other"]),
        (decoder_on_its_own, ["code"]),
    ],
)
def test_models_with_different_inputs_are_a_question(model, other_inputs):
    graph, prefix = built(model)

    first, second = answers(prefix)

    assert_close(run_onnx(first, x=X), run_graph(graph, x=X))
    assert [port.name for port in onnxruntime.InferenceSession(second).get_inputs()] == other_inputs


def next_tokens(tokens, context=0.0):
    steps = tf.gather(weights(5, 4), tokens[:, :-1]) + context
    logits = tf.matmul(steps, weights(4, 5), name="y")
    minimise(tf.nn.sparse_softmax_cross_entropy_with_logits(tokens[:, 1:], logits))


def test_a_decoder_that_reads_the_right_answer_is_a_question():
    tokens = np.arange(15, dtype="i4").reshape(5, 3) % 5
    graph, prefix = built(
        lambda x: next_tokens(fed(3, dtype=tf.int32, name="answer"), layer(x, weights(8, 4))[:, None])
    )

    with pytest.raises(tfgraft.RequestError, match="reads answer, the right answer"):
        tfgraft.convert(prefix, "out.onnx")
    [file] = answers(prefix)

    assert_close(run_onnx(file, x=X, answer=tokens), run_graph(graph, x=X, answer=tokens))


def test_so_is_one_with_an_input_for_each_step():
    def stepwise(x):
        state, table, kernel = layer(x, weights(8, 4)), weights(5, 4), weights(4, 5)
        tokens, steps = [fed(dtype=tf.int32, name=f"token{i}") for i in range(3)], []
        for token in tokens[:-1]:
            steps.append(state := tf.tanh(state + tf.gather(table, token)))
        logits = tf.matmul(tf.concat(steps, 0), kernel, name="y")
        minimise(tf.nn.sparse_softmax_cross_entropy_with_logits(tf.concat(tokens[1:], 0), logits))

    with pytest.raises(tfgraft.RequestError, match="reads token1, the right answer"):
        tfgraft.convert(built(stepwise)[1], "out.onnx")


def test_a_graph_that_was_frozen_with_its_loss_is_a_question():
    with old_graph() as graph:
        logits, labels = tf.matmul(fed(8, name="x"), values(8, 3), name="y"), fed(3, name="labels")
        tf.reduce_mean(tf.nn.softmax_cross_entropy_with_logits(labels, logits), name="loss")
    Path("frozen.pb").write_bytes(graph.as_graph_def().SerializeToString())
    feeds = {"x": X, "labels": np.eye(5, 3, dtype="f4")}

    prediction, loss = answers("frozen.pb")

    assert_close(run_onnx(prediction, x=X), run_graph(graph, x=X))
    assert_close(run_onnx(loss, feeds), run_graph(graph, "loss", **feeds))


def test_a_language_model_is_no_question_though_its_input_is_its_label():
    tokens = np.arange(15, dtype="i4").reshape(5, 3) % 5
    graph, prefix = built(lambda _: next_tokens(fed(3, dtype=tf.int32, name="text")))

    tfgraft.convert(prefix, "out.onnx")

    assert_close(run_onnx("out.onnx", text=tokens), run_graph(graph, text=tokens))


def test_a_variational_autoencoder_may_generate_encode_or_do_both():
    def variational(x):
        mean, spread = tf.matmul(x, weights(8, 2), name="mean"), tf.exp(x @ weights(8, 2))
        z = tf.add(mean, spread * tf.random.normal(tf.shape(mean)), "z")
        minimise(tf.reduce_sum((layer(z, weights(2, 8), "y") - x) ** 2) + tf.reduce_sum(mean**2 + spread))

    graph, prefix = built(variational)

    generator, encoder, whole = answers(prefix)

    assert_close(run_onnx(generator, z=X[:, :2]), run_graph(graph, z=X[:, :2]))
    assert_close(run_onnx(encoder, x=X), run_graph(graph, "mean", x=X))
    assert any(op.startswith("Random") for op in op_types(whole))


def test_two_networks_with_no_loss_and_no_common_input_are_a_question():
    graph, prefix = built(lambda x: (layer(x, weights(8, 3), "y"), layer(fed(8), weights(8, 3))))

    first, _, both = answers(prefix)

    assert_close(run_onnx(first, x=X), run_graph(graph, x=X))
    assert len(onnxruntime.InferenceSession(both).get_outputs()) == 2


def test_a_choice_says_what_it_gives_and_needs():
    with pytest.raises(tfgraft.RequestError, match=r"--output y +\[\?,3\], from x \[\?,8\]"):
        tfgraft.convert(built(two_models)[1], "out.onnx")


def test_a_list_of_choices_that_is_cut_says_so():
    def many(x):
        for _ in range(14):
            kernel = weights(8, 3)
            v1.train.GradientDescentOptimizer(1).minimize(
                (layer(fed(8), kernel) - fed(3)) ** 2, var_list=[kernel]
            )

    with pytest.raises(tfgraft.RequestError, match="Only the 12 likeliest") as caught:
        tfgraft.convert(built(many)[1], "out.onnx")

    assert len(caught.value.choices) == 12


def test_a_loss_that_is_not_understood_is_a_question():
    def unsupervised(x):
        brighter = tf.add(x, (curve := layer(x, weights(8, 8))) * x, "y")
        minimise(tf.reduce_mean(tf.nn.relu(brighter)) + tf.reduce_mean(curve[:, 1:] * curve[:, :-1]))

    with pytest.raises(tfgraft.RequestError, match="--output y "):
        tfgraft.convert(built(unsupervised)[1], "out.onnx")


def test_an_optimiser_that_never_ran_marks_no_model():
    with old_graph(), v1.Session() as session:
        x, target, kernel = fed(8, name="x"), fed(3), weights(8, 3)
        step = minimise((layer(x, kernel, "y") - target) ** 2, kernel)
        minimise((layer(fed(8), unused := weights(8, 3)) - target) ** 2, unused)
        session.run(v1.global_variables_initializer())
        session.run(unused.assign(kernel))
        session.run(step, {x: X, target: X[:, :3]})
        prefix, want = v1.train.Saver().save(session, "./model.ckpt"), session.run("y:0", {x: X})

    assert ports(tfgraft.convert(prefix, "out.onnx")) == (["x"], ["y"])
    assert_close(run_onnx("out.onnx", x=X), want)


@pytest.mark.parametrize("is_noise", [False, True])
def test_an_input_that_the_graph_makes_itself_is_given_by_the_user(is_noise):
    with old_graph() as graph:
        made = tf.random.normal([16, 8], name="x") if is_noise else tf.constant(values(16, 8), name="x")
        minimise((scores(made, "y") - values(16, 3)) ** 2)
    x = values(16, 8, seed=3)

    assert ports(tfgraft.convert(save_checkpoint(graph), "out.onnx")) == (["x"], ["y"])
    assert_close(run_onnx("out.onnx", x=x[:3]), run_graph(graph, x=x)[:3])


def test_a_training_graph_that_was_frozen_whole():
    graph, prefix = built(guarded_logarithm)
    with graph.as_default(), v1.Session() as session:
        v1.train.Saver().restore(session, str(prefix))
        nodes = [op.name for op in graph.get_operations() if not op.name.startswith("save")]
        frozen = v1.graph_util.convert_variables_to_constants(session, graph.as_graph_def(), nodes)
    Path("frozen.pb").write_bytes(frozen.SerializeToString())

    assert ports(tfgraft.convert("frozen.pb", "out.onnx")) == (["x"], ["y"])
    assert_close(run_onnx("out.onnx", x=X), run_graph(graph, x=X))


def test_word_vectors_are_the_output_of_a_sampled_loss():
    with old_graph() as graph:
        vectors = tf.gather(weights(20, 4), fed(dtype=tf.int32, name="x"), name="y")
        minimise(tf.nn.nce_loss(weights(20, 4), weights(20), fed(1, dtype=tf.int64), vectors, 3, 20))
    x = np.array([3, 19], "i4")

    assert ports(tfgraft.convert(save_checkpoint(graph), "out.onnx")) == (["x"], ["y"])
    assert_close(run_onnx("out.onnx", x=x), run_graph(graph, x=x))


def test_a_file_with_only_variables_has_no_forward_graph():
    with old_graph() as graph:
        weights(8, 3)

    with pytest.raises(tfgraft.ModelError, match="no forward graph"):
        tfgraft.convert(save_checkpoint(graph), "out.onnx")


@pytest.mark.parametrize(
    ("model", "shape"),
    [
        (lambda x: tf.add(x * variable("m", np.float32(2)), variable("b", np.float32(1)), "y"), (5,)),
        (lambda x: tf.reduce_max(tf.reshape(x / 255, [-1, 2, 4]) * weights(4), 1, name="y"), (5, 8)),
    ],
)
def test_an_input_with_no_shape_gets_the_one_that_its_use_implies(model, shape):
    with old_graph() as graph:
        model(v1.placeholder(tf.float32, None, "x"))

    tfgraft.convert(save_checkpoint(graph), "out.onnx")

    assert_close(run_onnx("out.onnx", x=values(*shape)), run_graph(graph, x=values(*shape)))


@tf.function
def called(x):
    return tf.tanh(x)


@pytest.mark.parametrize("inner", [tf.nn.silu, called, lambda x: tf.identity_n([x, 2 * x])[0]])
@pytest.mark.parametrize("last", [lambda x: x, tf.nn.silu, lambda x: tf.identity(tf.nn.silu(x))])
def test_a_call_or_a_swish_within_a_frozen_graph_is_no_output(inner, last):
    with old_graph() as graph:
        y = last(inner(fed(8, name="x") @ values(8, 6)) @ values(6, 3))
    Path("frozen.pb").write_bytes(graph.as_graph_def().SerializeToString())

    assert ports(tfgraft.convert("frozen.pb", "out.onnx")) == (["x"], [y.op.name])
