"""Build fp16 and int8 versions of an ONNX file, with chosen layers left in float."""

from collections.abc import Set
from functools import cached_property
from pathlib import Path
from typing import Any

import onnx_graphsurgeon as gs
from onnxruntime import quantization

from tfgraft.errors import UnsupportedError
from tfgraft.files.onnx_file import data_path, load_onnx, save_onnx
from tfgraft.precision.reducer import Reducer
from tfgraft.request.recipe import Recipe
from tfgraft.runtimes.arrays import Values, as_text
from tfgraft_passes.graphs import walk
from tfgraft_passes.op_kinds import WEIGHTED
from tfgraft_passes.sessions import EXTENSIONS_DOMAIN, open_session
from tfgraft_passes.shapes.infer import Inference
from tfgraft_passes.targets.precision.half import compute_in_half, peak_of
from tfgraft_passes.targets.precision.weights import store_weights, weights_of
from tfgraft_passes.tensors import is_float32, is_sequence

# Between two int8 convolutions, these run in int8 too and save a trip through float.
_GLUE = ("Add", "AveragePool", "Clip", "Concat", "GlobalAveragePool", "MaxPool", "Relu", "Resize")


def _with_text(feeds: Values) -> Values:
    return {name: as_text(value) for name, value in feeds.items()}


class _Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, feeds: list[Values]) -> None:
        self._feeds = map(_with_text, feeds)

    def get_next(self) -> Values | None:
        return next(self._feeds, None)


def _has_weights(node: gs.Node) -> bool:
    if node.op in WEIGHTED:
        return is_float32(node.outputs[0]) and isinstance(node.inputs[1], gs.Constant)
    return any(sum(dim > 1 for dim in reader.inputs[index].shape) > 1 for reader, index in weights_of(node))


class OnnxReducer(Reducer):
    """A layer is a node with weights, and the nodes without any that it feeds."""

    def __init__(self, path: Path, scratch: Path, recipe: Recipe) -> None:
        super().__init__(path, data_path(path), scratch, recipe)
        self._graph, self._metadata = load_onnx(path)
        self._session: Any = None
        self._layers = [node.name for node in self._graph.nodes if _has_weights(node)]
        order = {name: index for index, name in enumerate(self._layers)}
        self._layer_of_tensor: dict[str, str] = {}
        self._layer_of_node: dict[str, str] = {}
        for node in self._graph.nodes if order else ():
            before = [self._layer_of_tensor[t.name] for t in node.inputs if t.name in self._layer_of_tensor]
            latest = max(before, key=order.__getitem__, default=self._layers[0])
            layer = node.name if node.name in order else latest
            self._layer_of_node[node.name] = layer
            self._layer_of_tensor |= {tensor.name: layer for tensor in node.outputs if tensor.name}

    def describe(self) -> tuple[list[str], dict[str, str], bool]:
        """The layers, the layer of each tensor, and whether every input takes any batch size."""
        is_batched = all(t.shape and not isinstance(t.shape[0], int) for t in self._graph.inputs)
        return self._layers, self._layer_of_tensor, is_batched

    def run(self, feeds: Values) -> Values:
        """Runs the latest build, or before any, the fp32 model."""
        self._session = self._session or open_session(self.path)
        names = [port.name for port in self._session.get_outputs()]
        return dict(zip(names, self._session.run(None, _with_text(feeds)), strict=True))

    def write_and_load(self, path: Path, in_float: Set[str]) -> None:
        self._session = None
        allowed = {node for node, layer in self._layer_of_node.items() if layer not in in_float}
        source = self._quantised(allowed) if self.precision == "int8" and not self.weights_only else self.path
        graph, _ = load_onnx(source)
        if self.precision == "fp16" and not self.weights_only:
            self.out_of_range = compute_in_half(graph, allowed, self._peaks)
        store_weights(graph, allowed, self.precision)  # those that no reduced op took
        save_onnx(graph, path, self._metadata)
        self._session = open_session(path)

    @cached_property
    def _peaks(self) -> dict[str, float]:
        """The largest magnitude of each float32 tensor over the calibration data."""
        graph, _ = load_onnx(self.path)
        Inference(graph).finish()
        made = [tensor for node in graph.nodes for tensor in node.outputs]
        graph.outputs = [t for t in graph.inputs + made if t.name and is_float32(t) and not is_sequence(t)]
        peaks = {tensor.name: 0.0 for tensor in graph.outputs}
        session = open_session(save_onnx(graph, self.scratch / "exposed.onnx", {})[0])
        for feeds in self.feeds:
            for name, value in zip(peaks, session.run(None, _with_text(feeds)), strict=True):
                peaks[name] = max(peaks[name], peak_of(value))
        return peaks

    def _quantised(self, allowed: Set[str]) -> Path:
        if any(node.domain == EXTENSIONS_DOMAIN for node in walk(self._graph)):
            raise UnsupportedError(
                "onnxruntime's calibration cannot run the ops of onnxruntime-extensions. Add --weights-only, or use "
                "--precision fp16."
            )
        chosen, in_int8 = [], set()
        for node in self._graph.nodes:
            data = [t for t in node.inputs if isinstance(t, gs.Variable) and is_float32(t)]
            is_glue = node.op in _GLUE and data and all(id(tensor) in in_int8 for tensor in data)
            if node.name in allowed and (is_glue or (node.op in WEIGHTED and _has_weights(node))):
                chosen.append(node.name)
                if node.op not in ("Gemm", "MatMul"):
                    in_int8.add(id(node.outputs[0]))
        if not chosen:
            return self.path
        path = self.scratch / "quantised.onnx"
        data_path(path).unlink(missing_ok=True)  # onnx would append to it
        quantization.quantize_static(
            self.path,
            path,
            _Reader(self.feeds),
            op_types_to_quantize=[*sorted(WEIGHTED), *_GLUE],
            nodes_to_quantize=chosen,
            per_channel=True,
            # 7-bit weights: with all 8, products saturate on x86 CPUs that lack VNNI.
            reduce_range=True,
            activation_type=quantization.QuantType.QUInt8,
            use_external_data_format=data_path(self.path).exists(),
            # Logits rounded to 256 levels would tie.
            extra_options={"OpTypesToExcludeOutputQuantization": ["Gemm", "MatMul"]},
            calibration_cache_path=self.scratch / "ranges.json",
        )
        return path
