"""Finds where noise meets data, and what the region round each meeting computes."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import onnx_graphsurgeon as gs

from tfgraft_passes.graphs import scopes, walk
from tfgraft_passes.origins import is_helper
from tfgraft_passes.surgery.dropout.laws import Law, Noisy, law_of, two_outcomes
from tfgraft_passes.surgery.dropout.pointwise import (
    LAYERS,
    LINEAR,
    NotPointwiseError,
    Pointwise,
    Role,
    ancestors,
    producer,
)
from tfgraft_passes.tensors import dtype_of, scalar_of

_STEPS = 6
_TRIAL_RATES = (0.3, 0.8)


@dataclass(frozen=True)
class Site:
    """At inference `output` is the sum of `inputs` times `weights`.

    `settings` are the values of the scalar inputs that turn the noise off, where the model has such inputs.
    """

    source: gs.Node
    inputs: tuple[gs.Tensor, ...]
    weights: tuple[float, ...]
    output: gs.Tensor
    law: Law
    nodes: tuple[gs.Node, ...]
    parameters: tuple[gs.Tensor, ...] = ()
    settings: Mapping[str, float] = field(default_factory=dict)


def find_sites(graph: gs.Graph) -> list[Site]:
    """The graph must be tidy. It is not changed."""
    view, sites, covered = Pointwise(graph), [], set[int]()
    results = {id(tensor) for scope in scopes(graph) for tensor in scope.outputs}
    for node in walk(graph):
        if node.op == "Dropout":
            sites.append(_builtin_site(node))
        elif node.op in LINEAR and id(node) not in covered and not _is_whole(node.outputs[0]):
            noise = [tensor for tensor in node.inputs if view.role(tensor) is Role.NOISE]
            data = [tensor for tensor in node.inputs if view.role(tensor) is Role.DATA]
            if noise and data and (site := _site_at(view, node, noise[0], data, results, covered)):
                sites.append(site)
                covered |= {id(other) for other in site.nodes}
    return _without_augmentation(graph, sites)


def _is_whole(tensor: gs.Tensor) -> bool:
    """Tokens and actions have no meaningful average."""
    dtype = dtype_of(tensor)
    return dtype is not None and dtype.kind in "iub"


def _builtin_site(node: gs.Node) -> Site:
    rate = scalar_of(node.inputs[1]) if len(node.inputs) > 1 else 0.5
    is_off = len(node.inputs) < 3 or (isinstance(node.inputs[2], gs.Constant) and not node.inputs[2].values)
    law = Law("dropout", "mean", keep=None if rate is None else round(1 - rate, 6), is_silent=is_off)
    flags = tuple(x for x in node.inputs[1:] if x.name and not isinstance(x, gs.Constant) and not x.inputs)
    return Site(
        node, (node.inputs[0],), (1.0,), node.outputs[0], law, (node,), flags, {x.name: 0 for x in flags}
    )


def _site_at(
    view: Pointwise,
    meeting: gs.Node,
    noise: gs.Tensor,
    data: list[gs.Tensor],
    results: set[int],
    covered: set[int],
) -> Site | None:
    """The smallest region that leaves its input as it is on average; failing that, the meeting alone."""
    source = view.source(noise)
    starts = list(_scaled_from(view, data[0], covered))
    ends = list(_continued(view, meeting, source, results))
    pairs = sorted(itertools.product(range(len(starts)), range(len(ends))), key=lambda pair: pair[::-1])
    fallback = None
    for x, y in ((starts[i], ends[j]) for i, j in pairs):
        # A claim cannot name a helper tensor, which the original graph does not have.
        site = None if len(pairs) > 1 and (is_helper(x) or is_helper(y)) else _examine(view, source, x, y)
        if site and site.law.kind != "scaled":
            return site
        fallback = fallback or site
    if fallback is None and meeting.op == "Where" and len(data) == 2:
        return _blend(view, source, meeting)
    return fallback or _examine(view, source, starts[0], ends[0])


def _scaled_from(view: Pointwise, tensor: gs.Tensor, covered: set[int]) -> Iterator[gs.Tensor]:
    """The tensor, and those that it comes from by arithmetic with scalars that no other site holds."""
    for _ in range(_STEPS):
        yield tensor
        node = producer(tensor)
        others = [other for other in node.inputs if view.role(other) is not Role.SCALAR] if node else []
        if node is None or id(node) in covered or node.op not in LINEAR:
            return
        if len(others) != 1 or view.role(others[0]) is Role.NOISE:
            return
        tensor = others[0]


def _continued(view: Pointwise, node: gs.Node, source: gs.Node, results: set[int]) -> Iterator[gs.Tensor]:
    """The node's output, and what arithmetic alone makes of it while nothing else reads it."""
    for _ in range(_STEPS):
        yield node.outputs[0]
        readers = [reader for reader in node.outputs[0].outputs if reader.op != "Shape"]
        if id(node.outputs[0]) in results or len(readers) != 1 or readers[0].op not in LINEAR:
            return
        node = readers[0]
        if any((other := view.source(tensor)) is not None and other is not source for tensor in node.inputs):
            return


