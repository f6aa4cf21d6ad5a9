"""Folds a model's steps into boxes by scope, and lays out the inside of each box. The page's script unfolds them."""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tfgraft.errors import each, printable, quoted
from tfgraft.graph.steps import Step
from tfgraft.report.layout import Arrow, lay_out, rows_crossed
from tfgraft.report.marks import KINDS, Mark, marks_of
from tfgraft.request.notation import format_shape
from tfgraft.results import Inspection, Result

# A scope past either of these is folded into runs of neighbours.
MOST_BOXES_IN_A_SCOPE = 400
MOST_ROWS_CROSSED = 2500
# Once the page holds this many boxes, the scopes that are left stay folded.
MOST_BOXES = 20_000
_LONGEST_RUN, _MOST_RUNS, _FEWEST_RUNS = 50, 100, 4
# Gradients read nearly every layer, and a switch is read by many, so few of such arrows are drawn at a box.
_MOST_SIDE_ARROWS = 3
_MOST_LISTED = _MOST_CUT_BOXES = 8
_LONGEST_LABEL, _LETTER_WIDTH, _NOTE_LETTER_WIDTH, _MARGINS, _HEIGHT = 34, 7.3, 6.1, 40, 40


@dataclass(eq=False)
class _Box:
    """A step, a scope or a run. Its steps have the first `depth` parts of their paths in common."""

    label: str
    name: str
    steps: list[Step]
    depth: int
    number: int = 0

    @property
    def is_kept(self) -> bool:
        return any(step.is_kept for step in self.steps)


def _by_scope(steps: list[Step], depth: int) -> list[_Box]:
    groups: dict[object, list[Step]] = defaultdict(list)
    for step in steps:
        groups[step.path[depth] if len(step.path) > depth + 1 else id(step)].append(step)
    boxes = []
    for group in groups.values():
        path, end = group[0].path, len(group[0].path) if len(group) == 1 else depth + 1
        while all(len(x.path) > end + 1 and x.path[end] == path[end] for x in group):
            end += 1
        boxes.append(_Box("/".join(path[depth:end]), "/".join(path[:end]), group, end))
    return sorted(boxes, key=lambda box: not box.is_kept)


def _in_runs(boxes: list[_Box], depth: int) -> list[_Box]:
    length = max(min(_LONGEST_RUN, math.ceil(len(boxes) / _FEWEST_RUNS)), math.ceil(len(boxes) / _MOST_RUNS))
    parts = [box for box in boxes if box.is_kept], [box for box in boxes if not box.is_kept]
    runs = (part[i : i + length] for part in parts for i in range(0, len(part), length))
    return [
        _Box(f"{a.label} … {x[-1].label}", f"{a.name} … {x[-1].name}", _steps([a, *x]), depth) if x else a
        for a, *x in runs
    ]


def _steps(boxes: list[_Box]) -> list[Step]:
    return [step for box in boxes for step in box.steps]


def _shortened(text: str) -> str:
    half = _LONGEST_LABEL // 2
    return text if len(text) <= _LONGEST_LABEL else f"{text[: half - 1]}…{text[-half:]}"


