"""What `get` does alike for every format."""

from collections.abc import Callable, Collection, Iterable, Sequence
from fnmatch import fnmatchcase

import numpy as np

from tfgraft.errors import RequestError, suggestion
from tfgraft.plan import Plan
from tfgraft.request.job import Job
from tfgraft.runtimes.arrays import Values
from tfgraft.samples.stream import user_samples


def expand(
    names: Sequence[str], known: Collection[str], stored: Iterable[str], computed: Iterable[str]
) -> list[str]:
    """Replace each glob by the stored values that it matches or, if there are none, by the computed ones."""
    found, stored = [], list(stored)
    for name in names:
        glob = name.removesuffix(":0")
        if glob in known or not set(name) & set("*?["):
            found.append(name)
            continue
        hits = [other for other in stored if fnmatchcase(other, glob)]
        hits = hits or [other for other in computed if fnmatchcase(other, glob)]
        if not hits:
            raise RequestError(
                f"Nothing matches {name!r}.{suggestion(glob, known)} '*' lists what is stored."
            )
        found += hits
    return list(dict.fromkeys(found))


def over_samples(job: Job, plan: Plan, run: Callable[[Values], Values]) -> Values:
    """`run` on the user's data. The results of several batches are joined along their first axis."""
    if not plan.inputs:
        return dict(run({}))
    if job.data is None:
        raise RequestError(
            f"{next(iter(plan.outputs))} is computed from the input {', '.join(plan.inputs)}. "
            "Give values with --data FILE.npz, or a scalar with --set NAME=VALUE."
        )
    parts: list[Values] = []
    for sample in user_samples(job.data, plan.ports, plan.input_aliases(), job.recipe, frozenset()):
        parts.append({name: sample.unpadded(value) for name, value in run(sample.feeds).items()})
    if len(parts) == 1:
        return parts[0]
    try:
        return {name: np.concatenate([np.atleast_1d(part[name]) for part in parts]) for name in parts[0]}
    except ValueError:
        raise RequestError("The results differ in shape between samples. Give samples of one size.") from None
