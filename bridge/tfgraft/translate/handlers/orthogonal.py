"""Orthogonal factorisations and least squares, as Loops, for a whole batch at once."""

from collections.abc import Callable

import numpy as np

from tfgraft.translate.builder import Builder
from tfgraft.translate.handlers.diagonals import offsets
from tfgraft.translate.handlers.linalg import (
    column_of,
    identity_like,
    row_numbers,
    row_of,
    transposed,
)
from tfgraft.translate.handlers.reduction import top
from tfgraft.translate.registry import handles
from tfgraft.translate.tensor import Tensor

_JACOBI_SWEEPS = 12  # convergence is quadratic, and takes under ten sweeps in practice


def _householder(matrix: Tensor, width: Tensor) -> list[Tensor]:
    """The first `width` columns of Q, and R, with the signs that TensorFlow's kernel picks."""
    b, rows, columns = matrix.builder, row_numbers(matrix), matrix.builder.range(matrix.dim(-1))

    def reflected(x: Tensor, normal: Tensor) -> Tensor:
        weight = (normal * normal).reduce("Sum", -2, keep=True)
        return x - (weight > 0).where(normal * 2 / weight, 0) * (transposed(normal) @ x)

    def step(i: Tensor, r: Tensor, normals: Tensor) -> list[Tensor]:
        head, tail = column_of(row_of(r, i), i), (rows > i).where(column_of(r, i), 0)
        weight = (tail * tail).reduce("Sum", -2, keep=True)
        norm = (head * head + weight).sqrt()
        normal = (rows.equals(i) & (weight > 0)).where(head + (head >= 0).where(norm, -norm), tail)
        return [reflected(r, normal), columns.equals(i).where(normal, normals)]

    rank = matrix.dim(-2).minimum(matrix.dim(-1))
    r, normals = b.repeat(rank, [matrix, matrix], step)
    eye = (
        offsets(matrix.dim(-2), width)
        .equals(0)
        .cast(matrix.dtype)
        .expand([matrix.sizes().slice(0, -1), width])
    )
    [q] = b.repeat(rank, [eye], lambda i, q: [reflected(q, column_of(normals, rank - 1 - i))])
    return [q, (offsets(matrix.dim(-2), matrix.dim(-1)) >= 0).where(r, 0)]


@handles("Qr")
def qr(b: Builder, matrix: Tensor) -> list[Tensor]:
    width = matrix.dim(-2) if b.attr("full_matrices") else matrix.dim(-2).minimum(matrix.dim(-1))
    q, r = _householder(matrix.wide(), width)
    return [q, r.slice(0, width, -2)]


def _rotation(own: Tensor, other: Tensor, gap: Tensor, coupling: Tensor) -> Callable[[Tensor], Tensor]:
    """Turns each pair of columns so that their coupling vanishes; `gap` is between their own weights."""
    sign = gap.equals(0).where((other - own).apply("Sign").cast(gap.dtype), gap.apply("Sign"))
    scale = abs(gap) + (gap * gap + coupling * coupling * 4).sqrt()
    tangent = ((scale > 0) & ~other.equals(own)).where(sign * coupling * 2 / scale, 0)
    cosine = 1 / (tangent * tangent + 1).sqrt()
    return lambda x: (x - x.gather(other, -1) * tangent) * cosine


def _in_order(x: Tensor, order: Tensor) -> Tensor:
    return x.apply("GatherElements", order.expand([x.sizes().slice(0, -1), 1]), axis=-1).hint(x.shape)


