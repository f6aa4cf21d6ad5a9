"""Checks what no sample reached, by feeding the tensor before it on both sides."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from tfgraft.errors import TfgraftError
from tfgraft.judge.feeder import Feeder
from tfgraft.judge.gates import DETECTS, Gate
from tfgraft.judge.measures import Tally
from tfgraft.judge.ports import Converted
from tfgraft.judge.ranked import RANKERS, in_order_of
from tfgraft.runtimes.arrays import Array, Values
from tfgraft.runtimes.contrib_ops import DETECTION
from tfgraft.runtimes.runner import Traced

_MOST_CUTS = 4
# A fed tensor stays within what its op can give, since a file need not be right beyond that.
_RANGES = {"Sigmoid": (0, 1), "Softmax": (0, 1), "Tanh": (-1, 1), "Relu6": (0, 6)}
_RANGES |= dict.fromkeys(("Relu", "Abs", "Square", "Sqrt", "Exp", "Softplus"), (0, 2**100))


class Finding(NamedTuple):
    """`wrong` names the outputs that differ, once `tensor` is fed so that the `gates` are taken."""

    tensor: str
    gates: list[Gate]
    wrong: list[str]


class _Cut:
    """One tensor of the reference, and its namesake in the file, which may have its channels first."""

    def __init__(
        self, feeder: Feeder, file: Converted, feeds: Values, tensor: str, theirs: Traced, moved: bool
    ) -> None:
        self._reference, self._tensor, self._is_moved = feeder.reference, tensor, moved
        self._feeds, self._model_feeds = feeds, feeder.model_feeds(feeds)
        self._name, self._run = theirs.tensor, file.cut_at({theirs.tensor: theirs.value.dtype})

    def expected(self, value: Array) -> Values | None:
        found = self._reference.run_forced(self._model_feeds, {self._tensor: value})
        is_finite = found and all(np.isfinite(x).all() for x in found[0].values() if x.dtype.kind == "f")
        return found[0] if found and is_finite else None

    def differing(self, value: Array) -> list[str] | None:
        """None if the reference has no answer, or one that a rounding of the value changes."""
        if self._run is None or (want := self.expected(value)) is None:
            return None
        got = self._run(
            self._feeds,
            {self._name: np.ascontiguousarray(np.moveaxis(value, -1, 1)) if self._is_moved else value},
        )
        if not (wrong := _differing(got, want)):
            return []
        nearby = self.expected(value * np.float32(1 + 1e-5)) if value.dtype.kind == "f" else want
        return wrong if nearby is not None and not _differing(nearby, want) else None


def _differing(got: Values, want: Values) -> list[str]:
    return [name for name, value in want.items() if Tally(name).add(got[name], value) > 1]


def check_alone(feeder: Feeder, file: Converted, missed: Iterable[Gate]) -> Iterator[Finding]:
    steps, feeds = {step.name: step for step in feeder.outline.steps}, feeder.first[0].feeds
    by_tensor: dict[str, list[Gate]] = {}
    for gate in (gate for gate in missed if gate.way != DETECTS):
        step = steps[gate.node]
        tensor = step.inputs[2 if "Backprop" in step.op else 0] if gate.kind == "layer" else gate.left
        by_tensor.setdefault(tensor, []).append(gate)
    # Fed values make ties, whose order is free.
    if not by_tensor or any(step.op.startswith(RANKERS) for step in steps.values()):
        return
    ours = {row.tensor: row for row in feeder.reference.trace(feeder.model_feeds(feeds))}
    theirs = {row.tensor_origin or row.tensor: row for row in file.trace(feeds) if row.op != "input"}
    shared = [x for x in by_tensor if x in ours and x in theirs and ours[x].value.dtype in ("f4", bool)]
    random = np.random.default_rng(3)
    # An output within a fused layer keeps a copy of the layer's first ops, which the layer itself does not read.
    has_inner_outputs = any(x in step.inputs for x in feeder.plan.outputs.values() for step in steps.values())
    for tensor in shared[:_MOST_CUTS]:
        value, namesake = ours[tensor].value, theirs[tensor]
        is_moved = namesake.tensor != tensor and value.ndim > 2
        view = np.moveaxis(namesake.value, 1, -1) if is_moved and namesake.value.ndim > 2 else namesake.value
        if not value.size or view.shape != value.shape or _differing({"": view}, {"": value}):
            continue
        bounds = {
            x: ours[x].value if x in ours else feeder.outline.constant(x)
            for g in by_tensor[tensor]
            for x in g.tensors
        }
        aims = [_taking(random, by_tensor[tensor], value, bounds, ours[tensor].op) for _ in range(2)]
        # A file may have fused some reader past the tensor. That shows on values like the usual ones.
        usual = value if value.dtype == bool else random.permuted(value.reshape(-1)).reshape(value.shape)
        is_read_once = sum(tensor in step.inputs for step in steps.values()) == 1 and not has_inner_outputs
        try:
            cut = _Cut(feeder, file, feeds, tensor, namesake, is_moved)
            if not is_read_once and (np.array_equal(usual, value) or cut.differing(usual) != []):
                continue
            wrong = cut.differing(aims[0])
            if wrong is not None and (not wrong or cut.differing(aims[1])):
                yield Finding(
                    tensor, [x for x in by_tensor[tensor] if _takes(x, tensor, aims[0], bounds)], wrong
                )
        except TfgraftError:
            continue


def check_detectors(feeder: Feeder, file: Converted, missed: Iterable[Gate]) -> Iterator[Finding]:
    """Lite's detection op finds nothing in noise, so both sides get boxes and scores in which it does."""
    steps, feeds = {x.name: x for x in feeder.outline.steps if x.op == DETECTION}, feeder.first[0].feeds
    for gate in (gate for gate in missed if gate.node in steps):
        step, random = steps[gate.node], np.random.default_rng(3)
        rows = {row.tensor: row.value for row in file.trace(feeds) if row.op != "input"}
        fed = {
            x: (random.random(rows[x].shape) * (256 if rows[x].dtype == "u1" else 1)).astype(rows[x].dtype)
            for x in step.inputs[:2]
            if x in rows
        }
        run = file.cut_at({x: value.dtype for x, value in fed.items()}) if len(fed) == 2 else None
        found = run and feeder.reference.run_forced(feeder.model_feeds(feeds), fed)
        want = {
            x: found[0][x] for x, tensor in feeder.plan.outputs.items() if found and tensor in step.outputs
        }
        if run and any(x.any() for x in want.values()):
            yield Finding(step.inputs[1], [gate], _differing(in_order_of(want, run(feeds, fed)), want))


