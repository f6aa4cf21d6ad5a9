"""`inspect` on a TensorFlow model. It prepares the graph as `convert` would, without the weights."""

import math
from collections import Counter
from collections.abc import Iterator

from tfgraft.commands.inspect_noise import describe_noise
from tfgraft.errors import ModelError, TfgraftError
from tfgraft.graph import kinds
from tfgraft.graph.ir import Graph, Node, short
from tfgraft.graph.run import infer_types
from tfgraft.graph.signature import dtype_of
from tfgraft.prepare.freeze import require_values
from tfgraft.prepare.inputs import declared_shape
from tfgraft.prepare.prepare import prepare
from tfgraft.prepare.prepared import Prepared
from tfgraft.prepare.upsampling import raise_upsampling
from tfgraft.request.job import Job
from tfgraft.request.notation import format_shape
from tfgraft.results import Inspection, Port, ResizeSite
from tfgraft.runtimes.tensorflow import RunError
from tfgraft.sources.source import Source
from tfgraft_passes.claims import Switch

_MOST_QUESTIONS = 3


def inspect_tensorflow(source: Source, job: Job, found: Inspection, flags: list[str]) -> Prepared | None:
    """Adds to `flags` those that `convert` would need."""
    found.written_by, found.signatures = source.written_by, source.signatures
    found.pipelines = [f"{x.name} ({x.op})" for x in source.graph.nodes.values() if x.op in kinds.PIPELINES]
    recipe = job.recipe
    for _ in range(_MOST_QUESTIONS):
        try:
            prepared = prepare(source, recipe, load_weights=False)
        except TfgraftError as error:
            found.problems.append(str(error))
            if not error.choices:
                break
            # Go on as if it were settled. What a model lacks is best made good from its checkpoint.
            flags += ["--checkpoint", "PREFIX"] if isinstance(error, ModelError) else error.choices[0].flags
            recipe = recipe.with_choice(error.choices[0])
        else:
            _describe_prepared(source, job, prepared, found, flags)
            return prepared
    _describe_stored(source, found)
    return None


def _describe_stored(source: Source, found: Inspection) -> None:
    graph = source.graph
    fed = graph.nodes_of({"Placeholder"})
    found.inputs = [Port(x.name, x.attr("dtype").name, declared_shape(graph, x.output)) for x in fed]
    _count(graph, found)
    if source.checkpoint:
        found.parameters = sum(map(math.prod, source.checkpoint.shapes.values()))


def _count(graph: Graph, found: Inspection) -> None:
    nodes = list(graph.walk())
    found.ops = dict(Counter(node.op for node in nodes).most_common())
    values = [node.value for node in nodes if node.value is not None]
    stored = [value for value in values if value.dtype.name not in ("int32", "int64", "object")]
    found.parameters = sum(value.size for value in stored if value.ndim)
    found.resize = [ResizeSite(x.name, kinds.RESIZES[x.op], _grid(x)) for x in nodes if x.op in kinds.RESIZES]
    found.quantisation = list(_quantisation(graph))


def _grid(node: Node) -> str:
    if node.attr("align_corners"):
        return "align_corners"
    return "half_pixel" if node.attr("half_pixel_centers") else "asymmetric"


def _describe_prepared(
    source: Source, job: Job, prepared: Prepared, found: Inspection, flags: list[str]
) -> None:
    plan, graph = prepared.plan, prepared.graph
    try:
        require_values(source, prepared.variables)
    except ModelError as error:
        found.problems.append(str(error))
        flags += ["--checkpoint", "PREFIX"]
    _count(graph, found)
    repeats = [] if job.recipe.resize else list(raise_upsampling(graph.copy()))
    found.resize += [ResizeSite(x.node, "nearest", f"half_pixel, written as {x.before}") for x in repeats]
    found.edits, found.skipped = list(plan.edits), prepared.skipped
    found.switches = {node: claim.value for node, claim in plan.claims(Switch).items()}
    describe_noise(source, job, prepared, found)
    found.inputs = [port for port in plan.ports if port.name not in found.switches]
    try:
        types = infer_types(graph, list(map(graph.producer, prepared.results)))
    except RunError:
        types = {}
    found.outputs = [
        Port(name, dtype_of(graph, tensor).name, types[tensor].shape if tensor in types else None)
        for name, tensor in prepared.outputs.items()
    ]
    if not job.recipe.inputs:
        for name, port in plan.inputs.items():
            if any(edit.kind == "input" and edit.node == short(port.tensor) for edit in plan.edits):
                flags += ["--input", name + format_shape(port.shape)]


def _quantisation(graph: Graph) -> Iterator[str]:
    data = graph.value_dependents(graph.names_of({"Placeholder"}))
    fakes = graph.nodes_of(kinds.FAKE_QUANTS)
    if fakes:
        activations = sum(node.name in data for node in fakes)
        bits = " and ".join(sorted({str(node.attr("num_bits", 8)) for node in fakes}))
        ranges = graph.behind(tensor for node in fakes for tensor in node.inputs[1:]).keys() - data
        yield (
            f"Trained for quantisation: {len(fakes) - activations} weight and {activations} activation tensors are "
            f"rounded to {bits} bits but still stored as floats. That accounts for {len(fakes)} fake-quant nodes "
            f"and {len(ranges)} nodes that hold their ranges. Conversion keeps the rounding."
        )
    stored = [node for node in graph.nodes.values() if node.op == "Dequantize" and node.name not in data]
    if stored:
        yield (
            f"{len(stored)} weight tensors are stored as integers and turned back into floats when the model runs. "
            f"Each adds a Dequantize node and two constants for its range: {3 * len(stored)} extra nodes."
        )
    if grids := graph.nodes_of({"UniformDequantize"}):
        weights, rounded = sum(x.name not in data for x in grids), len(graph.nodes_of({"UniformQuantize"}))
        yield (
            f"{weights} weight tensors are stored as integers, and {rounded} computed tensors are rounded to integers. "
            "Conversion keeps both."
        )
    if integer := sorted({node.op for node in graph.walk() if node.op.startswith(("Quantized", "Requant"))}):
        yield f"Some layers compute in integers, with {', '.join(integer)}; each passes a minimum and a maximum along."
