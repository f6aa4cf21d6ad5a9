"""The claim that an activation was swapped, in a TensorFlow graph."""

from functools import partial

import numpy as np

from tfgraft.graph import kinds
from tfgraft.graph.signature import dtype_of, output_dtypes
from tfgraft.judge.activations import add_op, objection, require_asked, spell
from tfgraft.judge.checkers.audit import Audit, Probe
from tfgraft.judge.checkers.pointwise import Region
from tfgraft.judge.missed_activations import require_none_missed
from tfgraft.judge.original.intended import Site
from tfgraft.judge.original.outline import outline_of
from tfgraft.judge.reference import refuted
from tfgraft_passes.claims import Activation

_OPS = kinds.ELEMENTWISE | kinds.named(
    "BiasAdd Elu Erf Erfc Expm1 LeakyRelu Log1p Selu Sigmoid Softplus Softsign Tanh"
)
_GRID = np.arange(-10, 10, 1 / 8).reshape(-1, 1)


def swap(audit: Audit, node: str, claim: Activation) -> None:
    """The stored ops must draw the old curve on a grid. TensorFlow's ops for the new one then stand in."""
    require_asked(audit.recipe, node, claim)
    scopes, source = audit.scopes, audit.model.inputs.get(claim.input, claim.input)
    if claim.output not in scopes:
        raise refuted(node, f"the graph has no tensor {claim.output}")
    if source not in scopes:  # within a fused op of TensorFlow.js, whose steps each side names for itself
        source = scopes.producer(claim.output).inputs[-1]
    audit.before_swap = audit.before_swap or audit.model.copy()
    region = Region(scopes, audit.data, {source: _GRID}, _OPS)
    drawn = region.copy(claim.output)
    if not region.local_names:
        raise refuted(node, f"it does not read {claim.input}")
    audit.probes.append(Probe(node, [drawn], partial(objection, claim.before, _GRID)))

    scope, [source] = scopes.home(claim.output), region.local_names.values()
    site, dtype = Site(scope, claim.output, beside=source), dtype_of(scope, claim.output)
    site.become("Identity", spell(claim.after, partial(add_op, site, dtype), source), T=dtype)


def check_sites(audit: Audit) -> None:
    if audit.recipe.activation:
        model = audit.model
        needed = model.graph.part([*model.inputs.values(), *model.outputs.values()])
        live = {x.name for x in audit.live(model) if any(y.is_floating for y in output_dtypes(x))}
        left_out = {node.name for node in needed.walk()} - live
        require_none_missed(
            outline_of(needed, model.inputs, lambda _: None), audit.plan, audit.recipe, left_out
        )
