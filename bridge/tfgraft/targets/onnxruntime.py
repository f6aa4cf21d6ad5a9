"""The ONNX file itself, in onnxruntime."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from tfgraft.files.ownership import is_our_onnx
from tfgraft.request.recipe import Recipe
from tfgraft.runtimes.child import Child, Remote
from tfgraft.targets.target import Contents, Target

if TYPE_CHECKING:
    from tfgraft.runtimes.runner import Runner


class OnnxRuntime(Target):
    title, suffix = "onnxruntime", ".onnx"
    is_ours = staticmethod(is_our_onnx)

    @staticmethod
    def is_wanted(recipe: Recipe) -> bool:
        return True

    @staticmethod
    def file_beside(onnx: Path) -> Path:
        return onnx

    @staticmethod
    def weights_of(file: Path) -> Path:
        return file.with_name(f"{file.name}.data")

    def export(self, onnx: Path) -> Path:
        return onnx

    def contents(self, file: Path) -> Contents:
        from tfgraft.files.onnx_file import load_onnx
        from tfgraft_passes.graphs import has_loops, walk
        from tfgraft_passes.tensors import dtype_of

        graph, metadata = load_onnx(file, opset=1)
        is_half = any(dtype_of(tensor) == "f2" for node in walk(graph) for tensor in node.inputs)
        is_reduced = is_half or any(node.op == "DequantizeLinear" for node in walk(graph))
        return Contents(metadata, has_loops(graph), is_reduced)

    def open(self, file: Path, has_loops: bool) -> Runner:
        from tfgraft.runtimes.onnxruntime import OnnxRunner

        return self.stack.enter_context(
            closing(OnnxRunner(file, self.recipe.time_limit if has_loops else None))
        )

    def _in_child(self, class_name: str, *args: object) -> Remote:
        child = self.stack.enter_context(closing(Child(self.title)))
        return child.create(class_name, *args, doing="reading the model")

    def reducer(self, file: Path, scratch: Path, layer_of_tensor: Mapping[str, str]) -> Remote:
        return self._in_child("tfgraft.precision.reduce_onnx:OnnxReducer", file, scratch, self.recipe)

    def timer(self, file: Path, threads: int) -> Remote:
        runner = "tfgraft.runtimes.onnxruntime:OnnxRunner"
        return self._in_child("tfgraft.runtimes.runner:Timer", runner, file, None, threads)
