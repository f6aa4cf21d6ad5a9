"""What depends on no input is computed, whether or not its op has a translation."""

import numpy as np
import pytest
import tensorflow as tf
from control_cases import loop
from translation import Traced, normal, op_counts

from tfgraft.errors import UnsupportedError
from tfgraft.translate.unsupported import require_supported

X, W = normal(2, 3, 4), np.abs(normal(4, 300))


def old_tensordot(x):
    """As TensorFlow 1 wrote `dense` for a rank above 2."""
    free, _ = tf.raw_ops.ListDiff(x=tf.range(tf.rank(x)), y=[1])
    return tf.transpose(x, tf.concat([free, [1]], 0))


CASES = {
    "permutation": old_tensordot,
    "no_translation": lambda x: x @ tf.math.special.spence(W),
    "after_a_large_result": lambda x: x @ tf.math.special.dawsn(tf.split(tf.tile(W, [1, 8]), 2, 1)[1]),
    "from_a_static_size": lambda x: x * tf.math.special.expint(tf.cast(tf.shape(x)[2], tf.float32)),
    "hashed_text": lambda x: x + tf.cast(tf.strings.to_hash_bucket_strong(["a"], 9, [1, 2]), tf.float32),
    "complex": lambda x: x * tf.math.real(tf.linalg.eigvals(tf.constant([[1.0, 2], [0, 3]])))[0],
    "in_a_loop": lambda x: loop(2, lambda i, y: [y * tf.math.special.spence(0.3)], x),
}


@pytest.mark.parametrize("name", CASES)
def test_constants_are_computed(name):
    counts = op_counts(Traced(CASES[name], X, dynamic=[0]).check())
    assert "NonZero" not in counts


@pytest.mark.parametrize(
    "constant",
    [
        lambda: tf.random.poisson([4], 3.0),
        lambda: tf.cast(tf.strings.length(tf.io.read_file("weights.txt")), tf.float32),
        lambda: tf.reduce_sum(tf.math.special.spence(tf.fill([1 << 14, 1 << 14], 2.0))),
        lambda: tf.math.special.spence(tf.random.stateless_uniform([4], [1, 2])),
    ],
)
def test_noise_files_and_huge_results_are_not(constant):
    with pytest.raises(UnsupportedError):
        require_supported(Traced(lambda x: x + constant(), X).translated())


def test_a_loop_variable_is_no_constant_for_starting_as_one():
    def model(x):
        return loop(3, lambda i, y, z: [y + z, tf.math.special.spence(z)], x, tf.constant(0.3))

    with pytest.raises(UnsupportedError, match="Spence"):
        require_supported(Traced(model, X).translated())
