"""The first half of the pipeline, for a TensorFlow model."""

from collections.abc import Iterable

import onnx_graphsurgeon as gs

from tfgraft.commands.operate import Operated, bind_shapes, surgery
from tfgraft.commands.seeded_noise import settle_seeded_noise
from tfgraft.errors import Choice, RequestError, quoted, some
from tfgraft.judge.reference import TensorFlowReference
from tfgraft.prepare.bypass import layer_ends
from tfgraft.prepare.prepare import prepare
from tfgraft.prepare.prepared import Prepared
from tfgraft.request.job import Job
from tfgraft.samples.files import stored_ranks
from tfgraft.sources.read import damage_errors, read_source
from tfgraft.translate.translate import translate
from tfgraft.translate.unsupported import opset_needed
from tfgraft_passes.records import Edit
from tfgraft_passes.simplify.recurrent import FuseRecurrent
from tfgraft_passes.surgery.dropout.drop import UnclearNoiseError


def to_onnx(job: Job, prepared: Prepared, opset: int | None = None) -> gs.Graph:
    with damage_errors(job.name):
        return translate(
            prepared.graph,
            prepared.inputs,
            prepared.outputs,
            opset=opset or job.recipe.opset,
            tables=prepared.tables,
            handlers=job.handlers,
        )


def operate_on_tensorflow(job: Job) -> Operated:
    recipe = job.recipe
    source = read_source(job.model, recipe, job.custom_objects)
    with damage_errors(job.name):
        prepared = prepare(source, recipe, data_ranks=stored_ranks(job.data))
    job.progress("Converting")
    plan, graph = prepared.plan, to_onnx(job, prepared)
    if "opset" not in recipe.model_fields_set and (needed := opset_needed(graph)):
        graph = to_onnx(job, prepared, needed)
        plan.edits.append(
            Edit("opset", "model", f"{recipe.opset}, the default", f"{needed}, which its ops need")
        )
    operated = Operated(source.format, graph, plan, prepared.skipped)
    operated.reference = lambda folder: TensorFlowReference(source, plan, recipe)
    try:
        operated.run(surgery(recipe))
    except RequestError as error:
        if isinstance(error.__cause__, UnclearNoiseError):
            raise unclear_noise(prepared, error.__cause__) from None
        raise
    if not recipe.keep_dropout:
        settle_seeded_noise(prepared, operated)
    bind_shapes(operated, prepared.stored_shapes)
    operated.run([FuseRecurrent(portable=recipe.openvino)])
    return operated


def unclear_noise(prepared: Prepared, error: UnclearNoiseError) -> RequestError:
    """Name the flags that settle it."""
    nodes, outputs = [name.partition("__")[0] for name in error.nodes], list(prepared.outputs.values())
    layers: dict[str, None] = {}
    for name in nodes:
        parts = name.split("/")
        scopes = ["/".join(parts[:end]) for end in range(len(parts) - 1, 0, -1)]
        layers |= dict.fromkeys([scope for scope in scopes if layer_ends(prepared.graph, scope, outputs)][:1])

    def each(flag: str, names: Iterable[str]) -> tuple[str, ...]:
        return tuple(word for name in names for word in (flag, name))

    choices = [Choice(each("--keep-random", nodes), "to keep it random")]
    lines = [f"The random op {some(nodes)} is neither dropout nor plainly a sample; it may be augmentation."]
    if layers:
        choices.append(Choice(each("--bypass", layers), "if it is for training only"))
    else:
        draws = quoted(*each("--set", (f"{name}=VALUE" for name in nodes)))
        lines.append(f"To fix what it draws, 0 to 1 if uniform or about 0 if normal, add {draws}.")
    if error.inputs:
        lines.append(f"If an input sets its rate, add {quoted('--set', f'{error.inputs[0]}=VALUE')}.")
    return RequestError(*lines, "Or add one of:", choices=choices)
