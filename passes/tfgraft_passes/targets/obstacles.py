"""What keeps a graph from a target, once all that can be rewritten has been."""

from dataclasses import dataclass
from typing import Self

import onnx_graphsurgeon as gs

from tfgraft_passes.origins import origin_of


@dataclass(frozen=True)
class Obstacle:
    """`node` goes by its name in the original model. `opset` is one that would do, if that is the matter."""

    node: str
    op: str
    reason: str
    opset: int = 0

    @classmethod
    def at(cls, node: gs.Node, reason: str, opset: int = 0) -> Self:
        return cls(origin_of(node) or node.name, node.op, reason, opset)
