"""Turns a WAV file into a model's input, as `tf.audio.decode_wav` does."""

import wave
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tfgraft.errors import RequestError
from tfgraft.results import Port
from tfgraft.runtimes.arrays import Array

_CHANNEL_COUNTS = (1, 2)


def read_sound(file: Path, ports: Sequence[Port]) -> Array:
    if len(ports) != 1:
        raise RequestError("WAV files fit only a model with one input. Give the samples as an .npz file.")
    try:
        with wave.open(str(file)) as sound:
            width, size = sound.getsampwidth(), sound.getnframes()
            stored = np.frombuffer(sound.readframes(size), "u1").reshape(-1, sound.getnchannels(), width)
    except wave.Error as error:
        raise RequestError(f"Cannot read {file}: {error}. Save it as a plain 16-bit PCM WAV file.") from error
    # Each value fills the high bytes of an int32. Only 8-bit sound is unsigned.
    wide = np.pad(stored ^ 0x80 if width == 1 else stored, [(0, 0), (0, 0), (4 - width, 0)]).view("<i4")[
        ..., 0
    ]
    values = wide / 2**31 if "float" in ports[0].dtype else wide >> 8 * (4 - width)
    shape = ports[0].shape or (None,)
    has_channels = len(shape) > 2 or (len(shape) == 2 and shape[1] in _CHANNEL_COUNTS)
    if isinstance(length := shape[-2 if has_channels else -1], int):
        values = np.pad(values[:length], [(0, max(0, length - len(values))), (0, 0)])
    return np.asarray(values if has_channels else values.mean(axis=1))
