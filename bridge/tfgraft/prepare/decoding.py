"""Finds where to cut off decoding that happens within a loop or a branch, such as `map_fn` over JPEG strings."""

from tfgraft.errors import Choice, RequestError, UnsupportedError, some
from tfgraft.graph import kinds
from tfgraft.graph.ir import Graph, Node, node_of
from tfgraft.graph.scopes import always_computed
from tfgraft.graph.signature import dtype_of
from tfgraft.runtimes.dtypes import DType

_READERS = kinds.DECODERS | kinds.PARSERS
_COUNTERS = ("TensorArraySize", "TensorListLength")
_MOST_COLOUR_WEIGHTS = 16  # a change of colour space is a product with a matrix too
# Ops that say nothing of what a caller has to do to an image.
_PLUMBING = kinds.FORWARDING | kinds.MERGES | kinds.NEXT_ITERATION | kinds.RESHAPERS | kinds.SHAPE_READERS
_PLUMBING |= kinds.IFS | kinds.WHILES | kinds.CASES | {"Exit", "IdentityN", "Assert", "NoOp"}
_USUAL_RATES = (16000, 44100, 8000, 22050, 48000)


def decoded_tensors(graph: Graph, outputs: list[str]) -> dict[str, str]:
    """The first tensors outside the loops and branches that decode, each with the ops that are cut off before it."""
    needed = graph.part(outputs, until=kinds.PIPELINES)
    if not needed.holds(_READERS):
        return {}
    outside, readers = {node.name for node in always_computed(graph)}, needed.consumers()
    found: dict[str, str] = {}
    for start in filter(_decodes, needed.nodes.values()):
        if start.name in outside and not start.bodies:
            continue
        region, ends = Graph({start.name: start}), set[str]()
        for node in (pending := [start]):
            for reader in readers[node.name]:
                read = [x for x in reader.inputs if node_of(x) == node.name]
                if node.name in outside and not any(_holds_a_list(graph, x, reader) for x in read):
                    ends.update(read)
                elif reader.name not in region.nodes and not reader.op.startswith(_COUNTERS):
                    region.add(reader)
                    pending.append(reader)
        _require_no_layers(graph, region, start)
        ends.update(x for x in outputs if node_of(x) in region.nodes)
        found |= dict.fromkeys(sorted(ends - found.keys()), _steps(region))
    # One loop may parse records, and the next decode their images.
    cut = set(map(node_of, found))
    kept = graph.behind(outputs, stop=lambda x: x.name in cut or x.op in kinds.PIPELINES)
    return {tensor: steps for tensor, steps in found.items() if node_of(tensor) in kept}


def _decodes(node: Node) -> bool:
    return node.op in _READERS or any(body.holds(_READERS) for body in node.bodies.values())


def _holds_a_list(graph: Graph, tensor: str, reader: Node) -> bool:
    """TensorFlow 1's lists travel as a float, which is their ops' last input."""
    is_flow = reader.op.startswith("TensorArray") and tensor == reader.inputs[-1]
    return is_flow or dtype_of(graph, tensor) in (DType.variant, DType.resource)


def _require_no_layers(graph: Graph, region: Graph, start: Node) -> None:
    stored = [*region.walk(), *map(graph.origin, graph.read_by(region.nodes))]
    sizes = (x.value.size for x in stored if x.value is not None)
    has_weights = any(x.op in kinds.VARIABLES for x in stored) or max(sizes, default=0) > _MOST_COLOUR_WEIGHTS
    if has_weights and (layers := [x.name for x in region.walk() if x.op in kinds.LAYERS]):
        raise UnsupportedError(
            f"{start.name} decodes its input within a loop or branch that also holds the layers {some(layers)}, so "
            "no tensor outside it holds the decoded values. ONNX cannot decode: export the model again without "
            "the decoding, or choose another --signature."
        )


def _steps(region: Graph) -> str:
    steps: list[Node] = []
    for scope in region.scopes():
        after = scope.value_dependents(x.name for x in scope.nodes.values() if _decodes(x))
        steps += [x for x in scope.nodes.values() if x.name in after and x.op not in _PLUMBING]
    steps.sort(key=lambda node: node.op not in _READERS)
    return some(
        list(dict.fromkeys(x.op for x in steps if not x.op.startswith(("TensorArray", "TensorList"))))
    )


def require_sample_rates(graph: Graph, outputs: list[str]) -> None:
    """The mel filters are computed from the rate, which only the WAV files held."""
    for node in graph.part(outputs, until=kinds.PIPELINES).nodes_of({"Mfcc"}):
        if (decoder := graph.origin(node.inputs[1])).op == "DecodeWav":
            raise RequestError(
                f"The file will take samples in place of WAV bytes, and {node.name} needs their rate, which the "
                "model does not hold. Which is it?",
                choices=[
                    Choice(("--set", f"{decoder.name}:1={x}"), f"{x / 1000:g} kHz") for x in _USUAL_RATES
                ],
            )
