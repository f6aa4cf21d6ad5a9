"""OpenVINO's `.xml` and `.bin` files. One child process exports and runs them."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack, closing
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfgraft.errors import ModelError, RequestError, UnsupportedError
from tfgraft.files.ownership import is_our_xml
from tfgraft.request.recipe import Recipe
from tfgraft.runtimes.child import Child, Remote
from tfgraft.targets.target import Contents, Target

if TYPE_CHECKING:
    from tfgraft.runtimes.arrays import Array, Values
    from tfgraft.runtimes.runner import Runner, Traced, Wanted

_RUNTIME = "tfgraft.runtimes.openvino"
_REDUCED = (b'element_type="f16"', b'element_type="i8"', b"FakeQuantize")


class OpenVino(Target):
    name, title, suffix = "openvino", "OpenVINO", ".xml"
    needs_plain_cells, computes_in = True, ("int8",)
    is_ours = staticmethod(is_our_xml)

    def __init__(self, recipe: Recipe, stack: ExitStack) -> None:
        super().__init__(recipe, stack)
        if find_spec("openvino") is None:
            raise RequestError("This needs OpenVINO. Run: pip install --upgrade openvino openvino-telemetry")
        preload = [_RUNTIME, *[f"{__name__}_export"] * recipe.wants_openvino]
        self._child = stack.enter_context(closing(Child(self.title, *preload)))
        if recipe.device != "CPU":
            self._child.call(f"{_RUNTIME}:check_device", recipe.device, doing="listing its devices")

    @classmethod
    def file_beside(cls, onnx: Path) -> Path:
        return onnx.with_suffix(".xml")

    @staticmethod
    def weights_of(file: Path) -> Path:
        return file.with_suffix(".bin")

    def export(self, onnx: Path) -> Path:
        xml = self.file_beside(onnx)
        self._child.call(f"{__name__}_export:export", onnx, xml, self.recipe.bounds, doing="converting")
        return xml

    def _read(self, file: Path) -> Remote:
        try:
            model = f"{_RUNTIME}:OpenVinoModel"
            return self._child.create(model, file, self.recipe.device, doing=f"reading {file.name}")
        except UnsupportedError as error:
            raise ModelError(f"{error} Check that the .xml and its .bin are whole.") from None

    def contents(self, file: Path) -> Contents:
        model, text = self._read(file), file.read_bytes()
        metadata = model.call("describe", doing=f"reading {file.name}")[2]
        model.release()
        return Contents(metadata, True, any(mark in text for mark in _REDUCED))

    def open(self, file: Path, has_loops: bool) -> _Runner:
        return _Runner(self._read(file), self.recipe.device, self.recipe.time_limit if has_loops else None)

    def close(self, runner: Runner) -> None:
        assert isinstance(runner, _Runner)
        runner.model.release()

    def timer(self, file: Path, threads: int) -> Remote:
        model = f"{_RUNTIME}:OpenVinoModel", file, self.recipe.device, threads
        return self._child.create("tfgraft.runtimes.runner:Timer", *model, doing="reading the model")


class _Runner:
    """`seconds` limits each run."""

    def __init__(self, model: Remote, device: str, seconds: float | None) -> None:
        self.model, self._seconds, self.runtime = model, seconds, f"OpenVINO on {device}"
        model.call("compile", doing=f"compiling the model for {device}")
        self.inputs, self.outputs, _ = model.call("describe", doing="reading the model")

    def _run(self, method: str, feeds: Mapping[str, Array], *args: Any) -> Any:
        return self.model.call(method, dict(feeds), *args, doing="running the model", seconds=self._seconds)

    def run(self, feeds: Mapping[str, Array]) -> Values:
        return dict(self._run("run", feeds))

    def outline(self) -> None:
        """Its constants are the ONNX file's, which `convert` reads."""

    def trace(self, feeds: Mapping[str, Array], wanted: Wanted = "all") -> list[Traced]:
        self.model.call("prepare_trace", wanted, doing="compiling the model with inner tensors as outputs")
        return list(self._run("trace", feeds, wanted))