def _function(view: Pointwise, x: gs.Tensor, y: gs.Tensor, settings: Mapping[int, float]) -> Noisy:
    return lambda values, quantiles: view.evaluate(y, {**settings, id(x): values}, quantiles)


def _examine(view: Pointwise, source: gs.Node, x: gs.Tensor, y: gs.Tensor) -> Site | None:
    dtype = dtype_of(y)
    if dtype != dtype_of(x) and dtype is not None and dtype_of(x) is not None:
        return None
    nodes, parameters = view.region(y, [x])
    precision = 1e-2 if dtype is not None and dtype.itemsize < 4 else 1e-5
    trials = [{id(tensor): rate for tensor in parameters} for rate in _TRIAL_RATES[: 1 + bool(parameters)]]
    try:
        laws = [law_of(_function(view, x, y, trial), precision) for trial in trials]
    except NotPointwiseError:
        return None
    law = laws[0]
    if law is None or any(x is None or (x.kind, x.weight) != (law.kind, law.weight) for x in laws):
        return None
    settings = {}
    for values in itertools.product((1.0, 0.0), repeat=min(len(parameters), 4)) if parameters else ():
        trial = {id(tensor): value for tensor, value in zip(parameters, values, strict=False)}
        found = len(trial) == len(parameters) and law_of(_function(view, x, y, trial), precision)
        if found and found.is_silent:
            settings = {tensor.name: trial[id(tensor)] for tensor in parameters}
            break
    if parameters:
        law = replace(law, keep=None)
    return Site(source, (x,), (law.weight,), y, law, tuple(nodes), tuple(parameters), settings)


def _blend(view: Pointwise, source: gs.Node, choice: gs.Node) -> Site | None:
    """A coin that picks one of two tensors, as in zoneout or stochastic depth."""
    mask, *arms = choice.inputs
    nodes, parameters = view.region(choice.outputs[0], arms)
    try:
        outcomes = None if parameters else two_outcomes(lambda _, grid: view.evaluate(mask, {}, grid))
    except NotPointwiseError:
        return None
    if outcomes is None:
        return None
    chance = float(np.float32(outcomes[2] if outcomes[0][0] else 1 - outcomes[2]))
    law = Law("random choice", "scaled", chance, round(chance, 6))
    return Site(source, tuple(arms), (chance, 1 - chance), choice.outputs[0], law, tuple(nodes))


def _without_augmentation(graph: gs.Graph, sites: list[Site]) -> list[Site]:
    """A coin between tensors has an average to use only if it skips layers, as in zoneout and stochastic depth."""
    arms: dict[int, dict[int, gs.Tensor]] = {}
    for site in sites:
        if site.law.kind == "scaled":
            arms.setdefault(id(site.source), {}).update((id(tensor), tensor) for tensor in site.inputs)
    inputs, flips = {id(tensor) for tensor in graph.inputs}, set()
    for source, tensors in arms.items():
        origins = [_origins(tensor) for tensor in tensors.values()] if len(tensors) > 1 else []
        behind = [_origins(tensor, past_layers=True) for tensor in tensors.values()] if origins else []
        skips = (near != origins[i] and near <= far for near in origins for i, far in enumerate(behind))
        if origins and (not any(skips) or any(found <= inputs for found in origins)):
            flips.add(source)
    return [site for site in sites if id(site.source) not in flips]


def _origins(tensor: gs.Tensor, past_layers: bool = False) -> frozenset[int]:
    """The outputs of the nearest layers before a tensor, and the inputs that reach it through none."""
    behind = ancestors(tensor, lambda node: past_layers or node.op not in LAYERS)
    computed = (x for x in behind if not isinstance(x, gs.Constant))
    return frozenset(id(x) for x in computed if (node := producer(x)) is None or node.op in LAYERS)
