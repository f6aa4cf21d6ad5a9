"""onnxruntime, running a file as a user's program would."""

import threading
from collections.abc import Callable, Iterator, Mapping
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser
import onnxruntime

from tfgraft.errors import LimitError, ParityError, RequestError, gist
from tfgraft.files.onnx_view import read_view
from tfgraft.results import Port
from tfgraft.runtimes.arrays import Array, Values, as_text
from tfgraft.runtimes.outline import Outline, onnx_outline
from tfgraft.runtimes.runner import TRACERS, Traced, Wanted
from tfgraft_passes.sessions import open_session

_DTYPES = {"float": "float32", "double": "float64"}
_MAKE_INTEGERS = ("QuantizeLinear", "Cast", "Gather", "GatherND", "Loop", "If")


class RunnerError(ParityError):
    """The runtime cannot load or run the converted file."""


class OnnxRunner:
    """`seconds` limits each run. An `edited` copy of the file runs in its place, with the file's external data."""

    runtime = f"onnxruntime {onnxruntime.__version__}"

    def __init__(
        self,
        path: Path,
        seconds: float | None = None,
        threads: int = 0,
        edited: onnx.ModelProto | None = None,
    ) -> None:
        self._path, self._seconds, self._edited = path, seconds, edited
        self._settings: dict[str, str] = {}
        self._tracer = lru_cache(TRACERS)(self._open_tracer)
        self._cut: OnnxRunner | None = None
        self._session = self._open(edited, threads=threads)
        self.inputs = list(map(_port, self._session.get_inputs()))
        self.outputs = list(map(_port, self._session.get_outputs()))

    def close(self) -> None:
        """A session maps the file's external data until it is dropped."""
        self._session = None
        self._tracer.cache_clear()
        self._close_cut()

    def _close_cut(self) -> None:
        if self._cut:
            self._cut.close()

    def _open(self, model: onnx.ModelProto | None, **options: Any) -> Any:
        options |= self._settings
        try:
            if model is None:
                return open_session(self._path, **options)
            options["model_external_initializers_file_folder_path"] = str(self._path.parent)
            return open_session(model.SerializeToString(), **options)
        except ModuleNotFoundError as error:
            raise RequestError(
                "Running the file needs onnxruntime-extensions. Run: pip install onnxruntime-extensions"
            ) from error
        except Exception as error:  # onnxruntime's errors share no base class
            raise RunnerError(f"onnxruntime cannot load the file: {gist(error)}") from error

    def sum_integers_exactly(self) -> bool:
        """Turn on the slower 8-bit kernels, if the usual ones saturate on this CPU. Returns whether they do."""
        if saturates := _saturates():
            self._settings = {"x64quantprecision": "1"}
            self._session = self._open(self._edited)
        return saturates

    def _run(self, session: Any, feeds: Mapping[str, Array]) -> dict[str, Any]:
        options = onnxruntime.RunOptions()
        options.log_severity_level = session.get_session_options().log_severity_level
        alarm = threading.Timer(self._seconds or 0, setattr, (options, "terminate", True))
        try:
            if self._seconds:
                alarm.start()
            values = session.run(None, {name: as_text(value) for name, value in feeds.items()}, options)
        except Exception as error:
            if options.terminate:
                raise LimitError(
                    f"A loop in {self._path.name} did not end within the limit of {self._seconds:g} s for one "
                    "run. If it is only slow, raise --time-limit."
                ) from None
            raise RunnerError(f"onnxruntime cannot run the file: {gist(error)}") from error
        finally:
            alarm.cancel()
        return {output.name: value for output, value in zip(session.get_outputs(), values, strict=True)}

    def run(self, feeds: Mapping[str, Array]) -> Values:
        return {name: np.asarray(value) for name, value in self._run(self._session, feeds).items()}

    def bind(self, feeds: Values) -> Callable[[], object]:
        """One run on `feeds`, with as little around it as the runtime allows."""
        return partial(self._session.run, None, {name: as_text(value) for name, value in feeds.items()})

    def _model(self) -> onnx.ModelProto:
        return self._edited or read_view(self._path)

    def cut_at(self, dtypes: Mapping[str, np.dtype[Any]]) -> "OnnxRunner":
        """The same file, with more inputs that stand for inner tensors. The cut before it is closed."""
        model = onnx.ModelProto.FromString(self._model().SerializeToString())
        for node in model.graph.node:
            node.output[:] = [f"{name}/unused" if name in dtypes else name for name in node.output]
        for tensor, dtype in dtypes.items():
            code = onnx.helper.np_dtype_to_tensor_dtype(dtype)
            model.graph.input.append(onnx.helper.make_tensor_value_info(tensor, code, None))
        self._close_cut()
        self._cut = OnnxRunner(self._path, self._seconds, edited=model)
        return self._cut

    def outline(self) -> Outline:
        return onnx_outline(self._model().graph, self._path.parent)

    def _open_tracer(self, wanted: Wanted) -> tuple[Any, list[Traced]]:
        """A session with the wanted tensors as outputs, and a row for each. All depend on an input."""
        model = self._model()
        origins = {info.name: info.doc_string for info in model.graph.value_info}
        data, rows = {port.name for port in self.inputs}, []
        for node in model.graph.node:
            if reads := tuple(name for name in tensors_read(node) if name in data):
                data.update(made := list(filter(None, node.output)))
                maker = node.op_type, np.zeros(0), reads
                rows += [Traced(x, node.name or x, *maker, origins.get(x, ""), node.doc_string) for x in made]
        declared = {output.name for output in model.graph.output}
        if wanted == "integers":
            rows = [x for x in rows if x.op in _MAKE_INTEGERS or x.tensor in declared]
        elif wanted != "all":
            rows = [x for x in rows if x.tensor in wanted]
        model.graph.output.extend(
            onnx.ValueInfoProto(name=x.tensor) for x in rows if x.tensor not in declared
        )
        return self._open(model, optimise=wanted != "all"), rows

    def trace(self, feeds: Mapping[str, Array], wanted: Wanted = "all") -> list[Traced]:
        session, rows = self._tracer(wanted)
        values = self._run(session, feeds)
        given = [Traced(name, name, "input", np.asarray(value)) for name, value in feeds.items()]
        arrays = [row._replace(value=values[row.tensor]) for row in rows]
        return given + [row for row in arrays if isinstance(row.value, np.ndarray)]


@cache
def _saturates() -> bool:
    """An x86 CPU without VNNI adds two products of 8-bit numbers in 16 bits."""
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 18]> sums (uint8[4,16] x, int8[16,16] w) => (int32[4,16] y) '
        "{y = MatMulInteger(x, w)}"
    )
    feeds = {"x": np.full((4, 16), 255, "u1"), "w": np.full((16, 16), 127, "i1")}
    return bool((open_session(model.SerializeToString()).run(None, feeds)[0] != 16 * 255 * 127).any())


def tensors_read(node: onnx.NodeProto) -> Iterator[str]:
    """By the node, or within its bodies."""
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from tensors_read(inner)


def _port(found: Any) -> Port:
    dtype = found.type.removeprefix("tensor(").removesuffix(")")
    return Port(found.name, _DTYPES.get(dtype, dtype), tuple(found.shape))
