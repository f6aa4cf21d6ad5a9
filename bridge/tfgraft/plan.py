"""What a conversion claims to have done. Verification starts from this, and trusts none of it."""

from dataclasses import dataclass, field

from tfgraft.specs import Dim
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

    def edits_of(self, *kinds: str) -> list[Edit]:
        return [edit for edit in self.edits if edit.kind in kinds]
