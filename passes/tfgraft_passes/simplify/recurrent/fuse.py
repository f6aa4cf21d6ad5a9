"""Replace a Loop by the recurrent layers that its body computes."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from tfgraft_passes.editor import Editor, rewrite, rule
from tfgraft_passes.graphs import walk
from tfgraft_passes.origins import swap_names
from tfgraft_passes.records import Edit
from tfgraft_passes.simplify.recurrent.batch import Batch
from tfgraft_passes.simplify.recurrent.cells import Cell, find_cell
from tfgraft_passes.simplify.recurrent.forms import (
    CONSTANT,
    Atom,
    Form,
    Mask,
    Masked,
    Reading,
    Value,
    is_number,
)
from tfgraft_passes.tensors import ints, operand, value_of

_INT32, _INT64 = {"to": onnx.TensorProto.INT32}, {"to": onnx.TensorProto.INT64}


@dataclass(frozen=True)
class FuseRecurrent:
    """Loop -> LSTM, GRU or RNN: one node for each stacked cell, with any mask.

    `portable` keeps cells as Loops if OpenVINO lacks their activations. The model's meaning
    stays, so there are no records.
    """

    portable: bool = False

    def __call__(self, graph: gs.Graph) -> tuple[Edit, ...]:
        if any(node.op == "Loop" for node in walk(graph)):
            rewrite(graph, rule("Loop")(self._fuse))
        return ()

    def _fuse(self, loop: gs.Node, editor: Editor) -> bool:
        body = loop.attrs["body"]
        always = [_uniform(editor, operand(loop, 1)), _constant_result(body, body.outputs[0])]
        if operand(loop, 0) is None or always != [1, 1]:
            return False
        layers, reading = _layers(body, partial(_uniform, editor))
        kinds = {kind for layer in layers for kind in layer.cell.activations}
        if not layers or (self.portable and not kinds <= {"Sigmoid", "Tanh", "Relu"}):
            return False
        emitter = _Emitter(loop, editor, layers, reading)
        used = [(i, y) for i, y in enumerate(loop.outputs) if editor.is_used(y)]
        plans = [plan for i, _ in used if (plan := emitter.plan(i))]
        if len(plans) < len(used):
            return False
        for (_, old), new in zip(used, [plan() for plan in plans], strict=True):
            editor.replace(old, emitter.step("Identity", new))
        return True


def _uniform(editor: Editor, tensor: gs.Tensor | None) -> float | None:
    """The one number that fills a tensor, as with a zero state or what is left of a dropout mask."""
    while (node := editor.producer(tensor, "Identity", "Expand", "Tile")) is not None:
        tensor = node.inputs[0]
    value = value_of(tensor)
    if value is None or not value.size or value.dtype.kind not in "fb" or value.min() != value.max():
        return None
    return float(value.flat[0])


def _constant_result(body: gs.Graph, tensor: gs.Tensor) -> float | None:
    copies = {id(node.outputs[0]): node.inputs[0] for node in body.nodes if node.op == "Identity"}
    while id(tensor) in copies:
        tensor = copies[id(tensor)]
    value = value_of(tensor)
    return None if value is None else float(value.all())


@dataclass(eq=False)
class _Layer:
    cell: Cell
    mask: Mask | None
    output: Form
    """Stands for the cell's new h in later readings of the body."""
    results: list[gs.Tensor] = field(default_factory=list)


