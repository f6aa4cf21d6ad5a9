"""The steps of a graph as the user stored it, with what preparation kept of it."""

from collections import defaultdict
from contextlib import suppress

from tfgraft.graph import kinds
from tfgraft.graph.ir import Graph, Node, node_of, port_of, short
from tfgraft.graph.run import TensorType, infer_types
from tfgraft.graph.signature import output_dtypes, output_labels
from tfgraft.graph.steps import Step
from tfgraft.plan import LiteFile, Plan
from tfgraft.prepare.prepared import Prepared
from tfgraft.results import Tensor
from tfgraft.runtimes.dtypes import DType
from tfgraft.runtimes.tensorflow import RunError
from tfgraft.sources.source import Source
from tfgraft_passes.claims import Pin, State

_QUEUES = kinds.named("FIFOQueue PaddingFIFOQueue RandomShuffleQueue Iterator")
_COPIES = kinds.named("Identity IdentityN")
_STARTS = kinds.PLACEHOLDERS | kinds.PIPELINES | _QUEUES | {f"{op}V2" for op in _QUEUES}


def tensorflow_steps(source: Source, prepared: Prepared | None) -> list[Step]:
    """Without `prepared`, as when the model cannot be converted as asked, every step counts as kept."""
    stored = source.graph
    kept, plan = (prepared.graph, prepared.plan) if prepared else (stored, Plan(source.original))
    inputs = {name: port.tensor for name, port in plan.inputs.items()} if prepared else source.inputs
    outputs = plan.outputs if prepared else source.outputs
    states = {name for claim in plan.claims(State).values() for name in (claim.input, claim.output)}
    ports = {tensor: name for name, tensor in (*outputs.items(), *inputs.items()) if name not in states}
    fed = [*map(node_of, (prepared or source).inputs.values())]
    fed = fed or stored.names_of(kinds.PIPELINES | {"Placeholder"})
    data = kept.value_dependents(name for name in fed if name in kept.nodes) | {
        *map(node_of, inputs.values())
    }
    named = {*map(node_of, ports), *(node_of(claim.tensor) for claim in plan.claims(Pin).values())}
    starts = [*stored.names_of(_STARTS), *named, *kept.names_of(kinds.RANDOM)]
    reached = stored.downstream(name for name in starts if name in stored.nodes)
    ops = _shown_ops(source)
    types, uncuttable = _types(kept), _nested(stored) | _array_flows(stored)
    if prepared:  # one of a node's several outputs has another name once it is an input
        types |= {x: types[new] for name, x in inputs.items() if (new := prepared.inputs.get(name)) in types}
    read = {*ports, *kept.read_by(kept.nodes)}
    read_at_all = {*read, *stored.read_by(stored.nodes)}
    declared = source.outputs | source.inputs
    roles = defaultdict(list)
    for role, tensors in (("input", inputs), ("output", outputs)):
        for name in dict.fromkeys(map(node_of, tensors.values())):
            roles[name].append(role)

    steps: dict[str, Step] = {}
    # For each node that is no step, the steps that each of its inputs comes from.
    behind: dict[str, list[list[str]]] = {}

    def steps_at(tensor: str) -> list[str]:
        if (name := node_of(tensor)) not in behind:
            return [name] * (name in steps)
        is_bundle = stored.nodes[name].op == "IdentityN"
        return behind[name][port_of(tensor)] if is_bundle else [x for each in behind[name] for x in each]

    order = stored.upstream(map(node_of, [*inputs.values(), *outputs.values()]))
    order = {x.name: x for x in Graph(order | stored.nodes).sorted_nodes()} if reached else {}
    for node in (node for name, node in order.items() if name in reached):
        reads = [list(dict.fromkeys(steps_at(tensor))) for tensor in node.inputs]
        if node.name not in ops and node.name not in named:
            behind[node.name] = reads
            continue
        step = Step(node.name, ops.get(node.name, node.op), [*dict.fromkeys(x for y in reads for x in y)])
        step.roles, steps[node.name] = roles[node.name], step
        step.is_kept, step.is_data = node.name in kept.nodes or bool(step.roles), node.name in data
        step.is_undeclared_output = "output" in step.roles and not source.outputs
        step.other_names = [x.name for body in node.bodies.values() for x in body.walk()]
        for port, dtype in enumerate(output_dtypes(node)):
            tensor = f"{node.name}:{port}"
            step.other_names += [ports[tensor]] if tensor in ports else []
            name = ports.get(tensor, short(tensor))
            is_wanted = tensor in (read if step.is_kept else read_at_all) or not (port or prepared)
            can_cut = node.name not in uncuttable and dtype not in (DType.resource, DType.variant)
            if is_wanted and can_cut and declared.get(name, tensor) == tensor:
                shape = types[tensor].shape if tensor in types else None
                step.tensors.append(Tensor(name, step.op, dtype.name, shape))
    return list(steps.values())


def _shown_ops(source: Source) -> dict[str, str]:
    """The op of each node that the user would know. A Lite file's are its own operators."""
    nodes = source.graph.nodes
    if isinstance(source.original, LiteFile):
        from tfgraft.sources.lite.file import producers

        made_by = producers(source.original.path)
        return {name: made_by[address] for address, name in source.names.items() if address in made_by}
    ops = {name: node.op for name, node in nodes.items() if not _is_plumbing(source.graph, node)}
    return {name: op for name, op in (ops | source.stored_ops).items() if op}


def _is_plumbing(graph: Graph, node: Node) -> bool:
    """A copy that nobody named, such as those around a function's call or at the start of a branch."""
    if node.op != "Identity":
        return node.op == "IdentityN" or node.op in kinds.SWITCHES
    return "Identity" in node.name.rpartition("/")[2] or graph.producer(node.inputs[0]).op in _COPIES


def _types(graph: Graph) -> dict[str, TensorType]:
    with suppress(RunError):
        return infer_types(graph)
    return {}


def _nested(graph: Graph) -> set[str]:
    """The nodes within a TensorFlow 1 loop or branch, which have no single value."""
    depths: dict[str, int] = {}
    for node in graph.sorted_nodes() if graph.holds(kinds.SWITCHES) else ():
        sources = [graph.producer(tensor).op for tensor in node.inputs]
        opens = node.op in ("Enter", "RefEnter") or (node.op in kinds.SWITCHES and "LoopCond" not in sources)
        closes = node.op in ("Exit", "RefExit") or (node.op in kinds.MERGES and "Enter" not in sources)
        depth = max((depths.get(node_of(tensor), 0) for tensor in node.inputs), default=0)
        depths[node.name] = max(depth + opens - closes, 0)
    return {name for name, depth in depths.items() if depth}


def _array_flows(graph: Graph) -> set[str]:
    """The nodes that pass on a TensorArray's token, which is a float in name only."""
    writers = [
        x.name for x in graph.nodes.values() if "TensorArray" in x.op and "flow" in " ".join(output_labels(x))
    ]
    return graph.downstream(
        writers, through=kinds.FORWARDING | kinds.MERGES | kinds.NEXT_ITERATION | {"Exit"}
    )
