"""Size, latency and agreement with TensorFlow at each precision, on images that tfgraft never saw."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np

import tfgraft
from benchmarks.digits import NAMES
from benchmarks.models import CACHE
from benchmarks.processes import must, python
from tfgraft.bench import bench
from tfgraft.results import PrecisionResult
from tfgraft.runtimes.arrays import Array
from tfgraft.targets.known import target_of

PRECISION = (
    "Model",
    "Runtime",
    "Precision",
    "Size",
    "Of fp32",
    "Batch of 32",
    "Top-1 agreement",
    "Accuracy",
    "Layers spared",
)
_KINDS = {
    "fp32": ("fp32", False),
    "fp16": ("fp16", False),
    "int8": ("int8", False),
    "int8 weights": ("int8", True),
}


def _spared(result: PrecisionResult) -> str:
    return f"{len(result.returned_to_float + result.float_arithmetic)} of {result.layers}"


def _predict(path: Path, images: Array) -> Array:
    with ExitStack() as stack:
        [scores] = (
            target_of(path)(tfgraft.Recipe(), stack)
            .open(path, has_loops=False)
            .run({"image": images})
            .values()
        )
        return scores


def precision_rows(scratch: Path) -> Iterator[Sequence[object]]:
    folder = CACHE / "digits"
    if not (folder / "unseen.npz").exists():
        must(python("-m", "benchmarks.digits", folder))
    unseen = np.load(folder / "unseen.npz")
    for name in NAMES:
        expected = np.load(folder / f"{name}.npy").argmax(-1)
        files: dict[Path, tuple[str, object]] = {folder / name: ("fp32", "-")}
        for title, (precision, weights_only) in _KINDS.items():
            path = scratch / f"{name} {title}.onnx"
            options = {"precision": precision, "weights_only": weights_only, "data": folder / "data.npz"}
            result = tfgraft.convert(folder / name, path, openvino=True, **options)  # type: ignore[arg-type]
            kept = {each.file: _spared(each) for each in result.precision}
            files |= {file: (title, kept.get(file.name, "-")) for file in (path, path.with_suffix(".xml"))}
        full_size: dict[str, int] = {}
        for timed in sorted(bench(files, batch=32, seconds=0.5), key=lambda each: each.runtime, reverse=True):
            path = Path(timed.file)
            got = expected if path.is_dir() else _predict(path, unseen["image"]).argmax(-1)
            share = timed.size_bytes / full_size.setdefault(timed.runtime, timed.size_bytes)
            yield (
                *(name, timed.runtime.split()[0], files[path][0]),
                *(f"{timed.size_bytes / 1e3:.0f} kB", f"{share:.2f}", f"{timed.median_ms:.2f} ms"),
                *(
                    f"{np.mean(got == expected):.1%}",
                    f"{np.mean(got == unseen['label']):.1%}",
                    files[path][1],
                ),
            )
