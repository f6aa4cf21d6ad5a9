"""Write and run OpenVINO models. OpenVINO itself is only ever imported in a child process."""

import importlib.util
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from types import MappingProxyType
from typing import Any, Self

import numpy.typing as npt

from tfgraft.errors import ModelError, RequestError, UnsupportedError
from tfgraft.results import Port
from tfgraft.runtimes.child import Child

Feeds = Mapping[str, npt.NDArray[Any]]


def require_packages(*packages: str) -> None:
    for package in packages:
        if importlib.util.find_spec(package) is None:
            raise RequestError(f"This needs the package {package}. Run: pip install 'tfgraft[openvino]'")


def start_openvino(worker: str, *packages: str) -> Child:
    """A child that serves the module `worker` of this package."""
    require_packages("openvino", *packages)
    return Child(worker, "OpenVINO")


def require_openvino(device: str = "CPU") -> None:
    """Fail early if OpenVINO or the device is missing."""
    with closing(start_openvino("tfgraft.runtimes.openvino")) as child:
        child.call("check_device", device, doing="listing its devices")


def export_openvino(
    onnx_path: Path, xml_path: Path, *, bounds: Mapping[str, tuple[int, int]] = MappingProxyType({})
) -> list[Path]:
    """Write fp32 IR with the ONNX file's port names and metadata. `bounds` go by dimension name."""
    with closing(start_openvino("tfgraft.targets.openvino_export")) as child:
        child.call("export", onnx_path, xml_path, dict(bounds), doing="converting the model")
    return [xml_path, xml_path.with_suffix(".bin")]


class OpenVinoRunner:
    """A saved IR, compiled for `device` to compute in float32. A run may take `time_limit` seconds."""

    def __init__(
        self,
        xml_path: Path,
        device: str = "CPU",
        *,
        time_limit: float | None = None,
    ) -> None:
        self._time_limit = time_limit
        self._child = start_openvino("tfgraft.runtimes.openvino")
        try:
            self._child.call("check_device", device, doing="listing its devices")
            try:
                self._child.create("Runner", xml_path, doing=f"reading {xml_path.name}")
            except UnsupportedError as error:
                raise ModelError(f"{error} Check that the .xml and its .bin are whole.") from None
            self._child.call("prepare", device, doing=f"compiling the model for {device}")
            described = self._child.call("describe", doing=f"reading {xml_path.name}")
        except BaseException:
            self.close()
            raise
        self.inputs: list[Port] = described[0]
        self.outputs: list[Port] = described[1]
        self.metadata: dict[str, str] = described[2]

    def run(self, feeds: Feeds) -> dict[str, npt.NDArray[Any]]:
        return dict(self._run("run", feeds))

    def trace(self, feeds: Feeds) -> list[tuple[str, str, npt.NDArray[Any]]]:
        """(node, op type, value) for each top-level tensor that depends on an input, in order."""
        self._child.call("prepare_trace", doing="compiling the model with every tensor as an output")
        return list(self._run("trace", feeds))

    def _run(self, function: str, feeds: Feeds) -> Any:
        return self._child.call(function, dict(feeds), doing="running the model", seconds=self._time_limit)

    def close(self) -> None:
        self._child.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()
