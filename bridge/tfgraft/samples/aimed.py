"""Samples aimed at the values and sizes that a graph names, which random ones would miss."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tfgraft.results import Port
from tfgraft.runtimes.arrays import Array, Values
from tfgraft.samples.generated import Generator
from tfgraft.samples.sample import HALVES, Hint, Landmarks

# What a sample is aimed at, and its inputs. Of a list, the first that the model takes is used.
Aim = tuple[str, Values]
Shapes = dict[str, list[int]]

_ROWS = 16  # of a free batch, since more rows cost less than more runs
_MOST_SWEPT = 2**12  # ids in one sample
_SPARE = 12  # samples at random, where the budget has room
_NEAR = 1e-3  # beside a bound, as a share of it; well clear of rounding
_WIDE = 30  # times the usual range; enough to reach most inner clips
_SMALL_COUNT = 256  # the most for an input that decides a size or a number of steps
_IDS = 10**8, 2 * 10**9  # nine and ten digits, which float32 cannot hold


class Aimer:
    """`base` is a sample that the model took. No sample gets more than `most_elements`."""

    def __init__(
        self, generator: Generator, base: Values, marks: Mapping[str, Landmarks], most_elements: int
    ) -> None:
        self._generator, self._ports, self._most = generator, generator.ports, most_elements
        self._marks = {port.name: marks.get(port.name, Landmarks()) for port in self._ports}
        self._random = np.random.default_rng(1)
        self._shapes = self._first = {name: list(value.shape) for name, value in base.items()}
        self._free = [(x.name, axis) for x in self._ports for axis in _free_axes(x)]

    def batches(self) -> Iterator[Aim]:
        """The model's own range, in more rows. The last one that was drawn sets the size of later samples."""
        leading = {dim: _ROWS for dim in self._free if dim[1] == 0 and self._first[dim[0]][0] < _ROWS}
        for shapes in filter(None, (self._resized(leading), self._first)):
            self._shapes = shapes
            yield "in the model's range", self._usual()

    def aims(self, lengths: Sequence[int]) -> Iterator[list[Aim]]:
        """One of each kind in turn, so that a small budget still meets every kind."""
        kinds = [self._missing(), self._mixed(), self._padded(), self._flags(), self._ids(), self._halves()]
        kinds += [self._rows(), self._ranges(), self._each_mark(), self._sweep()]
        singles = [([aim] for aim in kind) for kind in kinds]
        for turn in itertools.zip_longest(self._sizes(lengths), *singles):
            yield from filter(None, turn)
        for _ in range(_SPARE):
            yield self._varied()

    def _varied(self) -> list[Aim]:
        """No aim at all, for what depends on a remainder of a size or on how values fall together."""
        width, lean = self._random.uniform(0.2, 2), self._random.normal(0, 0.5)
        growth = {axis: self._random.uniform(1, 4) for _, axis in self._free}
        shapes = self._resized({x: int(self._first[x[0]][x[1]] * growth[x[1]]) + 1 for x in self._free})
        return [("at random", self._usual(x, width, lean=lean)) for x in (shapes, self._shapes) if x]

    def _hint(self, name: str) -> Hint:
        return self._generator.hints.get(name, Hint())

    def _numbers(self, kinds: str = "fiu") -> list[tuple[str, Landmarks]]:
        """The inputs whose values are free to choose."""
        names = (x.name for x in self._ports if x.dtype != "string" and np.dtype(x.dtype).kind in kinds)
        return [(name, self._marks[name]) for name in names if not self._generator.is_structured(name)]

    def _fit(self, value: Array, shape: Sequence[int]) -> Array:
        """A constant in its own columns if it lines up with the input, and else anywhere."""
        if value.shape == tuple(shape)[len(shape) - value.ndim :]:
            return np.broadcast_to(value, shape)
        return np.asarray(self._random.choice(value.ravel(), shape))

    def _range(self, name: str, shape: Sequence[int], index: int = -1) -> tuple[Array, Array]:
        ranges = self._marks[name].ranges or [np.array([0.0, 1.0])]
        centre, spread = ranges[index % len(ranges)]
        return self._fit(centre, shape), self._fit(spread, shape)

    def _put(self, feeds: Values, name: str, values: Array, where: Array | bool = True) -> None:
        old, limit = feeds[name], self._hint(name).limit
        if self._marks[name].sets_sizes:
            where = where & (np.abs(values) <= _SMALL_COUNT)
        if old.dtype.kind in "iu":
            values = np.clip(np.rint(values), np.iinfo(old.dtype).min, np.iinfo(old.dtype).max)
        with np.errstate(all="ignore"):
            values = np.clip(values, 0, limit - 1) if limit else values
            feeds[name] = np.where(where, np.asarray(values).astype(old.dtype), old)

    def _usual(
        self, shapes: Shapes | None = None, width: float = 1, index: int = 0, lean: float = 0
    ) -> Values:
        """Values as a normaliser in the model expects them, `width` times as spread and `lean` spreads off."""
        feeds = self._generator.like_first(shapes or self._shapes)
        for name, marks in self._numbers():
            is_real, shape = feeds[name].dtype.kind == "f", feeds[name].shape
            if not self._hint(name).limit and (marks.ranges or (is_real and (width != 1 or lean))):
                centre, spread = self._range(name, shape, index)
                self._put(feeds, name, centre + spread * (lean + width * self._random.standard_normal(shape)))
        return feeds

    def _some(self, shape: Sequence[int], share: float) -> Array:
        """About that share of the elements, and at least one."""
        draws = np.asarray(self._random.random(shape))
        return np.asarray(draws <= max(share, draws.min(initial=1)))

    def _ranges(self) -> Iterator[Aim]:
        if self._numbers("f") or any(marks.ranges for _, marks in self._numbers()):
            yield "far outside the model's range", self._usual(width=_WIDE)
            yield "at the edges of the model's range", self._usual(width=4)
            yield "above the model's range", self._usual(lean=3)
            yield "below the model's range", self._usual(lean=-3)
            yield "in the middle of the model's range", self._usual(width=0.1)
        for index in range(1, max((len(marks.ranges) for _, marks in self._numbers()), default=0)):
            yield "in the range of another part of the model", self._usual(index=index)

    def _mixed(self) -> Iterator[Aim]:
        """Every constant at once, which suits a table's row with a bound for each column."""
        marked = [(name, marks.values) for name, marks in self._numbers() if marks.values]
        for reach in (0, _NEAR, 1, 0, 1) if marked else ():
            feeds = self._usual()
            for name, values in marked:
                shape = feeds[name].shape
                picks = self._random.integers(-1, len(values), shape)
                for index, value in enumerate(values):
                    sides = self._random.choice([-1, 1], shape)
                    self._put(feeds, name, self._beside(feeds, name, value, reach * sides), picks == index)
            yield f"{'beside' if reach else 'at'} the graph's constants", feeds

    def _beside(self, feeds: Values, name: str, value: Array, reach: Array | float) -> Array:
        shape = feeds[name].shape
        mark, spread = self._fit(value, shape), self._range(name, shape)[1]
        step = reach * (spread + np.abs(mark) / 2) * (0.5 + self._random.random(shape))
        return np.asarray(mark + (step if feeds[name].dtype.kind == "f" else np.sign(step) + np.trunc(step)))

    def _each_mark(self) -> Iterator[Aim]:
        """A whole input on one side of one constant, which decides a test of its mean or its maximum too."""
        for reach, place in ((0.3, "above"), (-0.3, "below"), (0, "at")):
            for name, marks in self._numbers():
                for value in marks.values:
                    feeds = self._usual()
                    where = True if reach else self._some(feeds[name].shape, 0.5)
                    self._put(feeds, name, self._beside(feeds, name, value, reach), where)
                    yield f"with {name} {place} {value.flat[0]:g}", feeds

    def _missing(self) -> Iterator[Aim]:
        for name, marks in self._numbers("f"):
            for value in [np.nan] * marks.takes_nan + [np.inf, -np.inf] * marks.takes_infinity:
                feeds = self._usual()
                self._put(feeds, name, np.array(value), self._some(feeds[name].shape, 0.25))
                yield f"with {value} in {name}", feeds
            # A column that is not tested gives no finite answer, so its sample is dropped.
            columns = self._shapes[name][-1] if marks.takes_nan_in_part and self._shapes[name] else 0
            for column in range(columns):
                feeds = self._usual()
                self._put(feeds, name, np.array(np.nan), np.arange(columns) == column)
                yield f"with nan in column {column} of {name}", feeds

    def _padded(self) -> Iterator[Aim]:
        """Whole steps of 0, or of a value that is tested for, after the real ones and then before them."""
        for is_before in (False, True):
            for name, marks in self._numbers():
                shape = self._shapes[name]
                for filler in marks.fillers if len(shape) > 1 and shape[1] > 1 else ():
                    feeds = self._usual()
                    is_past = np.arange(shape[1]) >= self._random.integers(1, shape[1], (shape[0], 1))
                    where = np.expand_dims(
                        is_past[:, ::-1] if is_before else is_past, (*range(2, len(shape)),)
                    )
                    self._put(feeds, name, self._fit(filler, shape), where)
                    yield f"with {name} padded by {filler.flat[0]:g}", feeds

    def _flags(self) -> Iterator[Aim]:
        flags = [x.name for x in self._ports if x.dtype == "bool" and math.prod(self._first[x.name]) == 1]
        for name, value in itertools.product(flags, (True, False)):
            feeds = self._usual()
            feeds |= {x: np.full_like(feeds[x], value == (x == name)) for x in flags}
            yield f"with only {name} {str(value).lower()}", feeds

    def _ids(self) -> Iterator[Aim]:
        for name, marks in self._numbers("iu"):
            if marks.takes_ids and not (
                marks.sets_sizes or self._hint(name).limit or self._hint(name).is_length
            ):
                feeds = self._usual()
                if feeds[name].itemsize >= 4:
                    self._put(feeds, name, np.asarray(self._random.integers(*_IDS, feeds[name].shape)))
                    yield f"with large integers in {name}", feeds

    def _halves(self) -> Iterator[Aim]:
        for name, marks in self._numbers("f"):
            for start, step in marks.grids:
                feeds, shape = self._usual(), self._shapes[name]
                halves = self._random.choice(HALVES, shape)
                self._put(feeds, name, self._fit(start, shape) + self._fit(step, shape) * halves)
                yield f"with halves in {name}", feeds

    def _rows(self) -> Iterator[Aim]:
        for name, marks in self._numbers():
            if marks.rows:
                feeds = self._usual()
                self._put(feeds, name, np.resize(marks.rows, feeds[name].shape))
                yield f"with {name} at the rows in which the tables differ", feeds

    def _sweep(self) -> Iterator[Aim]:
        """Every row of each table, from both ends, since special tokens lie there."""
        limits = {name: limit for name, _ in self._numbers() if (limit := self._hint(name).limit)}
        if not limits:
            return
        shapes = self._shapes
        if shapes is not self._first:  # the model takes other batch sizes
            width = max(math.prod(shapes[name][1:]) for name in limits)
            rows = min(max(limits.values()), _MOST_SWEPT) // width + 1
            shapes = self._resized({dim: rows for dim in self._free if dim[1] == 0}) or shapes
        counts = {name: max(math.prod(shapes[name]), 1) for name in limits}
        for turn in range(max(math.ceil(limits[name] / counts[name]) for name in limits)):
            feeds = self._usual(shapes)
            for name, limit in limits.items():
                order = (turn * counts[name] + np.arange(counts[name])) % limit
                ids = np.where(order % 2, limit - 1 - order // 2, order // 2)
                self._put(feeds, name, np.resize(ids, shapes[name]))
            yield "through the rows of its tables", feeds

    def _resized(self, sizes: Mapping[tuple[str, int], int]) -> Shapes | None:
        """None if that is no change, or too large."""
        shapes = {
            name: [self._generator.bounded(sizes.get((name, i), x), name, i) for i, x in enumerate(shape)]
            for name, shape in self._first.items()
        }
        named: dict[str, int] = {}
        for port in self._ports:
            for axis, dim in enumerate(port.shape or ()):
                if isinstance(dim, str):
                    shapes[port.name][axis] = named.setdefault(dim, shapes[port.name][axis])
        return (
            shapes if shapes != self._first and sum(map(math.prod, shapes.values())) <= self._most else None
        )

    def _sizes(self, lengths: Sequence[int]) -> Iterator[list[Aim]]:
        """Past the graph's constants, at 1, and each size on its own. Sizes that must agree move together."""
        inner = [dim for dim in self._free if dim[1]]
        by_axis = [
            [dim for dim in self._free if dim[1] == axis] for axis in sorted({x for _, x in self._free})
        ]

        def tries(name: str, *options: Mapping[tuple[str, int], int]) -> list[Aim]:
            return [(name, self._usual(x)) for x in filter(None, map(self._resized, options))]

        for dims in by_axis[::-1]:
            longer = [x for x in lengths if x >= self._first[dims[0][0]][dims[0][1]]]
            options = (dict.fromkeys(dims, size) for x in longer[:3] for size in (2 * x + 3, x + 1))
            yield tries("longer than the graph's constants", *options)
            if dims[0][1] and not longer:
                size = self._first[dims[0][0]][dims[0][1]]
                yield tries(
                    "several times longer", *(dict.fromkeys(dims, x) for x in (4 * size + 1, 4 * size))
                )
        # A size of 1 would be broadcast, and that is not a size of its own.
        others = {dim: max(self._first[dim[0]][dim[1]], 2) for dim in self._free}
        for dim in [*inner, *(x for x in self._free if x not in inner)] if len(self._free) > 1 else ():
            yield tries(f"with axis {dim[1]} of {dim[0]} alone changed", others | {dim: others[dim] + 7})
        for dims in by_axis:
            yield tries("at the smallest size", *(dict.fromkeys(dims, size) for size in (1, 2, 3, 5, 9)))
        for length in lengths[:2] if inner else ():
            for size in (length, length + 1) if length > 2 else ():
                yield tries("as long as a constant", dict.fromkeys(inner, size))


def _free_axes(port: Port) -> list[int]:
    return [axis for axis, dim in enumerate(port.shape or ()) if not isinstance(dim, int)]
