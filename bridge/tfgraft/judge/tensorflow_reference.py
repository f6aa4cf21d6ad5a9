"""TensorFlow, running the user's model with the claims that stand."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import cache, cached_property, partial

import numpy as np

from tfgraft.errors import ParityError
from tfgraft.graph import kinds
from tfgraft.graph.ir import Graph, Node, node_of
from tfgraft.graph.signature import dtype_of
from tfgraft.judge.checkers.audit import Audit
from tfgraft.judge.checkers.table import take_claims
from tfgraft.judge.measures import Tally
from tfgraft.judge.original.batches import BakedBatch
from tfgraft.judge.original.cpu import widen
from tfgraft.judge.original.hints import hint_for
from tfgraft.judge.original.intended import Intended, Site, redirect
from tfgraft.judge.original.outline import outline_of, weights_in
from tfgraft.judge.original.select import runnable, without_unread
from tfgraft.judge.original.start import Run, start_part, start_whole
from tfgraft.judge.original.stored import open_stored
from tfgraft.judge.original.traceable import traceable
from tfgraft.judge.original.twins.table import twins_in
from tfgraft.judge.reference import EDITED, Reference, refuted, relative_changes
from tfgraft.judge.same_noise import fix_in_tensorflow
from tfgraft.judge.stated import stated_values
from tfgraft.plan import Plan, TensorFlowOriginal, TracedFunction
from tfgraft.request.recipe import Recipe
from tfgraft.runtimes import tensorflow
from tfgraft.runtimes.arrays import Array, Values
from tfgraft.runtimes.dtypes import DType
from tfgraft.runtimes.memory import give_back
from tfgraft.runtimes.outline import Outline
from tfgraft.runtimes.runner import Traced
from tfgraft.runtimes.tensorflow import RunError
from tfgraft.samples.sample import Hint
from tfgraft_passes.claims import PortClaim, State

# Ops that sum or approximate, and so round differently in each runtime.
_ROUNDING = kinds.named(
    "Sum Mean Prod Cumsum AvgPool Softmax LogSoftmax Exp Log Pow Tanh Sigmoid Rsqrt Sin Cos Tan Erf Erfc Softplus "
    "RFFT FFT Cholesky MatrixInverse MatrixSolve MatrixDeterminant ScaleAndTranslate CropAndResize"
).union(kinds.LAYERS, kinds.FUSED_BATCH_NORMS, kinds.RESIZES)
_LARGE = 2**24  # weights
# A call of a Keras model is many times slower than its graph, which can differ from it only through the inputs'
# shapes. After so many calls at one shape, the graph goes on if it is within this share of the tolerance.
_CALLS, _ALIKE = 8, 0.1
_WATCHED = "\0"  # no output's name starts so


def _exported_keys(graph: Graph, table: Node) -> str:
    op = "LookupTableExportV2" if table.op.endswith("V2") else "LookupTableExport"
    types = {"Tkeys": table.attr("key_dtype"), "Tvalues": table.attr("value_dtype")}
    return Site(graph, table.output).add(op, table.output, **types)


class _Loaded:
    """A session on an intended model, with its state as inputs and outputs."""

    def __init__(self, audit: Audit, model: Intended, stack: ExitStack) -> None:
        self._stated, claims = audit.plan.stated, audit.plan.claims(State)
        read = [tensor for claim in self._stated for tensor in (claim.output, *claim.inputs)]
        for tensor in (x for x in read if node_of(x) not in model.graph.nodes):
            raise refuted(tensor, "the model has no such tensor")
        graph = without_unread(model.graph, [*model.outputs.values(), *read])
        self._setters, self._state_inputs, self._state_outputs = [], {}, {}
        for claim in claims.values():
            variable, site = graph.nodes[claim.variable], Site(graph, f"{claim.variable}:0")
            self._state_inputs[claim.input] = site.add("Placeholder", dtype=variable.attr("dtype"))
            self._setters.append(site.assign(variable, self._state_inputs[claim.input]))
            self._state_outputs[claim.output] = site.read(variable)
        lookups = graph.part(model.outputs.values()).nodes_of({"ResourceGather"})
        tables = [x for x in (graph.origin(node.inputs[0]) for node in lookups) if x.op == "VarHandleOp"]
        self._tables = {x.name: Site(graph, x.output).read(x) for x in tables}
        vocabularies = graph.part(model.outputs.values()).nodes_of(kinds.TABLES)
        self._keys = {table.name: _exported_keys(graph, table) for table in vocabularies}
        results = [
            *model.outputs.values(),
            *self._state_outputs.values(),
            *read,
            *self._tables.values(),
            *self._keys.values(),
        ]
        roots = [*map(node_of, results), *self._setters]
        graph = runnable(Intended(graph, model.inputs | self._state_inputs, {}), roots, claims)
        self.model = Intended(graph, model.inputs, model.outputs)
        self._session = stack.enter_context(start_part(audit.stored, graph.copy(), audit.recipe))

    def fetch(self, tensors: list[str], feeds: Mapping[str, Array]) -> list[Array]:
        if self._setters:
            self._session.run([], {x: feeds[name] for name, x in self._state_inputs.items()}, self._setters)
        given = {x: feeds[name] for name, x in self.model.inputs.items()}
        stated = stated_values(self._stated, lambda wanted, known: self._session.run(wanted, given | known))
        return self._session.run(tensors, given | stated)

    def constant(self, tensor: str) -> Array | None:
        """A tensor that needs no input, or the table behind a handle."""
        graph = self.model.graph
        is_opaque = dtype_of(graph, tensor) in (DType.resource, DType.variant)
        read = self._tables.get(graph.origin(tensor).name) if is_opaque else tensor
        try:
            return self._session.run([read])[0] if read else None
        except RunError:
            return None

    def keys(self, table: str) -> Array | None:
        """In order, since TensorFlow's differs from run to run."""
        keys = self.constant(self._keys[table]) if table in self._keys else None
        return None if keys is None else np.sort(keys)

    def run(self, feeds: Mapping[str, Array], watched: Sequence[str] = ()) -> Values:
        """A watched tensor goes by its name after `_WATCHED`."""
        values = self.fetch([*self.model.outputs.values(), *watched], feeds)
        values += self._session.run(list(self._state_outputs.values())) if self._setters else []
        return dict(
            zip(
                [*self.model.outputs, *(_WATCHED + x for x in watched), *self._state_outputs],
                values,
                strict=True,
            )
        )


