"""A node's inputs and attributes as an older opset takes them, worked out from ONNX's own schemas."""

from typing import Any

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from tfgraft_passes.tensors import dtype_of, is_sequence, value_of

Signature = tuple[list[gs.Tensor], dict[str, Any]]
_TYPE_NAMES = {"float32": "float", "float64": "double", "object": "string"}


def signature_at(node: gs.Node, now: int, opset: int) -> Signature | None:
    """None if `opset` lacks the op, one of its types, or a way to say what the node says at the opset `now`."""
    if not onnx.defs.has(node.op, opset):
        return None
    new, old = onnx.defs.get_schema(node.op, now), onnx.defs.get_schema(node.op, opset)
    inputs, attrs = list(node.inputs), dict(node.attrs)
    if new.since_version == old.since_version:
        return inputs, attrs
    while len(inputs) > old.max_input:
        tensor = inputs.pop()
        name, value = new.inputs[len(inputs)].name, value_of(tensor)
        if not tensor.name:
            continue
        if value is None or name not in old.attributes:
            return None
        if value.size:
            is_list = old.attributes[name].type == onnx.defs.OpSchema.AttrType.INTS
            attrs[name] = value.ravel().tolist() if is_list else value.item()
    for name in attrs.keys() - old.attributes.keys():
        if not _is_default(attrs.pop(name), new.attributes.get(name)):
            return None
    if len(node.outputs) > old.max_output or not _takes_types(old, inputs, node.outputs):
        return None
    return inputs, attrs


def _is_default(value: Any, attribute: Any) -> bool:
    if attribute is None or not attribute.default_value.name:
        return False
    default = onnx.helper.get_attribute_value(attribute.default_value)
    return bool(np.array_equal(value, default.decode() if isinstance(default, bytes) else default))


def _takes_types(schema: Any, inputs: list[gs.Tensor], outputs: list[gs.Tensor]) -> bool:
    bound: dict[str, str] = {}
    for formals, tensors in ((schema.inputs, inputs), (schema.outputs, outputs)):
        for index, tensor in enumerate(tensors):
            if (dtype := dtype_of(tensor)) is None:
                continue
            formal = formals[min(index, len(formals) - 1)]
            kind = f"tensor({_TYPE_NAMES.get(dtype.name, dtype.name)})"
            kind = f"seq({kind})" if is_sequence(tensor) else kind
            if kind not in formal.types:
                return False
            if formal.is_homogeneous and bound.setdefault(formal.type_str, kind) != kind:
                return False
    return True
