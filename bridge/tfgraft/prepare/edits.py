"""The converter's plain changes to a graph, which decide nothing. The judge uses none of them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tfgraft.errors import RequestError
from tfgraft.graph import kinds
from tfgraft.graph.effects import is_observer, is_unsafe, tainted_by
from tfgraft.graph.ir import Graph, Node, constant, identity, make_node, node_of, placeholder, port_of, short
from tfgraft.graph.scopes import predicate_index
from tfgraft.graph.signature import dtype_of, output_dtypes
from tfgraft.runtimes.dtypes import DType
from tfgraft.sources.inline import rewire, splice


def substitute(graph: Graph, tensor: str, node: Node) -> str:
    """Let `node` stand for `tensor`. It takes the producer's name, unless that has other outputs too."""
    if len(output_dtypes(graph.producer(tensor))) <= 1:
        node.name = node_of(tensor)
        return graph.add(node)
    node.name = graph.fresh_name(tensor.replace(":", "_"))
    rewire(graph, {tensor: node.output})
    return graph.add(node)


def cut(graph: Graph, tensor: str, shape: Sequence[int | None] | None) -> str:
    """Make `tensor` an input, and return the new placeholder's tensor."""
    return substitute(graph, tensor, placeholder("", dtype_of(graph, tensor), shape))


def pin(graph: Graph, tensor: str, value: Any, opposite_at: Iterable[str] = ()) -> None:
    """Make `tensor` a constant, which a random op draws for each element.

    The conditionals named in `opposite_at` take their other branch.
    """
    graph = next(scope for scope in graph.scopes() if node_of(tensor) in scope.nodes)
    dtype, node = dtype_of(graph, tensor), graph.producer(tensor)
    if dtype == DType.resource:
        dtype = node.attr("dtype")
        for reader in graph.consumers()[node.name]:
            if reader.op == "ReadVariableOp":
                pin(graph, reader.output, value)
        return
    try:
        pinned = constant("", value, dtype)
        exact = dtype.is_floating or dtype == DType.string or (pinned.value == value).all()
    except (ValueError, TypeError, OverflowError):
        exact = False
    if not exact:
        raise RequestError(f"--set {short(tensor)}={value}: that tensor is {dtype.name}. Give such a value.")
    if node.op in kinds.SHAPED_NOISE and not np.ndim(value):
        pinned.name, shape = graph.fresh_name(f"{node.name}/draw"), node.inputs[0]
        pinned.controls = [] if shape in graph.args else [node_of(shape)]  # to share a loop's frame
        pinned = make_node("", "Fill", shape, graph.add(pinned), T=dtype, index_type=dtype_of(graph, shape))
    substitute(graph, tensor, pinned)
    opposite = set(opposite_at)
    for scope in graph.scopes() if opposite else ():
        for gate in [node for node in scope.nodes.values() if node.name in opposite]:
            index = predicate_index(gate)
            gate.inputs[index] = scope.make(f"{gate.name}/not", "LogicalNot", gate.inputs[index])


def use_statistics(graph: Graph, stored: Mapping[str, str]) -> None:
    """Let each stored tensor stand for a batch statistic: a fused op's output 1 or 2, or a reduction."""
    for statistic, tensor in stored.items():
        node, dtype = graph.producer(statistic), dtype_of(graph, statistic)
        if node.op in kinds.FUSED_BATCH_NORMS:
            node.inputs[2 + port_of(statistic)] = tensor
            node.set(is_training=False)
            node.attrs.pop("exponential_avg_factor", None)
            continue
        cast = make_node(f"{node.name}/cast", "Cast", tensor, SrcT=dtype_of(graph, tensor), DstT=dtype)
        shape = graph.const(f"{node.name}/shape", _statistic_shape(graph, node), DType.int32)
        graph.make(node.name, "Reshape", graph.add(cast), shape, T=dtype)


def _statistic_shape(graph: Graph, statistic: Node) -> list[int]:
    reduction = graph.part([statistic.output], until=("Mean", "Sum")).nodes_of(("Mean", "Sum"))[0]
    axes = graph.origin(reduction.inputs[1]).value
    if axes is None or not reduction.attr("keep_dims"):
        return [-1]
    rank = axes.size + 1
    return [1 if axis in axes % rank else -1 for axis in range(rank)]


