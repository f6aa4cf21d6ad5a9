"""What a reader of sample files yields."""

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
