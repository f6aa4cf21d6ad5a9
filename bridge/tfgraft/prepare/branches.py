"""Removes the branches that constants rule out, in TensorFlow 1 and functional control flow."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tfgraft.graph import kinds
from tfgraft.graph.ir import Graph, Node, identity, node_of
from tfgraft.graph.scopes import outer_tensors
from tfgraft.runtimes.arrays import Array
from tfgraft.runtimes.dtypes import DType
from tfgraft.sources.inline import rewire, splice

_FORWARDS = kinds.RESHAPERS | {"Enter"}
_AS_IN_NUMPY = kinds.COMPARISONS | {"Add", "Floor", "LogicalNot", "LogicalAnd", "LogicalOr"}
_NUMPY: dict[str, Callable[..., Any]] = {
    **{op: getattr(np, re.sub(r"(?<!^)([A-Z])", r"_\1", op).lower()) for op in _AS_IN_NUMPY},
    "AddV2": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "RealDiv": np.divide,
    **dict.fromkeys(kinds.SELECTS, np.where),
}


def scalar_result(node: Node, known: Mapping[str, Array]) -> Array | None:
    """The node's value, if it is a scalar constant or simple arithmetic on known values."""
    if node.value is not None:
        return node.value.reshape(()) if node.value.size == 1 and node.value.dtype.kind in "biuf" else None
    if node.op == "Enter" and not node.attr("is_constant"):
        return None
    if node.op in _FORWARDS:
        return known.get(node.inputs[0])
    if node.op == "Cast" and node.inputs[0] in known:
        return known[node.inputs[0]].astype(node.attr("DstT").numpy)
    if node.op in _NUMPY and all(tensor in known for tensor in node.inputs):
        with np.errstate(all="ignore"):
            return np.asarray(_NUMPY[node.op](*(known[tensor] for tensor in node.inputs)))
    return None


def prune_branches(graph: Graph, given: Mapping[str, Array] | None = None) -> None:
    """Every tensor that stays keeps its name. `given` holds values that are known already."""
    known, dead, bypassed = dict(given or {}), set[str](), dict[str, str]()
    gone: set[str] = set()
    pending = graph.sorted_nodes()[::-1]
    while pending:
        node = pending.pop()
        node.inputs = [bypassed.get(tensor, tensor) for tensor in node.inputs]
        alive = [tensor for tensor in node.inputs if tensor not in dead and node_of(tensor) not in gone]
        if node.op in kinds.MERGES:
            if all(graph.producer(tensor).op in kinds.NEXT_ITERATION for tensor in alive):
                gone.add(node.name)
            elif len(alive) == 1:
                graph.add(node := identity(node.name, alive[0], node.attr("T")))
            else:
                node.inputs = alive
                node.set(N=len(alive))
        elif len(alive) < len(node.inputs) or gone.intersection(node.controls):
            gone.add(node.name)
        if node.name in gone:
            continue
        if node.op in kinds.SWITCHES and node.inputs[1] in known:
            taken = int(known[node.inputs[1]])
            bypassed[f"{node.name}:{taken}"] = node.inputs[0]
            dead.add(f"{node.name}:{1 - taken}")
        elif node.op in kinds.IFS | kinds.CASES and node.inputs[0] in known:
            body = _taken_body(node, known[node.inputs[0]])
            order = body.sorted_nodes()
            splice(graph, node, body, node.inputs[1:])
            pending += [graph.nodes[node.name], *(x for x in order[::-1] if x.name in graph.nodes)]
            continue
        elif node.op in kinds.SELECTS and node.inputs[0] in known:
            chosen = node.inputs[1 if known[node.inputs[0]] else 2]
            if chosen not in known:  # a scalar arm takes its shape from the other one
                graph.add(node := identity(node.name, chosen, node.attr("T")))
        for body in node.bodies.values():
            outer = outer_tensors(node, body)
            prune_branches(
                body,
                {**(given or {})} | {arg: known[tensor] for arg, tensor in outer.items() if tensor in known},
            )
        if node.op == "IdentityN":
            known |= {f"{node.name}:{i}": known[x] for i, x in enumerate(node.inputs) if x in known}
        elif (value := scalar_result(node, known)) is not None:
            known[node.output] = value
    graph.nodes = {name: node for name, node in graph.nodes.items() if name not in gone}
    rewire(graph, bypassed)
    for node in graph.nodes.values():
        node.controls = [name for name in node.controls if name not in gone]


def _taken_body(node: Node, choice: Array) -> Graph:
    if node.op in kinds.IFS:
        return node.bodies["then_branch" if choice else "else_branch"]
    return node.bodies.get(f"branches/{int(choice)}") or node.bodies[f"branches/{len(node.bodies) - 1}"]


def trim_bundles(graph: Graph, wanted: list[str]) -> None:
    """Cut the unread results off each IdentityN, such as those that a branch kept for its gradient."""
    for scope in graph.scopes():
        bundles = [node for node in scope.sorted_nodes() if node.op == "IdentityN"]
        read = {*wanted, *scope.results, *(x for node in scope.nodes.values() for x in node.inputs)}
        for node in bundles:
            dtypes = node.attr("T")
            for port in range(len(node.inputs)):
                if f"{node.name}:{port}" not in read:
                    node.inputs[port] = scope.const(f"{node.name}/unused", 0.0, DType.float32)
                    dtypes[port] = DType.float32
            node.set(T=dtypes)
