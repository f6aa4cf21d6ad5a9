"""What a pass says about its work."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import onnx_graphsurgeon as gs


@dataclass(frozen=True)
class Edit:
    """One change, by TensorFlow name. `claim` holds the plain JSON values that verification checks."""

    kind: str
    node: str
    before: str
    after: str
    removed: tuple[str, ...] = ()
    claim: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Skip:
    """A site that a pass looked at and left alone."""

    node: str
    reason: str


class PassError(Exception):
    """A pass cannot do what was asked, or broke the graph."""


Pass = Callable[["gs.Graph"], Iterable[Edit | Skip]]
