"""Matrix products and einsum."""

import string
from collections.abc import Sequence

from tfgraft.translate.builder import Builder
from tfgraft.translate.registry import handles
from tfgraft.translate.tensor import Tensor


@handles("MatMul SparseMatMul")
def matmul(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    x = x.transpose([1, 0]) if b.attr("transpose_a") else x
    return x @ (y.transpose([1, 0]) if b.attr("transpose_b") else y)


@handles("BatchMatMul BatchMatMulV2 BatchMatMulV3")
def batch_matmul(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    if x.dtype != y.dtype or not x.is_float:
        x, y = x.cast(b.result_types[0].dtype), y.cast(b.result_types[0].dtype)
    x = x.move(-1, -2) if b.attr("adj_x") else x
    return x @ (y.move(-1, -2) if b.attr("adj_y") else y)


@handles("Cross")
def cross(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    ahead, behind = [1, 2, 0], [2, 0, 1]
    return x.gather(ahead, -1) * y.gather(behind, -1) - x.gather(behind, -1) * y.gather(ahead, -1)


@handles("Einsum XlaEinsum")
def einsum(b: Builder, *inputs: Tensor) -> Tensor:
    """Lowered to MatMul, which every runtime has, runs fast and can quantise."""
    terms, output = _spelt_out(b.attr("equation"), inputs)
    operands = []
    for i, (x, term) in enumerate(zip(inputs, terms, strict=True)):
        needed = output + "".join(terms[:i] + terms[i + 1 :])
        operands.append(_simplified(b, x.hint([None] * len(term)), term, needed))
    return (
        _arranged(*operands[0], output)
        if len(operands) == 1
        else contract(*operands[0], *operands[1], output)
    )


def _spelt_out(equation: str, inputs: Sequence[Tensor]) -> tuple[list[str], str]:
    """The equation's terms with letters in place of each ellipsis."""
    left, output = equation.replace(" ", "").split("->")
    terms = left.split(",")
    spare = "".join(c for c in string.ascii_letters if c not in equation)
    widths = [x.rank - len(t) + 3 if "..." in t else 0 for x, t in zip(inputs, terms, strict=True)]
    letters = spare[: max(widths)]
    terms = [t.replace("...", letters[len(letters) - n :]) for t, n in zip(terms, widths, strict=True)]
    return terms, output.replace("...", letters)


def _arranged(x: Tensor, term: str, wanted: Sequence[str]) -> Tensor:
    return x.transpose([term.index(letter) for letter in wanted])


def _simplified(b: Builder, x: Tensor, term: str, needed: str) -> tuple[Tensor, str]:
    """Take diagonals of repeated letters, and sum over the letters that nothing else has."""
    while repeated := next((c for c in term if term.count(c) > 1), None):
        first = term.index(repeated)
        pair = [first, term.index(repeated, first + 1)]
        rest = [axis for axis in range(len(term)) if axis not in pair]
        x, size = x.transpose(rest + pair), x.dim(first)
        x = x.reshape([*x.dims()[:-2], size * size]).gather(b.range(size) * (size + 1), -1)
        term = "".join(term[axis] for axis in rest) + repeated
    if summed := [axis for axis, letter in enumerate(term) if letter not in needed]:
        x = x.reduce("Sum", *summed)
    return x, "".join(letter for letter in term if letter in needed)


def contract(x: Tensor, left: str, y: Tensor, right: str, output: str) -> Tensor:
    """The product of two tensors whose axes have these letters. Each letter is in two terms at least."""
    batch = [c for c in output if c in left and c in right]
    inner = [c for c in left if c in right and c not in output]
    rows = [c for c in output if c not in right]
    columns = [c for c in output if c not in left]
    x, y = _arranged(x, left, batch + rows + inner), _arranged(y, right, batch + inner + columns)
    start, term = len(batch), "".join(batch + rows + columns)
    row_sizes, column_sizes = x.dims()[start : start + len(rows)], y.dims()[start + len(inner) :]
    # Without batch axes MatMul takes any number of leading ones, as a dense layer needs.
    merge_rows = bool(batch) or not rows
    x = _merged(x, start + len(rows), len(inner))
    x = _merged(x, start, len(rows)) if merge_rows else x
    product = x @ _merged(_merged(y, start + len(inner), len(columns)), start, len(inner))
    if len(columns) != 1 or (len(rows) != 1 and merge_rows):
        product = product.reshape([*product.dims()[:start], *row_sizes, *column_sizes])
    return _arranged(product, term, output)


def _merged(x: Tensor, start: int, count: int) -> Tensor:
    """`count` axes from `start` on, as one."""
    if count <= 1:
        return x if count else x.unsqueeze(start)
    dims = x.dims()
    size = x.sizes().slice(start, start + count).reduce("Prod")
    return x.reshape([*dims[:start], size, *dims[start + count :]])