def _layers(body: gs.Graph, uniform: Callable[[gs.Tensor], float | None]) -> tuple[list[_Layer], Reading]:
    """The stacked cells. Each one found becomes an input, so that the next can be recognised."""
    layers: list[_Layer] = []
    given: dict[int, Form] = {}
    while True:
        reading = Reading(body, uniform, given)
        updates, masks = {}, {}
        for position, (tensor, result) in enumerate(zip(body.inputs[2:], body.outputs[1:], strict=False)):
            old, new = reading[tensor], reading[result]
            if isinstance(new, Masked) and new.otherwise is old:
                masks[position], new = new.mask, new.active
            if isinstance(old, Form) and isinstance(new, Form) and (state := old.only_atom()):
                updates[state] = new
        found = next(((cell, state) for state in updates if (cell := find_cell(state, updates))), None)
        if found is None:
            return layers, reading
        cell, state = found
        mask = masks.get(state.source)
        is_masked_alike = all(masks.get(position) == mask for position in cell.states)
        if not is_masked_alike or (layers and layers[0].mask != mask):
            return [], reading
        atom = Atom("input", state.width)
        atom.source = layer = _Layer(cell, mask, Form.of(atom))
        layers.append(layer)
        given |= {key: layer.output for key, value in reading.values.items() if value is updates[state]}