class _Drawing:
    def __init__(self, steps: Sequence[Step], marks: dict[str, list[Mark]]) -> None:
        self._steps, self._marks = {step.name: step for step in steps}, marks
        self._order = {name: index for index, name in enumerate(self._steps)}
        self._readers = defaultdict(list)
        for step in steps:
            for name in step.reads:
                self._readers[name].append(step)
        self.boxes: list[dict[str, Any]] = []
        # The innermost box of each step so far.
        self._homes: dict[str, int] = {}
        self._pending: list[tuple[tuple[bool, bool, int, int], _Box]] = []
        self._add(_Box("", "", list(steps), 0), None)
        while self._pending and len(self.boxes) < MOST_BOXES:
            self._unfold(heapq.heappop(self._pending)[1])
        for step in steps:
            if "op" in (box := self.boxes[self._homes[step.name]]):
                box["reads"] = [*dict.fromkeys(self._homes[name] for name in step.reads)]

    def _add(self, box: _Box, parent: int | None) -> dict[str, Any]:
        box.number, names = len(self.boxes), {step.name for step in box.steps}
        self._homes |= dict.fromkeys(names, box.number)
        is_step, is_kept = len(names) == 1 and parent is not None, box.is_kept
        marks = dict.fromkeys(mark for step in box.steps for mark in self._marks[step.name])
        kinds = [kind for kind in KINDS if any(mark.kind == kind for mark in marks)]
        ends = [x for x in box.steps if is_step or self._leaves(x, names, only_kept=is_kept)]
        ends.sort(key=lambda step: (not step.is_data, -self._order[step.name]))
        tensors = [tensor for step in ends for tensor in step.tensors][:_MOST_LISTED]
        note = box.steps[0].op if is_step else f"{len(names):,} nodes"
        note += f"  {format_shape(tensors[0].shape)}" if tensors and tensors[0].shape is not None else ""
        label, note = _shortened(printable(box.label)), _shortened(printable(note))
        shown: dict[str, Any] = {
            "parent": parent,
            "name": printable(box.name),
            "label": label,
            "note": note,
            "size": (
                math.ceil(max(len(label) * _LETTER_WIDTH, len(note) * _NOTE_LETTER_WIDTH) + _MARGINS),
                _HEIGHT,
            ),
            "kept": sum(step.is_kept for step in box.steps),
            "marks": kinds,
            "colour": self._colour(box, kinds),
            "texts": [printable(mark.text) for mark in marks if mark.text][:_MOST_LISTED],
            "tensors": [(printable(quoted(x.name)), f"{x.dtype} {format_shape(x.shape)}") for x in tensors],
        }
        self.boxes.append(shown | ({"op": printable(box.steps[0].op)} if is_step else {}))
        if not is_step:
            urgency = "divergence" not in shown["marks"], not is_kept, box.depth, box.number
            heapq.heappush(self._pending, (urgency, box))
        return self.boxes[-1]

    def _has(self, step: Step, kind: str) -> bool:
        return any(mark.kind == kind for mark in self._marks[step.name])

    def _colour(self, box: _Box, kinds: list[str]) -> str | None:
        """A block with some dropout in it gets only a tag, lest it look as if all of it were removed."""
        steps = [step for step in box.steps if step.is_kept] or box.steps
        for kind in kinds:
            if kind not in ("dropout", "switch", "edit") or 2 * sum(self._has(x, kind) for x in steps) > len(
                steps
            ):
                return kind
        return None

    def _tidied(self, boxes: list[_Box], depth: int) -> list[_Box]:
        """Beside the boxes that stay, only the largest and the marked of those that were cut away."""
        cut = [x for x in boxes if not x.is_kept and not any(self._marks[step.name] for step in x.steps)]
        if len(cut) <= 2 * _MOST_CUT_BOXES or len(cut) == len(boxes):
            return boxes
        small = set(sorted(cut, key=lambda box: -len(box.steps))[_MOST_CUT_BOXES:])
        label = f"{len(small):,} more, cut away"
        return [
            *(x for x in boxes if x not in small),
            _Box(label, label, _steps([x for x in cut if x in small]), depth),
        ]

    def _leaves(self, step: Step, names: set[str], only_kept: bool) -> bool:
        """Whether the step is an output, or is read from outside the named ones."""
        readers = (x for x in self._readers[step.name] if x.is_kept or not only_kept)
        is_read = "output" in step.roles or any(x.name not in names for x in readers)
        return is_read and (step.is_kept or not only_kept)

    def _arrows(self, box: _Box, inside: list[_Box]) -> list[Arrow]:
        """Place 0 is where data enters the box, and the place after the last is where it leaves."""
        places = {step.name: place for place, x in enumerate(inside, 1) for step in x.steps}
        sources: dict[int, dict[int, bool]] = defaultdict(dict)

        def join(start: int, end: int, made: Step, reader: Step) -> None:
            if start != end:
                is_main = made.is_kept and reader.is_kept and made.is_data and not self._has(made, "switch")
                sources[end][start] = sources[end].get(start, False) or is_main

        for step in box.steps:
            for name in step.reads:
                join(places.get(name, 0), places[step.name], self._steps[name], step)
            for reader in (x for x in self._readers[step.name] if x.name not in places):
                join(places[step.name], len(inside) + 1, step, reader)
        arrows, sent = list[Arrow](), Counter[int]()
        for end, starts in sorted(sources.items()):
            main = [start for start, is_main in starts.items() if is_main]
            side = sorted(starts.keys() - main, reverse=True)
            # The nearest is drawn in any case, if nothing else would tie the box to the graph.
            few = [x for x in side if sent[x] < _MOST_SIDE_ARROWS][:_MOST_SIDE_ARROWS] or side[: not main]
            few = [] if main and end > len(inside) else few
            sent.update(few)
            arrows += [Arrow(start, end, start in main) for start in (*main, *few)]
        return arrows

    def _unfold(self, box: _Box) -> None:
        inside = self._tidied(_by_scope(box.steps, box.depth), box.depth)
        arrows = self._arrows(box, inside)
        while len(inside) > MOST_BOXES_IN_A_SCOPE or rows_crossed(arrows) > MOST_ROWS_CROSSED:
            inside = _in_runs(inside, box.depth)
            arrows = self._arrows(box, inside)
        shown = [self._add(x, box.number) for x in inside]
        layout = lay_out(((1, 1), *(x["size"] for x in shown), (1, 1)), tuple(arrows))
        numbers = ["in", *(x.number for x in inside), "out"]
        for each_shown, centre in zip(shown, layout.centres[1:], strict=False):
            each_shown["centre"] = centre
        self.boxes[box.number]["inside"] = {
            "size": layout.size,
            "in": layout.centres[0][0],
            "out": layout.centres[-1][0],
            "arrows": [(numbers[x.start], numbers[x.end], x.is_main, curve) for x, curve in layout.curves],
        }


def draw(steps: Sequence[Step], found: Result | Inspection) -> dict[str, Any]:
    """The data for graph.js. `outputs` are the flags that keep the outputs as they are when an input is moved."""
    guessed = [tensor.name for step in steps if step.is_undeclared_output for tensor in step.tensors[:1]]
    boxes = _Drawing(steps, marks_of(steps, found)).boxes
    return {"boxes": boxes, "outputs": printable(quoted(*each("--output", guessed)))}
