"""How a long job says where it is."""

from typing import Protocol


class Progress(Protocol):
    def __call__(self, stage: str, done: int | None = None, total: int | None = None, /) -> None: ...


def quiet(stage: str, done: int | None = None, total: int | None = None, /) -> None:
    """The progress of a caller who wants none."""
