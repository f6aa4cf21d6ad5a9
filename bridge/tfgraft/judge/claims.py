"""Checks each edit's claim on the original graph, with TensorFlow's kernels."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from statistics import NormalDist

import numpy as np

from tfgraft.graph import kinds
from tfgraft.graph.ir import Array, node_of
from tfgraft.graph.scopes import Scopes
from tfgraft.judge.intended import Intended
from tfgraft.judge.live import Evaluate
from tfgraft.judge.pointwise import NotPointwiseError, Region
from tfgraft.judge.sides import ClaimError
from tfgraft.plan import Plan
from tfgraft_passes.records import Edit

_POINTS = 2**14
_QUANTILES = ((np.arange(_POINTS) + 0.5) / _POINTS).reshape(-1, 1)
_VALUES = np.array([-1.5, 0.0, 0.5, 2.0]).reshape(-1, 1, 1)
_OTHER_VALUES = np.array([0.75, 1.0, -2.5, 0.0]).reshape(-1, 1, 1)

_NEAREST = 12

Judge = Callable[[Array], str | None]


@cache
def _normals() -> Array:
    return np.asarray(np.vectorize(NormalDist().inv_cdf)(_QUANTILES))


class Claims:
    """Adds a probe for each claim to a copy of the graph. `judge` takes their values."""

    def __init__(self, original: Intended, plan: Plan) -> None:
        self.probed = original.copy()
        self._scopes = Scopes(self.probed.graph)
        # A scalar input that stays, such as a rate, is no data.
        arrays = [x for name, x in original.inputs.items() if plan.inputs[name].shape not in ((), (1,))]
        self._data = self.probed.graph.value_dependents(map(node_of, arrays))
        self._probes: list[tuple[Edit, str, Judge]] = []
        self.confirmed_inputs: list[tuple[Edit, list[str]]] = []
        for edit in plan.edits:
            try:
                if edit.kind == "dropout" and not edit.claim["switched"]:
                    self._probe_noise(edit)
                elif edit.kind == "batch_norm":
                    self._probe_updates(edit)
            except NotPointwiseError as error:
                raise ClaimError(edit.node, f"the region also reads {error}") from None

    @property
    def tensors(self) -> list[str]:
        return [tensor for _, tensor, _ in self._probes]

    def judge(self, values: list[Array]) -> None:
        for (edit, _, judge), value in zip(self._probes, values, strict=True):
            if reason := judge(value):
                raise ClaimError(edit.node, reason)

    def _region(self, given: Mapping[str, Array]) -> Region:
        if unknown := [tensor for tensor in given if tensor not in self._scopes]:
            raise NotPointwiseError(f"{unknown[0]}, which the graph does not have")
        return Region(self._scopes, self._data, given, _QUANTILES, _normals())

    def _probe_noise(self, edit: Edit) -> None:
        claim = edit.claim
        inputs = [self.probed.tensor(name) for name in claim["inputs"]]
        grids = [_VALUES, _OTHER_VALUES][: len(inputs)]
        region = self._region(dict(zip(inputs, grids, strict=True)))
        if claim["output"] not in self._scopes:
            raise ClaimError(edit.node, f"the graph has no tensor {claim['output']}")
        probe = region.copy(claim["output"])
        roots = [self._scopes.root(tensor) for tensor in inputs]
        if not region.noise or not set(roots) <= region.local_names.keys():
            raise ClaimError(edit.node, "it is not a random function of its input")
        wanted = np.tensordot(claim["weights"], grids, 1)
        self._probes.append(
            (edit, probe, _is_alpha_dropout if claim["law"] == "alpha" else _has_mean(wanted))
        )
        self.confirmed_inputs.append((edit, [region.local_names[root] for root in roots]))

    def _probe_updates(self, edit: Edit) -> None:
        """Each update in the chain moves its variable after the tensor before it, from statistic to stored."""
        graph = self.probed.graph
        for statistic, stored, updates in edit.claim["pairs"]:
            leader = statistic
            for update in updates:
                variable = graph.origin(graph.nodes[update].inputs[0])
                region = self._region({leader: np.array([1.0, 3.0]).reshape(2, 1, 1)})
                self._probes.append((edit, region.copy(f"{update}:0"), _follows(variable.name)))
                leader = variable.output
            if updates and node_of(leader) != stored:
                raise ClaimError(edit.node, f"{updates[-1]} does not update {stored}")


def _precision(values: Array) -> float:
    return 1e-5 if values.itemsize >= 4 else 1e-2


def _has_mean(wanted: Array) -> Judge:
    def judge(values: Array) -> str | None:
        if values.ndim != 3:
            return "its output does not depend on its input"
        wide = values.astype(np.float64)
        # A threshold may fall up to one point of the grid from where it should.
        allowed = np.ptp(wide, axis=1, keepdims=True) / _POINTS + _precision(values) * np.abs(_VALUES).max()
        mean = wide.mean(axis=1, keepdims=True)
        if not np.all(np.abs(mean - wanted) <= allowed):
            return (
                f"over the noise, an input of {_VALUES[-1].item():g} gives {mean[-1].mean():.6g} on average"
            )
        return None

    return judge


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
        if len(np.unique(slope.round(2))) == 2 and np.allclose(
            moments, [0, 1], atol=1e-3 + _precision(values)
        ):
            return None
    return "it does not keep the mean and variance of a standard normal input"


def _follows(variable: str) -> Judge:
    def judge(values: Array) -> str | None:
        # Before the first step of training, a debiasing update divides by zero.
        rises = values.ndim == 3 and np.all((values[1] > values[0]) | np.isposinf(values[1]))
        return None if rises else f"the update does not move {variable} toward that statistic"

    return judge


def is_training_noise(intended: Intended, name: str, evaluate: Evaluate) -> bool:
    """Whether a random op meets a fixed threshold, or leaves some tensor as it is on average."""
    probed = intended.copy()
    scopes = Scopes(probed.graph)
    scope, probes = scopes.home(f"{name}:0"), []
    data = scopes.top.value_dependents(map(node_of, intended.inputs.values()))
    near = scope.downstream([name], stop=lambda node: node.op not in kinds.ELEMENTWISE | kinds.RESHAPERS)
    for node in [node for node in scope.nodes.values() if node.name in near][:_NEAREST]:
        if node.op in ("Floor", "Ceil", "Round", "Sign", *kinds.COMPARISONS):
            with suppress(NotPointwiseError):
                Region(scopes, data, {}, _QUANTILES, _normals()).copy(node.output)
                return True
        for tensor in (x for x in node.inputs if node_of(x) not in near and node.op in kinds.ARITHMETIC):
            if scopes.producer(scopes.root(tensor)).value is None:
                with suppress(NotPointwiseError):
                    probes.append(
                        Region(scopes, data, {tensor: _VALUES}, _QUANTILES, _normals()).copy(node.output)
                    )
    return bool(probes) and any(
        _has_mean(_VALUES)(values) is None and _is_affine(values) for values in evaluate(probed, probes)
    )
