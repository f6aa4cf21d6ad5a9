"""Replace training noise by its expectation."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import onnx_graphsurgeon as gs

from tfgraft_passes.claims import Dropout, Middle, Noise, Rate
from tfgraft_passes.globs import matches
from tfgraft_passes.graphs import scopes, tidy, walk
from tfgraft_passes.origins import helper, origin_of
from tfgraft_passes.records import Edit, PassError
from tfgraft_passes.surgery.dropout.pointwise import draw
from tfgraft_passes.surgery.dropout.purpose import Evidence, Fate, Purposes, Verdict
from tfgraft_passes.surgery.dropout.recognise import Site, find_sites
from tfgraft_passes.tensors import as_dtype, dtype_of, is_random


class UnclearNoiseError(PassError):
    """Random ops that are neither plainly training noise nor plainly a sample, and the inputs that set their rates."""

    def __init__(self, verdicts: list[tuple[gs.Node, Verdict]], inputs: list[str]) -> None:
        super().__init__(f"cannot tell what the random op {origin_of(verdicts[0][0])} is for")
        self.verdicts, self.inputs = verdicts, inputs


@dataclass(frozen=True)
class DropDropout:
    """x -> Div(keep) -> Mul(Floor(keep + RandomUniform)) -> y   becomes   x -> Identity -> y

    Scalar inputs that only set a rate leave the interface, unless named in `keep_inputs`.
    Random ops that match a glob of `keep` stay. `Purposes` decides on the others.
    """

    keep: Collection[str] = ()
    keep_inputs: Collection[str] = ()
    evidence: Evidence = Evidence()  # noqa: RUF009
    changes_interface: ClassVar[bool] = True

    def __call__(self, graph: gs.Graph) -> Iterator[Edit]:
        if not (sources := list(filter(is_random, walk(graph)))):
            return
        sites = find_sites(graph)
        purposes, asked = Purposes(graph, sites, self.evidence), Verdict(Fate.STAYS, "as asked")
        verdicts = {id(x): asked if self._is_kept(x) else purposes.of(x) for x in sources}
        sites = [site for site in sites if verdicts[id(site.source)].fate is Fate.GOES]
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
            is_switched = bool(site.settings) and site.settings.keys() <= switches.keys()
            yield _record(site, gone, is_switched, verdicts[id(site.source)].reason)
        # An op that still draws after its sites are gone has another use, which is not dropout.
        verdicts |= {id(site.source): Verdict(Fate.UNCLEAR) for site in sites}
        left = [(node, verdicts[id(node)]) for node in walk(graph) if is_random(node)]
        if unclear := [pair for pair in left if pair[1].fate is Fate.UNCLEAR]:
            raise UnclearNoiseError(
                unclear, Purposes(graph, [], self.evidence).rates_of(x for x, _ in unclear)
            )
        for node, verdict in left:
            if verdict.fate is Fate.STAYS:
                yield Edit(
                    "random",
                    origin_of(node),
                    "random",
                    f"stays: {verdict.reason}",
                    claim=Noise(verdict is asked),
                )
            else:
                _hold_at_middle(homes[id(node)], node)
                yield Edit("noise", origin_of(node), "random", f"removed: {verdict.reason}", claim=Middle())

    def _is_kept(self, node: gs.Node) -> bool:
        return any(matches(node.name, glob) for glob in self.keep)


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


def _record(site: Site, gone: set[str], is_switched: bool, reason: str) -> Edit:
    law = site.law
    removed = [origin_of(node) for node in site.nodes[::-1] if node.name in gone or node is site.nodes[0]]
    inputs, noise = tuple(tensor.name for tensor in site.inputs), (origin_of(site.source),)
    claim = Dropout(inputs, site.weights, site.output.name, law.kind, law.keep, noise, is_switched)
    before = law.form if law.keep is None else f"{law.form}, keep {law.keep:g}"
    factors = " and ".join(f"{weight:g}" for weight in site.weights)
    after = "removed" if site.weights == (1.0,) else f"its mean, times {factors}"
    after += f": {reason}" if reason else ""
    return Edit("dropout", site.nodes[0].name, before, after, tuple(dict.fromkeys(removed)), claim)


def _hold_at_middle(scope: gs.Graph, node: gs.Node) -> None:
    dtype = (
        as_dtype(node.attrs["dtype"])
        if "dtype" in node.attrs
        else dtype_of(node.outputs[0]) or np.dtype("f4")
    )
    middle = gs.Constant(f"{node.name}__middle", draw(node, np.array([0.5]), []).astype(dtype))
    if node.inputs:
        shape = helper(gs.Variable(f"{node.name}__shape:0", np.int64))
        measure = gs.Node("Shape", f"{node.name}__shape", {}, list(node.inputs), [shape])
        scope.nodes.insert(scope.nodes.index(node), helper(measure, origin_of(node)))
    else:
        shape = gs.Constant(f"{node.name}__shape", np.array(node.attrs["shape"], np.int64))
    node.op, node.inputs, node.attrs = "ConstantOfShape", [shape], {"value": middle}
