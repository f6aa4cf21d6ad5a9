"""Which node or tensor of the original model an ONNX node or tensor stands for.

Most stand for the one of their own name. A helper only spells out part of an op, and says so in `origin`:
for a node, the op that it helps; for a tensor, the one whose values it holds in another layout, or nothing.
"""

from typing import TypeVar

import onnx_graphsurgeon as gs

_Item = TypeVar("_Item", gs.Node, gs.Tensor)


def origin_of(item: gs.Node | gs.Tensor) -> str:
    origin: str | None = getattr(item, "origin", None)
    return str(item.name) if origin is None else origin


def is_helper(item: gs.Node | gs.Tensor) -> bool:
    return getattr(item, "origin", None) is not None


def helper(item: _Item, origin: str | None = "") -> _Item:
    """Mark `item` as a helper, unless `origin` is None."""
    item.origin = origin
    return item


def swap_names(first: _Item, second: _Item) -> None:
    first.name, second.name = second.name, first.name
    first.origin, second.origin = getattr(second, "origin", None), getattr(first, "origin", None)
