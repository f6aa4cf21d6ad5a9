"""Replace training noise by its expectation."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import onnx_graphsurgeon as gs

from tfgraft_passes.claims import Dropout, Noise, Rate
from tfgraft_passes.globs import matches
from tfgraft_passes.graphs import scopes, tidy, walk
from tfgraft_passes.origins import helper, origin_of
from tfgraft_passes.records import Edit, PassError
from tfgraft_passes.surgery.dropout.pointwise import Pointwise
from tfgraft_passes.surgery.dropout.recognise import Site, find_sites, is_wanted
from tfgraft_passes.tensors import dtype_of, is_random


class UnclearNoiseError(PassError):
    """Random ops that are neither training noise nor plainly a sample."""

    def __init__(self, nodes: list[str], inputs: list[str]) -> None:
        super().__init__(f"cannot tell what the random op {', '.join(nodes)} is for")
        self.nodes, self.inputs = nodes, inputs


@dataclass(frozen=True)
class DropDropout:
    """x -> Div(keep) -> Mul(Floor(keep + RandomUniform)) -> y   becomes   x -> Identity -> y

    Scalar inputs that only set a rate leave the interface, unless named in `keep_inputs`.
    Random ops that match a glob of `keep` stay, and so do samples.
    """

    keep: Collection[str] = ()
    keep_inputs: Collection[str] = ()
    changes_interface: ClassVar[bool] = True

    def __call__(self, graph: gs.Graph) -> Iterator[Edit]:
        if not any(map(is_random, walk(graph))):
            return
        sites = [site for site in find_sites(graph) if not self._is_kept(site.source)]
        before = [node.name for node in walk(graph)]
        homes = {id(node): scope for scope in scopes(graph) for node in scope.nodes}
        for site in sites:
            _use_expectation(homes[id(site.nodes[0])], site)
        tidy(graph)
        gone = set(before) - {node.name for node in walk(graph)}
        settings = {name: value for site in sites for name, value in site.settings.items()}
        unread = {tensor.name for tensor in graph.inputs if not tensor.outputs} - set(self.keep_inputs)
        switches = {name: value for name, value in settings.items() if name in unread}
        graph.inputs = [tensor for tensor in graph.inputs if tensor.name not in switches]
        for name, value in switches.items():
            yield Edit("switch", name, "rate input", f"pinned to {value:g}", claim=Rate(name, value))
        for site in sites:
            yield _record(site, gone, bool(site.settings) and site.settings.keys() <= switches.keys())
        yield from self._what_stays(graph)

    def _is_kept(self, node: gs.Node) -> bool:
        return any(matches(node.name, glob) for glob in self.keep)

    def _what_stays(self, graph: gs.Graph) -> Iterator[Edit]:
        view, left = Pointwise(graph), [node for node in walk(graph) if is_random(node)]
        if unclear := [node for node in left if not self._is_kept(node) and not is_wanted(view, node)]:
            raise UnclearNoiseError(list(map(origin_of, unclear)), [x.name for x in view.parameters.values()])
        for node in left:
            is_asked = self._is_kept(node)
            after = "stays, as asked" if is_asked else "stays: a sample"
            yield Edit("random", origin_of(node), "random", after, claim=Noise(is_asked))


def _use_expectation(scope: gs.Graph, site: Site) -> None:
    """The last node of the region keeps its name and output, and loses its noise."""
    last, dtype = site.nodes[0], dtype_of(site.output) or dtype_of(site.inputs[0]) or np.dtype(np.float32)
    terms = []
    for index, (tensor, weight) in enumerate(zip(site.inputs, site.weights, strict=True)):
        if weight != 1:
            name = f"{last.name}__term{index}"
            factor = gs.Constant(f"{name}_weight", np.array(weight, dtype))
            term = helper(gs.Variable(f"{name}:0", dtype))
            scope.nodes.append(helper(gs.Node("Mul", name, {}, [tensor, factor], [term]), origin_of(last)))
            tensor = term
        terms.append(tensor)
    last.op, last.inputs = "Identity" if len(terms) == 1 else "Add", terms
    last.attrs.clear()
    last.outputs = [site.output]


def _record(site: Site, gone: set[str], is_switched: bool) -> Edit:
    law = site.law
    removed = [origin_of(node) for node in site.nodes[::-1] if node.name in gone or node is site.nodes[0]]
    inputs, noise = tuple(tensor.name for tensor in site.inputs), (origin_of(site.source),)
    claim = Dropout(inputs, site.weights, site.output.name, law.kind, law.keep, noise, is_switched)
    before = law.form if law.keep is None else f"{law.form}, keep {law.keep:g}"
    factors = " and ".join(f"{weight:g}" for weight in site.weights)
    after = "removed" if site.weights == (1.0,) else f"its mean, times {factors}"
    return Edit("dropout", site.nodes[0].name, before, after, tuple(dict.fromkeys(removed)), claim)
