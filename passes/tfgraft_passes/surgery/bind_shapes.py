"""Give the graph's inputs the shapes that the user asked for."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import onnx_graphsurgeon as gs

from tfgraft_passes.graphs import Names, scopes, tidy, walk
from tfgraft_passes.records import Edit, PassError
from tfgraft_passes.shapes.infer import Inference
from tfgraft_passes.surgery.ports import find_port
from tfgraft_passes.tensors import Dim, Shape


@dataclass(frozen=True)
class BindShapes:
    """Input [?, ?, ?, 3] -> [1, 224, 224, 3], checked against every node downstream.

    A dimension is a size, a name, or None to leave it dynamic.
    """

    shapes: Mapping[str, Sequence[int | str | None]]
    changes_interface: ClassVar[bool] = True

    def __call__(self, graph: gs.Graph) -> Iterator[Edit]:
        edits = []
        for name, wanted in self.shapes.items():
            tensor = find_port(graph.inputs, name, "input")
            before = tensor.shape
            if before is not None and len(before) != len(wanted):
                raise PassError(
                    f"input {name!r} has the shape {_text(before)}, of rank {len(before)}, "
                    f"so it cannot take {_text(wanted)}"
                )
            old = before or [None] * len(wanted)
            tensor.shape = [_bound(a, b) for a, b in zip(old, wanted, strict=True)]
            if any(_is_size(a) and a != b for a, b in zip(old, tensor.shape, strict=True)):
                _forget_sizes(graph)
            after = _text(tensor.shape)
            edits.append(Edit(kind="shape", node=name, before=_text(before), after=after))
        name_dynamic_dims(graph)
        if edits:
            tidy(graph)
            Inference(graph, strict=True).finish()
        yield from edits


def name_dynamic_dims(graph: gs.Graph) -> None:
    """Name each open input dimension. No two share a name, since they need not be equal."""
    shapes = [tensor.shape or () for tensor in graph.inputs]
    names = Names(dim for shape in shapes for dim in shape if isinstance(dim, str))
    for tensor in graph.inputs:
        stem = "".join(c if c.isascii() and c.isalnum() else "_" for c in tensor.name)
        prefix = f"{stem}_" if len(graph.inputs) > 1 else ""
        tensor.shape = tensor.shape and list(tensor.shape)
        for axis, dim in enumerate(tensor.shape or ()):
            if not (_is_size(dim) or _is_name(dim)):
                tensor.shape[axis] = names.claim(prefix + (f"dim{axis}" if axis else "batch"))


def _is_size(dim: Dim) -> bool:
    return dim is not None and not isinstance(dim, str) and dim >= 0


def _is_name(dim: Dim) -> bool:
    # Exporters write these for "unknown", without meaning that two such sizes are equal.
    return isinstance(dim, str) and dim not in ("", "?", "-1", "None")


def _bound(old: Dim, new: Dim) -> Dim:
    if _is_size(new) or _is_name(new):
        return new
    return old if _is_name(old) else None


def _forget_sizes(graph: gs.Graph) -> None:
    """The sizes declared inside the graph followed from an input size that is now gone."""
    tensors = [tensor for node in walk(graph) for tensor in node.outputs]
    tensors += [tensor for body in scopes(graph)[1:] for tensor in body.inputs]
    for tensor in tensors:
        tensor.shape = tensor.shape and [None] * len(tensor.shape)


def _text(shape: Shape | None) -> str:
    if shape is None:
        return "unknown"
    return "[" + ",".join(str(d) if _is_size(d) or _is_name(d) else "?" for d in shape) + "]"
