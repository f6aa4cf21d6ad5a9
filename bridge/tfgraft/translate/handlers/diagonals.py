"""Diagonals and bands of matrices."""

from tfgraft.translate.builder import Builder
from tfgraft.translate.registry import handles
from tfgraft.translate.tensor import Operand, Tensor


def offsets(rows: Tensor, columns: Tensor) -> Tensor:
    """For each place in a matrix, the number of its diagonal: column less row."""
    return rows.builder.range(columns) - rows.builder.range(rows).unsqueeze(1)


@handles("MatrixBandPart BatchMatrixBandPart")
def band_part(b: Builder, x: Tensor, below: Tensor, above: Tensor) -> Tensor:
    diagonal = offsets(x.dim(-2), x.dim(-1))
    for limit, distance in ((below.long(), -diagonal), (above.long(), diagonal)):
        if limit.value is None or limit.value >= 0:
            inside = distance <= limit if limit.value is not None else (distance <= limit) | (limit < 0)
            x = x & inside if x.dtype.kind == "b" else inside.where(x, 0)
    return x


def _band(b: Builder, k: Tensor | None) -> tuple[Tensor, Tensor]:
    """The lowest and the highest diagonal. They are one object if there is one diagonal."""
    numbers = k.flat().long() if k else b.constant([0])
    low = high = numbers.gather(0)
    if numbers.static(0) > 1 and len(set(numbers.constant("pair of diagonal numbers"))) > 1:
        high = numbers.gather(1)
    else:
        b.ignore("align")
    return low, high


def _packing(b: Builder, diagonal: Tensor, rows: Tensor, columns: Tensor, longest: Tensor) -> list[Tensor]:
    """Each diagonal's length, and where it starts in its row of the packed form."""
    length = (rows + diagonal.minimum(0)).minimum(columns - diagonal.maximum(0))
    upper, lower = (side == "LEFT" for side in b.attr("align", "LEFT_LEFT").split("_"))
    is_left = ((diagonal >= 0) & b.constant(upper)) | ((diagonal <= 0) & b.constant(lower))
    return [length, is_left.where(0, longest - length)]


def _placed(
    b: Builder, packed: Tensor, k: Tensor | None, rows: Tensor, columns: Tensor, rest: Operand
) -> Tensor:
    low, high = _band(b, k)
    diagonal, longest = offsets(rows, columns), packed.dim(-1)
    inside = (diagonal >= low) & (diagonal <= high)
    if low is not high:
        packed = packed.reshape([packed.sizes().slice(0, -2), longest * (high - low + 1)])
    start = _packing(b, diagonal, rows, columns, longest)[1] if low is not high else 0
    places = (high - diagonal) * longest + b.range(columns) - diagonal.maximum(0) + start
    return inside.where(packed.gather(inside.where(places, 0), -1), rest)


@handles("MatrixDiag BatchMatrixDiag MatrixDiagV2 MatrixDiagV3")
def matrix_diag(b: Builder, packed: Tensor, *options: Tensor) -> Tensor:
    if not options:
        return _placed(b, packed, None, packed.dim(-1), packed.dim(-1), 0)
    k, rows, columns, padding = options
    low, high = _band(b, k)
    least_rows, least_columns = packed.dim(-1) - high.minimum(0), packed.dim(-1) + low.maximum(0)
    side = least_rows.maximum(least_columns)
    sizes = [
        _or_else(x.long(), _or_else(y.long(), side, least))
        for x, y, least in ((rows, columns, least_rows), (columns, rows, least_columns))
    ]
    return _placed(b, packed, k, sizes[0], sizes[1], padding)


def _or_else(size: Tensor, if_open: Tensor, otherwise: Tensor | None = None) -> Tensor:
    """A size of -1 is open."""
    if size.value is None:
        return (size < 0).where(if_open, otherwise or size)
    return if_open if size.value < 0 else otherwise or size


@handles("MatrixSetDiag BatchMatrixSetDiag MatrixSetDiagV2 MatrixSetDiagV3")
def set_diagonal(b: Builder, x: Tensor, packed: Tensor, k: Tensor | None = None) -> Tensor:
    return _placed(b, packed, k, x.dim(-2), x.dim(-1), x)


@handles("MatrixDiagPart BatchMatrixDiagPart MatrixDiagPartV2 MatrixDiagPartV3")
def diagonal_part(b: Builder, x: Tensor, k: Tensor | None = None, padding: Tensor | None = None) -> Tensor:
    (low, high), rows, columns = _band(b, k), x.dim(-2), x.dim(-1)
    flat = x.reshape([x.sizes().slice(0, -2), rows * columns])
    longest = (rows + high.minimum(0)).minimum(columns - low.maximum(0))
    if low is high:
        return flat.gather(b.range(longest) * (columns + 1) + (columns * -low).maximum(low), -1)
    diagonal = (high - b.range(high - low + 1)).unsqueeze(1)
    length, start = _packing(b, diagonal, rows, columns, longest)
    step = b.range(longest) - start
    inside = (step >= 0) & (step < length)
    places = step * (columns + 1) + (columns * -diagonal).maximum(diagonal)
    return inside.where(flat.gather(inside.where(places, 0), -1), padding or 0)


@handles("Diag")
def diag(b: Builder, x: Tensor) -> Tensor:
    return matrix_diag(b, x.flat()).reshape([x.sizes(), x.sizes()])


@handles("DiagPart")
def diag_part(b: Builder, x: Tensor) -> Tensor:
    half = x.sizes().slice(0, x.rank // 2)
    size = half.reduce("Prod")
    return x.flat().gather(b.range(size) * (size + 1)).reshape(half)
