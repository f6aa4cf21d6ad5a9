"""The same noise for both sides, where randomness stays in the model.

Element i of a random tensor becomes `(i % MODULUS * STEP % MODULUS) * scale + offset`. Being computed
from the tensor's size, that works within loops too, where nothing can be fed.
"""

import re
from typing import Any

import numpy as np
import onnx_graphsurgeon as gs
from onnx import TensorProto, helper

from tfgraft.errors import ParityError
from tfgraft.graph.ir import Graph
from tfgraft.graph.signature import dtype_of
from tfgraft.judge.original.intended import Site
from tfgraft.runtimes.dtypes import DType
from tfgraft_passes import tensors
from tfgraft_passes.graphs import scopes, tidy, walk

MODULUS, STEP = 1009, 623  # a prime and its golden section, so that neighbours differ


def _scale_and_offset(op: str, is_float: bool) -> tuple[float, float]:
    low, high = (0, 2) if not is_float else (-1.7, 1.7) if "Normal" in op else (0, 1)
    return (high - low) / MODULUS, low + (high - low) / MODULUS / 2


def fix_in_tensorflow(graph: Graph, ops: dict[str, str]) -> None:
    """`ops` holds the random nodes' op types by name."""
    whole, real = DType.int32, DType.float32
    sites = [(scope, name) for scope in graph.scopes() for name in ops.keys() & scope.nodes.keys()]
    for scope, name in sites:
        dtype, drawn = dtype_of(scope, f"{name}:0"), Site(scope, f"{name}:0").keep(scope.nodes[name])
        site = Site(scope, f"{name}:0", drawn)
        scale, offset = (site.constant(x, real) for x in _scale_and_offset(ops[name], dtype.is_floating))
        index = site.add("Range", 0, site.add("Size", drawn, T=dtype), 1)
        for op, operand in (("FloorMod", MODULUS), ("Mul", STEP), ("FloorMod", MODULUS)):
            index = site.add(op, index, operand, T=whole)
        values = site.add("Mul", site.add("Cast", index, SrcT=whole, DstT=real), scale, T=real)
        values = site.add("Cast", site.add("AddV2", values, offset, T=real), SrcT=real, DstT=dtype)
        site.become("Reshape", values, site.add("Shape", drawn, T=dtype), T=dtype)


def fix_in_onnx(graph: gs.Graph, ops: dict[str, str]) -> None:
    by_tensor = {f"{name}:0": op for name, op in ops.items()}
    made = [(scope, node, x) for scope in scopes(graph) for node in scope.nodes for x in node.outputs]
    # A tensor that is an output goes by the output's name, and then its node's says which it is.
    makers = {x.name: re.sub(r"__[A-Za-z]+\d+$", "", node.name) for x in graph.outputs for node in x.inputs}
    by_tensor |= {output: ops[name] for output, name in makers.items() if name in ops}
    sites = [(scope, node, x) for scope, node, x in made if x.name in by_tensor]
    for scope, node, tensor in sites:
        _fix_onnx_tensor(scope, node, tensor, by_tensor[tensor.name])
    tidy(graph)
    if len(sites) < sum(map(tensors.is_random, walk(graph))):
        raise ParityError(
            "The converted file draws random numbers at places that cannot be paired with TensorFlow's, so a "
            "match cannot be shown. Check an output that does not depend on them, with --output."
        )


def _fix_onnx_tensor(scope: gs.Graph, node: gs.Node, tensor: gs.Variable, op: str) -> None:
    dtype = tensors.dtype_of(tensor) or np.dtype("f4")
    drawn = gs.Variable(f"{tensor.name}__drawn", dtype)
    node.outputs = [drawn if output is tensor else output for output in node.outputs]

    def add(op: str, *inputs: Any, **options: Any) -> gs.Variable:
        name = f"{tensor.name}__{len(scope.nodes)}_"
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
    index = add("Mul", add("Mod", add("Range", 0, add("Size", drawn), 1), MODULUS), STEP)
    values = add("Cast", add("Mod", index, MODULUS), to=TensorProto.FLOAT)
    values = add("Add", add("Mul", values, gain), shift)
    add("Reshape", add("Cast", values, to=helper.np_dtype_to_tensor_dtype(dtype)), add("Shape", drawn))
    scope.nodes[-1].outputs = [tensor]
