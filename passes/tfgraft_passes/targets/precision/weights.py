"""Store weights small and widen them on loading: the file shrinks, and the arithmetic stays float32.

Runtimes fold Cast and Mul of constants as they load, which they do not do for DequantizeLinear.
"""

from collections.abc import Container

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from tfgraft_passes.editor import Editor, rewrite, rule
from tfgraft_passes.graphs import subgraphs, walk
from tfgraft_passes.targets.precision.half import fits_half, peak_of
from tfgraft_passes.tensors import Array, is_float32

_FEWEST_ELEMENTS = 256  # below this, the extra nodes outweigh the saving


def weights_of(node: gs.Node) -> list[tuple[gs.Node, int]]:
    """(reader, input index) for each float32 array of some size in `node` or its bodies."""
    readers = [node, *(inner for body in subgraphs(node) for inner in walk(body))]
    return [
        (reader, index)
        for reader in readers
        for index, tensor in enumerate(reader.inputs)
        if isinstance(tensor, gs.Constant) and is_float32(tensor) and tensor.values.size >= _FEWEST_ELEMENTS
    ]


def _channel_axes(reader: gs.Node, value: Array) -> tuple[int, ...] | None:
    """The axes that get a scale for each index; None for what int8 does not suit, such as a bias."""
    if value.ndim < 2 or value.size == max(value.shape):
        return None
    if reader.op in ("LSTM", "GRU", "RNN"):
        return (0, 1) if value.ndim == 3 else None
    if reader.op in ("Conv", "Gather") or (reader.op == "Gemm" and reader.attrs.get("transB")):
        return (0,)
    return {"ConvTranspose": (1,), "MatMul": (value.ndim - 1,), "Gemm": (1,)}.get(reader.op)


def as_int8(value: Array, shared_axes: tuple[int, ...]) -> tuple[Array, Array]:
    """(whole, scale) whose product is near `value`, with one scale along `shared_axes`."""
    scale = np.maximum(np.abs(value).max(shared_axes, keepdims=True) / 127, np.finfo(np.float32).tiny)
    return np.rint(value / scale).astype(np.int8), scale


def _stored(tensor: gs.Constant, reader: gs.Node, precision: str, editor: Editor) -> gs.Tensor:
    value, name, to_float = tensor.values, f"{tensor.name}__widened", {"to": onnx.TensorProto.FLOAT}
    if precision == "fp16":
        is_small = fits_half(peak_of(value))
        return editor.add("Cast", name, value.astype(np.float16), **to_float) if is_small else tensor
    axes = _channel_axes(reader, value)
    if axes is None or not np.isfinite(value).all():
        return tensor
    whole, scale = as_int8(value, tuple(axis for axis in range(value.ndim) if axis not in axes))
    return editor.add("Mul", f"{tensor.name}__scaled", editor.add("Cast", name, whole, **to_float), scale)


def store_weights(graph: gs.Graph, allowed: Container[str], precision: str) -> None:
    """Shrink the weights of the `allowed` nodes. Those of a loop are widened once, before it."""

    @rule()
    def shrink(node: gs.Node, editor: Editor) -> bool:
        changed = False
        for reader, index in weights_of(node) if node.name in allowed else ():
            inputs, tensor = list(reader.inputs), reader.inputs[index]
            if id(tensor) not in editor.notes:
                editor.notes[id(tensor)] = tensor, _stored(tensor, reader, precision, editor)
            inputs[index] = editor.notes[id(tensor)][1]
            if inputs[index] is not tensor:
                changed = editor.set_inputs(reader, *inputs)
        return changed

    rewrite(graph, shrink)
