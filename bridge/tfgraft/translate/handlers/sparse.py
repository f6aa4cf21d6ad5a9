"""Sparse tensors, and the set operations and CTC decoding that make them."""

from tfgraft.errors import CannotTranslateError
from tfgraft.translate.builder import Builder
from tfgraft.translate.handlers.gather import invert_permutation
from tfgraft.translate.handlers.reduction import top
from tfgraft.translate.handlers.scatter import scatter_nd, segments
from tfgraft.translate.registry import handles
from tfgraft.translate.tensor import Tensor


@handles("SparseToDense")
def sparse_to_dense(b: Builder, indices: Tensor, shape: Tensor, values: Tensor, default: Tensor) -> Tensor:
    indices = indices.reshape([-1, shape.static(0)])
    return scatter_nd(default.expand(shape), indices, values.expand([indices.dim(0)]), "none")


@handles("SparseTensorDenseAdd")
def sparse_dense_add(b: Builder, indices: Tensor, values: Tensor, shape: Tensor, dense: Tensor) -> Tensor:
    return scatter_nd(dense, indices.hint([None, dense.rank]), values, "add")


@handles("SparseTensorDenseMatMul")
def sparse_dense_matmul(b: Builder, indices: Tensor, values: Tensor, shape: Tensor, dense: Tensor) -> Tensor:
    row = int(b.attr("adjoint_a"))
    dense = dense.transpose([1, 0]) if b.attr("adjoint_b") else dense
    indices = indices.hint([None, 2])
    terms = dense.gather(indices.gather(1 - row, 1)) * values.unsqueeze(1)
    return segments(terms, indices.gather(row, 1), shape.gather(row), "add")


@handles("SparseDenseCwiseAdd SparseDenseCwiseMul SparseDenseCwiseDiv")
def sparse_elementwise(b: Builder, indices: Tensor, values: Tensor, shape: Tensor, dense: Tensor) -> Tensor:
    return values.apply(b.node.op[-3:], dense.expand(shape).apply("GatherND", indices))


@handles("SparseReduceSum")
def sparse_sum(b: Builder, indices: Tensor, values: Tensor, shape: Tensor, axes: Tensor) -> Tensor:
    dense = scatter_nd(b.full(shape, 0, values.dtype), indices.hint([None, shape.static(0)]), values, "add")
    chosen = axes.flat().constant("axes")
    return dense.reduce("Sum", *chosen, keep=b.attr("keep_dims")) if chosen else dense


def _places(indices: Tensor, shape: Tensor) -> Tensor:
    """Where each entry lies in the flattened tensor."""
    places = indices.gather(0, 1)
    for axis in range(1, shape.static(0)):
        places = places * shape.gather(axis) + indices.gather(axis, 1)
    return places


def coordinates_of(places: Tensor, sizes: list[Tensor]) -> list[Tensor]:
    inner: list[Tensor] = []
    for size in reversed(sizes[1:]):
        inner.insert(0, places % size.maximum(1))
        places = places / size.maximum(1)
    return [places, *inner]


@handles("SparseReorder")
def sparse_reorder(b: Builder, indices: Tensor, values: Tensor, shape: Tensor) -> list[Tensor]:
    _, order = top(_places(indices, shape), indices.dim(0), largest=False)
    return [indices.gather(order), values.gather(order)]


@handles("SparseReshape")
def sparse_reshape(b: Builder, indices: Tensor, shape: Tensor, wanted: Tensor) -> list[Tensor]:
    rest = shape.reduce("Prod") / abs(wanted).reduce("Prod").maximum(1)
    wanted = (wanted < 0).where(rest, wanted)
    return [b.stack(coordinates_of(_places(indices, shape), wanted.unstack()), 1), wanted]


@handles("SparseFillEmptyRows")
def fill_empty_rows(
    b: Builder, indices: Tensor, values: Tensor, shape: Tensor, default: Tensor
) -> list[Tensor]:
    """Entries come out by row, and within a row in the order given."""
    indices, count = indices.hint([None, None]), indices.dim(0)
    rows = indices.gather(0, 1)
    is_empty = b.full([shape.gather(0)], True, bool).apply("ScatterElements", rows, rows < 0)
    added = is_empty.apply("NonZero").flat()
    indices = b.concat([indices, added.unsqueeze(1).pad(1, 0, indices.dim(1) - 1)])
    values = b.concat([values, default.expand(added.sizes())])
    _, order = top(indices.gather(0, 1), indices.dim(0), largest=False)
    moved_to = invert_permutation(b, order).slice(0, count)
    return [indices.gather(order), values.gather(order), is_empty, moved_to]


def compact(dense: Tensor, present: Tensor) -> list[Tensor]:
    """The present entries of each row, moved to its front, as a sparse matrix."""
    b = dense.builder
    places = present.apply("NonZero").transpose([1, 0])
    columns = present.long().cumsum(1, exclusive=True).apply("GatherND", places)
    width = b.vector([present.long().reduce("Sum", 1), 0]).reduce("Max")
    indices = b.stack([places.gather(0, 1), columns], 1)
    return [indices, dense.apply("GatherND", places), b.vector([dense.dim(0), width])]


@handles("DenseToDenseSetOperation")
def set_operation(b: Builder, first: Tensor, second: Tensor) -> list[Tensor]:
    """Each set is a row along the last axis, and comes out sorted."""
    if first.dtype.kind == "O":
        raise CannotTranslateError("ONNX cannot sort text")
    groups = first.dims()[:-1]
    x, y = (z.reshape([b.vector(groups).reduce("Prod"), z.dim(-1)]) for z in (first, second))
    members, _ = top(b.concat([x, y], 1), x.dim(1) + y.dim(1), largest=False)
    in_x, in_y = (members.unsqueeze(2).equals(z.unsqueeze(1)).long().reduce("Sum", 2) > 0 for z in (x, y))
    kept = {"union": in_x | in_y, "intersection": in_x & in_y, "a-b": ~in_y, "b-a": ~in_x}
    places = b.range(members.dim(1))
    is_new = places.equals(0) | ~members.equals(members.gather((places - 1).maximum(0), 1))
    indices, values, shape = compact(members, kept[b.attr("set_operation")] & is_new)
    rows, columns = indices.hint([None, 2]).unstack(1)
    return [
        b.stack([*coordinates_of(rows, groups), columns], 1),
        values,
        b.vector([*groups, shape.gather(1)]),
    ]


@handles("CTCGreedyDecoder")
def ctc_greedy(b: Builder, logits: Tensor, lengths: Tensor) -> list[Tensor]:
    logits = logits.transpose([1, 0, 2])
    labels = logits.apply("ArgMax", axis=2, keepdims=0)
    is_inside = b.range(logits.dim(1)) < lengths.long().unsqueeze(1)
    present = is_inside & ~labels.equals(b.constant(b.attr("blank_index")) % logits.dim(2))
    if b.attr("merge_repeated"):
        present = present & ~labels.equals(labels.pad(1, 1, 0, -1).slice(0, -1, 1))
    cost = -is_inside.where(logits.reduce("Max", 2), 0).reduce("Sum", 1, keep=True)
    return [*compact(labels, present), cost]
