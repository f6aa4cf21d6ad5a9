"""The steps of a model in any format, and which of their tensors are worth a line in a list."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from tfgraft.graph import kinds
from tfgraft.results import Tensor

# A tensor that only these read, within its own scope, is a layer's half-done work.
_GOING_ON = (kinds.ELEMENTWISE - {"Relu", "Relu6"}) | kinds.RESHAPERS | kinds.named("BiasAdd BatchToSpaceND")
_DEEPEST_SCOPE = 16


@dataclass
class Step:
    """One node that the model's data reaches. Its weights are no steps."""

    name: str
    op: str
    # The steps that it reads.
    reads: list[str]
    # Its outputs at which a cut works, by the names that `--input` and `--output` take.
    tensors: list[Tensor] = field(default_factory=list)
    # Whether the outputs need it, and whether it holds the inputs' values, not merely their sizes or noise.
    is_kept: bool = True
    is_data: bool = True
    # "input", "output", or both.
    roles: list[str] = field(default_factory=list)
    # Whether it is an output that the file does not declare, and so must be named once an input is moved.
    is_undeclared_output: bool = False
    # What else an edit may call it: its ports, and the nodes that it stands for.
    other_names: list[str] = field(default_factory=list)

    @cached_property
    def path(self) -> list[str]:
        """Its scopes, then its own name. An input or output goes by the name of its port."""
        name = self.tensors[0].name if self.roles and len(self.tensors) == 1 else self.name
        return name.split("/", _DEEPEST_SCOPE)

    @property
    def scope(self) -> str:
        return self.name.rpartition("/")[0]


def layer_outputs(steps: Sequence[Step]) -> list[Tensor]:
    readers = defaultdict(list)
    for step in steps:
        for name in step.reads if step.is_kept and step.is_data else ():
            readers[name].append(step)

    def is_half_done(step: Step) -> bool:
        within = f"{step.scope}/"
        return all(x.op in _GOING_ON and x.name.startswith(within) for x in readers[step.name])

    listed = (x for x in steps if x.is_kept and (x.roles or (x.is_data and not is_half_done(x))))
    return [tensor for step in listed for tensor in step.tensors]
