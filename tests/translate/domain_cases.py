"""Ops at the edges of their domains: name -> (function, *inputs)."""

import numpy as np
import tensorflow as tf
from translation import floats, integers, ints, normal, texts, uniform

raw, inf, nan = tf.raw_ops, np.inf, np.nan
LARGE = np.array([[2**62 + 1, 2**53 + 1, -7], [2**62 + 3, 3, 2**40 + 1]])
UNSIGNED = np.array([[2**64 - 1, 5, 2**63], [2**63 - 1, 2**63 + 1, 0]], np.uint64)
LARGE_IMAGE = integers(2**60, 2**61, 2, 4, 6, 4, dtype=np.int64)
FLAT = integers(-4, 5, 2, 5, 2).astype(np.float32) @ floats([1, 0, 2], [0, 1, -1])  # of rank 2
BOXES = uniform(0, 0.4, 12, 4) + floats(0, 0, 0.5, 0.5)
BAD_PLACES = ints([0, 1], [3, 0], [-1, 0], [2, 3], [1, 4])
NO_ENTRIES = np.zeros((0, 2), np.int64)


def extremes(dtype):
    """Every pair of a dividend and a divisor, but the one whose quotient does not fit."""
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    pairs = [(x, y) for x in (low, low + 1, -7, 0, 7, high) for y in (low, -3, -1, 1, 3, high)]
    return np.array([pair for pair in pairs if pair != (low, -1)], dtype).T


def svd_facts(x, full=False):
    """What holds whichever signs and null vectors are chosen."""
    s, u, v = tf.linalg.svd(x, full_matrices=full)
    rank = tf.shape(s)[-1]
    product = tf.matmul(u[..., :rank] * s[..., None, :], v[..., :rank], adjoint_b=True)
    return [s, product, *(tf.matmul(y, y, adjoint_a=True) for y in (u, v))]


def ragged_range(starts, limits, deltas):
    return list(raw.RaggedRange(starts=starts, limits=limits, deltas=deltas))


def fill_empty_rows(indices, values):
    shape, default = [5, 4], tf.zeros([], values.dtype)
    return list(
        raw.SparseFillEmptyRows(indices=indices, values=values, dense_shape=shape, default_value=default)
    )


def ragged_to_sparse(outer, inner, values):
    return list(raw.RaggedTensorToSparse(rt_nested_splits=[outer, inner], rt_dense_values=values))


def set_operations(x, y):
    kinds = ("union", "intersection", "a-b", "b-a")
    return [list(raw.DenseToDenseSetOperation(set1=x, set2=y, set_operation=kind)) for kind in kinds]


def patches(x):
    return tf.image.extract_patches(x, [1, 3, 3, 1], [1, 2, 2, 1], [1] * 4, "VALID")


def soft_nms(boxes, scores):
    return tf.image.non_max_suppression_with_scores(boxes, scores, 10, 0.5, -1.0, soft_nms_sigma=0.3)


