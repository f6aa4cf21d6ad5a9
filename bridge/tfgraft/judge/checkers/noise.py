"""Claims about random ops, checked on an even grid of noise values with TensorFlow's kernels."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from tfgraft.graph import kinds
from tfgraft.graph.ir import Node, node_of
from tfgraft.graph.scopes import Scopes
from tfgraft.graph.signature import dtype_of
from tfgraft.judge.checkers.audit import Audit, Probe
from tfgraft.judge.checkers.pointwise import QUANTILES, NotPointwiseError, Region
from tfgraft.judge.original.intended import Intended, Site, pin
from tfgraft.judge.reference import refuted
from tfgraft.plan import TracedFunction
from tfgraft.runtimes.arrays import Array, is_half
from tfgraft_passes.claims import Dropout, FixedNoise, Noise
from tfgraft_passes.globs import matches

# The values that a region's first and second input take: both signs and zero, and never alike.
_VALUES = np.array([-1.5, 0.0, 0.5, 2.0]).reshape(-1, 1, 1)
_OTHER_VALUES = np.array([0.75, 1.0, -2.5, 0.0]).reshape(-1, 1, 1)
_NEAREST = 12  # nodes after a random op, which is more than any spelling of dropout has


def remove(audit: Audit, node: str, claim: Dropout) -> None:
    """The region gives way to the mean that it is shown to have."""
    if claim.switched:
        return  # its rate is pinned, and its own ops run
    scopes = audit.scopes
    inputs = [audit.model.inputs.get(name, name) for name in claim.inputs]
    grids = [_VALUES, _OTHER_VALUES][: len(inputs)]
    region = Region(scopes, audit.data, dict(zip(inputs, grids, strict=True)))
    if claim.output not in scopes:
        raise refuted(node, f"the graph has no tensor {claim.output}")
    probe, roots = region.copy(claim.output), list(map(scopes.root, inputs))
    if not region.noise or not set(roots) <= region.local_names.keys():
        raise refuted(node, "it is not a random function of its input")
    mean = np.tensordot(claim.weights, grids, 1)
    objection = _is_alpha_dropout if claim.law == "alpha" else _has_mean(mean)
    audit.probes.append(Probe(node, [probe], objection))

    scope, terms = scopes.home(claim.output), [region.local_names[root] for root in roots]
    site, dtype = Site(scope, claim.output, beside=terms[0]), dtype_of(scope, claim.output)
    terms = [
        x if weight == 1 else site.add("Mul", x, site.constant(weight, dtype), T=dtype)
        for x, weight in zip(terms, claim.weights, strict=True)
    ]
    site.become("Identity" if len(terms) == 1 else "AddV2", *terms, T=dtype)


def hold_at_middle(audit: Audit, node: str) -> None:
    op = audit.scopes.producer(f"{node}:0").op
    if op not in kinds.SHAPED_NOISE - kinds.INTEGER_NOISE or is_mask(audit, node):
        raise refuted(node, "it has no middle draw that stands for the others")
    pin(audit.model.graph, f"{node}:0", 0.5 if op in kinds.UNIFORM_NOISE else 0.0)
    audit.assume(node, "this noise is for training")


def check_what_stays(audit: Audit) -> dict[str, str]:
    """Each random op that can still run is silenced by a pinned rate, or is meant to stay."""
    plan, recipe, model, staying = audit.plan, audit.recipe, audit.model, {}
    if not any(node.op in kinds.RANDOM for node in model.graph.part(model.outputs.values()).walk()):
        return {}
    silenced = {name for claim in plan.claims(Dropout).values() if claim.switched for name in claim.noise}
    for node in (x for x in audit.live(model) if x.op in kinds.RANDOM and x.name not in silenced):
        if node.name not in plan.claims(Noise) | plan.claims(FixedNoise):
            raise refuted(node.name, "this random op is still live, and no edit accounts for it")
        is_asked = recipe.keep_dropout or any(matches(node.name, glob) for glob in recipe.keep_random)
        if not is_asked and (is_mask(audit, node.name) or _perturbs_a_layer(audit, node.name)):
            raise refuted(node.name, "training noise is still in the model")
        if node.name in plan.claims(Noise):
            staying[node.name] = node.op
    return staying


def _precision(values: Array) -> float:
    """What rounding in the region may come to, in single or in half precision."""
    return 1e-2 if is_half(values) else 1e-5


def _has_mean(wanted: Array) -> Callable[[Array], str | None]:
    def objection(values: Array) -> str | None:
        if values.ndim != 3:
            return "its output does not depend on its input"
        wide = values.astype(np.float64)
        # A threshold may fall up to one point of the grid from where it should.
        allowed = np.ptp(wide, axis=1, keepdims=True) / len(QUANTILES)
        allowed += _precision(values) * np.abs(_VALUES).max()
        mean = wide.mean(axis=1, keepdims=True)
        if not np.all(np.abs(mean - wanted) <= allowed):
            return f"over the noise, {_VALUES[-1].item():g} becomes {mean[-1].mean():.6g} on average"
        return None

    return objection


def _line(values: Array) -> tuple[Array, Array]:
    """The slope and offset in the input, at each value of the noise."""
    offset = values[1].astype(np.float64)
    return (values[-1] - offset) / _VALUES[-1], offset


def _is_affine(values: Array) -> bool:
    slope, offset = _line(values)
    return bool(np.allclose(values, slope * _VALUES + offset, atol=10 * _precision(values)))


def _is_alpha_dropout(values: Array) -> str | None:
    if values.ndim == 3 and _is_affine(values):
        slope, offset = _line(values)
        moments = [offset.mean(), (slope**2 + offset**2).mean()]
        has_two_slopes = len(np.unique(slope.round(2))) == 2
        if has_two_slopes and np.allclose(moments, [0, 1], atol=1e-3 + _precision(values)):
            return None
    return "it does not keep the mean and variance of a standard normal input"


def _nearest(audit: Audit, name: str) -> tuple[Intended, Scopes, list[Node]]:
    """A copy of the model to probe, and its first few nodes that compute on the random op's elements."""
    probed = audit.model.copy()
    scope = (scopes := Scopes(probed.graph)).home(f"{name}:0")
    near = scope.downstream([name], through=kinds.ELEMENTWISE | kinds.RESHAPERS)
    return probed, scopes, [node for node in scope.nodes.values() if node.name in near][:_NEAREST]


