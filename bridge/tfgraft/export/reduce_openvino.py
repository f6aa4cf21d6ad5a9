"""Build fp16 and int8 versions of an OpenVINO model, with chosen layers left in float."""

from collections.abc import Mapping, Set
from pathlib import Path
from typing import Any

import numpy as np
import openvino as ov

from tfgraft.export.openvino_runtime import CORE, Compiled, for_openvino
from tfgraft.export.reducer import Arrays, Precision, Reducer
from tfgraft_passes.precision.half import fits_half, peak_of

_FEWEST_ELEMENTS = 16  # smaller constants are bounds, scales and epsilons rather than weights


class OpenVinoReducer(Reducer):
    """Layers are those of the ONNX file, found again by the names of their tensors."""

    def __init__(
        self,
        path: Path,
        scratch: Path,
        precision: Precision,
        weights_only: bool,
        device: str,
        layer_of_tensor: Mapping[str, str],
    ) -> None:
        super().__init__(path, path.with_suffix(".bin"), scratch, precision, weights_only)
        self._device, self._layer_of_tensor = device, layer_of_tensor
        self._compiled: Any = None

    def run(self, feeds: Arrays) -> Arrays:
        return dict(self._compiled(feeds))

    def write_and_load(self, path: Path, in_float: Set[str]) -> None:
        self._compiled = None
        model = CORE.read_model(self.path)
        kept = self._nodes_of(model, in_float)
        if self.precision == "fp16":
            self.out_of_range = _store_as_half(model, kept)
        else:
            model = self._in_int8(model, kept)
        ov.save_model(model, path, compress_to_fp16=False)
        self._compiled = Compiled(CORE.read_model(path), self._device)

    def _nodes_of(self, model: Any, layers: Set[str]) -> set[str]:
        """A node that has no tensor of the ONNX file, such as a weight, goes with a node that it feeds."""
        found: dict[str, str | None] = {}
        for node in reversed(model.get_ordered_ops()):
            names = sorted(name for output in node.outputs() for name in output.names)
            named = [self._layer_of_tensor[name] for name in names if name in self._layer_of_tensor]
            layer = named[0] if named else found.get(node.friendly_name)
            found[node.friendly_name] = layer
            for value in node.input_values():
                found[value.node.friendly_name] = layer
        return {name for name, layer in found.items() if layer in layers}

    def _in_int8(self, model: Any, kept: Set[str]) -> Any:
        import nncf  # slow to import, and fp16 does without it

        ignored = nncf.IgnoredScope(names=sorted(kept), validate=False)
        if self.weights_only:
            return nncf.compress_weights(model, mode=nncf.CompressWeightsMode.INT8_SYM, ignored_scope=ignored)
        feeds = [{name: for_openvino(value) for name, value in each.items()} for each in self.feeds]
        return nncf.quantize(
            model,
            nncf.Dataset(feeds),
            subset_size=len(feeds),
            preset=nncf.QuantizationPreset.MIXED,
            model_type=nncf.ModelType.TRANSFORMER if _has_attention(model) else None,
            ignored_scope=ignored,
            # 7-bit weights, as in the ONNX file.
            advanced_parameters=nncf.AdvancedQuantizationParameters(overflow_fix=nncf.OverflowFix.ENABLE),
        )


def _has_attention(model: Any) -> bool:
    """Whether a Softmax feeds a MatMul."""
    return any(
        reader.get_node().get_type_name() == "MatMul"
        for node in model.get_ops()
        if node.get_type_name() == "Softmax"
        for reader in node.output(0).get_target_inputs()
    )


def _store_as_half(model: Any, kept: Set[str]) -> list[str]:
    """OpenVINO's fp16: weights are stored in float16, and each device chooses its arithmetic.

    Returns the nodes whose weights do not fit.
    """
    out_of_range = []
    for node in model.get_ordered_ops():
        if node.friendly_name in kept:
            continue
        if node.get_type_name() in ("Loop", "TensorIterator"):
            out_of_range += _store_as_half(node.get_function(), set())
        if node.get_type_name() != "Constant" or node.get_element_type() != ov.Type.f32:
            continue
        readers = node.output(0).get_target_inputs()
        if node.data.size < _FEWEST_ELEMENTS or any(
            r.get_node().get_type_name() == "Result" for r in readers
        ):
            continue
        if not fits_half(peak_of(node.data)):
            out_of_range += sorted(reader.get_node().friendly_name for reader in readers)
            continue
        half = ov.op.Constant(node.data.astype(np.float16))
        widened = ov.opset13.convert(half, ov.Type.f32)
        half.friendly_name, widened.friendly_name = f"{node.friendly_name}_compressed", node.friendly_name
        for reader in readers:
            reader.replace_source_output(widened.output(0))
    return out_of_range
