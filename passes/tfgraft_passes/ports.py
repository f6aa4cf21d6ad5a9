"""Find a graph's inputs and outputs by name."""

from collections.abc import Sequence

import onnx_graphsurgeon as gs

from tfgraft_passes.records import PassError


def find_port(ports: Sequence[gs.Tensor], name: str, kind: str) -> gs.Tensor:
    for tensor in ports:
        if tensor.name == name:
            return tensor
    known = ", ".join(repr(tensor.name) for tensor in ports)
    raise PassError(f"the model has no {kind} {name!r}; choose from {known}")
