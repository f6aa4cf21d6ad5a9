"""Describes a model with the recognisers that `convert` uses."""

from collections import Counter

from tfgraft.errors import quoted
from tfgraft.request.job import Job, unpacked
from tfgraft.results import DropoutSite, Inspection, ResizeSite


def inspect_job(job: Job) -> Inspection:
    with unpacked(job) as job:
        if job.is_onnx:
            return _inspect_onnx(job)
        from tfgraft.commands.inspect_tensorflow import inspect_tensorflow

        return inspect_tensorflow(job)


def suggested_command(job: Job, flags: list[str]) -> str:
    recipe = job.recipe
    given = [word for text in recipe.inputs for word in ("--input", text)]
    given += [word for name in recipe.outputs for word in ("--output", name)]
    given += [word for name, value in recipe.set.items() for word in ("--set", f"{name}={value}")]
    given += ["--checkpoint", str(recipe.checkpoint)] if recipe.checkpoint else []
    given += ["--signature", recipe.signature] if recipe.signature else []
    given += ["--trust-code"] if recipe.trust_code else []
    return quoted("tfgraft", "convert", job.name, *given, *flags)


def _inspect_onnx(job: Job) -> Inspection:
    from tfgraft.commands.from_onnx import port_of, read_onnx
    from tfgraft_passes.graphs import walk
    from tfgraft_passes.protos import constants_of
    from tfgraft_passes.surgery.dropout.recognise import find_sites
    from tfgraft_passes.surgery.swap_resize import grid_of, resize_sites

    graph = read_onnx(job).graph
    found = Inspection(job.name, f"ONNX, opset {graph.opset}", graph.producer_name or None)
    found.inputs, found.outputs = list(map(port_of, graph.inputs)), list(map(port_of, graph.outputs))
    found.ops = dict(Counter(node.op for node in walk(graph)).most_common())
    found.parameters = sum(
        x.values.size for x in constants_of(graph) if x.values.size > 1 and x.values.dtype != "i8"
    )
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
    found.command = suggested_command(job, ["-o", f"{job.model.path.stem}.inference.onnx"])
    return found
