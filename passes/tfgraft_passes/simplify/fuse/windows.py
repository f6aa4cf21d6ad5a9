"""Fusions around convolutions and pools: explicit padding, and means over the whole image."""

import numpy as np
import onnx_graphsurgeon as gs

from tfgraft_passes.editor import Editor, rule
from tfgraft_passes.origins import swap_names
from tfgraft_passes.tensors import Array, axes_of, is_float32, operand, perm_of, rank_of, scalar_of, value_of


def _zero_pads(pad: gs.Node) -> Array | None:
    """The [2, rank] amounts of a Pad that adds zeros."""
    amounts, fill = value_of(pad.inputs[1]), operand(pad, 2)
    if amounts is None or operand(pad, 3) is not None or pad.attrs.get("mode", "constant") != "constant":
        return None
    return amounts.reshape(2, -1) if (fill is None or scalar_of(fill) == 0) and amounts.min() >= 0 else None


def _after(view: gs.Node, amounts: Array) -> Array | None:
    """The same padding, by the axes of a Transpose's or an Unsqueeze's result."""
    if view.op == "Transpose":
        return amounts[:, perm] if (perm := perm_of(view)) else None
    axes = axes_of(view, amounts.shape[1] + 1)
    return np.insert(amounts, axes[0], 0, axis=1) if axes and len(axes) == 1 else None


def _pool_can_pad(node: gs.Node, source: gs.Tensor, pads: Array, editor: Editor) -> bool:
    if node.attrs.get("ceil_mode") or len(node.outputs) > 1 or np.any(pads >= node.attrs["kernel_shape"]):
        return False
    if node.op == "AveragePool":
        return bool(node.attrs.get("count_include_pad") or not any(node.attrs.get("pads", ())))
    # MaxPool ignores its padding, which equals padding with zeros only where nothing is negative.
    return editor.producer(source, "Relu") is not None and set(node.attrs.get("dilations", ())) <= {1}


@rule("Conv", "MaxPool", "AveragePool")
def fuse_pad(node: gs.Node, editor: Editor) -> bool:
    """Conv(Pad(x)) -> Conv(x, pads), also past the Transpose and Unsqueeze of a change of layout."""
    views, padded = list[gs.Node](), node.inputs[0]
    while len(views) < 2 and (view := editor.private(padded, "Transpose", "Unsqueeze")):
        views, padded = [view, *views], view.inputs[0]
    pad = editor.producer(padded, "Pad")
    amounts = pad and _zero_pads(pad)
    for view in views:
        amounts = None if amounts is None else _after(view, amounts)
    if pad is None or amounts is None or node.attrs.get("auto_pad", "NOTSET") not in ("NOTSET", "VALID"):
        return False
    source = pad.inputs[0]
    pads = amounts[:, 2:] + np.reshape(node.attrs.get("pads", [0, 0]), (2, -1))
    if amounts[:, :2].any() or (node.op != "Conv" and not _pool_can_pad(node, source, pads, editor)):
        return False
    node.attrs.pop("auto_pad", None)
    node.attrs["pads"] = pads.ravel().tolist()
    if node.op == "AveragePool":
        node.attrs["count_include_pad"] = 1
    for view in views:
        source = editor.add(view.op, f"{source.name}__nchw", source, *view.inputs[1:], **view.attrs)
    return editor.set_inputs(node, source, *node.inputs[1:])


@rule("ReduceMean")
def fuse_global_pool(node: gs.Node, editor: Editor) -> bool:
    """ReduceMean over height and width -> GlobalAveragePool."""
    source = node.inputs[0]
    if rank_of(source) != 4 or not is_float32(source) or sorted(axes_of(node, 4) or ()) != [2, 3]:
        return False
    if node.attrs.get("keepdims", 1):
        return editor.become(node, "GlobalAveragePool", source)
    names = [f"{node.outputs[0].name}__nchw"]
    pool = editor.add_node("GlobalAveragePool", f"{node.name}__flatten", [source], {}, names)
    swap_names(pool, node)
    return editor.become(node, "Flatten", pool.outputs[0])
