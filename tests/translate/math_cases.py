"""Elementwise ops, reductions and linear algebra: name -> (function, *inputs)."""

import numpy as np
import tensorflow as tf
from translation import floats, integers, ints, normal, uniform

raw, special = tf.raw_ops, tf.math.special
UNARY = """Abs Ceil Floor Rint Round Neg Sign Square Tanh Sigmoid IsNan IsInf IsFinite Reciprocal Inv Rsqrt
    Sqrt Log Log1p Expm1 Erf Erfc Atan Asinh"""
ACTIVATIONS = "relu relu6 elu selu softplus softsign leaky_relu softmax log_softmax gelu silu l2_loss"
X, Y = normal(3, 4) * 2, normal(3, 4)
EDGES = floats(0, -0.0, 1, -1, 0.5, -0.5, 1.5, 2.5, 1e-6, -1e-6, 30, -30, np.inf, -np.inf, np.nan)
WIDE = np.linspace(-25, 25, 201, dtype=np.float32) + np.float32(0.013)
POSITIVE = np.geomspace(1e-3, 60, 80).astype(np.float32)
WHOLE, DIVISORS = ints(7, -7, 7, -7, 0, 6, -6, 1), ints(2, 2, -2, -2, 3, 3, 3, -5)
MATRICES = normal(2, 4, 4)
DEFINITE = MATRICES @ MATRICES.transpose(0, 2, 1) + np.eye(4, dtype=np.float32)


def relative(function):
    """Makes small results count as much as large ones."""
    return lambda x: tf.math.log(tf.abs(function(x)))


def gradient(function):
    return lambda x: tf.convert_to_tensor(tf.gradients(tf.reduce_sum(tf.sin(function(x))), x)[0])


