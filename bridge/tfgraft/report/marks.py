"""What a drawing points out, and at which step."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tfgraft.graph.steps import Step
from tfgraft.results import Inspection, Result
from tfgraft_passes.claims import Dropout, Pin

# A box with several takes the colour of the first.
KINDS = ("divergence", "dropout", "switch", "output", "input", "edit")


class Mark(NamedTuple):
    kind: str
    text: str


def _findings(found: Result | Inspection) -> Iterator[tuple[str, Mark]]:
    for edit in found.edits:
        kind = "switch" if isinstance(edit.claim, Pin) else edit.kind if edit.kind in KINDS else "edit"
        text = f"{edit.kind.replace('_', ' ').capitalize()} at {edit.node}: {edit.before} → {edit.after}."
        mark = Mark("dropout" if isinstance(edit.claim, Dropout) else kind, text)
        yield from ((name, mark) for name in dict.fromkeys([edit.node, *edit.removed]))
    if isinstance(found, Inspection):
        edited = {name for edit in found.edits for name in (edit.node, *edit.removed)}
        for site in (site for site in found.dropout if site.node not in edited):
            yield site.node, Mark("dropout", f"Dropout at {site.node}, set by {site.controlled_by}.")
    elif found.first_divergence:
        yield found.first_divergence.node, Mark("divergence", str(found.first_divergence))


def marks_of(steps: Sequence[Step], found: Result | Inspection) -> dict[str, list[Mark]]:
    """By step. A name that is no step, such as a weight's or a layer's, marks the last step of its scope."""
    places: dict[str, str] = {}
    for step in sorted(steps, key=lambda step: step.is_kept):
        scopes = step.path[:-1]
        places |= {"/".join(scopes[:depth]): step.name for depth in range(1, len(scopes) + 1)}
    places = {scope.rpartition("/")[2]: name for scope, name in places.items()} | places
    places |= {name: step.name for step in steps for name in step.other_names}
    places |= {step.name: step.name for step in steps}
    marks = defaultdict(list)
    for name, mark in _findings(found):
        if name not in places and name.rpartition(":")[2].isdecimal():
            name = name.rpartition(":")[0]
        while name and name not in places:
            name = name.rpartition("/")[0]
        if name:
            marks[places[name]].append(mark)
    for step in steps:
        if not any(mark.kind == "switch" for mark in marks[step.name]):  # that is an input no longer
            marks[step.name] += [Mark(role, "") for role in step.roles]
    return marks
