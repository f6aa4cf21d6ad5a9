"""OpenCV's dnn module, which is only ever imported in a child process."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from tfgraft.runtimes.arrays import Array, Values

_HAS_ONLY_FLOATS = int(cv2.__version__.partition(".")[0]) < 5


def runtime() -> str:
    return f"OpenCV {cv2.__version__}"


class OpenCvModel:
    """A file as `cv2.dnn.readNetFromONNX` gives it, with every setting left alone."""

    def __init__(self, path: Path, outputs: Sequence[str]) -> None:
        # OpenCV cannot open every path on Windows, but only by its path can it find a file's external data.
        is_split = path.with_name(f"{path.name}.data").exists()
        self._net = cv2.dnn.readNetFromONNX(
            str(path) if is_split or str(path).isascii() else np.fromfile(path, "u1")
        )
        self._outputs = list(outputs)

    def run(self, feeds: Values) -> list[Array]:
        for name, value in feeds.items():
            array = np.asarray(value, np.float32 if _HAS_ONLY_FLOATS else None, order="C")
            # OpenCV 4 would take the last of three axes for an image's channels.
            self._net.setInput(cv2.Mat(array, wrap_channels=False) if array.ndim == 3 else array, name)
        return [np.array(value) for value in self._net.forward(self._outputs)]


def run_in_turn(path: Path, outputs: Sequence[str], samples: Sequence[Values]) -> list[Array]:
    """The results for the last sample, from a model that has run the others first."""
    return [*map(OpenCvModel(path, outputs).run, samples)][-1]
