"""Moving blocks between space, depth and batch, and the dilated convolutions spelt that way."""

import math

from tfgraft.errors import CannotTranslateError
from tfgraft.graph.ir import Node, node_of
from tfgraft.translate.builder import Builder
from tfgraft.translate.cancelling import cancelled
from tfgraft.translate.driver import Driver
from tfgraft.translate.handlers.convolution import convolve
from tfgraft.translate.handlers.windows import Window, from_channels_first, to_channels_first
from tfgraft.translate.registry import handles
from tfgraft.translate.tensor import Tensor


@handles("DepthToSpace SpaceToDepth")
def depth_and_space(b: Builder, x: Tensor) -> Tensor:
    if b.attr("data_format") == "NCHW_VECT_C":
        raise CannotTranslateError("its layout is NCHW_VECT_C")
    y = to_channels_first(b, x, 4).apply(b.node.op, blocksize=b.attr("block_size"))
    return from_channels_first(b, b.principal(y))


def _block(owner: Builder | Node, given: tuple[Tensor, ...]) -> list[int]:
    return list(given[0].constant("block shape")) if len(given) == 2 else [owner.attr("block_size")] * 2


def _padded(x: Tensor, amounts: Tensor, count: int) -> Tensor:
    """Pad the `count` axes after the first by a [count, 2] matrix."""
    if amounts.value is not None and not amounts.value.any():
        return x
    rest = [0] * (x.rank - count - 1)
    pads = x.builder.vector([0, amounts.gather(0, 1), *rest, 0, amounts.gather(1, 1), *rest])
    return x.apply("Pad", pads).hint([None if 0 < i <= count else x.known(i) for i in range(x.rank)])


@handles("SpaceToBatch SpaceToBatchND")
def space_to_batch(b: Builder, x: Tensor, *arguments: Tensor) -> Tensor:
    block = _block(b, arguments)
    count = len(block)
    batch, *sizes = (x := _padded(x, arguments[-1].hint([count, 2]), count)).dims()
    grid, rest = [size / n for size, n in zip(sizes, block, strict=False)], sizes[count:]
    x = x.reshape([batch, *(n for pair in zip(grid, block, strict=True) for n in pair), *rest])
    end = 2 * count + 1
    x = x.transpose([*range(2, end, 2), 0, *range(1, end, 2), *range(end, x.rank)])
    return x.reshape([batch * math.prod(block), *grid, *rest])


@handles("BatchToSpace BatchToSpaceND")
def batch_to_space(b: Driver, x: Tensor, *arguments: Tensor) -> Tensor:
    block = _block(b, arguments)
    count = len(block)
    crops = arguments[-1].hint([count, 2]).long()
    if (dilated := _dilated_convolution(b, block, crops)) is not None:
        return dilated
    stacked, *sizes = x.dims()
    batch, rest = stacked / math.prod(block), sizes[count:]
    x = x.reshape([*block, batch, *sizes])
    woven = [axis for i in range(count) for axis in (count + 1 + i, i)]
    x = x.transpose([count, *woven, *range(2 * count + 1, x.rank)])
    full = b.vector(sizes[:count]) * block
    x = x.reshape([batch, full, *rest])
    if crops.value is not None and not crops.value.any():
        return x
    return x.apply("Slice", crops.gather(0, 1), full - crops.gather(1, 1), range(1, count + 1))


def _dilated_convolution(b: Driver, block: list[int], crops: Tensor) -> Tensor | None:
    """SpaceToBatch -> [ExpandDims] -> convolution -> [Squeeze] -> BatchToSpace, as one Conv."""

    def before(node: Node) -> Node:
        return b.nodes[node_of(node.inputs[0])]

    conv = before(b.node)
    is_lifted = conv.op == "Squeeze" and conv.attr("squeeze_dims") in ([1], [-3])
    conv = before(conv) if is_lifted else conv
    if conv.op not in ("Conv2D", "Conv3D", "DepthwiseConv2dNative") or conv.attr("padding") != "VALID":
        return None
    start = before(conv)
    if is_lifted:
        if start.op != "ExpandDims" or b.values[start.inputs[1]].value not in (1, -3):
            return None
        start = before(start)
    if not start.op.startswith("SpaceToBatch") or not conv.attr("data_format").endswith("C"):
        return None
    x, *arguments = (b.values[name] for name in start.inputs)
    kernel, count = b.values[conv.inputs[1]], len(block)
    if _block(start, tuple(arguments)) != block or max(conv.attr("strides") + conv.attr("dilations")) > 1:
        return None
    if kernel.rank != count + 2 + is_lifted or (is_lifted and kernel.known(0) != 1):
        return None
    kernel = kernel.squeeze(0) if is_lifted else kernel
    # With open sizes, the paddings and the crops hold one same term that rounds up to whole blocks.
    pads = cancelled(arguments[-1].hint([count, 2]).long() - crops)
    x, explicit = x.hint([None] * (count + 2)), [0] * 2 * count
    if pads.value is not None and pads.value.min() >= 0:
        explicit = pads.value.T.ravel().tolist()
    else:
        x = _padded(x, pads, count)
    if x.dtype.kind != "f":
        x, kernel = x.wide(), kernel.wide()
    window = Window([kernel.static(i) for i in range(count)], [1] * count, block, "EXPLICIT", explicit)
    return from_channels_first(b, convolve(b, x.move(-1, 1), kernel, window, conv.op))
