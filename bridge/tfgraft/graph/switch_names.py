"""What the name of a scalar says about training."""

import re

_TRAINING = re.compile(r"(is|do|on)?(train|learning|dropout|augment)[a-z]*")
_INFERENCE = re.compile(r"(is|do|on)?(test|eval|infer|predict|validat)[a-z]*")
_NEGATIONS = {"no", "not", "non", "disable", "without"}
_FILLER = re.compile(
    "is|in|do|use|on|for|b|mode|phase|flag|switch|keras|bn|batch|norm|ph|pl|placeholder|with|default|input|"
    "bool|cond|tensor|var|variable|const|time"
)


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name.rpartition("/")[2])]


def value_at_inference(name: str, is_bool: bool) -> bool | None:
    """False for `is_training`, True for `is_test`. A number must be named nothing else: `train_step` is no switch."""
    words = [word for word in _words(name) if not _FILLER.fullmatch(word)]
    is_negated = not _NEGATIONS.isdisjoint(words)
    sides = {
        bool(_INFERENCE.fullmatch(x)) for x in words if _TRAINING.fullmatch(x) or _INFERENCE.fullmatch(x)
    }
    is_plain = len(words) == 1 + is_negated and not any("dropout" in word for word in words)
    return sides.pop() != is_negated if len(sides) == 1 and (is_bool or is_plain) else None


def is_anonymous(name: str) -> bool:
    """Whether the name, such as `Placeholder_2` or `phase`, gives the scalar no other purpose."""
    return all(map(_FILLER.fullmatch, _words(name)))
