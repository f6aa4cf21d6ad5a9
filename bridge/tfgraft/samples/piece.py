"""What a reader of sample files yields."""

from typing import NamedTuple

from tfgraft.runtimes.arrays import Array

LABELS = "labels"


class Piece(NamedTuple):
    """Arrays by name. `start` is the row of its file at which the piece begins."""

    name: str
    arrays: dict[str, Array]
    start: int = 0
