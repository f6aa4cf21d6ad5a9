"""Special functions of one argument, from their series and asymptotic expansions."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from tfgraft.translate.builder import Builder
from tfgraft.translate.driver import Driver
from tfgraft.translate.exact import functions
from tfgraft.translate.registry import handles
from tfgraft.translate.tensor import Tensor

BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66)
"""B2, B4, ..."""
_SHIFT = 6  # the recurrences raise an argument by this much before an expansion is used


def _function(op: str) -> Callable[[Callable[[Tensor], Tensor]], Callable[[Tensor], Tensor]]:
    def register(function: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
        def handler(b: Builder, x: Tensor) -> Tensor:
            return function(x.wide())

        handles(op)(handler)
        return function

    return register


def polynomial(x: Tensor, coefficients: Sequence[float]) -> Tensor:
    """The coefficients start with the constant term."""
    total = x * float(coefficients[-1])
    for coefficient in reversed(coefficients[1:-1]):
        total = (total + float(coefficient)) * x
    return total + float(coefficients[0])


@_function("Log1p")
def log1p(x: Tensor) -> Tensor:
    if x.dtype == np.float64:
        return functions.log1p(x)
    series = x * polynomial(x, [(-1) ** k / (k + 1) for k in range(7)])
    return (abs(x) < 0.05).where(series, (x + 1).log())


@_function("Expm1")
def expm1(x: Tensor) -> Tensor:
    if x.dtype == np.float64:
        return functions.expm1(x)
    series = x * polynomial(x, [1 / math.factorial(k + 1) for k in range(6)])
    return (abs(x) < 0.1).where(series, x.exp() - 1)


@handles("Xlog1py")
def xlog1py(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    return x.equals(0).where(0, x * log1p(y.wide()).cast(x.dtype))


def _scaled_erfc(z: float) -> float:
    """log(erfc(z)) + z * z."""
    if z < 20:
        return math.log(math.erfc(z)) + z * z
    return math.log((1 - 1 / (2 * z * z) + 3 / (4 * z**4)) / (z * math.sqrt(math.pi)))


def _fit(
    function: Callable[[float], float], low: float, high: float, degree: int
) -> Callable[[Tensor], Tensor]:
    """The Chebyshev interpolant of a smooth function on an interval."""
    series = np.polynomial.Chebyshev.interpolate(np.vectorize(function), degree, [low, high])
    coefficients = np.polynomial.chebyshev.cheb2poly(series.coef).round(12).tolist()
    return lambda x: polynomial(x * (2 / (high - low)) - (high + low) / (high - low), coefficients)


def _log_erfc(z: Tensor) -> Tensor:
    """For z >= 0. In t = 2 / (2 + z), what is left of the function is nearly a polynomial."""
    t = 2 / (z + 2)
    return _fit(lambda t: _scaled_erfc(2 / t - 2) - math.log(t), 0, 1, 10)(t) + t.log() - z * z


def _is_gelu_argument(x: Tensor) -> bool:
    op = x.producer
    while op is not None and op.op in ("Neg", "Identity", "Cast") and op.inputs[0]:
        op = op.inputs[0].producer
    if op is None or op.op not in ("Mul", "Div"):
        return False
    values = [y.value for y in op.inputs if y and y.value is not None]
    factors = [abs(float(value.item())) for value in values if value.size == 1]
    return any(math.isclose(f, 0.5**0.5 if op.op == "Mul" else 2**0.5, rel_tol=1e-2) for f in factors)


@handles("Erfc")
def erfc(b: Driver, x: Tensor) -> Tensor:
    """1 - Erf loses the tail, which only GELU, the form that runtimes fuse, can do without."""
    if _is_gelu_argument(x) and {reader.op for reader in b.readers[b.node.name]} == {"Mul"}:
        return 1 - x.apply("Erf")
    tail = _log_erfc(abs(x.wide())).exp()
    return (x < 0).where(2 - tail, tail)


def _inverse_erfc(q: Tensor) -> Tensor:
    """For 0 <= q <= 1: Newton's method on log(erfc), from a rough start."""
    target = q.log()
    z = ((-target) * 0.9).sqrt()
    for _ in range(4):
        value = _log_erfc(z)
        z = (z + (value - target) * (value + z * z).exp() * (math.sqrt(math.pi) / 2)).maximum(0)
    return (q > 0).where(z, q.equals(0).where(q + np.inf, np.nan))


@_function("Erfinv")
def inverse_erf(x: Tensor) -> Tensor:
    y = x * (math.sqrt(math.pi) / 2)
    series = y * polynomial(y * y, [1, 1 / 3, 7 / 30, 127 / 630, 4369 / 22680])
    return (abs(x) < 0.2).where(series, _inverse_erfc(1 - abs(x)) * x.apply("Sign"))


@_function("Ndtri")
def normal_quantile(p: Tensor) -> Tensor:
    return _inverse_erfc(p.minimum(1 - p) * 2) * (p - 0.5).apply("Sign") * math.sqrt(2)


def _is_pole(x: Tensor) -> Tensor:
    return (x <= 0) & x.floor().equals(x)


