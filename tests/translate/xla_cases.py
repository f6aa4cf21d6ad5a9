"""XLA's own ops, and the fused convolutions: name -> (function, *inputs)."""

import numpy as np
import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla
from tensorflow.compiler.xla import xla_data_pb2 as protos
from translation import integers, ints, normal

CUBE, IMAGE, KERNEL = normal(3, 4, 5), normal(2, 6, 7, 4), normal(3, 2, 4, 6)


def conv(x, kernel, layouts, strides, pads, spacing, dilations, groups=1, v2=True):
    """In a layout, `n` and `c` are the batch and the channels, `i` and `o` the kernel's, and digits are spatial."""
    axes = protos.ConvolutionDimensionNumbers()
    for role, layout in zip(("input", "kernel", "output"), layouts.split(), strict=True):
        fields = {"n": "batch", "c": "feature", "i": "input_feature", "o": "output_feature"}
        for letter in fields.keys() & set(layout):
            setattr(axes, f"{role}_{fields[letter]}_dimension", layout.index(letter))
        getattr(axes, f"{role}_spatial_dimensions").extend(layout.index(str(i)) for i in range(len(strides)))
    return xla.conv(x, kernel, strides, pads, spacing, dilations, axes, groups, use_v2=v2)


def dot(x, y, inner, batch=((), ()), **options):
    names = [f"{side}_{kind}_dimensions" for kind in ("contracting", "batch") for side in ("lhs", "rhs")]
    return xla.dot_general(
        x, y, protos.DotDimensionNumbers(**dict(zip(names, inner + batch, strict=True))), **options
    )


def gather(x, starts, sizes, **axes):
    return xla.gather(x, starts, protos.GatherDimensionNumbers(**axes), sizes)


def pool(x, start, combine, *window, **options):
    scalars = [tf.TensorSpec([], x.dtype)] * 2
    reducer = tf.function(lambda a, b: combine(a, b), autograph=False).get_concrete_function(*scalars)
    return xla.reduce_window(x, tf.constant(start, x.dtype), reducer, *window, **options)


def fused(x, size, corners, mode, strides, padding):
    pads = [[0, 0], [2, 1], [0, 2], [0, 0]]
    options = {"mode": mode, "strides": [1, *strides, 1], "padding": padding, "resize_align_corners": corners}
    return tf.raw_ops.FusedResizeAndPadConv2D(input=x, size=size, paddings=pads, filter=KERNEL, **options)


CASES = {
    "fused_resize": (
        lambda x: [
            fused(x, [12, 14], False, "REFLECT", [1, 1], "VALID"),
            fused(x, [9, 5], True, "SYMMETRIC", [2, 3], "SAME"),
            fused(x, tf.shape(x)[1:3] + 3, False, "SYMMETRIC", [1, 2], "SAME"),
        ],
        IMAGE[:1],
    ),
    "xla_conv": (
        lambda x: [
            conv(x, KERNEL, "n01c 01io n01c", [2, 1], [[1, 1], [0, 2]], [1, 1], [1, 2]),
            conv(x, KERNEL, "n10c 01io c0n1", [1, 1], [[-1, 2], [2, -2]], [2, 3], [1, 1], v2=False),
            conv(x, KERNEL[:, :, :2].T, "n01c oi01 nc01", [1, 2], [[0, 0], [1, 0]], [1, 1], [1, 1], 2),
            conv(x[0], KERNEL[0], "0nc 0io n0c", [2], [[1, 1]], [1], [2]),
        ],
        IMAGE,
    ),
    "xla_dot": (
        lambda x, y, small: [
            dot(x, y, ([2], [0]), use_v2=True),
            dot(x, y, ([2], [0]), ([1], [2])),
            dot(x, y, ([1, 2], [2, 0]), ([0], [1]), use_v2=True),
            dot(x[0, 0], y[0], ([], [])),
            dot(small, small, ([1], [1]), preferred_element_type=np.int32),
        ],
        CUBE,
        normal(5, 3, 4),
        integers(-128, 128, 3, 9, dtype=np.int8),
    ),
    **{
        f"xla_slices_{name}": (
            lambda x, at: [
                xla.dynamic_slice(x, at, [2, 4, 1]),
                xla.dynamic_update_slice(x, -x[:2, :2, :3], at),
                xla.dynamic_update_slice(x, -x[:, :1], at),
                xla.dynamic_update_slice(x, -x, at),
                xla.dynamic_update_slice(x > 0, x[:1] < 0, at),
            ],
            CUBE,
            at,
        )
        for name, at in {"inside": ints(1, 0, 2), "clamped": ints(-1, 9, 4)}.items()
    },
    "xla_pad": (lambda x: xla.pad(x, 7.0, [1, -1, 0], [0, 2, -3], [0, 2, 1]), CUBE),
    "xla_gather": (
        lambda x, at: [
            gather(
                x,
                at,
                [1, 2, 5],
                offset_dims=[1, 2],
                collapsed_slice_dims=[0],
                start_index_map=[1, 0],
                index_vector_dim=1,
            ),
            gather(
                x,
                at,
                [2, 3, 1],
                offset_dims=[0, 3],
                collapsed_slice_dims=[2],
                start_index_map=[2],
                index_vector_dim=2,
            ),
            gather(x, at, [2, 2, 2], offset_dims=[0, 1, 3], start_index_map=[2, 0, 1], index_vector_dim=0),
        ],
        CUBE,
        integers(-1, 6, 3, 2),
    ),
    "xla_pooling": (
        lambda x: [
            pool(
                x, -np.inf, tf.maximum, [1, 3, 2, 1], [1, 2, 2, 1], padding=[[0, 0], [1, 1], [0, 1], [0, 0]]
            ),
            pool(x, 0, tf.add, [1, 2, 2, 1], [1, 1, 2, 1], [1, 2, 1, 1], [1, 1, 2, 1]),
            pool(x, np.inf, tf.minimum, [1, 1, 1, 3], padding=[[0, 0]] * 3 + [[2, 0]]),
        ],
        IMAGE,
    ),
    "xla_sort": (lambda x: [xla.sort(x), *xla.key_value_sort(x, x * x)], CUBE),
}