def is_mask(audit: Audit, name: str) -> bool:
    """Whether a random op meets a threshold that does not depend on the data."""
    _, scopes, near = _nearest(audit, name)
    for node in (x for x in near if x.op in ("Floor", "Ceil", "Round", "Sign", *kinds.COMPARISONS)):
        with suppress(NotPointwiseError):
            Region(scopes, audit.data, {}).copy(node.output)
            return True
    return False


def _perturbs_a_layer(audit: Audit, name: str) -> bool:
    """Whether a random op leaves a layer's input as it is on average, where no declared interface vouches for it."""
    probed, scopes, near = _nearest(audit, name)
    scope, probes = scopes.home(f"{name}:0"), []
    is_read = any(scope.nodes[other].op in kinds.WEIGHTED for other in scope.downstream([name]))
    if audit.stored.declared or isinstance(audit.plan.original, TracedFunction) or not is_read:
        return False
    data = scopes.top.value_dependents(map(node_of, probed.inputs.values()))
    for node in (node for node in near if node.op in kinds.ARITHMETIC):
        for tensor in (x for x in node.inputs if scope.producer(x) not in near):
            if scopes.producer(scopes.root(tensor)).op != "Const":
                with suppress(NotPointwiseError):
                    probes.append(Region(scopes, data, {tensor: _VALUES}).copy(node.output))
    results = audit.evaluate(probed, probes) if probes else []
    return any(_has_mean(_VALUES)(values) is None and _is_affine(values) for values in results)
