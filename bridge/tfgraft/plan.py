"""What a conversion claims to have done. Verification starts from this, and trusts none of it."""

from dataclasses import dataclass, field

from tfgraft.request.notation import Dim
from tfgraft_passes.records import Edit


@dataclass(frozen=True)
class Input:
    tensor: str
    dtype: str
    shape: tuple[Dim, ...] | None


@dataclass
class Plan:
    """The interface, from its names to TensorFlow's tensors, and the edits in the order made."""

    inputs: dict[str, Input] = field(default_factory=dict)
    outputs: dict[str, str] = field(default_factory=dict)
    edits: list[Edit] = field(default_factory=list)

    def input_aliases(self) -> dict[str, str]:
        """Other names under which data may hold an input."""
        names = {f"{name}:0": name for name in self.inputs}
        names |= {
            x: name
            for name, port in self.inputs.items()
            for x in (port.tensor, port.tensor.removesuffix(":0"))
        }
        names |= {edit.claim["to"]: edit.node for edit in self.edits_of("rename")}
        return {other: name for other, name in names.items() if other not in self.inputs}

    def edits_of(self, *kinds: str) -> list[Edit]:
        return [edit for edit in self.edits if edit.kind in kinds]
