"""Removes the nodes, branch outputs and loop variables that no output needs."""

from collections.abc import Sequence
from typing import TypeVar

from tfgraft.translate.tensor import Op, Scope, Tensor

_Item = TypeVar("_Item")


def drop_unused(scope: Scope) -> None:
    live: set[Tensor | None] = set(scope.outputs)
    _mark(scope, live)
    _sweep(scope, live)


def _bodies(op: Op) -> list[Scope]:
    return [value for value in op.attrs.values() if isinstance(value, Scope)]


def _mark(scope: Scope, live: set[Tensor | None]) -> None:
    for op in reversed(scope.ops):
        if live.isdisjoint(op.outputs):
            continue
        if op.op == "Loop":
            _mark_loop(op, live)
            continue
        live.update(op.inputs)
        for body in _bodies(op):
            pairs = zip(op.outputs, body.outputs, strict=True)
            live.update(inner for outer, inner in pairs if op.op != "If" or outer in live)
            _mark(body, live)


def _mark_loop(op: Op, live: set[Tensor | None]) -> None:
    [body] = _bodies(op)
    live.update([*op.inputs[:2], body.outputs[0]])
    size = 0
    while size != len(live):  # a variable lives if a live one is computed from it
        size = len(live)
        live.update(y for y, final in zip(body.outputs[1:], op.outputs, strict=True) if final in live)
        _mark(body, live)
        for start, current, final in zip(op.inputs[2:], body.inputs[2:], op.outputs, strict=False):
            if current in live or final in live:
                live.update([start, final])


def _sweep(scope: Scope, live: set[Tensor | None]) -> None:
    scope.ops = [op for op in scope.ops if not live.isdisjoint(op.outputs)]
    for op in scope.ops:
        keep = [y in live for y in op.outputs]
        for body in _bodies(op):
            if op.op == "Loop":
                op.inputs, body.inputs = _kept(op.inputs, keep), _kept(body.inputs, keep)
            if op.op in ("If", "Loop"):
                body.outputs = [y for y in body.outputs if y in live]
                op.outputs = [y for y in op.outputs if y in live]
            _sweep(body, live)


def _kept(inputs: Sequence[_Item], keep: list[bool]) -> list[_Item]:
    """A Loop's inputs: the count, the condition and the live variables."""
    return [x for x, is_kept in zip(inputs, [True, True, *keep], strict=False) if is_kept]
