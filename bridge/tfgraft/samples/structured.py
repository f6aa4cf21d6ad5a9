"""Makes the parts of sparse and ragged inputs agree, and puts indices in the order that an op needs."""

from collections.abc import Mapping, Sequence

import numpy as np

from tfgraft.results import Port
from tfgraft.runtimes.arrays import Array, Values
from tfgraft.samples.sample import Hint

_WIDTH = 4  # of each axis of a sparse tensor but the first


def sparse_parts(ports: Sequence[Port]) -> list[tuple[str, str]]:
    """The indices and the dense shape of each sparse input. Parts of one input have the most alike names."""
    integers = [port for port in ports if port.dtype == "int64" and port.shape]
    found = []
    for indices in integers if len(ports) > 2 else ():
        shape = indices.shape or ()
        if len(shape) == 2 and not isinstance(shape[0], int):
            is_open = not isinstance(shape[1], int) and "indices" in indices.name
            sizes = [x for x in integers if x.shape == shape[1:] and (not is_open or "shape" in x.name)]
            if sizes and (is_open or isinstance(shape[1], int)):
                found.append((indices.name, _nearest(indices.name, [x.name for x in sizes])))
    return found


def _nearest(name: str, others: Sequence[str]) -> str:
    def shared(other: str) -> int:
        return next((i for i, (a, b) in enumerate(zip(name, other, strict=False)) if a != b), len(name))

    return max(others, key=shared)


def make_consistent(
    feeds: Values, hints: Mapping[str, Hint], sparse: Sequence[tuple[str, str]], random: np.random.Generator
) -> Values:
    made: dict[str, Array] = {}
    for indices, dense_shape in sparse:
        count = len(feeds[indices])
        rank = feeds[indices].shape[1] if feeds[indices].shape[1:] == feeds[dense_shape].shape else 2
        rank = rank if 0 < rank <= _WIDTH else 2
        limit = hints.get(indices, Hint()).limit
        shape = [count, *[limit or _WIDTH] * (rank - 1)]
        places = np.sort(random.choice(int(np.prod(shape)), count, replace=False))
        made |= {indices: np.stack(np.unravel_index(places, shape), axis=1), dense_shape: np.array(shape)}
    for name, value in feeds.items():
        order = hints.get(name, Hint()).order if value.ndim == 1 and value.dtype.kind == "i" else None
        if order == "permutation":
            made[name] = random.permutation(len(value))
        elif order == "sorted":
            made[name] = np.sort(random.integers(0, max(len(value) // 2, 1), len(value)))
        elif order == "splits":
            others = [x for x in feeds if feeds[x].ndim and hints.get(x, Hint()).order != "splits"]
            total = len(feeds[_nearest(name, others)]) if others else len(value)
            # No row is empty, since a maximum or a mean of nothing is no answer.
            cuts = random.choice(np.arange(1, total), min(max(len(value) - 2, 0), total - 1), replace=False)
            made[name] = np.array([0, *np.sort(cuts), total])
    return feeds | {name: value.astype(feeds[name].dtype) for name, value in made.items()}
