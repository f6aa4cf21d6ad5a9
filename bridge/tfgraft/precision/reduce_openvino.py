"""Build fp16 and int8 versions of an OpenVINO model, with chosen layers left in float."""

from collections.abc import Iterator, Mapping, Set
from pathlib import Path
from typing import Any

import numpy as np
import openvino as ov

from tfgraft.precision.reducer import Reducer
from tfgraft.request.recipe import Recipe
from tfgraft.runtimes.arrays import Values
from tfgraft.runtimes.openvino import CORE, OpenVinoModel, for_openvino
from tfgraft_passes.targets.precision.half import fits_half, peak_of
from tfgraft_passes.targets.precision.weights import as_int8
from tfgraft_passes.tensors import Array

_RECURRENT = {"LSTMSequence", "GRUSequence", "RNNSequence", "Loop", "TensorIterator", "MatMul"}
_FEWEST_ELEMENTS = 16  # smaller constants are bounds, scales and epsilons rather than weights


class OpenVinoReducer(Reducer):
    """Layers are those of the ONNX file, found again by the names of their tensors."""

    def __init__(self, path: Path, scratch: Path, recipe: Recipe, layer_of_tensor: Mapping[str, str]) -> None:
        super().__init__(path, path.with_suffix(".bin"), scratch, recipe)
        self._device, self._layer_of_tensor = recipe.device, layer_of_tensor
        self._compiled: Any = None

    def run(self, feeds: Values) -> Values:
        return dict(self._compiled.run(feeds))

    def write_and_load(self, path: Path, in_float: Set[str]) -> None:
        self._compiled = None
        model = CORE.read_model(self.path)
        kept = self._nodes_of(model, in_float)
        if self.precision == "fp16":
            self.out_of_range = _store_as_half(model, kept)
        else:
            model = self._in_int8(model, kept)
            _store_the_rest_as_int8(model, kept)
        ov.save_model(model, path, compress_to_fp16=False)
        self._compiled = OpenVinoModel(path, self._device)
        self._compiled.compile()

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
    weights = [node.output(0) for node in model.get_ops() if node.get_type_name() == "Softmax"]
    return any(x.get_node().get_type_name() == "MatMul" for y in weights for x in y.get_target_inputs())


def _weights(model: Any, kept: Set[str]) -> Iterator[tuple[Any, list[Any]]]:
    """Each float32 constant of some size, in loops too, with the inputs that read it."""
    for node in model.get_ordered_ops():
        kind = node.get_type_name()
        if node.friendly_name in kept:
            continue
        if kind in ("Loop", "TensorIterator"):
            yield from _weights(node.get_function(), set())
        is_float = kind == "Constant" and node.get_element_type() == ov.Type.f32
        if is_float and node.data.size >= _FEWEST_ELEMENTS:
            yield node, list(node.output(0).get_target_inputs())


def _store(node: Any, readers: list[Any], small: Array, scale: Array | None = None) -> None:
    stored = ov.op.Constant(small)
    widened = ov.opset13.convert(stored, ov.Type.f32)
    if scale is not None:
        widened = ov.opset13.multiply(widened, ov.op.Constant(scale))
    stored.friendly_name, widened.friendly_name = f"{node.friendly_name}_compressed", node.friendly_name
    for reader in readers:
        reader.replace_source_output(widened.output(0))


def _store_as_half(model: Any, kept: Set[str]) -> list[str]:
    """OpenVINO's fp16: weights are stored in float16, and each device chooses its arithmetic.

    Returns the nodes whose weights do not fit.
    """
    out_of_range = []
    for node, readers in _weights(model, kept):
        if fits_half(peak_of(node.data)):
            _store(node, readers, node.data.astype(np.float16))
        else:
            out_of_range += sorted(reader.get_node().friendly_name for reader in readers)
    return out_of_range


def _store_the_rest_as_int8(model: Any, kept: Set[str]) -> None:
    """NNCF leaves the weights of recurrent layers and loops in float."""
    for node, readers in _weights(model, kept):
        value, kinds = node.data, {reader.get_node().get_type_name() for reader in readers}
        is_matrix = sum(size > 1 for size in value.shape) > 1 and min(value.shape[-2:]) > 2
        if is_matrix and kinds <= _RECURRENT and np.isfinite(value).all():
            _store(node, readers, *as_int8(value, (-1,)))
