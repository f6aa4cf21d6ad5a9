"""TensorFlow, running the intended model."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
import tensorflow as tf

from tfgraft.errors import ParityError
from tfgraft.graph import kinds
from tfgraft.graph.ir import Array, Graph, make_node, node_of, placeholder
from tfgraft.graph.session import RunError, Session, loop_seconds
from tfgraft.graph.signature import dtype_of
from tfgraft.judge.audit import Audit
from tfgraft.judge.batches import BakedBatch
from tfgraft.judge.cpu import for_any_cpu, widen
from tfgraft.judge.hints import hint_for
from tfgraft.judge.intended import Intended
from tfgraft.judge.traceable import traceable
from tfgraft.plan import Plan
from tfgraft.request.recipe import Recipe
from tfgraft.results import Port
from tfgraft.runtimes.arrays import Values
from tfgraft.runtimes.runner import Traced
from tfgraft.samples.sample import Hint
from tfgraft.sources.checkpoint import add_assignment
from tfgraft.sources.loaded import open_session
from tfgraft.sources.model import Source, Untouched

_INTERFACE_EDITS = {"shape", "nchw", "image_input", "rename", "opset"}
_ROUNDING = (
    kinds.WEIGHTED - {"Gather", "GatherV2", "ResourceGather"} | kinds.FUSED_BATCH_NORMS | set(kinds.RESIZES)
)
_ROUNDING |= {
    "Sum",
    "Mean",
    "Prod",
    "Cumsum",
    "AvgPool",
    "Softmax",
    "LogSoftmax",
    "Exp",
    "Log",
    "Pow",
    "Tanh",
}
_ROUNDING |= {"Sigmoid", "Rsqrt", "Sin", "Cos", "Tan", "Erf", "Erfc", "Softplus", "RFFT", "FFT", "Cholesky"}
_ROUNDING |= {"MatrixInverse", "MatrixSolve", "MatrixDeterminant", "ScaleAndTranslate", "CropAndResize"}


class _Loaded:
    """A session on an intended model, with state as inputs and outputs."""

    def __init__(self, source: Source, model: Intended, plan: Plan, seconds: float) -> None:
        self.model, graph = model, model.graph
        self._setters, self._state_inputs, self._state_outputs = [], {}, {}
        claims = [edit.claim for edit in plan.edits_of("state")]
        for claim in claims:
            variable = graph.nodes[claim["variable"]]
            dtype, name = variable.attr("dtype"), f"{variable.name}/state"
            self._state_inputs[claim["input"]] = graph.add(placeholder(name, dtype, None))
            self._setters.append(add_assignment(graph, variable, f"{name}:0"))
            read = make_node(f"{name}/next", "ReadVariableOp", variable.output, dtype=dtype)
            self._state_outputs[claim["output"]] = (
                graph.add(read) if variable.op == "VarHandleOp" else variable.output
            )
        extra = [*(f"{name}:0" for name in self._setters), *self._state_outputs.values()]
        roots = model.trim(extra, frozenset(claim["variable"] for claim in claims))
        for_any_cpu(graph)
        self.session: Session = open_session(source, graph, roots, seconds)

    def fetch(self, tensors: list[str], feeds: Mapping[str, Array]) -> list[Array]:
        if self._setters:
            self.session.run([], {x: feeds[name] for name, x in self._state_inputs.items()}, self._setters)
        return self.session.run(tensors, {x: feeds[name] for name, x in self.model.inputs.items()})

    def run(self, feeds: Mapping[str, Array]) -> Values:
        values = dict(
            zip(self.model.outputs, self.fetch(list(self.model.outputs.values()), feeds), strict=True)
        )
        states = self.session.run(list(self._state_outputs.values())) if self._setters else []
        return values | dict(zip(self._state_outputs, states, strict=True))


class TensorFlowReference:
    def __init__(self, source: Source, plan: Plan, recipe: Recipe) -> None:
        self._source, self._plan, self._recipe = source, plan, recipe
        self.inputs = [Port(name, port.dtype, port.shape) for name, port in plan.inputs.items()]
        self.outputs = plan.outputs
        self._audit = Audit(source, plan, recipe)
        self.noise = self._audit.noise
        self._batches = BakedBatch.of(plan)
        self._is_confirmed = False
        is_edited = any(edit.kind not in _INTERFACE_EDITS for edit in plan.edits)
        self.against = f"TensorFlow {tf.__version__}" + (
            ", with the edits checked and applied" if is_edited else ""
        )
        is_whole = {port.tensor for port in plan.inputs.values()} == set(source.inputs.values())
        is_whole &= set(plan.outputs.values()) <= set(source.outputs.values())
        self._is_untouched = is_whole and not is_edited and source.open_untouched is not None

    @cached_property
    def _needed(self) -> Graph:
        intended = self._audit.intended
        return Graph(
            intended.graph.upstream(map(node_of, [*intended.inputs.values(), *intended.outputs.values()]))
        )

    @cached_property
    def _untouched(self) -> Untouched:
        assert self._source.open_untouched is not None
        return self._source.open_untouched(loop_seconds(self._needed, self._recipe.time_limit))

    @cached_property
    def _loaded(self) -> _Loaded:
        try:
            return self._load(self._audit.intended.copy())
        except RunError as error:
            raise ParityError(
                f"A match cannot be shown. {error} --no-verify converts without the check."
            ) from error

    def _load(self, model: Intended) -> _Loaded:
        return _Loaded(self._source, model, self._plan, self._recipe.time_limit)

    def run(self, feeds: Mapping[str, Array]) -> Values:
        if self._is_untouched:
            try:
                by_tensor = {port.tensor: feeds[name] for name, port in self._plan.inputs.items()}
                return dict(
                    zip(self.outputs, self._untouched(list(self.outputs.values()), by_tensor), strict=True)
                )
            except RunError:
                # A signature rejects new shapes, and a GPU's layout has no CPU kernel.
                values = self._loaded.run(feeds)
                self._is_untouched = False
                return values
        values = self._batches.recall(feeds) or self._batches.run(self._loaded.run, feeds)
        if not self._is_confirmed:
            try:
                self._audit.confirm(self._batches.fill(feeds))
            except RunError as error:
                raise ParityError(f"The edits could not be checked. {error}") from error
            self._is_confirmed = True
        return values

    def run_together(self, samples: list[Values]) -> None:
        self._batches.share(self._loaded.run, samples)

    def trace(self, feeds: Mapping[str, Array]) -> list[Traced]:
        loaded, unlowered = self._loaded, self._audit.intended.graph
        reads = dict(traceable(loaded.model, self._source.graph.nodes))
        values = self._batches.run(
            lambda given: dict(zip(reads, loaded.fetch(list(reads), given), strict=True)), feeds
        )
        return [Traced(x, node_of(x), unlowered.producer(x).op, values[x], reads[x]) for x in reads]

    def hint(self, name: str) -> Hint:
        tensor = self._audit.intended.inputs.get(name)
        return hint_for(self._source, self._needed, tensor) if tensor else Hint()

    def rounds(self) -> bool:
        return any(node.op in _ROUNDING for node in self._needed.walk())

    @cached_property
    def _wider(self) -> _Loaded | None:
        model = self._audit.intended.copy()
        model.trim()
        return self._load(model) if not self._plan.edits_of("state") and widen(model.graph) else None

    def run_wider(self, feeds: Mapping[str, Array]) -> Values | None:
        try:
            return self._batches.run(self._wider.run, feeds) if self._wider else None
        except RunError:
            return None

    def run_forced(self, feeds: Mapping[str, Array], forced: Values) -> tuple[Values, Values] | None:
        if self._batches.size or self._plan.edits_of("state"):
            return None
        model = self._audit.intended.copy()
        stand_ins = {
            x: placeholder(f"{x.replace(':', '_')}/forced", dtype_of(model.graph, x), None) for x in forced
        }
        model.graph.rewire({tensor: node.output for tensor, node in stand_ins.items()})
        model.inputs |= {node.name: model.graph.add(node) for node in stand_ins.values()}
        outputs = {name: stand_ins[x].output if x in forced else x for name, x in model.outputs.items()}
        model.outputs = outputs | {node.name: tensor for tensor, node in stand_ins.items()}
        try:
            values = self._load(model).run(
                {**feeds, **{stand_ins[x].name: value for x, value in forced.items()}}
            )
        except RunError:
            return None
        return {name: values[name] for name in outputs}, {
            x: values[node.name] for x, node in stand_ins.items()
        }

    def reads_values(self, output: str) -> bool:
        intended = self._audit.intended
        data = self._needed.value_dependents(map(node_of, intended.inputs.values()))
        return output in intended.outputs and node_of(intended.outputs[output]) in data

    def drift(self, feeds: Mapping[str, Array]) -> dict[str, float]:
        stored = self._audit.before_swap()
        if stored is None or self.noise:
            return {}
        before, after = self._batches.run(self._load(stored.copy()).run, feeds), self.run(feeds)
        return {
            name: float(np.abs(after[name] - value).max(initial=0) / (np.abs(value).max(initial=0) or 1))
            for name, value in before.items()
            if value.dtype.kind == "f" and value.shape == after[name].shape
        }