@_function("Lgamma")
def log_gamma(x: Tensor) -> Tensor:
    z = (x < 0).where(1 - x, x)
    is_small, small = z < _SHIFT, z.minimum(_SHIFT)
    rising = small
    for k in range(1, _SHIFT):
        rising = rising * (small + k)
    w = is_small.where(z + _SHIFT, z)
    tail = polynomial(1 / (w * w), [n / (2 * k * (2 * k - 1)) for k, n in enumerate(BERNOULLI, 1)]) / w
    stirling = (w - 0.5) * (w.log() - 1) + (math.log(2 * math.pi) - 1) / 2 + tail
    positive = stirling - is_small.where(rising.log(), 0)
    sine = abs(((x - x.apply("Round")) * math.pi).apply("Sin"))
    return _is_pole(x).where(np.inf, (x < 0).where(math.log(math.pi) - sine.log() - positive, positive))


@_function("Digamma")
def digamma(x: Tensor) -> Tensor:
    z = (x < 0).where(1 - x, x)
    w = z + _SHIFT
    inverse = 1 / (w * w)
    series = polynomial(inverse, [n / (2 * k) for k, n in enumerate(BERNOULLI, 1)])
    total = w.log() - 0.5 / w - inverse * series
    for k in range(_SHIFT):
        total = total - 1 / (z + k)
    angle = (x - x.apply("Round")) * math.pi
    reflected = total - angle.apply("Cos") / angle.apply("Sin") * math.pi
    return (x < 0).where(_is_pole(x).where(np.nan, reflected), total)


def _hankel(order: int, count: int) -> list[float]:
    """The coefficients of 1/x^k in the expansions of the Bessel functions for large x."""
    terms = [1.0]
    for k in range(1, count):
        terms.append(terms[-1] * (4 * order**2 - (2 * k - 1) ** 2) / (8 * k))
    return terms


@handles("BesselI0 BesselI1 BesselI0e BesselI1e")
def bessel_i(b: Builder, x: Tensor) -> Tensor:
    order, x = int(b.node.op[7]), x.wide()
    near, far = abs(x).minimum(10), abs(x).maximum(10)
    ratios = [25**k / (math.factorial(k) * math.factorial(k + order)) for k in range(20)]
    series = polynomial(near * near / 100, ratios) * (-near).exp()
    expansion = polynomial(-1 / far, _hankel(order, 9)) / (far * (2 * math.pi)).sqrt()
    if order:
        series, expansion = series * x / 2, expansion * x.apply("Sign")
    scaled = (abs(x) < 10).where(series, expansion)
    return scaled if b.node.op.endswith("e") else scaled * abs(x).exp()


@handles("BesselJ0 BesselJ1")
def bessel_j(b: Builder, x: Tensor) -> Tensor:
    order, x = int(b.node.op[7]), x.wide()
    angles = ((np.arange(8) + 0.5) * np.pi / 16).astype(x.dtype)
    phases = x.unsqueeze(-1) * np.sin(angles)
    integral = (phases.apply("Sin") * np.sin(angles) if order else phases.apply("Cos")).reduce("Mean", -1)
    far, terms = abs(x).maximum(10), _hankel(order, 10)
    phase, inverse = far - (2 * order + 1) * math.pi / 4, -1 / (far * far)
    wave = polynomial(inverse, terms[::2]) * phase.apply("Cos")
    wave = (wave - polynomial(inverse, terms[1::2]) / far * phase.apply("Sin")) * (2 / math.pi / far).sqrt()
    return (abs(x) < 10).where(integral, wave * x.apply("Sign") if order else wave)


@handles("BesselK0 BesselK1 BesselK0e BesselK1e")
def bessel_k(b: Builder, x: Tensor) -> Tensor:
    """The integral of exp(-x cosh t) cosh(n t), by the midpoint rule up to where it vanishes."""
    order, x = int(b.node.op[7]), x.wide()
    step = ((15 / x).sqrt() + (15 / x + 1).sqrt()).log() * (2 / 48)
    t = step.unsqueeze(-1) * (np.arange(48) + 0.5).astype(x.dtype)
    excess = (t / 2).apply("Sinh") * (t / 2).apply("Sinh") * 2
    terms = (-x.unsqueeze(-1) * excess).exp()
    scaled = x.equals(0).where(np.inf, (terms * (excess + 1) if order else terms).reduce("Sum", -1) * step)
    scaled = x.equals(np.inf).where(0, scaled)
    return scaled if b.node.op.endswith("e") else scaled * (-x).exp()


@handles("Atan2")
def atan2(b: Builder, y: Tensor, x: Tensor) -> Tensor:
    y, x = y.wide(), x.wide()
    is_diagonal = abs(y).equals(abs(x))  # 0/0 and inf/inf too
    angle = is_diagonal.where(abs(y).apply("Sign"), abs(y / x)).apply("Atan")
    angle = has_sign_bit(x).where(math.pi - angle, angle)
    return has_sign_bit(y).where(-angle, angle)


def has_sign_bit(x: Tensor) -> Tensor:
    return (x < 0) | (1 / x < 0)
