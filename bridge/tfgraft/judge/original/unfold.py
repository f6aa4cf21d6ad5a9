"""The nodes of a stored GraphDef, with each call replaced by its function's nodes.

Only names and edges are ours. Ops, attributes and weights stay the file's own protobufs, for TensorFlow to read.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from tfgraft.graph import kinds
from tfgraft.graph.ir import Graph, Node, as_tensor, placeholder
from tfgraft.graph.signature import output_labels
from tfgraft.plan import Address
from tfgraft.runtimes.dtypes import DType


def unfold(graph_def: Any, names: Mapping[Address, str], roots: Iterable[str] | None = None) -> Graph:
    """With `roots`, only what those nodes need. A node of a function is called what `names` says."""
    graph, known = Graph(), {proto.name for proto in graph_def.node}
    for proto in graph_def.node:
        inputs, controls = _edges(proto)
        controls = [name for name in controls if name in known]
        graph.add(Node(proto.name, proto.op, list(map(as_tensor, inputs)), dict(proto.attr), controls))
    if roots is not None:
        graph = Graph(graph.upstream(known.intersection(roots), controls=True))
    _Library(graph_def, names).expand(graph, {name: (name,) for name in graph.nodes})
    return graph


def _edges(proto: Any) -> tuple[list[str], list[str]]:
    edges = list(proto.input)
    return [x for x in edges if not x.startswith("^")], [x[1:] for x in edges if x.startswith("^")]


class _Library:
    def __init__(self, graph_def: Any, names: Mapping[Address, str]) -> None:
        self._functions = {function.signature.name: function for function in graph_def.library.function}
        self._names = names

    def _name(self, *address: str) -> str:
        return self._names.get(address) or "/".join(address)

    def expand(self, graph: Graph, addresses: Mapping[str, Address]) -> None:
        """Give the nodes at `addresses` their bodies, and inline the calls."""
        returned: dict[str, str] = {}
        for name, address in addresses.items() if self._functions else ():
            node = graph.nodes[name]
            called = {"f": node.op} if node.op in self._functions else {}
            for key, attr in list(node.attrs.items()):
                listed = {f"{key}/{index}": function.name for index, function in enumerate(attr.list.func)}
                if found := {key: attr.func.name} if attr.func.name in self._functions else listed:
                    called |= found
                    del node.attrs[key]
            node.bodies = {key: self._body(function, (*address, key)) for key, function in called.items()}
            if node.op in kinds.CALLS or node.op in self._functions:
                results = self._functions[called["f"]].signature.output_arg
                returned |= _inline(graph, node, [DType(result.type) for result in results])
        # To need one result of a call is not to need the others.
        for node in graph.nodes.values() if returned else ():
            node.inputs = [_past(returned, tensor) for tensor in node.inputs]
        graph.results = [_past(returned, tensor) for tensor in graph.results]

    def _body(self, function_name: str, address: Address) -> Graph:
        function, body = self._functions[function_name], Graph()
        tensors = {}  # by their spelling within the function
        for arg in function.signature.input_arg:
            tensors[arg.name] = body.add(placeholder(self._name(*address, arg.name), DType(arg.type), None))
        body.args = list(tensors.values())
        nodes = {x.name: Node(self._name(*address, x.name), x.op, [], {**x.attr}) for x in function.node_def}
        for name, node in nodes.items():
            body.add(node)
            callee = self._functions.get(node.op)
            labels = [f"{x.name}:0" for x in callee.signature.output_arg] if callee else output_labels(node)
            tensors |= {f"{name}:{label}": f"{node.name}:{port}" for port, label in enumerate(labels)}

        def tensor(spelt: str) -> str:
            """An op that TensorFlow does not know has no labels."""
            return tensors.get(spelt) or f"{nodes[spelt.partition(':')[0]].name}:{spelt.rpartition(':')[2]}"

        for proto in function.node_def:
            inputs, controls = _edges(proto)
            nodes[proto.name].inputs = list(map(tensor, inputs))
            nodes[proto.name].controls = [nodes[name].name for name in controls if name in nodes]
        body.results = [tensor(function.ret[result.name]) for result in function.signature.output_arg]
        if effects := [nodes[name].name for name in function.control_ret.values()]:
            body.add(Node(self._name(*address), kinds.SIDE_EFFECTS, controls=effects))
        self.expand(body, {node.name: (*address, name) for name, node in nodes.items()})
        return body


def _past(returned: Mapping[str, str], tensor: str) -> str:
    while tensor in returned:
        tensor = returned[tensor]
    return tensor


def move_in(graph: Graph, holder: Node, body: Graph, arguments: list[str]) -> list[str]:
    """Put the nodes of one of `holder`'s bodies into `graph`. Returns its results there."""
    outer = dict(zip(body.args, arguments, strict=True))
    for node in body.nodes.values():
        if node.op == kinds.SIDE_EFFECTS or node.output in outer:
            continue
        # A node that reads nothing else in the body waits for whatever the holder waits for.
        if all(tensor in outer for tensor in node.inputs):
            node.controls = [*node.controls, *holder.controls]
        node.inputs = [outer.get(tensor, tensor) for tensor in node.inputs]
        graph.add(node)
    return [outer.get(tensor, tensor) for tensor in body.results]


def _inline(graph: Graph, call: Node, dtypes: list[DType]) -> dict[str, str]:
    """The call stays as a node that hands its results on. Returns them, if there are several."""
    body = call.bodies.pop("f")
    call.inputs, call.attrs = move_in(graph, call, body, call.inputs), {}
    call.controls += [name for x in body.nodes.values() if x.op == kinds.SIDE_EFFECTS for name in x.controls]
    call.op = ("NoOp", "Identity", "IdentityN")[min(len(dtypes), 2)]
    if dtypes:
        call.set(T=dtypes if len(dtypes) > 1 else dtypes[0])
    return {f"{call.name}:{port}": x for port, x in enumerate(call.inputs) if len(dtypes) > 1}
