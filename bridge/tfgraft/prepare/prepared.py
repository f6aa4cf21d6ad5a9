"""A graph on its way to inference, with the record of what was done to it."""

from dataclasses import dataclass, field

from tfgraft.graph.ir import Graph
from tfgraft.plan import Plan
from tfgraft.request.notation import Dim
from tfgraft.runtimes.arrays import Array
from tfgraft_passes.records import Edit, Skip


@dataclass
class Prepared:
    """`inputs` and `outputs` name tensors of `graph`; `plan` names those of the source's graph."""

    graph: Graph
    plan: Plan
    inputs: dict[str, str] = field(default_factory=dict)
    outputs: dict[str, str] = field(default_factory=dict)
    tables: dict[str, tuple[Array, Array]] = field(default_factory=dict)
    skipped: list[Skip] = field(default_factory=list)
    # The variables that the outputs read, which are constants by now.
    variables: list[str] = field(default_factory=list)
    # The random ops whose seed is a variable, and so moves on with each call.
    reseeded: set[str] = field(default_factory=set)
    # Whether the author declared the interface, and what shows that noise on the data is for training.
    is_declared: bool = False
    training: str | None = None
    # Whether the loss compares the model's answer with some noise, as in diffusion.
    predicts_noise: bool = False
    # Whether the graph keeps its stored batch size, and is to be run once for each such batch.
    repeated: bool = False
    # Each input's shape before any was bound.
    stored_shapes: dict[str, tuple[Dim, ...] | None] = field(default_factory=dict)

    @property
    def results(self) -> list[str]:
        return list(self.outputs.values())

    @property
    def ports(self) -> list[str]:
        return [*self.inputs.values(), *self.outputs.values()]

    def record(self, *records: Edit | Skip) -> None:
        for item in records:
            if isinstance(item, Skip):
                self.skipped.append(item)
            else:
                self.plan.edits.append(item)
