"""Finds the first place where two traces part. Tensors are paired by value, so fusion and layout do not matter."""

import itertools
import re
from collections import defaultdict
from collections.abc import Container, Iterator
from dataclasses import dataclass
from functools import cache
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from tfgraft.graph import kinds
from tfgraft.judge.measures import errors, scale_of
from tfgraft.results import Divergence
from tfgraft.runtimes.arrays import Array, comparable, is_half, is_inexact
from tfgraft.runtimes.runner import Traced

_SKETCH = 256  # elements by which a tensor's counterpart is looked for
# As shares of a tensor's largest value: what one op in single or in half precision may round by, and what
# rounding never reaches. Between them, an error is rounding if it is within _GROWTH times the errors before it.
_FLOOR, _HALF_FLOOR, _CEILING, _GROWTH = 2e-5, 4e-3, 1e-3, 12
_RELATED = 0.5  # tensors further apart than this are not two versions of one
_MOST_FUSED = 12  # ops that one converted node stands for
_MOVES = {"Transpose", "Identity", "Reshape", "Squeeze", "Unsqueeze"}


@dataclass
class Pair:
    """A tensor of the reference, and the converted tensor nearest to it."""

    ours: Traced
    theirs: Traced | None = None
    error: float = np.inf
    view: Array | None = None
    is_named: bool = False

    @property
    def is_related(self) -> bool:
        if self.theirs is None or (self.theirs.op == "input" and self.error > _FLOOR):
            return False
        return self.is_named or self.error < _RELATED


class Traces(NamedTuple):
    """Both sides' tensors on the sample of that name."""

    sample: str
    ours: list[Traced]
    theirs: list[Traced]

    def pairs(self, tensors: Container[str] | None = None) -> list[Pair]:
        """For these tensors of the reference, or else for all."""
        return pair_up([row for row in self.ours if tensors is None or row.tensor in tensors], self.theirs)


@cache
def _positions(size: int) -> Array:
    return np.random.default_rng(0).integers(0, size, _SKETCH)


def _sketch(value: Array) -> Array:
    value = np.atleast_1d(value)
    picked = value[np.unravel_index(_positions(value.size), value.shape)]
    return np.nan_to_num(picked.astype(np.float64), nan=1e30, posinf=1e31, neginf=-1e31)


def _layouts(value: Array) -> Iterator[Array]:
    """The tensor with its longer axes in each order, but for orders that only many axes allow."""
    value = value.squeeze()
    if value.ndim <= 4:
        yield from map(value.transpose, itertools.permutations(range(value.ndim)))
    else:
        yield from (value, np.moveaxis(value, 1, -1), np.moveaxis(value, 0, -1))


def pair_up(reference: list[Traced], converted: list[Traced]) -> list[Pair]:
    shapes: dict[int, set[tuple[int, ...]]] = defaultdict(set)
    for row in reference:
        shapes[row.value.size].add(row.value.squeeze().shape)
    views: dict[int, list[tuple[Traced, Array]]] = defaultdict(list)
    for row in converted:
        if row.value.size and row.value.size in shapes and row.value.dtype.kind in "fiub":
            layouts = enumerate(_layouts(row.value))
            views[row.value.size] += [(row, x) for i, x in layouts if i == 0 or x.shape in shapes[x.size]]
    sketches = {size: np.array([_sketch(view) for _, view in found]) for size, found in views.items()}
    named: dict[str, list[int]] = defaultdict(list)
    for found in views.values():
        for index, (row, _) in enumerate(found):
            named[f"{row.value.size} {row.tensor_origin or row.tensor}"].append(index)

    pairs = []
    for row in reference:
        size = row.value.size
        if size not in sketches:
            pairs.append(Pair(row))
            continue
        distances = np.abs(sketches[size] - _sketch(row.value)).mean(axis=1)
        by_name = named.get(f"{size} {row.tensor}")
        choices = [int(distances.argmin()), *([min(by_name, key=distances.__getitem__)] if by_name else ())]
        measured = [_in_best_layout(row, views[size], index) for index in dict.fromkeys(choices)]
        # A tensor of the same name is the counterpart, unless another one is the same in value.
        best = measured[-1] if measured[0].error > _FLOOR else min(measured[::-1], key=attrgetter("error"))
        best.is_named = bool(by_name) and best is measured[-1]
        pairs.append(best)
    return pairs


def _in_best_layout(ours: Traced, views: list[tuple[Traced, Array]], index: int) -> Pair:
    """A sketch cannot tell the layouts of a tensor apart if most of it is padding, or dead."""
    theirs, likeliest = views[index]
    pair = _measure(ours, theirs, likeliest)
    if pair.error <= _FLOOR:
        return pair
    others = (x for row, x in views if row is theirs and x is not likeliest)
    return min([pair, *(_measure(ours, theirs, x) for x in others)], key=attrgetter("error"))


def _measure(ours: Traced, theirs: Traced, view: Array) -> Pair:
    want = ours.value if is_inexact(ours.value) else ours.value.astype(np.float64)
    view = view.reshape(want.shape)
    want = comparable(want)
    error = float(errors(view.astype(want.dtype, copy=False), want).max()) / (scale_of(want) or 1)
    return Pair(ours, theirs, error, view)


