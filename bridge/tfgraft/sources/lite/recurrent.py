"""Rules for Lite's fused recurrent operators, which become loops of their cells.

The interpreter keeps their states from call to call. An op that takes a whole sequence is meant to be reset before
each, so it starts from zeros. The states of one that takes a single step become variables.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from tfgraft.errors import CannotTranslateError
from tfgraft.runtimes.dtypes import DType
from tfgraft.runtimes.lite import indices
from tfgraft.sources.lite.control import add_variable, assign_variable, read_variable
from tfgraft.sources.lite.scope import Scope
from tfgraft.sources.lite.subgraph import Operator, Rule
from tfgraft.sources.lite.tensors import grid_of

# From a scope, one step's input and the states, to the next states. The first of them is also the output.
Cell = Callable[..., list[str]]
_LSTM_STATES, _LSTM_WEIGHTS = (18, 19), 17
_LEAST_VARIANCE = 1e-8  # of a gate's layer normalisation


def _linear(op: Operator, scope: Scope, x: str, weights: str | None) -> str:
    """The weights are turned before the loop, and not on each of its turns."""
    return scope.add("MatMul", x, op("Transpose", weights, [1, 0]))


def _rnn_cell(op: Operator, weights: str, recurrent: str, bias: str) -> Cell:
    activation = op.activation

    def cell(scope: Scope, x: str, h: str) -> list[str]:
        total = scope.add("AddV2", _linear(op, scope, x, weights), _linear(op, scope, h, recurrent))
        return [op.activated(scope.add("AddV2", total, bias), activation, scope)]

    return cell


def _lstm_cell(
    op: Operator, weights: Sequence[str | None], norms: Sequence[str | None], steps: float
) -> Cell:
    """Each group of weights is in the order input, forget, cell, output. The cell gate has no peephole."""
    if op.option("diagonalRecurrentTensors"):
        raise CannotTranslateError("its recurrent weights are diagonal")
    peepholes, (projection, shift) = [*weights[8:10], None, weights[10]], weights[15:17]
    activation, bound, norms = op.activation, op.option("cellClip"), [*norms, *[None] * 4]
    is_bounded = activation == "TANH" and steps <= bound  # each step adds less than 1 to the cell
    hidden_grid, cell_grid = map(op.grid, _LSTM_STATES) if op.grid(0) else (None, None)

    # The kernel rounds to a grid of its own, and copies those integers to its state and its output.
    inner = [op.subgraph.stored.tensors[x] for x in indices(op.stored.intermediates)[4:5] if not projection]
    made_on = next(filter(None, map(grid_of, inner)), hidden_grid)

    def gate(scope: Scope, number: int, x: str, h: str, c: str) -> str:
        total = scope.add(
            "AddV2", _linear(op, scope, x, weights[number]), _linear(op, scope, h, weights[4 + number])
        )
        if peepholes[number]:
            total = scope.add("AddV2", total, scope.add("Mul", c, peepholes[number]))
        if norms[number]:
            centred = scope.add("Sub", total, scope.add("Mean", total, -1, keep_dims=True))
            variance = scope.add("Mean", scope.add("Square", centred), -1, keep_dims=True)
            scale = scope.add("Rsqrt", scope.add("AddV2", variance, _LEAST_VARIANCE))
            total = scope.add("Mul", scope.add("Mul", centred, scale), norms[number])
        total = scope.add("AddV2", total, weights[11 + number])
        return op.activated(total, activation if number == 2 else "SIGMOID", scope)

    def cell(scope: Scope, x: str, h: str, c: str) -> list[str]:
        forget = gate(scope, 1, x, h, c)
        admit = gate(scope, 0, x, h, c) if weights[0] else scope.add("Sub", 1, forget)
        c = scope.add("AddV2", scope.add("Mul", forget, c), scope.add("Mul", admit, gate(scope, 2, x, h, c)))
        c = scope.clip(c, -bound, bound) if bound > 0 and not is_bounded else c
        c = scope.dequantised(scope.quantised(c, cell_grid), cell_grid) if cell_grid else c
        h = scope.add("Mul", gate(scope, 3, x, h, c), op.activated(c, activation, scope))
        if projection:
            h = scope.add("AddV2", _linear(op, scope, h, projection), shift or 0)
            h = scope.clip(h, -limit, limit) if (limit := op.option("projClip")) > 0 else h
        return [
            scope.dequantised(scope.quantised(h, made_on), hidden_grid) if made_on and hidden_grid else h,
            c,
        ]

    return cell


def _over_time(op: Operator, cell: Cell, x: str, states: Sequence[int], is_backward: bool = False) -> str:
    """`states` are places among the inputs."""
    op.activation, swap = "NONE", [0, 1, 2] if op.option("timeMajor") else [1, 0, 2]
    x = op("Transpose", x, swap)
    x = op("ReverseV2", x, [0]) if is_backward else x
    count, batch, _ = op.scope.outputs(op("Unpack", op("Shape", x), num=3))
    zero = op.scope.constant(0, DType.float32)
    first = [op("Fill", op("Pack", batch, op.shape(place)[-1]), zero) for place in states]
    steps = op("TensorListFromTensor", x, -1)
    made = op("TensorListReserve", -1, count, element_dtype=DType.float32)

    def step(body: Scope, turn: str, made: str, *carried: str) -> list[str]:
        after = cell(
            body, body.add("TensorListGetItem", steps, turn, -1, element_dtype=DType.float32), *carried
        )
        return [body.add("TensorListSetItem", made, turn, after[0]), *after]

    y = op("TensorListStack", op.scope.loop(count, [made, *first], step)[0], -1, element_dtype=DType.float32)
    return op("Transpose", op("ReverseV2", y, [0]) if is_backward else y, swap)


def _one_step(op: Operator, cell: Cell, x: str, states: Sequence[int]) -> list[str]:
    if op.grid(0):
        raise CannotTranslateError("it keeps integer states between calls")
    op.activation, handles = "NONE", []
    for place in states:
        address = str(op.subgraph.number), str(op.input_indices[place]), "variable"
        handles.append(add_variable(op, f"{op.scope.prefix}/state", address, np.zeros(op.shape(place), "f4")))
    after = cell(op.scope, x, *(read_variable(op, handle, DType.float32) for handle in handles))
    for handle, value in zip(handles, after, strict=True):
        assign_variable(op, handle, value)
    return after


def _steps(op: Operator) -> float:
    signature = op.inputs[0].shapeSignature  # type: ignore[union-attr]
    size = (op.shape(0) if signature is None else signature)[int(not op.option("timeMajor"))]
    return size if size > 0 else np.inf


def _sequence_lstm(op: Operator, x: str, *rest: str | None) -> str:
    y = _over_time(op, _lstm_cell(op, rest[:_LSTM_WEIGHTS], rest[19:], _steps(op)), x, _LSTM_STATES)
    return op.scope.quantised(y, grid) if op.grid(0) and (grid := op.grid(_LSTM_STATES[0])) else y


def _lstm(op: Operator, x: str, *rest: str | None) -> str:
    if op.option("kernelType"):
        raise CannotTranslateError("it uses the basic kernel")
    return _one_step(op, _lstm_cell(op, rest[:_LSTM_WEIGHTS], rest[19:], np.inf), x, _LSTM_STATES)[0]


def _both_ways(op: Operator, x: str, *rest: str | None) -> list[str]:
    """Each direction's weights, then each one's states, then those of a second input."""
    is_lstm = op.kind.endswith("LSTM")
    count, states = (_LSTM_WEIGHTS, [(35, 36), (37, 38)]) if is_lstm else (4, [(4,), (8,)])
    if any(rest[states[1][-1] :]):
        raise CannotTranslateError("it has a second input")
    groups = rest[:count], rest[count : 2 * count]
    cells = [_lstm_cell(op, w, (), _steps(op)) if is_lstm else _rnn_cell(op, *w[:3]) for w in groups]  # type: ignore[arg-type]
    halves = list(map(partial(_over_time, op), cells, [x, x], states, [False, True]))
    return [op("ConcatV2", *halves, -1)] if op.option("mergeOutputs") else halves


def _svdf(op: Operator, x: str, features: str, times: str, bias: str | None, _: str) -> str:
    """Each filter keeps its last few outputs, the oldest first, and weighs them."""
    (filters, memory), rank, activation = op.shape(2), op.option("rank"), op.activation

    def cell(scope: Scope, x: str, state: str) -> list[str]:
        kept = op("Slice", op("Reshape", state, [-1, filters, memory]), [0, 0, 1], [-1, -1, -1])
        joined = op("ConcatV2", kept, op("ExpandDims", _linear(op, scope, x, features), -1), -1)
        return [op("Reshape", joined, [-1, filters * memory])]

    weighed = op("Mul", _one_step(op, cell, x, [4])[0], op("Reshape", times, [-1]))
    y = op("Sum", op("Reshape", weighed, [-1, filters // rank, rank * memory]), -1)
    return op.activated(op("AddV2", y, bias or 0), activation)


RULES: dict[str, Rule] = {
    "UNIDIRECTIONAL_SEQUENCE_LSTM": _sequence_lstm,
    "UNIDIRECTIONAL_SEQUENCE_RNN": lambda op, x, *rest: _over_time(op, _rnn_cell(op, *rest[:3]), x, [4]),
    "BIDIRECTIONAL_SEQUENCE_LSTM": _both_ways,
    "BIDIRECTIONAL_SEQUENCE_RNN": _both_ways,
    "LSTM": _lstm,
    "RNN": lambda op, x, *rest: _one_step(op, _rnn_cell(op, *rest[:3]), x, [4]),
    "SVDF": _svdf,
}
