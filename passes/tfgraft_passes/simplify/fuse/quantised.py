"""Bring layers with integer weights into the forms that runtimes compute rightly and fast."""

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from tfgraft_passes.editor import Editor, rule
from tfgraft_passes.op_kinds import RESHAPES
from tfgraft_passes.origins import swap_names
from tfgraft_passes.tensors import operand, perm_of, rank_of, value_of

_MOVES = RESHAPES | {"Transpose", "Slice", "MaxPool"}


@rule("Add")
def take_integer_bias(node: gs.Node, editor: Editor) -> bool:
    """Conv(x, w) + DequantizeLinear(b) -> Conv(x, w, DequantizeLinear(b)), and likewise MatMul -> Gemm."""
    result, bias = node.inputs
    stored = editor.producer(bias, "DequantizeLinear")
    if stored is None or not result.shape or list(bias.shape or ()) != [result.shape[-1]]:
        return False
    if (matmul := editor.private(result, "MatMul")) and [rank_of(x) for x in matmul.inputs] == [2, 2]:
        return editor.become(node, "Gemm", *matmul.inputs, bias)
    transpose = editor.private(result, "Transpose")
    perm = transpose and perm_of(transpose)
    layer = transpose and editor.private(transpose.inputs[0], "Conv", "ConvTranspose")
    if layer is None or not perm or perm[-1] != 1 or operand(layer, 2) is not None:
        return False
    return editor.forward(
        node, editor.add_twin(layer, [*layer.inputs[:2], bias], "biased"), "Transpose", perm=perm
    )


def _is_mishandled(tensor: gs.Tensor, editor: Editor, is_stored: bool) -> bool:
    for reader in editor.readers(tensor):
        is_matrix = is_stored and reader.op in ("MatMul", "Gemm") and reader.inputs[1] is tensor
        if not editor.is_local(reader) or (
            is_matrix and not editor.producer(reader.inputs[0], "DequantizeLinear")
        ):
            return True
        if reader.op in _MOVES and _is_mishandled(reader.outputs[0], editor, is_stored):
            return True
    return False


@rule("DequantizeLinear")
def spell_out_dequantiser(node: gs.Node, editor: Editor) -> bool:
    """DequantizeLinear(w) -> (Cast(w) - zero) * scale, where onnxruntime would go wrong. The file stays as small.

    Before a MatMul of floats by such weights it rounds the floats to 8 bits too, and it aborts on some
    dequantised tensors that a loop reads from outside.
    """
    scale, zero, rank = value_of(node.inputs[1]), operand(node, 2), rank_of(node.inputs[0])
    if scale is None or scale.dtype != "f4" or rank is None or node.attrs.get("block_size"):
        return False
    is_stored = isinstance(node.inputs[0], gs.Constant)
    if isinstance(zero, gs.Variable) or not _is_mishandled(node.outputs[0], editor, is_stored):
        return False
    shape = (-1, *[1] * (rank - 1 - node.attrs.get("axis", 1) % rank)) if scale.size > 1 else ()
    step = editor.stepper(node)
    real = step("Cast", node.inputs[0], to=onnx.TensorProto.FLOAT)
    if zero is not None and zero.values.any():
        real = step("Sub", real, zero.values.astype("f4").reshape(shape))
    return editor.become(node, "Mul", real, scale.reshape(shape))


@rule("QuantizeLinear")
def take_integer_name(node: gs.Node, editor: Editor) -> bool:
    """QuantizeLinear's result takes the name of its one copy, which is that of the source's integer tensor."""
    copy = next(iter(editor.readers(node.outputs[0])), None)
    if (
        copy
        and copy.op == "Identity"
        and editor.is_private(node.outputs[0])
        and not editor.is_result(copy.outputs[0])
    ):
        swap_names(node.outputs[0], copy.outputs[0])
    return False


@rule("QuantizeLinear")
def store_unsigned(node: gs.Node, editor: Editor) -> bool:
    """An int8 tensor that is only dequantised again becomes uint8, with its zero 128 higher.

    The numbers stay the same. On x86, onnxruntime has integer kernels only for unsigned activations.
    """
    readers = list(editor.readers(node.outputs[0]))
    zeros = [value_of(operand(x, 2)) for x in (node, *readers)]
    if editor.is_result(node.outputs[0]) or any(x.op != "DequantizeLinear" for x in readers):
        return False
    if any(zero is None or zero.dtype != np.int8 for zero in zeros):
        return False
    for each in (node, *readers):
        editor.set_inputs(each, *each.inputs[:2], (each.inputs[2].values.astype("i2") + 128).astype("u1"))
    node.outputs[0].dtype = np.dtype("u1")
    return True
