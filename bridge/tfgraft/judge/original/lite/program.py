"""Runs a Lite file with the interpreter in a child process, and within the time limit."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from tfgraft.errors import LimitError, ModelError, ParityError, UnsupportedError
from tfgraft.judge.original.lite.flex import LIST_OPS
from tfgraft.judge.original.lite.stored import StoredModel
from tfgraft.judge.original.lite.walk import Invoke, Tensors, Walk, called_by
from tfgraft.runtimes.arrays import Array
from tfgraft.runtimes.child import Remote
from tfgraft.runtimes.lite import Interpreter, start_interpreters

_RUNNING = "running the model"


class Program(Walk):
    """`seconds` limits a run of a model with loops. `stored` must not change once it has run."""

    def __init__(self, stored: StoredModel, main: int, seconds: float, stack: ExitStack) -> None:
        super().__init__(stored, main, stack)
        self._seconds = seconds if len(stored.model.subgraphs) > 1 else None
        self._child, self._twin, self._deadline = start_interpreters(), cache(self._open_twin), np.inf
        stack.callback(lambda: self._child.close())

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
            self._twin.cache_clear()
            raise ModelError(str(error)) from error

    def turn(self, condition: int, body: int, values: list[Array]) -> list[Array]:
        """A loop whose only Flex ops are lists is turned in the child, which saves a trip for each part."""
        inner = (x for number in (condition, body) for x in self.stored.model.subgraphs[number].operators)
        if all(op in LIST_OPS for x in inner for op in self._flex_ops(x)):
            return list(
                self._twin().call("turn", condition, body, values, doing=_RUNNING, seconds=self._seconds)
            )
        return super().turn(condition, body, values)

    def _run_whole(self, number: int, arguments: list[Array]) -> list[Array]:
        if time.monotonic() > self._deadline:
            raise LimitError(
                f"A loop in the model did not end within the limit of {self._seconds:g} s for one run. If it "
                "is only slow, raise --time-limit."
            )
        return super()._run_whole(number, arguments)

    def _open(self, model: Path | bytes, operators: list[Any]) -> Invoke:
        # A loop that is turned here runs small parts thousands of times, and each limit costs a thread.
        seconds = self._seconds if any(map(called_by, operators)) else None
        remote = self._create(f"{Interpreter.__module__}:Interpreter", model)
        return partial(remote.call, "run", doing=_RUNNING, seconds=seconds)

    def _open_twin(self) -> Remote:
        content = self.stored.packed(self.stored.model.subgraphs[0])
        return self._create(f"{Walk.__module__}:open_walk", content, self._main)

    def _create(self, maker: str, *arguments: Any) -> Remote:
        try:
            return self._child.create(maker, *arguments, doing="loading the model")
        except ModelError as error:
            raise ParityError(f"A match cannot be shown. {error} --no-verify skips the check.") from error