def first_divergence(
    pairs: list[Pair], converted: list[Traced], failed: set[str], sample: str
) -> Divergence | None:
    """`failed` holds the tensors of the outputs that are wrong."""
    by_tensor = {pair.ours.tensor: pair for pair in pairs}
    wanted = set(failed & by_tensor.keys()) or set(by_tensor)
    for pair in reversed(pairs):
        if pair.ours.tensor in wanted:
            wanted.update(pair.ours.reads)
    pairs = [pair for pair in pairs if pair.ours.tensor in wanted]
    floor = _HALF_FLOOR if any(is_half(pair.ours.value) for pair in pairs) else _FLOOR
    readers: dict[str, list[Pair]] = defaultdict(list)
    before: dict[str, float] = {}
    matched: set[str] = set()
    for pair in pairs:
        name, reads = pair.ours.tensor, pair.ours.reads
        for tensor in reads:
            readers[tensor].append(pair)
        before[name] = max((by_tensor[x].error if x in matched else before[x] for x in reads), default=0.0)
        rounding = max(floor, min(_GROWTH * before[name], _CEILING))
        if not reads or (name not in failed and pair.error <= rounding):
            matched.add(name)
            pair.error = pair.error if np.isfinite(pair.error) else 0.0
    # A tensor without a match was fused away if all that it feeds is right.
    good = set(matched)
    for pair in reversed(pairs):
        after = readers[pair.ours.tensor]
        filled = [other.ours for other in after if other.ours.value.size]
        if after and all(row.tensor in good and np.ptp(row.value.astype("f4")) for row in filled):
            good.add(pair.ours.tensor)
    front = [p for p in pairs if p.ours.tensor not in good and all(x in good for x in p.ours.reads)]
    if not front:
        return None
    groups = [_fused_group(pair, readers, good) for pair in front]
    group = next((group for group in groups if group[-1].is_related), groups[0])
    end, start_error = group[-1], before[group[0].ours.tensor]
    partner = end.theirs if end.is_related else None
    theirs = _maker(partner, converted) if partner else _first_unpaired(pairs, matched, converted)
    blamed = _blamed(group, theirs)
    error = end.error if end.is_related else None
    is_gradual = error is not None and start_error > floor and error <= _GROWTH * start_error
    cause: Any = "growing rounding" if is_gradual else "faulty op"
    place = layer_of(blamed.node), blamed.node, blamed.op, theirs and theirs.node, theirs and theirs.op
    return Divergence(*place, start_error, error, cause, sample)


def layer_of(node: str) -> str:
    """The scope of a node, less the inner scopes that TensorFlow's own helpers open."""
    scopes = node.split("/")[:-1]
    while len(scopes) > 1 and re.fullmatch(r"(batchnorm|moments|Tensordot|resize|Cast)(_\d+)*", scopes[-1]):
        scopes.pop()
    return "/".join(scopes) or node


def _fused_group(first: Pair, readers: dict[str, list[Pair]], good: set[str]) -> list[Pair]:
    """The ops from `first` on that became one converted node: up to the nearest tensor that still exists."""
    group = [first]
    while len(group) < _MOST_FUSED and not group[-1].is_named:
        following = [pair for pair in readers[group[-1].ours.tensor] if pair.ours.tensor not in good]
        if not following:
            break
        last, step = group[-1], following[0]
        same_partner = step.theirs and last.theirs and step.theirs.tensor == last.theirs.tensor
        if last.is_related and not (same_partner and step.error < last.error):
            break
        group.append(step)
    return group if group[-1].is_related else [first]


def _origin(row: Traced) -> str:
    return row.node_origin or row.node


def _blamed(group: list[Pair], theirs: Traced | None) -> Traced:
    rows = [pair.ours for pair in group]
    named = [row for row in rows if theirs and row.node == _origin(theirs)]
    return next(iter(named or [row for row in rows if row.op in kinds.WEIGHTED] or rows))


def _maker(row: Traced, converted: list[Traced]) -> Traced:
    """The node that computed a tensor, past those that only moved it."""
    by_tensor = {other.tensor: other for other in converted}
    while row.op in _MOVES and row.reads and (source := by_tensor.get(row.reads[0])) and source.reads:
        if _origin(row) != _origin(source):
            break
        row = source
    return row


def _first_unpaired(pairs: list[Pair], matched: set[str], converted: list[Traced]) -> Traced | None:
    right = {pair.theirs.tensor for pair in pairs if pair.theirs and pair.ours.tensor in matched}
    start = max((index for index, row in enumerate(converted) if row.tensor in right), default=-1)
    rest = [x for x in converted[start + 1 :] if x.op not in ("input", "Shape") and is_inexact(x.value)]
    return next((row for row in rest if row.op not in _MOVES), next(iter(rest), None))


def counterparts(pairs: list[Pair]) -> list[Pair]:
    """The tensors that both sides have. A converted tensor belongs to those that are nearest to it."""
    nearest: dict[str, float] = {}
    related = [(pair, pair.theirs.tensor) for pair in pairs if pair.theirs and pair.is_related]
    for pair, tensor in related:
        nearest[tensor] = min(pair.error, nearest.get(tensor, np.inf))
    return [pair for pair, tensor in related if pair.is_named or pair.error <= nearest[tensor]]


def depth_profile(pairs: list[Pair]) -> list[tuple[str, float]]:
    return [(pair.ours.node, pair.error) for pair in counterparts(pairs) if pair.ours.reads]
