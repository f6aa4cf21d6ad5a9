"""Follows each input into a graph, and works the constants that it meets back to values of that input."""

from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from tfgraft.graph import kinds
from tfgraft.runtimes.arrays import Array
from tfgraft.runtimes.outline import Outline, Step
from tfgraft.samples.sample import HALVES, Landmarks

# Each family holds TensorFlow's names and ONNX's.
ORDERS = kinds.named("Less LessEqual Greater GreaterEqual LessOrEqual GreaterOrEqual")
EQUALS = kinds.named("Equal NotEqual")
NAN_TESTS = kinds.named("IsNan IsNaN IsFinite")
CLIPS = kinds.named("Maximum Minimum Max Min Clip ClipByValue Relu6")
_LOOKS_UP = kinds.named("Bucketize SearchSorted UpperBound LowerBound Case StatelessCase")
_BOUNDS = ORDERS | EQUALS | CLIPS | _LOOKS_UP | kinds.FAKE_QUANTS
_ROUNDS = kinds.named("Round Rint Floor Ceil Truncate")
_TAKES_IDS = EQUALS | kinds.named(
    "FloorMod Mod TruncateMod FloorDiv BitwiseAnd BitwiseXor RightShift AsString"
)
_MOVES = kinds.RESHAPERS | kinds.FORWARDING | kinds.SELECTS | CLIPS | _ROUNDS
_MOVES |= kinds.named("Cast Transpose Tile Unsqueeze Flatten Expand Where Abs Relu Pack Concat ConcatV2 Pad")
_PICKS = kinds.GATHERS | kinds.named(
    "StridedSlice Slice Unpack Split SplitV Mean ReduceMean ReduceMax ReduceMin"
)
_ADDS, _DIVIDES = kinds.named("Add AddV2 BiasAdd"), kinds.named("Div RealDiv DivNoNan")
_SCALES = _ADDS | _DIVIDES | {"Sub", "Mul"}
# The operands whose values decide how much memory or time an op takes.
_SIZING = dict.fromkeys(("Range", "Fill", "ConstantOfShape", "LoopCond", "Loop", "LinSpace"), slice(0, 3))
_SIZING |= dict.fromkeys(
    ("Tile", "Expand", "BroadcastTo", "OneHot", "Pad", "PadV2", *kinds.RESIZES), slice(1, 2)
)
_SIZING |= {"Fill": slice(0, 1), "UnsortedSegmentSum": slice(2, 3), "ScatterNd": slice(2, 3)}
_SIZING |= dict.fromkeys(("Bincount", "DenseBincount"), slice(0, 2))
_MEETS_SIZES = ORDERS | EQUALS | CLIPS | kinds.named("Slice StridedSlice Sub FloorDiv Div FloorMod Mod Range")

_MOST_ELEMENTS = 4096  # a larger constant holds weights
_LARGEST = 1e10  # a constant past this stands for "no bound"
_LONGEST = 2**16  # and an integer past this is no length
_MOST_AXES = 8
_MOST_PATHS = 8  # ways from the inputs to one tensor that are followed
_ROWS_NAMED = 8  # of those in which two tables differ


class _Path(NamedTuple):
    """A tensor holds `input * scale + offset`, for all of the input or for a part."""

    input: str
    scale: Array
    offset: Array
    is_whole: bool = True

    def back(self, value: Array | float) -> Array:
        return np.asarray((value - self.offset) / self.scale)


def value_dependents(outline: Outline, tensors: Sequence[str]) -> set[str]:
    found = set(tensors)
    for step in outline.steps:
        if step.op not in kinds.SHAPE_READERS and not found.isdisjoint(step.inputs):
            found.update(step.outputs)
    return found


def landmarks(reference: Outline, files: Sequence[Outline]) -> dict[str, Landmarks]:
    """By input. What the model takes, such as NaN, is the reference's to say; values come from every graph."""
    found = {name: Landmarks() for name in reference.inputs}
    tables: dict[str, list[Array]] = defaultdict(list)
    for outline in (reference, *files):
        for step, index, path in _meetings(outline):
            marks = found.get(path.input, Landmarks())
            with suppress(ValueError), np.errstate(all="ignore"):  # constants of a part may not line up
                _read(outline, step, path, marks, outline is reference)
            if outline is reference:
                marks.takes_nan |= step.op in NAN_TESTS and path.is_whole
                marks.takes_nan_in_part |= step.op in NAN_TESTS and not path.is_whole
                marks.takes_infinity |= step.op in ("IsInf", "IsFinite") and path.is_whole
                marks.takes_ids |= step.op in _TAKES_IDS
            if (
                step.op in kinds.GATHERS
                and index == 1
                and (table := outline.constant(step.inputs[0])) is not None
            ):
                for other in tables[path.input] if outline is not reference else ():
                    marks.rows += _differing_rows(other, table)
                tables[path.input] += [table] * (outline is reference)
    for name, tensor in reference.inputs.items():
        reached = value_dependents(reference, [tensor])
        sizing = (x for step in reference.steps for x in step.inputs[_SIZING.get(step.op, slice(0))])
        counts = (x for step in reference.steps if step.op in ORDERS and step.is_nested for x in step.inputs)
        found[name].sets_sizes = not reached.isdisjoint([*sizing, *counts])
    return found


