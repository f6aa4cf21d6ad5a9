"""Turns conditionals on a coin flip, as in stochastic depth, into a choice between two computed tensors."""

from collections.abc import Iterator

from tfgraft.graph import kinds
from tfgraft.graph.ir import Graph, Node, node_of, port_of
from tfgraft.prepare.branches import trim_bundles
from tfgraft.prepare.edits import compute_both_branches
from tfgraft_passes.claims import Coin
from tfgraft_passes.records import Edit

_SCALAR_OPS = kinds.ELEMENTWISE | kinds.RESHAPERS


def flatten_coin_flips(graph: Graph, outputs: list[str]) -> Iterator[Edit]:
    needed = graph.behind(outputs)
    noise = [name for name, node in needed.items() if node.op in kinds.RANDOM]
    if not noise:
        return
    coins = graph.downstream(noise, through=_SCALAR_OPS)

    def is_gate(node: Node) -> bool:
        return node.op in kinds.SWITCHES and node_of(node.inputs[1]) in coins

    coins_found: list[tuple[Coin, list[str]]] = []
    for node in needed.values():
        if node.op in kinds.IFS and node_of(node.inputs[0]) in coins:
            coins_found.append((Coin(node.name), []))
        elif node.op in kinds.MERGES and len(node.inputs) == 2:
            arms, switches = dict[int, str](), set[str]()
            for tensor in node.inputs:
                branch = graph.behind([tensor], controls=True, until=kinds.SWITCHES)
                reads = [tensor, *graph.read_by(x for x in branch if branch[x].op not in kinds.SWITCHES)]
                gated = [x for x in reads if is_gate(graph.producer(x))]
                switches |= set(map(node_of, gated))
                arms |= {port_of(x): tensor for x in gated}
            if len(set(arms.values())) == 2:
                coins_found.append((Coin(node.name, tuple(sorted(switches))), [arms[1], arms[0]]))
    for claim, results in coins_found:
        compute_both_branches(graph, claim.join, claim.switches, results)
        yield Edit("coin", claim.join, "a branch taken at random", "both branches computed", claim=claim)
    trim_bundles(graph, outputs)
