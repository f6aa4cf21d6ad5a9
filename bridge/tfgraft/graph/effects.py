"""Keeps a graph from reaching files, the network or Python."""

import re
from collections.abc import Callable

from tfgraft.errors import ModelError, UnsupportedError, each, quoted, some
from tfgraft.graph import kinds
from tfgraft.graph.ir import Graph, Node, node_of, short
from tfgraft.runtimes.tensorflow import op_def

# A stateful op is refused unless its state is known to stay within the session.
_CONTAINED = {*kinds.VARIABLES, *kinds.ASSIGNMENTS, *kinds.TABLES, *kinds.RANDOM, *kinds.IFS, *kinds.CASES}
_CONTAINED |= kinds.CALLS | kinds.named("While Assert ReadVariableOp VariableShape VarIsInitializedOp")
_CONTAINED |= {"DisableCopyOnRead"}
_CONTAINED_FAMILIES = re.compile(
    "TensorArray|Stack|LookupTable|Resource(Gather|Scatter|StridedSlice)|Random|Stateless|Rng|CudnnRNN"
    "|InitializeTable(V2)?$|TemporaryVariable|DestroyTemporaryVariable|Mutex|ConsumeMutexLock"
)
# Ops that reach outside although they are not marked stateful.
_REACHES_OUT = re.compile(
    "File|Dataset|PyFunc|Rpc|Debug(?!ging)|Reader|^Save|^Restore|Checkpoint|ImmutableConst|VocabRemapping"
    "|LoadAndRemap|^Abort|Remote|Xla(CallModule|CustomCall|Host)|Send|Recv|SymbolicGradient"
)
# How the op of a node starts that stands for an operator of a Lite file which cannot be read.
LITE_PREFIX = "Lite's "
_OBSERVERS = {"Print", "CheckNumerics", "CheckNumericsV2", "PreventGradient", "DebugGradientIdentity"}


def is_unsafe(node: Node) -> bool:
    definition = op_def(node.op)
    if definition is None or _REACHES_OUT.search(node.op):
        return True
    return definition.is_stateful and node.op not in _CONTAINED and not _CONTAINED_FAMILIES.match(node.op)


def is_observer(node: Node) -> bool:
    """Whether the node only looks at its first input and hands it on."""
    return node.op in _OBSERVERS or node.op.startswith("DebugIdentity")


def tainted_by(graph: Graph, unwanted: Callable[[Node], bool]) -> set[str]:
    """The unwanted nodes, those with an unsafe node in a body, and all that they feed."""
    holders = [
        x for x in graph.nodes.values() if any(any(map(is_unsafe, y.walk())) for y in x.bodies.values())
    ]
    return graph.downstream(node.name for node in (*filter(unwanted, graph.nodes.values()), *holders))


def require_safe(graph: Graph, allowed: Callable[[Node], bool] = lambda node: False) -> None:
    """Refuse a graph that still holds an op that we will not run."""
    found = [node for node in graph.walk() if is_unsafe(node) and not allowed(node)]
    if not found:
        return
    first = found[0]
    cuts = [quoted("--input", f"{first.name}[DIMS]")]
    computed = [x for x in first.inputs if node_of(x) in graph.nodes and graph.origin(x).op != "Const"]
    cuts += [quoted(*each("--output", map(short, computed or first.inputs[:1])))] if first.inputs else []
    listed = some([f"{node.name} ({node.op})" for node in found])
    if first.op.startswith(LITE_PREFIX):
        cuts[0] = quoted("--input", next((x.name for x in graph.consumers()[first.name]), first.name))
        raise UnsupportedError(
            f"The outputs need operators that have no translation: {some(list(dict.fromkeys(x.op for x in found)))}. "
            f"Convert the model that the file was made from, or cut them off with {' or '.join(cuts)}."
        )
    if op_def(first.op) is None:
        raise UnsupportedError(
            f"The outputs need ops that this TensorFlow does not have: {listed}. They come from a newer "
            f"release, or a custom or contrib library. Cut them off with {' or '.join(cuts)}."
        )
    raise ModelError(
        f"The outputs need nodes that could reach files, the network or Python, which tfgraft never runs: "
        f"{listed}. Cut them off with {' or '.join(cuts)}."
    )
