"""Tensors whose values a claim states as a function of other tensors."""

import sys
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext

import numpy as np

from tfgraft.errors import RequestError, gist
from tfgraft.runtimes.arrays import Array, Values
from tfgraft_passes.claims import Computed


def _eagerly() -> AbstractContextManager[object]:
    if "tensorflow" not in sys.modules:
        return nullcontext()
    from tfgraft.judge.original.traced import eagerly

    return eagerly()  # type: ignore[no-any-return]


def stated_value(claim: Computed, *inputs: Array) -> Array:
    """NumPy widens freely, so a number of the right kind is given the tensor's own width."""
    try:
        with _eagerly():
            value = np.asarray(claim.function(*map(np.array, inputs)))
    except Exception as error:  # the user's own code
        raise RequestError(
            f"The function that states {claim.output} failed with {type(error).__name__}: {gist(error)} It gets "
            f"one NumPy array for each of {list(claim.inputs)}, and returns the tensor's value."
        ) from error
    return (
        value.astype(claim.dtype) if claim.dtype and value.dtype.kind == np.dtype(claim.dtype).kind else value
    )


def stated_values(claims: Iterable[Computed], fetch: Callable[[list[str], Values], list[Array]]) -> Values:
    """`fetch` gives some of the model's tensors, when others have the values found so far."""
    found: Values = {}
    for claim in claims:
        missing = [x for x in dict.fromkeys(claim.inputs) if x not in found]
        known = found | dict(zip(missing, fetch(missing, found) if missing else (), strict=True))
        found[claim.output] = stated_value(claim, *(known[x] for x in claim.inputs))
    return found


def exactly_as(dtype: str, name: str, value: Array) -> Array:
    """The value in the type that --cast asks for. Only a float may round, and only to a float."""
    with np.errstate(all="ignore"):
        cast = value.astype(dtype)
        if value.dtype.kind == cast.dtype.kind == "f":
            is_lost = np.isfinite(cast) != np.isfinite(value)
        else:
            is_lost = (cast.astype(value.dtype) != value) | ((cast < 0) != (value < 0))
    if is_lost.any():
        raise RequestError(
            f"--cast {name}={dtype} loses values: on a sample, {value[is_lost][0]:g} becomes {cast[is_lost][0]:g}. "
            "Choose a type that holds them, or give --data if real inputs never lead there."
        )
    return cast
