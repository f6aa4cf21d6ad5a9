"""Elementwise arithmetic, comparisons and selection."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from tfgraft.translate.builder import Builder
from tfgraft.translate.handlers.lookup import equal_strings
from tfgraft.translate.provenance import is_count
from tfgraft.translate.registry import handle_each, handles
from tfgraft.translate.tensor import Tensor

_SAME_NAME = """Abs Acos Acosh Add Asin Asinh Atan Atanh Ceil Cos Cosh Elu Erf Exp Floor Greater
    Less Log Mul Neg Pow Reciprocal Round Selu Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Sub Tan
    Tanh"""
_RENAMED = {"AddV2": "Add", "Inv": "Reciprocal", "Maximum": "Max", "Minimum": "Min", "Rint": "Round"}
_RENAMED |= {"GreaterEqual": "GreaterOrEqual", "LessEqual": "LessOrEqual", "SelectV2": "Where"}
_RENAMED |= {f"Logical{op}": op for op in ("And", "Not", "Or")}


@handles(" ".join([_SAME_NAME, *_RENAMED]))
def one_to_one(b: Builder, *inputs: Tensor) -> Tensor:
    kind, x = _RENAMED.get(b.node.op, b.node.op), inputs[0]
    if kind == "Add" and x.dtype.kind == "O":
        kind = "StringConcat"
    if not x.is_float and kind == "Round":
        return x
    if not x.is_float and kind == "Reciprocal":
        return (abs(x).equals(1)).where(x, 0)
    if not x.is_float and kind == "Pow":
        return _integer_power(*inputs)
    return b.op(kind, *inputs)


def _integer_power(base: Tensor, exponent: Tensor) -> Tensor:
    """By squaring: onnxruntime's Pow goes through doubles, and neither wraps nor stays exact."""
    if exponent.value is not None:
        bits = int(exponent.value.max(initial=1)).bit_length()
    else:
        bits = 8 * exponent.dtype.itemsize - (exponent.dtype.kind == "i")
    result = (exponent % 2).equals(1).where(base, 1)
    for _ in range(bits - 1):
        base, exponent = base * base, exponent / 2
        result = result * (exponent % 2).equals(1).where(base, 1)
    return result


