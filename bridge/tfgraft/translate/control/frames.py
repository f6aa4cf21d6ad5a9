"""Rewrites TensorFlow 1's dataflow control flow as While and If nodes.

The bodies made here are closures: they read outer tensors by name, and their node lists those
tensors after its own inputs, so that it sorts after them.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TypeAlias

from tfgraft.graph.ir import Graph, Node, node_of, port_of

Context: TypeAlias = tuple[tuple[str, int], ...]
"""From the outside in: (frame name, _LOOP) or (predicate, the Switch port taken)."""

DATAFLOW_OPS = ("Enter", "Exit", "LoopCond", "Merge", "NextIteration", "Switch")
_LOOP = -1
_PLAIN = {f"Ref{op}": op for op in (*DATAFLOW_OPS, "Identity")}


def functional(graph: Graph, results: list[str]) -> Graph:
    """What `results` need of the graph, in running order, with functional control flow only."""
    nodes = {name: replace(node, op=_PLAIN.get(node.op, node.op)) for name, node in graph.nodes.items()}
    for node in nodes.values():
        node.bodies = {key: functional(body, body.results) for key, body in node.bodies.items()}
    if any(node.op == "Merge" for node in nodes.values()):
        _Frames(nodes).collapse()
    _start_flows_at_handles(nodes)
    return Graph(_needed(nodes, results), list(graph.args), list(results))


def _needed(
    nodes: dict[str, Node],
    tensors: Iterable[str],
    edges: Callable[[Node], Iterable[str]] = lambda node: map(node_of, node.inputs),
) -> dict[str, Node]:
    """The nodes that the tensors depend on, each after its inputs."""
    order: dict[str, Node] = {}
    seen = set()
    stack = [(node_of(tensor), False) for tensor in reversed(list(tensors))]
    while stack:
        name, is_ready = stack.pop()
        if is_ready:
            order[name] = nodes[name]
        elif name not in seen and name in nodes:
            seen.add(name)
            stack.append((name, True))
            stack.extend((before, False) for before in reversed(list(edges(nodes[name]))))
    return order


def _start_flows_at_handles(nodes: dict[str, Node]) -> None:
    """A TensorArray's contents travel in its flow, which before V3 began as an unrelated 0."""
    inner = [n for node in nodes.values() for body in node.bodies.values() for n in body.walk()]
    everything = {**{node.name: node for node in inner}, **nodes}
    loops = [node for node in everything.values() if "body" in node.bodies]
    starts = {arg: x for loop in loops for arg, x in zip(loop.bodies["body"].args, loop.inputs, strict=False)}

    def origin(tensor: str) -> Node | None:
        node = everything.get(node_of(tensor))
        while tensor in starts or (node is not None and node.op == "Identity"):
            tensor = starts[tensor] if tensor in starts or node is None else node.inputs[0]
            node = everything.get(node_of(tensor))
        return node

    for node in everything.values():
        if node.op.startswith("TensorArray") and len(node.inputs) > 1:
            handle, flow = origin(node.inputs[0]), origin(node.inputs[-1])
            if handle is not None and flow is not None and flow.op == "Const":
                flow.op, flow.inputs, flow.value = "TensorArrayFlow", [f"{handle.name}:0"], None


