"""Batch normalisation and local response normalisation."""

import numpy as np

from tfgraft.errors import CannotTranslateError
from tfgraft.translate.builder import Builder
from tfgraft.translate.handlers.windows import from_channels_first, to_channels_first
from tfgraft.translate.registry import handles
from tfgraft.translate.tensor import Tensor


def _normalize(b: Builder, x: Tensor, statistics: list[Tensor], epsilon: float) -> Tensor:
    y = x.cast(statistics[0].dtype).apply("BatchNormalization", *statistics, epsilon=epsilon)
    return from_channels_first(b, b.principal(y).cast(x.dtype))


@handles("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3")
def fused_batch_norm(
    b: Builder, x: Tensor, scale: Tensor, offset: Tensor, mean: Tensor, variance: Tensor
) -> list[Tensor]:
    rank = len(b.attr("data_format"))
    x = to_channels_first(b, x, rank)
    if not b.attr("is_training"):
        b.ignore("exponential_avg_factor")
        y = _normalize(b, x, [scale, offset, mean, variance], b.attr("epsilon"))
        return [y, mean, variance, mean, variance, b.constant(0)]
    axes, wide = [0, *range(2, rank)], x.cast(scale.dtype)
    batch_mean = wide.reduce("Mean", *axes)
    centred = wide - batch_mean.unsqueeze(*range(1, rank - 1))
    spread = (centred * centred).reduce("Mean", *axes)
    y = _normalize(b, x, [scale, offset, batch_mean, spread], b.attr("epsilon"))
    count = x.sizes().gather(axes).reduce("Prod").cast(scale.dtype)
    updated = [batch_mean, spread * (count / (count - 1).maximum(1))]
    if (factor := b.attr("exponential_avg_factor")) != 1:
        pairs = zip((mean, variance), updated, strict=True)
        updated = [old * (1 - factor) + new * factor for old, new in pairs]
    return [y, *updated, batch_mean, spread]


@handles("FusedBatchNormGrad FusedBatchNormGradV2 FusedBatchNormGradV3")
def batch_norm_grad(
    b: Builder, grad: Tensor, x: Tensor, scale: Tensor, mean: Tensor, variance: Tensor, *_: Tensor
) -> Tensor:
    if b.attr("is_training"):
        raise CannotTranslateError("it is in training mode")
    zeros = b.full(scale.sizes(), 0, scale.dtype)
    grad = to_channels_first(b, grad, len(b.attr("data_format")))
    return _normalize(b, grad, [scale, zeros, zeros, variance], b.attr("epsilon"))


@handles("BatchNormWithGlobalNormalization")
def global_batch_norm(
    b: Builder, x: Tensor, mean: Tensor, variance: Tensor, offset: Tensor, scale: Tensor
) -> Tensor:
    if not b.attr("scale_after_normalization"):
        scale = b.full(mean.sizes(), 1, mean.dtype)
    statistics = [scale, offset, mean, variance]
    return _normalize(b, to_channels_first(b, x, 4), statistics, b.attr("variance_epsilon"))


@handles("LRN")
def local_response_norm(b: Builder, x: Tensor) -> Tensor:
    radius, alpha, beta, bias = map(b.attr, ("depth_radius", "alpha", "beta", "bias"))
    size = 2 * radius + 1
    if alpha > 0 and beta > 0:
        x = to_channels_first(b, x, 4)
        y = x.apply("LRN", size=size, alpha=alpha * size, beta=beta, bias=bias)
        return from_channels_first(b, b.principal(y))
    # onnxruntime's LRN takes positive coefficients only.
    places = b.range(x.dim(-1))
    near = abs(places - places.unsqueeze(1)) <= radius
    energy: Tensor = ((x * x) @ near.cast(x.dtype)) * float(alpha) + float(bias)
    scale = energy.apply("Pow", np.float32(-beta))
    return x * scale
