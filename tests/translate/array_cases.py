"""Indexing, scatters, sparse tensors and strings: name -> (function, *inputs)."""

import numpy as np
import tensorflow as tf
from translation import floats, integers, ints, normal, texts

raw = tf.raw_ops
X, CUBE = normal(5, 3), normal(3, 4, 5)
MASKED = np.where(X > 0, X, 0)
IDS, SORTED = ints(2, -1, 0, 2, 4), ints(0, 0, 2, 2, 4)
REPEATS = ints([1], [3], [1])
WORDS = texts("Hello, World", "", " two  gaps\there ", "ÉCOLE a,b,,")


def ragged(x):
    return tf.RaggedTensor.from_row_lengths(x, [2, 0, 3])


def lists(x):
    items = raw.TensorListScatterV2(tensor=x, indices=[4, 0, 1, 6, 2], element_shape=[3], num_elements=-1)
    pushed = raw.TensorListPushBack(input_handle=items, tensor=x[0])
    popped = raw.TensorListPopBack(input_handle=items, element_shape=[3], element_dtype=x.dtype)[0]
    return [items, pushed, popped, *(raw.TensorListResize(input_handle=items, size=n) for n in (2, 9))]


CASES = {
    "slices": (
        lambda x: [
            *(x[1], x[-1, :, 2], x[..., -2], x[:, None, ..., None, 1], x[::-1, 3:0:-2], x[None, 1:, -9:9]),
            *(x[2:1], x[:, -9::-1], x[..., ::-2, 0], x[0, ..., 1, 2], x[:, 9::-1], x[:, :-9:-1]),
        ],
        CUBE,
    ),
    "computed_slices": (
        lambda x, i: [x[i], x[:, i:], x[..., ::i], tf.slice(x, [0, -i, 0], [-1, -i, 2])],
        CUBE,
        np.int32(-2),
    ),
    "splits": (lambda x: [*tf.split(x, 2, 1), *tf.split(x, [1, -1, 2], -1), *tf.unstack(x, 3)], CUBE),
    "joins": (
        lambda x: [
            tf.concat([x, x[:, :0], x], -2),
            tf.stack([x, x], -1),
            raw.Concat(concat_dim=0, values=[x, x]),
        ],
        CUBE,
    ),
    "pads": (
        lambda x: [
            tf.pad(x, [[0, 0], [2, 1], [0, 3]], mode) for mode in ("CONSTANT", "REFLECT", "SYMMETRIC")
        ],
        CUBE,
    ),
    "computed_pads": (
        lambda x, p: [tf.pad(x, p, "SYMMETRIC"), tf.pad(x, p, constant_values=3)],
        X,
        ints([2, 0], [1, 2]),
    ),
    "empty_reshape": (lambda x: [tf.reshape(x[:0], [3, 0]), tf.reshape(x[:0], [-1, 3])], X),
    "reversals": (lambda x: [tf.reverse(x, [0, -1]), raw.Reverse(tensor=x, dims=[False, True, False])], CUBE),
    "reverse_sequence": (lambda x, n: tf.reverse_sequence(x, n, 2, 1), CUBE, ints(0, 5, 2, 1)),
    "roll": (lambda x, n: [tf.roll(x, [1, -7], [0, -1]), tf.roll(x, n, 1)], CUBE, np.int32(6)),
    "repeat": (
        lambda x, n: [tf.repeat(x, n, 1), tf.repeat(x, 2, 0), tf.broadcast_to(x, [2, 5, 3])],
        X,
        ints(2, 0, 1),
    ),
    "shapes": (lambda x: [tf.size(x), raw.Rank(input=x), *tf.shape_n([x, x[0]]), tf.squeeze(x[:1], 0)], CUBE),
    "broadcast_shape": (lambda x: tf.broadcast_dynamic_shape(tf.shape(x[:, :1]), tf.shape(x[0])), CUBE),
    "meshgrid": (lambda x: tf.meshgrid(x[0], x[:, 0]), X),
    "gathers": (
        lambda x, i: [
            tf.gather(x, i, axis=-1),
            tf.gather(x, i, batch_dims=1),
            tf.gather(x, i, axis=2, batch_dims=1),
        ],
        CUBE,
        integers(0, 4, 3, 2, 2),
    ),
    "gather_nd": (
        lambda x, i: [tf.gather_nd(x, i), tf.gather_nd(x, i, batch_dims=1)],
        CUBE,
        integers(0, 3, 3, 2),
    ),
    "one_hot": (
        lambda i: [tf.one_hot(i, 4), tf.one_hot(i, 3, 5, -1, axis=0), tf.one_hot(i, 3, True, False)],
        IDS,
    ),
    "masking": (
        lambda x: [tf.boolean_mask(x, x[:, 0] > 0), tf.where(x > 9), tf.sequence_mask(tf.argmax(x, 1))],
        X,
    ),
    **{
        f"search_{size}": (
            lambda table, x: [tf.searchsorted(table, x, side) for side in ("left", "right")],
            np.sort(integers(0, 40, 2, size)),
            integers(-2, 43, 2, 30),
        )
        for size in (5, 128)
    },
    "bucketize": (
        lambda x: [raw.Bucketize(input=x, boundaries=b) for b in ([0, 1.0], list(range(-50, 50)))],
        np.round(X),
    ),
    "unravel": (lambda i: tf.unravel_index(i, [2, 3]), SORTED),
    "unique": (lambda x: [*tf.unique(x), *tf.unique_with_counts(x), *raw.ListDiff(x=x, y=[0, 4])], IDS),
    "unique_rows": (lambda x: raw.UniqueV2(x=x, axis=[0]), integers(0, 2, 9, 2)),
    "in_place": (
        lambda x: [
            *(
                getattr(raw, f"Inplace{k}")(x=x + n, i=[3, 0], v=x[:2])
                for n, k in enumerate(("Update", "Add", "Sub"), 1)
            ),
            raw.TensorStridedSliceUpdate(input=x, begin=[1], end=[5], strides=[2], value=x[:2]),
            raw.Empty(shape=tf.shape(x), dtype=tf.int32, init=True),
        ],
        X,
    ),
    "list_ops": (
        lambda x: [
            *(
                raw.TensorListStack(input_handle=each, element_shape=[3], element_dtype=x.dtype)
                for each in lists(x)
            ),
            raw.TensorListElementShape(input_handle=lists(x)[0], shape_type=tf.int32),
        ],
        X,
    ),
    "fixed_format_vectors": (
        lambda x: [raw.DataFormatVecPermute(x=x[:4]), raw.DataFormatVecPermute(x=x[:2])],
        IDS,
    ),
    "permutation": (tf.math.invert_permutation, ints(2, 0, 3, 1)),
    "scatter_nd": (lambda i, x: tf.scatter_nd(i, x[:3], [4, 3]), REPEATS, X),
    "scatter_points": (lambda x, i: tf.tensor_scatter_nd_update(x, i, [[7.0, 8]]), X, ints([[0, 1], [4, 2]])),
    **{
        f"scatter_{kind}": (
            lambda x, i, k=kind: getattr(tf, f"tensor_scatter_nd_{k}")(x, i, x[2:]),
            X,
            REPEATS,
        )
        for kind in ("add", "sub", "max", "min")
    },
    **{
        f"unsorted_{kind}_{dtype.__name__}": (
            lambda x, i, k=kind: getattr(tf.math, f"unsorted_segment_{k}")(x, i, 6),
            (X * 3).astype(dtype),
            IDS,
        )
        for kind in ("sum", "prod", "max", "min")
        for dtype in (np.float32, np.int32, np.float16)
    },
    **{
        f"segment_{kind}_{dtype.__name__}": (
            getattr(tf.math, f"segment_{kind}"),
            (X * 3).astype(dtype),
            SORTED,
        )
        for kind in ("sum", "mean", "prod", "max", "min")
        for dtype in (np.float32, np.int64)
    },
    "sparse_segments": (
        lambda x, i: [
            tf.sparse.segment_sqrt_n(x, i[::-1], i),
            tf.sparse.segment_mean(x, i, i, num_segments=7),
        ],
        X,
        SORTED,
    ),
    "partition": (lambda x, i: tf.dynamic_partition(x, i, 5), X, SORTED),
    "stitch": (
        lambda x, i: [tf.dynamic_stitch([j, [1, 3]], [x, x[:2]]) for j in (i, [4, 0, 2, 1, 0])],
        X,
        SORTED,
    ),
    "bincount": (
        lambda i, w: [
            tf.math.bincount(i),
            tf.math.bincount(i, w, minlength=7, axis=-1),
            tf.math.bincount(i, maxlength=3, axis=-1, binary_output=True),
        ],
        integers(0, 5, 5, 3),
        X,
    ),
    "histogram": (lambda x: tf.histogram_fixed_width(x, [-1.0, 1.0], 4), np.round(CUBE * 2) / 2),
    "confusion": (lambda i: tf.math.confusion_matrix(i, i[::-1], 5), SORTED),
    "sparse": (
        lambda x: [
            tf.sparse.to_dense(s := tf.sparse.from_dense(x), 9),
            tf.sparse.sparse_dense_matmul(s, x, adjoint_a=True),
            tf.sparse.to_dense(tf.sparse.transpose(s * x)),
            tf.sparse.to_dense(tf.sparse.reshape(s, [3, -1])),
            tf.sparse.reduce_sum(s, 1),
            tf.sparse.add(s, x),
        ],
        MASKED,
    ),
    "sparse_embedding": (
        lambda i: tf.nn.safe_embedding_lookup_sparse(tf.constant(X), tf.sparse.from_dense(i)),
        np.array([[1, 0, 3], [0, 0, 0], [4, 4, 0]]),
    ),
    "ragged": (
        lambda x: [
            ragged(x).to_tensor(-1.0),
            ragged(x).to_tensor(shape=[4, 2, 3]),
            tf.reduce_mean(ragged(x)[::2], 1),
            tf.gather(ragged(x), [2, 0]).to_tensor(),
            tf.RaggedTensor.from_value_rowids(ragged(x), [0, 2, 2]).to_tensor(),
            tf.sparse.to_dense(ragged(x[:, 0]).to_sparse()),
        ],
        X,
    ),
    "ragged_range": (
        lambda n: [tf.ragged.range(n).to_tensor(), tf.math.bincount(tf.ragged.range(n), axis=-1)],
        SORTED,
    ),
    **{
        f"ctc_{merge}": (
            lambda x, n, m=merge: [
                tf.sparse.to_dense((r := tf.nn.ctc_greedy_decoder(x, n, m))[0][0], -1),
                r[1],
            ],
            normal(9, 3, 3),
            ints(9, 0, 5),
        )
        for merge in (True, False)
    },
    "opset20_string_case": (
        lambda x: [tf.strings.lower(x), tf.strings.upper(x[:, None]), tf.strings.lower(x, "utf-8")],
        WORDS,
    ),
    "string_moves": (lambda x: [tf.where(x == "", "none", x), tf.tile(x[::-1], [2]), tf.unique(x)[1]], WORDS),
    "string_numbers": (
        lambda x: [tf.strings.to_number(x), tf.as_string(tf.strings.to_number(x, tf.int32))],
        texts("-12", "7"),
    ),
    "hashed_integers": (
        lambda x: tf.strings.to_hash_bucket_fast(tf.as_string(x), 1_000_003),
        np.array([[sign * 7**n for n in range(23)] + [0, 10, sign * 2**63 - (sign > 0)] for sign in (1, -1)]),
    ),
    "opset20_join": (
        lambda x: [tf.strings.join([x, x[0], x], "-"), x + "!", tf.strings.reduce_join(x, 0, separator=" ")],
        WORDS,
    ),
    "opset20_split": (lambda x: [tf.strings.split(x, s).to_tensor("?") for s in (None, ",")], WORDS),
    "opset20_patterns": (
        lambda x: [
            *(tf.strings.regex_replace(x, *rule) for rule in (("[,a-c]", ""), ("l", "LL"), ("[o,]", " "))),
            *(tf.strings.regex_full_match(x, "H.*d"), x == x[::-1]),
        ],
        WORDS,
    ),
    "fake_quant": (
        lambda x: [
            tf.quantization.fake_quant_with_min_max_args(x, *options)
            for options in ((-1, 1), (-1, 1, 8, True), (0, 6), (0.5, 2, 4), (-2, 1, 16))
        ],
        np.arange(-300, 300, dtype=np.float32) / 255,
    ),
    "fake_quant_beside_halves": (
        lambda x: [
            tf.quantization.fake_quant_with_min_max_args(x, 0, 5.9997),
            tf.quantization.fake_quant_with_min_max_vars(x, 0.0, 5.9997),
            tf.quantization.fake_quant_with_min_max_vars_per_channel(x[..., None], [0.0], [5.9997]),
        ],
        np.float32(np.arange(0.5, 255)[:, None] * 5.9997 / 255 * (1 + 6e-8 * np.arange(-4, 5))),
    ),
    "fake_quant_vars": (
        lambda x: [
            tf.quantization.fake_quant_with_min_max_vars(x, tf.reduce_min(x), tf.reduce_max(x)),
            tf.quantization.fake_quant_with_min_max_vars_per_channel(x, floats(-1, 0, -3), floats(1, 2, 0.5)),
            tf.quantization.fake_quant_with_min_max_vars(x, 0.0, 0.0),
        ],
        X,
    ),
    "quantised_weights": (
        lambda x: x @ tf.quantization.fake_quant_with_min_max_args(np.tile(X, (13, 11))[:64, :32], -2, 2),
        normal(4, 64),
    ),
    "quantised_layer": (
        lambda x: (q := tf.quantization.fake_quant_with_min_max_args)(
            tf.nn.relu6(tf.nn.conv2d(q(x, -3, 3), q(CUBE[None], -2, 2), 1, "SAME") + CUBE[0, 0]), 0, 6
        ),
        normal(1, 4, 4, 4),
    ),
    "quantize_and_dequantize": (
        lambda x: [
            tf.quantization.quantize_and_dequantize_v2(x, -1, 1.5, range_given=True),
            tf.quantization.quantize_and_dequantize_v2(x, 0, 0, num_bits=4, narrow_range=True),
            tf.quantization.quantize_and_dequantize_v2(x, 0, 2, signed_input=False, range_given=True),
        ],
        X,
    ),
    **{
        f"dequantize_{mode}_{dtype.name}": (
            lambda x, m=mode, t=dtype: tf.quantization.dequantize(
                *tf.quantization.quantize(x, -1.3, 2, t, m), m
            ),
            X,
        )
        for mode in ("MIN_COMBINED", "MIN_FIRST", "SCALED")
        for dtype in (tf.quint8, tf.qint8)
    },
}
