"""Size and speed of TensorFlow, ONNX and OpenVINO files, side by side."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from tfgraft.errors import RequestError, suggestion
from tfgraft.request import limits
from tfgraft.request.notation import parse_input
from tfgraft.results import Port
from tfgraft.runtimes.arrays import Values
from tfgraft.runtimes.child import Child
from tfgraft.samples.generated import Generator
from tfgraft.sources.locate import locate
from tfgraft.targets.openvino import require_packages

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
    shapes = dict(map(parse_input, inputs))
    runtimes = [_runtime(path) for path in files]
    with ExitStack() as stack:
        children, results = [], []
        for path, title in zip(files, runtimes, strict=True):
            progress(f"Loading {path}")
            child = stack.enter_context(closing(Child(f"tfgraft.timing.in_{title.lower()}", title)))
            child.create("Model", path, threads, device, doing=f"loading {path}")
            runtime, ports, size = child.call("describe", doing=f"loading {path}")
            feeds = _feeds(
                [replace(port, shape=shapes.get(port.name) or port.shape) for port in ports], batch
            )
            running = f"running {path} (--input 'NAME[1,224,224,3]' sets a shape)"
            loaded = child.call("start", feeds, doing=running, seconds=time_limit)
            children.append(child)
            results.append(
                (path, runtime, size, loaded, {name: value.shape for name, value in feeds.items()})
            )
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


def _runtime(path: Path) -> str:
    if path.suffix.lower() == ".xml" and path.is_file():
        require_packages("openvino")
        return "OpenVINO"
    return "onnxruntime" if locate(path).kind == "onnx" else "TensorFlow"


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
