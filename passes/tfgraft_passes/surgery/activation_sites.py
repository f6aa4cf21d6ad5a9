"""Finds activations by the curve that they draw, however they are spelt."""

import math
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import onnx_graphsurgeon as gs

from tfgraft_passes.claims import Curve
from tfgraft_passes.evaluate import ELEMENTWISE, evaluate
from tfgraft_passes.graphs import scopes
from tfgraft_passes.origins import is_helper
from tfgraft_passes.shapes.infer import Inference
from tfgraft_passes.shapes.values import is_partial
from tfgraft_passes.tensors import Array, as_dtype, dtype_of, is_float, is_standard

# Each activation in ONNX's ops, from `op(name, *inputs, **attrs)`, its input and its number.
SPELLINGS: dict[str, Callable[[Callable[..., Any], Any, float], Any]] = {
    "linear": lambda op, x, _: op("Identity", x),
    "relu": lambda op, x, _: op("Relu", x),
    "relu6": lambda op, x, _: op("Clip", x, 0, 6),
    "sigmoid": lambda op, x, _: op("Sigmoid", x),
    "tanh": lambda op, x, _: op("Tanh", x),
    "selu": lambda op, x, _: op("Selu", x),
    "softplus": lambda op, x, _: op("Softplus", x),
    "softsign": lambda op, x, _: op("Softsign", x),
    "mish": lambda op, x, _: op("Mul", x, op("Tanh", op("Softplus", x))),
    "hard_swish": lambda op, x, _: op("Mul", x, op("HardSigmoid", x, alpha=1 / 6, beta=0.5)),
    "gelu": lambda op, x, _: _gated(op, x, op("Erf", op("Div", x, math.sqrt(2)))),
    "gelu_tanh": lambda op, x, _: _gated(
        op,
        x,
        op("Tanh", op("Mul", op("Add", x, op("Mul", op("Pow", x, 3), 0.044715)), math.sqrt(2 / math.pi))),
    ),
    "leaky_relu": lambda op, x, alpha: op("LeakyRelu", x, alpha=alpha),
    "elu": lambda op, x, alpha: op("Elu", x, alpha=alpha),
    "hard_sigmoid": lambda op, x, slope: op("HardSigmoid", x, alpha=slope, beta=0.5),
    "swish": lambda op, x, beta: op("Mul", x, op("Sigmoid", x if beta == 1 else op("Mul", x, beta))),
}
# The number of each activation that has one, from its value at -1.
_NUMBERS: dict[str, Callable[[float], float]] = {
    "leaky_relu": lambda y: -y if y > -1 else 0,
    "elu": lambda y: y / math.expm1(-1),
    "hard_sigmoid": lambda y: 0.5 - y if y > 0 else 0,
    "swish": lambda y: math.log(-1 / y - 1) if -0.5 < y < 0 else 0,
}
_POINTWISE = {*ELEMENTWISE, "Identity", "Elu", "Erf", "Gelu", "HardSigmoid", "HardSwish", "IsInf", "IsNaN"}
_POINTWISE |= {"LeakyRelu", "Mish", "PRelu", "Selu", "Softplus", "Softsign", "Tanh"}
_GRID = np.array([-1, *np.arange(-8, 8.1, 0.25), -20, 20, -300, 300], "f4")
_NEAR = 1e-3  # of 1 + |y|: more than half precision rounds a constant by
_FURTHEST = 8  # earlier tensors that may be an activation's input
_OPSET = 20  # has every op above


class Site(NamedTuple):
    """`node` gives `curve` of `source`."""

    scope: gs.Graph
    node: gs.Node
    source: gs.Tensor
    curve: Curve


def _gated(op: Callable[..., Any], x: Any, gate: Any) -> Any:
    return op("Mul", op("Mul", x, op("Add", gate, 1)), 0.5)


def _compute(op: str, *inputs: Any, **attrs: Any) -> Array | None:
    """In float32, whatever the model's own precision."""
    if op == "Cast" and as_dtype(attrs["to"]).kind == "f":
        attrs["to"] = np.dtype("f4")
    values = [x if x is None or np.asarray(x).dtype == bool else np.asarray(x, "f4") for x in inputs]
    tensors = [gs.Variable("" if x is None else f"x{index}") for index, x in enumerate(values)]
    results = evaluate(gs.Node(op, op, attrs, tensors, [gs.Variable("y")]), values, _OPSET)
    return results[0] if results else None


