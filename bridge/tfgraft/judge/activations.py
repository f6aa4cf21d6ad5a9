"""Each activation in TensorFlow's own ops, and the checks that any reference makes of a swap."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tfgraft.graph.ir import Graph
from tfgraft.graph.run import open_session
from tfgraft.judge.original.intended import Site
from tfgraft.judge.reference import refuted
from tfgraft.request.recipe import Recipe
from tfgraft.runtimes.arrays import Array, is_half
from tfgraft.runtimes.dtypes import DType
from tfgraft_passes.claims import Activation, Curve
from tfgraft_passes.globs import activation_asked

# As shares of 1 + |y|. A model may hold an activation's constants to few digits.
_NEAR, _HALF_NEAR = 2e-3, 2e-2


def spell(curve: Curve, op: Callable[..., Any], x: Any) -> Any:
    """`op(name, *inputs, **attrs)` adds a TensorFlow op, whose inputs are tensors or Python floats."""
    number = curve.number

    def ramp(scaled: Any) -> Any:
        return op("Mul", op("Relu6", op("AddV2", scaled, 3.0)), 1 / 6)

    match curve.name:
        case "linear":
            return op("Mul", x, 1.0)
        case "leaky_relu":
            return op("LeakyRelu", x, alpha=number)
        case "elu" if number != 1:
            return op("AddV2", op("Mul", op("Elu", x), number), op("Mul", op("Relu", x), 1 - number))
        case "swish":
            return op("Mul", x, op("Sigmoid", op("Mul", x, number)))
        case "hard_sigmoid":
            return ramp(op("Mul", x, 6 * number))
        case "hard_swish":
            return op("Mul", x, ramp(x))
        case "mish":
            return op("Mul", x, op("Tanh", op("Softplus", x)))
        case "gelu":
            gate = op("Erf", op("Mul", x, math.sqrt(0.5)))
        case "gelu_tanh":
            cubic = op("Mul", x, op("AddV2", op("Mul", op("Mul", x, x), 0.044715), 1.0))
            gate = op("Tanh", op("Mul", cubic, math.sqrt(2 / math.pi)))
        case _:
            return op(curve.name.title(), x)
    return op("Mul", op("Mul", x, 0.5), op("AddV2", gate, 1.0))


def add_op(site: Site, dtype: DType, op: str, *inputs: Any, **attrs: Any) -> str:
    tensors = (x if isinstance(x, str) else site.constant(x, dtype) for x in inputs)
    return site.add(op, *tensors, T=dtype, **attrs)


def require_asked(recipe: Recipe, node: str, claim: Activation) -> None:
    if activation_asked(recipe.activation_rules, node, claim.before) != claim.after:
        raise refuted(node, "no --activation selects it")


def objection(curve: Curve, given: Array, result: Array) -> str | None:
    """What is wrong with the claim that `result` is that activation of `given`."""
    site = Site(graph := Graph(), "x:0")
    x = site.constant(given.astype("f4"), DType.float32)
    tensor = spell(curve, partial(add_op, site, DType.float32), x)
    with open_session(graph) as session:
        [want] = session.run([tensor])
    near = _HALF_NEAR if is_half(result) else _NEAR
    is_right = result.size == want.size and np.allclose(
        result.astype("f4").ravel(), want.ravel(), near, near, equal_nan=True
    )
    return None if is_right else f"it is not a {curve} of its input"
