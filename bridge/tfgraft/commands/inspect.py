"""Describes a model with the recognisers that `convert` uses."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import click

from tfgraft.commands.inspect_tensorflow import inspect_tensorflow
from tfgraft.errors import RequestError, each, own_faults, quoted
from tfgraft.files.staging import deliver
from tfgraft.graph.steps import Step, layer_outputs
from tfgraft.overview.tensorflow import tensorflow_steps
from tfgraft.plan import LiteFile
from tfgraft.report.terminal import inspection
from tfgraft.request.job import Job
from tfgraft.results import DropoutSite, Inspection, ResizeSite
from tfgraft.sources.formats import read_source
from tfgraft.sources.source import OnnxSource


def inspect(job: Job) -> Inspection:
    found, flags = Inspection(job.name, ""), list[str]()
    with own_faults():
        try:
            source = read_source(job)
        except RequestError as error:
            if not error.choices:
                raise
            found.problems.append(f"{error}\nWhat follows describes the first.")
            flags += error.choices[0].flags
            source = read_source(replace(job, recipe=job.recipe.with_choice(error.choices[0])))
        found.format, found.chosen = source.format, source.chosen
        if isinstance(source, OnnxSource):
            steps = _inspect_onnx(source, job, found)
            flags += ["-o", f"{Path(job.name).stem}.inference.onnx"]
        else:
            prepared = inspect_tensorflow(source, job, found, flags)
            steps = tensorflow_steps(source, prepared) if _wants_steps(job) else []
        found.tensors = (
            [x for x in layer_outputs(steps) if x.name not in found.switches] if job.tensors else []
        )
        if not isinstance(source, OnnxSource) and isinstance(source.original, LiteFile):
            from tfgraft.sources.lite.file import count_contents, port_grids

            found.ops, found.parameters = count_contents(source.original.path)
            found.quantisation += port_grids(source.original.path, source)
    found.command = _suggested_command(job, flags)
    if job.recipe.report:
        from tfgraft.report.frame import render

        lines = map(click.unstyle, inspection(found))
        deliver({job.recipe.report: render("inspection.html", found, steps, lines=lines)})
        found.files.append(job.recipe.report)
    return found


def _wants_steps(job: Job) -> bool:
    return job.tensors or job.recipe.report is not None


def _suggested_command(job: Job, flags: list[str]) -> str:
    recipe = job.recipe
    given = [*each("--input", recipe.inputs)]
    given += each("--output", recipe.outputs)
    given += each("--set", (f"{name}={value}" for name, value in recipe.set.items()))
    given += ["--checkpoint", str(recipe.checkpoint)] if recipe.checkpoint else []
    given += ["--signature", recipe.signature] if recipe.signature else []
    given += each("--tag", recipe.tags or ())
    given += each("--import", recipe.imports)
    given += ["--trust-code"] if recipe.trust_code else []
    return quoted("tfgraft", "convert", job.name, *given, *flags)


def _inspect_onnx(source: OnnxSource, job: Job, found: Inspection) -> list[Step]:
    from tfgraft.operate.draft import port_of
    from tfgraft.operate.onnx_cuts import cut_onnx
    from tfgraft.overview.onnx import onnx_steps
    from tfgraft_passes.graphs import walk
    from tfgraft_passes.protos import constants_of
    from tfgraft_passes.surgery.dropout.recognise import find_sites
    from tfgraft_passes.surgery.swap_resize import grid_of, resize_sites

    stored_graph = source.graph.copy() if _wants_steps(job) else None
    draft = cut_onnx(source, job.recipe)
    graph = draft.graph
    found.format, found.written_by = f"{source.format}, opset {graph.opset}", graph.producer_name or None
    found.inputs, found.outputs = list(map(port_of, graph.inputs)), list(map(port_of, graph.outputs))
    found.ops = dict(Counter(node.op for node in walk(graph)).most_common())
    stored = [constant.values for constant in constants_of(graph)]
    found.parameters = sum(value.size for value in stored if value.size > 1 and value.dtype != "i8")
    for site in find_sites(graph):
        control = ", ".join(f"input {tensor.name}" for tensor in site.parameters) or "a constant"
        live = None if site.parameters else not site.law.is_silent
        found.dropout.append(DropoutSite(site.nodes[0].name, site.law.form, live, site.law.keep, control))
    found.resize = [
        ResizeSite(x.name, x.attrs.get("mode", "nearest"), grid_of(x)) for x in resize_sites(graph)
    ]
    if count := found.ops.get("DequantizeLinear"):
        found.quantisation.append(
            f"{count} tensors are stored or rounded as integers. Each adds a DequantizeLinear node, and each "
            "activation a QuantizeLinear node before it."
        )
    return [] if stored_graph is None else onnx_steps(stored_graph, draft.plan)
