"""Scores one output against the labels, unless they cannot be its classes."""

from collections import Counter
from contextlib import suppress

import numpy as np

from tfgraft.runtimes.arrays import Array, as_text
from tfgraft.samples.piece import is_one_hot

# Another numbering is believed if it gets more than this share right, and more than the given one.
_CONVINCING_SHARE = 0.5


class Accuracy:
    """`classes` is how many the output scores, or None if it gives class numbers."""

    def __init__(self, classes: int | None) -> None:
        self._classes = classes
        self._misfit: str | None = None
        # How often each (label, class) pair was seen, for the reference and for the converted file.
        self._pairs: tuple[Counter[tuple[int | str, int]], ...] = (Counter(), Counter())

    def add(self, got: Array, want: Array, labels: Array) -> None:
        labels = as_text(labels)
        with suppress(ValueError):
            labels = labels.astype(float)
        if labels.ndim > 1 and labels[..., 0].size == want.size < labels.size and is_one_hot(labels):
            if self._classes not in (None, labels.shape[-1]):
                self._misfit = self._miscounted(labels.shape[-1])
            labels = labels.argmax(-1)
        if labels.size != want.size or self._misfit:
            return
        if labels.dtype.kind == "f" and not (np.isfinite(labels) & (labels == labels.round())).all():
            self._misfit = "the labels are not whole numbers. Give class numbers or names"
            return
        known, places = np.unique(
            labels.astype(int) if labels.dtype.kind == "f" else labels, return_inverse=True
        )
        for pairs, side in zip(self._pairs, (want, got), strict=True):
            # One number for each pair, as a segmentation has too many to count one by one.
            codes, counts = np.unique(
                side.ravel().astype(int) * len(known) + places.ravel(), return_counts=True
            )
            seen = zip(known[codes % len(known)].tolist(), (codes // len(known)).tolist(), strict=True)
            pairs.update(dict(zip(seen, counts.tolist(), strict=True)))

    def _miscounted(self, count: int) -> str:
        return (
            f"the data has {count} classes and the output {self._classes}. Give class numbers with --labels"
        )

    def _share(self, numbering: dict[int | str, int], side: int = 0) -> float:
        pairs = self._pairs[side]
        return sum(n for (label, found), n in pairs.items() if numbering.get(label) == found) / pairs.total()

    def result(self) -> tuple[dict[str, float], str | None]:
        """The accuracy of each side, or why there is none."""
        labels = sorted({label for label, _ in self._pairs[0]}, key=str)
        numbers = sorted(label for label in labels if isinstance(label, int))
        if self._misfit or not labels:
            return {}, self._misfit
        numbering = {label: label if isinstance(label, int) else index for index, label in enumerate(labels)}
        bar = max(self._share(numbering), _CONVINCING_SHARE)
        if len(numbers) < len(labels):
            if numbers or self._classes not in (None, len(labels)):
                return {}, self._miscounted(len(labels))
        elif numbers[0] < 0 or (self._classes and numbers[-1] >= self._classes):
            return (
                {},
                f"labels from {numbers[0]} to {numbers[-1]} are not all its classes. Number them from 0",
            )
        elif 0 < numbers[0] < numbers[-1] and self._share({n: n - 1 for n in numbers}) > bar:
            return {}, "the labels seem to count from 1. Number them from 0"
        elif self._share(dict(enumerate(sorted(range(self._classes or 0), key=str)))) > bar:
            return {}, "class folders sort as 0, 1, 10, 2, and the model counts 0, 1, 2. Name them 00, 01, 02"
        return {
            "accuracy_reference": self._share(numbering),
            "accuracy_converted": self._share(numbering, 1),
        }, None
