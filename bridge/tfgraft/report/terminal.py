"""Results as terminal text. Names from a model are never control characters."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import click

from tfgraft.errors import printable, quoted, some
from tfgraft.judge.findings import against_tolerance, coverage_lines, measures_of
from tfgraft.request.notation import format_shape
from tfgraft.results import Inspection, Port, Result, Tensor
from tfgraft_passes.records import Edit

_LABEL_WIDTH = 11
_MOST_EDITS = 8
_WIDEST_COLUMN = 72


def _block(label: str, lines: Iterable[str], colour: str | None = None) -> Iterator[str]:
    for index, line in enumerate(lines):
        heading = ("" if index else label).ljust(_LABEL_WIDTH)
        yield click.style(heading, colour, bold=True) + printable(line)


def _first(lines: list[str], is_brief: bool) -> list[str]:
    is_cut = is_brief and len(lines) > _MOST_EDITS
    return [*lines[:3], f"and {len(lines) - 3} more; -v lists them"] if is_cut else lines


def _ports(ports: Sequence[Port]) -> list[str]:
    return [f"{port.name}  {port.dtype} {format_shape(port.shape)}" for port in ports]


def _edits(edits: Sequence[Edit], is_brief: bool) -> Iterator[str]:
    for kind in dict.fromkeys(edit.kind for edit in edits):
        same = [edit for edit in edits if edit.kind == kind]
        shown = same[:3] if is_brief and len(same) > _MOST_EDITS else same
        for edit in shown:
            yield f"{kind.replace('_', ' ')}  {edit.node}: {edit.before} -> {edit.after}"
            if len(edit.removed) > 1:
                scope = edit.node.rpartition("/")[0] + "/"
                yield f"    gone: {some([name.removeprefix(scope) for name in edit.removed], 12 if is_brief else 99)}"
        if len(shown) < len(same):
            yield f"    and {len(same) - len(shown)} more of this kind; -v lists them"


def summary(result: Result, is_brief: bool = True) -> Iterator[str]:
    yield from _block("Model", [f"{result.model} ({result.format})"])
    yield from _block("Using", map(" ".join, result.chosen.items()))
    yield from _block("Inputs", _ports(result.inputs))
    yield from _block("Outputs", _ports(result.outputs))
    yield from _block("Edits", _edits(result.edits, is_brief))
    left = [f"{skip.node}: {skip.reason}" for skip in result.skipped]
    yield from _block("Left", _first(left, is_brief))
    edited = {edit.node for edit in result.edits}  # other inner names mean little to a user
    renamed = {edit.before: edit.after for edit in result.edits if edit.kind == "rename"}
    for check in (check for check in result.checks if check.passed):
        count = f"{check.samples} {check.data} sample{'s' * (check.samples != 1)}"
        stage = ", before its precision was reduced," if result.precision else ""
        lines = [f"{check.file}{stage} in {check.runtime} against {check.against}; {count}"]
        inner = [x for x in check.outputs if x.internal and is_brief and x.name not in edited]
        for output in (x for x in check.outputs if x not in inner):
            measures = ", ".join(" ".join(pair) for pair in measures_of(output) if not output.internal)
            line = f"  {'inner ' * output.internal}{renamed.get(output.name, output.name)}: {against_tolerance(output)}"
            lines.append(f"{line} ({measures})" if measures else line)
        if inner:
            worst, tensors = max(inner, key=lambda x: x.worst), f"{len(inner)} tensor{'s' * (len(inner) > 1)}"
            lines.append(f"  {tensors} inside the model: {against_tolerance(worst)}")
        counts, missed = coverage_lines(check.coverage)
        lines += [f"  {line}" for line in (*counts, *_first(missed, is_brief))]
        # A run can fail after one of its checks has passed, as for another target or a reduced file.
        label, colour = ("Checked", None) if result.verdict == "failed" else ("Verified", "green")
        yield from _block(label, [*lines, *(f"  note: {note}" for note in check.notes)], colour)
    assumed = [f"{item.node}: {item.reason}" for item in result.assumed]
    yield from _block("Assumed", _first(assumed, is_brief), "yellow")
    if result.verdict == "not verified":
        yield from _block("Unverified", ["--no-verify: nothing was compared"], "yellow")
    moves = f"the new {result.swapped} moves"
    drift = [f"{moves} {name} by {x:.2g} of its largest value" for name, x in result.drift.items()]
    yield from _block("Drift", drift)
    for reduced in result.precision:
        layers = {"in float": reduced.returned_to_float, "float arithmetic": reduced.float_arithmetic}
        kept = [f"  {what}: {some(names)}" for what, names in layers.items() if names]
        yield from _block("Precision", [str(reduced), *kept], "green")
    yield from _block("Wrote", map(str, result.files))
    yield from _block("Stale", (f"{path} belongs to an earlier model" for path in result.stale), "yellow")


def _tensors(tensors: Sequence[Tensor]) -> Iterator[str]:
    rows = [(printable(quoted(x.name)), x.op, f"{x.dtype} {format_shape(x.shape)}") for x in tensors]
    names, ops = (min(max((len(row[i]) for row in rows), default=0), _WIDEST_COLUMN) for i in (0, 1))
    return (f"{name:{names}}  {op:{ops}}  {kind}" for name, op, kind in rows)


def inspection(found: Inspection) -> Iterator[str]:
    writer = f", written by {found.written_by}" if found.written_by else ""
    states = {True: "LIVE", False: "not live", None: "live unless fed off"}
    yield from _block("Model", [f"{found.model} ({found.format}{writer})"])
    yield from _block("Using", map(" ".join, found.chosen.items()))
    yield from _block("Signatures", [", ".join(found.signatures)] if found.signatures else [])
    yield from _block("Inputs", _ports(found.inputs))
    yield from _block("Outputs", _ports(found.outputs))
    yield from _block("Parameters", [f"{found.parameters:,}"])
    ops = some([f"{op} {count}" for op, count in found.ops.items()], 12)
    yield from _block("Ops", [f"{sum(found.ops.values()):,} nodes: {ops}"] if found.ops else [])
    sites = [
        f"{site.node}: {site.form}, {states[site.live]}"
        + ("" if site.keep_probability is None else f", keep probability {site.keep_probability:g}")
        + f", set by {site.controlled_by}"
        for site in found.dropout
    ]
    yield from _block("Dropout", sites or ["none"])
    yield from _block("Resize", (f"{site.node}: {site.mode}, grid {site.grid}" for site in found.resize))
    yield from _block("Pipelines", found.pipelines)
    switches = [f"{name}: {str(value).lower()} at inference" for name, value in found.switches.items()]
    yield from _block("Switches", switches)
    repairs = [edit for edit in found.edits if edit.kind not in ("dropout", "switch")]
    yield from _block("Repairs", _edits(repairs, True))
    yield from _block("Left", (f"{skip.node}: {skip.reason}" for skip in found.skipped[:_MOST_EDITS]))
    yield from _block("Quantised", found.quantisation)
    yield from _block("Problems", (line for text in found.problems for line in text.split("\n")), "yellow")
    yield from _block("Tensors", _tensors(found.tensors))
    yield from _block("Wrote", map(str, found.files))
    yield from _block("Next", [found.command])


def values(arrays: Mapping[str, Any]) -> Iterator[str]:
    import numpy as np

    for name, value in arrays.items():
        kind = f"  {value.dtype if value.dtype != object else 'string'} {format_shape(value.shape)}"
        shown = np.array2string(value, threshold=200, max_line_width=110, floatmode="unique")
        title = click.style(printable(name), bold=True) + click.style(kind, dim=True)
        yield title + ("\n" if value.ndim else " = ") + shown


def timings(results: Sequence[Any]) -> Iterator[str]:
    rows = [["File", "Runtime", "Size MB", "Load s", "Median ms", "p95 ms", "Samples/s"]]
    for row in results:
        numbers = (row.size_bytes / 1e6, row.load_seconds, row.median_ms, row.p95_ms)
        shown = [f"{x:.3g}" if x < 100 else f"{x:.0f}" for x in numbers]
        rows.append([printable(row.file), row.runtime, *shown, f"{row.throughput:,.1f}"])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
