import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2
from translation import Traced, assert_same, ints, normal, op_counts, run

from tfgraft_passes.simplify.recurrent import FuseRecurrent
from tfgraft_passes.simplify.sweeps import simplify

X = normal(4, 5, 3)
GAPS = np.array([[1, 1, 1, 1, 1], [0, 1, 0, 1, 0], [0, 0, 0, 0, 0], [1, 1, 0, 0, 0]], bool)
W, R = normal(3, 3), normal(3, 3)


def layer_graph(layer, masked=False, initial=0):
    """The layer with random weights, frozen, for any batch and length."""
    arrays = [X, GAPS, *(normal(4, 2) for _ in range(initial))]

    def call(x, mask, *state):
        return layer(x, mask=mask if masked else None, **({"initial_state": list(state)} if state else {}))

    call(*map(tf.constant, arrays))
    layer.set_weights([normal(*weight.shape) / 2 for weight in layer.get_weights()])
    specs = [
        tf.TensorSpec([None, None, 3]),
        tf.TensorSpec([None, None], bool),
        *[tf.TensorSpec([None, 2])] * initial,
    ]
    frozen = convert_variables_to_constants_v2(tf.function(call).get_concrete_function(*specs), False)

    def imported(*inputs):
        feeds = {old.name: new for old, new in zip(frozen.inputs, inputs, strict=True)}
        return tf.import_graph_def(frozen.graph.as_graph_def(), feeds, [y.name for y in frozen.outputs])

    return Traced(imported, *arrays, dynamic=[0] if initial else [0, 1])


def fused(traced, opset=18, **options):
    counts = op_counts(traced.check(opset, [FuseRecurrent(**options)]))
    return {op: counts[op] for op in ("LSTM", "GRU", "RNN", "Loop") if counts[op]}


@pytest.mark.parametrize(("kind", "initial"), [("LSTM", 2), ("GRU", 0), ("SimpleRNN", 1)])
@pytest.mark.parametrize("masked", [False, True])
def test_a_batch_of_no_rows(kind, initial, masked):
    traced = layer_graph(
        getattr(keras.layers, kind)(2, return_sequences=True, return_state=True), masked, initial
    )
    graph = traced.check(passes=[FuseRecurrent(), simplify])
    assert not op_counts(graph)["Loop"]
    assert graph.outputs[0].shape[0] in {x.shape[0] for x in graph.inputs}
    empty = [x[:0] for x in traced.arrays]
    assert_same(run(graph, *empty), traced.expected(empty))


@pytest.mark.parametrize("library", [keras, tf_keras], ids=["keras3", "keras2"])
@pytest.mark.parametrize(
    ("kind", "op", "options", "masked", "initial"),
    [
        ("LSTM", "LSTM", {"return_sequences": True, "return_state": True}, True, 2),
        ("LSTM", "LSTM", {"go_backwards": True, "use_bias": False}, True, 0),
        ("LSTM", "LSTM", {"recurrent_activation": "hard_sigmoid", "activation": "softsign"}, False, 0),
        ("GRU", "GRU", {"return_sequences": True, "return_state": True}, True, 1),
        ("GRU", "GRU", {"reset_after": False, "activation": "relu"}, False, 1),
        ("SimpleRNN", "RNN", {"return_sequences": True, "go_backwards": True}, True, 0),
    ],
)
def test_keras_layers(library, kind, op, options, masked, initial):
    assert fused(layer_graph(getattr(library.layers, kind)(2, **options), masked, initial)) == {op: 1}


@pytest.mark.parametrize("library", [keras, tf_keras], ids=["keras3", "keras2"])
def test_bidirectional_and_stacked(library):
    layers = library.layers
    both = layers.Bidirectional(layers.GRU(2, return_sequences=True))
    assert fused(layer_graph(both, masked=True), opset=13) == {"GRU": 2}
    stack = layers.RNN([layers.LSTMCell(4), layers.GRUCell(2)], return_sequences=True)
    assert fused(layer_graph(stack, masked=True)) == {"LSTM": 1, "GRU": 1}


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_idle_dropout_masks_are_no_obstacle(kind):
    layer = getattr(tf_keras.layers, kind)(2, dropout=0.5, recurrent_dropout=0.5)
    assert fused(layer_graph(layer)) == {kind: 1}


def test_portable_keeps_what_openvino_lacks():
    layer = keras.layers.LSTM(2, recurrent_activation="hard_sigmoid")
    assert fused(layer_graph(layer), portable=True) == {"Loop": 1}


def scanned(step):
    return Traced(lambda x: tf.scan(step, x, x[0] * 0.5), X)


def test_a_hand_written_cell_and_a_second_run():
    traced = scanned(lambda h, x: tf.tanh(tf.concat([h, x], 1) @ np.concatenate([R, W]) - 1))
    graph = traced.check(passes=[FuseRecurrent()])
    before = op_counts(graph)
    FuseRecurrent()(graph)
    assert op_counts(graph) == before
    assert (before["RNN"], before["Loop"]) == (1, 0)


@pytest.mark.parametrize(
    "step",
    [
        lambda h, x: tf.tanh(x @ W + h @ R) + h,
        lambda h, x: tf.tanh(x @ W + h @ R) * 2,
        lambda h, x: tf.tanh(x @ W + (h * h) @ R),
        lambda h, x: tf.tanh(x @ W + h[::-1] @ R),
        lambda h, x: tf.tanh(x @ W + h @ R + X[0]),
        lambda h, x: tf.where(x > 0, tf.tanh(x @ W + h @ R), h),
    ],
)
def test_near_misses_stay_loops(step):
    assert fused(scanned(step)) == {"Loop": 1}


def test_lengths_as_in_dynamic_rnn():
    def model(x, lengths):
        def masked_step(i, h, log):
            new, is_over = tf.tanh(frames.read(i) @ W + h @ R), i >= lengths
            where = tf.compat.v1.where
            return i + 1, where(is_over, h, new), log.write(i, where(is_over, zeros, new))

        frames, zeros = tf.TensorArray(tf.float32, 5).unstack(tf.transpose(x, [1, 0, 2])), tf.zeros([4, 3])
        _, h, log = tf.while_loop(
            lambda i, *_: i < 5, masked_step, [0, x[:, 0], tf.TensorArray(tf.float32, 5)]
        )
        return h, log.stack()

    traced = Traced(model, X, ints(5, 0, 2, 9), legacy=True)
    assert fused(traced) == {"RNN": 1}


def test_inside_a_branch():
    def model(x):
        return tf.cond(
            x[0, 0, 0] > 0, lambda: tf.scan(lambda h, y: tf.tanh(y @ W + h @ R), x, x[0]), lambda: x
        )

    traced = Traced(model, abs(X))
    graph = traced.check(passes=[FuseRecurrent()])
    assert op_counts(graph)["RNN"] == 1
    assert_same(run(graph, -abs(X)), traced.expected([-abs(X)]))