CASES = {
    **{
        f"division_at_the_limits_of_{dtype.__name__}": (
            lambda x, y: [x // y, x % y, tf.truncatediv(x, y), x // 3],
            *extremes(dtype),
        )
        for dtype in (np.int8, np.int16, np.int32, np.int64)
    },
    "large_sums": (lambda x: [tf.reduce_sum(x, 1), tf.reduce_sum(x), tf.reduce_mean(x, -1, True)], LARGE),
    "large_products": (lambda x: [tf.reduce_prod(x, 0), tf.reduce_prod(x[:, :0], 1)], LARGE),
    "large_sums_over_computed_axes": (lambda x, axes: tf.reduce_sum(x, axes), LARGE, ints(-1)),
    "sums_that_wrap": (lambda x: [tf.reduce_sum(x), tf.reduce_prod(x)], ints(2**31 - 1, 5, 77)),
    "large_exponent": (tf.pow, np.array([3, -1]), np.array([2**32 + 1, 2**40])),
    "unsigned_order": (
        lambda x: [tf.reduce_max(x, 1), tf.reduce_min(x), tf.reduce_sum(x, 0), *tf.math.top_k(x, 2)],
        UNSIGNED,
    ),
    "large_pixels_resized": (lambda x: tf.image.resize(x, [7, 5], "nearest"), LARGE_IMAGE),
    "large_pixels_pooled": (lambda x: tf.nn.max_pool2d(x, 3, 2, "SAME"), LARGE_IMAGE),
    "large_pixels_moved": (lambda x: [tf.nn.depth_to_space(x, 2), tf.nn.space_to_depth(x, 2)], LARGE_IMAGE),
    "integer_convolution": (
        lambda x: tf.nn.conv2d(x, np.arange(24, dtype=np.int32).reshape(2, 2, 2, 3), 1, "SAME"),
        integers(2**22, 2**23, 1, 3, 4, 2),
    ),
    "mean_of_no_integers": (lambda x: tf.reduce_mean(x, 1), integers(0, 1, 2, 0)),
    "segment_extremes_with_nan": (
        lambda x: [
            op(x, [0, 0, 1, 1, 2], 4) for op in (tf.math.unsorted_segment_max, tf.math.unsorted_segment_min)
        ],
        floats(nan, 1, 2, nan, 3),
    ),
    "area_of_one_row": (
        lambda x: raw.ResizeArea(images=x, size=[3, 4], align_corners=True),
        normal(1, 1, 5, 2),
    ),
    "poles": (
        lambda x: [tf.math.digamma(x), tf.math.special.bessel_k0(x), tf.math.special.bessel_k1e(x)],
        floats(0, 1, inf),
    ),
    "combined_nms_of_no_images": (
        lambda boxes, scores: list(tf.image.combined_non_max_suppression(boxes, scores, 3, 9)),
        normal(0, 4, 1, 4),
        normal(0, 4, 2),
    ),
    "mean_of_nothing_selected": (lambda x: tf.reduce_mean(tf.boolean_mask(x, x > 9)), floats(1, 2)),
    "groups_from_open_channels": (
        lambda x: tf.nn.conv2d(x, np.arange(48, dtype=np.float32).reshape(2, 2, 2, 6), 2, "SAME"),
        normal(2, 5, 4, 6),
    ),
    "patches_of_a_small_image": (patches, normal(1, 2, 5, 2)),
    "soft_nms_below_zero": (soft_nms, BOXES, uniform(-1.3, 0.5, 12)),
    "segment_sums_with_infinities": (
        lambda x: tf.math.unsorted_segment_sum(x, [0, 0, 1, 2, 3, 3, 4], 6),
        floats(inf, 1, -inf, nan, inf, -inf, 2),
    ),
    "fixed_bad_indices_read": (
        lambda x, i: raw.GatherNd(params=x, indices=i, bad_indices_policy="IGNORE"),
        normal(3, 4, 2),
        BAD_PLACES,
    ),
    "bad_indices_written": (
        lambda x, i, y: [
            raw.ScatterNd(indices=i, updates=y, shape=[3, 4], bad_indices_policy="IGNORE"),
            raw.TensorScatterUpdate(tensor=x, indices=i, updates=y, bad_indices_policy="IGNORE"),
        ],
        normal(3, 4),
        BAD_PLACES,
        normal(5),
    ),
    "svd_at_low_rank": (lambda x: [svd_facts(x), svd_facts(x * 0), svd_facts(x[:, :2], True)], FLAT),
    "full_svd_at_low_rank": (lambda x: svd_facts(x, True), FLAT),
    "lstsq_at_low_rank": (
        lambda x, y: [
            tf.linalg.lstsq(x, y, fast=False),
            tf.linalg.lstsq(tf.linalg.matrix_transpose(x), y[:, :3], fast=False),
            raw.MatrixSolveLs(matrix=x, rhs=y, l2_regularizer=0.5),
        ],
        FLAT,
        normal(2, 5, 2),
    ),
    "sqrtm_at_low_rank": (tf.linalg.sqrtm, floats([[4, 0], [0, 0]], [[4, 2], [0, 0]], [[0, 3], [0, 9]])),
    "ragged_ranges": (ragged_range, ints(0, 5, 9, 2, 3), ints(7, 5, 1, 0, 4), ints(3, 1, -2, 1, 5)),
    "ragged_ranges_of_floats": (lambda x: ragged_range(0.5, x, 0.25), floats(2, 0, 1.1)),
    "ragged_ranges_all_empty": (lambda x: ragged_range(x, x, 1), ints(1, 2)),
    "ragged_ranges_of_no_rows": (lambda x: ragged_range(0, x, 1), ints()),
    "ragged_to_sparse_nested": (ragged_to_sparse, ints(0, 2, 2, 3), ints(0, 0, 3, 4), normal(4, 2)),
    "ragged_to_sparse_empty": (ragged_to_sparse, ints(0, 0), ints(0), normal(0)),
    "empty_rows_out_of_order": (fill_empty_rows, np.array([[3, 2], [0, 1], [3, 0]]), texts("a", "b", "c")),
    "empty_rows_only": (fill_empty_rows, NO_ENTRIES, normal(0)),
    "sparse_reshape_inferred": (
        lambda i: list(raw.SparseReshape(input_indices=i, input_shape=[4, 6], new_shape=[2, -1, 3])),
        np.array([[0, 5], [3, 1]]),
    ),
    "sets": (set_operations, ints([3, 1, 1], [5, -2, 7], [4, 4, 4]), ints([1, 9], [0, 0], [4, 4])),
    "sets_with_nothing_shared": (set_operations, ints([[1, 2]], [[3, 4]]), ints([[5]], [[6]])),
    "sets_that_are_equal": (set_operations, ints([1, 2]), ints([2, 1])),
    "attributes_that_do_not_apply": (
        lambda x: [
            tf.linalg.diag_part(x, align="LEFT_RIGHT"),
            tf.strided_slice(x, [0], [1], [1], begin_mask=1, shrink_axis_mask=1),
        ],
        normal(3, 3),
    ),
    "unique_with_nan": (lambda x: list(tf.unique_with_counts(x)), floats(2, nan, 0, 2, nan, -0.0, 1)),
    "unique_of_nothing": (lambda x: list(tf.unique(x)), ints()),
    "partitions_of_a_matrix": (
        lambda x, i: tf.dynamic_partition(x, i, 3),
        normal(2, 2, 3),
        ints([2, 0], [0, 0]),
    ),
    "opset20_unicode_lower_case": (
        lambda x: tf.strings.lower(x, "utf-8"),
        texts("İSTANBUL", "ΟΔΥΣΣΕΥΣ ΠΩΣ.", "Σ", "", "ÄẞÇ", "Δ'Σ Σ'Δ"),
    ),
}
