"""Simulated and stored quantisation."""

import numpy as np

from tfgraft.errors import CannotTranslateError
from tfgraft.translate.builder import Builder
from tfgraft.translate.registry import handles
from tfgraft.translate.tensor import Tensor


def _round_half_away(x: Tensor) -> Tensor:
    return (abs(x) + 0.5).floor() * x.apply("Sign")


def _runs_exactly(b: Builder, x: Tensor) -> bool:
    """Whether onnxruntime can be trusted with a DequantizeLinear of `x`.

    It has no kernel from opset 28 on, and before a MatMul by dequantised weights it rounds the
    other operand to 8 bits too.
    """
    return b.opset < 28 and not (x.value is not None and x.rank == 2)


@handles("FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel")
def fake_quant(b: Builder, x: Tensor, *limits: Tensor) -> Tensor:
    """TensorFlow's own arithmetic, since QuantizeLinear rounds halves to even, not up.

    A fixed 8-bit grid also gets a QuantizeLinear and DequantizeLinear pair, which changes no value
    and tells integer toolchains the scale and zero point.
    """
    low, high = limits or (b.constant(b.attr(name), np.float32) for name in ("min", "max"))
    first, last = int(b.attr("narrow_range")), (1 << int(b.attr("num_bits"))) - 1
    is_unset = low.equals(0) & high.equals(0)
    span = is_unset.where(1, high - low)
    scale, inverse = span / (last - first), (last - first) / span
    zero = _round_half_away((first - low / scale).clip(first, last))
    bottom, top = (first - zero) * scale, (last - zero) * scale
    shifted = x.clip(bottom, top) - bottom
    # One of the three kernels divides, which puts some values on the other side of a half.
    steps = shifted / scale if b.node.op == "FakeQuantWithMinMaxVars" else shifted * inverse
    levels = (steps - (-bottom * inverse + 0.5).floor() + 0.5).floor()
    if is_unset.value is None or is_unset.value.any():
        return is_unset.where(0, levels * scale)
    if last > 255 or scale.value is None or not _runs_exactly(b, x):
        return levels * scale
    grid, axis = (scale, zero.cast(np.uint8)), {"axis": -1} if scale.rank else {}
    return (levels * scale).apply("QuantizeLinear", *grid, **axis).apply("DequantizeLinear", *grid, **axis)


def _per_axis(b: Builder, x: Tensor, limit: Tensor) -> Tensor:
    axis = b.attr("axis", -1)
    return limit.scalar() if axis == -1 else limit.unsqueeze(*range(1, x.rank - axis))


@handles("QuantizeAndDequantizeV2 QuantizeAndDequantizeV3 QuantizeAndDequantizeV4")
def quantize_and_dequantize(
    b: Builder, x: Tensor, low: Tensor, high: Tensor, bits: Tensor | None = None
) -> Tensor:
    count = 1 << int(bits.constant("number of bits") if bits else b.attr("num_bits"))
    signed = b.attr("narrow_range") - count // 2, count // 2 - 1
    first, last = signed if b.attr("signed_input") else (0, count - 1)
    if b.attr("range_given"):
        low, high = _per_axis(b, x, low), _per_axis(b, x, high)
    else:
        others = [axis for axis in range(x.rank) if axis != b.attr("axis")]
        low, high = (x.reduce(kind, *others, keep=True) if others else x for kind in ("Min", "Max"))
    largest = float(np.finfo(x.dtype).max)
    from_low = (low * first > 0).where(first / low, largest)
    from_high = (high * last > 0).where(last / high, largest)
    step: Tensor = (from_low < from_high).where(low / (first or 1), high / last)
    if b.attr("range_given"):
        is_low = from_low < from_high
        x = x.clip(is_low.where(low, step * first), is_low.where(step * last, high))
    scaled: Tensor = x * from_low.minimum(from_high)
    return ((scaled + 0.5).floor() if b.attr("round_mode") == "HALF_UP" else scaled.apply("Round")) * step


@handles("Dequantize")
def dequantize(b: Builder, x: Tensor, low: Tensor, high: Tensor) -> Tensor:
    low, high, levels = _per_axis(b, x, low), _per_axis(b, x, high), np.iinfo(x.dtype.name)
    if b.attr("mode") == "SCALED":
        scale, offset = high / levels.max, None
        if levels.min:
            scale = scale.maximum(low / (levels.min + b.attr("narrow_range")))
    else:
        b.ignore("narrow_range")
        scale = (high - low) / float(levels.max - levels.min)
        if b.attr("mode") == "MIN_FIRST":
            low = (scale > 0).where(_round_half_away(low / scale) * scale, low)
        offset = low - scale * float(levels.min)
    is_stored = x.dtype.itemsize == 1 and scale.shape == () and _runs_exactly(b, x)
    y = x.apply("DequantizeLinear", scale) if is_stored else x.cast(np.float32) * scale
    return y + offset if offset else y


@handles("QuantizeV2")
def quantize(b: Builder, x: Tensor, low: Tensor, high: Tensor) -> list[Tensor]:
    if b.attr("axis") != -1:
        raise CannotTranslateError("it quantises each channel on its own")
    levels = np.iinfo(b.result_types[0].dtype.name)
    first, last = float(levels.min), float(levels.max)
    least_span = abs(low).maximum(abs(high)).maximum(1) * b.attr("ensure_minimum_range")
    low = low.minimum(0)
    high = high.maximum(low + least_span).maximum(0)
    scale = (last - first) / (high - low)
    b.ignore("narrow_range")  # only SCALED uses it
    if b.attr("mode") == "SCALED":
        first += b.attr("narrow_range")
        scale = (low * first > 0).where(first / low, np.inf).minimum((high > 0).where(last / high, np.inf))
        low, high = first / scale, last / scale
        scaled = x.clip(low, high) * scale
        y = scaled.apply("Round") if b.attr("round_mode") == "HALF_TO_EVEN" else _round_half_away(scaled)
    elif b.attr("mode") == "MIN_FIRST":
        y = (_round_half_away(x * scale) - _round_half_away(low * scale) + first).clip(first, last)
    else:
        y = _round_half_away((x.clip(low, high) - low) * scale + first)
    return [y, low, high]