@cache
def _drawn(curve: Curve) -> Array:
    return np.asarray(SPELLINGS[curve.name](_compute, _GRID, curve.number))


def _curve_of(values: Array) -> Curve | None:
    """The nearest activation, if one is near."""
    numbers = {name: float(f"{fit(float(values[0])):.5g}") for name, fit in _NUMBERS.items()}
    known = [Curve(x, numbers.get(x, 0)) for x in SPELLINGS if numbers.get(x, 1) > 0]
    with np.errstate(all="ignore"):
        gaps = {x: np.max(np.abs(_drawn(x) - values) / (1 + np.abs(values))) for x in known}
    best = min(known, key=gaps.__getitem__)
    return best if gaps[best] < _NEAR and best.name != "linear" else None


def _candidates(scope: gs.Graph, shapes: Inference) -> Iterator[Site]:
    """Follows each tensor as a function of the tensors before it, for as long as one alone decides it."""
    sources: dict[int, gs.Tensor] = {}
    functions: dict[int, dict[int, Array]] = {}

    def number(tensor: gs.Tensor) -> Array | None:
        value = shapes.value(tensor)
        return None if value is None or value.size != 1 or is_partial(value) else value.reshape(())

    def functions_of(tensor: gs.Tensor) -> dict[int, Array]:
        sources[id(tensor)] = tensor
        own = {id(tensor): _GRID} if is_float(tensor) and not is_helper(tensor) else {}
        return own | functions.get(id(tensor), {})

    for node in scope.nodes:
        if node.op not in _POINTWISE or not is_standard(node):
            continue
        varying = {id(x): functions_of(x) for x in node.inputs if x.name and number(x) is None}
        shared = [x for x in next(iter(varying.values()), ()) if all(x in y for y in varying.values())]
        [output], found = node.outputs, functions.setdefault(id(node.outputs[0]), {})
        for key in shared[:_FURTHEST]:
            given = [varying[id(x)][key] if id(x) in varying else number(x) for x in node.inputs]
            if (values := _compute(node.op, *given, **node.attrs)) is not None:
                found[key] = values
        if is_helper(output) or (node.op == "Identity" and not is_helper(node.inputs[0])):
            continue
        curves = (
            (sources[x], _curve_of(y)) for x, y in found.items() if dtype_of(sources[x]) == dtype_of(output)
        )
        sites = [Site(scope, node, source, curve) for source, curve in curves if curve]
        # The nearest source counts, but a relu may be only the last step of a clip.
        yield from sorted(sites, key=lambda site: site.curve.name == "relu")[:1]


def _parts(sites: list[Site]) -> Iterator[Site]:
    """The relus that only help to spell something else: the floor of a clip, or a half of a PReLU."""
    relus = [site for site in sites if site.curve.name == "relu"]
    for site in relus:
        for beside in (site.source.inputs, site.node.outputs[0].outputs):
            if beside and all(
                x.op == "Min" and any(isinstance(y, gs.Constant) for y in x.inputs) for x in beside
            ):
                yield site
        for negation in (x for x in site.source.inputs if x.op == "Neg"):
            is_joined = any(x.op == "Concat" for x in site.node.outputs[0].outputs)  # as in a CReLU
            if not is_joined and (positive := [x for x in relus if x.source is negation.inputs[0]]):
                yield from (site, *positive)


def activation_sites(graph: gs.Graph) -> list[Site]:
    """In order. The sigmoid within a swish is part of that, and no site of its own."""
    shapes = Inference(graph)
    found = [site for scope in scopes(graph) for site in _candidates(scope, shapes)]
    shapes.finish()
    inner = {id(site.node.outputs[0]) for site in _parts(found)}
    for site in found:
        pending, seen = list(site.node.inputs), {id(site.source)}
        while pending:
            if id(tensor := pending.pop()) not in seen:
                seen.add(id(tensor))
                pending += [x for node in tensor.inputs if node.op in _POINTWISE for x in node.inputs]
        inner |= seen - {id(site.source)}
    return [site for site in found if id(site.node.outputs[0]) not in inner]
