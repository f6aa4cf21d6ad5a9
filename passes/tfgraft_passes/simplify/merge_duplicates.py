"""Keep one copy of equal constants, and of nodes that compute the same thing."""

import hashlib
from collections.abc import Hashable

import numpy as np
import onnx_graphsurgeon as gs

from tfgraft_passes.editor import Editor, rule
from tfgraft_passes.graphs import subgraphs
from tfgraft_passes.protos import attributes_key
from tfgraft_passes.shapes.values import SMALL, is_partial
from tfgraft_passes.tensors import Array, dtype_of, is_random


def _fingerprint(value: Array) -> Hashable:
    """Covers a small array whole. A large one is sampled, so that weights are not read."""
    sample = value if value.size <= SMALL else value.flat[:: value.size // SMALL]
    content = tuple(value.flat) if value.dtype == object else sample.tobytes()
    return value.dtype, value.shape, content


def _digest(value: Array) -> bytes:
    return hashlib.blake2b(np.ascontiguousarray(value).view(np.uint8).data).digest()


def _first_equal(tensor: gs.Constant, editor: Editor) -> gs.Constant:
    value = tensor.values
    key = _fingerprint(value)
    first = editor.notes.setdefault(("constant", key), tensor)
    if first is tensor or value.size <= SMALL or value.dtype == object:
        return first
    for candidate in (first, tensor):
        if ("first equal", id(candidate)) not in editor.notes:
            equal = editor.notes.setdefault((key, _digest(candidate.values)), candidate)
            editor.notes["first equal", id(candidate)] = (equal, candidate)
    return editor.notes["first equal", id(tensor)][0]


@rule()
def merge_constants(node: gs.Node, editor: Editor) -> bool:
    """Constants with the same bits become one."""
    if node.op == "DequantizeLinear" and dtype_of(node.inputs[0]) == "i1":
        return False  # onnxruntime cannot turn weights that share a zero point into unsigned ones
    inputs = [_first_equal(t, editor) if isinstance(t, gs.Constant) else t for t in node.inputs]
    if all(new is old for new, old in zip(inputs, node.inputs, strict=True)):
        return False
    return editor.set_inputs(node, *inputs)


def _node_key(node: gs.Node, editor: Editor) -> Hashable:
    # Shape arithmetic is known by its result, whichever tensors it reads the sizes from.
    sizes = editor.shapes.value(node.outputs[0]) if len(node.outputs) == 1 else None
    if sizes is not None and is_partial(sizes) and None not in sizes.ravel().tolist():
        return dtype_of(node.outputs[0]), _fingerprint(sizes)
    inputs = tuple(
        _fingerprint(tensor.values)
        if isinstance(tensor, gs.Constant) and tensor.values.size <= SMALL
        else tensor.name and id(tensor)
        for tensor in node.inputs
    )
    return node.op, inputs, attributes_key(node), tuple(bool(t.name) for t in node.outputs)


@rule()
def merge_nodes(node: gs.Node, editor: Editor) -> bool:
    """f(x) ... f(x) -> one f(x)."""
    if is_random(node) or node.op in ("Identity", "Constant") or subgraphs(node):
        return False
    key = _node_key(node, editor)
    first = editor.notes.get(key)
    if first is None or first is node or not editor.is_local(first) or _node_key(first, editor) != key:
        editor.notes[key] = node
        return False
    changed = False
    for old, new in zip(list(node.outputs), list(first.outputs), strict=True):
        if editor.is_used(old):
            changed |= editor.replace(old, new)
    return changed
