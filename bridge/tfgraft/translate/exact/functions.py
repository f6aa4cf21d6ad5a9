"""Elementwise functions in double precision."""

import math
from collections.abc import Callable

import numpy as np

from tfgraft.translate.tensor import Tensor

_HUGE = 1e150  # its square is still finite
_ERF_SATURATES = 6
_ERF_TERMS = 100  # enough for the series to converge up to there
_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def log1p(x: Tensor) -> Tensor:
    """The quotient cancels the rounding of 1 + x."""
    whole = x + 1
    return (whole.equals(1) | x.equals(np.inf)).where(x, whole.log() * (x / (whole - 1)))


def expm1(x: Tensor) -> Tensor:
    power = x.exp()
    return (abs(x) < 1).where(power.equals(1).where(x, (power - 1) * x / power.log()), power - 1)


def _odd(x: Tensor, magnitude: Tensor) -> Tensor:
    return (x < 0).where(-magnitude, magnitude)


def _angle(sine: Tensor, cosine: Tensor, rough: Tensor) -> Tensor:
    """Correct a single-precision angle by the tangent of its error."""
    angle = rough.cast(np.float64)
    s, c = angle.apply("Sin"), angle.apply("Cos")
    return angle + (sine * c - cosine * s) / (cosine * c + sine * s)


def _atan(x: Tensor) -> Tensor:
    x = x.clip(-_HUGE, _HUGE)
    return _angle(x, x.builder.constant(1.0), x.cast(np.float32).apply("Atan"))


def _asinh(x: Tensor) -> Tensor:
    size = abs(x)
    near = log1p(size + size * size / ((size * size + 1).sqrt() + 1))
    return _odd(x, (size > _HUGE).where(size.log() + math.log(2), near))


def _acosh(x: Tensor) -> Tensor:
    return (x > _HUGE).where(x.log() + math.log(2), log1p(x - 1 + (x - 1).sqrt() * (x + 1).sqrt()))


def _cosh(x: Tensor) -> Tensor:
    root = (abs(x) / 2).exp()  # the whole power overflows before the result does
    return root / 2 * root + 0.5 / root / root


def _erf(x: Tensor) -> Tensor:
    """By a series whose terms all have one sign."""
    x = x.clip(-_ERF_SATURATES, _ERF_SATURATES)
    ratio = x * x * 2

    def step(i: Tensor, total: Tensor) -> list[Tensor]:
        return [total * ratio / (2 * (_ERF_TERMS - i) + 1).cast(np.float64) + 1]

    [total] = x.builder.repeat(_ERF_TERMS, [ratio * 0], step)
    return (total * x * (-x * x).exp() * (2 / math.sqrt(math.pi))).clip(-1, 1)


def _elu(x: Tensor, alpha: float = 1.0) -> Tensor:
    return (x < 0).where(expm1(x) * alpha, x)


def _selu(x: Tensor, alpha: float = _SELU_ALPHA, gamma: float = _SELU_SCALE) -> Tensor:
    return _elu(x, alpha) * gamma


def _leaky_relu(x: Tensor, alpha: float = 0.01) -> Tensor:
    return (x > 0).where(x, x * alpha)


FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "Acos": lambda x: _atan(((1 - x) / (1 + x)).sqrt()) * 2,
    "Acosh": _acosh,
    "Asin": lambda x: _atan(x / ((1 - x) * (1 + x)).sqrt()),
    "Asinh": _asinh,
    "Atan": _atan,
    "Atanh": lambda x: _odd(x, log1p(abs(x) * 2 / (1 - abs(x))) / 2),
    "Cosh": _cosh,
    "Elu": _elu,
    "Erf": _erf,
    "LeakyRelu": _leaky_relu,
    "Selu": _selu,
    "Sinh": lambda x: _odd(x, _cosh(x) * -expm1(abs(x) * -2) / ((abs(x) * -2).exp() + 1)),
    "Softplus": lambda x: x.maximum(0) + log1p((-abs(x)).exp()),
    "Softsign": lambda x: x / (abs(x) + 1),
    "Tan": lambda x: x.apply("Sin") / x.apply("Cos"),
}
