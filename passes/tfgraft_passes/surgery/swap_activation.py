"""Put one activation in the place of another."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_graphsurgeon as gs

from tfgraft_passes.claims import Activation, Curve
from tfgraft_passes.globs import ActivationRule, activation_asked, matches
from tfgraft_passes.origins import helper
from tfgraft_passes.records import Edit, PassError, Skip
from tfgraft_passes.surgery.activation_sites import SPELLINGS, Site, activation_sites
from tfgraft_passes.tensors import dtype_of, is_float32


@dataclass(frozen=True)
class SwapActivation:
    """Where several `rules` select a site, the last one counts."""

    rules: Sequence[ActivationRule]

    def __call__(self, graph: gs.Graph) -> Iterator[Edit | Skip]:
        sites = activation_sites(graph)
        for rule in self.rules:
            selected = [x for x in sites if activation_asked([rule], x.node.name, x.curve)]
            if not selected:
                raise PassError(f"--activation {rule.text} matches no activation. {_listed(sites)}")
            if all(map(_is_quantised, selected)):
                raise PassError(
                    f"--activation {rule.text} matches only quantised layers, whose ranges fit the activation "
                    "that they have. Swap it in the float model, and add --precision int8"
                )
        for site in sites:
            name, new = site.node.name, activation_asked(self.rules, site.node.name, site.curve)
            if new is None:
                if any(matches(name, rule.glob) and not rule.kinds for rule in self.rules):
                    yield Skip(name, f"a * leaves {site.curve.name} alone; select it by kind to swap it")
            elif str(new) == str(site.curve):
                yield Skip(name, f"it is {new} already")
            elif _is_quantised(site):
                yield Skip(name, f"it is quantised, to a range that fits {site.curve}")
            else:
                claim = Activation(site.source.name, site.node.outputs[0].name, site.curve, new)
                _respell(site, new)
                yield Edit("activation", name, str(site.curve), str(new), claim=claim)


def _is_quantised(site: Site) -> bool:
    return any(reader.op == "QuantizeLinear" for reader in site.node.outputs[0].outputs)


def _listed(sites: Sequence[Site]) -> str:
    counts, examples = Counter(x.curve.name for x in sites), {x.curve.name: x.node.name for x in sites[::-1]}
    kinds = [f"{count} {name} (as at {examples[name]})" for name, count in counts.items()]
    return f"The model has {', '.join(kinds) or 'none outside quantised and fused layers, so drop the flag'}"


def _respell(site: Site, curve: Curve) -> None:
    """The site's node stays the last, and so keeps its name and its output."""
    node, added = site.node, list[gs.Node]()

    def op(kind: str, *inputs: Any, **attrs: Any) -> gs.Tensor:
        name = f"{node.name}__{kind.lower()}"
        tensors = [
            x if isinstance(x, gs.Tensor) else gs.Constant(f"{name}_by", np.array(x, "f4")) for x in inputs
        ]
        added.append(helper(gs.Node(kind, name, attrs, tensors, [helper(gs.Variable(name))]), node.name))
        return added[-1].outputs[0]

    if is_float32(site.source):
        SPELLINGS[curve.name](op, site.source, curve.number)
    else:  # runtimes lack many kernels for other floats
        result = SPELLINGS[curve.name](op, op("Cast", site.source, to=np.dtype("f4")), curve.number)
        op("Cast", result, to=dtype_of(site.source))
    last = added.pop()
    node.op, node.attrs, node.inputs = last.op, last.attrs, list(last.inputs)
    site.scope.nodes += added
