"""Runs a Lite file, or any part of it, in the interpreter.

The interpreter has no kernels for Flex ops, which are TensorFlow's. It runs up to each of those and on from there,
and a loop that holds one is turned here.
"""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cache
from typing import Any

import numpy as np
from flatbuffers import flexbuffers

from tfgraft.errors import LimitError, ModelError, ParityError, UnsupportedError
from tfgraft.judge.original.lite.flex import FlexOps
from tfgraft.judge.original.lite.stored import StoredModel, changed
from tfgraft.runtimes.arrays import Array
from tfgraft.runtimes.child import Remote
from tfgraft.runtimes.contrib_ops import DETECTION
from tfgraft.runtimes.lite import Interpreter, indices, start_interpreters

Tensors = dict[int, Array]


def _called(operator: Any) -> list[int]:
    options = getattr(operator.builtinOptions, "__dict__", {})
    return [number for key, number in options.items() if key.endswith("SubgraphIndex")]


class Program:
    """`seconds` limits a run of a model with loops. `stored` must not change once it has run."""

    def __init__(self, stored: StoredModel, main: int, seconds: float, stack: ExitStack) -> None:
        self.stored, self._main = stored, main
        self._seconds = seconds if len(stored.model.subgraphs) > 1 else None
        self._child, self._flex = start_interpreters(), FlexOps(stack)
        stack.callback(lambda: self._child.close())
        self._part, self._foreign = cache(self._open_part), cache(self._foreign_operators)

    def _is_foreign(self, operator: Any) -> bool:
        inner = (x for number in _called(operator) for x in self.stored.model.subgraphs[number].operators)
        return self.stored.kind(operator).startswith("Flex") or any(map(self._is_foreign, inner))

    def _foreign_operators(self, number: int, given: frozenset[int], wanted: tuple[int, ...]) -> list[Any]:
        return list(filter(self._is_foreign, self.stored.needed(number, given, wanted)))

    def run(self, feeds: Tensors, wanted: Sequence[int], forced: Tensors | None = None) -> list[Array]:
        """The readers of a `forced` tensor get that value, and the result holds what it would have been."""
        self._deadline = time.monotonic() + (self._seconds or np.inf)
        try:
            return self.call(self._main, feeds, wanted, forced or {})
        except UnsupportedError as error:
            if self._child.is_alive:
                raise
            # Some integer kernels abort on a value that they do not take, and other samples may still run.
            self._child.close()
            self._child = start_interpreters()
            self._part.cache_clear()
            raise ModelError(str(error)) from error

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

    def _apply(self, operator: Any, inputs: list[Array]) -> list[Array]:
        def run(number: int, arguments: list[Array]) -> list[Array]:
            subgraph = self.stored.model.subgraphs[number]
            feeds = dict(zip(indices(subgraph.inputs), arguments, strict=True))
            return self.call(number, feeds, indices(subgraph.outputs), {})

        kind, options = self.stored.kind(operator), operator.builtinOptions
        if kind == "IF":
            return run(
                options.thenSubgraphIndex if inputs[0].all() else options.elseSubgraphIndex, inputs[1:]
            )
        if kind == "CALL_ONCE":
            raise ModelError("The model sets itself up with Flex ops, which the interpreter does not have.")
        if kind != "WHILE":
            return self._flex.run(operator.customOptions.tobytes(), inputs, len(operator.outputs))
        while run(options.condSubgraphIndex, inputs)[0].all():
            if time.monotonic() > self._deadline:
                raise LimitError(
                    f"A loop in the model did not end within the limit of {self._seconds:g} s for one run. If it "
                    "is only slow, raise --time-limit."
                )
            inputs = run(options.bodySubgraphIndex, inputs)
        return inputs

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
            remote, fed, twins = self._open(stored.path), given, {}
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
            remote = self._open(stored.packed(part))

        # A loop that is turned here runs small parts thousands of times, and each limit costs a thread.
        seconds = self._seconds if any(map(_called, operators)) else None

        def run(values: Tensors, replaced: Tensors) -> list[Array]:
            feeds = {x: values[x] for x in fed} | {twin: replaced[x] for x, twin in twins.items()}
            results = remote.call("run", feeds, fetched, doing="running the model", seconds=seconds)
            found = dict(zip(fetched, results, strict=True))
            for detector in detectors:
                _clear_unwritten(detector, found)
            return [found[x] for x in wanted]

        return run

    def _open(self, model: Any) -> Remote:
        try:
            return self._child.create(
                f"{Interpreter.__module__}:Interpreter", model, doing="loading the model"
            )
        except ModelError as error:
            raise ParityError(f"A match cannot be shown. {error} --no-verify skips the check.") from error


def _clear_unwritten(detector: Any, values: Tensors) -> None:
    """The detection op leaves whatever was in memory in the rows past its count."""
    *lists, count = indices(detector.outputs)
    each = flexbuffers.Loads(detector.customOptions.tobytes())["max_classes_per_detection"]
    for index in values.keys() & lists:
        values[index][:, int(values[count][0] * each) :] = 0
