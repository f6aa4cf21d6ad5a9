"""The stream of samples, each with the reference's answers."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from tfgraft.errors import LimitError, ModelError, RequestError
from tfgraft.judge.evidence import Evidence
from tfgraft.judge.explorer import Explorer
from tfgraft.judge.landmarks import lengths
from tfgraft.judge.reference import Reference
from tfgraft.judge.stated import exactly_as
from tfgraft.plan import Plan
from tfgraft.request.recipe import Recipe
from tfgraft.runtimes.arrays import Values, numpy_dtype
from tfgraft.runtimes.outline import Outline
from tfgraft.samples.files import count_samples
from tfgraft.samples.generated import Bounds, Generator, resized
from tfgraft.samples.images import apply_pixels
from tfgraft.samples.piece import sample_count
from tfgraft.samples.reservoir import Reservoir
from tfgraft.samples.sample import Sample
from tfgraft.samples.stream import user_samples
from tfgraft_passes.claims import BatchSize, NewType, State

_AHEAD = 4
_GENERATED_FOR_PRECISION = 16
# A few token ids become large tensors, so a batch is bounded by its elements times the model's weights.
_BATCH_WORK, _FEWEST_ROWS = 1e11, 8


def _as_file_gives(answers: Values) -> Values:
    return {name: x.astype("f4") if x.dtype.name == "bfloat16" else x for name, x in answers.items()}


class Feeder:
    """Samples are in the model's own names and layouts, but hold pixels for an input that was made to take them.

    With `keep`, `kept` gathers samples and answers to calibrate and judge a reduced precision on.
    """

    def __init__(
        self, reference: Reference, plan: Plan, recipe: Recipe, data: Any, bounds: Bounds, keep: bool = False
    ) -> None:
        self.reference, self.plan, self.recipe = reference, plan, recipe
        self._data, self._bounds, self.is_generated = data, bounds, data is None
        self._pixels = recipe.image_input
        self._brain_floats = {port.name for port in plan.ports if port.dtype == "bfloat16"}
        dtypes = dict.fromkeys(self._brain_floats, "float32") | dict.fromkeys(self._pixels, "uint8")
        self.ports = [replace(port, dtype=dtypes.get(port.name, port.dtype)) for port in plan.ports]
        # The output that each state input takes its next value from.
        self.carried = {claim.input: claim.output for claim in plan.claims(State).values()}
        self.evidence = Evidence(name for name in plan.outputs if reference.reads_values(name))
        self.total = count_samples(data, recipe.labels)
        self.first: list[Sample] = []
        self.kept, self._keeps = Reservoir(), keep
        self.notes: list[str] = []
        self._state: Values = {}
        self._stream: Iterator[tuple[Sample, Values]] = self._generated() if data is None else self._given()

    def run_ahead(self) -> None:
        """Get the first answers now, while conversion goes on in another thread."""
        self._stream = itertools.chain(list(itertools.islice(self._stream, _AHEAD)), self._stream)
        _ = self.explorer

    def __iter__(self) -> Iterator[tuple[Sample, Values]]:
        for sample, expected in self._stream:
            if len(self.first) < 2:
                self.first.append(sample)
            yield sample, expected

    @cached_property
    def outline(self) -> Outline:
        return self.reference.outline()

    @cached_property
    def explorer(self) -> Explorer:
        return Explorer(self.outline, self._watch)

    def _watch(self, feeds: Values, tensors: list[str]) -> tuple[Values, Values]:
        self._round(feeds)
        answers, watched = self.reference.watch(self.model_feeds(feeds), tensors)
        return _as_file_gives(answers), watched

    def aimed(self, files: Sequence[Outline]) -> Iterator[tuple[Sample, Values]]:
        """Samples drawn from the reference's graph and from those of the files."""
        if self.is_generated and self.first and self.ports:
            # Pixels are scaled before the reference sees them, so its constants are not in their units.
            inputs = {name: x for name, x in self.outline.inputs.items() if name not in self._pixels}
            graphs = replace(self.outline, inputs=inputs), *files
            try:
                for sample, expected in self.explorer.explore(self._generator, self.first[0].feeds, graphs):
                    self.evidence.add(expected, is_aimed=True)
                    yield sample, expected
            except LimitError as error:  # the next could take as long
                self.notes.append(f"aimed samples were stopped early: {error}")

    def model_feeds(self, feeds: Values) -> Values:
        dtypes = {port.name: port.dtype for port in self.plan.ports}
        return feeds | {x: apply_pixels(feeds[x], how).astype(dtypes[x]) for x, how in self._pixels.items()}

    def _round(self, feeds: Values) -> None:
        """To values that both sides can be given. For bfloat16, which onnxruntime lacks, the file has float32."""
        feeds |= {name: feeds[name].astype("bfloat16").astype("f4") for name in self._brain_floats}
        for name, claim in self.plan.claims(NewType).items():
            if claim.is_input:
                feeds[name] = exactly_as(claim.dtype, name, feeds[name]).astype(feeds[name].dtype)

    def _expect(self, feeds: Values) -> Values:
        """A stateful model goes on from its last call, and `feeds` gets the state that was used."""
        feeds |= self._state
        self._round(feeds)
        expected = self.answers(feeds)
        self._state = {name: expected[output] for name, output in self.carried.items()}
        self.evidence.add(expected)
        return expected

    def answers(self, feeds: Values) -> Values:
        return _as_file_gives(self.reference.run(self.model_feeds(feeds)))

    @cached_property
    def _generator(self) -> Generator:
        hints = {x.name: self.reference.hint(x.name) for x in self.ports}
        return Generator(self.ports, hints, self._bounds, lambda: lengths([self.outline], {"Reshape"}))

    def last_resort(self) -> Iterator[tuple[Sample, Values]]:
        """Other samples, for when every one so far had to be set aside."""
        if self.is_generated:
            self.first.clear()
            self._stream = self._generator.gentle(self._expect)
            yield from self

    def _generated(self) -> Iterator[tuple[Sample, Values]]:
        generator = self._generator
        for name, claim in self.plan.claims(NewType).items():
            if claim.is_input and (rows := generator.hints[name].limit):  # the last row of a table
                exactly_as(claim.dtype, name, np.array([rows - 1]))
        if self.plan.claims(BatchSize) and not self.carried:
            with suppress(ModelError):
                self.reference.run_together([self.model_feeds(feeds) for feeds in generator.plan_ahead()])
        yield from generator.samples(self._expect, lambda: bool(self.evidence.weak))
        self.notes += generator.notes
        for number, feeds in enumerate(generator.more(_GENERATED_FOR_PRECISION if self._keeps else 0)):
            self.kept.add(Sample((f"generated sample {number}",), feeds), self._expect(feeds))

    @cached_property
    def _weights(self) -> int:
        return self.reference.weights() + 1

    def _in_batches(self, sample: Sample) -> Iterator[tuple[Sample, Values]]:
        """Rows that the model refuses to take apart, such as the nodes of a graph, are run together."""
        rows = sample_count([x.shape for x in sample.feeds.values()], self.ports)
        is_free = not self.carried and not any(x.shape and isinstance(x.shape[0], int) for x in self.ports)
        start, step = 0, len(sample.names)
        if is_free and rows == step > _FEWEST_ROWS:
            work = self._weights * sum(x.size for x in sample.feeds.values()) + 1
            step = max(_FEWEST_ROWS, int(rows * _BATCH_WORK / work))
        while start < len(sample.names):
            batch = (
                sample
                if step >= len(sample.names)
                else sample.only(np.arange(start, min(start + step, rows)))
            )
            try:
                expected = self._expect(batch.feeds)
            except ModelError as error:
                if start or batch is sample:
                    raise RequestError(
                        f"{batch.names[0]} does not fit the model. {error}",
                        "If it takes only some sizes, give one as --input 'NAME[SHAPE]'. Images are resized to that.",
                    ) from error
                step = len(sample.names)
                continue
            yield batch, expected
            start += step

    def _given(self) -> Iterator[tuple[Sample, Values]]:
        states = [port for port in self.ports if port.name in self.carried]
        blank = {x.name: np.zeros([int(n or 1) for n in x.shape or ()], numpy_dtype(x.dtype)) for x in states}
        first = None
        aliases = self.plan.input_aliases()
        for given in user_samples(self._data, self.ports, aliases, self.recipe, frozenset(blank)):
            for sample, expected in self._in_batches(replace(given, feeds=blank | given.feeds)):
                if self._keeps:
                    self.kept.add(sample, expected)
                first = first or sample
                yield sample, expected
        assert first is not None
        if self.carried:
            again = Sample((f"{first.names[0]}, called again",), dict(first.feeds), is_derived=True)
            yield again, self._expect(again.feeds)
        # The user's data often has one size, which would leave a size frozen into the file unseen.
        for feeds in resized(self.ports, first.feeds, self._bounds):
            with suppress(ModelError):
                expected = self._expect(feeds)
                yield Sample((f"{first.names[0]}, resized",), feeds, is_derived=True), expected
                break
