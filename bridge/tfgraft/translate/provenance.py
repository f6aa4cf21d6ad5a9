"""What the ops that made a tensor say of its values. A plain translation is often right only for some."""

from collections.abc import Callable, Iterator, Sequence

from tfgraft.translate.tensor import Op, Tensor

_COUNTERS = ("ArgMax", "ArgMin", "NonZero", "Shape", "Size")
_MOVERS = ("Expand", "Gather", "Reshape", "Slice", "Squeeze", "Tile", "Unsqueeze")
_SELECTORS = ("NonMaxSuppression", "NonZero", "Unique")
_LARGEST_COUNT = 1 << 24


def _ancestry(x: Tensor, sources: Callable[[Op], Sequence[Tensor | None]]) -> Iterator[Tensor]:
    seen, pending = {x}, [x]
    while pending:
        yield (x := pending.pop())
        found = {y for y in sources(x.producer) if y} - seen if x.producer else set()
        seen |= found
        pending += found


def is_count(x: Tensor) -> bool:
    """Whether `x` is made only of sizes, flags and small constants, and so lies far from its type's limits."""

    def sources(op: Op) -> Sequence[Tensor | None]:
        if op.op in _COUNTERS or op.outputs[0].dtype.kind == "b":
            return ()
        return op.inputs[:1] if op.op in _MOVERS else op.inputs

    def is_small(y: Tensor) -> bool:
        if y.dtype.kind != "i" or y.dtype.itemsize < 4:
            return y.dtype.kind == "b"
        if y.value is not None:
            return bool(((y.value > -_LARGEST_COUNT) & (y.value < _LARGEST_COUNT)).all())
        return y.producer is not None and y.producer.op not in ("If", "Loop")

    return all(map(is_small, _ancestry(x, sources)))


def is_selected(x: Tensor) -> bool:
    """Whether the data may decide how many elements `x` has, so that an ordinary input can leave none."""
    return any(y.producer and y.producer.op in _SELECTORS for y in _ancestry(x, lambda op: op.inputs))
