"""tfgraft beside tf2onnx and OpenVINO's converter: what converting costs, and how fast the result runs."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

import onnx

from benchmarks.models import INPUT, OUTPUT, path_of
from benchmarks.processes import Cost, median, must, python, tfgraft
from tfgraft.bench import bench
from tfgraft.errors import TfgraftError

_TF2ONNX_FLAGS = {
    "saved_model": "--saved-model",
    "frozen": "--graphdef",
    "checkpoint": "--checkpoint",
    "keras": "--keras",
}
_SECONDS = 3.0  # of timing for each file


class Contest:
    """One model in one format. Each converter is measured when a table first needs it."""

    def __init__(self, name: str, file_format: str, scratch: Path) -> None:
        self.name, self.format, self.source = name, file_format, path_of(name, file_format)
        self.folder = scratch / name / file_format
        self.folder.mkdir(parents=True)
        if not self.source.exists():
            must(python("-m", "benchmarks.models", name, "--format", file_format))

    def _tfgraft(self, *flags: str) -> Cost:
        return median(lambda: tfgraft("convert", self.source, "-o", self.folder / "ours.onnx", *flags))

    @cached_property
    def verified(self) -> Cost:
        return self._tfgraft()

    @cached_property
    def through_api(self) -> Cost:
        program = "import sys, tfgraft; tfgraft.convert(*sys.argv[1:])"
        return median(lambda: python("-c", program, self.source, self.folder / "ours.onnx"))

    @cached_property
    def with_openvino(self) -> Cost:
        return self._tfgraft("--openvino")

    @cached_property
    def tf2onnx(self) -> Cost:
        path = self.folder / "tf2onnx.onnx"
        flags = [_TF2ONNX_FLAGS[self.format], self.source, "--opset", 18, "--output", path]
        if self.format in ("frozen", "checkpoint"):
            flags += ["--inputs", f"{INPUT}:0", "--outputs", f"{OUTPUT}:0"]
        return median(lambda: python("-m", "tf2onnx.convert", *flags))

    @cached_property
    def tf2onnx_is_valid(self) -> bool:
        """tf2onnx ends normally when it leaves an op untranslated."""
        if self.tf2onnx.status:
            return False
        try:
            onnx.checker.check_model(self.folder / "tf2onnx.onnx")
        except onnx.checker.ValidationError:
            return False
        return True

    @cached_property
    def ovc(self) -> Cost:
        return median(lambda: self.run_ovc(self.source, "ovc.xml"))

    @cached_property
    def plain_check(self) -> Cost:
        """Of the file that `ovc` wrote."""
        return median(lambda: python("-m", "benchmarks.plain_check", self.source, self.folder / "ovc.xml"))

    def run_ovc(self, source: Path, name: str) -> Cost:
        return python(
            "-m",
            "openvino.tools.ovc",
            source,
            "--output_model",
            self.folder / name,
            "--compress_to_fp16=False",
        )


RUNTIME = (
    "Model",
    "Ours in OpenVINO",
    "Faster than `ovc`'s",
    "Faster than tf2onnx's",
    "Ours in onnxruntime",
    "Faster than tf2onnx + OnnxSlim",
    "Transposes, ours / theirs",
)


def runtime_rows(contests: Sequence[Contest]) -> Iterator[Sequence[object]]:
    for each in contests:
        folder = each.folder
        if each.with_openvino.status:
            yield each.name, each.with_openvino, *"-----"
            continue
        _ = each.ovc
        if each.tf2onnx_is_valid:
            python("-m", "onnxslim", folder / "tf2onnx.onnx", folder / "slim.onnx")
            each.run_ovc(folder / "tf2onnx.onnx", "tf2onnx.xml")
        transposes = " / ".join(_transposes(folder / name) for name in ("ours.onnx", "slim.onnx"))
        in_openvino = _race(folder / "ours.xml", folder / "ovc.xml", folder / "tf2onnx.xml")
        yield each.name, *in_openvino, *_race(folder / "ours.onnx", folder / "slim.onnx"), transposes


def _transposes(path: Path) -> str:
    return (
        str(sum(node.op_type == "Transpose" for node in onnx.load(path).graph.node)) if path.exists() else "-"
    )


def _runs(path: Path) -> bool:
    try:
        bench([path], seconds=0.001)
    except TfgraftError:
        return False
    return True


def _race(ours: Path, *theirs: Path) -> list[str]:
    """Our median latency, then how many times longer each of theirs takes."""
    paths = [ours, *filter(_runs, theirs)]
    medians = {Path(result.file): result.median_ms for result in bench(paths, seconds=_SECONDS)}
    ratios = [
        f"{medians[path] / medians[ours]:.2f}x" if path in medians else "no working file" for path in theirs
    ]
    return [f"{medians[ours]:.1f} ms", *ratios]
