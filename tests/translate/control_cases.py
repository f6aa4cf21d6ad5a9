"""Loops, conditionals and lists: name -> (function, *inputs)."""

import numpy as np
import tensorflow as tf
from translation import normal

X = normal(4, 3)
THREE = np.int32(3)


def loop(count, body, *state, **options):
    def step(i, *state):
        return [i + 1, *body(i, *state)]

    return tf.while_loop(lambda i, *_: i < count, step, [0, *state], **options)[1:]


def array(size, **options):
    return tf.TensorArray(tf.float32, size, **options)


def until_large(x):
    def step(i, y, log):
        return i + 1, y * 2, log.write(i, y)

    start = [0, x, array(0, dynamic_size=True)]
    turns, y, log = tf.while_loop(lambda i, y, _: tf.reduce_max(y) < 50, step, start)
    return turns, y, log.stack()


def fibonacci(x):
    start = array(6, clear_after_read=False).write(0, x[0]).write(1, x[1])
    return loop(4, lambda i, log: [log.write(i + 2, log.read(i) + log.read(i + 1))], start)[0].stack()


def written_in_branches(x, n):
    def step(i, log):
        return [tf.cond(i % 2 > 0, lambda: log.write(i, x[i]), lambda: log.write(i, -x[0]))]

    return loop(n, step, array(n))[0].stack()


def written_by_inner_loop(x, n):
    def outer(i, log):
        return loop(2, lambda j, log: [log.write(i * 2 + j, x[i] + x[j])], log)

    return loop(n, outer, array(n * 2))[0].stack()


def growing(x, n):
    invariants = [tf.TensorShape([]), tf.TensorShape([None, None])]
    return loop(n, lambda i, y: [tf.concat([y, y[:1] * 2], 0)], x, shape_invariants=invariants)


def uneven(x, n):
    return loop(n, lambda i, log: [log.write(n - 1 - i, x[:i])], array(n, infer_shape=False))[0].concat()


def nested_conditions(x):
    def inner():
        return tf.cond(x[0, 0] > x[0, 1], lambda: (x + 1, x[0]), lambda: (x * x, x[1]))

    wanted = tf.reduce_sum(x) > 0
    first, second = tf.cond(wanted, inner, lambda: (tf.ones_like(x), loop(2, lambda i, y: [y * 3], x[2])[0]))
    return tf.cond(wanted, lambda: first - second, lambda: first), tf.cond(wanted, lambda: 1, lambda: 2)


def shape_known_in_one_branch(x):
    rows = x[x[:, 0] < 9]
    return tf.cond(tf.shape(rows)[0] > 4, lambda: tf.ensure_shape(rows, [5, 3]), lambda: rows), tf.shape(rows)


CASES = {
    "counted": (lambda x, n: loop(n, lambda i, y: [y * x + tf.cast(i, tf.float32)], x), X, THREE),
    "never_entered": (lambda x, n: loop(n, lambda i, y: [y * x], x), X, np.int32(-2)),
    "limited": (lambda x, n: loop(n, lambda i, y: [y + x], x, maximum_iterations=2), X, THREE),
    "swapped": (lambda x, n: loop(n, lambda i, y, z: [z, y], x, -x), X, THREE),
    "until_large": (until_large, X),
    "scan": (lambda x: [tf.scan(lambda a, y: a * 0.5 + y, x, reverse=r) for r in (False, True)], X),
    "folds": (lambda x: [f(lambda a, y: a * 0.5 - y, x) for f in (tf.foldl, tf.foldr)], X),
    "nested_map": (lambda x: tf.map_fn(lambda row: tf.map_fn(lambda y: y * row, row), x), X),
    "read_and_written": (fibonacci, X),
    "written_backwards": (
        lambda x, n: loop(n, lambda i, log: [log.write(n - 1 - i, x[i])], array(n))[0].stack(),
        X,
        THREE,
    ),
    "written_in_branches": (written_in_branches, X, THREE),
    "written_by_inner_loop": (written_by_inner_loop, X, THREE),
    **{
        f"overwritten_{n}_times": (
            lambda x, n: loop(n, lambda i, log: [log.write(1, x[i] * 2)], array(4).unstack(x))[0].stack(),
            X,
            np.int32(n),
        )
        for n in (0, 3)
    },
    "scan_of_one_row": (lambda x: tf.scan(tf.add, x), X[:1]),
    "out_of_order": (lambda x: array(3).write(2, x[0]).write(0, x[1]).write(1, x[2]).stack(), X),
    "scattered": (lambda x: [(log := array(4).scatter([2, 0, 3, 1], x)).gather([1, 2]), log.size()], X),
    "split": (lambda x: array(2, infer_shape=False).split(x, [1, 3]).read(1), X),
    "growing": (growing, X, THREE),
    "uneven": (uneven, X, THREE),
    "outer_condition": (
        lambda x, p: loop(2, lambda i, y: [tf.cond(p, lambda: y + 1, lambda: x)], x),
        X,
        True,
    ),
    "shape_known_in_one_branch": (shape_known_in_one_branch, X),
    "conditions_true": (nested_conditions, abs(X)),
    "conditions_false": (nested_conditions, -abs(X)),
    **{
        f"switch_{i}": (
            lambda x, i: tf.switch_case(i, [lambda: x, lambda: x[0], lambda: x[1:] * 2]),
            X,
            np.int32(i),
        )
        for i in (-1, 0, 1, 7)
    },
}
