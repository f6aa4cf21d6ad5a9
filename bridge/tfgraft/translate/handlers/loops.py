"""While loops.

What the body passes through unchanged becomes a reference to the outer scope, a loop that only
counts gets a trip count, and a list that is only written becomes a scan output.
"""

from functools import reduce
from typing import Any

import numpy as np

from tfgraft.graph.ir import Graph, Node, node_of
from tfgraft.translate.composite import parts_of, rebuilt
from tfgraft.translate.control.lists import Recording, Stacked, TensorList, Unwritten, in_form_of
from tfgraft.translate.driver import Driver, refusal_within
from tfgraft.translate.handlers.branches import truth
from tfgraft.translate.inference import Type
from tfgraft.translate.registry import COMPLEX_HANDLERS, handles
from tfgraft.translate.tensor import Scope, Tensor
from tfgraft_passes.shapes.node import common_shape


@handles("While StatelessWhile")
@handles("While StatelessWhile", COMPLEX_HANDLERS)
def while_loop(b: Driver, *inputs: Any) -> list[Any]:
    return _Loop(b, list(inputs)).build()


def _behind(graph: Graph, tensor: str) -> str:
    while (node := graph.nodes.get(node_of(tensor))) is not None and node.op == "Identity":
        tensor = node.inputs[0]
    return tensor


def _producer(graph: Graph, tensor: str) -> Node:
    name = node_of(_behind(graph, tensor))
    return graph.nodes.get(name) or Node(name, "Placeholder")


