"""Runs a file in OpenCV. OpenCV cannot describe a file, so onnxruntime names its ports and tensors."""

import re
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
import onnx_graphsurgeon as gs

from tfgraft.errors import UnsupportedError
from tfgraft.files.onnx_file import load_onnx, save_onnx
from tfgraft.runtimes.arrays import Array, Values, numpy_dtype
from tfgraft.runtimes.child import Child, Remote
from tfgraft.runtimes.onnxruntime import OnnxRunner, RunnerError
from tfgraft.runtimes.outline import Outline
from tfgraft.runtimes.runner import Traced, Wanted
from tfgraft_passes.graphs import tidy, walk
from tfgraft_passes.targets.opencv.sizes import data_tensors

_RUNTIME = "tfgraft.runtimes.opencv"


class Process:
    """OpenCV's child process, which starts again after a crash."""

    def __init__(self, stack: ExitStack, starts_now: bool = False) -> None:
        self._stack = stack
        self._child = self._start() if starts_now else None

    def _start(self) -> Child:
        return self._stack.enter_context(closing(Child("OpenCV", _RUNTIME)))

    @property
    def child(self) -> Child:
        if self._child is None or not self._child.is_alive:
            self._child = self._start()
        return self._child

    @property
    def runtime(self) -> str:
        return str(self.child.call(f"{_RUNTIME}:runtime", doing="starting"))


class Parts:
    """Runs a file as far as some of its tensors."""

    def __init__(self, process: Process, file: Path, seconds: float | None) -> None:
        self._process, self._seconds = process, seconds
        self.graph, _ = load_onnx(file, opset=1)
        self.nodes, self._inputs = list(self.graph.nodes), list(self.graph.inputs)
        self.data = data_tensors(self.graph)

    def run(self, like: Values, *samples: Mapping[str, Array]) -> Values:
        """`like` holds onnxruntime's values of the tensors that are wanted, on the last sample."""
        graph, made = self.graph, {tensor.name: tensor for node in self.nodes for tensor in node.outputs}
        # OpenCV would fuse away a tensor that is only an output, but not one that a node reads.
        copies = [gs.Variable(f"{name}__seen", value.dtype, made[name].shape) for name, value in like.items()]
        readers = [
            gs.Node("Identity", inputs=[made[x]], outputs=[y]) for x, y in zip(like, copies, strict=True)
        ]
        graph.nodes, graph.inputs, graph.outputs = self.nodes + readers, self._inputs, copies
        tidy(graph)
        read = {tensor.name for node in walk(graph) for tensor in node.inputs}
        graph.inputs = [tensor for tensor in self._inputs if tensor.name in read]
        with tempfile.TemporaryDirectory(prefix="tfgraft-") as folder:
            part = save_onnx(graph, Path(folder, "part.onnx"), {})[0]
            call = (
                f"{_RUNTIME}:run_in_turn",
                part,
                [x.name for x in copies],
                [{x.name: feeds[x.name] for x in graph.inputs} for feeds in samples],
            )
            values = self._process.child.call(*call, doing="running it", seconds=self._seconds)
        return {
            name: _as_declared(x, like[name].shape, like[name].dtype)
            for name, x in zip(like, values, strict=True)
        }


def _as_declared(value: Array, shape: Sequence[object], dtype: np.dtype[np.generic]) -> Array:
    """OpenCV 4 gives every tensor at least two axes, and gives integers and flags as floats."""
    if len(shape) < 2 and (value.size == 1 or (len(shape) == 1 and value.size in value.shape)):
        value = value.reshape([-1] * len(shape))
    with np.errstate(invalid="ignore"):
        typed = value.astype(dtype)
    return typed if dtype.kind == "f" or np.array_equal(typed, value) else value


def plain_words(error: Exception) -> str:
    """OpenCV's message, without the places in its source."""
    text = re.sub(r"OpenCV\([\d.]+[^)]*\) \S+:\d+: error: \(-?\d+:[^)]*\) ", "", str(error))
    text = re.sub(r" ?in function '[^']*'|(?<= )> ?|\[\w+@ai.onnx\]:\S+ ", "", text)
    return text.replace("; nothing was written", "").strip()[:300].rstrip(".")


class OpenCvRunner:
    """The file is read on the first run, so that the judge has a sample to show a failure with."""

    def __init__(self, process: Process, file: Path, seconds: float | None) -> None:
        self._process, self._file, self._seconds = process, file, seconds
        self._twin = OnnxRunner(file, seconds)
        self.inputs, self.outputs, self.runtime = self._twin.inputs, self._twin.outputs, process.runtime
        self._model: Remote | None = None

    def run(self, feeds: Mapping[str, Array]) -> Values:
        try:
            if self._model is None or not self._model.child.is_alive:
                model = f"{_RUNTIME}:OpenCvModel", self._file, [port.name for port in self.outputs]
                self._model = self._process.child.create(*model, doing="reading the file")
            values = self._model.call("run", dict(feeds), doing="running the file", seconds=self._seconds)
        except UnsupportedError as error:
            raise RunnerError(plain_words(error)) from None
        return {
            port.name: _as_declared(value, port.shape or (), numpy_dtype(port.dtype))
            for port, value in zip(self.outputs, values, strict=True)
        }

    def close(self) -> None:
        if self._model:
            self._model.release()

    def outline(self) -> Outline:
        return self._twin.outline()

    def trace(self, feeds: Mapping[str, Array], wanted: Wanted = "all") -> list[Traced]:
        """Sizes are as onnxruntime computes them, since OpenCV settles those as it reads the file."""
        rows, parts = self._twin.trace(feeds, wanted), Parts(self._process, self._file, self._seconds)
        needed = {row.tensor: row.value for row in rows if row.tensor in parts.data and row.op != "input"}
        values = parts.run(needed, feeds) if needed else {}
        return [row._replace(value=values.get(row.tensor, row.value)) for row in rows]
