"""Finds the most reduced setting that is within the budget, in a bounded number of trials.

A layer gives up as little as it can: first its int8 arithmetic, and only then its small weights.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate

from tfgraft.precision.builder import Builder, Setting
from tfgraft.precision.guard import Verdict

MOST_IN_FLOAT = 0.5  # of the bytes of the weights; with more, the file is not what was asked for
_HALVINGS = 4  # they find a count of 100 layers to within a third
_CLOSE_ENOUGH = 0.1  # of the layers; so few change the speed by less than another trial is worth


def search(builder: Builder, trial: Callable[[Setting], Verdict]) -> Setting:
    """The setting to deliver, or if none fits, the most careful that was allowed. `trial` must be cached."""

    def fits(setting: Setting) -> bool:
        return not trial(setting).problems

    best = Setting()
    if not fits(best) and builder.has_ranges:
        best = min(best, Setting(clips=False), key=lambda x: (not fits(x), trial(x).distance))
    if fits(best):
        return best
    harm = builder.harm(of_arithmetic=True)
    ranked = sorted(harm, key=harm.__getitem__, reverse=True)
    ladder = [Setting(names, clips=best.clips) for names in _prefixes(ranked)] or [best]
    if found := _first_that_fits(ladder, fits):
        return found
    ladder = [replace(ladder[-1], float_weights=names) for names in _prefixes(_affordable(builder))] or ladder
    if not (found := _first_that_fits(ladder, fits)):
        return ladder[-1]
    # With the worst weights in float, the other layers may bear reduced arithmetic after all.
    rest = [name for name in ranked if name not in found.float_weights]
    ladder = [replace(found, float_arithmetic=names) for names in [(), *_prefixes(rest)][:-1]]
    return _first_that_fits([*ladder, found], fits) or found


def _affordable(builder: Builder) -> list[str]:
    """The layers that do most harm for their size, as many as may stay in float."""
    harm = builder.harm(of_arithmetic=False)
    ranked = sorted(builder.sizes, key=lambda x: harm[x] / builder.sizes[x], reverse=True)
    room, chosen = MOST_IN_FLOAT * builder.float_bytes, []
    for name in ranked:
        if builder.sizes[name] <= room:
            room -= builder.sizes[name]
            chosen.append(name)
    return chosen


def _prefixes(names: Sequence[str]) -> list[tuple[str, ...]]:
    return list(accumulate((name,) for name in names))


def _first_that_fits(ladder: Sequence[Setting], fits: Callable[[Setting], bool]) -> Setting | None:
    """An early one of settings that grow more careful. A few layers usually do most harm, so it looks low first."""
    failed, fitted = 0, len(ladder)
    for _ in range(_HALVINGS):
        if fitted - failed <= max(1, _CLOSE_ENOUGH * len(ladder)):
            break
        count = min(max(round(math.sqrt(max(failed, 1) * fitted)), failed + 1), fitted - 1)
        if fits(ladder[count - 1]):
            fitted = count
        elif fitted == len(ladder) and not fits(ladder[-1]):
            return None
        else:
            failed = count
    return ladder[fitted - 1] if fits(ladder[fitted - 1]) else None
