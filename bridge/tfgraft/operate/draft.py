"""An ONNX graph on its way to delivery, with the record of what was done to it."""

from bisect import insort
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np
import onnx_graphsurgeon as gs

from tfgraft.errors import RequestError, suggestion
from tfgraft.files.onnx_file import Metadata
from tfgraft.graph.steps import Step
from tfgraft.plan import Plan
from tfgraft.request.notation import Dim
from tfgraft.results import Port
from tfgraft_passes.claims import Computed, ComputedOutput, Rate
from tfgraft_passes.records import Edit, Pass, PassError, Skip
from tfgraft_passes.runner import run_passes
from tfgraft_passes.shapes.infer import Inference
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
        elif isinstance(edit.claim, Computed):
            edit = replace(edit, claim=self._placed(edit.claim))
        self.plan.edits.append(edit)

    def _placed(self, claim: Computed) -> Computed:
        """Tell the judge where a user's claim applies: after the model, or within it."""
        Inference(self.graph).finish()
        made = {tensor.name: tensor for node in self.graph.nodes for tensor in node.outputs}
        if (tensor := made.get(claim.output)) is None:
            raise PassError(
                f"a pass states {claim.output!r}, which the graph does not compute outside its loops and "
                f"branches.{suggestion(claim.output, made)} The new tensor keeps the name of the one it replaces"
            )
        inputs = (claim.inputs,) if isinstance(claim.inputs, str) else tuple(claim.inputs)
        dtype = None if dtype_of(tensor) is None else str(dtype_of(tensor))
        if not tensor.outputs:
            return ComputedOutput(claim.output, inputs, claim.function, dtype)
        ports = {name: port.tensor for name, port in self.plan.inputs.items()} | self.plan.outputs
        output, *reads = (ports.get(name, name) for name in (claim.output, *inputs))
        claim = Computed(output, reads, claim.function, dtype)
        places = {ports.get(name, name): place for place, name in enumerate(made)}
        insort(self.plan.stated, claim, key=lambda x: places.get(x.output, 0))
        return claim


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
