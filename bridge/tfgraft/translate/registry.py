"""The table of handlers, by TensorFlow op type."""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

Handler: TypeAlias = Callable[..., Any]
"""`handler(builder, *inputs)` returns the node's output tensor, or a sequence of them."""

HANDLERS: dict[str, Handler] = {}
COMPLEX_HANDLERS: dict[str, Handler] = {}
"""Used in place of `HANDLERS` when an input or output is complex."""

_Function = TypeVar("_Function", bound=Handler)


def handles(ops: str, table: dict[str, Handler] = HANDLERS) -> Callable[[_Function], _Function]:
    """Register a handler for the space-separated op types."""

    def register(handler: _Function) -> _Function:
        table.update(dict.fromkeys(ops.split(), handler))
        return handler

    return register


def handle_each(handlers: dict[str, Handler]) -> None:
    for ops, handler in handlers.items():
        handles(ops)(handler)
