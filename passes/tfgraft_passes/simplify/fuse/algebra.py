"""Read arithmetic by what it computes, however it is spelled."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import onnx_graphsurgeon as gs

from tfgraft_passes.editor import Editor
from tfgraft_passes.tensors import rank_of, scalar_of

_DEPTH = 4


class Line(NamedTuple):
    """slope * source + offset."""

    source: gs.Tensor
    slope: float
    offset: float


def close(first: float, second: float) -> bool:
    """Equal up to the rounding of float32 constants."""
    return math.isclose(first, second, rel_tol=1e-6, abs_tol=1e-12)


def scalar_beside(constant: gs.Tensor, other: gs.Tensor) -> float | None:
    """A finite one-element constant that does not widen `other` by broadcasting."""
    number = scalar_of(constant)
    if number is None or not math.isfinite(number) or len(constant.shape) > (rank_of(other) or 0):
        return None
    return number


def _step(node: gs.Node) -> Line | None:
    if node.op == "Neg":
        return Line(node.inputs[0], -1, 0)
    first, second = node.inputs
    if (c := scalar_beside(second, first)) is not None and c != 0:
        slope, offset = {"Add": (1, c), "Sub": (1, -c), "Mul": (c, 0), "Div": (1 / c, 0)}[node.op]
        return Line(first, slope, offset)
    if (c := scalar_beside(first, second)) is not None and c != 0 and node.op != "Div":
        slope, offset = {"Add": (1, c), "Sub": (-1, c), "Mul": (c, 0)}[node.op]
        return Line(second, slope, offset)
    return None


def lines(tensor: gs.Tensor, editor: Editor) -> Iterator[Line]:
    """`tensor` as a linear function of itself, then of each tensor further up a chain of scalar ops."""
    line = Line(tensor, 1, 0)
    for _ in range(_DEPTH):
        yield line
        node = editor.producer(line.source, "Add", "Sub", "Mul", "Div", "Neg")
        step = node and _step(node)
        if step is None:
            return
        line = Line(step.source, line.slope * step.slope, line.slope * step.offset + line.offset)
    yield line


def line_from(tensor: gs.Tensor, editor: Editor, *ops: str) -> tuple[gs.Node, Line] | None:
    """The node of one of `ops` that `tensor` is a linear function of."""
    *_, last = lines(tensor, editor)
    node = editor.producer(last.source, *ops)
    return None if node is None else (node, last)


def line_in(tensor: gs.Tensor, source: gs.Tensor, editor: Editor) -> Line | None:
    return next((line for line in lines(tensor, editor) if line.source is source), None)


def gates(tensor: gs.Tensor, editor: Editor, *ops: str) -> Iterator[tuple[gs.Tensor, gs.Node, Line]]:
    """Each way to read `tensor` as x * (slope * f + offset), where f is a node of one of `ops`."""
    found = line_from(tensor, editor, "Mul")
    if found is None or found[1].offset:
        return
    product, outer = found
    for left, right in (product.inputs, product.inputs[::-1]):
        if (gate := line_from(right, editor, *ops)) is None:
            continue
        node, line = gate
        for factor in lines(left, editor):
            if not factor.offset:
                scale = outer.slope * factor.slope
                yield factor.source, node, Line(line.source, scale * line.slope, scale * line.offset)


def power_of(tensor: gs.Tensor, editor: Editor, depth: int = 2) -> tuple[gs.Tensor, float]:
    """(x, n) where `tensor` is x ** n, by Pow or by repeated Mul."""
    node = editor.producer(tensor, "Pow", "Mul") if depth else None
    if node is None:
        return tensor, 1
    first, second = node.inputs
    if node.op == "Pow":
        exponent = scalar_beside(second, first)
        return (tensor, 1) if exponent is None else (first, exponent)
    if first is second:
        return first, 2
    for single, rest in ((first, second), (second, first)):
        base, exponent = power_of(rest, editor, depth - 1)
        if base is single:
            return base, exponent + 1
    return tensor, 1


def bounded(node: gs.Node) -> tuple[gs.Tensor, float] | None:
    """(x, c) for Max(x, c), Min(x, c) and Relu(x)."""
    if node.op == "Relu":
        return node.inputs[0], 0
    for source, bound in (node.inputs, node.inputs[::-1]) if len(node.inputs) == 2 else ():
        if (number := scalar_beside(bound, source)) is not None:
            return source, number
    return None
