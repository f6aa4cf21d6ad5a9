"""An ONNX file within what TensorRT's parser documents. TensorRT needs a GPU, so onnxruntime runs the file."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from tfgraft.errors import ParityError
from tfgraft.targets.onnxruntime import OnnxRuntime
from tfgraft.targets.refusals import by_node
from tfgraft_passes.targets.tensorrt import NEWEST_OPSET, RELEASE

if TYPE_CHECKING:
    import onnx_graphsurgeon as gs

    from tfgraft_passes.targets.obstacles import Obstacle


class TensorRt(OnnxRuntime):
    name, title, newest_opset = "tensorrt", "TensorRT", NEWEST_OPSET
    needs_symmetric_int8, computes_in = True, ("fp16", "int8")
    stand_in = OnnxRuntime.title
    caveats = (f"TensorRT itself was not run; the file holds only what the parser of {RELEASE} documents",)

    def adapt(self, graph: gs.Graph) -> list[Obstacle]:
        from tfgraft_passes.targets.tensorrt.adapt import adapt_for_tensorrt

        return adapt_for_tensorrt(graph)

    def require_readable(self, file: Path) -> None:
        from tfgraft.files.onnx_file import load_onnx
        from tfgraft_passes.shapes.infer import Inference
        from tfgraft_passes.targets.tensorrt.documented import undocumented

        graph, _ = load_onnx(file, opset=1)
        Inference(graph).finish()
        if obstacles := undocumented(graph):
            raise ParityError(
                f"{file.name} holds what the parser of {RELEASE} does not document:",
                *by_node(obstacles),
                "Convert the model with --target tensorrt, which rewrites what it can.",
            )
