"""OpenVINO, which is only ever imported in a child process."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import openvino as ov

from tfgraft.errors import RequestError, quoted
from tfgraft.results import Port
from tfgraft.runtimes.arrays import Array, Values, as_text
from tfgraft.runtimes.runner import TRACERS, Traced, Wanted

CORE = ov.Core()
_VIRTUAL_DEVICES = ("AUTO", "HETERO", "MULTI", "BATCH")


def check_device(device: str) -> None:
    if device == "CPU":
        return  # listing the devices loads every plugin, and this one is always there
    known, (kind, _, members) = CORE.available_devices, device.partition(":")
    for name in filter(None, members.split(",")) if kind in _VIRTUAL_DEVICES else [device]:
        if not any(name in (other, other.partition(".")[0]) for other in known):
            flags = " or ".join(quoted("--device", other) for other in known)
            raise RequestError(f"OpenVINO has no device {name!r} here. Pass {flags}.")


def for_openvino(value: Array) -> Array:
    return as_text(value).astype(str) if value.dtype == object else value


def _port(port: Any) -> Port:
    shape, kind = port.partial_shape, port.element_type
    dims = None if shape.rank.is_dynamic else tuple(d.get_length() if d.is_static else None for d in shape)
    name = port.any_name if port.names else port.node.friendly_name
    return Port(name, "string" if kind == ov.Type.string else kind.to_dtype().name, dims)


def _is_rounded(output: Any) -> bool:
    return bool(output.node.get_type_name() == "FakeQuantize" or output.element_type.is_integral())


class OpenVinoModel:
    """A file or a model, which computes in float32 on `device`. It is compiled on its first run."""

    runtime = f"OpenVINO {ov.__version__.partition('-')[0]}"

    def __init__(self, model: Any, device: str = "CPU", threads: int = 0) -> None:
        check_device(device)
        self._model = CORE.read_model(model) if isinstance(model, Path) else model
        self._device, self._threads = device, threads
        self.inputs = list(map(_port, self._model.inputs))
        self._request: Any = None
        self._tracers: dict[Wanted, tuple[OpenVinoModel, list[tuple[str, str, str]]]] = {}

    def describe(self) -> tuple[list[Port], list[Port], dict[str, str]]:
        """The inputs, the outputs and the metadata."""
        key = ["framework"]
        stored = self._model.get_rt_info(key).value if self._model.has_rt_info(key) else {}
        metadata = {key: value for key, value in stored.items() if isinstance(value, str)}
        return self.inputs, list(map(_port, self._model.outputs)), metadata

    def compile(self) -> None:
        if self._request is None:
            # By default, CPUs compute in bfloat16 where they can.
            on_cpu = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": self._threads}
            config = on_cpu if self._device == "CPU" else {"EXECUTION_MODE_HINT": "ACCURACY"}
            self._request = CORE.compile_model(self._model, self._device, config).create_infer_request()

    def bind(self, feeds: Values) -> Callable[[], object]:
        self.compile()
        by_index = {index: for_openvino(feeds[port.name]) for index, port in enumerate(self.inputs)}
        return partial(self._request.infer, by_index, share_outputs=True)

    def _values(self, feeds: Values) -> list[Array]:
        self.bind(feeds)()
        return [
            tensor.str_data.astype(object) if tensor.element_type == ov.Type.string else tensor.data.copy()
            for tensor in self._request.output_tensors
        ]

    def run(self, feeds: Values) -> Values:
        return {_port(port).name: x for port, x in zip(self._model.outputs, self._values(feeds), strict=True)}

    def prepare_trace(self, wanted: Wanted) -> None:
        if wanted not in self._tracers:
            model = self._model.clone()
            varying, outputs = {node.get_instance_id() for node in model.get_parameters()}, []
            for node in model.get_ordered_ops():
                sources = (value.get_node().get_instance_id() for value in node.input_values())
                if node.get_type_name() != "Result" and not varying.isdisjoint(sources):
                    varying.add(node.get_instance_id())
                    outputs += node.outputs()
            ports = {_port(port).name for port in model.outputs}

            def name_of(output: Any) -> str:
                return str(min(ports & output.names, default=output.node.friendly_name))

            if wanted == "integers":
                outputs = [x for x in outputs if ports & x.names or _is_rounded(x)]
            elif wanted != "all":
                outputs = [x for x in outputs if name_of(x) in wanted]
            rows = [(name_of(x), x.node.friendly_name, x.node.get_type_name()) for x in outputs]
            tracer = OpenVinoModel(ov.Model(outputs, model.get_parameters()), self._device)
            tracer.compile()
            if len(self._tracers) == TRACERS:
                del self._tracers[next(iter(self._tracers))]
            self._tracers[wanted] = tracer, rows

    def trace(self, feeds: Values, wanted: Wanted) -> list[Traced]:
        tracer, rows = self._tracers[wanted]
        return [Traced(*row, x) for row, x in zip(rows, tracer._values(feeds), strict=True)]
