"""Store weights small and widen them on loading: the file shrinks, and the arithmetic stays float32.

Runtimes fold Cast and Mul of constants as they load, which they do not do for DequantizeLinear.
"""

from collections.abc import Container

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from tfgraft_passes.editor import Editor, rewrite, rule
from tfgraft_passes.targets.precision.half import fits_half, peak_of
from tfgraft_passes.targets.precision.layers import matrices_of, weights_of, with_bodies
from tfgraft_passes.tensors import Array

ALL_BITS = 127
TO_FLOAT = {"to": onnx.TensorProto.FLOAT}


def summed_axes(reader: gs.Node, index: int) -> tuple[int, ...] | None:
    """The axes of a weight that share one scale; None for what int8 does not suit, such as anchor boxes."""
    value, attrs = reader.inputs[index].values, reader.attrs
    if reader.op in ("LSTM", "GRU", "RNN"):
        return (2,) if index in (1, 2) else None
    last = value.ndim - 1
    channel = {
        "Conv": 0,
        "ConvTranspose": 1,
        "Einsum": last,
        "Gather": attrs.get("axis", 0) % value.ndim,
        "Gemm": int(not attrs.get("transB")) if index else attrs.get("transA", 0),
        "MatMul": last if index else last - 1,
    }.get(reader.op)
    if (
        channel is None
        or value.ndim < 2
        or (index > 1 and reader.op != "Einsum")
        or not np.isfinite(value).all()
    ):
        return None
    return tuple(axis for axis in range(value.ndim) if axis != channel)


def steps_of(value: Array, shared_axes: tuple[int, ...], largest: int = ALL_BITS) -> Array:
    peaks = np.maximum(value.max(shared_axes, keepdims=True), -value.min(shared_axes, keepdims=True))
    return np.asarray(np.maximum(peaks / np.float32(largest), np.finfo(np.float32).tiny))


def rounded(value: Array, steps: Array) -> Array:
    whole = value / steps
    return np.asarray(np.rint(whole, out=whole), np.int8)


def widened(name: str, whole: Array, steps: Array, editor: Editor) -> gs.Tensor:
    return editor.add(
        "Mul", f"{name}__scaled", editor.add("Cast", f"{name}__widened", whole, **TO_FLOAT), steps
    )


def _as_half(reader: gs.Node, index: int, editor: Editor) -> gs.Tensor:
    tensor = reader.inputs[index]
    if not fits_half(peak_of(tensor.values)):
        return tensor
    return editor.add("Cast", f"{tensor.name}__widened", tensor.values.astype(np.float16), **TO_FLOAT)


def _as_int8(reader: gs.Node, index: int, editor: Editor) -> gs.Tensor:
    tensor = reader.inputs[index]
    if index not in matrices_of(reader) or (axes := summed_axes(reader, index)) is None:
        return tensor
    steps = steps_of(tensor.values, axes)
    return widened(tensor.name, rounded(tensor.values, steps), steps, editor)


def store_weights(graph: gs.Graph, allowed: Container[str], as_half: bool) -> None:
    """Shrink the weights of the `allowed` nodes. Those within a loop are widened once, before it."""

    @rule("Gather")
    def widen_after_lookup(node: gs.Node, editor: Editor) -> bool:
        """An embedding table stays small in memory too."""
        table, ids = node.inputs
        is_table = node.name in allowed and 0 in matrices_of(node) and not node.attrs.get("axis")
        if as_half or not is_table or not editor.is_private(table) or (axes := summed_axes(node, 0)) is None:
            return False
        steps, step = steps_of(table.values, axes), editor.stepper(node)
        rows = step("Cast", step("Gather", rounded(table.values, steps), ids), **TO_FLOAT)
        return editor.become(node, "Mul", rows, step("Gather", steps, ids))

    @rule()
    def shrink(node: gs.Node, editor: Editor) -> bool:
        changed = False
        for reader in (x for x in with_bodies(node) if x.name in allowed):
            for index, tensor in weights_of(reader).items():
                if id(tensor) not in editor.notes:
                    editor.notes[id(tensor)] = (
                        tensor,
                        (_as_half if as_half else _as_int8)(reader, index, editor),
                    )
                inputs = list(reader.inputs)
                inputs[index] = editor.notes[id(tensor)][1]
                if inputs[index] is not tensor:
                    changed = editor.set_inputs(reader, *inputs)
        return changed

    rewrite(graph, widen_after_lookup, shrink)