class _Emitter:
    """Builds the layers. A mask moves each row's active steps to the front, and back afterwards."""

    def __init__(self, loop: gs.Node, editor: Editor, layers: list[_Layer], reading: Reading) -> None:
        self.loop, self.editor, self.layers, self.reading = loop, editor, layers, reading
        self.step, self.mask = editor.stepper(loop), layers[0].mask
        self.body, self.starts = loop.attrs["body"], list(loop.inputs[2:])
        self.turns = loop.inputs[0]

    def plan(self, position: int) -> Callable[[], gs.Tensor] | None:
        """How to compute one of the loop's outputs; nothing is built yet."""
        for layer in self.layers:
            if position in layer.cell.states:
                return partial(self._final, layer, layer.cell.states.index(position), position)
        value = self.reading[self.body.outputs[position + 1]]
        is_carried = position < len(self.starts)
        active = value.active if isinstance(value, Masked) else value
        found = next((layer for layer in self.layers if active is layer.output), None)
        if found is None or (value.mask if isinstance(value, Masked) else None) != self.mask:
            return None
        if not isinstance(value, Masked):
            return partial(self._final, found, 0, position) if is_carried else partial(self._sequence, found)
        held = self._held_by(value, found)
        if is_carried:
            return partial(self._final, found, 0, position) if held == position else None
        if held is not None:
            return partial(self._spread, found, self.starts[held])
        is_zero = value.otherwise.terms.keys() == {CONSTANT} and is_number(value.otherwise.terms[CONSTANT], 0)
        return partial(self._zero_filled, found) if is_zero else None

    def _held_by(self, value: Masked, layer: _Layer) -> int | None:
        """The variable that fills the masked steps, if it holds the layer's latest output."""
        atom = value.otherwise.only_atom()
        if atom is None or atom.kind != "state":
            return None
        update: Value = self.reading[self.body.outputs[atom.source + 1]]
        holds = isinstance(update, Masked) and update.mask == self.mask and update.active is layer.output
        is_kept = holds and isinstance(update, Masked) and update.otherwise is value.otherwise
        return atom.source if is_kept else None

    def _within_turns(self, sequence: gs.Tensor) -> gs.Tensor:
        turns = value_of(self.turns)
        if turns is not None and sequence.shape[0] == turns:
            return sequence
        return self.step("Slice", sequence, ints([0]), self.step("Reshape", self.turns, ints([1])), ints([0]))

    @cached_property
    def _times(self) -> gs.Tensor:
        return self.step("Unsqueeze", self.step("Range", np.int64(0), self.turns, np.int64(1)), ints([1, 2]))

    @cached_property
    def _active(self) -> gs.Tensor:
        """The mask as [time, batch, 1]."""
        assert self.mask is not None
        source = self.reading.masks[self.mask.source]
        if self.mask.is_lengths:
            lengths = self.step("Unsqueeze", self.step("Cast", source, **_INT64), ints([1]))
            return self.step("Less", self._times, lengths)
        mask = self._within_turns(source)
        return mask if len(source.shape) == 3 else self.step("Unsqueeze", mask, ints([2]))

    @cached_property
    def _counts(self) -> gs.Tensor:
        """How many steps each row has taken, as [time, batch, 1]."""
        return self.step("CumSum", self.step("Cast", self._active, **_INT64), np.int64(0))

    @cached_property
    def _lengths(self) -> gs.Tensor:
        return self.step("Gather", self._counts, np.int64(-1))

    def _in_time(self, sequence: gs.Tensor, times: gs.Tensor, width: int) -> gs.Tensor:
        return self.step("GatherElements", sequence, self.step("Expand", times, ints([1, 1, width])), axis=0)

    def _input(self, x: Atom) -> gs.Tensor:
        if isinstance(x.source, _Layer):
            return self._sequence(x.source)
        sequence = self._within_turns(x.source)
        if self.mask is None or self.mask.is_lengths:
            return sequence
        keys = self.step("Where", self._active, self._times, self.step("Add", self._times, self.turns))
        inputs, name = [keys, self.step("Reshape", self.turns, ints([1]))], f"{self.loop.name}__order"
        order = self.editor.add_node("TopK", name, inputs, {"axis": 0, "largest": 0}, [name, name])
        return self._in_time(sequence, order.outputs[1], x.width)

    def _results(self, layer: _Layer) -> list[gs.Tensor]:
        if layer.results:
            return layer.results
        cell, step = layer.cell, self.step
        weights = np.concatenate([gate.weights.T for gate in cell.gates])
        recurrent = np.concatenate([gate.recurrent.T for gate in cell.gates])
        bias = np.concatenate([x.bias for x in cell.gates] + [x.recurrent_bias for x in cell.gates])
        # Runtimes differ on rows of no steps, so those take one, which is then ignored.
        counts = self.mask and step("Max", step("Squeeze", self._lengths, ints([1])), np.int64(1))
        lengths = counts and step("Cast", counts, **_INT32)
        starts = [self.starts[position] for position in cell.states]
        initial = [None if _uniform(self.editor, x) == 0 else step("Unsqueeze", x, ints([0])) for x in starts]
        attrs: dict[str, Any] = {"hidden_size": recurrent.shape[1], "activations": cell.activations}
        attrs |= cell.attrs
        if hard := cell.activations.count("HardSigmoid"):
            attrs |= {"activation_alpha": [1.0] * hard, "activation_beta": [0.0] * hard}
        batch = Batch(step, x := self._input(cell.gates[0].x))
        inputs = [batch.filled(x, 1, 3), weights[None], recurrent[None], bias[None]]
        inputs += [lengths and batch.filled(lengths, 0, 1), *(x and batch.filled(x, 1, 3) for x in initial)]
        name = f"{self.loop.name}__{cell.op.lower()}"
        node = self.editor.add_node(cell.op, name, inputs, attrs, [name] * (len(starts) + 1))
        if layer is self.layers[0]:
            swap_names(node, self.loop)
        layer.results = [batch.trimmed(y) for y in node.outputs]
        return layer.results

    def _sequence(self, layer: _Layer) -> gs.Tensor:
        return self.step("Squeeze", self._results(layer)[0], ints([1]))

    def _final(self, layer: _Layer, which: int, position: int) -> gs.Tensor:
        final = self.step("Squeeze", self._results(layer)[which + 1], ints([0]))
        if self.mask is None:
            return final
        has_steps = self.step("Greater", self._lengths, np.int64(0))
        return self.step("Where", has_steps, final, self.starts[position])

    def _spread(self, layer: _Layer, start: gs.Tensor) -> gs.Tensor:
        """At each time the latest output, and `start` before the first."""
        outputs = self.step("Concat", self.step("Unsqueeze", start, ints([0])), self._sequence(layer), axis=0)
        return self._in_time(outputs, self._counts, layer.output.width)

    def _zero_filled(self, layer: _Layer) -> gs.Tensor:
        outputs = self._sequence(layer)
        if self.mask is not None and not self.mask.is_lengths:
            latest = self.step("Max", self.step("Sub", self._counts, np.int64(1)), np.int64(0))
            outputs = self._in_time(outputs, latest, layer.output.width)
        return self.step("Where", self._active, outputs, 0)
