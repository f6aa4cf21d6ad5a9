"""Large images always hold near ties. A right file passes on them, and a wrong step still fails."""

import numpy as np
import pytest
import tensorflow as tf

import tfgraft
from old_graphs import values
from tfgraft.judge.findings import against_tolerance, measures_of
from tfgraft.judge.localise import pair_up
from tfgraft.judge.measures import Tally
from tfgraft.runtimes.runner import Traced

IMAGES = values(2, 48, 48, 16)


def traced(function):
    return tf.function(function, input_signature=[tf.TensorSpec([None, 48, 48, 16])], autograph=False)


def segmenter(pick):
    def model(x):
        x = tf.nn.relu(tf.nn.conv2d(x, values(3, 3, 16, 32) / 12, 1, "SAME"))
        alike = values(3, 3, 32, 1) * (1 + 1e-6 * values(3, 3, 32, 2, seed=1))
        return pick(tf.nn.conv2d(x, alike, 1, "SAME"), -1)

    return traced(model)


def quantised(top):
    def model(x):
        for layer in range(6):
            x = tf.nn.relu6(tf.nn.conv2d(x, values(3, 3, 16, 16, seed=layer) / 8, 1, "SAME"))
            x = tf.quantization.fake_quant_with_min_max_vars(x, 0.0, top if layer == 3 else 5.9997)
        return x

    return traced(model)


MODELS = {
    "argmax": (segmenter(tf.argmax), segmenter(tf.argmin)),
    "fake quantisation": (quantised(5.9997), quantised(6.01)),
}


@pytest.mark.parametrize("name", MODELS)
def test_ties_are_judged_as_the_fused_file_breaks_them(name):
    right, wrong = MODELS[name]
    assert tfgraft.convert(right, "right.onnx", data=IMAGES).verdict == "verified"

    tfgraft.convert(wrong, "wrong.onnx", verify=False)
    with pytest.raises(tfgraft.ParityError):
        tfgraft.verify(right, "wrong.onnx", data=IMAGES)


def test_a_square_that_is_mostly_padding_is_not_paired_with_its_transpose():
    image = np.zeros((1, 300, 300, 2), "f4")
    image[0, :3, :3] = values(3, 3, 2)

    for theirs in (image.transpose(0, 3, 1, 2), image.transpose(0, 3, 2, 1)):
        [pair] = pair_up([Traced("a", "a", "Relu", image)], [Traced("a", "a", "Relu", theirs)])
        assert pair.error == 0


def test_a_single_live_channel_is_found_in_any_layout():
    image = np.zeros((1, 3, 3, 9000), "f4")
    image[..., 91] = values(3, 3)

    [pair] = pair_up(
        [Traced("a", "a", "Relu", image)], [Traced("a", "a", "Relu", image.transpose(0, 3, 1, 2))]
    )

    assert pair.error == 0


def test_a_map_with_an_excused_pixel_is_not_called_exact():
    tally, got = Tally("map"), np.zeros((1, 4, 4), int)
    tally.add(got, got, raw=np.eye(4, dtype=int)[None])

    assert against_tolerance(tally.result()) == "equal but for rounding"


def test_quantised_scores_get_no_share_of_equal_pixels():
    tally, got = Tally("scores"), np.zeros((1, 4, 4, 2), "u1")
    tally.add(got, got, raw=got + 1)

    assert measures_of(tally.result()) == [("largest error", "1")]


def low_scores(shift):
    """Large terms cancel in the logits, and the sigmoid turns their rounding into a larger share of the scores."""
    large = 200 * values(1, 1, 16, 32)
    kernel = np.concatenate([large, large + values(1, 1, 16, 32, seed=1) / 99], -1)
    signs = np.repeat(np.float32([1, -1]), 32).reshape(1, 1, 64, 1) / 6

    def model(x):
        logits = tf.nn.conv2d(tf.nn.conv2d(x, kernel, 1, "SAME"), signs, 1, "SAME") - (4 + shift)
        background = np.float32([0, -300])
        return tf.cast(1e5 * tf.sigmoid(logits + background), tf.int32)

    return traced(model)


def test_low_scores_are_judged_by_their_logits():
    assert tfgraft.convert(low_scores(0), "right.onnx", data=IMAGES).verdict == "verified"

    tfgraft.convert(low_scores(0.02), "wrong.onnx", verify=False)
    with pytest.raises(tfgraft.ParityError):
        tfgraft.verify(low_scores(0), "wrong.onnx", data=IMAGES)
