"""Reshaping, joining, splitting and padding."""

from typing import Any

import numpy as np

from tfgraft.translate.builder import Builder
from tfgraft.translate.folding import entries
from tfgraft.translate.registry import handle_each, handles
from tfgraft.translate.tensor import Dim, Tensor


@handles("Squeeze")
def squeeze(b: Builder, x: Tensor) -> Tensor:
    axes = b.attr("squeeze_dims")
    return x.squeeze(*axes) if axes else x.apply("Squeeze")


@handles("Transpose ConjugateTranspose")
def transpose(b: Builder, x: Tensor, perm: Tensor) -> Tensor:
    order = perm.constant("permutation")
    return x.transpose([axis % len(order) for axis in order])


@handles("Concat ConcatV2")
def concat(b: Builder, *inputs: Tensor) -> Tensor:
    axis, *parts = inputs if b.node.op == "Concat" else (inputs[-1], *inputs[:-1])
    along = axis.scalar().constant("axis")
    if all(x.shape == () for x in parts):  # early TensorFlow joined scalars
        return b.stack(parts)
    return b.concat([x for x in parts if x.known(along) != 0] or parts[:1], along)


@handles("ConcatOffset")
def concat_offset(b: Builder, axis: Tensor, *shapes: Tensor) -> list[Tensor]:
    along = np.zeros(shapes[0].static(0), shapes[0].dtype)
    along[axis.constant("axis")] = 1
    offsets = [shapes[0] * 0]
    for shape in shapes[:-1]:
        offsets.append(offsets[-1] + shape * along)
    return offsets


def _split(b: Builder, x: Tensor, sizes: Tensor, axis: int) -> list[Tensor]:
    count = b.attr("num_split")
    if count == 1:
        return [x]
    if sizes.value is not None and (x.value is not None or x.partial is not None):
        ends = np.cumsum(sizes.value).tolist()
        return [x.slice(start, end, axis) for start, end in zip([0, *ends], ends, strict=False)]
    return b.ops("Split", count, x, sizes, axis=axis)


@handles("Split")
def split(b: Builder, axis: Tensor, x: Tensor) -> list[Tensor]:
    along, count = axis.scalar().constant("axis"), b.attr("num_split")
    return _split(b, x, (x.dim(along) / count).expand([count]), along)


@handles("SplitV")
def split_v(b: Builder, x: Tensor, sizes: Tensor, axis: Tensor) -> list[Tensor]:
    along, sizes = axis.scalar().constant("axis"), sizes.long()
    if sizes.value is None or -1 in sizes.value:
        sizes = (sizes < 0).where(x.dim(along) - sizes.maximum(0).reduce("Sum"), sizes)
    return _split(b, x, sizes, along)


@handles("Pad PadV2")
def pad(b: Builder, x: Tensor, paddings: Tensor, fill: Tensor | None = None) -> Tensor:
    if x.shape == ():
        return x
    return x.apply("Pad", paddings.long().transpose([1, 0]).flat(), fill)


@handles("MirrorPad")
def mirror_pad(b: Builder, x: Tensor, paddings: Tensor) -> Tensor:
    pads = paddings.long().transpose([1, 0]).flat()
    if b.attr("mode") == "REFLECT":
        return x.apply("Pad", pads, mode="reflect")
    if pads.value is not None and pads.value.max() <= 1:
        return x.apply("Pad", pads, mode="edge")
    for axis, row in enumerate(paddings.long().hint([x.rank, 2]).unstack()):
        if row.value is None or row.value.any():
            before, after = row.unstack()
            size = x.dim(axis)
            place = b.range(size + before + after) - before
            x = x.gather(place.maximum(-1 - place).minimum(2 * size - 1 - place), axis)
    return x


@handles("Reverse ReverseV2")
def reverse(b: Builder, x: Tensor, axes: Tensor) -> Tensor:
    chosen = axes.flat().constant("axes")
    for axis in np.flatnonzero(chosen).tolist() if b.node.op == "Reverse" else chosen:
        x = x.flip(axis)
    return x


@handles("ReverseSequence")
def reverse_sequence(b: Builder, x: Tensor, lengths: Tensor) -> Tensor:
    leading = [b.attr("batch_dim") % x.rank, b.attr("seq_dim") % x.rank]
    perm = leading + [axis for axis in range(x.rank) if axis not in leading]
    # A length of 0 reverses nothing in TensorFlow, but onnxruntime zeroes that row.
    y = x.transpose(perm).apply("ReverseSequence", lengths.long().maximum(1), batch_axis=0, time_axis=1)
    return y.transpose(np.argsort(perm).tolist())


@handles("Roll")
def roll(b: Builder, x: Tensor, shifts: Tensor, axes: Tensor) -> Tensor:
    for i, axis in enumerate(axes.flat().constant("axes")):
        cut = (-shifts.flat().long().gather(i)) % x.dim(axis).maximum(1)
        x = b.concat([x.slice(cut, axis=axis), x.slice(0, cut, axis)], axis).hint(x.shape)
    return x


@handles("Slice")
def slice_(b: Builder, x: Tensor, begin: Tensor, size: Tensor) -> Tensor:
    if x.shape == ():
        return x
    begin, size = begin.long(), size.long()
    known = entries(size)
    ends: Tensor | list[Dim] = begin + size
    if known is None or any(n is None or n < 0 for n in known):
        ends = (size < 0).where(np.iinfo(np.int32).max, begin + size)
    return x.apply("Slice", begin, b.vector(ends))


@handles("DataFormatVecPermute")
def permute_vector(b: Builder, x: Tensor) -> Tensor:
    source, target = b.attr("src_format"), b.attr("dst_format")
    if x.static(0) < len(source):
        source, target = ([c for c in layout if c not in "NC"] for layout in (source, target))
    return x.gather([source.index(letter) for letter in target])


_ONE_LINERS: dict[str, Any] = {
    "Reshape": lambda b, x, shape: x.reshape(shape.flat()),
    "ExpandDims": lambda b, x, axis: x.apply("Unsqueeze", axis.flat().long()),
    "BroadcastTo": lambda b, x, shape: x.expand(shape),
    "Tile": lambda b, x, multiples: x if x.shape == () else x.apply("Tile", multiples.long()),
    "Pack": lambda b, *inputs: b.stack(inputs, b.attr("axis")),
    "Unpack": lambda b, x: [x.gather(i, b.attr("axis")) for i in range(b.attr("num"))],
}
handle_each(_ONE_LINERS)
