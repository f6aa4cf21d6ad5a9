"""Walk, rewire and tidy a graphsurgeon graph, subgraphs included, in linear time."""

from collections import ChainMap
from collections.abc import Iterable, Iterator

import onnx_graphsurgeon as gs

from tfgraft_passes.records import PassError


def subgraphs(node: gs.Node) -> list[gs.Graph]:
    """The bodies of a Loop, If or Scan."""
    return [value for value in node.attrs.values() if isinstance(value, gs.Graph)]


def walk(graph: gs.Graph) -> Iterator[gs.Node]:
    """Every node, each followed by those of its bodies. The caller may edit meanwhile."""
    for node in list(graph.nodes):
        yield node
        for body in subgraphs(node) if node.attrs else ():
            yield from walk(body)


def scopes(graph: gs.Graph) -> list[gs.Graph]:
    """The graph and every body nested in it."""
    return [graph, *(body for node in walk(graph) for body in subgraphs(node))]


class Names:
    """Hands out each name once, numbering the repeats."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._repeats = dict.fromkeys(taken, 0)

    def claim(self, wish: str) -> str:
        name = wish
        while name in self._repeats:
            self._repeats[wish] += 1
            name = f"{wish}__{self._repeats[wish]}"
        self._repeats[name] = 0
        return name

    def release(self, name: str) -> None:
        self._repeats.pop(name, None)


def replace_uses(graph: gs.Graph, old: gs.Tensor, new: gs.Tensor) -> None:
    """Make every reader of `old` read `new`. Outputs keep their names."""
    for reader in list(old.outputs):
        # A node that makes `new` out of `old` must go on reading `old`.
        if not any(output is new for output in reader.outputs):
            reader.inputs = [new if tensor is old else tensor for tensor in reader.inputs]
    name = old.name
    for scope in scopes(graph):
        for index in [index for index, tensor in enumerate(scope.outputs) if tensor is old]:
            old.name = f"{name}__replaced"
            scope.outputs[index] = _copy_as(scope, new, name, like=old)


def _copy_as(scope: gs.Graph, source: gs.Tensor, name: str, like: gs.Tensor) -> gs.Variable:
    copy = gs.Variable(name, like.dtype, like.shape, getattr(like, "type", "tensor_type"))
    scope.nodes.append(gs.Node("Identity", f"{name}__output", inputs=[source], outputs=[copy]))
    return copy


def tidy(graph: gs.Graph) -> None:
    """Drop dead nodes, sort the rest, and make names unique. Graph inputs stay.

    Raises PassError on a cycle or on a tensor that nothing defines.
    """
    if _wiring(graph) != vars(graph).get("tidy_wiring"):
        _sort(graph, ChainMap(), ChainMap(), nested=False)
        relink(graph)
        _make_names_unique(graph)
        graph.tidy_wiring = _wiring(graph)


def _wiring(graph: gs.Graph) -> int:
    """A hash of all that `tidy` looks at. Most passes change nothing, and this takes a tenth of the time."""
    facts: list[object] = []
    for scope in (pending := [graph]):
        facts += [(id(tensor), tensor.name) for tensor in (*scope.inputs, *scope.outputs)]
        for node in scope.nodes:
            facts += (id(node), node.name, len(node.inputs))
            for tensor in (*node.inputs, *node.outputs):
                facts += (id(tensor), tensor.name, len(tensor.inputs), len(tensor.outputs))
            pending += subgraphs(node) if node.attrs else ()
    return hash(tuple(facts))


def relink(graph: gs.Graph) -> None:
    """Rebuild each tensor's lists of producers and readers from the nodes."""
    nodes = list(walk(graph))
    for tensor in _tensors(graph):
        list.clear(tensor.inputs)
        list.clear(tensor.outputs)
    # Graphsurgeon's own list methods search by value, which is quadratic in the fan-out.
    for node in nodes:
        for tensor in node.inputs:
            list.append(tensor.outputs, node)
        for tensor in node.outputs:
            list.append(tensor.inputs, node)