CASES = {
    **{name: (lambda x, name=name: getattr(raw, name)(x=x), EDGES) for name in UNARY.split()},
    **{
        f"{name}_{dtype.__name__}": (
            lambda x, name=name: getattr(tf, name)(x),
            uniform(-0.9, 0.9, 7).astype(dtype),
        )
        for name in ("sin", "cos", "tan", "asin", "acos", "sinh", "cosh", "atanh", "exp")
        for dtype in (np.float16, np.float64)
    },
    **{
        f"{name}_{dtype.__name__}": (lambda x, name=name: getattr(tf.nn, name)(x), X.astype(dtype))
        for name in ACTIVATIONS.split()
        for dtype in (np.float16, np.float32, np.float64)
    },
    **{
        f"arithmetic_{dtype.__name__}": (
            lambda x, y: [
                x + y,
                x - y,
                x * y,
                x // y,
                x % y,
                tf.maximum(x, y),
                tf.minimum(x, y),
                x < y,
                x >= y,
            ],
            WHOLE.astype(dtype),
            DIVISORS.astype(dtype),
        )
        for dtype in (
            np.int8,
            np.int16,
            np.int32,
            np.int64,
            np.uint8,
            np.uint16,
            np.uint32,
            np.float16,
            np.float64,
        )
    },
    **{
        f"moves_{dtype.__name__}": (
            lambda x: [
                tf.where(tf.equal(x, x[::-1]), x, x[:1]),
                tf.pad(x, [[1, 0], [0, 2]]),
                tf.tile(x, [2, 1]),
                tf.gather(x, [2, 0], axis=1),
                tf.zeros_like(x),
                tf.where(tf.cast(x, tf.float32)),
                tf.cast(x, tf.bool),
                tf.linalg.band_part(x, 1, 0),
            ],
            integers(0, 3, 3, 4).astype(dtype),
        )
        for dtype in (bool, np.int8, np.int16, np.uint8, np.int64, np.float16, np.float64)
    },
    **{
        f"reductions_{dtype.__name__}": (
            lambda x: [
                *(reduce(x, -1) for reduce in (tf.reduce_sum, tf.reduce_max, tf.reduce_min, tf.reduce_prod)),
                *(tf.argmax(x, 0), tf.argmin(x, 1, tf.int32), tf.cumsum(x, 1), *tf.math.top_k(x, 2)),
            ],
            integers(0, 4, 3, 4).astype(dtype),
        )
        for dtype in (np.int8, np.int16, np.uint8, np.uint16, np.int64, np.float16, np.float64)
    },
    "bfloat16": (lambda x: tf.cast(tf.nn.relu(tf.cast(x, tf.bfloat16) * 2)[:, 1:], tf.float32), X),
    "truncation": (
        lambda x, y: [tf.truncatediv(x, y), tf.truncatemod(x, y), raw.Div(x=x, y=y)],
        WHOLE,
        DIVISORS,
    ),
    "truncation_float": (lambda x, y: [tf.truncatediv(x, y), tf.truncatemod(x, y), x % y, x // y], X, Y),
    "big_integers": (
        lambda x: [
            tf.reduce_max(x),
            tf.reduce_min(x),
            tf.reduce_sum(x[1:6]),
            x // 7,
            x % 7,
            tf.maximum(x, 5),
            -x,
        ],
        np.array([2**53 + 1, -(2**40), 3 * 10**9, 2**31, -5, 2**32 + 1, 9, 2**53 + 2, 1], np.int64),
    ),
    "big_int32": (
        lambda x: [
            tf.reduce_max(x),
            tf.reduce_sum(x[1:]),
            tf.abs(x),
            tf.sign(x),
            tf.clip_by_value(x, 0, 2**30 + 1),
        ],
        ints(2**31 - 1, 2**24 + 1, -3, 2**30 + 3),
    ),
    "integer_power": (lambda x, y: [x**y, x**3], ints(3, -3, 7, 0, 2), ints(19, 3, 0, 0, 30)),
    "power": (lambda x, y: [x**y, x**2.0, x**0.5], floats(2, -2, -2, 0, 0), floats(0.5, 3, 0.5, 0, -1)),
    "no_nan": (
        lambda x, y: (
            [f(x, y) for f in (tf.math.divide_no_nan, tf.math.multiply_no_nan)]
            + [f(y, x) for f in (tf.math.xdivy, tf.math.xlogy, tf.math.xlog1py)]
        ),
        floats(np.inf, np.nan, 0, 2, -1),
        floats(0, 0, 0, 3, 0),
    ),
    "extremes_keep_nan": (lambda x: [tf.maximum(x, 0.5), tf.minimum(x, 0.5), tf.nn.softplus(x * 9)], EDGES),
    "atan2": (lambda x: tf.atan2(x[:, None], x), EDGES[:-1]),
    "select_rows": (tf.compat.v1.where, np.array([True, False, True]), X, Y * np.inf),
    "casts": (lambda x: [tf.cast(x * 9, t) for t in (tf.int32, tf.int8, tf.bool, tf.float16)], X),
    "saturate": (lambda x: tf.saturate_cast(x * 200, tf.uint8), X),
    "bitcast": (lambda x: tf.bitcast(x, tf.uint32), WHOLE),
    **{
        f"float_bits_{whole.name}": (
            lambda x, t=whole: [
                bits := tf.bitcast(x, t),
                tf.bitcast(bits + 1, x.dtype),
                tf.bitcast(-x, t) < 0,
            ],
            np.concatenate([EDGES[2:], Y[0]]).astype(f"f{whole.size}")[np.arange(17) != 12],
        )
        for whole in (tf.int16, tf.int32, tf.int64)
    },
    "next_after": (lambda x, y: tf.bitcast(tf.math.nextafter(x, y), tf.int32), X, Y),
    "outside_the_domain": (
        lambda x, y: [tf.math.igamma(x, y), tf.math.igammac(x, y), tf.math.polygamma(x, y)],
        X,
        Y,
    ),
    "ranges": (
        lambda n: [tf.range(n), tf.range(n, 0, -2), tf.range(0.1, tf.cast(n, "float32"), 0.3)],
        np.int32(7),
    ),
    "linspace": (lambda x: [tf.linspace(x, x + 2, 5), raw.LinSpace(start=x[0], stop=x[1], num=4)], Y[0]),
    "add_n": (lambda x, y: [tf.add_n([x, y, x]), tf.math.squared_difference(x, y)], X, Y),
    "erfc_tail": (relative(tf.math.erfc), np.linspace(0.1, 9, 30, dtype=np.float32)),
    "tiny_arguments": (lambda x: [relative(f)(x) for f in (tf.math.log1p, tf.math.expm1)], POSITIVE / 1000),
    "lgamma": (tf.math.lgamma, np.concatenate([WIDE, POSITIVE, floats(0, -2)])),
    "digamma": (tf.math.digamma, WIDE),
    "erfinv": (tf.math.erfinv, np.linspace(-1, 1, 101, dtype=np.float32)),
    "ndtri": (tf.math.ndtri, floats(0, 1e-30, 1e-8, 0.01, 0.3, 0.5, 0.51, 0.9, 0.99999, 1)),
    **{
        f"bessel_{name}": (getattr(special, f"bessel_{name}"), POSITIVE if name[0] == "k" else WIDE)
        for name in ("i0", "i1", "i0e", "i1e", "j0", "j1", "k0", "k1", "k0e", "k1e")
    },
    "igamma": (lambda a: [f(a[:, None], a) for f in (tf.math.igamma, tf.math.igammac)], POSITIVE[::8]),
    "betainc": (tf.math.betainc, uniform(0.1, 9, 20), uniform(0.1, 9, 20), uniform(0, 1, 20)),
    "zeta": (tf.math.zeta, uniform(1.5, 5, 9), uniform(0.5, 4, 9)),
    "polygamma": (tf.math.polygamma, floats(0, 1, 2, 3), uniform(0.5, 4, 4)),
    **{
        f"bits_{dtype.__name__}": (
            lambda x, y: [
                *(f(x, y) for f in (tf.bitwise.left_shift, tf.bitwise.right_shift, tf.bitwise.bitwise_or)),
                *(tf.bitwise.invert(x), raw.PopulationCount(x=x)),
            ],
            ints(5, -5, 100, -128, -1, 77).astype(dtype),
            ints(1, 2, 7, 31, 70, 0).astype(dtype),
        )
        for dtype in (np.int8, np.uint8, np.int32, np.int64, np.uint32)
    },
    "mean_of_integers": (lambda x: tf.reduce_mean(x, 1), integers(-9, 9, 4, 5)),
    "no_axes": (lambda x: [tf.reduce_sum(x, []), tf.reduce_max(x, []), tf.reduce_any(x > 0, [])], X),
    "no_elements": (
        lambda x: [tf.reduce_sum(x, 0), tf.reduce_max(x, 0), tf.reduce_prod(x, 0), tf.reduce_all(x > 0, 0)],
        X[:0],
    ),
    "computed_axes": (lambda x, axis: tf.reduce_sum(x, axis, keepdims=True), X, ints(-1)),
    "statistics": (
        lambda x: [
            tf.reduce_logsumexp(x, 1),
            tf.math.reduce_variance(x),
            tf.math.reduce_euclidean_norm(x, 0),
        ],
        X,
    ),
    "counting": (
        lambda x: [tf.math.count_nonzero(x, 1), tf.reduce_all(x > 0, 0), tf.argmax(x > 0, 1)],
        integers(0, 3, 4, 5),
    ),
    **{
        f"cumulative_{exclusive}_{reverse}": (
            lambda x, e=exclusive, r=reverse: [
                f(x, 1, exclusive=e, reverse=r)
                for f in (tf.cumsum, tf.math.cumprod, tf.math.cumulative_logsumexp)
            ],
            floats([1, -2, 0, 3, 90], [0.5, -200, 2, 2, -1]),
        )
        for exclusive in (False, True)
        for reverse in (False, True)
    },
    "sorting": (
        lambda x: [tf.sort(x, 0), tf.argsort(x, stable=True), raw.NthElement(input=x, n=1)],
        np.round(X),
    ),
    "in_top_k": (lambda x, t: tf.math.in_top_k(t, x, 2), np.round(X), ints(0, 3, 1)),
    "cross_entropy": (
        lambda x, t: [
            tf.nn.sparse_softmax_cross_entropy_with_logits(t, x),
            tf.nn.softmax_cross_entropy_with_logits(tf.nn.softmax(x * x), x),
        ],
        X,
        ints(0, 3, 1),
    ),
    "ctc_loss": (lambda x: tf.nn.ctc_loss([[1, 2]], tf.reshape(x, [4, 1, 3]), [2], [4]), X),
    "matmul": (
        lambda x, y: [tf.matmul(x, y, True), tf.matmul(x, y, False, True), tf.tensordot(x, y, 2)],
        X,
        Y,
    ),
    "batch_matmul": (lambda x, y: tf.matmul(x, y, adjoint_b=True), normal(2, 1, 3, 4), normal(5, 2, 4)),
    "integer_matmul": (lambda x: tf.matmul(x, x), integers(-9, 9, 2, 3, 3)),
    "cross": (tf.linalg.cross, normal(2, 3), normal(2, 3)),
    **{
        f"einsum_{equation}": (
            lambda *xs, e=equation: raw.Einsum(inputs=xs, equation=e),
            *(normal(*s) for s in shapes),
        )
        for equation, *shapes in [
            ("nN,Nk->kn", (3, 3), (3, 2)),
            ("abc,cde->abde", (2, 3, 4), (4, 2, 5)),
            ("aecd,abcd->acbe", (2, 3, 4, 5), (2, 6, 4, 5)),
            ("...ij,...jk->...ik", (2, 1, 3, 4), (5, 4, 2)),
            ("ii->", (3, 3)),
            ("iji->ji", (3, 2, 3)),
            ("i,j->ij", (3,), (4,)),
            ("ij,ij->", (3, 4), (3, 4)),
            ("ij,ij->ij", (3, 4), (3, 4)),
            ("ijk,k->i", (2, 3, 4), (4,)),
            (",i->i", (), (4,)),
        ]
    },
    "diag": (
        lambda x: [
            tf.linalg.diag(x),
            tf.linalg.diag(x, k=-1),
            tf.linalg.diag(x, k=1, num_rows=6, padding_value=9),
        ],
        X,
    ),
    **{
        f"fixed_bands_{align}": (
            lambda x, a=align: [
                part := tf.linalg.diag_part(x, k=(-1, 2), padding_value=7, align=a),
                tf.linalg.diag(part, k=(-1, 2), align=a),
                tf.linalg.set_diag(x, -part, k=(-1, 2), align=a),
            ],
            normal(2, 3, 4),
        )
        for align in ("RIGHT_LEFT", "LEFT_RIGHT", "RIGHT_RIGHT")
    },
    **{
        f"computed_diagonal_{k}": (
            lambda x, k, size: [
                tf.linalg.diag(x, k=k),
                tf.linalg.diag(x, k=k, num_rows=tf.shape(x)[-1] + tf.maximum(-k, 0), padding_value=3),
                tf.linalg.diag(x, k=k, num_cols=size, num_rows=size),
                part := tf.linalg.diag_part(x, k=k),
                tf.linalg.set_diag(x, -part, k=k),
            ],
            X,
            np.int32(k),
            np.int32(-1),
        )
        for k in (-2, 0, 1)
    },
    "diag_part": (lambda x: [tf.linalg.diag_part(x, k=k) for k in (-2, 0, 1)] + [tf.linalg.trace(x)], X),
    "tensor_diag": (lambda x: tf.linalg.tensor_diag_part(tf.linalg.tensor_diag(x)), X),
    "inverse": (lambda x: [tf.linalg.inv(x), tf.linalg.det(x), *tf.linalg.slogdet(x)], MATRICES),
    "needs_pivoting": (lambda x: [tf.linalg.inv(x), tf.linalg.det(x)], floats([0, 2], [3, 0])),
    "singular": (tf.linalg.det, floats([0, 2], [0, 1])),
    "solve": (
        lambda a, y: [tf.linalg.solve(a, y), tf.linalg.solve(a, y, adjoint=True)],
        MATRICES,
        normal(2, 4, 3),
    ),
    "triangular": (
        lambda a, y: [tf.linalg.triangular_solve(a, y, lower) for lower in (True, False)],
        DEFINITE,
        normal(4, 1),
    ),
    "cholesky": (lambda x: [tf.linalg.cholesky(x), tf.linalg.logdet(x)], DEFINITE),
    "lu": (tf.linalg.lu, MATRICES),
    "qr": (lambda x: [*tf.linalg.qr(x), *tf.linalg.qr(x, True), *tf.linalg.qr(x[:, :2])], normal(2, 5, 3)),
    "eigenvalues": (lambda x: [tf.linalg.eigvalsh(x), tf.abs(tf.linalg.eigh(x)[1])], normal(2, 7, 7)),
    "square_root": (tf.linalg.sqrtm, DEFINITE),
    "tridiagonal": (
        lambda d, y: [
            f(d, y, "compact") for f in (tf.linalg.tridiagonal_solve, tf.linalg.tridiagonal_matmul)
        ],
        normal(2, 3, 5),
        normal(2, 5, 2),
    ),
    "expm": (tf.linalg.expm, MATRICES),
    "svd": (
        lambda x: [tf.linalg.svd(x, compute_uv=False), tf.linalg.pinv(x), tf.linalg.matrix_rank(x)],
        X,
    ),
    "fixed_least_squares": (
        lambda a, y: [
            tf.linalg.lstsq(a, y, 0.1),
            tf.linalg.lstsq(a, y, fast=False),
            tf.linalg.lstsq(a[:2], y[:2], fast=False),
        ],
        normal(5, 3),
        normal(5, 2),
    ),
    "gradients": (
        lambda x: [
            gradient(f)(x)
            for f in (
                tf.nn.relu,
                tf.nn.relu6,
                tf.nn.elu,
                tf.nn.selu,
                tf.nn.softplus,
                tf.nn.leaky_relu,
                tf.tanh,
            )
        ],
        X,
    ),
    "root_gradients": (
        lambda x: [gradient(f)(x) for f in (tf.sqrt, tf.math.rsqrt, tf.math.reciprocal, tf.nn.softsign)],
        POSITIVE[40:],
    ),
    "broadcast_gradients": (gradient(lambda x: tf.concat([x[1:] * x[0], tf.sigmoid(x) + 1 / x], 0)), X),
}
