"""The page about a conversion or a verification: its measures, plots and pictures."""

import base64
import io
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from tfgraft.graph.steps import Step
from tfgraft.judge.findings import against_tolerance, coverage_lines, measures_of
from tfgraft.judge.measures import HISTOGRAM_EDGES, errors, is_image
from tfgraft.judge.parity import Trial
from tfgraft.report.frame import render
from tfgraft.request.notation import format_shape
from tfgraft.results import Result
from tfgraft.runtimes.arrays import Array, comparable

_PLOT_WIDTH, _PLOT_HEIGHT = 820, 200
_LOWEST, _HIGHEST = -9, 1
_MOST_POINTS = 1500
_THUMBNAIL = 256


@dataclass(frozen=True)
class Point:
    x: float
    y: float
    label: str
    is_first_fault: bool


def _height(error: float) -> float:
    power = min(max(math.log10(error) if error > 0 else _LOWEST, _LOWEST), _HIGHEST)
    return round(_PLOT_HEIGHT * (_HIGHEST - power) / (_HIGHEST - _LOWEST), 1)


def _points(profile: Sequence[tuple[str, float]], result: Result) -> list[Point]:
    fault = result.first_divergence
    first = next((i for i, (_, error) in enumerate(profile) if fault and error == fault.error_after), None)
    step = 1 + len(profile) // _MOST_POINTS
    across = [round(_PLOT_WIDTH * (i + 0.5) / len(profile), 1) for i in range(len(profile))]
    points = [
        Point(across[i], _height(x), f"{node}: {x:.2g}", i == first) for i, (node, x) in enumerate(profile)
    ]
    return [point for i, point in enumerate(points) if i % step == 0 or i == first]


def _png(image: Array, low: float, high: float) -> str:
    pixels = np.nan_to_num((image - low) / ((high - low) or 1)).clip(0, 1) * 255
    picture = Image.fromarray(np.uint8(pixels.squeeze(-1) if image.shape[-1] == 1 else pixels[..., :3]))
    picture.thumbnail((_THUMBNAIL, _THUMBNAIL))
    buffer = io.BytesIO()
    picture.save(buffer, "png")
    return base64.b64encode(buffer.getvalue()).decode()


def _pictures(trial: Trial) -> Iterator[tuple[str, list[tuple[str, str]]]]:
    """For each image output, its worst row in the worst sample."""
    for name, want in trial.worst.expected.items() if trial.worst else ():
        got = trial.worst.got.get(name) if trial.worst else None
        if got is None or got.shape != want.shape or want.dtype.kind not in "fu" or not want.size:
            continue
        if want.ndim == 4 and not is_image(want):
            want, got = want.transpose(0, 2, 3, 1), got.transpose(0, 2, 3, 1)
        if is_image(want):
            want, got = comparable(want).astype("f4"), comparable(got).astype("f4")
            error = np.nan_to_num(errors(got, want), posinf=0).max(axis=-1, keepdims=True)
            row = int(error.reshape(len(error), -1).max(axis=1).argmax())
            low, high = float(np.nanmin(want[row])), float(np.nanmax(want[row]))
            largest = float(error[row].max())
            panels = [("Reference", _png(want[row], low, high)), (trial.file.file, _png(got[row], low, high))]
            yield name, [*panels, (f"Difference (white is {largest:.2g})", _png(error[row], 0, largest))]


def render_page(
    result: Result, steps: Sequence[Step], trials: Sequence[Trial], profile: Sequence[tuple[str, float]]
) -> bytes:
    counts = [(f"{name} in {x.file.file}", y.histogram) for x in trials for name, y in x.tallies.items()]
    histograms = [(title, (x / x.max()).round(3).tolist()) for title, x in counts if x.any()]
    shown = [trial for trial, check in zip(trials, result.checks, strict=False) if not check.passed] or trials
    return render(
        "page.html",
        result,
        steps,
        format_shape=format_shape,
        against_tolerance=against_tolerance,
        coverage_lines=coverage_lines,
        measures_of=measures_of,
        points=_points(profile, result),
        ticks=[(f"1e{power}", _height(10.0**power)) for power in range(_LOWEST + 1, _HIGHEST, 2)],
        width=_PLOT_WIDTH,
        height=_PLOT_HEIGHT,
        histograms=histograms,
        edges=HISTOGRAM_EDGES,
        pictures=list(_pictures(shown[0])) if shown else [],
    )