def _tensors(graph: gs.Graph) -> list[gs.Tensor]:
    """Every tensor once: the interface, then what nodes make, then what they only read."""
    nested = scopes(graph)
    nodes = [node for scope in nested for node in scope.nodes]
    found = [*graph.inputs, *graph.outputs]
    found += [tensor for node in nodes for tensor in node.outputs]
    found += [tensor for scope in nested for tensor in scope.inputs]
    found += [tensor for node in nodes for tensor in node.inputs]
    return list({id(tensor): tensor for tensor in found}.values())


def _make_names_unique(graph: gs.Graph) -> None:
    named = [tensor for tensor in _tensors(graph) if tensor.name or isinstance(tensor, gs.Constant)]
    for items in (named, list(walk(graph))):
        names, seen = Names(item.name for item in items), set()
        for item in items:
            if item.name in seen or not item.name:
                item.name = names.claim(item.name or getattr(item, "op", "constant"))
            seen.add(item.name)


def _sort(
    graph: gs.Graph, outer_ids: ChainMap[int, gs.Tensor], outer_names: ChainMap[str, gs.Tensor], nested: bool
) -> list[gs.Tensor]:
    """Keep the nodes that the outputs need, in order; return what is read from outside."""
    producers = {id(tensor): node for node in graph.nodes for tensor in node.outputs}
    defined = [*graph.inputs, *(tensor for node in graph.nodes for tensor in node.outputs)]
    local = {id(tensor): tensor for tensor in defined}
    ids = outer_ids.new_child(local)
    names = outer_names.new_child({tensor.name: tensor for tensor in defined})
    captured: dict[int, gs.Tensor] = {}

    def bind(tensors: list[gs.Tensor], reader: str) -> None:
        for index, tensor in enumerate(tensors):
            if id(tensor) in local or isinstance(tensor, gs.Constant) or not tensor.name:
                continue
            if id(tensor) not in ids:
                # ONNX refers to tensors by name, so an importer may leave a second object.
                if tensor.name not in names:
                    raise PassError(f"{reader} reads {tensor.name!r}, which nothing defines")
                tensor = names[tensor.name]
                list.__setitem__(tensors, index, tensor)
            if id(tensor) not in local:
                captured[id(tensor)] = tensor

    def needs(node: gs.Node) -> Iterator[gs.Node]:
        bind(node.inputs, f"node {node.name!r}")
        read = list(node.inputs)
        for body in subgraphs(node):
            from_outside = _sort(body, ids, names, nested=True)
            bind(from_outside, f"node {node.name!r}")
            read += from_outside
        return (producers[id(t)] for t in read if t.name and id(t) in producers)

    bind(graph.outputs, "an output of the graph")
    if nested:
        # Runtimes want each result of a body made by a node of that body, once.
        returned = set()
        for index, tensor in enumerate(graph.outputs):
            if id(tensor) not in producers or id(tensor) in returned:
                copy = _copy_as(graph, tensor, f"{tensor.name}__result", like=tensor)
                graph.outputs[index] = local[id(copy)] = copy
                producers[id(copy)] = graph.nodes[-1]
            returned.add(id(tensor))

    needed: dict[int, list[gs.Node]] = {}
    pending = [producers[id(tensor)] for tensor in graph.outputs if id(tensor) in producers]
    while pending:
        node = pending.pop()
        if id(node) not in needed:
            needed[id(node)] = list(needs(node))
            pending += needed[id(node)]
    graph.nodes = _in_order([node for node in graph.nodes if id(node) in needed], needed)
    return list(captured.values())


def _in_order(nodes: list[gs.Node], needs: dict[int, list[gs.Node]]) -> list[gs.Node]:
    """A topological order that leaves an already sorted list as it is."""
    done: dict[int, gs.Node] = {}
    for root in nodes:
        if id(root) in done:
            continue
        path, on_path = [(root, iter(needs[id(root)]))], {id(root)}
        while path:
            node, rest = path[-1]
            needed = next((other for other in rest if id(other) not in done), None)
            if needed is None:
                done[id(node)] = path.pop()[0]
            elif id(needed) in on_path:
                raise PassError(f"the graph has a cycle through node {needed.name!r}")
            else:
                on_path.add(id(needed))
                path.append((needed, iter(needs[id(needed)])))
    return list(done.values())


def has_loops(graph: gs.Graph) -> bool:
    return any(node.op in ("Loop", "Scan") for node in walk(graph))
