"""Fold a bias, a scale or a batch norm into the Conv, ConvTranspose, Gemm or MatMul before it."""

from typing import NamedTuple

import numpy as np
import onnx_graphsurgeon as gs

from tfgraft_passes.editor import Editor, Operand, rule
from tfgraft_passes.origins import swap_names
from tfgraft_passes.tensors import (
    Array,
    constant_operand,
    is_float,
    is_float32,
    is_static,
    operand,
    per_channel,
    perm_of,
    rank_of,
    same_dims,
    value_of,
    with_rank,
)

_SCALE_OR_SHIFT = ("Add", "Sub", "Mul", "Div")
_CHEAP_COPY = 4096  # bytes


class _Affine(NamedTuple):
    """source * scale + shift, with one number for each channel; None leaves a part out."""

    source: gs.Tensor
    scale: Array | None
    shift: Array | None


def _affine(node: gs.Node, axis: int) -> _Affine | None:
    if not is_float(node.outputs[0]):
        return None
    with np.errstate(all="ignore"):
        found = _batch_norm(node) if node.op == "BatchNormalization" else _arithmetic(node, axis)
    if found is None or not all(part is None or np.isfinite(part).all() for part in found[1:]):
        return None
    return found


def _arithmetic(node: gs.Node, axis: int) -> _Affine | None:
    found = constant_operand(node)
    vector = found and per_channel(found[1], found[0].shape, axis)
    if found is None or vector is None:
        return None
    if node.op in ("Add", "Sub"):
        return _Affine(found[0], None, vector if node.op == "Add" else -vector)
    return _Affine(found[0], vector if node.op == "Mul" else 1 / vector, None)


def _batch_norm(node: gs.Node) -> _Affine | None:
    source, *parameters = node.inputs
    if len(node.outputs) > 1 or not all(isinstance(tensor, gs.Constant) for tensor in parameters):
        return None
    gamma, beta, mean, variance = (tensor.values.astype(np.float64) for tensor in parameters)
    scale = gamma / np.sqrt(variance + node.attrs.get("epsilon", 1e-5))
    return _Affine(source, scale.astype(source.dtype), (beta - mean * scale).astype(source.dtype))


def _own_weights(layer: gs.Node, editor: Editor) -> Array | None:
    """Changing shared weights would store them twice, and half floats would round differently."""
    weights = value_of(layer.inputs[1])
    if weights is None or weights.itemsize < 4:
        return None
    return weights if editor.is_private(layer.inputs[1]) or weights.nbytes <= _CHEAP_COPY else None


def _scaled_weights(layer: gs.Node, scale: Array, editor: Editor) -> Array | None:
    weights = _own_weights(layer, editor)
    if weights is None:
        return None
    shape, window = weights.shape, (1,) * (weights.ndim - 2)
    if layer.op == "ConvTranspose":
        groups = layer.attrs.get("group", 1)
        weights, scale = weights.reshape(groups, -1, *shape[1:]), scale.reshape(groups, 1, -1, *window)
    elif layer.op == "Conv" or layer.attrs.get("transB"):
        scale = scale.reshape(-1, 1, *window)
    try:
        with np.errstate(over="raise"):
            scaled: Array = weights * scale
    except FloatingPointError:
        return None
    return scaled.reshape(shape)


@rule(*_SCALE_OR_SHIFT, "BatchNormalization")
def fold_into_layer(node: gs.Node, editor: Editor) -> bool:
    """Conv(x, w, b) * scale + shift -> Conv(x, w * scale, b * scale + shift)."""
    ops = ("Conv", "ConvTranspose", "Gemm", "MatMul")
    layer = next(filter(None, (editor.private(tensor, *ops) for tensor in node.inputs[:2])), None)
    affine = layer and _affine(node, 1)
    if layer is None or affine is None or affine.source is not layer.outputs[0]:
        return False
    if layer.op == "MatMul" and [rank_of(tensor) for tensor in layer.inputs] != [2, 2]:
        return False
    old_bias, attrs = operand(layer, 2), dict(layer.attrs)
    if isinstance(old_bias, gs.Variable) or attrs.get("beta", 1) != 1:
        return False
    weights: Operand = layer.inputs[1]
    bias = value_of(old_bias)
    if affine.scale is not None:
        if (weights := _scaled_weights(layer, affine.scale, editor)) is None:
            return False
        bias = None if bias is None else bias * affine.scale
    if affine.shift is not None:
        bias = affine.shift if bias is None else bias + affine.shift
    swap_names(node, layer)
    op = "Gemm" if layer.op == "MatMul" else layer.op
    return editor.become(node, op, layer.inputs[0], weights, bias, **attrs)


def _dense(tensor: gs.Tensor, editor: Editor) -> tuple[gs.Node, Array | None] | None:
    """The MatMul and the bias of MatMul(x, w) + b, at a rank where there is no Gemm."""
    add = editor.private(tensor, "Add")
    source, bias = (add and constant_operand(add)) or (tensor, None)
    matmul = editor.private(source, "MatMul")
    return (matmul, bias) if matmul is not None and rank_of(matmul.inputs[1]) == 2 else None


def has_foldable_scale(tensor: gs.Tensor, editor: Editor) -> bool:
    """Whether `scale_matmul` would take a factor on `tensor` into a layer's weights."""
    dense = _dense(tensor, editor)
    return dense is not None and _own_weights(dense[0], editor) is not None


