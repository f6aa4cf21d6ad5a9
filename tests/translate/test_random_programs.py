"""Random chains of ops, shapes and types, translated, simplified and compared with TensorFlow.

Values are small whole numbers, so that rounding cannot tip a comparison.
Set TFGRAFT_TEST_PROGRAMS to try more than the default number.
"""

import os

import numpy as np
import pytest
import tensorflow as tf
from translation import Traced

from tfgraft_passes.simplify.exact_resize import ExactResize
from tfgraft_passes.simplify.sweeps import simplify

DTYPES = (np.float32, np.float32, np.float64, np.float16, np.int32, np.int64, np.int16)


class Steps:
    """Each public method takes a tensor, and its shape on the sample, to another tensor."""

    def __init__(self, rng):
        self._rng = rng

    def _pick(self, *options):
        return options[self._rng.integers(len(options))]

    def _below(self, *bounds):
        return int(self._rng.integers(*bounds))

    def _axis(self, shape):
        return self._below(-len(shape), len(shape))

    def _numbers(self, x, shape):
        return tf.constant(self._rng.choice([-3, -2, -1, 1, 2, 3], shape), x.dtype)

    def binary(self, x, shape):
        other = self._numbers(x, [self._pick(1, n) for n in shape[self._below(len(shape) + 1) :]])
        math = tf.math
        return self._pick(
            tf.add, tf.subtract, tf.multiply, tf.maximum, tf.minimum, math.floordiv, math.floormod
        )(x, other)

    def unary(self, x, shape):
        return self._pick(tf.abs, tf.negative, tf.sign, tf.square, tf.nn.relu, tf.nn.relu6)(x)

    def select(self, x, shape):
        other = tf.reverse(x, [self._axis(shape)])
        return tf.where(self._pick(tf.less, tf.equal, tf.greater_equal)(x, other), x, -other)

    def cast(self, x, shape):
        return tf.cast(x, self._pick(*DTYPES))

    def index(self, x, shape):
        def item(n):
            bounds = (self._pick(None, self._below(-n - 1, n + 2)) for _ in range(2))
            some = slice(*bounds, self._pick(1, 1, 2, -1, -2))
            return self._pick(self._below(-n, n), some if range(n)[some] else slice(None))

        start, stop = sorted(self._below(len(shape) + 1) for _ in range(2))
        items = [*map(item, shape[:start]), ..., *map(item, shape[stop:])]
        items.insert(self._below(len(items) + 1), None)
        return x[tuple(items)]

    def transpose(self, x, shape):
        return tf.transpose(x, self._rng.permutation(len(shape)))

    def reshape(self, x, shape):
        return tf.reshape(x, self._pick([-1, shape[-1]], [tf.shape(x)[0], -1], [1, tf.shape(x)[0], -1, 1]))

    def reduce(self, x, shape):
        reduction = self._pick(tf.reduce_sum, tf.reduce_max, tf.reduce_min)
        return reduction(x, self._axis(shape), keepdims=len(shape) == 1 or self._pick(True, False))

    def order(self, x, shape):
        axis = self._axis(shape)
        flags = self._pick(True, False), self._pick(True, False)
        return self._pick(
            tf.cumsum(x, axis, *flags), tf.roll(x, self._below(-5, 5), axis), tf.math.top_k(x, 1)[0]
        )

    def join(self, x, shape):
        return self._pick(tf.concat, tf.stack)([x, tf.abs(x)], self._axis(shape))

    def pad(self, x, shape):
        amounts = [[self._below(min(n, 3)) for _ in range(2)] for n in shape]
        return tf.pad(x, amounts, self._pick("CONSTANT", "REFLECT", "SYMMETRIC"))

    def gather(self, x, shape):
        axis = self._axis(shape)
        return tf.gather(x, self._rng.integers(shape[axis], size=self._pick([3], [2, 1])), axis=axis)

    def window(self, x, shape):
        channels = shape[-1]
        x = tf.cast(tf.reshape(x, [1, tf.shape(x)[0] if len(shape) > 1 else 1, -1, channels]), tf.float32)
        size, stride = [self._below(1, 4), self._below(1, 4)], self._below(1, 4)
        kernel = self._numbers(x, [*size, channels, 2])
        return self._pick(
            tf.nn.conv2d(x, kernel, stride, "SAME"),
            tf.nn.depthwise_conv2d(x, kernel, [1] * 4, "SAME", dilations=[stride] * 2),
            tf.nn.max_pool2d(x, size, stride, "SAME"),
            tf.image.resize(x, [self._below(1, 8), self._below(1, 8)], "nearest"),
        )

    def product(self, x, shape):
        x = tf.cast(x, tf.float32)
        return tf.einsum("...i,ij->...j", x, self._numbers(x, [shape[-1], 2]))

    def branch(self, x, shape):
        return tf.cond(tf.reduce_max(x) > 2, lambda: self.unary(x, shape), lambda: self.select(x, shape))

    def scan(self, x, shape):
        return tf.scan(tf.subtract, x, reverse=self._pick(True, False))


def program(seed, sample):
    """A function that takes the same steps each time, chosen to fit the sample."""
    names, plan, value = [name for name in vars(Steps) if name[0] != "_"], [], tf.constant(sample)

    def take(x, name, step_seed, shape):
        return tf.clip_by_value(getattr(Steps(np.random.default_rng(step_seed)), name)(x, shape), -9, 9)

    rng = np.random.default_rng(seed)
    for _ in range(7):
        step = rng.choice(names), rng.integers(2**31), list(value.shape)
        # In a graph, where both branches of a conditional draw their choices.
        [result] = Traced(lambda x, step=step: take(x, *step), value.numpy()).expected()
        if result.ndim <= 4 and result.size <= 400:
            plan.append(step)
            value = tf.constant(result)

    def function(x):
        results = [x]
        for step in plan:
            results.append(take(results[-1], *step))
        return results[len(results) // 2], results[-1]

    return function


@pytest.mark.parametrize("seed", range(int(os.environ.get("TFGRAFT_TEST_PROGRAMS", 40))))
def test_random_program(seed):
    rng = np.random.default_rng([seed, 1])
    sample = rng.integers(-5, 6, rng.integers(1, 5, rng.integers(1, 5))).astype(
        DTYPES[rng.integers(len(DTYPES))]
    )
    traced = Traced(program(seed, sample), sample, dynamic=np.flatnonzero(rng.random(4) < 0.4).tolist())
    traced.check(int(rng.choice([13, 15, 18, 21, 25])), [ExactResize(), simplify][: seed % 2 * 2])
