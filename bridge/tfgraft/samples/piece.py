"""What a reader of sample files yields."""

from collections.abc import Sequence
from typing import NamedTuple

from tfgraft.results import Port
from tfgraft.runtimes.arrays import Array

LABELS = "labels"


class Piece(NamedTuple):
    """Arrays by name. `start` is the row of its file at which the piece begins.

    `images` are the inputs that were filled from an image.
    """

    name: str
    arrays: dict[str, Array]
    start: int = 0
    images: tuple[Port, ...] = ()


def is_one_hot(labels: Array) -> bool:
    return bool(((labels == 0) | (labels == 1)).all() and (labels.sum(-1) == 1).all())


def sample_count(shapes: Sequence[tuple[int, ...]], ports: Sequence[Port]) -> int:
    """The length of a leading axis of samples; 0 where that axis may be one sample's height or length."""
    counts = {shape[0] if shape else 0 for shape in shapes}
    if len(counts) != 1 or not ports:
        return 0
    shape = max((port.shape or () for port in ports), key=len)
    extra_axes = max(map(len, shapes)) - len(shape)
    is_one_image = len(shape) == 3 and shape[2] in (1, 3) and not isinstance(shape[1], int)
    return counts.pop() if extra_axes > 0 or (extra_axes == 0 and len(shape) > 1 and not is_one_image) else 0
