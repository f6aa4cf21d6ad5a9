"""Reading by index, and finding indices."""

import numpy as np

from tfgraft.translate.builder import Builder
from tfgraft.translate.registry import handles
from tfgraft.translate.tensor import Tensor


@handles("Gather GatherV2")
def gather(b: Builder, x: Tensor, indices: Tensor, axis: Tensor | None = None) -> Tensor:
    along, batch = axis.scalar().constant("axis") if axis else 0, b.attr("batch_dims", 0)
    if batch < 0:
        batch += indices.rank
    if batch == 0:
        return x.gather(indices, along)
    along %= x.rank
    y = x.move(along, batch).apply("GatherND", indices.long().unsqueeze(-1), batch_dims=batch)
    y.hint([None] * (x.rank + indices.rank - batch - 1))
    between = range(indices.rank, indices.rank + along - batch)
    return y.transpose([*range(batch), *between, *range(batch, indices.rank), *range(between.stop, y.rank)])


@handles("GatherNd")
def gather_nd(b: Builder, x: Tensor, indices: Tensor) -> Tensor:
    if indices.known(-1) == 0:
        return x.expand([indices.sizes().slice(0, -1), x.sizes()])
    indices = indices.long()
    if not ignores_bad_indices(b):
        return x.apply("GatherND", indices)
    is_inside, depth = within(indices, x.sizes()), indices.static(-1)
    blank = b.full([1, x.sizes().slice(1)], b"" if x.dtype.kind == "O" else 0, x.dtype)
    nowhere = b.vector([x.dim(0)] + [0] * (depth - 1))
    return b.concat([x, blank]).apply("GatherND", is_inside.unsqueeze(-1).where(indices, nowhere))


def ignores_bad_indices(b: Builder) -> bool:
    """Under any other policy, an index out of range is an error on a CPU."""
    return bool(b.attr("bad_indices_policy") == "IGNORE")


def within(indices: Tensor, sizes: Tensor) -> Tensor:
    """Whether each row of coordinates lies in a tensor of these sizes."""
    is_outside = (indices < 0) | (indices >= sizes.slice(0, indices.dim(-1)))
    return is_outside.long().reduce("Sum", -1).equals(0)


@handles("Where")
def true_places(b: Builder, x: Tensor) -> Tensor:
    mask = x if x.dtype.kind == "b" else ~x.equals(0)
    if x.shape == ():
        return b.full([mask.long(), 0], 0, np.int64)
    return mask.apply("NonZero").transpose([1, 0])


@handles("OneHot")
def one_hot(b: Builder, indices: Tensor, depth: Tensor, on: Tensor, off: Tensor) -> Tensor:
    """By comparison: ONNX's OneHot wraps negative indices round."""
    axis, classes = b.attr("axis"), b.range(depth.scalar())
    if axis != -1:
        classes = classes.unsqueeze(*range(1, indices.rank - axis + 1))
    return indices.long().unsqueeze(axis).equals(classes).where(on, off)


def search(ordered: Tensor, values: Tensor, right: bool, compared_at_once: int = 64) -> Tensor:
    """How many entries of a sorted vector lie below each value, or not above it if `right`.

    With a matrix `ordered`, each row serves one row of `values`.
    """
    b, size = values.builder, ordered.known(-1)

    def is_before(entry: Tensor, value: Tensor) -> Tensor:
        return ~(value < entry) if right else entry < value

    if size is not None and size <= compared_at_once:
        table = ordered.unsqueeze(1) if ordered.rank == 2 else ordered
        return is_before(table, values.unsqueeze(-1)).long().reduce("Sum", -1)

    def narrow(count: Tensor, step: Tensor) -> Tensor:
        probe = (count + step).minimum(ordered.dim(-1))
        entry = ordered.apply("GatherElements" if ordered.rank == 2 else "Gather", probe - 1, axis=-1)
        return is_before(entry, values).where(probe, count)

    count = b.full(values.sizes(), 0, np.int64).hint(values.shape)
    if size is not None:
        for power in reversed(range(size.bit_length())):
            count = narrow(count, b.constant(1 << power))
        return count
    powers = b.constant(1 << np.arange(31))
    steps = (ordered.dim(-1) >= powers).long().reduce("Sum")
    return b.repeat(steps, [count], lambda i, count: [narrow(count, powers.gather(steps - 1 - i))])[0]


@handles("LowerBound UpperBound")
def bound(b: Builder, ordered: Tensor, values: Tensor) -> Tensor:
    return search(ordered.hint([None, None]), values, b.node.op == "UpperBound")


@handles("Bucketize")
def bucketize(b: Builder, x: Tensor) -> Tensor:
    """TensorFlow, too, compares integers with the boundaries in single precision."""
    return search(b.constant(b.attr("boundaries"), x.wide().dtype), x.wide(), right=True)


@handles("UnravelIndex")
def unravel_index(b: Builder, indices: Tensor, dims: Tensor) -> Tensor:
    coordinates = []
    for size in reversed(dims.unstack()):
        coordinates.append(indices % size)
        indices = indices / size
    return b.stack(coordinates[::-1])


@handles("ListDiff")
def list_difference(b: Builder, x: Tensor, y: Tensor) -> list[Tensor]:
    places = x.unsqueeze(1).equals(y).long().reduce("Sum", 1).equals(0).apply("NonZero").flat()
    return [x.gather(places), places]


@handles("Unique UniqueWithCounts UniqueV2 UniqueWithCountsV2")
def unique(b: Builder, x: Tensor, axis: Tensor | None = None) -> list[Tensor]:
    along = axis.constant("axis") if axis else []
    if along and x.rank > 1:
        values, _, places, counts = b.ops("Unique", 4, x, axis=along[0], sorted=0)
        return [values, places, counts][: len(b.result_types)]
    keys = x = x.hint([None])
    if x.is_float:  # each NaN is a value of its own, and would upset onnxruntime's ordering
        is_nan = x.apply("IsNaN")
        numbers = b.ops("Unique", 3, is_nan.where(0, x), sorted=0)[2]
        keys = is_nan.where(-1 - b.range(x.dim(0)), numbers)
    _, firsts, places, counts = b.ops("Unique", 4, keys, sorted=0)
    return [x.gather(firsts), places, counts][: len(b.result_types)]


@handles("InvertPermutation")
def invert_permutation(b: Builder, order: Tensor) -> Tensor:
    places = b.range(order.hint([None]).dim(0))
    return places.apply("ScatterElements", order, places)


@handles("DynamicPartition")
def dynamic_partition(b: Builder, x: Tensor, partitions: Tensor) -> list[Tensor]:
    rows = x.reshape([partitions.flat().dim(0), x.sizes().slice(partitions.rank)])
    chosen = (partitions.flat().equals(i).apply("NonZero").flat() for i in range(b.attr("num_partitions")))
    return list(map(rows.gather, chosen))
