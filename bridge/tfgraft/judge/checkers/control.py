"""Claims about which parts of a graph run."""

from tfgraft.graph import kinds
from tfgraft.graph.ir import Graph, Node, node_of, port_of
from tfgraft.graph.scopes import Scopes, predicate_index
from tfgraft.graph.signature import dtype_of
from tfgraft.graph.switch_names import value_at_inference
from tfgraft.judge.checkers.audit import Audit
from tfgraft.judge.checkers.noise import is_mask
from tfgraft.judge.original.intended import Site, pin, redirect, value_of
from tfgraft.judge.original.select import gate_of
from tfgraft.judge.original.unfold import move_in
from tfgraft.judge.reference import refuted
from tfgraft_passes.claims import Bypass, Coin, Rate, Switch


def pin_switch(audit: Audit, node: str, claim: Switch) -> None:
    """With TensorFlow evaluating the predicates, the other value must not leave less of training.

    Other randomness and means over the batch count only where the name does not say which value is for training.
    """
    name = next((name for name, tensors in audit.stored.declared.items() if claim.tensor in tensors), node)
    is_named = value_at_inference(name, isinstance(claim.value, bool)) == claim.value
    left, other = (_training_ops(audit, claim.tensor, x, is_named) for x in (claim.value, 1 - claim.value))

    def weight(nodes: list[Node]) -> tuple[int, int]:
        return sum(other.op in kinds.PIPELINES for other in nodes), len(nodes)

    if weight(other) < weight(left):
        raise refuted(node, f"at this value {left[0].name} runs, and at the other less does")
    if is_named and not other:
        audit.assume(node, "it is a training switch, as its name says")
    pin(audit.model.graph, claim.tensor, claim.value)
    for name in claim.opposite_at:
        scope = audit.scopes.home(f"{name}:0")
        gate, index = scope.nodes[name], predicate_index(scope.nodes[name])
        gate.inputs[index] = Site(scope, gate.output).add("LogicalNot", gate.inputs[index])
    if claim.opposite_at:
        audit.assume(node, "the conditionals that were left in training guard only dropout")


def _training_ops(audit: Audit, tensor: str, value: int, is_named: bool) -> list[Node]:
    model = audit.model.copy()
    for claim in (*audit.plan.claims(Switch).values(), *audit.plan.claims(Rate).values()):
        pin(model.graph, claim.tensor, value if claim.tensor == tensor else claim.value)
    scopes = Scopes(model.graph)

    def is_training(node: Node) -> bool:
        if node.op in ("Mean", "Sum"):
            axes = value_of(scopes.producer(scopes.root(node.inputs[1])))
            is_variance = scopes.producer(scopes.root(node.inputs[0])).op in kinds.SQUARES
            return axes is not None and 0 in axes and (is_variance or not is_named)
        if node.op in kinds.RANDOM:
            return not is_named or is_mask(audit, node.name)
        return node.op in kinds.PIPELINES or bool(node.attr("is_training"))

    return list(filter(is_training, audit.live(model)))


def bypass(audit: Audit, layer: str, claim: Bypass) -> None:
    """The output must be the layer's, the input must enter it, and nothing of the layer may be left."""
    graph = audit.model.graph
    inside = {name for name in graph.nodes if f"/{layer}/" in f"/{name}"}
    inside |= graph.downstream(inside).intersection(graph.upstream(inside))
    enters = any(claim.input in graph.nodes[name].inputs for name in inside)
    was_random = Graph({name: graph.nodes[name] for name in inside}).holds(kinds.RANDOM)
    Site(graph, claim.output).become("Identity", claim.input, T=dtype_of(graph, claim.input))
    left = inside.intersection(graph.part(audit.model.outputs.values()).nodes) - {node_of(claim.output)}
    if left or not enters or node_of(claim.output) not in inside:
        raise refuted(layer, f"it does not lie between {claim.input} and {claim.output}")
    if layer not in audit.recipe.bypass:
        if not was_random:
            raise refuted(layer, "it draws no random numbers, so it is no augmentation")
        audit.assume(layer, "it is augmentation, as its name says, and does nothing at inference")


def compute_both_branches(audit: Audit, claim: Coin) -> None:
    """A Select of both results gives what the conditional gives. The graph says which result is which."""
    graph = audit.model.graph
    join = graph.nodes[claim.join]
    if join.op in kinds.IFS:
        bodies = join.bodies["then_branch"], join.bodies["else_branch"]
        yes, no = (move_in(graph, join, body, join.inputs[1:]) for body in bodies)
        dtypes, site = join.attr("Tout"), Site(graph, join.output)
        choices = [
            site.node("SelectV2", join.inputs[0], *pair, T=x)
            for x, *pair in zip(dtypes, yes, no, strict=True)
        ]
        for port, choice in enumerate(choices):
            choice.name = f"{claim.join}/choice_{port}"  # the name by which a claim on its noise goes
        graph.add(Node(claim.join, "IdentityN", list(map(graph.add, choices))).set(T=dtypes))
        vars(audit).pop("scopes", None)
        return
    gates = {port_of(gate): (gate, arm) for arm in join.inputs if (gate := gate_of(graph, arm))}
    if len(gates) != 2:
        raise refuted(claim.join, "it does not join the two branches of a conditional")
    coin = graph.producer(gates[1][0]).inputs[1]
    graph.add(Node(claim.join, "SelectV2", [coin, gates[1][1], gates[0][1]]).set(T=join.attr("T")))
    redirect(graph, {f"{x}:{port}": graph.nodes[x].inputs[0] for x in claim.switches for port in (0, 1)})
