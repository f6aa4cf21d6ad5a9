"""An ONNX file, in onnxruntime. The other runtimes that read ONNX build on this."""

from __future__ import annotations

import tempfile
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from tfgraft.errors import RequestError
from tfgraft.files.ownership import is_our_onnx
from tfgraft.files.record import with_target
from tfgraft.request.limits import NEWEST_OPSET, OLDEST_OPSET
from tfgraft.request.recipe import Recipe
from tfgraft.runtimes.child import Child, Remote
from tfgraft.targets.refusals import opset_refusal, refusal
from tfgraft.targets.target import Contents, Target

if TYPE_CHECKING:
    import onnx_graphsurgeon as gs

    from tfgraft.runtimes.runner import Runner
    from tfgraft_passes.targets.obstacles import Obstacle


class OnnxRuntime(Target):
    name, title, suffix = "onnxruntime", "onnxruntime", ".onnx"
    newest_opset: ClassVar[int] = NEWEST_OPSET
    is_ours = staticmethod(is_our_onnx)

    @classmethod
    def file_beside(cls, onnx: Path) -> Path:
        return onnx if cls is OnnxRuntime else onnx.with_name(f"{onnx.stem}.{cls.name}.onnx")

    @staticmethod
    def weights_of(file: Path) -> Path:
        return file.with_name(f"{file.name}.data")

    def __init__(self, recipe: Recipe, stack: ExitStack) -> None:
        super().__init__(recipe, stack)
        self._opset = recipe.opset if "opset" in recipe.model_fields_set else self.newest_opset
        if self._opset > self.newest_opset:
            raise RequestError(
                f"{self.title} reads opsets up to {self.newest_opset}. Drop --opset, or lower it."
            )

    def adapt(self, graph: gs.Graph) -> list[Obstacle]:
        """Rewrite what the runtime lacks or gets wrong, and return what still stands in its way."""
        return []

    def export(self, onnx: Path) -> Path:
        from tfgraft.files.onnx_file import load_onnx, opset_of, save_onnx
        from tfgraft_passes.targets.opset.lower import lower_opset

        is_plain = type(self) is OnnxRuntime
        if is_plain and ("opset" not in self.recipe.model_fields_set or opset_of(onnx) <= self._opset):
            return onnx
        graph, metadata = load_onnx(onnx)
        if obstacles := lower_opset(graph, max(self._opset, OLDEST_OPSET)):
            if too_new := [x for x in obstacles if x.opset > self.newest_opset]:
                reason = f"it is newer than opset {self.newest_opset}; convert the TensorFlow model, if you have it"
                raise refusal([replace(x, reason=reason) for x in too_new], self)
            raise opset_refusal(obstacles, self._opset)
        if obstacles := self.adapt(graph):
            raise refusal(obstacles, self)
        if obstacles := lower_opset(graph, self._opset):
            raise opset_refusal(obstacles, self._opset)
        file = Path(tempfile.mkdtemp(dir=onnx.parent), self.file_for(self.recipe, onnx).name)
        return save_onnx(graph, file, metadata if is_plain else with_target(metadata, self.name))[0]

    def contents(self, file: Path) -> Contents:
        from tfgraft.files.onnx_file import load_onnx
        from tfgraft_passes.graphs import has_loops, walk
        from tfgraft_passes.tensors import dtype_of

        graph, metadata = load_onnx(file, opset=1)
        is_reduced = any(dtype_of(x) in ("f2", "i1") for node in walk(graph) for x in node.inputs)
        is_reduced |= any(node.op == "DequantizeLinear" for node in walk(graph))
        return Contents(metadata, has_loops(graph), is_reduced)

    def open(self, file: Path, has_loops: bool) -> Runner:
        from tfgraft.runtimes.onnxruntime import OnnxRunner

        return self.stack.enter_context(
            closing(OnnxRunner(file, self.recipe.time_limit if has_loops else None))
        )

    def timer(self, file: Path, threads: int) -> Remote:
        child = self.stack.enter_context(closing(Child(self.title)))
        model = "tfgraft.runtimes.onnxruntime:OnnxRunner", file, None, threads
        return child.create("tfgraft.runtimes.runner:Timer", *model, doing="reading the model")
