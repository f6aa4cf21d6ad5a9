"""Linear algebra for small matrices, as Loops over rows, for a whole batch at once."""

import numpy as np

from tfgraft.translate.builder import Builder
from tfgraft.translate.handlers.diagonals import offsets
from tfgraft.translate.registry import handles
from tfgraft.translate.tensor import Tensor

_ROOT_STEPS = 40  # each at least halves the error
_ROOT_SHIFT = 1e-14  # makes a singular matrix invertible, and moves its root by the root of this


def transposed(x: Tensor) -> Tensor:
    return x.move(-1, -2)


def identity_like(x: Tensor, axis: int = -1) -> Tensor:
    """An identity matrix as wide as one axis of `x`, for each matrix in the batch."""
    size = x.dim(axis)
    eye = offsets(size, size).equals(0).cast(x.dtype).expand([x.sizes().slice(0, -2), size, size])
    return eye.hint([*map(x.known, range(x.rank - 2)), x.known(axis), x.known(axis)])


def column_of(x: Tensor, i: Tensor) -> Tensor:
    return x.gather(i, -1).unsqueeze(-1)


def row_of(x: Tensor, i: Tensor) -> Tensor:
    return x.gather(i, -2).unsqueeze(-2)


def row_numbers(x: Tensor) -> Tensor:
    return x.builder.range(x.dim(-2)).unsqueeze(1)


def _pivoted(x: Tensor, i: Tensor) -> list[Tensor]:
    """`x` with the best pivot of column `i` swapped into row `i`, and where that row was."""
    rows = row_numbers(x)
    best = (rows >= i).where(abs(column_of(x, i)), -1).apply("ArgMax", axis=-2)
    order = rows.equals(i).where(best, rows.equals(best).where(i, rows))
    return [x.apply("GatherElements", order.expand(x.sizes()), axis=-2).hint(x.shape), best]


def _eliminate(matrix: Tensor, right: Tensor | None = None) -> list[Tensor]:
    """Gauss-Jordan elimination: the solution for `right`, and the pivots, signed by the swaps."""
    b, size = matrix.builder, matrix.dim(-1)
    rows = row_numbers(matrix)

    def step(i: Tensor, x: Tensor, pivots: Tensor) -> list[Tensor]:
        x, best = _pivoted(x, i)
        pivot = column_of(row_of(x, i), i)
        row = row_of(x, i) / (pivot if right else pivot.equals(0).where(1, pivot))
        reduced = rows.equals(i).where(row, x - column_of(x, i) * row)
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
    matrix = transposed(matrix) if b.attr("adjoint") else matrix
    right = right or identity_like(matrix)
    return _eliminate(_broadcast_batch(matrix, right), _broadcast_batch(right, matrix))[0]


@handles("TridiagonalSolve")
def tridiagonal_solve(b: Builder, diagonals: Tensor, right: Tensor) -> Tensor:
    numbers = offsets(diagonals.dim(-1), diagonals.dim(-1))
    bands = [diagonals.gather(i, -2).unsqueeze(-1) for i in range(3)]
    above, main, below = (numbers.equals(1 - i).where(band, 0) for i, band in enumerate(bands))
    return _eliminate(above + main + below, right)[0]


@handles("TridiagonalMatMul")
def tridiagonal_matmul(b: Builder, above: Tensor, main: Tensor, below: Tensor, right: Tensor) -> Tensor:
    padded = right.pad(-2, 1, 1)
    outer = transposed(above) * padded.slice(2, axis=-2) + transposed(below) * padded.slice(0, -2, -2)
    return outer + transposed(main) * right


@handles("MatrixSquareRoot")
def square_root(b: Builder, matrix: Tensor) -> Tensor:
    """The Denman-Beavers iteration, toward the root and its inverse together."""
    eye = identity_like(matrix := matrix.cast(np.float64))
    size = abs(matrix).reduce("Sum", -2, -1, keep=True)
    matrix = matrix / (size > 0).where(size, 1)
    is_singular = abs(_eliminate(matrix)[1]).reduce("Min", -2, keep=True) < _ROOT_SHIFT

    def step(i: Tensor, root: Tensor, inverse: Tensor) -> list[Tensor]:
        return [(root + _eliminate(inverse, eye)[0]) / 2, (inverse + _eliminate(root, eye)[0]) / 2]

    root, _ = b.repeat(_ROOT_STEPS, [is_singular.where(matrix + eye * _ROOT_SHIFT, matrix), eye], step)
    error = abs(root @ root - matrix).reduce("Sum", -2, -1, keep=True)
    return (error <= 1e-4).where(root * size.sqrt(), np.nan)  # there may be no real root


@handles("MatrixDeterminant BatchMatrixDeterminant")
def determinant(b: Builder, matrix: Tensor) -> Tensor:
    return _eliminate(matrix.wide())[1].reduce("Prod", -2, -1)


@handles("LogMatrixDeterminant")
def log_determinant(b: Builder, matrix: Tensor) -> list[Tensor]:
    pivots = _eliminate(matrix.wide())[1]
    return [pivots.apply("Sign").reduce("Prod", -2, -1), abs(pivots).log().reduce("Sum", -2, -1)]


@handles("Lu")
def lu(b: Builder, matrix: Tensor) -> list[Tensor]:
    size, rows = matrix.dim(-1), row_numbers(matrix)
    columns = b.range(size + 1)  # one more, in which each row carries its number

    def step(i: Tensor, x: Tensor) -> list[Tensor]:
        x, _ = _pivoted(x, i)
        factors = (rows > i).where(column_of(x, i) / column_of(row_of(x, i), i), 0)
        rest = x - factors * ((columns > i) & (columns < size)).where(row_of(x, i), 0)
        return [((rows > i) & columns.equals(i)).where(factors, rest)]

    numbers = rows.cast(matrix.wide().dtype).expand([matrix.sizes().slice(0, -1), 1])
    [x] = b.repeat(size, [b.concat([matrix.wide(), numbers], -1)], step)
    return [x.slice(0, size, -1), x.gather(-1, -1)]


@handles("Cholesky BatchCholesky")
def cholesky(b: Builder, matrix: Tensor) -> Tensor:
    rows, columns = row_numbers(matrix), b.range(matrix.dim(-1))

    def step(i: Tensor, x: Tensor) -> list[Tensor]:
        column = (rows >= i).where(column_of(x, i) / column_of(row_of(x, i), i).sqrt(), 0)
        return [columns.equals(i).where(column, (columns > i).where(x - column * transposed(column), x))]

    [factor] = b.repeat(matrix.dim(-1), [matrix.wide()], step)
    is_definite = factor.gather(-1, -1).gather(-1, -1).unsqueeze(-2, -1) > 0
    return (is_definite | (columns > rows)).where(factor, np.nan)
