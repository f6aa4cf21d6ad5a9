"""Reduce verified fp32 files to fp16 or int8, under the accuracy guard."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path

import numpy as np

from tfgraft.errors import ParityError, RequestError, some
from tfgraft.judge.measures import Tally
from tfgraft.precision.budget import budgets
from tfgraft.precision.guard import Guard, Progress, Sample, Trial
from tfgraft.request.recipe import Recipe
from tfgraft.results import PrecisionResult
from tfgraft.runtimes.arrays import Values
from tfgraft.runtimes.child import Remote
from tfgraft.targets.target import Target

_CALIBRATION_ROWS = 300
_FEW_BATCHES = 8


def reduce_precision(
    files: Mapping[Target, Path], recipe: Recipe, kept: Sequence[tuple[Values, Values]], progress: Progress
) -> list[PrecisionResult]:
    """Rewrite the files in place, the ONNX file first. Raises ParityError if no reduced model is within the budget."""
    (first, onnx_path), *others = files.items()
    with tempfile.TemporaryDirectory(dir=onnx_path.parent) as scratch:
        onnx = first.reducer(onnx_path, Path(scratch), {})
        layers, layer_of_tensor, is_batched = onnx.call("describe", doing="reading the model")
        if not layers:
            raise RequestError(f"The model has no weights to store as {recipe.precision}. Drop --precision.")
        reducers = [(onnx, onnx_path, first.title)]
        reducers += [(x.reducer(path, Path(scratch), layer_of_tensor), path, x.title) for x, path in others]
        samples = [Sample(*pair) for pair in kept]
        guard = _guard(_batches(samples, onnx) if is_batched else samples, recipe, progress)
        feeds = [dict(sample.feeds) for sample in _leading(guard.calibration, _CALIBRATION_ROWS)]
        ranked = cache(lambda: guard.rank(onnx, layers))
        results = []
        for reducer, path, runtime in reducers:
            progress(f"Reducing {path.name} to {recipe.precision}")
            size = reducer.call("calibrate", feeds, doing="calibrating")
            trial = _fit(guard, reducer, ranked, f"{path.name} as {recipe.precision}")
            reduced_size, out_of_range = reducer.call("keep", doing="saving the model")
            results.append(
                PrecisionResult(
                    file=path.name,
                    runtime=runtime,
                    precision=recipe.precision,
                    weights_only=recipe.weights_only,
                    bytes_before=size,
                    bytes_after=reduced_size,
                    calibration_samples=sum(_rows(sample) for sample in guard.calibration[: len(feeds)]),
                    held_out_samples=sum(map(_rows, guard.held_out)),
                    budget={name: b.model_dump(exclude_none=True) for name, b in guard.budgets.items()},
                    measures={tally.name: tally.measures for tally in trial.held_out},
                    layers=len(layers),
                    returned_to_float=trial.in_float,
                    out_of_range=tuple(out_of_range),
                )
            )
        for reducer, _, _ in reducers:
            reducer.call("deliver", doing="saving the model")
    return results


def _fit(guard: Guard, reducer: Remote, ranked: Callable[[], list[list[str]]], what: str) -> Trial:
    naive = guard.trial(reducer, [])
    trial = guard.search(reducer, ranked(), naive) if naive.problems else naive
    if trial.problems:
        tried = f" With {len(trial.in_float)} layers in float ({some(trial.in_float)}): {trial.problems[0]}."
        raise ParityError(
            f"{what} is over the accuracy budget: {'; '.join(naive.problems)}."
            f"{tried if trial.in_float else ''} "
            "Use a higher precision, --weights-only or more typical --data, or set a wider --budget."
        )
    return trial


def _guard(samples: Sequence[Sample], recipe: Recipe, progress: Progress) -> Guard:
    if len(samples) < 2:
        raise RequestError(
            "The accuracy guard needs samples that calibration has not seen. Pass --data with at least two; "
            "a few hundred make the result trustworthy."
        )
    channels_first = {recipe.rename.get(name, name) for name in recipe.nchw}
    expected = {name: [sample.expected[name] for sample in samples] for name in samples[0].expected}
    expected |= {x: [np.moveaxis(y, 1, -1) for y in expected[x]] for x in channels_first & expected.keys()}
    chosen = budgets(expected, recipe.budget)
    return Guard(samples[::2], samples[1::2], chosen, channels_first, progress, recipe.time_limit)


def _rows(sample: Sample) -> int:
    lengths = {len(value) if value.ndim else 1 for arrays in sample for value in arrays.values()}
    return lengths.pop() if len(lengths) == 1 else 1


def _leading(samples: Sequence[Sample], rows: int) -> Sequence[Sample]:
    return samples[: int(np.searchsorted(np.cumsum([_rows(sample) for sample in samples]), rows)) + 1]


def _batches(samples: Sequence[Sample], onnx: Remote) -> Sequence[Sample]:
    """Deal each batch's rows out to both halves, if the rows of a batch do not affect each other."""
    if not samples:
        return samples
    ways = 2 * -(-_FEW_BATCHES // len(samples))
    parts = [part for sample in samples for part in _dealt(sample, ways)]
    probe = _dealt(max(samples, key=_rows), ways)[0]
    got = onnx.call("run", dict(probe.feeds), doing="running the model")
    is_independent = all(Tally(x, 1e-2, 1e-2).add(got[x], want) <= 1 for x, want in probe.expected.items())
    return parts if is_independent else samples


def _dealt(sample: Sample, ways: int) -> list[Sample]:
    if (ways := min(ways, _rows(sample))) < 2:
        return [sample]
    # Shuffled, so that data in a repeating order of classes is not split by class.
    parts = np.array_split(np.random.default_rng(0).permutation(_rows(sample)), ways)
    return [Sample(*({name: x[rows] for name, x in arrays.items()} for arrays in sample)) for rows in parts]
