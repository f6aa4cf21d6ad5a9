"""The same noise for both sides, where randomness stays in the model.

Element i of a random tensor becomes `(i % MODULUS * STEP % MODULUS) * scale + offset`. Being computed
from the tensor's size, that works within loops too, where nothing can be fed.
"""

from typing import Any

import numpy as np
import onnx_graphsurgeon as gs
import tensorflow as tf
from onnx import TensorProto, helper

from tfgraft.errors import ParityError
from tfgraft.graph.ir import Graph, constant, make_node
from tfgraft.graph.signature import dtype_of
from tfgraft_passes import tensors
from tfgraft_passes.graphs import scopes, tidy

MODULUS, STEP = 1009, 623


def _scale_and_offset(op: str, is_float: bool) -> tuple[float, float]:
    low, high = (0, 2) if not is_float else (-1.7, 1.7) if "Normal" in op else (0, 1)
    return (high - low) / MODULUS, low + (high - low) / MODULUS / 2


def fix_in_tensorflow(graph: Graph, ops: dict[str, str]) -> None:
    """`ops` holds the random nodes' op types by name."""
    for scope in graph.scopes():
        for name in ops.keys() & scope.nodes.keys():
            _fix_tensorflow_node(scope, name)


def _fix_tensorflow_node(scope: Graph, name: str) -> None:
    node, whole, real = scope.nodes[name], tf.int32, tf.float32
    dtype = dtype_of(scope, node.output)
    node.name = f"{name}/drawn"
    drawn = scope.add(node)

    def add(op: str, *inputs: str, **attrs: Any) -> str:
        return scope.add(make_node(scope.fresh_name(f"{name}/{op}"), op, *inputs, **attrs))

    def number(value: float, dtype: tf.DType = whole) -> str:
        made = constant(scope.fresh_name(f"{name}/number"), value, dtype)
        made.controls = [node.name]
        return scope.add(made)

    scale, offset = _scale_and_offset(node.op, dtype.is_floating)
    index = add("Range", number(0), add("Size", drawn, T=dtype), number(1))
    index = add("Mul", add("FloorMod", index, number(MODULUS), T=whole), number(STEP), T=whole)
    values = add("Cast", add("FloorMod", index, number(MODULUS), T=whole), SrcT=whole, DstT=real)
    values = add("AddV2", add("Mul", values, number(scale, real), T=real), number(offset, real), T=real)
    values = add("Cast", values, SrcT=real, DstT=dtype)
    scope.add(make_node(name, "Reshape", values, add("Shape", drawn, T=dtype), T=dtype))


def fix_in_onnx(graph: gs.Graph, ops: dict[str, str]) -> None:
    for scope in scopes(graph):
        for node in list(scope.nodes):
            for tensor in node.outputs:
                if (name := tensor.name.removesuffix(":0")) in ops and name != tensor.name:
                    _fix_onnx_tensor(scope, node, tensor, ops[name])
    tidy(graph)
    fixed = {
        id(node.inputs[0]) for scope in scopes(graph) for node in scope.nodes if node.name.endswith("__size")
    }
    if len(fixed) < sum(tensors.is_random(node) for scope in scopes(graph) for node in scope.nodes):
        raise ParityError(
            "The converted file draws random numbers at places that cannot be paired with TensorFlow's, so a "
            "match cannot be shown. Check an output that does not depend on them, with --output."
        )


def _fix_onnx_tensor(scope: gs.Graph, node: gs.Node, tensor: gs.Variable, op: str) -> None:
    dtype = tensors.dtype_of(tensor) or np.dtype("f4")
    drawn = gs.Variable(f"{tensor.name}__drawn", dtype)
    node.outputs = [drawn if output is tensor else output for output in node.outputs]

    def add(op: str, *inputs: Any, role: str = "", **options: Any) -> gs.Variable:
        name = f"{tensor.name}__{len(scope.nodes)}__{role}"
        operands = [
            x if isinstance(x, gs.Tensor) else gs.Constant(f"{name}{i}", np.array(x))
            for i, x in enumerate(inputs)
        ]
        scope.nodes.append(gs.Node(op, name, options, operands, [gs.Variable(f"{name}:value")]))
        return scope.nodes[-1].outputs[0]

    # The file's own op and attributes say what it draws, so a wrong distribution shows.
    attrs, is_own = node.attrs, node.op.startswith("Random")
    scale, offset = _scale_and_offset(node.op if is_own else op, dtype.kind == "f")
    spread = attrs.get("scale", attrs.get("high", 1) - attrs.get("low", 0)) if is_own else 1
    start = attrs.get("mean", attrs.get("low", 0)) if is_own else 0
    gain, shift = np.float32(scale * spread), np.float32(offset * spread + start)
    index = add("Mul", add("Mod", add("Range", 0, add("Size", drawn, role="size"), 1), MODULUS), STEP)
    values = add(
        "Add", add("Mul", add("Cast", add("Mod", index, MODULUS), to=TensorProto.FLOAT), gain), shift
    )
    add("Reshape", add("Cast", values, to=helper.np_dtype_to_tensor_dtype(dtype)), add("Shape", drawn))
    scope.nodes[-1].outputs = [tensor]