class TensorFlowReference(Reference):
    """Its sessions stay open until `stack` closes."""

    def __init__(self, original: TensorFlowOriginal, plan: Plan, recipe: Recipe, stack: ExitStack) -> None:
        self._original, self._plan, self._stack = original, plan, stack
        self._audit = audit = Audit(open_stored(original, plan.names), plan, recipe)
        self.noise, self.assumed = take_claims(audit), audit.assumed
        if isinstance(original, TracedFunction):
            from tfgraft.judge.original.keras_weights import check_weights
            from tfgraft.judge.original.traced import eagerly

            self.assumed += original.assumed
            with eagerly():
                self.assumed += check_weights(original.model, original.weights) if original.weights else ()
        fix_in_tensorflow(audit.model.graph, self.noise)
        self._batches, self._is_confirmed = BakedBatch.of(plan), False
        is_edited = any(edit.claim and not isinstance(edit.claim, PortClaim) for edit in plan.edits)
        self.against = f"TensorFlow {tensorflow.version()}" + EDITED * is_edited
        twins = list(twins_in(self._needed))
        self.against += ", with CPU twins of some ops" * bool(twins)
        self.assumed += twins
        self._whole: Run | None = None
        self._whole_open, self._is_as_stored = stack.enter_context(ExitStack()), not (is_edited or twins)
        self._calls, self._is_traced_alike = Counter[object](), dict[object, bool]()
        self._open_whole()

    def _open_whole(self) -> None:
        # TensorFlow cannot import every file whole: a training graph may hold ops from libraries long gone.
        with suppress(RunError):
            if self._is_as_stored:
                whole = start_whole(self._original, self._audit.stored, self._plan, self._audit.recipe)
                self._whole = self._whole_open.enter_context(whole)

    @cached_property
    def _needed(self) -> Graph:
        model = self._audit.model
        return model.graph.part([*model.inputs.values(), *model.outputs.values()])

    @cached_property
    def _loaded(self) -> _Loaded:
        try:
            return self._load(self._audit.model)
        except RunError as error:
            raise ParityError(f"A match cannot be shown. {error} --no-verify skips the check.") from error

    def _load(self, model: Intended) -> _Loaded:
        return _Loaded(self._audit, model, self._stack)

    def run(self, feeds: Mapping[str, Array]) -> Values:
        plan = self._plan
        # A signature rejects new shapes, and a GPU's layout has no CPU kernel. The selected nodes may still run.
        with suppress(RunError):
            if self._whole:
                by_tensor = {port.tensor: feeds[name] for name, port in plan.inputs.items()}
                if self._is_traced_alike.get(shapes := tuple(x.shape for x in by_tensor.values())):
                    return self._loaded.run(feeds)
                results = self._whole(list(plan.outputs.values()), by_tensor)
                answers = dict(zip(plan.outputs, results, strict=True))
                self._calls[shapes] += isinstance(self._original, TracedFunction)
                if self._calls[shapes] == _CALLS:
                    self._is_traced_alike[shapes] = self._graph_gives(answers, feeds)
                return answers
        values = self._batches.recall(feeds) or self._batches.run(self._loaded.run, feeds)
        self._whole = None
        if not self._is_confirmed:
            try:
                self._audit.confirm(self._batches.fill(feeds))
            except RunError as error:
                raise ParityError(f"The edits could not be checked. {error}") from error
            self._is_confirmed = True
        return values

    def _graph_gives(self, answers: Values, feeds: Mapping[str, Array]) -> bool:
        try:
            values = self._loaded.run(feeds)
        except (ParityError, RunError):
            return False
        return all(Tally(name).add(values[name], x) < _ALIKE for name, x in answers.items())

    def run_together(self, samples: list[Values]) -> None:
        self._batches.share(self._loaded.run, samples)

    def trace(self, feeds: Mapping[str, Array]) -> list[Traced]:
        loaded, unlowered = self._loaded, self._audit.model.graph
        reads = dict(traceable(loaded.model, self._audit.stored.graph.nodes))

        def fetch(given: Mapping[str, Array]) -> Values:
            return dict(zip(reads, loaded.fetch(list(reads), given), strict=True))

        values = self._batches.run(fetch, feeds)
        return [Traced(x, node_of(x), unlowered.producer(x).op, values[x], reads[x]) for x in reads]

    def weights(self) -> int:
        return weights_in(self._needed)

    def outline(self) -> Outline:
        """It needs a second session. The first has given its answers by now, so a large one makes room."""
        if not isinstance(self._original, TracedFunction) and self.weights() > _LARGE:
            self._whole = None
            self._whole_open.close()
            give_back()
        try:
            loaded = self._loaded
        except ParityError:  # only the model as a whole can be run
            if self._whole is None:
                self._open_whole()
            return Outline()
        needed = loaded.model.graph.part([*loaded.model.inputs.values(), *loaded.model.outputs.values()])
        return outline_of(needed, loaded.model.inputs, cache(loaded.constant))

    def watch(self, feeds: Mapping[str, Array], tensors: list[str]) -> tuple[Values, Values]:
        # A Keras model's graph is many times faster than a call of it.
        if not tensors and not isinstance(self._plan.original, TracedFunction):
            return self.run(feeds), {}
        values = self._batches.run(partial(self._loaded.run, watched=tensors), feeds)
        watched = {x: values.pop(_WATCHED + x) for x in tensors}
        return values, watched

    def hint(self, name: str) -> Hint:
        tensor = self._audit.model.inputs.get(name)
        return hint_for(self._needed, tensor, self._keys_of) if tensor else Hint()

    def _keys_of(self, table: str) -> Array | None:
        try:
            return self._loaded.keys(table)
        except ParityError:  # only the model as a whole can be run
            return None

    def rounds(self) -> bool:
        return self._needed.holds(_ROUNDING)

    @cached_property
    def _wider(self) -> _Loaded | None:
        model = self._loaded.model.copy()
        return self._load(model) if not self._plan.claims(State) and widen(model.graph) else None

    def run_wider(self, feeds: Mapping[str, Array]) -> Values | None:
        try:
            return self._batches.run(self._wider.run, feeds) if self._wider else None
        except RunError:
            return None

    def run_forced(self, feeds: Mapping[str, Array], forced: Values) -> tuple[Values, Values] | None:
        if self._batches.size or self._plan.claims(State):
            return None
        model = self._audit.model.copy()
        fed = {x: Site(model.graph, x).add("Placeholder", dtype=dtype_of(model.graph, x)) for x in forced}
        redirect(model.graph, fed)
        model.inputs |= fed
        model.outputs = {name: fed.get(x, x) for name, x in model.outputs.items()}
        model.outputs |= {fed[x]: x for x in forced}
        try:
            values = self._load(model).run({**feeds, **forced})
        except RunError:
            return None
        return {name: values[name] for name in self._plan.outputs}, {x: values[fed[x]] for x in forced}

    def reads_values(self, output: str) -> bool:
        intended = self._audit.model
        data = self._needed.value_dependents(map(node_of, intended.inputs.values()))
        return output in intended.outputs and node_of(intended.outputs[output]) in data

    def drift(self, feeds: Mapping[str, Array]) -> dict[str, float]:
        stored = self._audit.before_swap
        if stored is None or self.noise:
            return {}
        return relative_changes(self._batches.run(self._load(stored).run, feeds), self.run(feeds))