def lengths(outlines: Sequence[Outline], ops: Container[str] = _MEETS_SIZES) -> list[int]:
    """The integers that a size could be cut at or compared with, or that other `ops` read; the largest first."""
    found: set[int] = set()
    for outline in outlines:
        computed = {
            x for step in outline.steps if step.inputs and step.op != "Identity" for x in step.outputs
        }
        for tensor in {x for step in outline.steps if step.op in ops for x in step.inputs} - computed:
            value = outline.constant(tensor)
            if value is not None and value.dtype.kind == "i" and value.size <= _MOST_AXES:
                found.update(map(abs, value.ravel().tolist()))
    return sorted((x for x in found if x <= _LONGEST), reverse=True)


def small_constant(outline: Outline, tensor: str) -> Array | None:
    value = outline.constant(tensor) if tensor else None
    is_small = value is not None and 0 < value.size <= _MOST_ELEMENTS and value.dtype.kind in "fiu"
    return np.asarray(value, "f8").squeeze() if is_small else None


def _meetings(outline: Outline) -> Iterator[tuple[Step, int, _Path]]:
    """Each step that reads an input, as it is or scaled and shifted, with the operand that holds it."""
    paths = {tensor: [_Path(name, np.ones(()), np.zeros(()))] for name, tensor in outline.inputs.items()}
    for step in outline.steps:
        onward = []
        for index, tensor in enumerate(step.inputs):
            for path in paths.get(tensor, ()):
                yield step, index, path
                with suppress(ValueError), np.errstate(all="ignore"):
                    onward += _through(outline, step, index, path)
        distinct = {(x.input, x.scale.tobytes(), x.offset.tobytes()): x for x in onward}
        kept = [x for i, x in enumerate(distinct.values()) if i < _MOST_PATHS * len(outline.inputs)]
        paths |= dict.fromkeys(step.outputs if kept else (), kept)


def _through(outline: Outline, step: Step, index: int, path: _Path) -> list[_Path]:
    if step.op in _MOVES:
        return [path]
    if step.op in _PICKS:
        return [path._replace(is_whole=False)] * (index == 0)
    if step.op in ("FloorMod", "Mod"):  # which leaves a small id as it is
        return [path] * (index == 0)
    if step.op == "Neg":
        return [path._replace(scale=-path.scale, offset=-path.offset)]
    other = small_constant(outline, step.inputs[1 - index]) if step.op in _SCALES else None
    if other is None or (step.op in _DIVIDES and index):
        return []
    if step.op in _ADDS:
        gain, shift = np.ones(()), other
    elif step.op == "Sub":
        gain, shift = (-np.ones(()), other) if index else (np.ones(()), -other)
    else:
        gain, shift = other if step.op == "Mul" else 1 / other, np.zeros(())
    return [path._replace(scale=np.asarray(path.scale * gain), offset=np.asarray(path.offset * gain + shift))]


def _read(outline: Outline, step: Step, path: _Path, marks: Landmarks, is_reference: bool) -> None:
    is_unchanged = not path.offset.any() and (path.scale == 1).all()
    if step.op not in _SCALES and not is_unchanged:
        centre, spread = np.broadcast_arrays(path.back(0), np.abs(1 / path.scale))
        _note(marks.ranges, np.stack([centre, spread]))
    # A file's scaled rounding spells out an op, whose ties TensorFlow's own arithmetic decides.
    if step.op in _ROUNDS and (is_reference or is_unchanged):
        _note(marks.grids, np.stack(np.broadcast_arrays(path.back(0), 1 / path.scale)))
    if step.op in _ROUNDS and is_unchanged:
        _note(marks.exact, HALVES)
    if step.op in _BOUNDS:
        constants = [x for tensor in step.inputs if (x := small_constant(outline, tensor)) is not None]
        for value in [*constants, *map(np.asarray, step.numbers)]:
            _note(marks.values, path.back(value))
            if is_unchanged:
                _note(marks.exact, value)
            if step.op in EQUALS:
                _note(marks.fillers, path.back(value))


def _note(known: list[Array], value: Array) -> None:
    is_new = not any(x.shape == value.shape and np.allclose(x, value, rtol=1e-7, atol=0) for x in known)
    if is_new and (np.abs(value) < _LARGEST).all():
        known.append(value)


def _differing_rows(ours: Array, theirs: Array) -> list[int]:
    if ours.shape != theirs.shape or ours.dtype.kind != "f" or not ours.ndim or np.array_equal(ours, theirs):
        return []
    gaps = np.abs(ours - theirs).reshape(len(ours), -1).max(axis=1)
    return [int(row) for row in np.argsort(-gaps)[:_ROWS_NAMED] if gaps[row]]
