"""Linear algebra for small matrices, as Loops over rows, for a whole batch at once."""

import numpy as np

from tfgraft.errors import CannotTranslateError
from tfgraft.translate.builder import Builder
from tfgraft.translate.handlers.diagonals import offsets
from tfgraft.translate.handlers.reduction import top
from tfgraft.translate.registry import handles
from tfgraft.translate.tensor import Tensor

_ROOT_STEPS = 40  # each at least halves the error
_JACOBI_SWEEPS = 12  # convergence is quadratic, and takes under ten sweeps in practice


def _transposed(x: Tensor) -> Tensor:
    return x.move(-1, -2)


def _identity(x: Tensor, axis: int = -1) -> Tensor:
    """An identity matrix as wide as one axis of `x`, for each matrix in the batch."""
    size = x.dim(axis)
    eye = offsets(size, size).equals(0).cast(x.dtype).expand([x.sizes().slice(0, -2), size, size])
    return eye.hint([*map(x.known, range(x.rank - 2)), x.known(axis), x.known(axis)])


def _column(x: Tensor, i: Tensor) -> Tensor:
    return x.gather(i, -1).unsqueeze(-1)


def _row(x: Tensor, i: Tensor) -> Tensor:
    return x.gather(i, -2).unsqueeze(-2)


def _row_numbers(x: Tensor) -> Tensor:
    return x.builder.range(x.dim(-2)).unsqueeze(1)


def _pivoted(x: Tensor, i: Tensor) -> list[Tensor]:
    """`x` with the best pivot of column `i` swapped into row `i`, and where that row was."""
    rows = _row_numbers(x)
    best = (rows >= i).where(abs(_column(x, i)), -1).apply("ArgMax", axis=-2)
    order = rows.equals(i).where(best, rows.equals(best).where(i, rows))
    return [x.apply("GatherElements", order.expand(x.sizes()), axis=-2).hint(x.shape), best]


def _eliminate(matrix: Tensor, right: Tensor | None = None) -> list[Tensor]:
    """Gauss-Jordan elimination: the solution for `right`, and the pivots, signed by the swaps."""
    b, size = matrix.builder, matrix.dim(-1)
    rows = _row_numbers(matrix)

    def step(i: Tensor, x: Tensor, pivots: Tensor) -> list[Tensor]:
        x, best = _pivoted(x, i)
        pivot = _column(_row(x, i), i)
        row = _row(x, i) / (pivot if right else pivot.equals(0).where(1, pivot))
        reduced = rows.equals(i).where(row, x - _column(x, i) * row)
        return [reduced, rows.equals(i).where(best.equals(i).where(pivot, -pivot), pivots)]

    start = b.concat([matrix, right], -1) if right else matrix
    x, pivots = b.repeat(size, [start, matrix.slice(0, 1, -1)], step)
    return [x.slice(size, axis=-1), pivots]


def _broadcast_batch(x: Tensor, other: Tensor) -> Tensor:
    return x.wide().expand([other.sizes().slice(0, -2), 1, 1])


@handles("MatrixSolve MatrixTriangularSolve MatrixInverse BatchMatrixSolve BatchMatrixInverse")
def solve(b: Builder, matrix: Tensor, right: Tensor | None = None) -> Tensor:
    if b.node.op == "MatrixTriangularSolve":
        diagonal = offsets(matrix.dim(-1), matrix.dim(-1))
        matrix = (diagonal <= 0 if b.attr("lower") else diagonal >= 0).where(matrix, 0)
    matrix = _transposed(matrix) if b.attr("adjoint") else matrix
    right = right or _identity(matrix)
    return _eliminate(_broadcast_batch(matrix, right), _broadcast_batch(right, matrix))[0]


@handles("MatrixSolveLs")
def least_squares(b: Builder, matrix: Tensor, right: Tensor, regularizer: Tensor) -> Tensor:
    matrix, right = matrix.cast(np.float64), right.cast(np.float64)
    adjoint, ridge = _transposed(matrix), regularizer if b.attr("fast") else 0
    if matrix.static(-2) >= matrix.static(-1):
        return _eliminate(adjoint @ matrix + _identity(matrix) * ridge, adjoint @ right)[0]
    return adjoint @ _eliminate(matrix @ adjoint + _identity(adjoint) * ridge, right)[0]


