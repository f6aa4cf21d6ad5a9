"""Keeps a fair draw from a stream of samples that may not fit in memory."""

import random
from collections.abc import Hashable

import numpy as np

from tfgraft.runtimes.arrays import Array, Values
from tfgraft.samples.sample import Sample

_MOST_BYTES = 2**30


def classes_of(sample: Sample, answers: Values) -> Array:
    """A class for each row: its label, or else the column that the reference scores highest."""
    rows = len(sample.names)
    labels = [] if sample.labels is None else [sample.labels]
    for value in (*labels, *(x for x in answers.values() if x.ndim == 2 and x.shape[1] > 1)):
        if value.shape[:1] == (rows,) and value.ndim <= 2 and value.size:
            table = value.reshape(rows, -1)
            if table.shape[1] == 1 and value.dtype.kind != "f":
                return table[:, 0]
            if value.dtype.kind in "fb":
                return np.asarray(table.argmax(1))
    return np.zeros(rows, int)


class Reservoir:
    """Once it is full, the commonest class gives up a sample at random, so late and rare classes stay."""

    def __init__(self) -> None:
        self._room = _MOST_BYTES
        self._random = random.Random(0)
        # Each sample has a random key, and the highest of a class goes first.
        self._by_class: dict[Hashable, list[tuple[float, int, Sample, Values]]] = {}
        self._count = 0

    def add(self, sample: Sample, answers: Values) -> None:
        key = frozenset(classes_of(sample, answers).tolist())
        self._by_class.setdefault(key, []).append((self._random.random(), self._count, sample, answers))
        self._count += 1
        self._room -= _size(sample, answers)
        while self._room < 0 and sum(map(len, self._by_class.values())) > 2:
            commonest = max(self._by_class.values(), key=lambda x: (len(x), x[0][0] if x else 0))
            commonest.sort(key=lambda x: x[0])
            self._room += _size(*commonest.pop()[2:])

    def drawn(self) -> list[tuple[Sample, Values]]:
        """In the order in which they came."""
        kept = sorted((x for some in self._by_class.values() for x in some), key=lambda x: x[1])
        return [x[2:] for x in kept]


def _size(sample: Sample, answers: Values) -> int:
    return sum(value.nbytes for value in (*sample.feeds.values(), *answers.values()))
