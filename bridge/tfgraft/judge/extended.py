"""A reference whose outputs go through further steps: appended ops, casts and a user's own functions."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from tfgraft.errors import RequestError
from tfgraft.graph.ir import Graph, placeholder
from tfgraft.graph.run import open_session
from tfgraft.judge.reference import Reference
from tfgraft.judge.stated import exactly_as, stated_value
from tfgraft.plan import Plan
from tfgraft.runtimes.arrays import Array, Values
from tfgraft.runtimes.dtypes import DType
from tfgraft.runtimes.outline import Outline, Step
from tfgraft.runtimes.plain_sessions import PlainSession
from tfgraft.runtimes.runner import Traced
from tfgraft.samples.sample import Hint
from tfgraft_passes.claims import Appended, ComputedOutput, NewType
from tfgraft_passes.records import Edit

_OPS = {"softmax": "Softmax", "sigmoid": "Sigmoid", "argmax": "ArgMax", "topk": "TopKV2"}


@dataclass(frozen=True)
class _Ending:
    step: Step
    compute: Callable[..., Sequence[Array]]


def _appended(claim: Appended, stack: ExitStack) -> Callable[[Array], list[Array]]:
    """TensorFlow's own op, which works along the last axis."""

    @cache
    def session(dtype: DType) -> PlainSession:
        graph = Graph()
        numbers = {"argmax": [-1], "topk": [claim.count]}.get(claim.op, [])
        inputs = (
            graph.add(placeholder("x", dtype, None)),
            *(graph.const("n", x, DType.int32) for x in numbers),
        )
        graph.make("y", _OPS[claim.op], *inputs, T=dtype)
        return stack.enter_context(open_session(graph))

    def compute(x: Array) -> list[Array]:
        # TensorFlow would rank the tiniest float32 values, which a softmax gives, as equal to zero.
        given = x.astype("f8") if x.dtype == "f4" and claim.op in ("argmax", "topk") else x
        given = given if claim.op == "sigmoid" else np.ascontiguousarray(np.moveaxis(given, claim.axis, -1))
        results = session(DType.of(given.dtype)).run(["y:0", "y:1"][: len(claim.outputs)], {"x:0": given})
        if claim.op == "topk":
            results = [results[0].astype(x.dtype), results[1].astype("i8")]
        return [np.moveaxis(y, -1, claim.axis) if claim.op in ("softmax", "topk") else y for y in results]

    return compute


def _as_list(function: Callable[..., Array], *inputs: Array) -> list[Array]:
    return [function(*inputs)]


class Endings:
    """The steps after the model's outputs. `model` is the plan without them, and `delivered` the one with them."""

    def __init__(self, plan: Plan, stack: ExitStack) -> None:
        self.steps: list[_Ending] = []
        tensors = {name: port.tensor for name, port in plan.inputs.items()} | plan.outputs
        for edit in plan.edits:
            name, claim = edit.node, edit.claim
            reads, makes = [name], [name]
            compute: Callable[..., Sequence[Array]]
            if isinstance(claim, Appended):
                op, makes, compute = _OPS[claim.op], list(claim.outputs), _appended(claim, stack)
            elif isinstance(claim, NewType) and not claim.is_input:
                op, compute = "Cast", partial(_as_list, partial(exactly_as, claim.dtype, name))
            elif isinstance(claim, ComputedOutput):
                op, reads, makes = "Computed", list(claim.inputs), [claim.output]
                compute = partial(_as_list, partial(stated_value, claim))
            else:
                continue
            node, given = f"{makes[0]}/{op}_{len(self.steps)}", tuple(tensors.get(x, x) for x in reads)
            tensors |= {x: f"{node}:{port}" for port, x in enumerate(makes)}
            self.steps.append(_Ending(Step(node, op, given, tuple(tensors[x] for x in makes)), compute))
        self.model = self.delivered = plan
        if not self.steps:
            return
        for name in {*plan.delivered} - tensors.keys():
            raise RequestError(f"A pass made the output {name}. State its value with a `Computed` claim.")
        self.delivered = replace(plan, outputs={name: tensors[name] for name in plan.delivered})
        known = {*(x.tensor for x in plan.inputs.values()), *plan.outputs.values()}
        known |= {tensor for x in self.steps for tensor in x.step.outputs}
        inner = {tensor: tensor for x in self.steps for tensor in x.step.inputs if tensor not in known}
        exposed = [Edit("output", tensor, "a tensor", "an output") for tensor in inner]
        self.model = replace(plan, outputs=plan.outputs | inner, edits=[*plan.edits, *exposed])

    def compute(self, values: Values, forced: Values) -> Values:
        """Adds each step's tensors to `values`. Their readers get those that are `forced`."""
        for ending in self.steps:
            results = ending.compute(*(forced.get(x, values[x]) for x in ending.step.inputs))
            values |= dict(zip(ending.step.outputs, results, strict=True))
        return values


