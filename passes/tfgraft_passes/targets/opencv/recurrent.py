"""Recurrent layers and loops as plain layers, one set for each step. OpenCV has few cells, for a fixed batch."""

from collections.abc import Callable
from functools import partial

import numpy as np
import onnx_graphsurgeon as gs

from tfgraft_passes.editor import Editor, Step, rule
from tfgraft_passes.graphs import scopes, walk
from tfgraft_passes.targets.spellings import replace_outputs
from tfgraft_passes.tensors import Array, ints, is_static, operand, scalar_of, value_of

_MOST_STEPS, _MOST_UNROLLED_NODES = (
    256,
    4000,
)  # OpenCV's time to read a graph grows with the square of its size
_DEFAULTS = {"LSTM": ["Sigmoid", "Tanh", "Tanh"], "GRU": ["Sigmoid", "Tanh"], "RNN": ["Tanh"]}
_ORDINARY = {"hidden_size", "activations", "activation_alpha", "activation_beta", "linear_before_reset"}
Activation = Callable[[gs.Tensor], gs.Tensor]


@rule(*_DEFAULTS)
def unroll(node: gs.Node, editor: Editor) -> bool:
    x, step, kinds = (
        node.inputs[0],
        editor.stepper(node),
        list(node.attrs.get("activations", _DEFAULTS[node.op])),
    )
    weights, recurrent, bias = node.inputs[1], node.inputs[2], value_of(operand(node, 3))
    count = x.shape and x.shape[0]
    if "steps" not in editor.notes:  # of all layers, since unrolling only some would not help
        lengths = (
            (layer.inputs[0].shape or [None])[0] for layer in walk(editor.graph) if layer.op in _DEFAULTS
        )
        editor.notes["steps"] = sum(length for length in lengths if isinstance(length, int))
    is_plain = node.attrs.keys() <= _ORDINARY and operand(node, 4) is None and operand(node, 7) is None
    is_known = set(kinds) <= {"Sigmoid", "Tanh", "Relu", "HardSigmoid"} and isinstance(count, int)
    if (
        not (is_static(weights.shape) and is_static(recurrent.shape))
        or bias is None
        or not (is_plain and is_known and count and editor.notes["steps"] <= _MOST_STEPS)
    ):
        # OpenCV 4 rejects the attribute on most cells, even where it says nothing.
        return kinds == _DEFAULTS[node.op] and node.attrs.pop("activations", None) is not None
    width, activations = recurrent.shape[2], _activations(node, kinds, step)
    own_bias, recurrent_bias = np.split(bias[0], 2)
    rows = step("Reshape", x, ints([-1, weights.shape[2]]))
    kernel = _rows(weights, editor, node)
    fed = step(
        "Reshape",
        step("Gemm", rows, kernel, own_bias, transB=1),
        ints([count, -1, len(own_bias)]),
    )
    cell = _Cell(step, editor, node, recurrent, recurrent_bias, activations)
    states = [
        None if (start := operand(node, index)) is None else step("Reshape", start, ints([-1, width]))
        for index in range(5, 7 if node.op == "LSTM" else 6)
    ]
    outputs = []
    for time in range(count):
        now = step(
            "Reshape",
            step("Slice", fed, ints([time]), ints([time + 1]), ints([0])),
            ints([-1, len(own_bias)]),
        )
        states = getattr(cell, node.op.lower())(now, *states)
        outputs.append(states[0])
    sequence = step("Reshape", step("Concat", *outputs, axis=0), ints([count, 1, -1, width]))
    results = [sequence, *(step("Reshape", state, ints([1, -1, width])) for state in states)]
    return replace_outputs(node, results, editor)


def _rows(kernel: gs.Tensor, editor: Editor, node: gs.Node, rows: slice = slice(0, None)) -> gs.Tensor:
    """Of the kernel's only direction. One that is stored small is still to be widened, and is no constant."""
    if (value := value_of(kernel)) is not None:
        return editor.constant(f"{node.name}__kernel", value[0, rows])
    step, (_, count, width) = editor.stepper(node), kernel.shape
    matrix = step("Reshape", kernel, ints([count, width]))
    return step("Slice", matrix, ints([rows.start]), ints([rows.stop or count]), ints([0]))


def _activations(node: gs.Node, kinds: list[str], step: Step) -> list[Activation]:
    alphas, betas = (iter(node.attrs.get(f"activation_{key}", ())) for key in ("alpha", "beta"))
    return [
        partial(
            step,
            kind,
            **({"alpha": next(alphas, 0.2), "beta": next(betas, 0.5)} if kind == "HardSigmoid" else {}),
        )
        for kind in kinds
    ]


