"""Faults that random samples would miss must fail, and right files that look odd must pass."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
import tensorflow as tf

import tfgraft
from tfgraft.judge.measures import Tally
from tfgraft.judge.ranked import in_order_of
from tfgraft.report.terminal import summary
from tfgraft.results import to_json

RANDOM = np.random.default_rng(0)
DENSE, TABLE = RANDOM.standard_normal((6, 3), "f4"), RANDOM.standard_normal((20000, 3), "f4")
CENTRE = np.float32([30, 5e4, -700, 1013, 0.5, 2e6])
ROWS, STEPS, IDS = (
    tf.TensorSpec([None, 6]),
    tf.TensorSpec([None, None, 6]),
    tf.TensorSpec([None, None], tf.int32),
)
FLAG = tf.TensorSpec([], tf.bool)


def traced(function, *specs):
    return tf.function(function, input_signature=specs, autograph=False)


def failure(right, wrong, *specs, **options):
    tfgraft.convert(traced(right, *specs), "right.onnx", **options)
    tfgraft.convert(traced(wrong, *specs), "wrong.onnx", verify=False)
    with pytest.raises(tfgraft.ParityError) as caught:
        tfgraft.verify(traced(right, *specs), "wrong.onnx", **options)
    return caught.value


def scaled(x):
    return (x - CENTRE) / (0.01 * CENTRE)


def masked_mean(ids):
    mask = tf.cast(ids != 0, tf.float32)[..., None]
    return tf.reduce_sum(tf.gather(TABLE, ids) * mask, 1) / tf.reduce_sum(mask, 1)


def rare(gain):
    return lambda x: tf.cond(tf.reduce_sum(x @ DENSE) ** 2 > 1e9, lambda: gain * x, lambda: x)


def one_row_off(ids):
    return tf.gather(TABLE * (np.arange(len(TABLE)) != 9876)[:, None], ids[:1, :1])


FAULTS = {
    "a clip in the reference": (lambda x: tf.minimum(x, 9000), lambda x: x + 0, ROWS),
    "a clip in the file": (lambda x: x + 0, lambda x: tf.minimum(x, 9000), ROWS),
    "a normaliser's range": (lambda x: tf.tanh(scaled(x)), lambda x: tf.tanh(1.1 * scaled(x)), ROWS),
    "a strict comparison": (lambda x: tf.where(x >= 0.3, x, 0), lambda x: tf.where(x > 0.3, x, 0), ROWS),
    "a missing value": (lambda x: tf.where(x == -1, 0.0, x), lambda x: x + 0, ROWS),
    "NaN": (lambda x: tf.where(tf.math.is_nan(x), 0.0, x), lambda x: x + 0, ROWS),
    "NaN in one column": (
        lambda x: tf.where(tf.math.is_nan(x[:, 2]), 0.0, x[:, 2]) + tf.nn.relu(x[:, 0]),
        lambda x: x[:, 2] + tf.nn.relu(x[:, 0]),
        ROWS,
    ),
    "a small column beside a price": (
        lambda x: tf.concat([x[:, 1:2], tf.clip_by_value(scaled(x), -1, 1)], 1),
        lambda x: tf.concat([x[:, 1:2], tf.clip_by_value(1.1 * scaled(x), -1, 1)], 1),
        ROWS,
    ),
    "halves": (tf.round, lambda x: tf.floor(x + 0.5), ROWS),
    "a rare branch": (rare(2.0), rare(3.0), ROWS),
    "flags": (lambda x, a, b: tf.where(a & ~b, x, -x), lambda x, a, b: -x, ROWS, FLAG, FLAG),
    "padding": (masked_mean, lambda ids: tf.reduce_mean(tf.gather(TABLE, ids), 1), IDS),
    "one row of a table": (lambda ids: tf.gather(TABLE, ids[:1, :1]), one_row_off, IDS),
    "a row behind a remainder": (
        lambda ids: tf.gather(TABLE, ids[:1, :1] % len(TABLE)),
        lambda ids: one_row_off(ids % len(TABLE)),
        IDS,
    ),
    "large ids": (lambda x: x % 10, lambda x: tf.cast(tf.cast(x, tf.float32), tf.int32) % 10, IDS),
    "a long input": (lambda x: tf.reduce_sum(x[:, :300], 1), lambda x: tf.reduce_sum(x, 1), STEPS),
    "each size on its own": (
        lambda a, b: b[:, 0] + a[:, 0] * tf.cast(tf.shape(a)[1], tf.float32),
        lambda a, b: b[:, 0] + a[:, 0] * tf.cast(tf.shape(b)[1], tf.float32),
        STEPS,
        STEPS,
    ),
    "a small column": (lambda x: x @ (DENSE * [1e6, 1, 1]), lambda x: x @ (DENSE * [1e6, 1, -1]), ROWS),
}


@pytest.mark.parametrize("name", FAULTS)
def test_the_fault_is_caught_and_the_right_file_passes(name):
    failure(*FAULTS[name])


def test_aimed_samples_are_also_tried_under_a_chosen_tolerance():
    failure(*FAULTS["a clip in the reference"], atol=1e-3)


def test_a_faint_sigmoid_does_not_excuse_what_grows_from_it():
    def right(x):
        return tf.math.log(tf.sigmoid(tf.tanh(x) - 30))

    node = onnx.helper.make_node
    nodes = [node("Tanh", ["x"], ["a"]), node("Sub", ["a", "k"], ["b"]), node("Sigmoid", ["b"], ["c"])]
    ports = [[onnx.helper.make_tensor_value_info(name, 1, [None, 6])] for name in "xy"]
    stored = [onnx.numpy_helper.from_array(np.float32(30), "k")]
    graph = onnx.helper.make_graph([*nodes, node("Log", ["c"], ["y"])], "g", *ports, stored)
    onnx.save(
        onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 17)], ir_version=8),
        "m.onnx",
    )
    with pytest.raises(tfgraft.ParityError):
        tfgraft.verify(traced(right, ROWS), "m.onnx")


def test_an_excused_result_gives_the_raw_error():
    model = traced(lambda x: tf.image.resize(x, [13, 11], "bicubic"), tf.TensorSpec([1, 7, 5, 2]))
    image = RANDOM.standard_normal((1, 7, 5, 2), "f4")
    [output] = tfgraft.convert(model, "m.onnx", data=image).checks[0].outputs[:1]
    session = onnxruntime.InferenceSession("m.onnx")
    [got] = session.run(None, {session.get_inputs()[0].name: image})
    assert output.measures["max_abs"] == pytest.approx(np.abs(got - model(image)).max(), abs=1e-6)


def test_a_layout_that_was_not_asked_for_is_a_fault():
    def channels_first(graph):
        last = graph.outputs[0]
        [moved] = graph.layer(op="Transpose", inputs=[last], outputs=["moved"], attrs={"perm": [0, 3, 1, 2]})
        moved.dtype, moved.name, last.name = last.dtype, last.name, "before"
        graph.outputs = [moved]
        return []

    with pytest.raises(tfgraft.ParityError, match="shape"):
        tfgraft.convert(traced(tf.tanh, tf.TensorSpec([1, 5, 6, 3])), "m.onnx", passes=[channels_first])


def test_only_a_tolerance_that_means_something_is_named():
    assert "--atol" not in str(failure(lambda x: x @ DENSE, lambda x: x @ -DENSE, ROWS))
    assert "--atol" in str(failure(lambda x: x @ DENSE, lambda x: x @ DENSE * 1.003, ROWS))


def test_rows_may_swap_only_within_a_tie_and_only_together():
    expected = {"scores": np.float32([[0.9, 0.5, 0.499999, 0.1]]), "ids": np.array([[1, 2, 3, 4]])}
    expected["boxes"] = np.arange(8, dtype="f4").reshape(1, 4, 2)

    def matches(ids, boxes):
        got = expected | {"ids": expected["ids"][:, ids], "boxes": expected["boxes"][:, boxes]}
        return all(np.allclose(x, expected[name]) for name, x in in_order_of(expected, got).items())

    assert matches([0, 2, 1, 3], [0, 2, 1, 3])
    assert not matches([1, 0, 2, 3], [1, 0, 2, 3])
    assert not matches([0, 2, 1, 3], [0, 1, 2, 3])


def test_a_detector_that_finds_nothing_says_so_and_blames_no_op():
    def detect(x):
        kept = tf.image.non_max_suppression(x[:, :4], 0.1 * tf.sigmoid(x[:, 4]), 3, score_threshold=0.5)
        return tf.gather(x, kept)

    with pytest.raises(tfgraft.ParityError, match=r"Nothing is detected.*--data") as caught:
        tfgraft.convert(traced(detect, tf.TensorSpec([9, 6])), "m.onnx")
    assert caught.value.result.first_divergence is None


VECTOR = tf.TensorSpec([None], tf.int32)
PICKY = {
    "a sound longer than a frame": (
        lambda x: tf.reduce_mean(tf.abs(tf.signal.stft(x, 512, 256)), 1),
        tf.TensorSpec([None, None]),
    ),
    "a cast's range": (lambda x: tf.cast(x * 255, tf.uint8), tf.TensorSpec([1, 8, 8])),
    "a window": (lambda x: tf.reduce_sum(tf.nn.conv1d(x, np.ones((3, 6, 2), "f4"), 1, "VALID"), 1), STEPS),
    "ties within an op": (
        lambda x: tf.quantization.fake_quant_with_min_max_args(x, -2.3, 3.1) @ DENSE,
        ROWS,
    ),
    "sorted segments": (tf.sparse.segment_sum, ROWS, VECTOR, VECTOR),
    "a permutation": (tf.math.invert_permutation, tf.TensorSpec([40], tf.int32)),
    "row splits": (
        lambda x, splits: tf.reduce_max(tf.RaggedTensor.from_row_splits(x, splits, validate=False), 1),
        ROWS,
        tf.TensorSpec([None], tf.int64),
    ),
    "sparse parts": (
        lambda at, x, shape: tf.sparse.to_dense(tf.SparseTensor(at, x, shape)),
        tf.TensorSpec([None, 2], tf.int64),
        tf.TensorSpec([None]),
        tf.TensorSpec([2], tf.int64),
    ),
}


@pytest.mark.parametrize("name", PICKY)
def test_generated_inputs_are_ones_that_the_model_takes(name):
    assert tfgraft.convert(traced(*PICKY[name]), "m.onnx").verdict == "verified"


def test_an_output_that_was_not_asked_for_is_not_run():
    module = tf.Module()
    module.serve = traced(lambda x: {"good": x @ DENSE, "bad": tf.reshape(x, [7919, 6])}, ROWS)
    tf.saved_model.save(module, "two", module.serve)
    assert tfgraft.convert("two", "m.onnx", outputs=["good"]).verdict == "verified"


def test_coverage_names_what_was_exercised_and_what_was_not():
    def model(x):
        x = tf.minimum(tf.matmul(x, DENSE, name="dense"), 50, name="reached")
        return tf.minimum(tf.tanh(x), 2, name="out_of_reach")

    result = tfgraft.convert(traced(model, ROWS), "m.onnx", report="page.html")
    coverage = json.loads(json.dumps(to_json(result)))["checks"][0]["coverage"]
    assert (coverage["layers"], coverage["clips"]) == (["dense"], ["reached"])
    assert [x["node"] for x in coverage["unexercised"]] == ["out_of_reach"]
    with open("page.html") as page:
        for text in ("\n".join(summary(result)), page.read()):
            assert "1 of 2 clips" in text
            assert "not exercised: clip out_of_reach" in text


def hard_to_reach(gain):
    """The score passes its threshold only in a sliver of the inputs, which no search finds."""

    def model(x):
        score = tf.exp(-1e6 * tf.reduce_sum((tf.sin(50 * x) - 0.3) ** 2, 1, True), "score")
        return tf.where(score > 0.5, gain * x, x)

    return model


def test_what_no_sample_reaches_is_checked_alone():
    error = failure(hard_to_reach(2.0), hard_to_reach(3.0), ROWS)
    result = tfgraft.verify(traced(hard_to_reach(2.0), ROWS), "right.onnx")

    assert "score:0 is fed on both sides" in str(error)
    assert [x.reason.split(", ")[-1] for x in result.checks[0].coverage.unexercised] == [
        "but matched when fed alone"
    ]


def test_a_squash_of_huge_values_is_excused_their_rounding_and_no_more():
    kernel = RANDOM.standard_normal((3, 3, 6, 64), "f4"), RANDOM.standard_normal((3, 3, 64, 8), "f4") / 8
    spec, data = tf.TensorSpec([None, 96, 96, 6]), RANDOM.uniform(0, 255, (2, 96, 96, 6)).astype("f4")

    def network(shift):
        return lambda x: tf.tanh(
            tf.nn.conv2d(tf.nn.conv2d(x, kernel[0], 1, "SAME"), kernel[1], 1, "SAME") + shift
        )

    failure(network(0.0), network(0.1), spec, data=data)


def test_quantised_scores_are_measured_in_steps_and_by_their_best_class():
    tally = Tally("scores")
    tally.add(np.uint8([[0, 250], [7, 7], [9, 3]]), np.uint8([[3, 250], [6, 7], [3, 4]]), "abc")

    assert (tally.measures["max_abs"], tally.measures["same_best"]) == (6, 2 / 3)
