"""How a glob selects nodes."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from tfgraft_passes.claims import Curve

# These make gates and keep a recurrent state in range, so a wildcard does not take their bounds away.
_BOUNDED = ("sigmoid", "hard_sigmoid", "tanh", "softsign")


def matches(name: str, glob: str) -> bool:
    """Whether the glob fits the node's whole name, or one of the scopes that it lies in."""
    return any(fnmatchcase(name, form) for form in (glob, f"{glob}/*", f"*/{glob}/*"))


class ActivationRule(NamedTuple):
    """The activations that `glob` selects become `new`. With `kinds`, only those of these names."""

    text: str
    glob: str
    kinds: tuple[str, ...]
    new: Curve

    def takes(self, old: Curve) -> bool:
        if self.kinds:
            return old.name in self.kinds
        return "*" not in self.glob or old.name not in _BOUNDED or self.new.name in _BOUNDED


def activation_asked(rules: Sequence[ActivationRule], node: str, old: Curve) -> Curve | None:
    selecting = (x for x in rules[::-1] if matches(node, x.glob) and x.takes(old))
    return next((rule.new for rule in selecting), None)
