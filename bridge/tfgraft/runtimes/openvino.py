"""The child's side of `OpenVinoRunner`."""

from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
import openvino as ov

from tfgraft.errors import RequestError
from tfgraft.results import Port

Arrays = dict[str, npt.NDArray[Any]]
CORE = ov.Core()
_VIRTUAL_DEVICES = ("AUTO", "HETERO", "MULTI", "BATCH")


class Compiled:
    """A model that is ready to run, with arrays by port name."""

    def __init__(self, model: Any, device: str, threads: int | None = None) -> None:
        # By default, CPUs compute in bfloat16 where they can.
        config: dict[str, Any] = {"EXECUTION_MODE_HINT": "ACCURACY"}
        if device == "CPU":
            config = {"INFERENCE_PRECISION_HINT": "f32"} | (
                {"INFERENCE_NUM_THREADS": threads} if threads else {}
            )
        self._inputs, self._outputs = (list(map(port_name, ports)) for ports in (model.inputs, model.outputs))
        self.request = CORE.compile_model(model, device, config).create_infer_request()

    def by_index(self, feeds: Arrays) -> dict[int, npt.NDArray[Any]]:
        return {index: for_openvino(feeds[name]) for index, name in enumerate(self._inputs)}

    def values(self, feeds: Arrays) -> list[npt.NDArray[Any]]:
        self.request.infer(self.by_index(feeds), share_outputs=True)
        return [
            tensor.str_data.astype(object) if tensor.element_type == ov.Type.string else tensor.data.copy()
            for tensor in self.request.output_tensors
        ]

    def __call__(self, feeds: Arrays) -> Arrays:
        return dict(zip(self._outputs, self.values(feeds), strict=True))


def for_openvino(value: npt.NDArray[Any]) -> npt.NDArray[Any]:
    if value.dtype != object:
        return value
    texts = [item.decode() if isinstance(item, bytes) else item for item in value.flat]
    return np.array(texts, str).reshape(value.shape)


def port_name(port: Any) -> str:
    return str(port.any_name if port.names else port.node.friendly_name)


def describe(port: Any) -> Port:
    shape, kind = port.partial_shape, port.element_type
    dims = None if shape.rank.is_dynamic else tuple(d.get_length() if d.is_static else None for d in shape)
    return Port(port_name(port), "string" if kind == ov.Type.string else kind.to_dtype().name, dims)


def check_device(device: str) -> None:
    kind, _, members = device.partition(":")
    if device == "CPU":
        return  # listing the devices loads every plugin, and this one is always there
    known = CORE.available_devices
    for name in filter(None, members.split(",")) if kind in _VIRTUAL_DEVICES else [device]:
        if not any(name in (other, other.partition(".")[0]) for other in known):
            raise RequestError(f"OpenVINO has no device {name!r} here. Pass --device {' or '.join(known)}.")


class Runner:
    def __init__(self, xml_path: Path) -> None:
        self._model = CORE.read_model(xml_path)
        self._traced: Compiled | None = None
        self._traced_nodes: list[tuple[str, str]] = []

    def prepare(self, device: str) -> None:
        self._device, self._compiled = device, Compiled(self._model, device)

    def describe(self) -> tuple[list[Port], list[Port], dict[str, str]]:
        model = self._model
        stored = model.get_rt_info(["framework"]).value if model.has_rt_info(["framework"]) else {}
        metadata = {key: value for key, value in stored.items() if isinstance(value, str)}
        return list(map(describe, model.inputs)), list(map(describe, model.outputs)), metadata

    def run(self, feeds: Arrays) -> Arrays:
        return self._compiled(feeds)

    def prepare_trace(self) -> None:
        if self._traced is not None:
            return
        model = self._model.clone()
        varying = {node.get_instance_id() for node in model.get_parameters()}
        outputs = []
        for node in model.get_ordered_ops():
            sources = (value.get_node().get_instance_id() for value in node.input_values())
            if node.get_type_name() != "Result" and not varying.isdisjoint(sources):
                varying.add(node.get_instance_id())
                outputs += node.outputs()
        self._traced_nodes = [(o.node.friendly_name, o.node.get_type_name()) for o in outputs]
        self._traced = Compiled(ov.Model(outputs, model.get_parameters()), self._device)

    def trace(self, feeds: Arrays) -> list[tuple[str, str, npt.NDArray[Any]]]:
        assert self._traced is not None
        values = self._traced.values(feeds)
        return [(*node, value) for node, value in zip(self._traced_nodes, values, strict=True)]
