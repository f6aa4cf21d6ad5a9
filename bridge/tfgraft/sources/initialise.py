"""Has TensorFlow run the ops that set a model up, for the values that they leave behind."""

from collections.abc import Sequence
from pathlib import Path

from tfgraft.graph import kinds
from tfgraft.graph.effects import require_safe
from tfgraft.graph.ir import Graph, Node, identity, make_node
from tfgraft.graph.run import open_session
from tfgraft.graph.signature import output_dtypes
from tfgraft.runtimes.arrays import Array
from tfgraft.sources.source import Source
from tfgraft.sources.variables import add_assignment


def apply_main_op(source: Source, main_op: str, seconds: float) -> None:
    """A SavedModel's main op may assign variables, which then have those values and not the checkpoint's."""
    graph = source.graph
    steps: dict[str, list[Node]] = {}
    for node in Graph(graph.upstream([main_op], controls=True)).nodes_of(kinds.WRITES):
        steps.setdefault(graph.origin(node.inputs[0]).name, []).append(node)
    # A main op that also restores a variable means that to be its value.
    restoring = {x.name for x in source.loaders.values()}
    steps = {name: nodes for name, nodes in steps.items() if restoring.isdisjoint(x.name for x in nodes)}
    is_read = {
        graph.origin(x).name for node in graph.behind(source.outputs.values()).values() for x in node.inputs
    }
    _set_up(source, steps, [name for name in steps if name in is_read or not source.outputs], seconds)


def initialise_locals(source: Source, variables: list[str], seconds: float) -> None:
    """Those of `variables` that are local, and have no value yet, get their first one."""
    unset = {name: x for name, x in source.local_variables.items() if name not in source.loaders}
    steps = {name: [source.graph.nodes[initialiser]] for name, initialiser in unset.items()}
    _set_up(source, steps, [name for name in variables if name in steps], seconds)


def _set_up(source: Source, steps: dict[str, list[Node]], wanted: list[str], seconds: float) -> None:
    """`steps` holds the writes to each variable."""
    graph, variables = source.graph, [source.graph.nodes[name] for name in wanted]
    if not variables:
        return
    needed = graph.upstream(x.name for variable in variables for x in steps[variable.name]).keys()
    names = [x.name for name, nodes in steps.items() if name in needed for x in nodes]
    reads = [_read(variable) for variable in variables]
    for variable, value in zip(variables, values_after(source, names, reads, seconds), strict=True):
        held = graph.const(graph.fresh_name(f"{variable.name}/set_up"), value, variable.attr("dtype"))
        source.loaders[variable.name] = add_assignment(graph, variable, held)


def _read(variable: Node) -> Node:
    name, dtype = f"{variable.name}/after_set_up", variable.attr("dtype")
    if variable.op == "VarHandleOp":
        return make_node(name, "ReadVariableOp", variable.output, dtype=dtype)
    return identity(name, variable.output, dtype)


def values_after(source: Source, steps: Sequence[str], reads: Sequence[Node], seconds: float) -> list[Array]:
    """Every output of `reads`, once the variables are restored and the nodes in `steps` have run."""
    whole = Graph({**source.graph.nodes, **{node.name: node for node in reads}})
    graph = Graph(whole.upstream([*steps, *(x.name for x in reads)], until=kinds.RESTORES)).copy()
    restored = {x for x in graph.read_by(graph.nodes) if whole.producer(x).op in kinds.RESTORES}
    values = {tensor: graph.const(tensor.replace(":", "/"), source.value_of(tensor)) for tensor in restored}
    graph.nodes = {name: node for name, node in graph.nodes.items() if node.op not in kinds.RESTORES}
    loads = []
    for node in list(graph.nodes.values()):
        node.inputs = [values.get(tensor, tensor) for tensor in node.inputs]
        # The nodes that only group others are left out, and their order is kept.
        node.controls = list(
            whole.upstream(node.controls, controls=True, through={"NoOp"}).keys() & graph.nodes.keys()
        )
        if node.name in source.loaders:
            value = graph.const(f"{node.name}/stored", source.stored_value(node.name))
            loads.append(add_assignment(graph, node, value).name)
    require_safe(graph, lambda x: x.op in kinds.FILE_TABLE_FILLS and _is_asset(source, graph, x.inputs[1]))
    with open_session(graph, seconds) as session:
        session.run([], targets=loads)
        session.run([], targets=steps)
        return session.run([f"{x.name}:{port}" for x in reads for port in range(len(output_dtypes(x)))])


def _is_asset(source: Source, graph: Graph, tensor: str) -> bool:
    value = graph.origin(tensor).value
    if source.assets is None or value is None or value.size != 1:
        return False
    folder = source.assets.parent.resolve() / source.assets.name
    return Path(value.item().decode()).resolve().is_relative_to(folder)
