"""A graph that was built for one batch size takes another. The twin is the same code at that other size."""

import numpy as np
import pytest
import tensorflow as tf

import tfgraft
from old_graphs import (
    assert_close,
    dense,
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


def unstacked(x, rows):
    return tf.stack([dense(row) for row in tf.unstack(x, rows)])


def unstacked_by_time(x, rows):
    return tf.transpose(unstacked(x, rows), [1, 0, 2])


def unstacked_into_steps(x, rows):
    return tf.concat([dense(row) for row in tf.unstack(x, rows)], 0)


def as_many_steps_as_rows(x, rows):
    return tf.stack([dense(tf.reshape(step, [rows, 3]))[:, 0] for step in tf.unstack(x, axis=1)])


def recurrent(x, rows):
    steps = tf.TensorArray(tf.float32, 4).unstack(tf.transpose(x, [1, 0, 2]))

    def step(index, state):
        return index + 1, dense(tf.concat([steps.read(index), state], 1), 5)

    return tf.while_loop(lambda index, _: index < 4, step, (0, tf.zeros([rows, 5])))[1]


def reshaped(x, rows):
    return dense(tf.reshape(x, [rows, 12]))


def decoder(x, rows, first=lambda rows: tf.ones([rows], tf.int32) * 2):
    table = values(5, 3)

    def step(index, token, state):
        state = dense(tf.concat([token, state], 1), 12)
        return index + 1, tf.gather(table, tf.argmax(state[:, :5], 1)), state

    start = (0, tf.gather(table, first(rows)), tf.reshape(x, [-1, 12]))
    return tf.while_loop(lambda index, *_: index < 3, step, start)[2]


def decoder_with_tiled_tokens(x, rows):
    return decoder(x, rows, lambda rows: tf.tile([2], [rows]))


def regrouped(x, rows):
    return tf.reshape(dense(tf.reshape(x, [-1, 3])), [rows, -1, 6])


def sized_by_a_folded_shape(x, rows):
    return dense(tf.reshape(x, [tf.constant([rows, 4, 3])[0], 12]))


def built(model, rows, is_declared=True):
    with old_graph() as graph:
        tf.identity(model(v1.placeholder(tf.float32, [rows if is_declared else None, 4, 3], "x"), rows), "y")
    return graph


def assert_takes(model, *sizes):
    for rows in sizes:
        x = values(rows, 4, 3)
        assert_close(run_onnx("out.onnx", x=x), run_graph(built(model, rows), x=x))


@pytest.mark.parametrize("baked", [1, 5])
@pytest.mark.parametrize("model", [unstacked, unstacked_into_steps, unstacked_by_time])
def test_a_graph_whose_constants_cannot_be_changed_runs_once_for_each_batch(model, baked):
    tfgraft.convert(save_frozen(built(model, baked)), "out.onnx", inputs="x[n,4,3]")

    if model is unstacked_into_steps and baked == 1:  # nothing tells one sample's steps from a batch's
        assert run_onnx("out.onnx", x=values(2, 4, 3)).shape == (2, 4, 6)
    else:
        assert_takes(model, 1, 5, 11)


def test_a_squeezed_batch_of_one_gets_its_axis_back():
    graph, x = built(lambda x, _: dense(tf.squeeze(x, 0)), 1), values(3, 4, 3)

    tfgraft.convert(save_frozen(graph), "out.onnx", inputs="x[n,4,3]")

    assert_close(run_onnx("out.onnx", x=x), np.stack([run_graph(graph, x=row[None]) for row in x]))


def test_the_batch_is_told_from_another_axis_of_its_size():
    tfgraft.convert(save_frozen(built(as_many_steps_as_rows, 4)), "out.onnx", inputs="x[n,4,3]")

    assert "Loop" not in op_types("out.onnx")
    assert_takes(as_many_steps_as_rows, 1, 7)


@pytest.mark.parametrize("model", [recurrent, reshaped, decoder, decoder_with_tiled_tokens, regrouped])
def test_a_free_batch_that_the_graph_does_not_take_is_made_free(model):
    tfgraft.convert(save_frozen(built(model, 6, is_declared=False)), "out.onnx")

    assert_takes(model, 1, 6, 7)


def test_a_size_that_is_read_from_a_folded_shape_is_rewritten():
    tfgraft.convert(save_frozen(built(sized_by_a_folded_shape, 6)), "out.onnx", inputs="x[n,4,3]")

    assert "Loop" not in op_types("out.onnx")
    assert_takes(sized_by_a_folded_shape, 1, 7)


def test_a_queue_of_columns_gets_a_free_batch():
    with old_graph() as graph:
        columns = tf.queue.FIFOQueue(9, [tf.float32] * 2, [[], []]).dequeue_many(6, name="row")
        tf.identity(dense(tf.concat([tf.reshape(x, [6, 1]) for x in columns], 1)), "y")
    a, b = values(2, 6)

    tfgraft.convert(save_frozen(graph), "out.onnx")

    want = v1.Session(graph=graph).run("y:0", {"row:0": a, "row:1": b})
    assert_close(run_onnx("out.onnx", {"row": a[:4], "row:1": b[:4]}), want[:4])


def test_steps_that_are_regrouped_by_time_are_no_batch():
    def by_time(x, _):
        return tf.reshape(dense(tf.reshape(tf.transpose(x, [1, 0, 2]), [-1, 3])), [4, -1, 6])

    assert not tfgraft.convert(save_frozen(built(by_time, 1, is_declared=False)), "out.onnx").edits
    assert_takes(by_time, 3)


def test_a_batch_stays_if_each_of_its_rows_has_a_stored_length():
    def cut_short(x, rows):
        return v1.where(tf.less([3, 1, 4, 1, 2, 4], 3), reshaped(x, rows), tf.zeros([rows, 6]))

    result = tfgraft.convert(save_frozen(built(cut_short, 6, is_declared=False)), "out.onnx")

    assert "its batch stays" in result.skipped[0].reason
    assert_takes(cut_short, 6)


def test_rows_that_are_one_sequence_are_left_together():
    def pooled(x, _):
        return tf.reduce_max(dense(tf.reshape(x, [1, -1, 3])), 1)

    result = tfgraft.convert(save_frozen(built(pooled, 1, is_declared=False)), "out.onnx")

    assert not result.edits
    assert_takes(pooled, 3)


def normalised(x, rows):
    x = tf.reshape(x, [rows, 12])
    return tf.nn.batch_normalization(x, *tf.nn.moments(x, [0]), variable("beta", values(12)), None, 1e-3)


def test_a_checkpoint_with_no_moving_statistics_keeps_the_batch_and_its_size():
    prefix = save_checkpoint(built(normalised, 6))

    result = tfgraft.convert(prefix, "out.onnx")

    assert "no moving statistics" in result.skipped[0].reason
    assert_takes(normalised, 6)
    with pytest.raises(tfgraft.RequestError, match="normalises by the whole batch"):
        tfgraft.convert(prefix, "free.onnx", inputs="x[n,4,3]")
