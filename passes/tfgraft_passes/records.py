"""What a pass says about its work."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tfgraft_passes.claims import Claim

if TYPE_CHECKING:
    import onnx_graphsurgeon as gs


# Says which pass and which rule fired where.
LOG = logging.getLogger("tfgraft")


@dataclass(frozen=True)
class Edit:
    """One change, by TensorFlow name. An edit with no `claim` must leave the numbers as they were."""

    kind: str
    node: str
    before: str
    after: str
    removed: tuple[str, ...] = ()
    claim: Claim | None = None


@dataclass(frozen=True)
class Skip:
    """A site that a pass looked at and left alone."""

    node: str
    reason: str


class PassError(Exception):
    """A pass cannot do what was asked, or broke the graph."""


Pass = Callable[["gs.Graph"], Iterable[Edit | Skip]]