class _Cell:
    """One step of each kind of cell. `x` has its weights applied already, and a state of None is zero."""

    def __init__(
        self,
        step: Step,
        editor: Editor,
        node: gs.Node,
        recurrent: gs.Tensor,
        bias: Array,
        activations: list[Activation],
    ) -> None:
        self._step, self._activations, self._width = step, activations, recurrent.shape[2]
        self._resets_after = node.attrs.get("linear_before_reset", 0)
        parts = (
            [slice(0, None)]
            if node.op != "GRU"
            else [slice(0, 2 * self._width), slice(2 * self._width, None)]
        )
        self._layers = [
            (
                _rows(recurrent, editor, node, x),
                editor.constant(f"{node.name}__bias", bias[x]),
            )
            for x in parts
        ]

    def _from_state(self, h: gs.Tensor | None, part: int = 0) -> gs.Tensor:
        kernel, bias = self._layers[part]
        return bias if h is None else self._step("Gemm", h, kernel, bias, transB=1)

    def _gates(self, x: gs.Tensor, first: int, count: int = 1) -> gs.Tensor:
        return self._step(
            "Slice", x, ints([first * self._width]), ints([(first + count) * self._width]), ints([1])
        )

    def rnn(self, x: gs.Tensor, h: gs.Tensor | None) -> list[gs.Tensor]:
        return [self._activations[0](self._step("Add", x, self._from_state(h)))]

    def lstm(self, x: gs.Tensor, h: gs.Tensor | None, c: gs.Tensor | None) -> list[gs.Tensor]:
        step, (gate, squash, squash_out) = self._step, self._activations
        sums = step("Add", x, self._from_state(h))
        opened = gate(self._gates(sums, 0, 3))  # input, output and forget
        added = step("Mul", self._gates(opened, 0), squash(self._gates(sums, 3)))
        c = added if c is None else step("Add", step("Mul", self._gates(opened, 2), c), added)
        return [step("Mul", self._gates(opened, 1), squash_out(c)), c]

    def gru(self, x: gs.Tensor, h: gs.Tensor | None) -> list[gs.Tensor]:
        step, (gate, squash) = self._step, self._activations
        opened = gate(step("Add", self._gates(x, 0, 2), self._from_state(h)))
        keep, reset = self._gates(opened, 0), self._gates(opened, 1)
        if self._resets_after:
            recalled = step("Mul", reset, self._from_state(h, 1))
        else:
            recalled = self._from_state(None if h is None else step("Mul", reset, h), 1)
        new = step("Mul", step("Sub", 1, keep), squash(step("Add", self._gates(x, 2), recalled)))
        return [new if h is None else step("Add", new, step("Mul", keep, h))]


@rule("Loop")
def unroll_loop(node: gs.Node, editor: Editor) -> bool:
    """A loop of a fixed number of turns. OpenCV 4 has no Loop, and OpenCV 5 fails on many."""
    body, count = node.attrs["body"], scalar_of(operand(node, 0))
    if count is None or not 0 < count * len(body.nodes) <= _MOST_UNROLLED_NODES or len(scopes(body)) > 1:
        return False
    going = body.outputs[0]
    while copy := next((x for x in body.nodes if x.op == "Identity" and x.outputs[0] is going), None):
        going = copy.inputs[0]
    start = np.True_ if operand(node, 1) is None else value_of(node.inputs[1])
    if not np.all(start) or not (going is body.inputs[1] or np.all(value_of(going))):
        return False
    carried, stacks = list(node.inputs[2:]), []
    for turn in range(int(count)):
        counters = [editor.constant(f"{node.name}__turn", np.array(x)) for x in (np.int64(turn), True)]
        values = {id(old): new for old, new in zip(body.inputs, counters + carried, strict=True)}
        for inner in body.nodes:
            inputs, names = [values.get(id(x), x) for x in inner.inputs], [x.name for x in inner.outputs]
            made = editor.add_node(inner.op, inner.name, inputs, dict(inner.attrs), names)
            values.update(zip(map(id, inner.outputs), made.outputs, strict=True))
        results = [values.get(id(x), x) for x in body.outputs[1:]]
        carried = results[: len(carried)]
        stacks.append(results[len(carried) :])
    step = editor.stepper(node)
    rows = ([step("Unsqueeze", x, ints([0])) for x in column] for column in zip(*stacks, strict=True))
    results = [*(step("Identity", x) for x in carried), *(step("Concat", *x, axis=0) for x in rows)]
    return replace_outputs(node, results, editor)