@handles("SelfAdjointEigV2")
def self_adjoint_eigen(b: Builder, matrix: Tensor) -> list[Tensor]:
    """Jacobi's method; each turn rotates a set of disjoint pairs."""
    size = matrix.dim(-1)
    own = b.range(size)
    matrix = (offsets(size, size) <= 0).where(matrix, transposed(matrix)).cast(np.float64)

    def entries(x: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
        flat = x.reshape([x.sizes().slice(0, -2), size * size])
        return flat.gather(rows * size + columns, -1).unsqueeze(-2)

    def step(turn: Tensor, x: Tensor, vectors: Tensor) -> list[Tensor]:
        other = (turn - own) % size
        gap = entries(x, other, other) - entries(x, own, own)
        rotated = _rotation(own, other, gap, entries(x, own.minimum(other), own.maximum(other)))
        return [rotated(transposed(rotated(x))), rotated(vectors)]

    x, vectors = b.repeat(size * _JACOBI_SWEEPS, [matrix, identity_like(matrix)], step)
    values, order = top(entries(x, own, own), size, largest=False)
    return [values.squeeze(-2), _in_order(vectors, order)][: 1 + b.attr("compute_v")]


def _singular(matrix: Tensor) -> list[Tensor]:
    """One-sided Jacobi rotations: the singular values as a row, U times them, and all of V."""
    b, size = matrix.builder, matrix.dim(-1)
    own = b.range(size)

    def products(x: Tensor, y: Tensor) -> Tensor:
        return (x * y).reduce("Sum", -2, keep=True)

    def step(turn: Tensor, x: Tensor, vectors: Tensor) -> list[Tensor]:
        other, weights = (turn - own) % size, products(x, x)
        coupling = products(x, x.gather(other, -1)).gather(own.minimum(other), -1)
        rotated = _rotation(own, other, weights.gather(other, -1) - weights, coupling)
        return [rotated(x), rotated(vectors)]

    x, vectors = b.repeat(size * _JACOBI_SWEEPS, [matrix, identity_like(matrix)], step)
    values, order = top(products(x, x).sqrt(), size)
    return [values, _in_order(x, order), _in_order(vectors, order)]


def _is_wide(matrix: Tensor) -> bool:
    """Whether the transpose is likely to have fewer columns, and so be less work."""
    rows, columns = matrix.known(-2), matrix.known(-1)
    return columns is None if rows is None or columns is None else rows < columns


@handles("Svd")
def svd(b: Builder, matrix: Tensor) -> list[Tensor]:
    is_wide, is_full = _is_wide(matrix), b.attr("full_matrices")
    tall = (transposed(matrix) if is_wide else matrix).cast(np.float64)
    rank = tall.dim(-2).minimum(tall.dim(-1))
    values, scaled, short = _singular(tall)
    values = values.squeeze(-2).slice(0, rank, -1)
    if not b.attr("compute_uv"):
        return [values]
    # Reflections give orthonormal columns even where a singular value is 0.
    width = tall.dim(-2) if is_full else rank
    long, _ = _householder(scaled, width)
    scaled = scaled.slice(0, rank, -1).pad(-1, 0, width - rank)
    long = ((long * scaled).reduce("Sum", -2, keep=True) < 0).where(-long, long)
    short = short if is_full else short.slice(0, rank, -1)
    return [values, short, long] if is_wide else [values, long, short]


@handles("MatrixSolveLs")
def least_squares(b: Builder, matrix: Tensor, right: Tensor, regularizer: Tensor) -> Tensor:
    """By the pseudo-inverse, which gives the shortest solution at any rank."""
    is_wide, precision = _is_wide(matrix), float(np.finfo(matrix.wide().dtype.name).eps)
    values, scaled, short = _singular((transposed(matrix) if is_wide else matrix).cast(np.float64))
    # The slow path has no regulariser, and takes what is below the rounding of its type to be 0.
    ridge, least = (regularizer, 0.0) if b.attr("fast") else (b.constant(0.0), precision)
    rank = matrix.dim(-2).minimum(matrix.dim(-1)).cast(np.float64)
    scaled = (values > values.slice(0, 1, -1) * rank * least).where(scaled / (values * values + ridge), 0)
    outer, inner = (scaled, short) if is_wide else (short, scaled)
    return outer @ (transposed(inner) @ right.cast(np.float64))