@handles("Equal NotEqual")
def equal(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    same = equal_strings(b, x, y) if x.dtype.kind == "O" else x.equals(y)
    return same if b.node.op == "Equal" else ~same


@handles("Select")
def select(b: Builder, condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """A vector condition picks whole rows."""
    known = x if x.shape is not None else y
    if condition.shape is not None and known.shape is not None:
        condition = condition.unsqueeze(*range(1, known.rank)) if condition.rank == 1 else condition
    elif condition.shape is None or condition.rank == 1:
        ones = b.full([x.sizes().dim(0) - condition.sizes().dim(0)], 1, np.int64)
        condition = condition.reshape([condition.sizes(), ones])
    return condition.where(x, y)


@handles("BiasAdd BiasAddV1")
def bias_add(b: Builder, x: Tensor, bias: Tensor) -> Tensor:
    if b.attr("data_format") == "NCHW":
        bias = bias.unsqueeze(*range(1, x.rank - 1))
    return x + bias


@handles("FloorMod")
def floor_mod(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    if not x.is_float:
        return x % y
    rest = truncate_mod(b, x, y)
    return (rest.apply("Sign") * y < 0).where(rest + y, rest)


@handles("TruncateDiv")
def truncate_div(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    if x.is_float:
        return abs(x / y).floor() * (x / y).apply("Sign")
    # Runtimes disagree on how Div rounds a negative quotient, so it gets an exact one.
    return _quotient(x - truncate_mod(b, x, y), y)


@handles("FloorDiv")
def floor_div(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    if x.is_float:
        return (x / y).floor()
    if x.dtype.kind == "u" or is_count(x):
        return (x - x % y) / y  # the difference would overflow near the lowest integer
    rough = _quotient(x, y)
    return rough - (~(x - rough * y).equals(x % y)).cast(x.dtype)


def _quotient(x: Tensor, y: Tensor) -> Tensor:
    """The lowest integer divided by -1 would end onnxruntime's process."""
    if x.dtype.kind == "u" or (y.value is not None and -1 not in y.value) or is_count(x):
        return x / y
    negates = y.equals(-1)
    return negates.where(-x, x / negates.where(1, y))


@handles("TruncateMod Mod")
def truncate_mod(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    if x.is_float:
        return x.apply("Mod", y, fmod=1)
    rest = x % y
    return (rest.equals(0) | (x < 0).equals(y < 0)).where(rest, rest - y)


_FORMULAS: dict[str, Callable[..., Tensor]] = {
    "ClipByValue": lambda x, low, high: x.minimum(high).maximum(low),
    "DivNoNan": lambda x, y: y.equals(0).where(0, x / y),
    "IsFinite": lambda x: abs(x) < np.inf,
    "IsInf": lambda x: abs(x).equals(np.inf),
    "IsNan": lambda x: x.apply("IsNaN"),
    "L2Loss": lambda x: (x.wide() * x.wide()).reduce("Sum") * 0.5,
    "LogSoftmax": lambda x: x.apply("LogSoftmax", axis=-1),
    "MulNoNan": lambda x, y: y.equals(0).where(0, x * y),
    "Relu": lambda x: x.apply("Relu") if x.is_float else x.maximum(0),
    "Relu6": lambda x: x.apply("Clip", 0, 6),
    "Rsqrt": lambda x: x.sqrt().apply("Reciprocal"),
    "Softmax": lambda x: x.apply("Softmax", axis=-1),
    "Square": lambda x: x * x,
    "SquaredDifference": lambda x, y: (difference := x - y) * difference,
    "Xdivy": lambda x, y: x.equals(0).where(0, x / y),
    "Xlogy": lambda x, y: x.equals(0).where(0, x * y.log()),
    # Gradients appear in saliency maps and physics models.
    "EluGrad": lambda grad, y: (y < 0).where(grad * (y + 1), grad),
    "InvGrad": lambda y, grad: -grad * y * y,
    "ReciprocalGrad": lambda y, grad: -grad * y * y,
    "Relu6Grad": lambda grad, x: ((x > 0) & (x < 6)).where(grad, 0),
    "ReluGrad": lambda grad, x: (x > 0).where(grad, 0),
    "RsqrtGrad": lambda y, grad: grad * y * y * y * -0.5,
    "SeluGrad": lambda grad, y: grad * (y < 0).where(y + 1.7580993408473768, 1.0507009873554805),
    "SigmoidGrad": lambda y, grad: grad * y * (1 - y),
    "SoftplusGrad": lambda grad, x: grad * x.apply("Sigmoid"),
    "SoftsignGrad": lambda grad, x: grad / (abs(x) + 1) / (abs(x) + 1),
    "SqrtGrad": lambda y, grad: grad * 0.5 / y,
    "TanhGrad": lambda y, grad: grad * (1 - y * y),
}


_ONE_LINERS: dict[str, Any] = {
    "ApproximateEqual": lambda b, x, y: abs(x - y) < float(b.attr("tolerance")),
    "AddN AccumulateNV2": lambda b, *inputs: reduce(Tensor.__add__, inputs),
    "Div RealDiv": lambda b, x, y: x / y if x.is_float else truncate_div(b, x, y),
    " ".join(_FORMULAS): lambda b, *inputs: _FORMULAS[b.node.op](*inputs),
    "LeakyRelu": lambda b, x: x.apply("LeakyRelu", alpha=b.attr("alpha")),
    "LeakyReluGrad": lambda b, grad, x: (x > 0).where(grad, grad * b.attr("alpha")),
}
handle_each(_ONE_LINERS)
