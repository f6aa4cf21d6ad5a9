"""The model that the user means: their own graph, changed only as the plan claims."""

from collections.abc import Sequence
from dataclasses import dataclass

import tensorflow as tf

from tfgraft.graph import edits, kinds
from tfgraft.graph.effects import confine, is_unsafe
from tfgraft.graph.ir import Graph, Node, constant, identity, make_node, node_of
from tfgraft.graph.scopes import Scopes
from tfgraft.graph.signature import dtype_of
from tfgraft.judge.blanks import leave_blank
from tfgraft.plan import Plan
from tfgraft.sources.checkpoint import add_restore
from tfgraft.sources.model import Source
from tfgraft_passes.records import Edit


@dataclass
class Intended:
    graph: Graph
    inputs: dict[str, str]
    outputs: dict[str, str]

    def copy(self) -> "Intended":
        return Intended(self.graph.copy(), dict(self.inputs), dict(self.outputs))

    def tensor(self, name: str) -> str:
        """Claims name an input by its name in the interface."""
        return self.inputs.get(name, name)

    def trim(
        self, extra: Sequence[str] = (), state: frozenset[str] = frozenset(), is_vetted: bool = True
    ) -> list[str]:
        """Prune to the interface and `extra`. Only the variables in `state` are still assigned.

        In a vetted model, whatever reaches outside is known to serve only branches that are not taken.
        """
        graph, fed = self.graph, set(self.inputs.values())

        def is_unfed(node: Node) -> bool:
            return node.op in kinds.PIPELINES or (node.op == "Placeholder" and node.output not in fed)

        def reaches_out(node: Node) -> bool:
            return is_unsafe(node) and node.op not in kinds.RESTORES

        def is_unwanted(node: Node) -> bool:
            if node.op in kinds.ASSIGNMENTS:
                return graph.origin(node.inputs[0]).name not in state
            return is_unfed(node) or reaches_out(node)

        tensors = [*self.inputs.values(), *self.outputs.values(), *extra]
        confine(graph, tensors, is_unwanted)
        # TensorFlow loads even a branch that is not taken, and wants its inputs fed.
        unused = [
            (scope, node)
            for scope in graph.scopes()
            for node in scope.nodes.values()
            if (scope is graph and is_unfed(node)) or (is_vetted and reaches_out(node))
        ]
        for scope, node in unused:
            leave_blank(scope, node)
        if unused:
            confine(graph, tensors, is_unwanted)
        return tensors


def with_interface(source: Source, plan: Plan) -> Intended:
    """The stored graph, cut at the inputs, with the user's own settings. Nothing here is a claim."""
    graph = source.graph.copy()
    state = {edit.claim[key] for edit in plan.edits_of("state") for key in ("input", "output")}
    inputs = {
        # The shape is left open, since it is the feeds that must fit the graph.
        name: edits.cut(graph, port.tensor, None if port.shape is None else [None] * len(port.shape))
        for name, port in plan.inputs.items()
        if name not in state
    }
    intended = Intended(graph, inputs, {name: x for name, x in plan.outputs.items() if name not in state})
    for edit in plan.edits_of("set"):
        edits.pin(graph, edit.claim["tensor"], edit.claim["value"])
    for edit in plan.edits_of("bypass"):
        start = edit.claim["input"]
        edits.substitute(graph, edit.claim["output"], identity("", start, dtype_of(graph, start)))
    edits.drop_orphaned_updates(graph)
    return intended


def pin_switches(intended: Intended, plan: Plan) -> None:
    for edit in plan.edits_of("switch"):
        claim = edit.claim
        edits.pin(intended.graph, claim["tensor"], claim["value"], claim.get("opposite_at", ()))
    for edit in plan.edits_of("coin"):
        edits.compute_both_branches(intended.graph, **edit.claim)
    for edit in plan.edits_of("range"):
        edits.skip_update(intended.graph, edit.claim["update"])


def use_moving_statistics(intended: Intended, plan: Plan) -> None:
    graph, stored = intended.graph, {}
    for edit in plan.edits_of("batch_norm"):
        for statistic, name, updates in edit.claim["pairs"]:
            if not updates:
                stored[statistic] = add_restore(graph, f"{name}/restore", name, tf.float32)
            else:
                variable = graph.nodes[name]
                op = "ReadVariableOp" if variable.op == "VarHandleOp" else "Identity"
                read = make_node(f"{name}/stored", op, variable.output)
                stored[statistic] = graph.add(
                    read.set(**{"T" if op == "Identity" else "dtype": variable.attr("dtype")})
                )
    edits.use_statistics(graph, stored)


def remove_noise(intended: Intended, claims: list[tuple[Edit, list[str]]]) -> None:
    """Each claim comes with its inputs as the scope of its output names them."""
    scopes = Scopes(intended.graph)
    for edit, inputs in claims:
        output = edit.claim["output"]
        scope, name = scopes.home(output), node_of(output)
        dtype, terms = dtype_of(scope, output), []
        for index, (tensor, weight) in enumerate(zip(inputs, edit.claim["weights"], strict=True)):
            if weight != 1:
                factor = constant(f"{name}/weight_{index}", weight, dtype)
                # In a TensorFlow 1 loop, a constant needs a control edge to enter the frame.
                factor.controls = [] if tensor in scope.args else [node_of(tensor)]
                tensor = scope.add(
                    make_node(f"{name}/term_{index}", "Mul", tensor, scope.add(factor), T=dtype)
                )
            terms.append(tensor)
        scope.add(make_node(name, "Identity" if len(terms) == 1 else "AddV2", *terms, T=dtype))


def swap_resizes(intended: Intended, plan: Plan) -> None:
    """Only the op changes, so TensorFlow's own kernel judges the grid."""
    ops = {mode: op for op, mode in kinds.RESIZES.items()}
    for edit in plan.edits_of("upsampling"):
        claim = edit.claim
        edits.resize_by(intended.graph, claim["input"], edit.node, claim["factors"], ops["nearest"])
    scopes = Scopes(intended.graph)
    for edit in plan.edits_of("resize"):
        scope = scopes.home(f"{edit.node}:0")
        node = scope.nodes[edit.node]
        before, node.op = dtype_of(scope, node.output), ops[edit.claim["mode"]]
        if (after := dtype_of(scope, node.output)) != before:
            node.name = f"{edit.node}/swapped"
            scope.add(make_node(edit.node, "Cast", scope.add(node), SrcT=after, DstT=before))
