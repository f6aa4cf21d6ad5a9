"""Reads variables and constants, and evaluates any tensor of the graph as it is stored."""

from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from tfgraft.errors import RequestError, suggestion
from tfgraft.plan import Input, Plan
from tfgraft.request.job import Job, unpacked
from tfgraft.results import Port
from tfgraft.runtimes.arrays import Array, Values
from tfgraft.samples.stream import user_samples


def get_job(job: Job, names: Sequence[str]) -> dict[str, Array]:
    if not names:
        raise RequestError("Name at least one tensor, or a glob such as '*'.")
    with unpacked(job) as job:
        if job.is_onnx:
            from tfgraft.commands.get_onnx import get_from_onnx

            return get_from_onnx(job, names)
        from tfgraft.commands.get_tensorflow import get_from_tensorflow

        return get_from_tensorflow(job, names)


def expand(
    names: Sequence[str], known: Mapping[str, Any], stored: Iterable[str], computed: Iterable[str]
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
                f"Nothing in the model matches {name!r}.{suggestion(glob, known)} '*' lists what is stored."
            )
        found += hits
    return list(dict.fromkeys(found))


def over_samples(job: Job, inputs: Mapping[str, Input], wanted: Sequence[str], run: Any) -> Values:
    """`run` on the user's data. The results of several batches are joined along their first axis."""
    if not inputs:
        return dict(run({}))
    if job.data is None:
        raise RequestError(
            f"{wanted[0]} is computed from the input {', '.join(inputs)}. Give values with --data FILE.npz, "
            "or a scalar with --set NAME=VALUE."
        )
    ports = [Port(name, port.dtype, port.shape) for name, port in inputs.items()]
    parts: list[Values] = []
    for sample in user_samples(job.data, ports, Plan(dict(inputs)).input_aliases(), job.recipe, frozenset()):
        rows, values = len(sample.names), run(sample.feeds)
        parts.append(
            {
                k: x[:rows] if sample.padding and x.shape[:1] == (rows + sample.padding,) else x
                for k, x in values.items()
            }
        )
    if len(parts) == 1:
        return parts[0]
    try:
        return {name: np.concatenate([np.atleast_1d(part[name]) for part in parts]) for name in parts[0]}
    except ValueError:
        raise RequestError(
            "The results differ in shape from sample to sample. Give samples of one size."
        ) from None
