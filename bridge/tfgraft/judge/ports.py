"""Pairs a converted file's inputs and outputs with the model's."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from tfgraft.errors import Choice, RequestError, suggestion
from tfgraft.plan import Plan
from tfgraft.request.notation import Dim, fits, format_shape
from tfgraft.results import Port
from tfgraft.runtimes.arrays import Array, Values, numpy_dtype
from tfgraft.runtimes.onnxruntime import OnnxRunner
from tfgraft.runtimes.outline import Outline
from tfgraft.runtimes.runner import Runner, Traced, Wanted
from tfgraft.samples.generated import Bounds
from tfgraft_passes.claims import Layout, NewName, NewType, Pin


def _plain(name: str) -> str:
    return re.sub(r"\W", "_", name.removesuffix(":0").removeprefix("serving_default_")).lower()


def _channels_first(rank: int) -> list[int]:
    return [0, rank - 1, *range(1, rank - 1)]


def _layout(shape: Sequence[Dim] | None, file_shape: Sequence[Dim] | None) -> list[int] | None:
    """The permutation from the model's layout to the file's: [] for none, None if neither fits."""
    if shape is None or file_shape is None or len(shape) < 3 or len(shape) != len(file_shape):
        return [] if fits(shape, file_shape) else None
    perm = _channels_first(len(shape))
    moved = [shape[axis] for axis in perm]

    def agreement(dims: Sequence[Dim]) -> int:
        equal = sum(isinstance(a, int) and a == b for a, b in zip(dims, file_shape, strict=True))
        return equal if fits(dims, file_shape) else -1

    if max(agreement(shape), agreement(moved)) < 0:
        return None
    return perm if agreement(moved) > agreement(shape) else []


class Converted:
    """A file seen through the model's own names and layouts. One that `is_new` has only the layouts in the plan."""

    def __init__(
        self, file: str, runner: Runner, plan: Plan, mapping: Mapping[str, str], is_new: bool
    ) -> None:
        self.file, self.runner, self._is_new = file, runner, is_new
        self.notes: list[str] = []
        self._plan = plan
        known = {**plan.inputs, **plan.outputs}
        for name in mapping.keys() - known.keys():
            raise RequestError(
                f"--map {name}: the model has no such input or output.{suggestion(name, known)}"
            )
        self._mapping = {name: claim.to for name, claim in plan.claims(NewName).items()} | dict(mapping)
        self._perms = {name: list(claim.perm) for name, claim in plan.claims(Layout).items()}
        self._types = {name: claim.dtype for name, claim in plan.claims(NewType).items()}
        self._settings = self._pinned_inputs()
        free = [port for port in runner.inputs if port.name not in self._settings]
        wanted = {name: (port.tensor, port.shape) for name, port in plan.inputs.items()}
        self._inputs = self._pair(wanted, free, "input")
        if extra := [port.name for port in free if port not in self._inputs.values()]:
            raise RequestError(
                f"{file} has the input {', '.join(extra)}, which the model's interface lacks. "
                "Name the tensor with --input, and pair them with --map MODEL_NAME=FILE_NAME."
            )
        self._outputs: dict[str, Port] = {}

    def _pinned_inputs(self) -> Values:
        """Another converter may leave a switch as an input, which gets its inference value."""
        pinned = {_plain(claim.tensor): claim.value for claim in self._plan.claims(Pin).values()}
        ports = [port for port in self.runner.inputs if _plain(port.name) in pinned]
        return {x.name: np.asarray(pinned[_plain(x.name)], numpy_dtype(x.dtype)) for x in ports}

    def _pair(
        self, wanted: Mapping[str, tuple[str, Any]], ports: Sequence[Port], what: str
    ) -> dict[str, Port]:
        """By --map, then by name, then by shape where only one port fits."""
        paired: dict[str, Port] = {}
        for name, (tensor, _) in wanted.items():
            exact = [port for port in ports if port.name == self._mapping.get(name, name)]
            if name in self._mapping and not exact:
                hint = suggestion(self._mapping[name], [port.name for port in ports])
                raise RequestError(f"{self.file} has no {what} {self._mapping[name]!r}.{hint}")
            alike = exact or [port for port in ports if _plain(port.name) in (_plain(name), _plain(tensor))]
            if len(alike) == 1:
                paired[name] = alike[0]
        for name, (_, shape) in wanted.items():
            if name not in paired:
                left = [port for port in ports if port not in paired.values()]
                is_last = len(left) == 1 == len(wanted) - len(paired)
                fitting = [port for port in left if is_last or _layout(shape, port.shape) is not None]
                if len(fitting) != 1:
                    advice = "Choose one:" if left else f"It has too few; choose the model's with --{what}."
                    raise RequestError(
                        f"Cannot tell which {what} of {self.file} is the model's {name} {format_shape(shape)}. "
                        + advice,
                        choices=[Choice(("--map", f"{name}={port.name}")) for port in fitting or left],
                    )
                paired[name] = fitting[0]
                self.notes.append(f"paired {what} {name} with {fitting[0].name} by shape")
            if not self._is_new and name not in self._perms and (perm := _layout(shape, paired[name].shape)):
                self._perms[name] = perm
                self.notes.append(f"{what} {paired[name].name} has its channels first")
        return paired

    def bounds(self) -> Bounds:
        """The sizes that the file fixes, by the model's input and axis."""
        found = {}
        for name, port in self._inputs.items():
            for axis, dim in enumerate(port.shape or ()):
                if isinstance(dim, int) and dim > 0:
                    found[name, self._perms[name][axis] if name in self._perms else axis] = dim, dim
        return found

    def _in_file_layout(self, name: str, value: Array) -> Array:
        return np.ascontiguousarray(value.transpose(self._perms[name])) if name in self._perms else value

    def as_file(self, feeds: Mapping[str, Array]) -> Values:
        """Inputs by the file's names, and in its layouts."""
        feeds = {name: x.astype(self._types[name]) if name in self._types else x for name, x in feeds.items()}
        moved = {port.name: self._in_file_layout(name, feeds[name]) for name, port in self._inputs.items()}
        return moved | self._settings

    def run(self, feeds: Mapping[str, Array], expected: Values) -> Values:
        """`expected` gives the outputs' shapes, by which they may have to be paired."""
        values = self.runner.run(self.as_file(feeds))
        if not self._outputs:
            ports = [Port(name, value.dtype.name, value.shape) for name, value in values.items()]
            wanted = {name: (tensor, expected[name].shape) for name, tensor in self._plan.outputs.items()}
            self._outputs = self._pair(wanted, ports, "output")
        return self._answers(values)

    def cut_at(self, dtypes: Mapping[str, np.dtype[Any]]) -> Callable[[Values, Values], Values] | None:
        """Runs the file with values for some inner tensors; None if its runtime cannot."""
        if not isinstance(self.runner, OnnxRunner):
            return None
        runner = self.runner.cut_at(dtypes)
        return lambda feeds, values: self._answers(runner.run(self.as_file(feeds) | values))

    def traced_answers(self, rows: list[Traced], got: Values) -> Values:
        """The outputs within a trace. One that no input changes is not traced, and is as in `got`."""
        values = {port.name: self._in_file_layout(name, got[name]) for name, port in self._outputs.items()}
        return self._answers(values | {row.tensor: row.value for row in rows})

    def _answers(self, values: Values) -> Values:
        got = {name: values[port.name] for name, port in self._outputs.items()}
        return got | {
            x: got[x].transpose(np.argsort(self._perms[x])) for x in got.keys() & self._perms.keys()
        }

    @cached_property
    def outline(self) -> Outline:
        found = self.runner.outline() or Outline()
        return replace(found, inputs={name: port.name for name, port in self._inputs.items()})

    def trace(self, feeds: Mapping[str, Array], wanted: Wanted = "all") -> list[Traced]:
        return self.runner.trace(self.as_file(feeds), wanted)
