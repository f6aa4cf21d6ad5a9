"""onnxruntime, running a file as a user's program would."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

from tfgraft.errors import LimitError, ParityError, gist
from tfgraft.results import Port
from tfgraft.runtimes.arrays import Array, Values, as_text
from tfgraft.runtimes.runner import Traced

_DTYPES = {"float": "float32", "double": "float64"}


class RunnerError(ParityError):
    """The runtime cannot load or run the converted file."""


@contextmanager
def _runtime_errors(doing: str) -> Iterator[None]:
    try:
        yield
    except LimitError:
        raise
    except Exception as error:  # onnxruntime's errors share no base class
        raise RunnerError(f"onnxruntime cannot {doing}: {gist(error)}") from error


class OnnxRunner:
    runtime = f"onnxruntime {onnxruntime.__version__}"

    def __init__(self, path: Path, seconds: float | None = None) -> None:
        """`seconds` limits each run, and is for files with loops."""
        self.path, self._seconds = path, seconds
        self._session = self._open(str(path), onnxruntime.SessionOptions())
        self.inputs = [runtime_port(found) for found in self._session.get_inputs()]
        self.outputs = [runtime_port(found) for found in self._session.get_outputs()]

    def _open(self, model: str | bytes, options: Any) -> Any:
        options.log_severity_level = 4
        # Spinning threads would take the cores from TensorFlow between our runs.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        with _runtime_errors("load the file"):
            return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])

    def _run(self, session: Any, feeds: Mapping[str, Array]) -> dict[str, Any]:
        options = onnxruntime.RunOptions()
        options.log_severity_level = 4
        alarm = threading.Timer(self._seconds or 0, setattr, (options, "terminate", True))
        names = [output.name for output in session.get_outputs()]
        with _runtime_errors("run the file"):
            try:
                if self._seconds:
                    alarm.start()
                return dict(
                    zip(
                        names,
                        session.run(names, {k: as_text(v) for k, v in feeds.items()}, options),
                        strict=True,
                    )
                )
            except Exception:
                if options.terminate:
                    raise LimitError(
                        f"A loop in {self.path.name} did not end within the limit of {self._seconds:g} s for one "
                        "run. If it is only slow, raise --time-limit."
                    ) from None
                raise
            finally:
                alarm.cancel()

    def run(self, feeds: Mapping[str, Array]) -> Values:
        return {name: np.asarray(value) for name, value in self._run(self._session, feeds).items()}

    @cached_property
    def _tracer(self) -> tuple[Any, list[tuple[str, str, str, tuple[str, ...]]]]:
        """A session with every tensor that depends on an input as an output."""
        model = onnx.load_model(self.path, format="protobuf", load_external_data=False)
        data, made = {port.name for port in self.inputs}, []
        for node in model.graph.node:
            reads = tuple(name for name in _reads(node) if name in data)
            if reads:
                data.update(filter(None, node.output))
                made += [(name, node.name or name, node.op_type, reads) for name in node.output if name]
        declared = {output.name for output in model.graph.output}
        model.graph.output.extend(onnx.ValueInfoProto(name=row[0]) for row in made if row[0] not in declared)
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.add_session_config_entry(
            "session.model_external_initializers_file_folder_path", str(self.path.parent)
        )
        return self._open(model.SerializeToString(), options), made

    def trace(self, feeds: Mapping[str, Array]) -> list[Traced]:
        session, made = self._tracer
        values = self._run(session, feeds)
        given = [Traced(name, name, "input", np.asarray(value)) for name, value in feeds.items()]
        return given + [
            Traced(name, node, op, values[name], reads)
            for name, node, op, reads in made
            if isinstance(values[name], np.ndarray)
        ]


def _reads(node: onnx.NodeProto) -> Iterator[str]:
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _reads(inner)


def runtime_port(found: Any) -> Port:
    dtype = found.type.removeprefix("tensor(").removesuffix(")")
    return Port(found.name, _DTYPES.get(dtype, dtype), tuple(found.shape))
