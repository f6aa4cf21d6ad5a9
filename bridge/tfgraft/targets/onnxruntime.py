"""The ONNX file itself, in onnxruntime."""

from __future__ import annotations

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
