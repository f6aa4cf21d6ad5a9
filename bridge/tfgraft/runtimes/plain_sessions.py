"""TensorFlow sessions whose numbers are the same on every CPU.

Where a CPU has AVX-512, TensorFlow swaps many kernels for oneDNN's, and some of those give other results.
That is decided once for a process, so a caller's process is left as it is and a child runs the sessions.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from tfgraft.runtimes.child import Child

if TYPE_CHECKING:
    from tfgraft.runtimes.arrays import Array

PLAIN_KERNELS = {"TF_ENABLE_ONEDNN_OPTS": "0"}
_STARTING = threading.Lock()
# One child serves all the calls of a process, by the id of that process.
_children: dict[int, Child] = {}


class PlainSession(Protocol):
    def run(
        self, tensors: Sequence[str], feeds: Mapping[str, Any] | None = None, targets: Sequence[str] = ()
    ) -> list[Array]: ...

    def close(self) -> object: ...


def start_child() -> Child | None:
    """None if this process has the plain kernels itself."""
    if PLAIN_KERNELS.items() <= os.environ.items():
        return None
    with _STARTING:
        child = _children.get(os.getpid())
        if child is None or not child.is_alive:
            child = _children[os.getpid()] = Child("TensorFlow", environment=PLAIN_KERNELS)
            child.begin(f"{__name__}:has_ops", ["NoOp"])  # loads the library
        return child


def has_ops(ops: Iterable[str]) -> bool:
    from tfgraft.runtimes.tensorflow import op_def

    return all(map(op_def, ops))


def plain_session(model: Any, ops: set[str], seconds: float | None) -> PlainSession:
    """`model` is as for `Session`. One that holds ops which the caller loaded must run in this process."""
    from tfgraft.runtimes.tensorflow import Session

    child = start_child()
    if child is None or not child.call(f"{__name__}:has_ops", ops, doing="starting"):
        return Session(model, seconds)
    return _InChild(child, model, seconds)


class _InChild:
    def __init__(self, child: Child, model: Any, seconds: float | None) -> None:
        self._session = child.create(
            "tfgraft.runtimes.tensorflow:Session", model, seconds, doing="loading a model"
        )

    def run(
        self, tensors: Sequence[str], feeds: Mapping[str, Any] | None = None, targets: Sequence[str] = ()
    ) -> list[Array]:
        return list(self._session.call("run", tensors, feeds, targets, doing="running the model"))

    def close(self) -> None:
        self._session.release()
