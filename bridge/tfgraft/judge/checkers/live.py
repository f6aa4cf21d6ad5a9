"""Which nodes can run, given the predicates that are constant. TensorFlow evaluates those."""

from collections.abc import Callable, Iterable, Iterator

from tfgraft.graph import kinds
from tfgraft.graph.ir import Graph, Node, node_of, port_of
from tfgraft.graph.scopes import Scopes, outer_tensors
from tfgraft.judge.checkers.pointwise import NotPointwiseError, Region
from tfgraft.judge.original.intended import Intended, Site
from tfgraft.runtimes.arrays import Array

Evaluate = Callable[[Intended, list[str]], list[Array]]


def live_nodes(intended: Intended, evaluate: Evaluate, switches: Iterable[str]) -> list[Node]:
    """The nodes that the outputs read, less what a constant rules out or a switch multiplies by 0."""
    return list(
        _reachable(intended.graph, list(intended.outputs.values()), _taken(intended, evaluate, switches))
    )


def settle_selects(intended: Intended, evaluate: Evaluate) -> None:
    """A Select computes the arm that it does not take too, which cannot run on an input that has left."""
    graph, fed = intended.graph, set(map(node_of, intended.inputs.values()))
    needed = graph.part(intended.outputs.values())
    unfed = needed.downstream(set(needed.names_of(kinds.PIPELINES | {"Placeholder"})) - fed)
    selects = [node for node in needed.nodes_of(kinds.SELECTS) if node.name in unfed]
    taken = _taken(intended, evaluate, ()) if selects else {}
    for node in (node for node in selects if node.name in taken):
        Site(graph, node.output).become(
            "Identity", node.inputs[1 if taken[node.name] else 2], T=node.attr("T")
        )


def _taken(intended: Intended, evaluate: Evaluate, switches: Iterable[str]) -> dict[str, bool]:
    """For each conditional with a constant predicate, its value; for each product with a switch, whether that is on."""
    needed = intended.graph.part([*intended.inputs.values(), *intended.outputs.values()])
    probed = Intended(needed, intended.inputs, {}).copy()
    scopes, probes = Scopes(probed.graph), dict[str, str]()
    varying = probed.graph.downstream(map(node_of, intended.inputs.values()))
    varying |= probed.graph.value_dependents(probed.graph.names_of(kinds.RANDOM))
    varying |= probed.graph.downstream(n.name for n in probed.graph.nodes.values() if n.op == "Switch")
    pinned = probed.graph.nodes.keys() & set(map(node_of, switches))
    steered = probed.graph.downstream(pinned, through=kinds.ARITHMETIC | kinds.RESHAPERS) - varying
    for node in list(probed.graph.walk()):
        if node.op == "Mul" and node.name in varying:
            probes.update((node.name, x) for x in node.inputs if node_of(x) in steered)
        elif node.op in kinds.SWITCHES | kinds.IFS | kinds.SELECTS:
            region = Region(scopes, varying, {})
            try:
                probe = region.copy(node.inputs[node.op in kinds.SWITCHES])
            except NotPointwiseError:
                continue
            if not region.noise:
                probes[node.name] = probe
    values = evaluate(probed, list(probes.values())) if probes else []
    return {name: bool(value.flat[0]) for name, value in zip(probes, values, strict=True) if value.size == 1}


def _reachable(graph: Graph, results: list[str], taken: dict[str, bool]) -> Iterator[Node]:
    dead: set[str] = set()

    def is_dead(tensor: str) -> bool:
        return tensor in dead or node_of(tensor) in dead

    view = Graph()
    for node in graph.sorted_nodes():
        inputs = [tensor for tensor in node.inputs if not is_dead(tensor)]
        if node.op in kinds.MERGES:
            is_off = all(graph.producer(tensor).op in kinds.NEXT_ITERATION for tensor in inputs)
        else:
            is_off = len(inputs) < len(node.inputs) or not dead.isdisjoint(node.controls)
        if is_off:
            dead.add(node.name)
        elif node.name in taken and node.op in kinds.SWITCHES:
            dead.add(f"{node.name}:{int(not taken[node.name])}")
        elif node.name in taken and node.op in kinds.SELECTS:
            inputs = [node.inputs[1 if taken[node.name] else 2]]
        elif (node.op == "Mul" and taken.get(node.name) is False) or node.bodies:
            inputs = []
        view.add(Node(node.name, node.op, inputs))
    # What a loop or a branch reads depends on which of its results are read.
    ports: dict[str, set[int]] = {}
    while True:
        needed = view.behind(results)
        read = {*results, *view.read_by(needed)}
        found = {x: {port_of(y) for y in read if node_of(y) == x} for x in needed if graph.nodes[x].bodies}
        if found == ports:
            break
        ports = found
        for name in ports:
            view.nodes[name].inputs = _inputs_read(graph.nodes[name], ports[name])
    for name in needed:
        yield (node := graph.nodes[name])
        for key, body in node.bodies.items():
            if name not in taken or taken[name] == (key == "then_branch"):
                yield from _reachable(body, _results_used(node, key, ports[name]), taken)


def _results_used(node: Node, key: str, ports: set[int]) -> list[str]:
    """A body also gives what its gradient needs. In a loop, a result that a needed one reads is needed too."""
    body = node.bodies[key]
    if node.op in kinds.WHILES and key == "cond":
        return body.results
    if node.op in kinds.WHILES:
        cond = node.bodies["cond"]
        tested = cond.behind(cond.results)
        more = ports | {i for i, arg in enumerate(cond.args) if node_of(arg) in tested}
        ports = set()
        while more - ports:
            ports, behind = more, body.behind(body.results[port] for port in more)
            more = ports | {i for i, arg in enumerate(body.args) if node_of(arg) in behind}
    return [body.results[port] for port in sorted(ports) if port < len(body.results)]


def _inputs_read(node: Node, ports: set[int]) -> list[str]:
    """Leaves out the arguments that every body ignores, or only hands on."""
    ignored, read = set[str](), set[str]()
    for key, body in node.bodies.items():
        outer = outer_tensors(node, body)
        is_loop = node.op in kinds.WHILES
        computed = [
            x for x in _results_used(node, key, ports) if not is_loop or body.origin(x).output not in outer
        ]
        needed = {inner.output for inner in _reachable(body, computed, {})}
        ignored |= set(outer.values())
        given = zip(body.args[::-1], node.inputs[::-1], strict=False)
        read |= {tensor for arg, tensor in given if arg in needed or arg not in outer}
    return [
        x
        for index, x in enumerate(node.inputs)
        if x in read or x not in ignored or index == 0 or (node.op in kinds.WHILES and index in ports)
    ]