@rule("Mul", "Div")
def scale_matmul(node: gs.Node, editor: Editor) -> bool:
    """(MatMul(x, w) + b) * scale -> MatMul(x, w * scale) + b * scale."""
    found = constant_operand(node)
    dense = found and _dense(found[0], editor)
    affine = dense and _affine(node, -1)
    if dense is None or affine is None or affine.scale is None:
        return False
    matmul, bias = dense
    if not same_dims(matmul.outputs[0].shape, node.outputs[0].shape):
        return False
    if (weights := _scaled_weights(matmul, affine.scale, editor)) is None:
        return False
    if bias is None:
        swap_names(node, matmul)
        return editor.become(node, "MatMul", matmul.inputs[0], weights)
    name = f"{node.name}__unbiased"
    scaled = editor.add_node("MatMul", name, [matmul.inputs[0], weights], {}, [name])
    swap_names(scaled, matmul)
    return editor.become(node, "Add", scaled.outputs[0], bias * affine.scale)


@rule(*_SCALE_OR_SHIFT)
def bias_before_reshape(node: gs.Node, editor: Editor) -> bool:
    """Reshape(MatMul(x, w)) + b -> Reshape(MatMul(x, w) + b), as when attention splits its heads."""
    found = constant_operand(node)
    reshape = found and editor.private(found[0], "Reshape")
    if found is None or reshape is None:
        return False
    source, shape, value = reshape.inputs[0], found[0].shape, found[1]
    if not (editor.private(source, "Gemm") or _dense(source, editor)) or not source.shape or shape is None:
        return False
    for count in range(max(value.ndim, 1), len(shape) + 1):
        tail = shape[-count:]
        if is_static(tail) and np.prod(tail) == source.shape[-1] and same_dims(shape, node.outputs[0].shape):
            flat = np.broadcast_to(with_rank(value, count), tail).ravel()
            inner = editor.add_twin(node, [source, flat], "flat")
            return editor.forward(node, inner, "Reshape", reshape.inputs[1], **reshape.attrs)
    return False


@rule("Add", "Sub")
def shift_before_scale(node: gs.Node, editor: Editor) -> bool:
    """image * a + b -> (image + b / a) * a, so that the convolution after it can take the scale."""
    reader = next(iter(editor.readers(node.outputs[0]))) if editor.is_private(node.outputs[0]) else None
    if reader is None or reader.op != "Transpose" or perm_of(reader) != [0, 3, 1, 2]:
        return False
    shift = _affine(node, -1) if is_float32(node.outputs[0]) else None
    product = shift and editor.private(shift.source, "Mul", "Div")
    scale = product and _affine(product, -1)
    if shift is None or scale is None or scale.scale is None:
        return False
    feeds_convolutions = all(each.op == "Conv" for each in editor.readers(reader.outputs[0]))
    if not feeds_convolutions or np.abs(scale.scale).min() < 1e-6:
        return False
    shifted = editor.add("Add", f"{node.name}__unscaled", scale.source, shift.shift / scale.scale)
    return editor.become(node, "Mul", shifted, scale.scale)


@rule("Conv")
def fold_preprocessing(node: gs.Node, editor: Editor) -> bool:
    """Conv(x * scale, w) -> Conv(x, w * scale), and likewise for a reordering of the channels."""
    transpose = editor.private(node.inputs[0], "Transpose")
    step = editor.private((transpose or node).inputs[0], "Mul", "Div", "Gather")
    weights = step and _own_weights(node, editor)
    if step is None or weights is None or node.attrs.get("group", 1) != 1:
        return False
    perm = (transpose and perm_of(transpose)) or range(weights.ndim)
    if step.op == "Gather":
        source, order, channels = step.inputs[0], value_of(step.inputs[1]), weights.shape[1]
        if order is None or step.attrs.get("axis", 0) % len(perm) != perm[1] or order.ndim != 1:
            return False
        if not source.shape or source.shape[perm[1]] != channels or sorted(order) != list(range(channels)):
            return False
        weights = weights[:, order.argsort()]
    else:
        affine = _affine(step, perm[1])
        # A scale above 1 might make the weights overflow.
        if affine is None or affine.scale is None or np.abs(affine.scale).max() > 1:
            return False
        source, weights = affine.source, weights * affine.scale.reshape(-1, *[1] * (weights.ndim - 2))
    moved = editor.transpose(f"{source.name}__nchw", source, perm)
    return editor.set_inputs(node, moved, weights, *node.inputs[2:])


@rule("Add")
def fuse_batch_norm(node: gs.Node, editor: Editor) -> bool:
    """x * scale + shift -> BatchNormalization, which onnxruntime keeps in its blocked layout."""
    shift = _affine(node, 1) if rank_of(node.outputs[0]) == 4 and is_float32(node.outputs[0]) else None
    product = shift and editor.private(shift.source, "Mul")
    scale = product and _affine(product, 1)
    if shift is None or scale is None or scale.scale is None or np.all(scale.scale == scale.scale[0]):
        return False
    epsilon = 2.0**-10  # with the variance, exactly 1
    mean, variance = np.zeros_like(scale.scale), np.full_like(scale.scale, 1 - epsilon)
    inputs = (scale.source, scale.scale, shift.shift, mean, variance)
    return editor.become(node, "BatchNormalization", *inputs, epsilon=epsilon)


RULES = (shift_before_scale, fold_preprocessing, fold_into_layer, scale_matmul, bias_before_reshape)