@handles("TridiagonalSolve")
def tridiagonal_solve(b: Builder, diagonals: Tensor, right: Tensor) -> Tensor:
    numbers = offsets(diagonals.dim(-1), diagonals.dim(-1))
    bands = [diagonals.gather(i, -2).unsqueeze(-1) for i in range(3)]
    above, main, below = (numbers.equals(1 - i).where(band, 0) for i, band in enumerate(bands))
    return _eliminate(above + main + below, right)[0]


@handles("TridiagonalMatMul")
def tridiagonal_matmul(b: Builder, above: Tensor, main: Tensor, below: Tensor, right: Tensor) -> Tensor:
    padded = right.pad(-2, 1, 1)
    outer = _transposed(above) * padded.slice(2, axis=-2) + _transposed(below) * padded.slice(0, -2, -2)
    return outer + _transposed(main) * right


@handles("MatrixSquareRoot")
def square_root(b: Builder, matrix: Tensor) -> Tensor:
    """The Denman-Beavers iteration, toward the root and its inverse together."""
    eye = _identity(matrix := matrix.cast(np.float64))

    def step(i: Tensor, root: Tensor, inverse: Tensor) -> list[Tensor]:
        return [(root + _eliminate(inverse, eye)[0]) / 2, (inverse + _eliminate(root, eye)[0]) / 2]

    root, _ = b.repeat(_ROOT_STEPS, [matrix, eye], step)
    error, size = (abs(x).reduce("Sum", -2, -1, keep=True) for x in (root @ root - matrix, matrix))
    return (error <= size * 1e-4).where(root, np.nan)  # there may be no real root


@handles("MatrixDeterminant BatchMatrixDeterminant")
def determinant(b: Builder, matrix: Tensor) -> Tensor:
    return _eliminate(matrix.wide())[1].reduce("Prod", -2, -1)


@handles("LogMatrixDeterminant")
def log_determinant(b: Builder, matrix: Tensor) -> list[Tensor]:
    pivots = _eliminate(matrix.wide())[1]
    return [pivots.apply("Sign").reduce("Prod", -2, -1), abs(pivots).log().reduce("Sum", -2, -1)]


@handles("Lu")
def lu(b: Builder, matrix: Tensor) -> list[Tensor]:
    size, rows = matrix.dim(-1), _row_numbers(matrix)
    columns = b.range(size + 1)  # one more, in which each row carries its number

    def step(i: Tensor, x: Tensor) -> list[Tensor]:
        x, _ = _pivoted(x, i)
        factors = (rows > i).where(_column(x, i) / _column(_row(x, i), i), 0)
        rest = x - factors * ((columns > i) & (columns < size)).where(_row(x, i), 0)
        return [((rows > i) & columns.equals(i)).where(factors, rest)]

    numbers = rows.cast(matrix.wide().dtype).expand([matrix.sizes().slice(0, -1), 1])
    [x] = b.repeat(size, [b.concat([matrix.wide(), numbers], -1)], step)
    return [x.slice(0, size, -1), x.gather(-1, -1)]


@handles("Cholesky BatchCholesky")
def cholesky(b: Builder, matrix: Tensor) -> Tensor:
    rows, columns = _row_numbers(matrix), b.range(matrix.dim(-1))

    def step(i: Tensor, x: Tensor) -> list[Tensor]:
        column = (rows >= i).where(_column(x, i) / _column(_row(x, i), i).sqrt(), 0)
        return [columns.equals(i).where(column, (columns > i).where(x - column * _transposed(column), x))]

    [factor] = b.repeat(matrix.dim(-1), [matrix.wide()], step)
    is_definite = factor.gather(-1, -1).gather(-1, -1).unsqueeze(-2, -1) > 0
    return (is_definite | (columns > rows)).where(factor, np.nan)


