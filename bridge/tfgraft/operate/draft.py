"""An ONNX graph on its way to delivery, with the record of what was done to it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np
import onnx_graphsurgeon as gs

from tfgraft.errors import RequestError
from tfgraft.files.onnx_file import Metadata
from tfgraft.graph.steps import Step
from tfgraft.plan import Plan
from tfgraft.request.notation import Dim
from tfgraft.results import Port
from tfgraft_passes.claims import Rate
from tfgraft_passes.records import Edit, Pass, PassError, Skip
from tfgraft_passes.runner import run_passes
from tfgraft_passes.tensors import dtype_of

_MOST_RATES = 32  # in a vector of open length, which holds one for each layer


@dataclass
class Draft:
    format: str
    graph: gs.Graph
    plan: Plan
    # Each input's shape before any was bound.
    stored_shapes: dict[str, tuple[Dim, ...] | None]
    skipped: list[Skip] = field(default_factory=list)
    metadata: Metadata = field(default_factory=dict)
    chosen: dict[str, str] = field(default_factory=dict)
    # The stored model, if a report is to draw it.
    steps: list[Step] = field(default_factory=list)

    def run(self, passes: Iterable[Pass]) -> None:
        with pass_errors():
            for record in run_passes(self.graph, passes):
                self.skipped.append(record) if isinstance(record, Skip) else self._add(record)

    def _add(self, edit: Edit) -> None:
        if isinstance(edit.claim, Rate):  # the pass knows only the input's name
            port = self.plan.inputs.pop(edit.claim.tensor)
            shape = [dim if isinstance(dim, int) else _MOST_RATES for dim in port.shape or ()]
            value = np.full(shape, edit.claim.value).tolist()
            edit = replace(edit, claim=Rate(port.tensor, value))
        self.plan.edits.append(edit)


@contextmanager
def pass_errors() -> Iterator[None]:
    try:
        yield
    except PassError as error:
        text = str(error)
        raise RequestError(text[0].upper() + text[1:] + ("" if text.endswith(".") else ".")) from error


def port_of(tensor: gs.Tensor) -> Port:
    dtype = dtype_of(tensor)
    name = "unknown" if dtype is None else "string" if dtype.kind == "O" else dtype.name
    dims = tensor.shape and [x if (x >= 0 if isinstance(x, int) else x) else None for x in tensor.shape]
    return Port(tensor.name, name, None if dims is None else tuple(dims))
