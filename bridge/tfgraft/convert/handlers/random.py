"""Random numbers. Seeds are dropped: no ONNX runtime draws TensorFlow's sequence."""

import numpy as np

from tfgraft.convert.builder import Builder
from tfgraft.convert.handlers.special import inverse_erf
from tfgraft.convert.registry import handles
from tfgraft.convert.tensor import Tensor


def _draw(b: Builder, kind: str, shape: Tensor) -> Tensor:
    dtype = b.result_types[0].dtype
    dtype = dtype if dtype.kind == "f" else np.dtype("f4")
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
    offset = _draw(b, "RandomUniform", shape) * (high - low).cast(np.float32)
    return (offset.floor().cast(low.dtype) + low).minimum(high - 1)


@handles("StatelessRandomGetKeyCounter StatelessRandomGetKeyCounterAlg StatelessRandomGetAlg")
def seed_material(b: Builder, *seed: Tensor) -> list[Tensor]:
    """Only random ops read these, and they ignore them."""
    return [b.constant(np.zeros([n or 0 for n in shape or ()], t)) for t, shape in b.result_types]
