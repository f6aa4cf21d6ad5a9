"""Runs a Lite file, or any part of it, in the interpreter.

The interpreter has no kernels for Flex ops, which are TensorFlow's. It runs up to each of those and on from there,
and a loop that holds one is turned here.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any

from flatbuffers import flexbuffers

from tfgraft.errors import ModelError
from tfgraft.judge.original.lite.flex import FlexOps
from tfgraft.judge.original.lite.stored import StoredModel, changed
from tfgraft.runtimes.arrays import Array
from tfgraft.runtimes.contrib_ops import DETECTION
from tfgraft.runtimes.lite import Interpreter, indices, schema

Tensors = dict[int, Array]
Invoke = Callable[[Tensors, list[int]], list[Array]]


def called_by(operator: Any) -> list[int]:
    options = getattr(operator.builtinOptions, "__dict__", {})
    return [number for key, number in options.items() if key.endswith("SubgraphIndex")]


class Walk:
    """Runs the parts of a file one after the other, with the interpreter in this process."""

    def __init__(self, stored: StoredModel, main: int, stack: ExitStack) -> None:
        self.stored, self._main, self._flex = stored, main, FlexOps(stack)
        self._part, self._foreign = cache(self._open_part), cache(self._foreign_operators)

    def _flex_ops(self, operator: Any) -> set[str]:
        """The operator itself, or those in the subgraphs that it calls."""
        inner = (x for number in called_by(operator) for x in self.stored.model.subgraphs[number].operators)
        kind = self.stored.kind(operator)
        return {kind[4:]} if kind.startswith("Flex") else set().union(*map(self._flex_ops, inner))

    def _foreign_operators(self, number: int, given: frozenset[int], wanted: tuple[int, ...]) -> list[Any]:
        return list(filter(self._flex_ops, self.stored.needed(number, given, wanted)))

    def call(self, number: int, feeds: Tensors, wanted: Sequence[int], forced: Tensors) -> list[Array]:
        values, stored = dict(feeds), self.stored.model.subgraphs[number].tensors

        def fetch(tensors: Sequence[int]) -> list[Array]:
            if missing := tuple(x for x in dict.fromkeys(tensors) if x not in values or stored[x].isVariable):
                part = self._part(number, frozenset(values), missing, frozenset(forced))
                values.update(zip(missing, part(values, forced), strict=True))
            return [values[x] for x in tensors]

        for operator in self._foreign(number, frozenset(feeds), tuple(wanted)):
            reads = indices(operator.inputs)
            inputs = [forced.get(x, value) for x, value in zip(reads, fetch(reads), strict=True)]
            values.update(zip(indices(operator.outputs), self._apply(operator, inputs), strict=True))
        return fetch(wanted)

    def _run_whole(self, number: int, arguments: list[Array]) -> list[Array]:
        subgraph = self.stored.model.subgraphs[number]
        feeds = dict(zip(indices(subgraph.inputs), arguments, strict=True))
        return self.call(number, feeds, indices(subgraph.outputs), {})

    def _apply(self, operator: Any, inputs: list[Array]) -> list[Array]:
        kind, options = self.stored.kind(operator), operator.builtinOptions
        if kind == "IF":
            branch = options.thenSubgraphIndex if inputs[0].all() else options.elseSubgraphIndex
            return self._run_whole(branch, inputs[1:])
        if kind == "CALL_ONCE":
            raise ModelError("The model sets itself up with Flex ops, which the interpreter does not have.")
        if kind == "WHILE":
            return self.turn(options.condSubgraphIndex, options.bodySubgraphIndex, inputs)
        return self._flex.run(operator.customOptions.tobytes(), inputs, len(operator.outputs))

    def turn(self, condition: int, body: int, values: list[Array]) -> list[Array]:
        while self._run_whole(condition, values)[0].all():
            values = self._run_whole(body, values)
        return values

    def _open_part(
        self, number: int, given: frozenset[int], wanted: tuple[int, ...], forced: frozenset[int]
    ) -> Callable[[Tensors, Tensors], list[Array]]:
        stored, subgraph = self.stored, self.stored.model.subgraphs[number]
        operators = stored.needed(number, given, wanted)
        read = {x for operator in operators for x in indices(operator.inputs)}
        detectors = [x for x in operators if stored.kind(x) == DETECTION]
        fetched = list(dict.fromkeys([*wanted, *(int(x.outputs[3]) for x in detectors)]))
        is_whole = given == set(indices(subgraph.inputs)) and set(fetched) <= set(indices(subgraph.outputs))
        if stored.path and is_whole and not (number or forced) and len(operators) == len(subgraph.operators):
            invoke, fed, twins = self._open(stored.path, operators), given, {}
        else:
            fed = (given & read) - forced
            twins = {x: len(subgraph.tensors) + place for place, x in enumerate(sorted(forced & read))}
            once = [x for x in stored.model.subgraphs[self._main].operators if stored.kind(x) == "CALL_ONCE"]
            operators = [changed(x, inputs=[twins.get(i, i) for i in indices(x.inputs)]) for x in operators]
            inputs, outputs = (
                [x for x in side if not subgraph.tensors[x].isVariable] for side in (fed, fetched)
            )
            part = changed(subgraph, operators=once * (number != self._main) + operators)
            part.inputs, part.outputs = [*inputs, *twins.values()], outputs
            part.tensors = [*subgraph.tensors, *(subgraph.tensors[x] for x in twins)]
            invoke = self._open(stored.packed(part), operators)

        def run(values: Tensors, replaced: Tensors) -> list[Array]:
            feeds = {x: values[x] for x in fed} | {twin: replaced[x] for x, twin in twins.items()}
            found = dict(zip(fetched, invoke(feeds, fetched), strict=True))
            for detector in detectors:
                _clear_unwritten(detector, found)
            return [found[x] for x in wanted]

        return run

    def _open(self, model: Path | bytes, operators: list[Any]) -> Invoke:
        return Interpreter(model).run


def open_walk(content: bytes, main: int) -> Walk:
    """For a child process, to which the schema's objects cannot be sent."""
    return Walk(StoredModel(schema().ModelT.InitFromPackedBuf(content)), main, ExitStack())


def _clear_unwritten(detector: Any, values: Tensors) -> None:
    """The detection op leaves whatever was in memory in the rows past its count."""
    *lists, count = indices(detector.outputs)
    each = flexbuffers.Loads(detector.customOptions.tobytes())["max_classes_per_detection"]
    for index in values.keys() & lists:
        values[index][:, int(values[count][0] * each) :] = 0
