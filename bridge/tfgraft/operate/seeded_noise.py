"""A stateless random op gives the same numbers on every call, which ONNX's random ops cannot."""

from collections.abc import Iterator

import onnx_graphsurgeon as gs

from tfgraft.errors import UnsupportedError, quoted
from tfgraft.graph import kinds
from tfgraft.graph.ir import Graph, node_of
from tfgraft.graph.run import infer_types, open_session
from tfgraft.operate.draft import Draft
from tfgraft.prepare.edits import prune
from tfgraft.prepare.prepared import Prepared
from tfgraft.runtimes.arrays import Array
from tfgraft.runtimes.dtypes import DType
from tfgraft_passes.claims import FixedNoise, Noise
from tfgraft_passes.graphs import replace_uses, walk
from tfgraft_passes.records import Edit


def settle_seeded_noise(prepared: Prepared, draft: Draft) -> None:
    """Where such an op stays unasked, its numbers become a constant."""
    edits = draft.plan.edits
    staying = {node for node, x in draft.plan.claims(Noise).items() if not x.asked} - prepared.reseeded
    names = [x.name for x in prepared.graph.walk() if x.name in staying and x.op.startswith("Stateless")]
    values = {f"{name}:0": x for name in names if (x := _fixed_value(prepared.graph, name)) is not None}

    def fold(graph: gs.Graph) -> Iterator[Edit]:
        for tensor in [x for node in walk(graph) for x in node.outputs if x.name in values]:
            name = tensor.name
            replace_uses(graph, tensor, gs.Constant(f"{name}__fixed", values[name]))
            change = "random with a fixed seed", "TensorFlow's own numbers"
            yield Edit("fixed_noise", node_of(name), *change, claim=FixedNoise())

    if values:
        edits[:] = [x for x in edits if not (isinstance(x.claim, Noise) and f"{x.node}:0" in values)]
        draft.run([fold])


def _fixed_value(graph: Graph, name: str) -> Array | None:
    """None if the seed is itself random."""
    part = Graph(graph.upstream([name])).copy() if name in graph.nodes else None
    if part and (shape := infer_types(part)[f"{name}:0"].shape) is not None and None not in shape:
        node = part.nodes[name]
        node.inputs[0] = part.const(f"{name}/static_shape", shape, DType.int32)
        node.set(**{"Tshape" if "Tshape" in node.attrs else "T": DType.int32})
        prune(part, [node.output])
    if part and sum(node.op in kinds.RANDOM for node in part.nodes.values()) > 1:
        return None
    if part is None or any(node.op == "Placeholder" for node in part.nodes.values()):
        raise UnsupportedError(
            f"{name} draws repeatable random numbers for a seed or shape that is known only at run time, "
            f"which ONNX cannot do. Bind the shapes with --input, or accept fresh numbers with "
            f"{quoted('--keep-random', name)}."
        )
    with open_session(part) as session:
        return session.run([f"{name}:0"])[0]