class _Frames:
    def __init__(self, nodes: dict[str, Node]) -> None:
        self.nodes = nodes
        self.contexts: dict[str, Context] = {}
        self.members: dict[Context, dict[str, Node]] = defaultdict(dict)
        self.joins: dict[Context, list[tuple[Node, list[str]]]] = defaultdict(list)
        """The Merges that end a conditional, by its false branch, with their inputs by port."""
        order = _needed(nodes, [f"{name}:0" for name in nodes], self._forward_edges)
        for node in order.values():
            self._place(node)

    def _forward_edges(self, node: Node) -> list[str]:
        names = [*map(node_of, node.inputs), *node.controls]
        return [name for name in names if name in self.nodes and not self._is_back_edge(name)]

    def _is_back_edge(self, name: str) -> bool:
        return self.nodes[name].op == "NextIteration"

    def _behind(self, tensor: str, ops: tuple[str, ...] = ("Switch", "Enter")) -> str:
        while (node := self.nodes[node_of(tensor)]).op in ops:
            tensor = node.inputs[0]
        return tensor

    def _context_of(self, tensor: str) -> Context:
        node = self.nodes[node_of(tensor)]
        context = self.contexts[node.name]
        if node.op != "Switch":
            return context
        predicate = self._behind(node.inputs[1], ("Identity", "Switch", "Enter"))
        if self.nodes[node_of(predicate)].op == "LoopCond":
            return context
        return (*context, (predicate, port_of(tensor)))

    def _place(self, node: Node) -> None:
        inputs = [tensor for tensor in node.inputs if not self._is_back_edge(node_of(tensor))]
        contexts = [self._context_of(tensor) for tensor in inputs]
        controls = [self.contexts[name] for name in node.controls if name in self.contexts]
        context = max(contexts + controls, key=len, default=())
        if node.op == "Enter":
            context = (*context, (node.attr("frame_name"), _LOOP))
        elif node.op == "Exit":
            context = context[:-1]
        elif node.op == "Merge" and len(inputs) == len(node.inputs) == 2:
            fork = next((i for i, (x, y) in enumerate(zip(*contexts, strict=False)) if x != y), None)
            if fork is not None and contexts[0][fork][0] == contexts[1][fork][0]:
                context, (predicate, port) = contexts[0][:fork], contexts[0][fork]
                self.joins[(*context, (predicate, 0))].append((node, inputs[:: -1 if port else 1]))
        self.contexts[node.name] = context
        self.members[context][node.name] = node

    def collapse(self) -> None:
        """Replace each loop and conditional by one node, from the inside out."""
        exits = defaultdict(list)
        for node in self.nodes.values():
            if node.op == "Exit":
                exits[self._context_of(node.inputs[0])].append(node)
        rewired = {name: list(map(self._behind, node.inputs)) for name, node in self.nodes.items()}
        for context, joins in self.joins.items():
            self.joins[context] = [(merge, list(map(self._behind, pair))) for merge, pair in joins]
        for name, inputs in rewired.items():
            self.nodes[name].inputs = inputs
        for context in sorted([*exits, *self.joins], key=len, reverse=True):
            if context in exits:
                self._collapse_loop(context, exits[context])
            else:
                self._collapse_conditional(context)

    def _closure(self, context: Context, args: list[str], results: list[str]) -> Graph:
        return Graph(_needed(self.members[context], results), args, results)

    def _add(self, context: Context, node: Node, ends: Iterable[tuple[Node, int]]) -> None:
        """Add a While or If to the enclosing context, and let the Exits or Merges read it."""
        for body in node.bodies.values():
            reads = [tensor for inner in body.nodes.values() for tensor in inner.inputs]
            outer = [t for t in reads + body.results if node_of(t) not in body.nodes]
            node.inputs += [tensor for tensor in dict.fromkeys(outer) if tensor not in body.args]
        self.nodes[node.name] = self.members[context[:-1]][node.name] = node
        for end, port in ends:
            end.op, end.inputs = "Identity", [f"{node.name}:{port}"]
            end.attrs = {"T": end.attrs["T"]}

    def _collapse_loop(self, context: Context, exits: list[Node]) -> None:
        members = self.members[context]
        [test] = [node for node in members.values() if node.op == "LoopCond"]
        merges = [node for node in members.values() if node.op == "Merge"]
        starts, steps = [], []
        for merge in merges:
            start, step = sorted(merge.inputs, key=lambda t: self._is_back_edge(node_of(t)))
            starts.append(start)
            steps.append(self.nodes[node_of(step)].inputs[0])
            del members[merge.name]
        args = [f"{merge.name}:0" for merge in merges]
        cond, body = self._closure(context, args, test.inputs), self._closure(context, args, steps)
        bodies = {"cond": cond, "body": body}
        loop = Node(f"{test.name}__while", "While", starts, {}, bodies=bodies)
        self._add(context, loop, [(end, args.index(end.inputs[0])) for end in exits])

    def _collapse_conditional(self, context: Context) -> None:
        """One If for each set of Merges that share work: a predicate may serve several in a row."""
        predicate = context[-1][0]
        branches = [context, (*context[:-1], (predicate, 1))]
        groups: list[tuple[set[str], list[tuple[Node, list[str]]]]] = []
        for merge, pair in self.joins[context]:
            sides = zip(branches, pair, strict=True)
            work = {name for side, result in sides for name in _needed(self.members[side], [result])}
            joins = [(merge, pair)]
            for group in [group for group in groups if not work.isdisjoint(group[0])]:
                groups.remove(group)
                work, joins = work | group[0], group[1] + joins
            groups.append((work, joins))
        for _, joins in groups:
            bodies = {
                key: self._closure(branches[port], [], [pair[port] for _, pair in joins])
                for key, port in (("then_branch", 1), ("else_branch", 0))
            }
            node = Node(f"{joins[0][0].name}__if", "If", [predicate], {}, bodies=bodies)
            self._add(context, node, [(merge, port) for port, (merge, _) in enumerate(joins)])
