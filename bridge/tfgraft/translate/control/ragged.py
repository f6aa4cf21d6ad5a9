"""Lists whose elements differ in their first dimension, as lists that get concatenated may."""

from dataclasses import dataclass

import numpy as np

from tfgraft.graph.ir import Graph, node_of, port_of
from tfgraft.translate.control.lists import TensorList, Unwritten
from tfgraft.translate.tensor import Shape, Tensor


@dataclass
class Ragged(TensorList):
    size: Tensor
    flat: Tensor
    """The numbers of all rows, in the order of writing."""
    owners: Tensor
    """For each row, the index of its element."""
    row_shape: Tensor
    static_row_shape: Shape

    @classmethod
    def empty(cls, unwritten: Unwritten, row_shape: Shape) -> "Ragged":
        b = unwritten.size.builder
        flat, owners = b.constant([], unwritten.element_type), b.constant([], np.int64)
        return cls(unwritten.size, flat, owners, b.vector([n or 0 for n in row_shape or ()]), row_shape)

    def blank(self, unwritten: Unwritten) -> "Ragged":
        return Ragged.empty(unwritten, self.static_row_shape)

    def length(self) -> Tensor:
        return self.size

    def _rows(self) -> Tensor:
        static = self.static_row_shape or ()
        sizes = [self.row_shape.gather(i) if n is None else n for i, n in enumerate(static)]
        return self.flat.reshape([self.owners.dim(0), *sizes])

    def read(self, indices: Tensor) -> Tensor:
        if indices.shape != ():
            return super().read(indices)
        return self._rows().gather(self.owners.equals(indices.long()).apply("NonZero").flat())

    def stacked(self) -> Tensor:
        rows = self.joined()[0]
        return rows.reshape([self.size, rows.dim(0) / self.size.maximum(1), *rows.dims()[1:]])

    def write(self, index: Tensor, value: Tensor, grows: bool) -> "Ragged":
        b = index.builder
        kept = (~self.owners.equals(index)).apply("NonZero").flat()
        size = self.size.maximum(index + 1) if grows else self.size
        values = b.concat([self._rows().gather(kept).flat(), value.flat()])
        owners = b.concat([self.owners.gather(kept), index.expand([value.dim(0)])])
        return Ragged(
            size, values, owners, value.sizes().slice(1), tuple(map(value.known, range(1, value.rank)))
        )

    def resized(self, length: Tensor) -> "Ragged":
        kept = (self.owners < length).apply("NonZero").flat()
        values = self._rows().gather(kept).flat()
        return self.rebuild([length, values, self.owners.gather(kept), self.row_shape])

    def joined(self) -> list[Tensor]:
        b = self.size.builder
        _, order = b.ops("TopK", 2, self.owners, self.owners.sizes(), largest=0)
        lengths = self.owners.equals(b.range(self.size).unsqueeze(1)).long().reduce("Sum", 1)
        return [self._rows().gather(order), lengths]


def ragged_writes(graph: Graph) -> set[str]:
    """The nodes that a list passes through on its way to being concatenated."""
    nodes = {node.name: node for node in graph.walk()}
    entries: dict[str, list[str]] = {}
    for owner in nodes.values():
        passed = owner.inputs if "body" in owner.bodies else owner.inputs[1:]
        for body in owner.bodies.values():
            for i, arg in enumerate(body.args):
                fed_back = [owner.bodies["body"].results[i]] if "body" in owner.bodies else []
                entries[arg] = [passed[i], *fed_back]
    concats = ("TensorListConcat", "TensorArrayConcat")
    stack = [node.output for node in nodes.values() if node.op.startswith(concats)]
    seen = set(stack)
    while stack:
        tensor = stack.pop()
        node, before = nodes.get(node_of(tensor)), entries.get(tensor, [])
        if node is not None and node.bodies:
            bodies = [body for key, body in node.bodies.items() if key != "cond"]
            before = [body.results[port_of(tensor)] for body in bodies]
        elif node is not None and node.op.startswith("TensorArray"):
            before = node.inputs[-1:]
        elif node is not None and node.op.startswith(("TensorList", "Identity")):
            before = node.inputs[:1]
        stack += [name for name in before if name not in seen]
        seen.update(before)
    return set(map(node_of, seen))
