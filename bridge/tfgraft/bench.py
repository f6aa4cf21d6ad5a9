"""Size and speed of TensorFlow, ONNX and OpenVINO files, side by side."""

import glob
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from tfgraft.errors import RequestError, suggestion
from tfgraft.request import limits
from tfgraft.request.notation import parse_input
from tfgraft.request.recipe import Recipe
from tfgraft.results import Port
from tfgraft.runtimes.arrays import Values
from tfgraft.runtimes.child import Child, Remote
from tfgraft.samples.generated import Generator
from tfgraft.sources import onnx_model, tfjs, tflite
from tfgraft.sources.formats import locate
from tfgraft.targets.known import target_of
from tfgraft.targets.onnxruntime import OnnxRuntime

_ROUNDS = 10
_IMAGE_SIDE, _LENGTH = 224, 128  # for a dynamic dimension that is not given


@dataclass(frozen=True)
class BenchResult:
    """`load_seconds` runs to the first answer; `throughput` is in samples a second."""

    file: str
    runtime: str
    size_bytes: int
    load_seconds: float
    median_ms: float
    p95_ms: float
    throughput: float
    runs: int
    batch: int
    shapes: dict[str, tuple[int, ...]]


def bench(
    paths: Iterable[str | Path],
    *,
    threads: int | None = None,
    batch: int = 1,
    seconds: float = 2.0,
    inputs: Sequence[str] = (),
    device: str = "CPU",
    time_limit: float = limits.RUN_SECONDS,
    progress: Callable[[str], object] = lambda message: None,
) -> list[BenchResult]:
    """Time each file for about `seconds`, in turns, so that a busy machine slows all of them alike.

    `batch` sizes a dynamic first axis, and `inputs` gives whole shapes as `NAME[1,320,320,3]`.
    `device` is for OpenVINO files.
    """
    files = [Path(path) for path in paths]
    if not files or batch < 1 or not 0 < seconds < np.inf or (threads is not None and threads < 1):
        raise RequestError("bench needs at least one file, and --batch, --threads and --seconds above zero.")
    if device != "CPU" and all(target_of(path) is OnnxRuntime for path in files):
        raise RequestError("--device is for OpenVINO files, and none was given. Drop it.")
    shapes = dict(map(parse_input, inputs))
    with ExitStack() as stack:
        children, results = [], []
        for path in files:
            progress(f"Loading {path}")
            child, size = _timer(path, threads or 0, device, stack)
            runtime, ports = child.call("describe", doing=f"loading {path}")
            asked = [replace(port, shape=shapes.get(port.name) or port.shape) for port in ports]
            feeds = _feeds(asked, batch)
            running = f"running {path} (--input 'NAME[1,224,224,3]' sets a shape)"
            loaded = child.call("start", feeds, doing=running, seconds=time_limit)
            children.append(child)
            results.append((path, runtime, size, loaded, {name: x.shape for name, x in feeds.items()}))
        known = [name for *_, fed in results for name in fed]
        for name in sorted(shapes.keys() - set(known)):
            raise RequestError(f"No file has an input {name!r}.{suggestion(name, known)}")

        progress("Timing")
        turn, times = seconds / _ROUNDS, [list[float]() for _ in files]
        for round_number in range(_ROUNDS + 1):
            for path, child, taken in zip(files, children, times, strict=True):
                runs = child.call("time", turn, doing=f"running {path}", seconds=turn + 2 * time_limit)
                taken += runs if round_number else []  # the first round warms up
    return [_result(*result, taken) for result, taken in zip(results, times, strict=True)]


def _timer(path: Path, threads: int, device: str, stack: ExitStack) -> tuple[Remote, int]:
    """The model, loaded in a process of its own, and the size of its files."""
    target = target_of(path)
    model = None if target is not OnnxRuntime and path.is_file() else locate(path)
    if model is None or model.reader == onnx_model.__name__:
        path = model.path if model else path
        timer = target(Recipe(device=device), stack).timer(path, threads)
        files = target.files(path)
    else:
        child = stack.enter_context(closing(Child("TensorFlow")))
        served = f"tfgraft.{'runtimes.lite' if model.reader == tflite.__name__ else 'commands.served'}:Served"
        timer = child.create("tfgraft.runtimes.runner:Timer", served, path, threads, doing=f"loading {path}")
        files = list(model.path.rglob("*")) if model.path.is_dir() else [model.path]
        files += model.beside if model.reader == tfjs.__name__ else ()
        if prefix := model.checkpoint:
            files += prefix.parent.glob(f"{glob.escape(prefix.name)}.data-*")
    return timer, sum(file.stat().st_size for file in files if file.is_file())


def _feeds(ports: list[Port], batch: int) -> Values:
    size = _IMAGE_SIDE if any(len(port.shape or ()) >= 4 for port in ports) else _LENGTH
    return Generator(ports, {}).make("0..1", lambda axis: size if axis else batch)


def _result(
    path: Path, runtime: str, size: int, loaded: float, shapes: dict[str, tuple[int, ...]], times: list[float]
) -> BenchResult:
    batch = next((shape[0] for shape in shapes.values() if shape), 1)
    median, p95 = (1000 * float(value) for value in np.percentile(times, [50, 95]))
    throughput = batch * len(times) / sum(times)
    return BenchResult(str(path), runtime, size, loaded, median, p95, throughput, len(times), batch, shapes)
