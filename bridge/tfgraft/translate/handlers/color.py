"""Hue, saturation and value."""

import numpy as np

from tfgraft.translate.builder import Builder
from tfgraft.translate.registry import handles
from tfgraft.translate.tensor import Tensor


def _channels(x: Tensor) -> list[Tensor]:
    return [x.wide().slice(i, i + 1, -1) for i in range(3)]


def _from_rgb(rgb: Tensor) -> list[Tensor]:
    """The hue in turns, the chroma and the value."""
    red, green, blue = _channels(rgb)
    value = red.maximum(green).maximum(blue)
    chroma = value - red.minimum(green).minimum(blue)
    cold = green.equals(value).where((blue - red) / chroma + 2, (red - green) / chroma + 4)
    hue = (chroma > 0).where(red.equals(value).where((green - blue) / chroma, cold) / 6, 0)
    return [(hue < 0).where(hue + 1, hue), chroma, value]


def _to_rgb(hue: Tensor, chroma: Tensor, value: Tensor) -> Tensor:
    distance = abs(hue * 6 - np.array([3, 2, 4], hue.dtype))
    shares = (distance * np.array([1, -1, -1], hue.dtype) + np.array([-1, 2, 2], hue.dtype)).clip(0, 1)
    return value - chroma * (1 - shares)


def _saturation(chroma: Tensor, value: Tensor) -> Tensor:
    return (value > 0).where(chroma / value, 0)


@handles("RGBToHSV")
def rgb_to_hsv(b: Builder, rgb: Tensor) -> Tensor:
    hue, chroma, value = _from_rgb(rgb)
    return b.concat([hue, _saturation(chroma, value), value], -1)


@handles("HSVToRGB")
def hsv_to_rgb(b: Builder, hsv: Tensor) -> Tensor:
    hue, saturation, value = _channels(hsv)
    return _to_rgb(hue, saturation * value, value)


@handles("AdjustHue")
def adjust_hue(b: Builder, rgb: Tensor, delta: Tensor) -> Tensor:
    hue, chroma, value = _from_rgb(rgb)
    turned = hue + delta
    return _to_rgb(turned - turned.floor(), chroma, value)


@handles("AdjustSaturation")
def adjust_saturation(b: Builder, rgb: Tensor, scale: Tensor) -> Tensor:
    hue, chroma, value = _from_rgb(rgb)
    return _to_rgb(hue, (_saturation(chroma, value) * scale).clip(0, 1) * value, value)