@handles("Qr")
def qr(b: Builder, matrix: Tensor) -> list[Tensor]:
    """Householder reflections, with the signs that TensorFlow's kernel picks."""
    matrix, rows = matrix.wide(), _row_numbers(matrix)

    def step(i: Tensor, q: Tensor, r: Tensor) -> list[Tensor]:
        head, tail = _column(_row(r, i), i), (rows > i).where(_column(r, i), 0)
        weight = (tail * tail).reduce("Sum", -2, keep=True)
        norm = (head * head + weight).sqrt()
        lead = head + (head >= 0).where(norm, -norm)
        normal = rows.equals(i).where(lead, tail)
        scaled = (weight > 0).where(normal * 2 / (lead * lead + weight), 0)
        return [q - (q @ normal) * _transposed(scaled), r - scaled * (_transposed(normal) @ r)]

    rank = matrix.dim(-2).minimum(matrix.dim(-1))
    q, r = b.repeat(rank, [_identity(matrix, -2), matrix], step)
    r = (offsets(matrix.dim(-2), matrix.dim(-1)) >= 0).where(r, 0)
    return [q, r] if b.attr("full_matrices") else [q.slice(0, rank, -1), r.slice(0, rank, -2)]


def _eigen(matrix: Tensor, descending: bool) -> list[Tensor]:
    """Jacobi's method for a symmetric matrix; each turn rotates a set of disjoint pairs."""
    b, size = matrix.builder, matrix.dim(-1)
    own = b.range(size)

    def entries(x: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
        flat = x.reshape([x.sizes().slice(0, -2), size * size])
        return flat.gather(rows * size + columns, -1).unsqueeze(-2)

    def step(turn: Tensor, x: Tensor, vectors: Tensor) -> list[Tensor]:
        other = (turn - own) % size
        gap = entries(x, other, other) - entries(x, own, own)
        coupling = entries(x, own.minimum(other), own.maximum(other)) * 2
        sign = gap.equals(0).where((other - own).apply("Sign").cast(x.dtype), gap.apply("Sign"))
        scale = abs(gap) + (gap * gap + coupling * coupling).sqrt()
        tangent = (scale > 0).where(sign * coupling / scale, 0)
        cosine = 1 / (tangent * tangent + 1).sqrt()

        def rotated(y: Tensor) -> Tensor:
            return (y - y.gather(other, -1) * tangent) * cosine

        return [rotated(_transposed(rotated(x))), rotated(vectors)]

    x, vectors = b.repeat(size * _JACOBI_SWEEPS, [matrix, _identity(matrix)], step)
    values, order = top(entries(x, own, own), size, descending)
    return [values.squeeze(-2), vectors.apply("GatherElements", order.expand(vectors.sizes()), axis=-1)]


@handles("SelfAdjointEigV2")
def self_adjoint_eigen(b: Builder, matrix: Tensor) -> list[Tensor]:
    is_lower = offsets(matrix.dim(-1), matrix.dim(-1)) <= 0
    results = _eigen(is_lower.where(matrix, _transposed(matrix)).cast(np.float64), descending=False)
    return results if b.attr("compute_v") else results[:1]


@handles("Svd")
def svd(b: Builder, matrix: Tensor) -> list[Tensor]:
    """From the eigenvectors of the smaller Gram matrix, in double precision."""
    rows, columns = matrix.known(-2), matrix.known(-1)
    if b.attr("compute_uv") and b.attr("full_matrices") and (rows is None or rows != columns):
        raise CannotTranslateError("full_matrices is supported for square matrices only")
    is_wide = columns is None if rows is None or columns is None else rows < columns
    tall = (_transposed(matrix) if is_wide else matrix).cast(np.float64)
    rank = matrix.dim(-2).minimum(matrix.dim(-1))
    squares, short = (x.slice(0, rank, -1) for x in _eigen(_transposed(tall) @ tall, descending=True))
    values = squares.maximum(0).sqrt()
    if not b.attr("compute_uv"):
        return [values]
    long = (tall @ short) / (values > 0).where(values, 1).unsqueeze(-2)
    return [values, short, long] if is_wide else [values, long, short]