def _taking(
    random: np.random.Generator, gates: list[Gate], value: Array, bounds: dict[str, Array | None], op: str
) -> Array:
    """The value, with a share of its elements moved past each gate."""
    if value.dtype == bool:
        return np.asarray(~value if value.size == 1 else random.random(value.shape) < 0.5)
    lots, moved = random.integers(len(gates) + (value.size > len(gates)), size=value.shape), value
    for index, gate in enumerate(gates):
        bound = bounds[gate.right] if isinstance(gate.right, str) else np.asarray(gate.right)
        if gate.kind == "layer":
            moved = random.standard_normal(value.shape) * 30 * max(np.abs(value).max(), 1)
        elif bound is not None and np.broadcast_shapes(bound.shape, value.shape) == value.shape:
            past = (np.abs(bound) + 1) * random.uniform(0.1, 1, value.shape)
            moved = np.where(lots == index, bound + (past if gate.test == "above" else -past), moved)
    return np.asarray(np.clip(moved, *_RANGES.get(op, (-np.inf, np.inf))), "f4")


def _takes(gate: Gate, tensor: str, value: Array, bounds: dict[str, Array | None]) -> bool:
    known = {name: x for name, x in bounds.items() if x is not None} | {tensor: value}
    return gate.kind == "layer" or (set(gate.tensors) <= known.keys() and gate.margin(known) > 0)