class _Loop:
    def __init__(self, b: Driver, inputs: list[Any]) -> None:
        self.b = b
        self.test, self.body = b.node.bodies["cond"], b.node.bodies["body"]
        self.starts = inputs[: len(self.body.args)]
        pairs = enumerate(zip(self.body.args, self.body.results, strict=True))
        self.changing = [i for i, (arg, result) in pairs if _behind(self.body, result) != arg]
        self.steps = {i: step for i in self.changing if (step := self._step(i))}
        """The integer variables that change by a fixed amount on each turn."""
        self.enters = truth(b.run(self.test, self.starts, "__first")[0])
        self.trips = self._trip_count()
        lists = [i for i in self.changing if isinstance(self.starts[i], Unwritten | Stacked)]
        self.recorded = dict.fromkeys(lists)
        self.shapes = {i: [x.shape for x in parts_of(self.starts[i])] for i in self.changing}

    def _step(self, i: int) -> int:
        node, start = _producer(self.body, self.body.results[i]), self.starts[i]
        is_integer = isinstance(start, Tensor) and start.dtype.kind == "i" and start.shape == ()
        if not is_integer or node.op not in ("Add", "AddV2", "Sub"):
            return 0
        counter, amount = (_behind(self.body, tensor) for tensor in node.inputs)
        value = _producer(self.body, amount).value
        if counter != self.body.args[i] or value is None or value.ndim:
            return 0
        return -int(value) if node.op == "Sub" else int(value)

    def _trip_count(self) -> Tensor | None:
        """The number of turns, if the condition only compares counters with fixed limits."""
        varying = {node_of(self.test.args[i]) for i in self.changing}
        for node in self.test.nodes.values():
            if "Random" in node.op or not varying.isdisjoint(map(node_of, node.inputs)):
                varying.add(node.name)
        counts: dict[Tensor, None] = {}
        terms = list(self.test.results)
        while terms:
            node = _producer(self.test, terms.pop())
            if node.op == "LogicalAnd":
                terms += node.inputs
            elif node.op in ("Less", "Greater") and node_of(node.inputs[1]) not in varying:
                counter = _behind(self.test, node.inputs[0])
                i = self.test.args.index(counter) if counter in self.test.args else -1
                if self.steps.get(i) != (1 if node.op == "Less" else -1):
                    return None
                start, limit = self.starts[i], self.b.values[node.inputs[1]].scalar()
                span = limit if start.value == 0 else limit - start
                counts[(span if node.op == "Less" else -span).origin()] = None
            else:
                return None
        return reduce(Tensor.minimum, (count.long() for count in counts))

    @property
    def carried(self) -> list[int]:
        counted = self.steps if self.trips else {}
        return [i for i in self.changing if i not in self.recorded and i not in counted]

    def build(self) -> list[Any]:
        """Translate the body until its results fit what was assumed of its arguments."""
        b = self.b
        while True:
            with b.subgraph() as scope:
                arguments = self._arguments(scope)
                results = b.run(self.body, arguments)
            if not self._revise(scope, arguments, results):
                break
        with b.subgraph(scope):
            again = b.constant(True) if self.trips else truth(b.run(self.test, results, "__next")[0])
        carried = [part for i in self.carried for part in parts_of(results[i])]
        scans = [part for i in self.recorded for part in (results[i].index, results[i].value) if part]
        b.close(scope, [again, *carried, *scans])

        trips = self.trips and self.trips.maximum(0)
        turns = None if trips is None or trips.value is None else int(trips.value)
        shapes = [shape for i in self.carried for shape in self.shapes[i]]
        types = [Type(x.dtype, shape) for x, shape in zip(carried, shapes, strict=True)]
        types += [Type(x.dtype, None if x.shape is None else (turns, *x.shape)) for x in scans]
        starts = [part for i in self.carried for part in parts_of(self.starts[i])]
        enters = b.constant(True) if trips else self.enters
        outputs = b.raw("Loop", [trips, enters, *starts], types, {"body": scope})
        b.main = b.scope.ops[-1]

        finals = list(self.starts)
        values = rebuilt([results[i] for i in self.carried], outputs)
        for i, value in zip(self.carried, values, strict=True):
            finals[i] = value
        for i in self.steps if trips else ():
            finals[i] = self._counter(i, trips)
        scanned = iter(outputs[len(starts) :])
        for i in self.recorded:
            indices = next(scanned) if results[i].index else None
            finals[i] = self._replay(results[i], arguments, indices, next(scanned))
        return finals

    def _counter(self, i: int, turn: Any) -> Tensor:
        start, step = self.starts[i], self.steps[i]
        count: Tensor = turn.cast(start.dtype) if step == 1 else turn.cast(start.dtype) * step
        return count if start.value == 0 else count + start

    def _arguments(self, scope: Scope) -> list[Any]:
        b, arguments = self.b, list(self.starts)
        scope.inputs = [b.variable(np.int64, ()), b.variable(bool, ())]
        for i in self.changing:
            start = self.starts[i]
            if i in self.recorded:
                arguments[i] = Recording(start)
            elif i in self.carried:
                pairs = zip(parts_of(start), self.shapes[i], strict=True)
                variables = [b.variable(x.dtype, shape) for x, shape in pairs]
                scope.inputs += variables
                [arguments[i]] = rebuilt([start], variables)
            else:
                arguments[i] = self._counter(i, scope.inputs[0]).apply("Identity")
            b.claim(arguments[i], self.body.args[i])
        return arguments

    def _revise(self, scope: Scope, arguments: list[Any], results: list[Any]) -> bool:
        """Weaken the assumptions that the body broke, and say whether there were any."""
        failed = [i for i in self.recorded if not self._is_scan(i, arguments, results[i])]
        for i in failed:
            del self.recorded[i]
        if failed:
            return True
        revised = False
        for i in self.carried:
            start = in_form_of(self.starts[i], results[i])
            dtypes = [[x.dtype for x in parts_of(value)] for value in (start, results[i])]
            if type(start) is not type(results[i]) or dtypes[0] != dtypes[1]:
                raise refusal_within(scope, "a variable changes its type")
            shapes = [x.shape for x in parts_of(start)]
            if start is self.starts[i]:
                shapes = list(map(common_shape, self.shapes[i], [y.shape for y in parts_of(results[i])]))
            revised |= start is not self.starts[i] or shapes != self.shapes[i]
            self.starts[i], self.shapes[i] = start, shapes
        return revised

    def _is_scan(self, i: int, arguments: list[Any], result: Any) -> bool:
        misuses = arguments[i].misuses
        if misuses or not isinstance(result, Recording) or result.misuses is not misuses:
            return False
        if result.value is None or self.test.args[i] in self.test.read_by(self.test.nodes):
            return False
        index = result.index
        return index is None or index.value is not None or self._never_repeats(index, arguments)

    def _never_repeats(self, index: Tensor, arguments: list[Any]) -> bool:
        index = index.origin()
        if any(index is arguments[i].origin() for i in self.steps):
            return True
        op = index.producer
        if op is None or op.op not in ("Add", "Sub"):
            return False
        moving = [x for x in op.inputs if x and not self._is_fixed(x)]
        return len(moving) == 1 and self._never_repeats(moving[0], arguments)

    def _is_fixed(self, x: Tensor) -> bool:
        fixed = [start for i, start in enumerate(self.starts) if i not in self.changing]
        origins = [start.origin() for start in fixed if isinstance(start, Tensor)]
        return x.value is not None or any(x.origin() is origin for origin in origins)

    def _replay(
        self, log: Recording, arguments: list[Any], indices: Tensor | None, values: Tensor
    ) -> TensorList:
        """Apply the writes that the loop recorded."""
        if log.index is None or indices is None:
            indices = self.b.range(values.dim(0))
            if log.start.length().value != 0:
                indices = indices + log.start.length()
        elif log.index.value is not None:  # each turn overwrote the last
            indices, values = log.index.unsqueeze(0), values.slice(-1)
            if values.known(0) != 1:  # there may have been no turn
                kept = isinstance(log.start, Stacked) and log.start.read(indices)
                values = self.b.concat([kept, values]) if kept else values.pad(0, 1, 0)
                values = values.gather([-1])
        elif any(log.index.origin() is arguments[i].origin() for i in self._from_zero()):
            indices = self.b.range(self.trips or values.dim(0))
        return log.start.write_all(indices, values, log.grows)

    def _from_zero(self) -> list[int]:
        return [i for i, step in self.steps.items() if step == 1 and self.starts[i].value == 0]
