"""Complex arithmetic on pairs of real tensors."""

from collections.abc import Callable
from typing import Any

from tfgraft.translate.builder import Builder
from tfgraft.translate.composite import Complex
from tfgraft.translate.handlers.special import atan2
from tfgraft.translate.registry import COMPLEX_HANDLERS, HANDLERS, handles
from tfgraft.translate.tensor import Tensor

_LINEAR = """Add AddN AddV2 BatchToSpaceND BiasAdd BroadcastTo Concat ConcatV2 Cumsum Diag DiagPart ExpandDims
    Fill Gather GatherNd GatherV2 MatrixBandPart MatrixDiagPartV3 MatrixDiagV3 MatrixSetDiagV3 Mean
    MirrorPad Neg Pack Pad PadV2 Reshape ReverseV2 Roll ScatterNd Select SelectV2 Slice Split SplitV Squeeze
    StridedSlice Sub Sum TensorScatterAdd TensorScatterUpdate Tile Transpose Unpack UnsortedSegmentSum
    ZerosLike"""


def zeros_like(x: Tensor) -> Tensor:
    return x.builder.full(x.sizes(), 0, x.dtype).hint(x.shape)


def _conjugate(z: Complex) -> Complex:
    return Complex(z.real, -z.imag)


def _product(x: Complex, y: Complex, times: Callable[[Tensor, Tensor], Tensor] = Tensor.__mul__) -> Complex:
    real = times(x.real, y.real) - times(x.imag, y.imag)
    return Complex(real, times(x.real, y.imag) + times(x.imag, y.real))


def _squared_magnitude(z: Complex) -> Tensor:
    return z.real * z.real + z.imag * z.imag


def _quotient(x: Complex, y: Complex) -> Complex:
    scale = _squared_magnitude(y)
    return Complex(*(part / scale for part in _product(x, _conjugate(y)).parts()))


def _angle(z: Complex) -> Tensor:
    return atan2(z.real.builder, z.imag, z.real)


def _polar(radius: Tensor, angle: Tensor) -> Complex:
    return Complex(radius * angle.apply("Cos"), radius * angle.apply("Sin"))


def _exp(z: Complex) -> Complex:
    return _polar(z.real.exp(), z.imag)


def _log(z: Complex) -> Complex:
    return Complex(_squared_magnitude(z).log() / 2, _angle(z))


def _unless_zero(test: Complex, z: Complex) -> Complex:
    return Complex(*(_squared_magnitude(test).equals(0).where(0, part) for part in z.parts()))


def _ones_like(z: Complex) -> Complex:
    return Complex(zeros_like(z.real) + 1, zeros_like(z.real))


_FORMULAS: dict[str, Callable[..., Any]] = {
    "Angle": _angle,
    "Complex": lambda real, imag: Complex(real + zeros_like(imag), imag + zeros_like(real)),
    "ComplexAbs": lambda z: _squared_magnitude(z).sqrt(),
    "Conj": _conjugate,
    "Div": _quotient,
    "DivNoNan": lambda x, y: _unless_zero(y, _quotient(x, y)),
    "Equal": lambda x, y: x.real.equals(y.real) & x.imag.equals(y.imag),
    "Exp": _exp,
    "Imag": lambda z: z.imag,
    "Log": _log,
    "Mul": _product,
    "NotEqual": lambda x, y: ~(x.real.equals(y.real) & x.imag.equals(y.imag)),
    "OnesLike": _ones_like,
    "Pow": lambda x, y: _unless_zero(x, _exp(_product(y, _log(x)))),
    "Real": lambda z: z.real,
    "RealDiv": _quotient,
    "Reciprocal": lambda z: _quotient(_ones_like(z), z),
    "Sign": lambda z: _unless_zero(z, Complex(*(x / _squared_magnitude(z).sqrt() for x in z.parts()))),
    "Sqrt": lambda z: _polar(_squared_magnitude(z).sqrt().sqrt(), _angle(z) / 2),
    "Square": lambda z: _product(z, z),
}


@handles(" ".join(_FORMULAS), COMPLEX_HANDLERS)
def formula(b: Builder, *inputs: Any) -> Any:
    return _FORMULAS[b.node.op](*inputs)


@handles(f"{_LINEAR} ConjugateTranspose", COMPLEX_HANDLERS)
def each_part(b: Builder, *inputs: Any) -> Complex | list[Complex]:
    if b.node.op == "ConjugateTranspose":
        inputs = _conjugate(inputs[0]), inputs[1]
    real, imag = (
        HANDLERS[b.node.op](b, *(x.parts()[part] if isinstance(x, Complex) else x for x in inputs))
        for part in (0, 1)
    )
    return Complex(real, imag) if isinstance(real, Tensor) else list(map(Complex, real, imag))


@handles("Shape Size Rank", COMPLEX_HANDLERS)
def measure(b: Builder, z: Complex) -> Any:
    return HANDLERS[b.node.op](b, z.real)


@handles("MatMul BatchMatMul BatchMatMulV2 BatchMatMulV3 Einsum", COMPLEX_HANDLERS)
def bilinear(b: Builder, x: Complex, y: Complex | None = None) -> Complex | list[Complex]:
    if y is None:
        return each_part(b, x)
    x, y = _conjugate(x) if b.attr("adj_x") else x, _conjugate(y) if b.attr("adj_y") else y
    return _product(x, y, lambda first, second: HANDLERS[b.node.op](b, first, second))


@handles("Cast", COMPLEX_HANDLERS)
def cast(b: Builder, x: Tensor | Complex) -> Tensor | Complex:
    if isinstance(x, Tensor):
        return Complex(x, zeros_like(x))
    return x if b.result_types[0].dtype.kind == "c" else x.real
