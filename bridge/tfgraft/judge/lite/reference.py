"""The interpreter, running the user's Lite file with the claims that stand."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from tfgraft.errors import ParityError, RequestError
from tfgraft.graph.ir import node_of, short
from tfgraft.judge.activations import objection, require_asked, spell
from tfgraft.judge.checkers.resize import mode_asked
from tfgraft.judge.lite import edits
from tfgraft.judge.lite.outline import grid_of, outline_of, real, skeleton, tensorflow_op
from tfgraft.judge.missed_activations import require_none_missed
from tfgraft.judge.original.batches import BakedBatch
from tfgraft.judge.original.hints import hint_for
from tfgraft.judge.original.lite.program import Program
from tfgraft.judge.original.lite.stored import StoredModel, is_quantised, type_name
from tfgraft.judge.reference import EDITED, Reference, refuted, relative_changes
from tfgraft.judge.stated import stated_values
from tfgraft.plan import LiteFile, Plan
from tfgraft.request.recipe import Recipe
from tfgraft.runtimes import tensorflow
from tfgraft.runtimes.arrays import Array, Values
from tfgraft.runtimes.lite import indices
from tfgraft.runtimes.outline import Outline
from tfgraft.runtimes.runner import Traced
from tfgraft.samples.sample import Hint
from tfgraft_passes import claims
from tfgraft_passes.records import Skip

_UNTRACED = ("resource", "variant", "string", "complex64")
_RESET = "each call starts from a zero state; the interpreter carries it on unless it is reset"


class LiteReference(Reference):
    """With `is_as_stored`, layers with float inputs and integer weights are left to round their inputs."""

    def __init__(
        self, original: LiteFile, plan: Plan, recipe: Recipe, stack: ExitStack, is_as_stored: bool = False
    ) -> None:
        self._original, self._plan, self._recipe, self._stack = original, plan, recipe, stack
        self.noise, self.assumed = {}, []
        self._stored = stored = StoredModel.read(original.path)
        signatures = {
            (x.signatureKey or b"").decode(errors="replace"): x for x in stored.model.signatureDefs or ()
        }
        self._signature = None if original.signature is None else signatures[original.signature]
        self._number = self._signature.subgraphIndex if self._signature else 0
        self._tensors = stored.model.subgraphs[self._number].tensors
        self._places = {name: (int(number), int(index)) for (number, index, *_), name in plan.names.items()}
        self._names = {
            int(x[1]): f"{name}:0" for x, name in plan.names.items() if x[::2] == (str(self._number),)
        }
        self._program = Program(stored, self._number, recipe.time_limit, stack)
        self._batches = BakedBatch.of(plan)

        states = {
            name for claim in plan.claims(claims.State).values() for name in (claim.input, claim.output)
        }
        self._inputs = {x: self._port(x, port.tensor) for x, port in plan.inputs.items() if x not in states}
        self._outputs = {x: self._port(x, tensor) for x, tensor in plan.outputs.items() if x not in states}
        self._pins: dict[int, Array] = {}
        self._repeats: dict[str, tuple[int, int, tuple[int, int]]] = {}
        # Each swapped activation, its input, and the tensor that holds what it gave.
        self._swapped: dict[str, tuple[claims.Curve, int, int]] = {}
        for edit in plan.edits:
            self._take(edit.node, edit.claim)
        self._is_dynamic = not is_as_stored and edits.dequantise_weights(stored)
        self._operators = stored.needed(
            self._number, {*self._inputs.values(), *self._pins}, self._outputs.values()
        )
        self._check_resizes()
        if recipe.activation:
            whole = {node_of(self._name(i)) for i, x in enumerate(self._tensors) if type_name(x) != "float32"}
            require_none_missed(self._outline, plan, recipe, left_out=whole)
        for operator in self._operators:
            if "DIRECTIONAL_SEQUENCE" in stored.kind(operator):
                self.assumed.append(Skip(node_of(self._name(operator.outputs[0])), _RESET))
        is_edited = any(edit.claim and not isinstance(edit.claim, claims.PortClaim) for edit in plan.edits)
        self.against = f"TensorFlow Lite {tensorflow.version()}"
        self.against += ", with its weights dequantised" * self._is_dynamic + EDITED * is_edited
        self._is_confirmed = False

    def _name(self, index: int) -> str:
        return self._names.get(index) or f"tensor_{index}/judge:0"

    def _index(self, tensor: str) -> int:
        index = self._places.get(node_of(tensor), (0, -1))[1]
        if self._names.get(index) != tensor:
            raise RequestError(
                f"{short(tensor)} is only a step of one Lite operator. Name a tensor of the file."
            )
        return index

    def _port(self, name: str, tensor: str) -> int:
        """A name that the file has must stand for the tensor that it has it for."""
        declared = [*(self._signature.inputs or ()), *self._signature.outputs] if self._signature else []
        known = {x.tensorIndex for x in declared if x.name == name.encode()}
        stored = {name.encode(), f"{name}:0".encode()}
        known = known or {index for index, x in enumerate(self._tensors) if x.name in stored}
        if known and self._index(tensor) not in known:
            raise refuted(name, f"it is not the model's tensor {tensor}")
        return self._index(tensor)

    def _take(self, node: str, claim: claims.Claim | None) -> None:
        stored = self._stored
        match claim:
            case claims.Setting():
                index = self._index(claim.tensor)
                self._pins[index] = np.asarray(claim.value, type_name(self._tensors[index]))
            case claims.State():
                dtype = self._plan.inputs[claim.input].dtype
                ports = edits.expose_variable(stored, *self._places[claim.variable], dtype)
                self._inputs[claim.input], self._outputs[claim.output] = ports
            case claims.Upsampling():
                (number, small), (_, large) = self._places[node_of(claim.input)], self._places[node]
                old = edits.resize_by_factors(stored, number, small, large, claim.factors)
                self._repeats[node] = small, old, claim.factors
            case claims.Resize():
                if mode_asked(self._recipe, node) != claim.mode:
                    raise refuted(node, "no --resize selects it")
                edits.swap_resize(stored, *self._places[node], claim.mode)
            case claims.Activation():
                require_asked(self._recipe, node, claim)
                self._swap_activation(node, claim)
            case claims.Computed() | claims.Appended() | claims.NewType():
                pass  # `stated.py` and `extended.py` compute these on each run
            case claims.BatchSize() | claims.Layout() | claims.PixelInput() | claims.NewName() | None:
                pass  # the model stays as it is, and is called with a full batch or as the user asked
            case _:
                raise ParityError(
                    f"The edit at {node} cannot be checked in the Lite interpreter. Choose an --output that does "
                    "not depend on it, convert the TensorFlow model instead, or pass --no-verify."
                )

    def _swap_activation(self, node: str, claim: claims.Activation) -> None:
        source = port.tensor if (port := self._plan.inputs.get(claim.input)) else claim.input
        if (place := self._places.get(node_of(claim.output))) is None:
            raise RequestError(
                f"{node} is only a step of one Lite operator, and cannot be swapped. Narrow --activation's glob."
            )
        number, output = place
        if (given := self._places.get(node_of(source), (0, None))[1]) is None:
            given = edits.unfuse(self._stored, number, output, claim.before.name)
            if given is None:
                raise refuted(node, f"its operator ends in no {claim.before}")
        elif number == self._number:
            self._swapped[node] = claim.before, given, len(self._tensors)
        else:
            self.assumed.append(Skip(node, f"it was a {claim.before}; within a body that cannot be sampled"))
        edits.stand_in(self._stored, number, output, partial(spell, claim.after, x=given))

    def _check_resizes(self) -> None:
        """None that was asked for may have been missed."""
        names = {place: name for name, place in self._places.items()}
        for operator in self._operators:
            if mode := edits.RESIZE_MODES.get(self._stored.kind(operator)):
                node, tensor = names[self._number, operator.outputs[0]], self._tensors[operator.outputs[0]]
                is_real = is_quantised(tensor) or type_name(tensor) == "float32"
                if is_real and (wanted := mode_asked(self._recipe, node) or mode) != mode:
                    raise refuted(node, f"it is {mode}, and {wanted} was asked for")

    def _fetch(
        self, feeds: Mapping[str, Array], wanted: Mapping[str, int], forced: Values | None = None
    ) -> Values:
        def run(batch: Mapping[str, Array]) -> Values:
            given = {index: batch[name] for name, index in self._inputs.items()} | self._pins
            replaced = {self._index(tensor): batch[f"\0{tensor}"] for tensor in forced or ()}

            def fetch(tensors: list[int], known: Values) -> list[Array]:
                stated = {self._index(tensor): value for tensor, value in known.items()}
                values = self._program.run(given, tensors, stated | replaced)
                return [stated.get(index, x) for index, x in zip(tensors, values, strict=True)]

            known = stated_values(self._plan.stated, lambda x, y: fetch(list(map(self._index, x)), y))
            return dict(zip(wanted, fetch(list(wanted.values()), known), strict=True))

        # No input's name starts so.
        extra = {f"\0{tensor}": value for tensor, value in (forced or {}).items()}
        return replace(self._batches, inputs=(*self._batches.inputs, *extra)).run(run, {**feeds, **extra})

    def run(self, feeds: Mapping[str, Array]) -> Values:
        values = self._fetch(feeds, self._outputs)
        if not self._is_confirmed:
            self._is_confirmed = True
            for node, (small, large, (rows, columns)) in self._repeats.items():
                found = self._fetch(feeds, {"small": small, "large": large})
                if not np.array_equal(found["large"], found["small"].repeat(rows, 1).repeat(columns, 2)):
                    raise refuted(node, f"it does not repeat each pixel {rows}x{columns}")
            found = self._fetch(feeds, {str(x): x for _, *ends in self._swapped.values() for x in ends})
            for node, (curve, given, old) in self._swapped.items():
                if reason := objection(curve, found[str(given)], found[str(old)]):
                    raise refuted(node, reason)
            if self._is_dynamic:
                self._measure_dynamic_rounding(feeds, values)
        return values

    def _measure_dynamic_rounding(self, feeds: Mapping[str, Array], values: Values) -> None:
        with ExitStack() as stack:
            as_stored = LiteReference(self._original, self._plan, self._recipe, stack, is_as_stored=True)
            moved = max(relative_changes(values, as_stored.run(feeds)).values(), default=0)
        self.notes = (
            "the file computes in floats, where the interpreter would round each layer's input to 8 bits; on the "
            f"first sample that moves the outputs by up to {moved:.2%} of their largest value",
        )

    @cached_property
    def _rows(self) -> dict[int, Traced]:
        """Each tensor of numbers that depends on an input, with no value yet."""
        blank, names = np.zeros(0), self._name
        rows = {x: Traced(names(x), node_of(names(x)), "Placeholder", blank) for x in self._inputs.values()}
        sources: dict[int, tuple[str, ...]] = {x: (names(x),) for x in rows}
        rows = {x: row for x, row in rows.items() if type_name(self._tensors[x]) not in _UNTRACED}
        for operator in self._operators:
            reads = tuple(
                dict.fromkeys(name for x in indices(operator.inputs) for name in sources.get(x, ()))
            )
            for index in indices(operator.outputs) if reads else ():
                sources[index] = reads
                if type_name(self._tensors[index]) not in _UNTRACED:
                    op = tensorflow_op(self._stored.kind(operator))
                    rows[index] = Traced(names(index), node_of(names(index)), op, blank, reads)
                    sources[index] = (names(index),)
        known = {row.tensor for row in rows.values()}
        return {
            x: row._replace(reads=tuple(filter(known.__contains__, row.reads))) for x, row in rows.items()
        }

    def trace(self, feeds: Mapping[str, Array]) -> list[Traced]:
        values = self._fetch(feeds, {row.tensor: index for index, row in self._rows.items()})
        return [row._replace(value=values[row.tensor]) for row in self._rows.values()]

    def watch(self, feeds: Mapping[str, Array], tensors: list[str]) -> tuple[Values, Values]:
        outputs, values = super().watch(feeds, tensors)
        by_name = {row.tensor: self._tensors[index] for index, row in self._rows.items()}
        return outputs, {x: real(by_name[x], value) if x in by_name else value for x, value in values.items()}

    def run_forced(self, feeds: Mapping[str, Array], forced: Values) -> tuple[Values, Values] | None:
        if not forced.keys() <= set(self._names.values()):
            return None
        values = self._fetch(feeds, self._outputs | {f"\0{x}": self._index(x) for x in forced}, forced)
        outputs = {name: forced.get(self._name(index), values[name]) for name, index in self._outputs.items()}
        return outputs, {tensor: values[f"\0{tensor}"] for tensor in forced}

    def quantised(self) -> Mapping[str, tuple[float, int]]:
        computed = {row.tensor: self._tensors[index] for index, row in self._rows.items() if row.reads}
        return {name: grid_of(tensor) for name, tensor in computed.items() if is_quantised(tensor)}

    @cached_property
    def _outline(self) -> Outline:
        return outline_of(self._stored, self._number, self._operators, self._inputs, self._name)

    def outline(self) -> Outline:
        return self._outline

    def hint(self, name: str) -> Hint:
        graph, tensor = skeleton(self._outline), self._outline.inputs[name]
        hint, is_float = hint_for(graph, tensor, self._keys_of), self._plan.inputs[name].dtype == "float32"
        rounded = (
            x.outputs[0] for x in self._operators if is_float and indices(x.inputs) == [self._inputs[name]]
        )
        if is_quantised(stored := self._tensors[next(rounded, self._inputs[name])]):
            levels = np.iinfo(type_name(stored))
            ends = np.array([levels.min, levels.max])
            return hint._replace(span=tuple(real(stored, ends) if is_float else ends))
        return hint

    def _keys_of(self, table: str) -> Array | None:
        """Those that any subgraph imports into a table of the same number."""
        stored, handle = self._stored, self._index(f"{table}:0")
        wanted = next(x.builtinOptions.tableId for x in self._operators if handle in indices(x.outputs))
        for number, subgraph in enumerate(stored.model.subgraphs):
            handles = [
                x.outputs[0]
                for x in subgraph.operators
                if getattr(x.builtinOptions, "tableId", None) == wanted
            ]
            for operator in subgraph.operators:
                if stored.kind(operator) == "HASHTABLE_IMPORT" and operator.inputs[0] in handles:
                    return self._program.call(number, {}, [int(operator.inputs[1])], {})[0]
        return None

    def rounds(self) -> bool:
        return True

    def reads_values(self, output: str) -> bool:
        return self._outputs[output] in self._rows

    def drift(self, feeds: Mapping[str, Array]) -> dict[str, float]:
        plan = self._plan.before_swaps()
        before = LiteReference(self._original, plan, Recipe(time_limit=self._recipe.time_limit), self._stack)
        return relative_changes(before.run(feeds), self.run(feeds))
