"""Generates inputs that fit their use and are likely to show a fault."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, repeat
from typing import Any

import numpy as np

from tfgraft.errors import ModelError, ParityError
from tfgraft.request import limits
from tfgraft.results import Port
from tfgraft.runtimes.arrays import Array, Values, comparable, is_inexact, numpy_dtype
from tfgraft.samples.sample import Hint, Sample, shapes_of
from tfgraft.samples.structured import make_consistent, sparse_parts

# The size of a free dimension, by its axis.
Sizes = Callable[[int], int]
# The smallest and largest size, by input and axis.
Bounds = Mapping[tuple[str, int], tuple[int, int]]

# Zeros and negatives first; then the ranges of images; then values for models that are hard to please.
_STYLES = ("normal", "0..255", "0..1", "small", "wide", "ones")
_SIZES = (32, 16, 64, 8, 4, 3, 2, 1, 96, 128, 224, 256, 299, 384, 512, 1024, 4096, 16000)
_MOST_ELEMENTS, _MOST_NAMED_ELEMENTS = 2**20, 2**23
_LONGER = 8  # times the first size, for a model that has no answer at that one
_SHORT = 3  # the largest count, for a model that has no answer for one as large as its input
# A hash treats each range of lengths in its own way.
_LONG_WORDS = [(b"the cat sat on a mat, " * 7)[:length] for length in (21, 43, 153)]
_WORDS = np.array(
    [b"the cat", b"Hello, World!", b"a", b"", b"one two  three", "café".encode(), *_LONG_WORDS], object
)


def _bounded(size: int, bounds: Bounds, name: str, axis: int) -> int:
    low, high = bounds.get((name, axis), (size, size))
    return min(max(size, low), high)


class Generator:
    """Seeded, so that a run can be repeated. `constants` gives the sizes that the graph reshapes to."""

    def __init__(
        self,
        ports: Sequence[Port],
        hints: Mapping[str, Hint],
        bounds: Bounds | None = None,
        constants: Callable[[], Iterable[int]] = tuple,
    ) -> None:
        self._constants = constants
        self.ports, self.hints, self._bounds = ports, hints, bounds or {}
        self._sparse = sparse_parts(ports)
        self._random = np.random.default_rng(0)
        self._free_axes = max(
            (sum(not isinstance(x, int) for x in (port.shape or ())[1:]) for port in ports), default=0
        )
        self._has_batch = any(port.shape and not isinstance(port.shape[0], int) for port in ports)
        self._accepted: list[tuple[str, Sizes]] = []
        self._planned: dict[str, Values] = {}
        self._failures: list[ModelError] = []
        self._has_short_counts = False
        self.notes: list[str] = []

    def make(self, style: str, sizes: Sizes) -> Values:
        named: dict[str, int] = {}

        def size_of(port: Port, axis: int, dim: int | str | None) -> int:
            if isinstance(dim, int):
                return dim
            size = _bounded(sizes(axis), self._bounds, port.name, axis)
            return named.setdefault(dim, size) if dim else size

        shapes = {
            x.name: [size_of(x, axis, dim) for axis, dim in enumerate(x.shape or ())] for x in self.ports
        }
        return self._filled(shapes, style)

    def like_first(self, shapes: Mapping[str, list[int]]) -> Values:
        """Values of the first kind that the reference took."""
        return self._filled(shapes, self._accepted[0][0])

    def bounded(self, size: int, name: str, axis: int) -> int:
        return _bounded(size, self._bounds, name, axis)

    def is_structured(self, name: str) -> bool:
        """Whether the input's values must agree with each other, or with another input's."""
        return bool(self.hints.get(name, Hint()).order) or any(name in parts for parts in self._sparse)

    def _filled(self, shapes: Mapping[str, list[int]], style: str) -> Values:
        for name, shape in shapes.items():
            limits.check_size(f"Input {name}", shape, limits.MAX_INPUT_ELEMENTS)
        steps = min((shape[1] for shape in shapes.values() if len(shape) > 1), default=4)
        feeds = {port.name: self._values(port, shapes[port.name], style, steps) for port in self.ports}
        return make_consistent(feeds, self.hints, self._sparse, self._random)

    def _values(self, port: Port, shape: list[int], style: str, steps: int) -> Array:
        random, hint, dtype = self._random, self.hints.get(port.name, Hint()), numpy_dtype(port.dtype)
        values: Any
        if hint.choices is not None and hint.choices.size and hint.choices.dtype.kind == dtype.kind:
            unknown = random.choice(_WORDS, 2) if dtype.kind == "O" else [hint.choices.max() + 1]
            values = random.choice(np.concatenate([random.choice(hint.choices.ravel(), 8), unknown]), shape)
        elif dtype.kind == "O":
            numbers = np.array([str(number).encode() for number in range(-9, 40, 7)], object)
            values = random.choice(numbers if hint.is_number else _WORDS, shape)
        elif dtype.kind == "b":
            values = random.random(shape) < (0.7 if shape else len(self._accepted) % 2)
        elif style == "ones":
            values = np.ones(shape)
        elif hint.limit:
            values = random.integers(
                0, min(hint.limit, np.iinfo(dtype).max if dtype.kind in "iu" else 2**11), shape
            )
        elif hint.span and style in ("normal", "0..255", "wide"):
            low, high = hint.span
            spread = random.normal(0.5, 0.15, shape) if style == "normal" else random.random(shape)
            values = low + (high - low) * spread.clip(0, 1)
        elif dtype.kind in "iu":
            values = self._integers(port, shape, style, steps, hint)
        else:
            values = self._floats(shape, style) + (
                1j * self._floats(shape, style) if dtype.kind == "c" else 0
            )
        return np.asarray(values, dtype)

    def _integers(self, port: Port, shape: list[int], style: str, steps: int, hint: Hint) -> Array:
        random = self._random
        if len(shape) < 2 and (hint.is_length or len(self.ports) > 1) and style != "small":
            steps = min(steps, _SHORT) if self._has_short_counts else steps
            lengths = np.array(random.integers(1, steps + 1, shape))
            lengths.flat[:1] = steps - len(self._accepted) % 2 * (steps // 3)
            return lengths
        if "mask" in port.name.lower() and shape:
            return np.asarray(np.arange(shape[-1]) < random.integers(1, shape[-1] + 1, [*shape[:-1], 1]))
        low, high = {"normal": (-9, 10), "0..255": (0, 128), "0..1": (0, 2)}.get(style, (1, 4))
        if port.dtype == "uint8" and style != "small":
            low, high = 0, 256
        return np.asarray(random.integers(max(low, np.iinfo(port.dtype).min), high, shape))

    def _floats(self, shape: list[int], style: str) -> Array:
        random = self._random
        if not shape or style == "0..1":
            return np.asarray(0.05 + 0.9 * random.random(shape))
        if style == "0..255":
            return np.asarray(255 * random.random(shape, np.float32))
        values = random.standard_normal(shape, np.float32) * {"normal": 1, "small": 0.05, "wide": 30}[style]
        return np.where(random.random(shape, np.float32) < 0.03, 0, values)

    def _first_sizes(self) -> Iterator[Sizes]:
        """A leading axis is a batch, or else a length or a height."""
        yield _sizes(1, _SIZES[0] if self._free_axes < 4 else 8, _SIZES[0] if self._free_axes < 4 else 8)
        others = [_sizes(1, size, size) for size in _SIZES[1:] if self._free_axes]
        others += [_sizes(size, size, size) for size in _SIZES if self._has_batch]
        yield from (sizes for sizes in others if self._elements(sizes) <= _MOST_ELEMENTS)

    def _named_sizes(self) -> Iterator[Sizes]:
        """For a graph that takes only a size of its own, or multiples of it."""
        for size in sorted(x for x in self._constants() if x > 1):
            options = [_sizes(size, _SIZES[0], _SIZES[0])] * self._has_batch
            options += [_sizes(1, size, size)] * bool(self._free_axes)
            yield from (sizes for sizes in options if self._elements(sizes) <= _MOST_NAMED_ELEMENTS)

    def _elements(self, sizes: Sizes) -> int:
        """Of the largest input."""
        return max(
            math.prod(x if isinstance(x, int) else sizes(i) for i, x in enumerate(port.shape or ()))
            for port in self.ports
        )

    def _second_sizes(self, first: Sizes) -> Iterator[Sizes]:
        lead, size = first(0), first(1)
        other = 2 if lead == 1 else lead + 3
        if self._free_axes:
            yield from (_sizes(other, size + 5, size + 3), _sizes(other, 2 * size, size + 32))
            yield from (_sizes(other, 2 * size, 2 * size), _sizes(lead, 2 * size, 2 * size))
        if self._has_batch:
            yield from (_sizes(other, size, size), _sizes(2 * lead, size, size))

    def plan_ahead(self) -> list[Values]:
        """The samples that `samples` will try first, where their sizes are sure."""
        if not self._free_axes:
            self._planned = {style: self.make(style, next(self._first_sizes())) for style in _STYLES[:3]}
        return list(self._planned.values())

    def _attempt(
        self, run: Callable[[Values], Values], style: str, sizes: Sizes
    ) -> tuple[Sample, Values] | None:
        feeds = self._planned.pop(style, None) or self.make(style, sizes)
        try:
            expected = run(feeds)
        except ModelError as error:
            self._failures.append(error)
            return None
        return Sample((f"generated {style} {shapes_of(feeds)}".strip(),), feeds), expected

    def samples(
        self, run: Callable[[Values], Values], wants_more: Callable[[], bool]
    ) -> Iterator[tuple[Sample, Values]]:
        """Samples that the reference takes, with its answers. Free dimensions get two sizes."""
        tries = ((style, sizes) for style in ("normal", "0..1", "ones") for sizes in self._first_sizes())
        for first_style, sizes in chain(tries, zip(repeat("normal"), self._named_sizes())):
            if first := self._attempt(run, first_style, sizes):
                break
            self._planned.clear()
        else:
            raise ParityError(
                f"No generated input was accepted, so a match cannot be shown. {self._failures[0]} Give real "
                "inputs with --data, or their shapes with --input."
            )
        has_counts = any(x.dtype.startswith("int") and len(x.shape or ()) < 2 for x in self.ports)
        if has_counts and _lacks_answer(first[1]):
            # What was taken for a length may be an offset, which then skips the whole input at any size.
            self._has_short_counts = True
            again = self._attempt(run, first_style, sizes)
            self._has_short_counts = again is not None and not _lacks_answer(again[1])
            first = again if again and self._has_short_counts else first
        if self._free_axes and _lacks_answer(first[1]):  # such as a sound that is shorter than a frame
            longer = (x for x in self._first_sizes() if x(0) == sizes(0) and x(1) >= _LONGER * sizes(1))
            answers = ((x, self._attempt(run, first_style, x)) for x in longer)
            sizes, first = next(((x, y) for x, y in answers if y and not _lacks_answer(y[1])), (sizes, first))
        has_second_size = bool(self._free_axes or self._has_batch)
        for style in _STYLES:
            if len(self._accepted) >= 3 - has_second_size and not wants_more():
                break
            found = first if style == first_style else self._attempt(run, style, sizes)
            # Runtimes may differ on what they make of NaN, and it proves nothing.
            if found and not any(is_inexact(x) and np.isnan(comparable(x)).any() for x in found[1].values()):
                self._accepted.append((style, sizes))
                yield found
        if not self._accepted:
            self._accepted.append((first_style, sizes))
            yield first
        style = "0..1" if any(style == "0..255" for style, _ in self._accepted) else self._accepted[0][0]
        self._planned.clear()
        others = (self._attempt(run, style, other) for other in self._second_sizes(sizes))
        if found := next(filter(None, others), None):
            yield found
        elif has_second_size:
            self.notes.append("the model took only one size of its free dimensions, so no other was checked")

    def gentle(self, run: Callable[[Values], Values]) -> Iterator[tuple[Sample, Values]]:
        """Small inputs, for a model that is chaotic on the others."""
        yield from filter(None, (self._attempt(run, "small", self._accepted[0][1]) for _ in range(2)))

    def more(self, count: int) -> Iterator[Values]:
        """Further samples of the first kind that the reference took."""
        for _ in range(count):
            yield self.make(*self._accepted[0])


def _lacks_answer(outputs: Values) -> bool:
    return any(
        not x.size or (is_inexact(x) and not np.isfinite(comparable(x)).any()) for x in outputs.values()
    )


def _sizes(lead: int, second: int, rest: int) -> Sizes:
    return lambda axis: (lead, second)[axis] if axis < 2 else rest


def resized(ports: Sequence[Port], feeds: Values, bounds: Bounds) -> Iterator[Values]:
    """The user's own values at other sizes of each free dimension."""
    for grow_lead, grow_rest in ((1, 3), (1, None), (0, None), (1, 0)):
        changed = {}
        for port in ports:
            value = feeds[port.name]
            for axis, dim in enumerate(port.shape or ()):
                size = value.shape[axis]
                wanted = size + (grow_lead if axis == 0 else size if grow_rest is None else grow_rest)
                if not isinstance(dim, int) and size:
                    wanted = _bounded(wanted, bounds, port.name, axis)
                    value = np.take(value, np.arange(wanted) * size // wanted, axis)
            changed[port.name] = value
        if any(changed[name].shape != feeds[name].shape for name in changed):
            yield changed
