"""For `inspect`: each dropout site, whether it is live, and what controls it."""

from typing import TYPE_CHECKING

from tfgraft.errors import TfgraftError
from tfgraft.graph import kinds
from tfgraft.graph.ir import Graph, node_of
from tfgraft.prepare.prepare import prepare
from tfgraft.prepare.prepared import Prepared
from tfgraft.request.job import Job
from tfgraft.results import DropoutSite, Inspection
from tfgraft.sources.source import Source
from tfgraft_passes.claims import Rate, Switch

if TYPE_CHECKING:
    from tfgraft_passes.surgery.dropout.recognise import Site


def describe_noise(source: Source, job: Job, prepared: Prepared, found: Inspection) -> None:
    switches = prepared.plan.claims(Switch)
    at_inference = _sites(job, prepared, found)
    in_training = at_inference
    if switches:
        flipped = {claim.tensor: 1 - claim.value for claim in switches.values()}
        outputs = list(prepared.plan.outputs.values())
        options = {"set": job.recipe.set | flipped, "outputs": outputs, "keep_batch_stats": True}
        try:
            trained = prepare(
                source, job.recipe.with_options(averaged_weights=False, **options), load_weights=False
            )
            in_training = _sites(job, trained, None)
        except TfgraftError as error:
            found.problems.append(f"The training branches could not be read: {error}")
    for name, site in (at_inference | in_training).items():
        is_off = name not in at_inference
        is_switched = is_off or (at_inference[name].law.is_silent and not site.law.is_silent)
        if is_switched:
            defaults = [_default(source.graph, node) for node in switches]
            live = None if None in defaults else defaults != [claim.value for claim in switches.values()]
            control = f"the switch {', '.join(switches)}"
        elif site.parameters:
            live, control = None, f"the input {', '.join(tensor.name for tensor in site.parameters)}"
        else:
            live, control = not site.law.is_silent, _stored_rate(source.graph, site)
        found.dropout.append(DropoutSite(name, site.law.form, live, site.law.keep, control))
    live_names = " ".join(site.node for site in found.dropout)
    found.dropout += [site for site in source.dropout_layers if f"/{site.node}/" not in f"/{live_names}"]


def _sites(job: Job, prepared: Prepared, found: Inspection | None) -> "dict[str, Site]":
    """With `found`, also note there what `convert` would do with the noise."""
    if not prepared.graph.holds(kinds.RANDOM):
        return {}
    from tfgraft.operate.noise import noise_pass, unclear_noise
    from tfgraft.translate.translate import translate_prepared
    from tfgraft_passes.graphs import tidy
    from tfgraft_passes.surgery.dropout.drop import UnclearNoiseError
    from tfgraft_passes.surgery.dropout.recognise import find_sites

    graph = translate_prepared(prepared, job)
    tidy(graph)
    sites = {site.nodes[0].name: site for site in find_sites(graph)}
    if found is not None:
        try:
            for edit in noise_pass(job.recipe, prepared)(graph):
                found.edits.append(edit)
                found.switches |= {edit.node: edit.claim.value} if isinstance(edit.claim, Rate) else {}
        except UnclearNoiseError as error:
            found.problems.append(str(unclear_noise(prepared, error)))
    return sites


def _default(graph: Graph, name: str) -> bool | None:
    node = graph.nodes[name]
    value = graph.origin(node.inputs[0]).value if node.op == "PlaceholderWithDefault" else node.value
    return None if value is None else bool(value)


def _stored_rate(graph: Graph, site: "Site") -> str:
    """The variable, optional input or constant that holds the site's rate."""
    scope = next((scope for scope in graph.scopes() if site.nodes[0].name in scope.nodes), None)
    if scope is None:
        return "a constant"
    ends = {node_of(tensor.name) for tensor in site.inputs}
    arithmetic = kinds.ELEMENTWISE | {"Identity", "ReadVariableOp", "Enter", "Switch"}
    region = scope.upstream(
        [site.nodes[0].name], stop=lambda node: node.name in ends or node.op not in arithmetic
    )
    leaves = [node for node in region.values() if node.name not in ends]
    for what, ops in (("the optional input", {"PlaceholderWithDefault"}), ("the variable", kinds.VARIABLES)):
        if names := [node.name for node in leaves if node.op in ops]:
            return f"{what} {names[0]}"
    rates = () if site.law.keep is None else (site.law.keep, 1 - site.law.keep)
    for rate in rates:
        for node in leaves:
            if node.scalar is not None and abs(node.scalar - rate) < 1e-5:
                return f"the constant {node.name}"
    return "a constant"
