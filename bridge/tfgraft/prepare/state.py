"""Turns the variables that a call changes into inputs and outputs."""

import re
from collections.abc import Iterator

from tfgraft.errors import UnsupportedError
from tfgraft.graph import kinds
from tfgraft.graph.edits import skip_update
from tfgraft.graph.ir import Graph, Node, identity, make_node, node_of, placeholder
from tfgraft.plan import Input, Plan
from tfgraft.source.model import Source
from tfgraft_passes.records import Edit


def freeze_quantisation_ranges(graph: Graph, outputs: list[str]) -> Iterator[Edit]:
    """In training, a fake-quant op reads a range that the batch has just moved."""
    for node in graph.upstream(map(node_of, outputs)).values():
        if node.op in kinds.FAKE_QUANTS:
            for update in map(graph.origin, node.inputs[1:]):
                if update.op in kinds.ASSIGNMENTS:
                    skip_update(graph, update.name)
                    claim = {"update": update.name}
                    yield Edit("range", update.name, "range follows each batch", "stored range", claim=claim)


def reseeded_noise(graph: Graph) -> set[str]:
    found = set()
    for scope in graph.scopes():
        if noise := [node for node in scope.nodes.values() if node.op in kinds.RANDOM]:
            read = scope.downstream(node.name for node in scope.nodes.values() if node.op == "ReadVariableOp")
            found |= {node.name for node in noise if read.intersection(map(node_of, node.inputs[1:]))}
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
    return set(Graph(view).upstream(map(node_of, tensors)))


def expose_state(source: Source, graph: Graph, plan: Plan) -> Iterator[Edit]:
    """Adds the inputs `NAME` and outputs `NAME_next` to `plan`."""
    order = graph.upstream(map(node_of, plan.outputs.values()), controls=True)
    assigned = {graph.origin(node.inputs[0]).name for node in order.values() if node.op in kinds.ASSIGNMENTS}
    if not assigned:
        return
    states = assigned & _value_nodes(graph, list(plan.outputs.values()))
    current, names = {}, {}
    for variable in (node for node in order.values() if node.name in states and node.op in kinds.VARIABLES):
        names[variable.name] = name = re.sub(r"\W+", "_", variable.name)
        value = source.stored_value(variable.name)
        shape = variable.attr("shape") if value is None else value.shape
        current[variable.name] = graph.add(
            placeholder(f"{variable.name}/state", variable.attr("dtype"), shape)
        )
        plan.inputs[name] = Input(current[variable.name], variable.attr("dtype").name, tuple(shape))
    replacements = []
    for node in order.values():
        for index, tensor in enumerate(node.inputs):
            variable = order[node_of(tensor)]
            while variable.op == "Identity" and variable.attr("T").name == "resource":
                variable = order[node_of(variable.inputs[0])]
            if variable.name not in current or (node.op == "Identity" and node.attr("T").name == "resource"):
                continue
            dtype, old = variable.attr("dtype"), current[variable.name]
            if node.op in kinds.ASSIGNMENTS and index == 0:
                op = kinds.ASSIGNMENTS[node.op]
                new = (
                    make_node(node.name, op, old, node.inputs[1], T=dtype)
                    if op
                    else identity(node.name, node.inputs[1], dtype)
                )
                replacements.append(new)
                current[variable.name] = new.output
            elif node.op == "ReadVariableOp":
                replacements.append(identity(node.name, old, dtype))
            elif variable.op != "VarHandleOp":
                node.inputs[index] = old
            else:
                raise UnsupportedError(
                    f"Each call changes the variable {variable.name}, which {node.name} ({node.op}) uses in a way "
                    "that cannot become an input and an output. Pass the state as an argument instead."
                )
    for node in replacements:
        graph.add(node)
    for variable_name, name in names.items():
        plan.outputs[f"{name}_next"] = current[variable_name]
        claim = {"variable": variable_name, "input": name, "output": f"{name}_next"}
        yield Edit(
            "state", variable_name, "kept between calls", f"input {name}, output {name}_next", claim=claim
        )
