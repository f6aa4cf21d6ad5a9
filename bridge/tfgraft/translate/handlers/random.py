"""Random numbers. Seeds are dropped: no ONNX runtime draws TensorFlow's sequence."""

from functools import reduce

import numpy as np

from tfgraft.graph.kinds import GAMMA_NOISE
from tfgraft.translate.builder import Builder
from tfgraft.translate.handlers.gather import search
from tfgraft.translate.handlers.reduction import top
from tfgraft.translate.handlers.special import inverse_erf
from tfgraft.translate.registry import handles
from tfgraft.translate.tensor import Tensor

_PART = 1 << 16  # how many values one uniform float can choose between with no bias to speak of
_TRIES = 6  # for a gamma draw; each fails in under 5% of cases
_EDGE = 2.0**-24  # keeps a uniform draw from 0 and 1


def _draw(b: Builder, kind: str, shape: Tensor) -> Tensor:
    dtype = b.result_types[0].dtype
    dtype = dtype if dtype.kind == "f" and "Shuffle" not in b.node.op else np.dtype("f4")
    if shape.value is not None and shape.value.size:
        return b.principal(b.op(kind, shape=shape.value.tolist(), dtype=dtype))
    return b.principal(b.full(shape, 0, dtype).apply(f"{kind}Like", dtype=dtype))


@handles("RandomUniform StatelessRandomUniform StatelessRandomUniformV2")
def uniform(b: Builder, shape: Tensor, *seeds: Tensor) -> Tensor:
    return _draw(b, "RandomUniform", shape)


@handles("RandomStandardNormal StatelessRandomNormal StatelessRandomNormalV2")
def normal(b: Builder, shape: Tensor, *seeds: Tensor) -> Tensor:
    return _draw(b, "RandomNormal", shape)


@handles("TruncatedNormal StatelessTruncatedNormal StatelessTruncatedNormalV2")
def truncated_normal(b: Builder, shape: Tensor, *seeds: Tensor) -> Tensor:
    within_two_deviations = 0.9544997361036416
    centred = _draw(b, "RandomUniform", shape).wide() * 2 - 1
    return inverse_erf(centred * within_two_deviations) * 2**0.5


@handles("RandomUniformInt StatelessRandomUniformInt StatelessRandomUniformIntV2")
def uniform_int(b: Builder, shape: Tensor, *inputs: Tensor) -> Tensor:
    low, high = inputs[-2:]
    if low.value is not None and high.value is not None and int(high.value) - int(low.value) <= _PART:
        offset = _draw(b, "RandomUniform", shape) * (high - low).cast(np.float32)
        return (offset.floor().cast(low.dtype) + low).minimum(high - 1)
    # One float has too few bits, so several make up an int64.
    parts = (_draw(b, "RandomUniform", b.vector([4, shape])) * _PART).long().minimum(_PART - 1)
    bits = reduce(lambda total, part: total * _PART + part, map(parts.gather, range(4)))
    low, high = low.long(), high.long()
    span = high - low
    # A span that overflows covers half of all numbers or more, so it holds the opposite of any that it lacks.
    anywhere = ((bits >= low) & (bits < high)).where(bits, bits + np.iinfo(np.int64).min)
    return (span > 0).where(bits % span.maximum(1) + low, anywhere)


@handles(" ".join(GAMMA_NOISE))
def gamma(b: Builder, shape: Tensor, *inputs: Tensor) -> Tensor:
    """Marsaglia and Tsang's method, with all of its tries drawn at once."""
    alpha = inputs[-1].wide()
    sizes = b.vector([shape, alpha.sizes()]) if b.node.op == "RandomGamma" else shape
    draws = (
        _draw(b, "RandomUniform", b.vector([2 * _TRIES + 1, sizes])).cast(alpha.dtype).clip(_EDGE, 1 - _EDGE)
    )
    normals, tests = inverse_erf(draws.slice(0, _TRIES) * 2 - 1) * 2**0.5, draws.slice(_TRIES, -1).log()
    # A shape below 1 is raised by 1, and the draw is scaled back by a power of one more.
    centre = (alpha < 1).where(alpha + 1, alpha) - 1 / 3
    root = normals / (centre * 9).sqrt() + 1
    cubes = root * root * root
    passes = (root > 0) & (tests < normals * normals / 2 + centre * (1 - cubes + abs(cubes).log()))
    first = passes.long().apply("ArgMax", axis=0)
    value = centre * abs(cubes).apply("GatherElements", first, axis=0).squeeze(0)
    return (alpha < 1).where(value * (draws.gather(-1).log() / alpha).exp(), value)


@handles("Multinomial StatelessMultinomial")
def categorical(b: Builder, logits: Tensor, count: Tensor, *seeds: Tensor) -> Tensor:
    """The first class whose running probability passes a uniform draw."""
    totals = logits.wide().apply("Softmax", axis=-1).cumsum(1)
    draws = _draw(b, "RandomUniform", b.vector([logits.dim(0), count])).cast(totals.dtype)
    return search(totals.hint([None, None]), draws * totals.slice(-1, axis=1), right=True)


@handles("RandomShuffle StatelessShuffle")
def shuffle(b: Builder, x: Tensor, *seeds: Tensor) -> Tensor:
    return x.gather(top(_draw(b, "RandomUniform", x.sizes().slice(0, 1)), x.dim(0))[1])


@handles("StatelessRandomGetKeyCounter StatelessRandomGetKeyCounterAlg StatelessRandomGetAlg")
def seed_material(b: Builder, *seed: Tensor) -> list[Tensor]:
    """Only random ops read these, and they ignore them."""
    return [b.constant(np.zeros([n or 0 for n in shape or ()], t)) for t, shape in b.result_types]