def resize_by(graph: Graph, image: str, name: str, factors: Sequence[int], op: str) -> None:
    """Make node `name` a half-pixel resize of `image` by whole factors."""
    whole, shape = DType.int32, graph.make(f"{name}/image_shape", "Shape", image, T=DType.float32)
    axes = graph.const(f"{name}/axes", [1, 2], whole)
    old = graph.make(f"{name}/old_size", "Gather", shape, axes, Tparams=whole, Tindices=whole)
    size = graph.make(f"{name}/new_size", "Mul", old, graph.const(f"{name}/factors", factors, whole), T=whole)
    graph.make(name, op, image, size, T=DType.float32, half_pixel_centers=True)


def compute_both_branches(graph: Graph, join: str, switches: Iterable[str], arms: Sequence[str]) -> None:
    """Turn a conditional into a Select. A TensorFlow 1 Merge needs its `switches` and (true, false) `arms`."""
    node = graph.nodes[join]
    if node.op in kinds.IFS:
        results = []
        for key in ("then_branch", "else_branch"):
            call = Node(f"{join}/{key}", "PartitionedCall").set(Tout=node.attr("Tout"))
            splice(graph, call, node.bodies[key], node.inputs[1:])
            results.append(node.bodies[key].results)
        choices = [
            graph.make(f"{join}/choice_{port}", "SelectV2", node.inputs[0], *pair, T=dtype)
            for port, (dtype, *pair) in enumerate(zip(node.attr("Tout"), *results, strict=True))
        ]
        graph.make(join, "IdentityN", *choices, T=node.attr("Tout"))
        return
    gates = [graph.nodes[name] for name in switches]
    graph.make(join, "SelectV2", gates[0].inputs[1], *arms, T=node.attr("T"))
    rewire(graph, {f"{gate.name}:{port}": gate.inputs[0] for gate in gates for port in (0, 1)})


def drop_orphaned_updates(graph: Graph) -> None:
    """Freezing leaves assignments that point at constants, and TensorFlow will not import those."""
    for node in list(graph.nodes.values()):
        if node.op not in ("RefSwitch", "RefEnter", "RefIdentity", *kinds.ASSIGNMENTS):
            continue
        target = graph.origin(node.inputs[0])
        if target.op not in ("Const", "Placeholder"):
            continue
        if node.op.startswith("Ref"):
            node.op = node.op.removeprefix("Ref")
        elif not node.op.endswith("VariableOp"):
            skip_update(graph, node.name)


def skip_update(graph: Graph, name: str) -> None:
    """Let an assignment hand on its variable unchanged."""
    update = graph.nodes[name]
    graph.add(identity(name, update.inputs[0], update.attr("T")))
    graph.nodes[name].controls = update.controls


def prune(graph: Graph, tensors: Iterable[str]) -> None:
    """Keep only the arguments and what `tensors` need."""
    needed = graph.upstream(map(node_of, [*graph.args, *tensors]), controls=True)
    graph.nodes = {name: node for name, node in graph.nodes.items() if name in needed}


def confine(graph: Graph, tensors: Sequence[str], unwanted: Callable[[Node], bool] = is_unsafe) -> None:
    """Prune to `tensors`, cutting off unwanted nodes and what they feed unless a result needs them."""
    for node in filter(is_observer, graph.nodes.values()):
        graph.nodes[node.name] = identity(node.name, node.inputs[0], dtype_of(graph, node.inputs[0]))
        graph.nodes[node.name].controls = node.controls
    prune(graph, tensors)
    for body in (body for node in graph.nodes.values() for body in node.bodies.values()):
        confine(body, [*body.results, *(x.output for x in body.nodes.values() if x.op == kinds.SIDE_EFFECTS)])
    tainted = tainted_by(graph, unwanted)
    for node in graph.nodes.values():
        node.controls = [name for name in node.controls if name not in tainted]
    prune(graph, tensors)
