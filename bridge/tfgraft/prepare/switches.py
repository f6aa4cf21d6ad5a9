"""Finds training switches by their effect and their name, and pins each to its inference value."""

from collections.abc import Collection, Iterator

from tfgraft.errors import Choice, RequestError
from tfgraft.graph import kinds
from tfgraft.graph.ir import Graph, Node, node_of
from tfgraft.graph.scopes import outer_tensors, predicate_index
from tfgraft.graph.switch_names import is_anonymous, value_at_inference
from tfgraft.prepare.edits import pin
from tfgraft.prepare.evidence import targets
from tfgraft.prepare.switch_effects import Effects, drop_zero_terms, effects_at
from tfgraft.runtimes.dtypes import DType
from tfgraft.sources.source import Source
from tfgraft_passes.claims import Switch
from tfgraft_passes.records import Edit

_GATES = kinds.SWITCHES | kinds.IFS | kinds.SELECTS
_STEERING = kinds.RESHAPERS | kinds.ELEMENTWISE | kinds.SWITCHES | {"Enter", "PlaceholderWithDefault"}
_BRANCH_ENDS = kinds.MERGES | kinds.WEIGHTED


def pin_switches(
    source: Source, graph: Graph, outputs: list[str], given: Collection[str], keep_noise: bool
) -> Iterator[Edit]:
    declared = {tensor: name for name, tensor in source.inputs.items()}
    for node, name, dtype in _candidates(graph, outputs, declared):
        if node.output in given or node.name not in graph.behind(outputs):
            continue
        labels = targets(graph, outputs, graph.names_of({"Placeholder"}))
        values = (False, True) if dtype == DType.bool else (0, 1)
        off, on = (effects_at(graph, outputs, node.output, value, labels) for value in values)
        is_fixed = node.output in declared or node.op == "Const"
        side = None if off is None or on is None else _inference_side(node, name, dtype, is_fixed, off, on)
        if side is None or (node.value is not None and node.value == side):
            continue
        opposite, value = _noisy_gates(graph, node) if keep_noise else [], values[side]
        pin(graph, node.output, value, opposite)
        drop_zero_terms(graph, node.output)
        claim = Switch(node.output, value, tuple(opposite))
        yield Edit("switch", node.name, "training switch", f"pinned to {str(value).lower()}", claim=claim)


def _inference_side(
    node: Node, name: str, dtype: DType, is_fixed: bool, off: Effects, on: Effects
) -> bool | None:
    """None if the scalar is no switch. A plain name suffices for a flag that the author did not declare or freeze."""
    named = value_at_inference(name, dtype == DType.bool)

    def setting(side: bool, means: str) -> Choice:
        return Choice(
            ("--set", f"{node.name}={str(side).lower() if dtype == DType.bool else int(side)}"), means
        )

    if off.training != on.training:
        side = on.training < off.training
        if named in (None, side):
            return side
        raise RequestError(
            f"The name of {name} and its effect disagree on which value is for training. Add one of:",
            choices=[
                setting(side, "which turns dropout and batch statistics off"),
                setting(not side, "as named"),
            ],
        )
    is_hinted = off[1:] != on[1:]
    if named is not None:
        is_plain = dtype == DType.bool and value_at_inference(name, False) is not None
        return named if is_hinted or (is_plain and not is_fixed) else None
    if not is_hinted or dtype.is_floating or (is_fixed and node.op != "Const"):
        return None
    side = on[1:] < off[1:]
    if is_anonymous(name) or node.op not in kinds.PLACEHOLDERS:
        return side
    if off.randomness == on.randomness:
        return None
    raise RequestError(
        f"{name} turns randomness on and off, and nothing shows whether that is for training. Add one of:",
        choices=[
            setting(side, "for the same answer on each call"),
            Choice(("--input", node.name), "to keep it"),
        ],
    )


def _candidates(graph: Graph, outputs: list[str], declared: dict[str, str]) -> list[tuple[Node, str, DType]]:
    """The scalars that choose a branch or blend two tensors, each with its name and type."""
    needed = graph.part(outputs)
    steering = needed.behind(_predicates(needed), through=_STEERING - {"PlaceholderWithDefault"})
    found = []
    for node in needed.nodes.values():
        stored = needed.origin(node.output) if node.op in ("ReadVariableOp", "Identity") else node
        dtype, name = stored.attr("dtype"), declared.get(node.output, stored.name)
        if node.op in kinds.PLACEHOLDERS and not node.attr("shape"):
            is_number = dtype.is_integer or dtype.is_floating
            is_read = node.name in steering or value_at_inference(name, False) is not None
            if dtype == DType.bool or (is_number and (is_read or _blends(needed, node))):
                found.append((node, name, dtype))
        elif node.name in steering and dtype == DType.bool and stored.op in kinds.VARIABLES | {"Const"}:
            is_read = node.op == "ReadVariableOp" or node.op in ("Variable", "VariableV2", "Const")
            is_unfed = all(
                x.op != "PlaceholderWithDefault" for x in steering.values() if node.output in x.inputs
            )
            if is_read and is_unfed and (node.value is None or node.value.size == 1):
                found.append((node, name, dtype))
    return found


def _blends(graph: Graph, node: Node) -> bool:
    """Whether a term drops out both at 0 and at 1, which it does not for a rate."""

    def drops(value: int) -> bool:
        pin(trial := graph.copy(), node.output, value)
        return bool(drop_zero_terms(trial, node.output))

    return node.attr("shape") == () and drops(0) and drops(1)


def _predicates(graph: Graph) -> Iterator[str]:
    for node in graph.nodes.values():
        if node.op in _GATES:
            yield node.inputs[predicate_index(node)]
        for body in node.bodies.values():
            outer = outer_tensors(node, body)
            steering = body.upstream(map(node_of, _predicates(body)), through=_STEERING)
            yield from (outer[inner.output] for inner in steering.values() if inner.output in outer)


def _noisy_gates(graph: Graph, switch: Node) -> list[str]:
    """The conditionals under this switch that guard noise, for Monte Carlo dropout to leave on."""
    gates: set[str] = set()

    def search(scope: Graph, steered: set[str]) -> None:
        steered = scope.downstream(steered, through=_STEERING)

        def is_gate(node: Node) -> bool:
            return node.op in _GATES and node_of(node.inputs[predicate_index(node)]) in steered

        for node in scope.nodes.values():
            if node.op in kinds.MERGES or (node.op in kinds.SELECTS and is_gate(node)):
                arms = scope.behind(
                    node.inputs, controls=True, stop=lambda x: is_gate(x) or x.op in _BRANCH_ENDS
                )
                if any(other.op in kinds.RANDOM for other in arms.values()):
                    bounds = arms.values() if node.op in kinds.MERGES else [node]
                    gates.update(other.name for other in bounds if is_gate(other))
            for body in node.bodies.values():
                if is_gate(node) and body.holds(kinds.RANDOM):
                    gates.add(node.name)
                else:
                    outer = outer_tensors(node, body)
                    search(body, {node_of(arg) for arg, x in outer.items() if node_of(x) in steered})

    search(graph, {switch.name})
    return sorted(gates)
