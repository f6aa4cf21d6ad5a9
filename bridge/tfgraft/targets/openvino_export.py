"""The child's side of the export to OpenVINO."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx_graphsurgeon as gs
import openvino as ov

from tfgraft.errors import UnsupportedError, some
from tfgraft.files.onnx_file import load_onnx, save_onnx
from tfgraft.targets.refusals import no_form
from tfgraft_passes.graphs import walk
from tfgraft_passes.protos import constants_of
from tfgraft_passes.sessions import EXTENSIONS_DOMAIN
from tfgraft_passes.targets.obstacles import Obstacle
from tfgraft_passes.targets.openvino.adapt import adapt_for_openvino
from tfgraft_passes.tensors import Dim, dtype_of

Bounds = dict[str, tuple[int, int]]
_PASS_STRINGS = ("Identity", "Reshape", "Shape", "Squeeze", "Unsqueeze")


def export(onnx_path: Path, xml_path: Path, bounds: Bounds) -> None:
    graph, metadata = load_onnx(onnx_path, is_mapped=True)
    if needed := [f"{x.op} at {x.name}" for x in walk(graph) if x.domain == EXTENSIONS_DOMAIN]:
        raise UnsupportedError(
            f"OpenVINO lacks the ops of onnxruntime-extensions: {some(needed)}. Drop --openvino; or drop "
            "--extensions, to be shown where to cut the model."
        )
    if texts := [Obstacle.at(x, "OpenVINO has no string ops") for x in walk(graph) if _reads_text(x)]:
        raise no_form(texts, "OpenVINO", "--openvino")
    with tempfile.TemporaryDirectory(dir=xml_path.parent) as folder:
        if adapt_for_openvino(graph):
            onnx_path = save_onnx(graph, Path(folder) / "adapted.onnx", metadata)[0]
        # OpenVINO's converter widens float16 weights. Its plain reader leaves that until the model is compiled.
        read = (
            ov.Core().read_model
            if any(dtype_of(x) == "f2" for x in constants_of(graph))
            else ov.convert_model
        )
        for tensor in constants_of(graph):
            tensor.values = tensor.values.flat[:0]  # OpenVINO reads its own copy
        model = _with_interface(read(onnx_path), graph)
        _break_ties_by_index(model)
        if bounds:
            shaped = [tensor for tensor in graph.inputs if tensor.shape]
            model.reshape({t.name: ov.PartialShape([_dim(d, bounds) for d in t.shape]) for t in shaped})
        for key, value in metadata.items():
            model.set_rt_info(value, ["framework", key])
        # By default, a MatMul with int8 weights would round its float input to 8 bits.
        model.set_rt_info("0", ["runtime_options", "DYNAMIC_QUANTIZATION_GROUP_SIZE"])
        ov.save_model(model, xml_path, compress_to_fp16=False)


def _reads_text(node: gs.Node) -> bool:
    is_text = any(dtype_of(x) == np.object_ for x in node.inputs)
    return node.op == "LabelEncoder" or (is_text and node.op not in _PASS_STRINGS)


def _dim(dim: Dim, bounds: Bounds) -> Any:
    if isinstance(dim, str) and dim in bounds:
        return ov.Dimension(*bounds[dim])
    return ov.Dimension(dim if isinstance(dim, int) else -1)


def _break_ties_by_index(model: Any) -> None:
    """ONNX's TopK puts the earlier of two equal elements first; OpenVINO's does so only if asked."""
    for node in model.get_ops():
        kind = node.get_type_name()
        if kind == "TopK" and node.get_attributes()["sort"] != "none":
            node.set_attribute("stable", True)
        elif kind == "If":
            _break_ties_by_index(node.get_then_body())
            _break_ties_by_index(node.get_else_body())
        elif kind == "Loop":
            _break_ties_by_index(node.get_function())


def _with_interface(model: Any, graph: gs.Graph) -> Any:
    """OpenVINO drops unused inputs, and gives a port the name of every tensor merged into it."""
    parameters = []
    for tensor in graph.inputs:
        parameter = next((port.node for port in model.inputs if tensor.name in port.names), None)
        if parameter is None:
            dtype = dtype_of(tensor)
            kind = ov.Type.string if dtype is None or dtype.kind == "O" else ov.Type(dtype)
            parameter = ov.op.Parameter(kind, ov.PartialShape([_dim(dim, {}) for dim in tensor.shape]))
        parameters.append(parameter)
    claimed = {parameter.get_instance_id() for parameter in parameters}
    results = []
    for tensor, result in zip(graph.outputs, model.get_results(), strict=True):
        value = result.input_value(0)
        # Two ports cannot share a tensor and still have a name each.
        if value.node.get_instance_id() in claimed:
            value = ov.opset13.convert(value, value.element_type).output(0)
        claimed.add(value.node.get_instance_id())
        results.append((tensor.name, value))
    ports = [(t.name, p.output(0)) for t, p in zip(graph.inputs, parameters, strict=True)]
    for name, value in ports + results:
        value.tensor.set_names({name})
    return ov.Model([value for _, value in results], parameters, model.friendly_name)
