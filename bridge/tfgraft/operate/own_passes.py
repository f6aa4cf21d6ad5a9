"""Runs the user's own passes, and tells the judge where their statements apply."""

import runpy
from collections.abc import Mapping
from dataclasses import replace

import onnx_graphsurgeon as gs

from tfgraft.errors import RequestError, gist, suggestion
from tfgraft.operate.draft import Draft, port_of
from tfgraft.request.job import Job
from tfgraft_passes.claims import Computed, ComputedOutput
from tfgraft_passes.records import Pass
from tfgraft_passes.shapes.infer import Inference


def _load(text: str) -> Pass:
    file, _, name = text.rpartition(":")
    if not file.endswith(".py"):
        raise RequestError(f"Cannot read --pass {text!r}. Write it as FILE.py:FUNCTION.")
    try:
        names = runpy.run_path(file)
    except Exception as error:  # the user's own code
        raise RequestError(f"--pass cannot run {file}: {type(error).__name__}: {gist(error)}") from error
    if not callable(found := names.get(name)):
        raise RequestError(f"--pass: {file} has no function {name}.{suggestion(name, names)}")
    return found  # type: ignore[no-any-return]


def run_own_passes(draft: Draft, job: Job) -> None:
    edits = draft.plan.edits
    for step in [*map(_load, job.recipe.passes), *job.passes]:
        start, before = len(edits), _tensors(draft.graph)
        draft.run([step])
        stated = {i: x.claim for i, x in enumerate(edits) if i >= start and isinstance(x.claim, Computed)}
        if stated:
            Inference(draft.graph).finish()
        for index, claim in stated.items():
            edits[index] = replace(edits[index], claim=_placed(draft, claim, before))


def _tensors(graph: gs.Graph) -> dict[str, gs.Tensor]:
    """In the order in which they are computed."""
    return {x.name: x for x in (*graph.inputs, *(x for node in graph.nodes for x in node.outputs))}


def _placed(draft: Draft, claim: Computed, before: Mapping[str, gs.Tensor]) -> Computed:
    """By the names that its tensors had `before` the pass, and after the model or within it."""
    now, plan = _tensors(draft.graph), draft.plan
    given = [claim.inputs] if isinstance(claim.inputs, str) else claim.inputs
    old_names = {id(tensor): name for name, tensor in before.items()}
    for name in (x for x in (claim.output, *given) if x not in now and x not in before):
        raise RequestError(
            f"A pass's claim names {name!r}, which is no tensor outside the graph's loops and branches."
            + suggestion(str(name), now)
        )
    inputs = [old_names.get(id(now.get(name)), name) for name in given]
    tensor = now.get(claim.output) or before[claim.output]
    dtype = None if tensor.dtype is None else port_of(tensor).dtype
    if any(tensor is x for x in draft.graph.outputs) and (not tensor.outputs or claim.output not in before):
        return ComputedOutput(claim.output, inputs, claim.function, dtype)
    if claim.output not in before:
        raise RequestError(
            f"A pass states the new inner tensor {claim.output!r}, which the model lacks. State the tensor whose "
            f"place it takes; that may be among the inputs too, as in Computed({inputs[0]!r}, {inputs}, function)."
        )
    ports = {name: port.tensor for name, port in plan.inputs.items()} | plan.outputs
    output, *reads = (ports.get(name, name) for name in (claim.output, *inputs))
    plan.stated.append(claim := Computed(output, reads, claim.function, dtype))
    places = {ports.get(name, name): place for place, name in enumerate(before)}
    plan.stated.sort(key=lambda x: places.get(x.output, 0))
    return claim
