"""Change how a model is called: the names of its inputs and outputs, and where their channels are."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import onnx_graphsurgeon as gs

from tfgraft_passes.claims import Layout, NewName
from tfgraft_passes.origins import helper
from tfgraft_passes.records import Edit, PassError
from tfgraft_passes.shapes.infer import Inference
from tfgraft_passes.tensors import inverse, rank_of

_HAND_ON = ("Identity", "Cast", "Reshape", "Squeeze", "Unsqueeze", "Flatten", "Transpose")


def find_port(ports: Sequence[gs.Tensor], name: str, kind: str) -> gs.Tensor:
    for tensor in ports:
        if tensor.name == name:
            return tensor
    known = ", ".join(repr(tensor.name) for tensor in ports)
    raise PassError(f"the model has no {kind} {name!r}; choose from {known}")


def maker_of(tensor: gs.Tensor) -> gs.Node | None:
    """The node that computes a tensor, past those that only hand its values on."""
    node = next(iter(tensor.inputs), None)
    return maker_of(node.inputs[0]) if node and node.op in _HAND_ON else node


def replace_port(ports: list[gs.Tensor], old: gs.Tensor, suffix: str) -> gs.Variable:
    """A new port that takes the place and name of `old`. The caller connects the two."""
    new = gs.Variable(old.name, old.dtype, old.shape)
    helper(old).name = f"{old.name}__{suffix}"
    ports[:] = [new if tensor is old else tensor for tensor in ports]
    return new


@dataclass(frozen=True)
class ChannelsFirst:
    """[N, H, W, C] -> [N, C, H, W], by a Transpose that simplification then cancels."""

    names: Sequence[str]
    changes_interface: ClassVar[bool] = True

    def __call__(self, graph: gs.Graph) -> Iterator[Edit]:
        if self.names:
            Inference(graph).finish()
        for name in dict.fromkeys(self.names):
            old = find_port(graph.inputs + graph.outputs, name, "input or output")
            rank = rank_of(old)
            if rank is None or rank < 3:
                raise PassError(
                    f"{name!r} has the shape {old.shape}; channels can only be moved first "
                    "in a tensor with a batch, a spatial and a channel axis"
                )
            perm = [0, rank - 1, *range(1, rank - 1)]
            is_input = any(tensor is old for tensor in graph.inputs)
            new = replace_port(graph.inputs if is_input else graph.outputs, old, "nhwc")
            new.shape = [old.shape[axis] for axis in perm]
            source, result, order = (new, old, inverse(perm)) if is_input else (old, new, perm)
            graph.nodes.append(gs.Node("Transpose", f"{name}__layout", {"perm": order}, [source], [result]))
            yield Edit("nchw", name, "channels last", "channels first", claim=Layout(tuple(perm)))


@dataclass(frozen=True)
class Rename:
    """All names change at once, so two ports can swap theirs. An inner tensor gives way to a port."""

    mapping: Mapping[str, str]
    changes_interface: ClassVar[bool] = True

    def __call__(self, graph: gs.Graph) -> Iterator[Edit]:
        ports = list({id(tensor): tensor for tensor in graph.inputs + graph.outputs}.values())
        chosen = [find_port(ports, name, "input or output") for name in self.mapping]
        for name, count in Counter(self.mapping.get(t.name, t.name) for t in ports).items():
            if count > 1 or not name:
                raise PassError(f"each input and output needs a name of its own, which {name!r} is not")
        for tensor, (old, new) in zip(chosen, self.mapping.items(), strict=True):
            tensor.name = new
            yield Edit("rename", old, before=old, after=new, claim=NewName(new))
