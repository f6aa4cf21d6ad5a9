"""One report of every op that could not be translated."""

from collections import defaultdict

import onnx_graphsurgeon as gs

from tfgraft.errors import Choice, RequestError, UnsupportedError, each, quoted, some
from tfgraft.request.limits import NEWEST_RANDOM_OPSET
from tfgraft.translate.emit import OPAQUE_DOMAIN
from tfgraft_passes.graphs import subgraphs, walk
from tfgraft_passes.origins import is_helper


def require_supported(onnx_graph: gs.Graph) -> None:
    """Raise `UnsupportedError` if the graph still holds an opaque TensorFlow op, or ask for `--extensions`."""
    blocked = [node for node in onnx_graph.nodes if _opaque_within(node)]
    if not blocked:
        return _require_random_kernels(onnx_graph)
    names = defaultdict(list)
    for holder in blocked:
        for node in _opaque_within(holder):
            names[node.op, node.attrs["reason"]].append(node.name)
    lines = ["These TensorFlow ops cannot be converted:"]
    for (op, reason), nodes in names.items():
        lines.append(f"  {op} at {some(nodes)}: {reason}")
    after = _flags("--input", _cut_after(onnx_graph, blocked))
    if all(node.attrs["needs_extensions"] for holder in blocked for node in _opaque_within(holder)):
        choices = [
            Choice(("--extensions",), "use ops of onnxruntime-extensions, which the file then needs to run")
        ]
        choices += [Choice(after, "start the model after them, and compute their results yourself")] * bool(
            after
        )
        raise RequestError(
            "These TensorFlow ops need more than standard ONNX:", *lines[1:], "Choose one:", choices=choices
        )
    if after:
        lines.append(f"To start the model after them, add: {quoted(*after)}")
    if before := _flags("--output", _cut_before(onnx_graph, blocked)):
        lines.append(f"To end the model before them, add: {quoted(*before)}")
    lines.append("To translate an op yourself, pass handlers= to tfgraft.convert.")
    raise UnsupportedError(*lines)


def _require_random_kernels(graph: gs.Graph) -> None:
    """Checked this late since most random ops leave with dropout."""
    nodes = [node.name for node in walk(graph) if node.op.startswith(("Random", "Multinomial"))]
    if nodes and graph.opset > NEWEST_RANDOM_OPSET:
        raise UnsupportedError(
            f"The model draws random numbers at {some(nodes)}, which onnxruntime cannot do at "
            f"opset {graph.opset}. Use --opset {NEWEST_RANDOM_OPSET} or lower."
        )


def opset_needed(onnx_graph: gs.Graph) -> int:
    """The highest opset that an opaque op asks for, or 0."""
    return max((x.attrs["opset"] for x in walk(onnx_graph) if x.domain == OPAQUE_DOMAIN), default=0)


def _with_bodies(node: gs.Node) -> list[gs.Node]:
    return [node, *(inner for body in subgraphs(node) for inner in walk(body))]


def _opaque_within(node: gs.Node) -> list[gs.Node]:
    return [inner for inner in _with_bodies(node) if inner.domain == OPAQUE_DOMAIN]


def _reads(node: gs.Node) -> list[gs.Tensor]:
    return [tensor for inner in _with_bodies(node) for tensor in inner.inputs]


def _is_tensorflow_tensor(tensor: gs.Tensor) -> bool:
    return isinstance(tensor, gs.Variable) and bool(tensor.inputs) and not is_helper(tensor)


def _cut_after(graph: gs.Graph, blocked: list[gs.Node]) -> list[str]:
    """The results of the last blocked nodes, if a model is left after them."""
    stops, needed = {id(node) for node in blocked}, {y.name for y in graph.outputs}
    cut, computes = [], False
    for node in reversed(graph.nodes):
        used = [y for y in node.outputs if y.name in needed]
        if used and id(node) in stops:
            if not all(map(_is_tensorflow_tensor, used)):
                return []
            cut += [y.name for y in used]
        elif used:
            computes |= node.op != "Identity"
            needed.update(x.name for x in _reads(node))
    kept = [x.name for x in graph.inputs if x.name in needed]
    # Where one of them feeds another, the middle of the model would be lost.
    after = _dependents(graph, set(cut), through_shapes=True)
    is_midway = any(
        x.name in after for node in blocked if any(y.name in cut for y in node.outputs) for x in _reads(node)
    )
    return kept + cut[::-1] if computes and not is_midway else []


def _dependents(graph: gs.Graph, names: set[str], through_shapes: bool) -> set[str]:
    for node in graph.nodes:
        if (through_shapes or node.op not in ("Shape", "Size")) and any(
            x.name in names for x in _reads(node)
        ):
            names.update(y.name for y in node.outputs)
    return names


def _cut_before(graph: gs.Graph, blocked: list[gs.Node]) -> list[str]:
    """The computed inputs of the first blocked nodes, and the outputs that need none of them."""
    stops = {id(node) for node in blocked}
    lost: set[str] = set()
    cut: dict[str, None] = {}
    data = _dependents(graph, {x.name for x in graph.inputs}, through_shapes=False)
    for node in graph.nodes:
        is_downstream = any(x.name in lost for x in _reads(node))
        if id(node) in stops and not is_downstream:
            cut.update((x.name, None) for x in node.inputs if _is_tensorflow_tensor(x) and x.name in data)
        if id(node) in stops or is_downstream:
            lost.update(y.name for y in node.outputs)
    return [y.name for y in graph.outputs if y.name not in lost] + list(cut)


def _flags(flag: str, tensors: list[str]) -> tuple[str, ...]:
    return each(flag, (name.removesuffix(":0") for name in tensors))
