"""Starts TensorFlow on the user's model. Its own ops restore the variables and fill the tables."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path

from tfgraft.graph import kinds
from tfgraft.graph.effects import is_observer, is_unsafe, require_safe
from tfgraft.graph.ir import Graph, Node
from tfgraft.graph.run import open_session
from tfgraft.judge.original.cpu import for_any_cpu
from tfgraft.judge.original.intended import Site, Stored, redirect, value_of
from tfgraft.judge.original.select import select
from tfgraft.plan import Original, Plan, TracedFunction
from tfgraft.request.recipe import Recipe
from tfgraft.runtimes.arrays import Array
from tfgraft.runtimes.contrib_ops import DETECTION
from tfgraft.runtimes.dtypes import DType
from tfgraft.runtimes.plain_sessions import PlainSession
from tfgraft.runtimes.tensorflow import CheckpointReader

Run = Callable[[Sequence[str], Mapping[str, Array]], list[Array]]
_ASSIGNS = ("Assign", "AssignVariableOp")


@contextmanager
def start_whole(original: Original, stored: Stored, plan: Plan, recipe: Recipe) -> Iterator[Run | None]:
    """The model exactly as TensorFlow loads it; None if that would change state or reach beyond its checkpoint."""
    graph = stored.graph
    called = Graph(graph.behind(plan.outputs.values(), controls=True))
    fills = [] if stored.main_op else graph.names_of(kinds.TABLE_FILLS)
    set_up = graph.upstream(graph.nodes.keys() & {stored.restore_op, stored.main_op}, controls=True)
    ran = Graph(called.nodes | set_up)
    has_saver = stored.checkpoint and stored.restore_op in graph.nodes
    fills += [
        x for x in stored.local_ops if _target(graph, graph.nodes[x]) in called.nodes and x not in set_up
    ]

    def is_harmless(node: Node) -> bool:
        if node.op in kinds.RESTORES and node.name in set_up:
            reads_prefix = graph.origin(node.inputs[0]).output == stored.prefix_tensor
            return reads_prefix and node.name not in called.nodes
        return not (is_unsafe(node) or is_observer(node))

    if not all(map(is_harmless, ran.walk())) or called.holds(kinds.ASSIGNMENTS):
        yield None
    elif isinstance(original, TracedFunction):
        from tfgraft.judge.original.traced import model_call

        is_as_called = not (recipe.keep_batch_stats or recipe.keep_dropout)
        yield model_call(original, plan) if is_as_called else None
    elif stored.whole is None or fills or (stored.checkpoint and not has_saver) or recipe.averaged_weights:
        yield None
    else:
        with open_session(ran, recipe.time_limit, stored.whole()) as session:
            if has_saver and stored.assets is None:  # a SavedModel's loader has restored it
                session.run([], {stored.prefix_tensor: stored.checkpoint}, [stored.restore_op])
            yield session.run


@contextmanager
def start_part(stored: Stored, graph: Graph, recipe: Recipe) -> Iterator[PlainSession]:
    """A session on `graph`, which was selected from the stored one, with the set-up that it needs."""
    require_safe(graph)
    whole, (restores, steps) = stored.graph, _set_up_ops(stored)
    wanted = {name for name, node in graph.nodes.items() if node.op in kinds.VARIABLES | kinds.TABLES}
    chosen, in_order = dict[str, Node](), dict[str, Node]()
    # A step may read a variable that needs a step of its own.
    while more := [x.name for x in steps if x.name not in chosen and _target(whole, x) in wanted]:
        chosen |= {name: whole.nodes[name] for name in more}
        in_order |= whole.upstream((name for name in more if chosen[name].op in kinds.WRITES), controls=True)
        wanted |= whole.upstream(more).keys() | in_order.keys()
    values = _values_by_name(stored, wanted, recipe, has_saver=bool(restores))
    loads = [x.name for x in restores if (target := _target(whole, x)) in wanted and target not in values]

    roots = [*loads, *chosen, *values]
    set_up = select(Graph(whole.upstream(roots) | in_order), roots, lambda _: False)
    confined, feeds = _confine_to_own_files(stored, set_up), {}
    for name, value in values.items():
        site, variable = Site(set_up, f"{name}:0"), set_up.nodes[name]
        feeds[fed := site.add("Placeholder", dtype=variable.attr("dtype"))] = value
        loads.append(site.assign(variable, fed))
    set_up = Graph(set_up.upstream([*loads, *chosen], controls=True))
    require_safe(set_up, lambda node: node.name in confined)
    added = {name: x for name, x in set_up.nodes.items() if name not in graph.nodes or name in confined}
    graph = Graph(graph.nodes | added)
    for_any_cpu(graph)
    with _open(graph, recipe.time_limit) as session:
        session.run([], feeds, loads)
        session.run([], {}, list(chosen))
        yield session


def _open(graph: Graph, seconds: float) -> AbstractContextManager[PlainSession]:
    if not graph.holds({DETECTION}):
        return open_session(graph, seconds)
    from tfgraft.judge.original.lite.detection import DetectingSession

    return closing(DetectingSession(graph, seconds))


def _target(graph: Graph, node: Node) -> str:
    return graph.origin(node.inputs[0]).name


def _set_up_ops(stored: Stored) -> tuple[list[Node], list[Node]]:
    """The assignments that restore variables; then those of the main op, and the ops that fill tables."""
    graph = stored.graph

    def under(op: str) -> list[Node]:
        return list(graph.upstream([op], controls=True).values()) if op in graph.nodes else []

    def is_restored(node: Node) -> bool:
        return graph.origin(node.inputs[-1]).op in kinds.RESTORES

    restores = [x for x in under(stored.restore_op) if x.op in _ASSIGNS]
    restores = restores or [x for x in graph.nodes.values() if x.op in _ASSIGNS and is_restored(x)]
    fills = [x for x in graph.nodes_of(kinds.TABLE_FILLS) if stored.checkpoint or not is_restored(x)]
    writes = [x for x in under(stored.main_op) if x.op in kinds.WRITES]
    restored = {_target(graph, x) for x in writes if is_restored(x)}
    has_value = {_target(graph, x) for x in (*restores, *writes)}
    writes += [x for name in stored.local_ops if _target(graph, x := graph.nodes[name]) not in has_value]
    return restores if stored.checkpoint else [], [
        x for x in writes if _target(graph, x) not in restored
    ] + fills


def _values_by_name(stored: Stored, wanted: set[str], recipe: Recipe, has_saver: bool) -> dict[str, Array]:
    """For the variables that no Saver restores, and those that get their moving average."""
    values = {name: value for name, value in stored.variables.items() if name in wanted}
    suffixes = [""] * (not has_saver) + [kinds.AVERAGE_SUFFIX] * bool(recipe.averaged_weights)
    if stored.checkpoint and suffixes:
        reader = CheckpointReader(stored.checkpoint)
        names = [name for name in sorted(wanted) if stored.graph.nodes[name].op in kinds.VARIABLES]
        keys = {name: name + end for end in suffixes for name in names if name + end in reader.shapes}
        values |= {name: reader.read(key) for name, key in keys.items()}
    return values


def _confine_to_own_files(stored: Stored, graph: Graph) -> set[str]:
    """Point the ops that read files at the checkpoint or an asset, whatever path they hold. Returns their names."""
    confined, read = set(), {tensor for node in graph.nodes.values() for tensor in node.inputs}
    for node in list(graph.nodes.values()):
        site = Site(graph, node.output)
        if node.op in kinds.RESTORES and stored.checkpoint:
            node.inputs[0] = site.constant(os.fsencode(stored.checkpoint), DType.string)
            if node.op == "RestoreV2":  # only the keys in use, since a checkpoint may lack an optimiser's
                dtypes = node.attr("dtypes")
                ports = [port for port in range(len(dtypes)) if f"{node.name}:{port}" in read]
                types = {"Tparams": DType.string, "Tindices": DType.int32}
                node.inputs[1:] = [site.add("Gather", texts, ports, **types) for texts in node.inputs[1:]]
                node.set(dtypes=[dtypes[port] for port in ports])
                if ports != list(range(len(ports))):
                    redirect(graph, {f"{node.name}:{x}": f"{node.name}:{i}" for i, x in enumerate(ports)})
            confined.add(node.name)
        elif node.op in kinds.FILE_TABLE_FILLS and (path := _asset(stored, node.inputs[1])):
            node.inputs[1] = site.constant(os.fsencode(path), DType.string)
            confined.add(node.name)
    return confined


def _asset(stored: Stored, tensor: str) -> Path | None:
    graph, holder = stored.graph, stored.graph.origin(tensor)
    if holder.op in kinds.VARIABLES:  # TensorFlow 2 hands the path on through one
        given = (x.inputs[1] for x in graph.nodes_of(_ASSIGNS) if _target(graph, x) == holder.name)
        holder = next(map(graph.origin, given), holder)
    if stored.assets is None or (value := value_of(holder)) is None or value.size != 1:
        return None
    path = Path(os.fsdecode(value.item())).resolve()
    return path if path.is_relative_to(stored.assets.parent.resolve() / stored.assets.name) else None
