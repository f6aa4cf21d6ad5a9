"""Fourier transforms and the audio front end."""

import numpy as np

from tfgraft.translate.builder import Builder
from tfgraft.translate.composite import Complex
from tfgraft.translate.handlers.complex_numbers import zeros_like
from tfgraft.translate.registry import COMPLEX_HANDLERS, handles
from tfgraft.translate.tensor import Array, Tensor

_LARGEST_MATRIX = 512
"""Up to this length a transform is a MatMul, which every runtime has; four times as far for lengths
that are no power of two, where onnxruntime's DFT needs float64 and OpenVINO's refuses it."""


def _transform(z: Tensor | Complex, axis: int, inverse: bool = False) -> Complex:
    """The DFT along a negative axis. Of a real tensor, only the half that is not redundant."""
    parts = [x.move(axis, -1) for x in (z.parts() if isinstance(z, Complex) else [z])]
    b, length = parts[0].builder, parts[0].known(-1)
    is_small = length is not None and length <= _LARGEST_MATRIX * (1 if length.bit_count() == 1 else 4)
    if length is not None and (is_small or b.opset < 17):
        bins = length if isinstance(z, Complex) else length // 2 + 1
        turns = np.outer(np.arange(length), np.arange(bins)) % length / length
        matrix = np.exp(2j * np.pi * turns) / length if inverse else np.exp(-2j * np.pi * turns)
        cos, sin = (b.constant(x.round(15) + 0.0, parts[0].dtype) for x in (matrix.real, matrix.imag))
        real, imag = parts[0] @ cos, parts[0] @ sin
        if isinstance(z, Complex):
            real, imag = real - parts[1] @ sin, imag + parts[1] @ cos
    else:
        real, imag = _native_transform(parts, inverse)
    return Complex(real.move(-1, axis), imag.move(-1, axis))


def _native_transform(parts: list[Tensor], inverse: bool) -> list[Tensor]:
    b, length = parts[0].builder, parts[0].dim(-1)
    batch = parts[0].sizes().slice(0, -1)
    # Complex even if it is real: OpenVINO gives the transform of a real signal an extra axis.
    pair = parts if len(parts) == 2 else [parts[0], zeros_like(parts[0])]
    signal = b.stack(pair, -1).reshape([batch.reduce("Prod"), length, 2])
    if length.value is None or int(length.value).bit_count() != 1:
        signal = signal.cast(np.float64)  # onnxruntime's single-precision error grows with the length
    flags = {"inverse": int(inverse)}
    spectrum = signal.apply("DFT", None, np.int64(1) if b.opset >= 20 else None, **flags)
    bins = length / 2 + 1 if len(parts) == 1 else length
    halves = [spectrum.gather(i, 2).slice(0, bins, 1) for i in (0, 1)]
    return [half.cast(parts[0].dtype).reshape([batch, bins]) for half in halves]


def _fitted(x: Tensor, axis: int, length: Tensor) -> Tensor:
    """Cut or padded with zeros to a length."""
    excess = x.dim(axis) - length
    if excess.value is None or excess.value < 0:
        x = x.pad(axis, 0, (-excess).maximum(0))
    if excess.value is None or excess.value > 0:
        shape = [x.known(i) for i in range(x.rank)]
        shape[axis] = None if length.value is None else int(length.value)
        x = x.slice(0, length, axis).hint(shape)
    return x


def _axes(b: Builder) -> range:
    return range(-int(b.node.op[-2]) if b.node.op.endswith("D") else -1, 0)


@handles("FFT FFT2D FFT3D IFFT IFFT2D IFFT3D", COMPLEX_HANDLERS)
def fft(b: Builder, z: Complex) -> Complex:
    for axis in _axes(b):
        z = _transform(z, axis, b.node.op.startswith("I"))
    return z


@handles("RFFT RFFT2D RFFT3D", COMPLEX_HANDLERS)
def real_fft(b: Builder, x: Tensor, lengths: Tensor) -> Complex:
    for axis in _axes(b):
        x = _fitted(x, axis, lengths.gather(axis).long())
    z = _transform(x, -1)
    for axis in _axes(b)[:-1]:
        z = _transform(z, axis)
    return z


@handles("IRFFT IRFFT2D IRFFT3D", COMPLEX_HANDLERS)
def inverse_real_fft(b: Builder, z: Complex, lengths: Tensor) -> Tensor:
    for axis in _axes(b)[:-1]:
        z = Complex(*(_fitted(x, axis, lengths.gather(axis).long()) for x in z.parts()))
        z = _transform(z, axis, inverse=True)
    length = lengths.gather(-1).long()
    real, imag = (_fitted(x, -1, length / 2 + 1) for x in z.parts())
    places = b.range(length)
    mirrored = places.minimum(length - places)
    sign = (length - places * 2).apply("Sign").cast(imag.dtype)
    return _transform(Complex(real.gather(mirrored, -1), imag.gather(mirrored, -1) * sign), -1, True).real


@handles("AudioSpectrogram")
def audio_spectrogram(b: Builder, audio: Tensor) -> Tensor:
    size, stride = b.attr("window_size"), b.attr("stride")
    count = (audio.dim(0) - size + stride).maximum(0) / stride
    frames = audio.transpose([1, 0]).gather((b.range(count) * stride).unsqueeze(1) + np.arange(size), 1)
    window = (0.5 - 0.5 * np.cos(2 * np.pi * np.arange(size) / size)).astype(np.float32)
    z = _transform(_fitted(frames * window, -1, b.constant(1 << (size - 1).bit_length())), -1)
    power = z.real * z.real + z.imag * z.imag
    return power if b.attr("magnitude_squared") else power.sqrt()


def _mel_filters(bins: int, rate: int, count: int, low: float, high: float) -> Array:
    """TensorFlow's triangular filters, as a [bins, count] matrix."""
    hertz_per_bin = 0.5 * rate / (bins - 1)
    hertz = np.arange(bins) * hertz_per_bin, np.array([low, high])
    mel, (first, last) = (1127 * np.log1p(frequencies / 700) for frequencies in hertz)
    spacing = (last - first) / (count + 1)
    centres = first + spacing * np.arange(1, count + 1)
    filters: Array = (1 - abs(mel[:, None] - centres) / spacing).clip(min=0)
    filters[: int(1.5 + low / hertz_per_bin)] = 0
    filters[int(high / hertz_per_bin) + 1 :] = 0
    return filters.astype(np.float32)


@handles("Mfcc")
def mfcc(b: Builder, power: Tensor, rate: Tensor) -> Tensor:
    count = b.attr("filterbank_channel_count")
    limits = b.attr("lower_frequency_limit"), b.attr("upper_frequency_limit")
    energies = power.sqrt() @ _mel_filters(power.static(2), rate.constant("sample rate"), count, *limits)
    angles = np.outer(np.arange(count) + 0.5, np.arange(b.attr("dct_coefficient_count"))) * np.pi / count
    return energies.maximum(1e-12).log() @ b.constant(np.sqrt(2 / count) * np.cos(angles), np.float32)
