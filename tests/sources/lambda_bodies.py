# ruff: noqa: UP030, UP031, UP032
"""Functions as people give them to Lambda layers, in the syntax that Python 2.7 and 3 share.

`python lambda_bodies.py` adds the running Python's bytecode for them to lambda_bytecode.json.
"""

import base64
import json
import marshal
import os
import sys
import zlib

K = tf = np = None  # the tests fill these in
if tf:  # Python 3.11 calls the members of an imported name in another way
    import tensorflow as tf


def scaling(x):
    return -((x / 127.5 - 1.0) ** 2) * 0.11 + x[:, ::-1] % 3 - x[..., :1][0:][:2][:][0:2]


def distance(x):
    first, second = x[:, :2], x[:, 2:]
    first, second = second * 2, first
    total = K.sum(K.square(first - second), axis=1, keepdims=True)
    total += 1
    return K.sqrt(K.maximum(total, K.epsilon()))


def local_imports(x, factor=3, *more, **options):
    import math

    import tensorflow as flow
    from keras import backend as B

    options.update({"axis": -1, "keepdims": True})
    return flow.reduce_max(*[x], **options) * math.sqrt(factor) + B.mean(x, *more, **options)


def branches(x, mode="b", mask=None):
    if K.ndim(x) == 2 and mode not in ("a", "c") and mask is None:
        x = x * (mask or 2)
    elif 1 < K.ndim(x) <= 3:
        raise ValueError("{0} is unknown".format(mode))
    return x + 1 if not K.int_shape(x)[1] > 3 else x - np.array([1, 2, 3, 4])


def loops(x):
    shape, parts = x.get_shape().as_list(), []
    for index, scale in enumerate([0.5, 2.0]):
        parts.append(x[:, index] * scale)
    parts += [x[:, i] * len(shape) for i in range(shape[1]) if i != 2]
    shape[0], count = -1, 0
    while count < 2:
        count += 1
    return K.reshape(K.stack(parts[:4], 1), tuple(size for size in shape)) * sum(n for n in (count, 4))


def inner_function(x):
    shift = 2.0
    return tf.map_fn(lambda row, power=2: (row + shift) ** power, x)


def division(x):
    return x[:, : int(7 / 2)] * (1 / 2 + 1) + tf.cast(tf.cast(x, "int32") / 2, "float32")[:, :1] / 4


BODIES = [scaling, distance, local_imports, branches, loops, inner_function, division]
PATH = os.path.join(os.path.dirname(os.path.abspath(__file__)), "lambda_bytecode.json")

if __name__ == "__main__":
    with open(__file__) as source:
        functions = {"__name__": "bodies", "__file__": "bodies.py"}
        exec(compile(source.read(), "C:\\model.py", "exec"), functions)
    with open(PATH) as file:
        stored = json.load(file)
    dumps = [base64.b64encode(marshal.dumps(body.__code__)).decode() for body in functions["BODIES"]]
    packed = base64.b64encode(zlib.compress(" ".join(dumps).encode(), 9)).decode()
    stored["%d.%d" % sys.version_info[:2]] = packed
    with open(PATH, "w") as file:
        json.dump(stored, file, indent=1, sort_keys=True)