class Extended(Reference):
    """The steps also show in the trace and the outline, so that ties and weak outputs are judged as in a model."""

    def __init__(self, model: Reference, endings: Endings) -> None:
        self._model, self._endings = model, endings
        self._steps = [ending.step for ending in endings.steps]
        self.assumed, self.noise = model.assumed, model.noise
        self.against = f"{model.against}, then {', '.join(dict.fromkeys(x.op for x in self._steps))}"

    def _tensors(self, feeds: Mapping[str, Array], outputs: Values, forced: Values | None = None) -> Values:
        plan, self.notes = self._endings.model, self._model.notes
        values = {port.tensor: feeds[name] for name, port in plan.inputs.items()}
        values |= {tensor: outputs[name] for name, tensor in plan.outputs.items()}
        return self._endings.compute(values, forced or {})

    def _outputs(self, values: Values) -> Values:
        return {name: values[tensor] for name, tensor in self._endings.delivered.outputs.items()}

    def run(self, feeds: Mapping[str, Array]) -> Values:
        return self._outputs(self._tensors(feeds, self._model.run(feeds)))

    def watch(self, feeds: Mapping[str, Array], tensors: list[str]) -> tuple[Values, Values]:
        own = {x for step in self._steps for x in step.outputs}
        outputs, watched = self._model.watch(feeds, [x for x in tensors if x not in own])
        values = self._tensors(feeds, outputs)
        return self._outputs(values), watched | {x: values[x] for x in own.intersection(tensors)}

    def trace(self, feeds: Mapping[str, Array]) -> list[Traced]:
        rows, values = self._model.trace(feeds), self._tensors(feeds, self._model.run(feeds))
        for step in self._steps:
            reads = tuple(x for x in step.inputs if any(row.tensor == x for row in rows))
            rows += [Traced(x, step.name, step.op, values[x], reads) for x in step.outputs]
        return rows

    def outline(self) -> Outline:
        outline = self._model.outline()
        return replace(outline, steps=[*outline.steps, *self._steps])

    def weights(self) -> int:
        return self._model.weights()

    def run_wider(self, feeds: Mapping[str, Array]) -> Values | None:
        outputs = self._model.run_wider(feeds)
        return outputs and self._outputs(self._tensors(feeds, outputs))

    def run_forced(self, feeds: Mapping[str, Array], forced: Values) -> tuple[Values, Values] | None:
        ends = {x for step in self._steps for x in (*step.inputs, *step.outputs)}
        inner = {x: value for x, value in forced.items() if not any(x in y.outputs for y in self._steps)}
        found = self._model.run_forced(feeds, inner) if inner else None
        if found is None and not forced.keys() <= ends:
            return None
        outputs, own = found or (self._model.run(feeds), {})
        values = self._tensors(feeds, outputs, forced)
        return self._outputs(values | forced), {x: own[x] if x in own else values[x] for x in forced}

    def reads_values(self, output: str) -> bool:
        tensors, plan = {self._endings.delivered.outputs[output]}, self._endings.model
        for step in reversed(self._steps):
            tensors.update(() if tensors.isdisjoint(step.outputs) else step.inputs)
        return any(self._model.reads_values(name) for name, x in plan.outputs.items() if x in tensors)

    def rounds(self) -> bool:
        return True

    def hint(self, name: str) -> Hint:
        return self._model.hint(name)

    def run_together(self, samples: list[Values]) -> None:
        self._model.run_together(samples)

    def quantised(self) -> Mapping[str, tuple[float, int]]:
        return self._model.quantised()

    def drift(self, feeds: Mapping[str, Array]) -> dict[str, float]:
        return self._model.drift(feeds)
