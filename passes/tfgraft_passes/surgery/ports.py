"""Find a graph's inputs and outputs by name, and put new ones in front of them."""

from collections.abc import Sequence

import onnx_graphsurgeon as gs

from tfgraft_passes.origins import helper
from tfgraft_passes.records import PassError


def find_port(ports: Sequence[gs.Tensor], name: str, kind: str) -> gs.Tensor:
    for tensor in ports:
        if tensor.name == name:
            return tensor
    known = ", ".join(repr(tensor.name) for tensor in ports)
    raise PassError(f"the model has no {kind} {name!r}; choose from {known}")


def replace_port(ports: list[gs.Tensor], old: gs.Tensor, suffix: str) -> gs.Variable:
    """A new port that takes the place and name of `old`. The caller connects the two."""
    new = gs.Variable(old.name, old.dtype, old.shape)
    helper(old).name = f"{old.name}__{suffix}"
    ports[:] = [new if tensor is old else tensor for tensor in ports]
    return new
