"""What each random op is for, by where its numbers go and by what is known of the model."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from enum import Enum

import numpy as np
import onnx_graphsurgeon as gs

from tfgraft_passes.graphs import subgraphs, walk
from tfgraft_passes.origins import origin_of
from tfgraft_passes.surgery.dropout.laws import GRID
from tfgraft_passes.surgery.dropout.pointwise import (
    LAYERS,
    LINEAR,
    MOVES,
    READABLE,
    NotPointwiseError,
    Pointwise,
    Role,
    ancestors,
    operands,
    producer,
)
from tfgraft_passes.surgery.dropout.recognise import Site
from tfgraft_passes.tensors import Array

_NOISE_LAYER = re.compile(r"(?i)(gaussian_?noise|dropout|augment|jitter|corrupt)[^/]*/")
_PROBABILITIES = {"Sigmoid", "Softmax", "HardSigmoid", "CumSum"}
_CHOOSES = {"Softmax", "TopK", "ArgMax"}
_GATHERS = MOVES | {"Concat", "Identity", "Cast"}
_SCALES = MOVES | {"Mul", "Div", "Identity"}
_SHAPES_A_SPREAD = READABLE | {"Softplus", "Sigmoid", "Tanh", "Elu", "Relu", "Pow"}
# The values of some noise, if they can be told, and a node that reads it beside something else.
_Meeting = tuple[Array | None, gs.Node]


@dataclass(frozen=True)
class Evidence:
    """`is_declared` holds for a signature, a Keras model or a function. `training` says what shows training."""

    is_declared: bool = False
    training: str | None = None
    # The ops that draw from a law which no dropout or noise layer uses, such as a policy's gamma draws.
    samplers: frozenset[str] = frozenset()


class Fate(Enum):
    GOES = "it is training noise"
    STAYS = "it is what the model is for"
    UNCLEAR = "the user must say"


@dataclass(frozen=True)
class Verdict:
    """An unclear op `leans` to one of the other fates. `quiet_at` are the quantiles that may turn it off."""

    fate: Fate
    reason: str = ""
    leans: Fate = Fate.GOES
    quiet_at: tuple[float, ...] = (0.5,)


_SAMPLE = Verdict(Fate.STAYS, "a sample")


class Purposes:
    def __init__(self, graph: gs.Graph, sites: list[Site], evidence: Evidence) -> None:
        self.view, self._sites = Pointwise(graph), sites
        self._is_declared, self._samplers = evidence.is_declared, evidence.samplers
        self._inputs, self._outputs = set(map(id, graph.inputs)), set(map(id, graph.outputs))
        # A body's results become those of its node, and a loop's are read again by its next round.
        self._handed_on: dict[int, list[gs.Tensor]] = {}
        for node in walk(graph):
            for body in subgraphs(node):
                skipped = len(body.outputs) - len(node.outputs)
                for result, output in zip(body.outputs[skipped:], node.outputs, strict=False):
                    self._handed_on.setdefault(id(result), []).append(output)
                for result, argument in zip(body.outputs[1:], body.inputs[2:], strict=False):
                    self._handed_on.setdefault(id(result), []).append(argument)
        is_live = any(x.law.is_mask and not (x.law.is_silent or x.parameters) for x in sites)
        self._training = evidence.training or ("dropout is live" if is_live else None)

    def of(self, source: gs.Node) -> Verdict:
        if origin_of(source) in self._samplers:
            return Verdict(Fate.UNCLEAR, leans=Fate.STAYS) if self._training else _SAMPLE
        sites = [site for site in self._sites if site.source is source]
        if any(site.law.is_mask for site in sites):
            return self._of_mask(sites)
        if self.view.role(source.outputs[0]) is not Role.NOISE:
            return _SAMPLE
        meetings = list(self._meetings(source))
        outcomes = min((0 if x is None else len(np.unique(x)) for x, _ in meetings), default=len(GRID))
        if not sites and outcomes < len(GRID) // 8:
            return Verdict(Fate.UNCLEAR, quiet_at=(1.0, 0.0) if outcomes == 2 else (0.5,))
        if not sites and (sample := self._as_a_sample(meetings)):
            return sample
        is_centred = bool(sites) or all(self._is_centred(*meeting) for meeting in meetings)
        if is_centred and _NOISE_LAYER.search(origin_of(source)):
            return Verdict(Fate.GOES, "a noise layer")
        if is_centred and not sites and any(self._is_latent(reader) for _, reader in meetings):
            return Verdict(Fate.STAYS, "a latent, whose spread the model computes")
        is_uniform = any(_is_uniform(values) for values, _ in meetings)
        return (
            self._of_noise_on_data(source, sites, is_uniform)
            if is_centred
            else self._of_other(source, meetings)
        )

    def rates_of(self, sources: Iterable[gs.Node]) -> list[str]:
        """The scalar inputs that meet the noise before any layer."""

        def near(tensors: Iterable[gs.Tensor]) -> set[int]:
            return set(map(id, self._reach(tensors, lambda node: node.op in READABLE)))

        noisy = near(x for source in sources for x in source.outputs)
        return [x.name for x in self.view.parameters.values() if near([x]) & noisy]

    def _of_mask(self, sites: list[Site]) -> Verdict:
        """Without rescaling, a mask on the input may be dropout, or corruption that inference goes without."""
        for site in (site for site in sites if site.law.kind == "scaled" and len(site.inputs) == 1):
            behind = ancestors(site.inputs[0], lambda _: True)
            is_layer = any((node := producer(x)) is not None and node.op in LAYERS for x in behind)
            if not is_layer and not self._inputs.isdisjoint(map(id, behind)):
                return Verdict(Fate.UNCLEAR, quiet_at=(site.law.kept_at,))
        return Verdict(Fate.GOES)

    def _of_noise_on_data(self, source: gs.Node, sites: list[Site], is_uniform: bool) -> Verdict:
        is_output = self._is_output(source)
        if is_output and not self._is_read_by_a_layer(source):
            return Verdict(Fate.STAYS, "a sample: it is added to the output")
        if not is_output and sites and all(site.law.form == "multiplied noise" for site in sites):
            return Verdict(Fate.GOES, "Gaussian dropout or a random gain")
        # Noise that is one unit wide stands in for rounding, and weights with a learned spread may be sampled.
        is_rounding = is_uniform and any(abs(site.law.spread - 12**-0.5) < 1e-3 for site in sites)
        if (is_rounding or (not sites and self._is_in_weights(source))) and not self._is_declared:
            return Verdict(Fate.UNCLEAR)
        # A latent is drawn at full size. Noise for training is slight.
        if self._training and not is_output and all(site.law.spread < 0.99 for site in sites):
            return Verdict(Fate.GOES, self._training)
        # Samplers draw from a normal law. Uniform noise on a layer's input is how augmentation looks.
        if self._is_declared and (is_output or not (self._training or is_uniform)):
            return Verdict(Fate.STAYS, "the model's interface is declared, and nothing shows training")
        if not is_output and sites and all(site.settings for site in sites):
            return Verdict(Fate.GOES, "an input turns it off")
        return Verdict(Fate.UNCLEAR, leans=Fate.STAYS if is_output and not self._training else Fate.GOES)

    def _of_other(self, source: gs.Node, meetings: list[_Meeting]) -> Verdict:
        """Uniform numbers steer augmentation. Normal ones that are not centred on the data are a sample."""
        for values, reader in meetings:
            if values is not None and _is_uniform(values):
                neutral = np.polyval(np.polyfit(values, GRID, 1), float(reader.op in ("Mul", "Div"))).round(7)
                is_neutral = 0 <= neutral <= 1 and reader.op in ("Add", "Sub", "Mul", "Div")
                return Verdict(Fate.UNCLEAR, quiet_at=(abs(float(neutral)), 0.5) if is_neutral else (0.5,))
        if self._is_declared or not self._training or self._is_output(source):
            return _SAMPLE
        return Verdict(Fate.UNCLEAR, leans=Fate.STAYS)

    def _meetings(self, source: gs.Node) -> Iterator[_Meeting]:
        """Each node at which the noise meets something else, with the values that it has there."""
        view = self.view
        trial = dict.fromkeys(view.parameters, 0.3)
        for tensor in self._reach(source.outputs, lambda node: view.role(node.outputs[0]) is Role.NOISE):
            for reader in tensor.outputs:
                if reader.op in MOVES and reader.inputs[0] is not tensor:
                    yield None, reader  # it says which elements are taken
                elif (
                    any(x is tensor for x in operands(reader))
                    and view.role(reader.outputs[0]) is not Role.NOISE
                ):
                    try:
                        yield view.evaluate(tensor, trial, GRID), reader
                    except NotPointwiseError:
                        yield None, reader

    def _as_a_sample(self, meetings: list[_Meeting]) -> Verdict | None:
        if all(self._enters_a_layer(reader) for _, reader in meetings):
            return Verdict(Fate.STAYS, "a latent or an output, as it is drawn")
        is_drawn = all(
            self._is_drawn_against(x) or (_is_skewed(values) and x.op != "Mul") for values, x in meetings
        )
        return _SAMPLE if is_drawn else None

    def _enters_a_layer(self, node: gs.Node) -> bool:
        if node.op not in _GATHERS:
            return node.op in LAYERS
        reached = self._reach(node.outputs, lambda other: other.op in _GATHERS)
        return any(id(x) in self._outputs or any(y.op in LAYERS for y in _readers(x)) for x in reached)

    def _is_drawn_against(self, reader: gs.Node) -> bool:
        node: gs.Node | None = reader
        while node is reader or (node is not None and node.op in MOVES | LINEAR):
            node = next((producer(x) for x in operands(node) if self.view.role(x) is Role.DATA), None)
        return node is not None and node.op in _PROBABILITIES and (reader.op != "Mul" or node.op == "CumSum")

    def _is_centred(self, values: Array | None, reader: gs.Node) -> bool:
        """Whether the middle draw leaves the data as it is: it adds 0, or multiplies by 1."""
        middle = np.nan if values is None else np.median(values)
        if reader.op in ("Mul", "Div") and abs(middle - 1) < 1e-4:
            return True
        scaled = self._reach(reader.outputs, lambda node: node.op in _SCALES)
        ends = {x.op for tensor in scaled for x in _readers(tensor)} - _SCALES
        is_added = reader.op in ("Add", "Sub") or (
            reader.op == "Mul" and bool(ends) and ends <= {"Add", "Sub"}
        )
        return bool(abs(middle) < 1e-4) and is_added

    def _is_latent(self, product: gs.Node) -> bool:
        """mean + spread * noise, where a layer gives the spread, apart from the mean, and a layer reads the sum."""
        spreads = [x for x in product.inputs if product.op == "Mul" and self.view.role(x) is Role.DATA]
        behind = [
            x for spread in spreads for x in ancestors(spread, lambda node: node.op in _SHAPES_A_SPREAD)
        ]
        scaled = self._reach(product.outputs, lambda node: node.op in _SCALES)
        sums = [node for x in scaled for node in _readers(x) if node.op in ("Add", "Sub")]
        is_of_the_mean = not set(map(id, behind)).isdisjoint(id(x) for node in sums for x in node.inputs)
        after = self._reach(
            (x for node in sums for x in node.outputs), lambda x: x.op in READABLE | {"Concat"}
        )
        is_computed = any((node := producer(x)) is not None and node.op in LAYERS for x in behind)
        return (
            is_computed
            and not is_of_the_mean
            and any(y.op in LAYERS | {"Loop"} for x in after for y in _readers(x))
        )

    def _is_output(self, source: gs.Node) -> bool:
        reached = self._reach(source.outputs, lambda node: node.op not in LAYERS | _CHOOSES)
        return any(id(tensor) in self._outputs for tensor in reached)

    def _is_in_weights(self, source: gs.Node) -> bool:
        reached = self._reach(source.outputs, lambda node: node.op not in LAYERS)
        return all(
            x.inputs[0] is not tensor for tensor in reached for x in _readers(tensor) if x.op in LAYERS
        )

    def _is_read_by_a_layer(self, source: gs.Node) -> bool:
        return any(x.op in LAYERS for y in self._reach(source.outputs, lambda _: True) for x in _readers(y))

    def _reach(self, start: Iterable[gs.Tensor], passes: Callable[[gs.Node], bool]) -> list[gs.Tensor]:
        """The tensors that values flow into, through the nodes that pass."""
        found, stack = dict[int, gs.Tensor](), list(start)
        while stack:
            if id(tensor := stack.pop()) not in found:
                found[id(tensor)] = tensor
                stack += [x for node in _readers(tensor) if passes(node) for x in node.outputs]
                stack += self._handed_on.get(id(tensor), ())
        return list(found.values())


def _readers(tensor: gs.Tensor) -> list[gs.Node]:
    return [node for node in tensor.outputs if any(x is tensor for x in operands(node))]


def _is_uniform(values: Array | None) -> bool:
    return values is None or bool(np.allclose(np.diff(values, 2), 0, atol=1e-9 * np.ptp(values)))


def _is_skewed(values: Array | None) -> bool:
    """Gumbel noise is, unlike noise for training."""
    return values is not None and abs(values.mean() - np.median(values)) > 0.05 * values.std()
