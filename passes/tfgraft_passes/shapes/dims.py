"""Arithmetic on dimensions. An int is static, a str names a size, and None is unknown."""

from collections import Counter
from collections.abc import Hashable, Iterable

from tfgraft_passes.tensors import Dim

_MADE_UP = "\0"  # starts every name invented here, so that none meets a user's
_MOST_PARTS = 8  # keeps the work for one dimension constant


class ShapeError(Exception):
    """A node cannot take the shapes of its inputs."""


def is_made_up(dim: Dim) -> bool:
    return isinstance(dim, str) and dim.startswith(_MADE_UP)


class Dims:
    """Names derived sizes so that equal names mean equal sizes."""

    def __init__(self) -> None:
        self._names: dict[Hashable, str] = {}
        self._products: dict[str, tuple[int, tuple[str, ...]]] = {}
        self._broadcasts: dict[str, frozenset[str]] = {}

    def named(self, key: Hashable) -> str:
        return self._names.setdefault(key, f"{_MADE_UP}{len(self._names)}")

    def product(self, dims: Iterable[Dim]) -> Dim:
        factor, symbols = 1, list[str]()
        for dim in dims:
            if dim is None:
                return None
            number, names = self._factors(dim)
            factor *= number
            symbols += names
        return self._from_factors(factor, symbols)

    def quotient(self, whole: Dim, part: Dim) -> Dim:
        """whole / part where that is sure to leave no remainder."""
        if whole is None or part is None or part == 0:
            return None
        (top, above), (bottom, below) = self._factors(whole), self._factors(part)
        if top % bottom or Counter(below) - Counter(above):
            return None
        return self._from_factors(top // bottom, (Counter(above) - Counter(below)).elements())

    def broadcast(self, dims: Iterable[Dim]) -> Dim:
        sizes = [dim for dim in dict.fromkeys(dims) if dim != 1]
        static = [dim for dim in sizes if isinstance(dim, int)]
        if len(static) > 1:
            raise ShapeError(f"sizes {static[0]} and {static[1]} do not broadcast")
        if static or len(sizes) < 2:
            return (static or sizes or [1])[0]
        if None in sizes:
            return None
        parts = frozenset(p for dim in map(str, sizes) for p in self._broadcasts.get(dim, [dim]))
        if len(parts) > _MOST_PARTS:
            return None
        name = self.named(parts)
        self._broadcasts[name] = parts
        return name

    def _factors(self, dim: int | str) -> tuple[int, tuple[str, ...]]:
        return self._products.get(dim, (1, (dim,))) if isinstance(dim, str) else (dim, ())

    def _from_factors(self, factor: int, names: Iterable[str]) -> Dim:
        symbols = tuple(sorted(names))
        if not symbols or factor == 0:
            return factor
        if factor < 0 or len(symbols) > _MOST_PARTS:
            return None  # a name always stands for a size, which is never negative
        if factor == 1 and len(symbols) == 1:
            return symbols[0]
        name = self.named((factor, symbols))
        self._products[name] = (factor, symbols)
        return name
