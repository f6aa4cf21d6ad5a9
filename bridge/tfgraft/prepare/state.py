"""Turns the variables that a call changes into inputs and outputs."""

import re
from collections.abc import Iterator

import numpy as np

from tfgraft.errors import UnsupportedError
from tfgraft.graph import kinds
from tfgraft.graph.ir import Graph, Node, identity, make_node, node_of, placeholder
from tfgraft.graph.signature import output_dtypes
from tfgraft.plan import Input
from tfgraft.prepare.branches import scalar_result
from tfgraft.prepare.edits import skip_update
from tfgraft.prepare.evidence import training_steps
from tfgraft.prepare.moments import batch_reductions
from tfgraft.prepare.prepared import Prepared
from tfgraft.runtimes.arrays import Array
from tfgraft.runtimes.dtypes import DType
from tfgraft.sources.source import Source
from tfgraft_passes.claims import State, Switch, TrainingUpdate
from tfgraft_passes.records import Edit

_GENERATOR_STATE = 3  # a counter of two words, and a key


def freeze_quantisation_ranges(graph: Graph, outputs: list[str]) -> Iterator[Edit]:
    """In training, a fake-quant op reads a range that the batch has just moved."""
    for node in graph.behind(outputs).values():
        if node.op in kinds.FAKE_QUANTS:
            for update in map(graph.origin, node.inputs[1:]):
                if update.op in kinds.ASSIGNMENTS:
                    skip_update(graph, update.name)
                    claim = TrainingUpdate(update.name)
                    yield Edit("range", update.name, "range follows each batch", "stored range", claim=claim)


def reseeded_noise(graph: Graph) -> set[str]:
    """The random ops whose seed moves on with each call. A generator's state gives way to zeros, which ONNX ignores."""
    found = set()
    for scope in graph.scopes():
        if noise := scope.nodes_of(kinds.RANDOM):
            read = scope.downstream(scope.names_of({"ReadVariableOp", "RngReadAndSkip"}))
            found |= {node.name for node in noise if read.intersection(map(node_of, node.inputs[1:]))}
        for name in scope.names_of({"RngReadAndSkip"}):
            scope.const(name, np.zeros(_GENERATOR_STATE), DType.int64)
    return found


def _value_inputs(node: Node) -> list[str]:
    """The inputs that shape the result, which a random op's seed and a training op's averages do not."""
    if node.op in kinds.RANDOM:
        return node.inputs[:1]
    if node.op in kinds.FUSED_BATCH_NORMS and node.attr("is_training"):
        return node.inputs[:3]
    return node.inputs


def _value_nodes(graph: Graph, tensors: list[str]) -> set[str]:
    view = {name: Node(name, node.op, _value_inputs(node)) for name, node in graph.nodes.items()}
    return set(Graph(view).behind(tensors))


def expose_state(source: Source, done: Prepared) -> None:
    """A variable that the outputs read and that a call assigns becomes the input NAME and the output NAME_next."""
    graph = done.graph
    order = graph.behind(done.results, controls=True)
    updates = [node for node in order.values() if node.op in kinds.ASSIGNMENTS and not _is_idle(graph, node)]
    data = graph.value_dependents(map(node_of, done.inputs.values())) if updates else set()
    is_training = bool(
        updates
        and (training_steps(source.graph) or graph.holds(kinds.FAKE_QUANTS) or done.plan.claims(Switch))
    )
    for update in list(updates):
        if purpose := _training_purpose(graph, update, data, is_training):
            updates.remove(update)
            if output_dtypes(update):
                skip_update(graph, update.name)
            done.record(Edit("update", update.name, purpose, "dropped", claim=TrainingUpdate(update.name)))
    assigned = {graph.origin(node.inputs[0]).name for node in updates}
    states = assigned and assigned & _value_nodes(graph, done.results)
    variables = [node for node in order.values() if node.name in states and node.op in kinds.VARIABLES]
    names, current = {}, {}
    for variable in variables:
        names[variable.name] = name = re.sub(r"\W+", "_", variable.name)
        value, dtype = source.stored_value(variable.name), variable.attr("dtype")
        shape = tuple(variable.attr("shape") if value is None else value.shape)
        state = placeholder(f"{variable.name}/state", dtype, shape)
        done.inputs[name] = current[variable.name] = graph.add(state)
        done.plan.inputs[name] = Input(done.inputs[name], dtype.name, shape)
    for node in order.values() if variables else ():
        _use_current_value(graph, order, node, current)
    for variable_name, name in names.items():
        done.outputs[f"{name}_next"] = done.plan.outputs[f"{name}_next"] = current[variable_name]
        claim = State(variable_name, name, f"{name}_next")
        ports, first = f"input {name}, output {name}_next", source.stored_value(variable_name)
        if first is not None and first.any():
            is_even = (first == first.flat[0]).all()
            ports += (
                f"; it starts at {first.flat[0]}" if is_even else "; it starts at its stored value, not 0"
            )
        done.record(Edit("state", variable_name, "kept between calls", ports, claim=claim))


