"""An ONNX file that OpenCV's dnn module reads, checked in the installed OpenCV."""

from __future__ import annotations

from contextlib import ExitStack
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from tfgraft.errors import RequestError, TfgraftError, quoted
from tfgraft.request.recipe import Recipe
from tfgraft.targets.onnxruntime import OnnxRuntime

if TYPE_CHECKING:
    import onnx_graphsurgeon as gs

    from tfgraft.runtimes.arrays import Values
    from tfgraft.runtimes.runner import Runner
    from tfgraft_passes.targets.obstacles import Obstacle


class OpenCv(OnnxRuntime):
    name, title, newest_opset = "opencv", "OpenCV", 20
    computes_in = ()

    def __init__(self, recipe: Recipe, stack: ExitStack) -> None:
        from tfgraft.targets.opencv_runner import Process

        super().__init__(recipe, stack)
        if recipe.verify and find_spec("cv2") is None:
            # Left to itself, pip would upgrade NumPy past what an older TensorFlow can use.
            install = quoted("pip", "install", "opencv-python-headless", f"numpy=={version('numpy')}")
            raise RequestError(f"The file is checked in OpenCV, which is not installed. Run: {install}")
        self._process = Process(stack, starts_now=recipe.verify)
        self._sources: dict[Path, Path] = {}

    def adapt(self, graph: gs.Graph) -> list[Obstacle]:
        from tfgraft_passes.targets.opencv.adapt import adapt_for_opencv

        return adapt_for_opencv(graph)

    def export(self, onnx: Path) -> Path:
        self._sources[file := super().export(onnx)] = onnx
        return file

    def open(self, file: Path, has_loops: bool) -> Runner:
        from tfgraft.targets.opencv_runner import OpenCvRunner

        return OpenCvRunner(self._process, file, self.recipe.time_limit if has_loops else None)

    def close(self, runner: Runner) -> None:
        from tfgraft.targets.opencv_runner import OpenCvRunner

        assert isinstance(runner, OpenCvRunner)
        runner.close()

    def explain_failure(self, file: Path, first: Values, feeds: Values) -> TfgraftError | None:
        from tfgraft.targets.opencv_blame import blame

        return blame(self, self._process, file, self._sources[file], first, feeds)
