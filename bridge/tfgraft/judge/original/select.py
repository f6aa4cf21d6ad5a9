"""Selects the nodes that TensorFlow is given: those that are needed, and none that could reach outside."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import replace

from tfgraft.graph import kinds
from tfgraft.graph.effects import is_observer, is_unsafe, tainted_by
from tfgraft.graph.ir import Graph, Node, identity, node_of, port_of
from tfgraft.graph.signature import dtype_of, output_dtypes
from tfgraft.judge.original.intended import Intended, Site
from tfgraft.runtimes.dtypes import DType

_BOUNDS = kinds.SWITCHES | kinds.MERGES


def select(graph: Graph, roots: Iterable[str], unwanted: Callable[[Node], bool] = is_unsafe) -> Graph:
    """A copy of what the nodes in `roots` need. It waits for no unwanted node, and no node that only looks."""
    roots, part = [*map(node_of, graph.args), *roots], Graph()
    for node in graph.upstream(roots, controls=True).values():
        if is_observer(node):
            plain = identity(node.name, node.inputs[0], dtype_of(graph, node.inputs[0]))
            node = replace(plain, controls=node.controls)
        bodies = {
            key: select(body, [*map(node_of, body.results), *body.names_of({kinds.SIDE_EFFECTS})])
            for key, body in node.bodies.items()
        }
        part.add(Node(node.name, node.op, [*node.inputs], {**node.attrs}, node.controls, bodies, node.value))
    tainted = tainted_by(part, unwanted)
    for node in part.nodes.values():
        node.controls = [name for name in node.controls if name not in tainted and name in part.nodes]
    return Graph(part.upstream(roots, controls=True), [*graph.args], [*graph.results])


def runnable(
    model: Intended, roots: Collection[str], state: Collection[str] = (), is_vetted: bool = True
) -> Graph:
    """What `roots` need when the model's inputs are fed. Only the variables in `state` are still assigned.

    In a vetted model, whatever reaches outside is known to serve only branches that are not taken.
    """
    fed = set(model.inputs.values())

    def is_unfed(node: Node) -> bool:
        return node.op in kinds.PIPELINES or (node.op == "Placeholder" and node.output not in fed)

    def is_unwanted(node: Node) -> bool:
        if node.op in kinds.ASSIGNMENTS:
            return model.graph.origin(node.inputs[0]).name not in state
        return is_unfed(node) or is_unsafe(node)

    graph = select(model.graph, roots := [*map(node_of, fed), *roots], is_unwanted)
    # TensorFlow loads even a branch that is not taken, and wants its inputs fed.
    unused = [
        (scope, node)
        for scope in graph.scopes()
        for node in scope.nodes.values()
        if (scope is graph and is_unfed(node)) or (is_vetted and is_unsafe(node))
    ]
    for scope, node in unused:
        _leave_blank(scope, node)
    return select(graph, roots, is_unwanted) if unused else graph


def without_unread(graph: Graph, wanted: Collection[str]) -> Graph:
    """A view in which a call hands on only the results that are `wanted` or read, so that no other is computed."""
    view, read = Graph(dict(graph.nodes)), {*wanted, *graph.read_by(graph.nodes)}
    for call in graph.nodes_of({"IdentityN"}):
        ports, dtypes = range(len(call.inputs)), call.attr("T")
        if kept := [port for port in ports if f"{call.name}:{port}" in read]:
            sources = [port if port in kept else kept[0] for port in ports]
            inputs = [call.inputs[port] for port in sources]
            view.add(replace(call.copy(), inputs=inputs).set(T=[dtypes[port] for port in sources]))
    return view


def _leave_blank(graph: Graph, node: Node) -> None:
    """Zeros stand for the node, within its own branch. If they are ever used, the outputs will differ."""
    blanks, dtypes = [], output_dtypes(node)
    gate, site = gate_of(graph, node.output), Site(graph, node.output)
    if not dtypes or DType.variant in dtypes:
        return
    for port, dtype in enumerate(dtypes):
        if dtype == DType.resource:
            name = f"{node.name}/blank_{port}"
            blank = site.add("VarHandleOp", dtype=DType.float32, shape=None, shared_name=name)
        else:
            zero = site.constant(b"" if dtype == DType.string else 0, dtype)
            blank = site.add("PlaceholderWithDefault", zero, dtype=dtype, shape=None)
        if gate:
            blank = f"{node_of(site.add('Switch', blank, graph.producer(gate).inputs[1], T=dtype))}:{port_of(gate)}"
        blanks.append(blank)
    graph.add(replace(site.node("IdentityN", *blanks, T=dtypes), name=node.name))


def gate_of(graph: Graph, tensor: str) -> str | None:
    """The output of a TensorFlow 1 Switch that decides whether the tensor is computed."""
    branch = graph.part([tensor], until=_BOUNDS).nodes.values()
    reads = [tensor, *(x for node in branch if node.op not in _BOUNDS for x in node.inputs)]
    return next((x for x in reads if graph.producer(x).op in kinds.SWITCHES), None)