def _training_purpose(graph: Graph, update: Node, data: set[str], is_training: bool) -> str | None:
    """What an update does for training; None if it carries a state."""
    value = update.inputs[1]
    if update.name in data:
        return (
            "averages a batch statistic" if is_training and batch_reductions(graph, [value], data) else None
        )
    # Spectral normalisation takes a step of power iteration on each training call.
    if any(node.op in kinds.WEIGHTED for node in graph.behind([value]).values()):
        return "refines a weight on each call"
    is_counter = kinds.ASSIGNMENTS[update.op] == "AddV2" and graph.origin(value).scalar == 1
    return "counts the steps of training" if is_training and is_counter else None


def _is_idle(graph: Graph, update: Node) -> bool:
    """At inference, batch norm's updates often still run, with a rate of zero or with the old value."""
    variable, probe = graph.origin(update.inputs[0]), np.array([1.5, -4.0], "f4")
    known: dict[str, Array] = {variable.output: probe}
    near = kinds.ELEMENTWISE | kinds.RESHAPERS | kinds.FUSED_BATCH_NORMS | {"ReadVariableOp", "IdentityN"}
    for node in graph.behind([update.inputs[1]], through=near).values():
        is_inference = node.op in kinds.FUSED_BATCH_NORMS and not node.attr("is_training")
        if is_inference or node.op in ("IdentityN", "ReadVariableOp"):
            handed_on = dict(enumerate(node.inputs[3:], 1) if is_inference else enumerate(node.inputs))
            known |= {f"{node.name}:{port}": known[x] for port, x in handed_on.items() if x in known}
        elif node.op == "Mul" and any(x in known and not known[x].any() for x in node.inputs):
            known[node.output] = np.zeros(())
        elif (value := scalar_result(node, known)) is not None:
            known[node.output] = value
    unchanged = 0 if kinds.ASSIGNMENTS[update.op] else probe
    return update.inputs[1] in known and bool(np.all(known[update.inputs[1]] == unchanged))


def _carries_handle(node: Node) -> bool:
    return bool(node.op == "Identity" and node.attr("T") == DType.resource)


def _use_current_value(graph: Graph, stored: dict[str, Node], node: Node, current: dict[str, str]) -> None:
    """Nodes come in the order in which they run, and `current` holds each variable's latest value."""
    for index, tensor in enumerate(node.inputs if not _carries_handle(node) else ()):
        variable = stored[node_of(tensor)]
        while _carries_handle(variable):
            variable = stored[node_of(variable.inputs[0])]
        if variable.name not in current:
            continue
        dtype, old = variable.attr("dtype"), current[variable.name]
        if node.op in kinds.ASSIGNMENTS and index == 0:
            op, value = kinds.ASSIGNMENTS[node.op], node.inputs[1]
            new = make_node(node.name, op, old, value, T=dtype) if op else identity(node.name, value, dtype)
            current[variable.name] = graph.add(new)
        elif node.op == "ReadVariableOp":
            graph.add(identity(node.name, old, dtype))
        elif variable.op != "VarHandleOp":
            node.inputs[index] = old
        else:
            raise UnsupportedError(
                f"Each call changes the variable {variable.name}, which {node.name} ({node.op}) uses in a way "
                "that cannot become an input and an output. Pass the state as an argument instead."
            )
