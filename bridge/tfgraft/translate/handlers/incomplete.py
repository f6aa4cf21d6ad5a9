"""Special functions of several arguments: incomplete gamma and beta, zeta and polygamma."""

import math
from collections.abc import Callable

import numpy as np

from tfgraft.translate.builder import Builder
from tfgraft.translate.handlers.special import BERNOULLI, digamma, log1p, log_gamma
from tfgraft.translate.registry import handles
from tfgraft.translate.tensor import Tensor

_TERMS = 200


def _broadcast(*inputs: Tensor) -> list[Tensor]:
    """In double precision, since the logarithms of the gamma function nearly cancel."""
    doubles = [x.cast(np.float64) for x in inputs]
    total = sum(doubles[1:], doubles[0])
    return [x.expand(total.sizes()).hint(total.shape) for x in doubles]


def _from_the_end(like: Tensor, step: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """Run `rest = step(k, rest)` for k down to 1, as for a nested series or continued fraction."""
    b = like.builder
    zeros = b.full(like.sizes(), 0, like.dtype).hint(like.shape)
    return b.repeat(_TERMS, [zeros], lambda i, rest: [step((_TERMS - i).cast(like.dtype), rest)])[0]


@handles("Igamma Igammac")
def incomplete_gamma(b: Builder, a: Tensor, x: Tensor) -> Tensor:
    a, x = _broadcast(a, x)
    front = (a * x.log() - x - log_gamma(a)).exp()
    lower = front / a * (_from_the_end(x, lambda k, rest: x / (a + k) * (rest + 1)) + 1)
    fraction = _from_the_end(x, lambda k, rest: k * (a - k) / (x - a + k * 2 + 1 + rest))
    upper = x.equals(np.inf).where(0, front / (x - a + 1 + fraction))
    if b.node.op == "Igamma":
        return x.equals(0).where(0, (a > 0).where((x < a + 1).where(lower, 1 - upper), np.nan))
    return (a > 0).where((x < a + 1).where(1 - lower, upper), np.nan)


@handles("Betainc")
def incomplete_beta(b: Builder, p: Tensor, q: Tensor, x: Tensor) -> Tensor:
    p, q, x = _broadcast(p, q, x)
    flips = x > (p + 1) / (p + q + 2)  # the fraction converges on one side only
    p, q, x = flips.where(q, p), flips.where(p, q), flips.where(1 - x, x)

    def step(k: Tensor, rest: Tensor) -> Tensor:
        even = k * (q - k) * x / ((p + k * 2 - 1) * (p + k * 2))
        odd = -(p + k - 1) * (p + q + k - 1) * x / ((p + k * 2 - 2) * (p + k * 2 - 1))
        return odd / (even / (rest + 1) + 1)

    front = (p * x.log() + q * log1p(-x) + log_gamma(p + q) - log_gamma(p) - log_gamma(q)).exp()
    value = front / p / (_from_the_end(x, step) + 1)
    return ((p > 0) & (q > 0)).where(flips.where(1 - value, value), np.nan)


@handles("Zeta")
def zeta(b: Builder, s: Tensor, q: Tensor) -> Tensor:
    """Ten terms, and the Euler-Maclaurin formula for the rest."""
    s, q = _broadcast(s, q)
    total = (q.unsqueeze(-1) + np.arange(10.0)).apply("Pow", -s.unsqueeze(-1)).reduce("Sum", -1)
    far = q + 10
    rest, factor = far / (s - 1) + 0.5, s / far
    for k, number in enumerate(BERNOULLI, 1):
        rest = rest + factor * (number / math.factorial(2 * k))
        factor = factor * (s + (2 * k - 1)) * (s + 2 * k) / (far * far)
    return (s < 1).where(np.nan, total + rest * far.apply("Pow", -s))


@handles("Polygamma")
def polygamma(b: Builder, order: Tensor, x: Tensor) -> Tensor:
    order, x = _broadcast(order, x)
    sign = order.apply("Mod", 2, fmod=1) * 2 - 1
    value = order.equals(0).where(digamma(x), sign * log_gamma(order + 1).exp() * zeta(b, order + 1, x))
    return abs(order).floor().equals(order).where(value, np.nan)
