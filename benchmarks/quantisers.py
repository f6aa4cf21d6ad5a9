"""tfgraft's int8 beside the plain use of onnxruntime's quantiser, on a model and data of your own.

    python -m benchmarks.quantisers MODEL DATA UNSEEN [int8|int8-dynamic] [--output NAME]

Both calibrate on DATA. The guard's measures are then taken on UNSEEN, against the fp32 file.
"""

import argparse
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median
from timeit import Timer
from types import SimpleNamespace

import numpy as np
from onnxruntime import quantization

import tfgraft
from tfgraft.judge.ranked import RANKERS
from tfgraft.precision.budget import outputs_of
from tfgraft.precision.guard import Gauge
from tfgraft.precision.halves import Case, deal
from tfgraft.runtimes.onnxruntime import OnnxRunner
from tfgraft.samples.sample import Sample
from tfgraft.samples.stream import user_samples

_TURNS = 30


def _samples(path: Path, runner: OnnxRunner) -> Iterator[Sample]:
    """In batches of a usual size: a whole file at once can take many gigabytes."""
    cases = [Case(x, {}) for x in user_samples(path, runner.inputs, {}, tfgraft.Recipe(), frozenset())]
    return (case.sample for half in deal(cases, by_rows=True) for case in half)


def _plain(fp32: Path, path: Path, data: Path, precision: str) -> None:
    """The calls that onnxruntime's manual gives, with their defaults."""
    quantization.quant_pre_process(fp32, path, skip_symbolic_shape=True)
    if precision == "int8":
        feeds = (sample.feeds for sample in _samples(data, OnnxRunner(fp32)))
        quantization.quantize_static(path, path, SimpleNamespace(get_next=partial(next, feeds, None)))
    else:
        quantization.quantize_dynamic(path, path)


def _scores(runner: OnnxRunner, cases: list[Case], is_ranked: bool) -> str:
    gauges = [Gauge(x) for x in outputs_of([case.expected for case in cases], is_ranked, False)]
    for case in cases:
        got = runner.run(case.sample.feeds)
        for gauge in gauges:
            gauge.add(got, case)
    measures = ", ".join(f"{key} {x:.4g}" for gauge in gauges for key, x in gauge.measures.items())
    return f"{'OVER' if any(gauge.shortfalls() for gauge in gauges) else 'within'} budget: {measures}"


def compare(model: Path, data: Path, unseen: Path, precision: str, outputs: list[str], folder: Path) -> None:
    files = {name: folder / f"{name}.onnx" for name in ("fp32", "tfgraft", "plain")}
    tfgraft.convert(model, files["fp32"], outputs=outputs, verify=False)
    start = time.perf_counter()
    result = tfgraft.convert(model, files["tfgraft"], data=data, precision=precision, outputs=outputs)
    print(f"converted in {time.perf_counter() - start:.0f} s:", *result.precision, flush=True)
    _plain(files["fp32"], files["plain"], data, precision)
    runners = {name: OnnxRunner(path, threads=1) for name, path in files.items()}
    cases = [Case(x, runners["fp32"].run(x.feeds)) for x in _samples(unseen, runners["fp32"])]
    is_ranked = any(step.op.startswith(RANKERS) for step in runners["fp32"].outline().steps)
    first = cases[0].only(np.arange(1)) if cases[0].has_rows else cases[0]
    runs = {name: runner.bind(first.sample.feeds) for name, runner in runners.items()}
    # By turns and in CPU time, so that a busy machine slows them alike.
    turns = [
        {x: Timer(run, timer=time.process_time).timeit(1) for x, run in runs.items()} for _ in range(_TURNS)
    ]
    for name, path in files.items():
        size, seconds = path.stat().st_size, median(turn[name] for turn in turns)
        share = size / files["fp32"].stat().st_size
        print(f"{name}: {size / 1e6:.2f} MB ({share:.2f}), {seconds * 1e3:.1f} ms", end="; ")
        print(_scores(runners[name], cases, is_ranked), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for argument in ("model", "data", "unseen"):
        parser.add_argument(argument, type=Path)
    parser.add_argument("precision", nargs="?", default="int8")
    parser.add_argument("--output", dest="outputs", action="append", default=[])
    with tempfile.TemporaryDirectory() as scratch:
        compare(**vars(parser.parse_args()), folder=Path(scratch))
