"""Convolutions, plain, grouped, depthwise and transposed."""

from tfgraft.translate.builder import Builder
from tfgraft.translate.cancelling import cancelled
from tfgraft.translate.handlers import windows
from tfgraft.translate.handlers.layout import mirror_pad
from tfgraft.translate.handlers.resize import resize_channels_first
from tfgraft.translate.handlers.windows import Window, from_channels_first, spatial, to_channels_first
from tfgraft.translate.registry import handles
from tfgraft.translate.tensor import Tensor
from tfgraft_passes.surgery.swap_resize import resize_attributes


def _onnx_weights(b: Builder, kernel: Tensor, op: str) -> tuple[Tensor, list[int]]:
    """The kernel as [outputs, inputs of a group, *window], and the window's size."""
    window = [kernel.static(axis) for axis in range(kernel.rank - 2)]
    if op.startswith("Depthwise"):
        kernel = kernel.reshape([*window, 1, kernel.static(-2) * kernel.static(-1)])
    return kernel.transpose([len(window) + 1, len(window), *range(len(window))]), window


def convolve(b: Builder, x: Tensor, kernel: Tensor, window: Window, op: str) -> Tensor:
    """The convolution of a channels-first tensor."""
    weights, _ = _onnx_weights(b, kernel, op)
    channels, per_group = x.known(1), weights.known(1)
    if op.startswith("Depthwise"):
        channels = kernel.static(-2)
    if channels and per_group:
        return b.principal(window.slide("Conv", x, weights, group=channels // per_group))
    # The number of groups is open, and ONNX's is not: run every filter on every group, and keep its own.
    (batch, depth, *sizes), outputs = x.dims(), weights.dim(0)
    groups = depth / weights.dim(1)
    x = x.reshape([batch * groups, weights.dim(1), *sizes])
    y = b.principal(window.slide("Conv", x, weights))
    filters = b.range(outputs)
    y = y.reshape([batch, groups * outputs, *y.dims()[2:]])
    return y.gather(filters / (outputs / groups) * outputs + filters, 1)


@handles("Conv Conv2D Conv3D DepthwiseConv2dNative")
def convolution(b: Builder, x: Tensor, kernel: Tensor) -> Tensor:
    rank = len(b.attr("strides"))
    b.ignore("groups", "batch_dims")  # the shapes say the same
    window = Window.of(b, [kernel.static(axis) for axis in range(rank - 2)], b.attr("strides"))
    batch = x.dims()[: 1 - rank] if x.shape is not None and x.rank > rank else None
    if batch is not None:
        x = x.reshape([-1, *x.dims()[1 - rank :]])
    y = from_channels_first(b, convolve(b, to_channels_first(b, x, rank), kernel, window, b.node.op))
    return y if batch is None else y.reshape([*batch, *y.dims()[1:]])


def spread_back(window: Window, x: Tensor, weights: Tensor, wanted: list[Tensor], groups: int) -> Tensor:
    """The transpose of a convolution whose channels-first input had the spatial sizes `wanted`."""
    b, count = x.builder, len(wanted)
    attrs = {"kernel_shape": window.kernel, "strides": window.strides, "dilations": window.dilations}
    sizes = x.sizes().slice(2)
    if (extra := cancelled(b.vector(wanted) - sizes * window.strides)).value is not None:
        sizes = b.constant([1024] * count)  # the pads are then the same at every size
        wanted = (sizes * window.strides + extra).unstack()
    pads = window.pads(b, wanted)
    before = pads.slice(0, count)
    # What to trim from the end of the full result; negative where the forward stride skipped rows.
    full = (sizes - 1) * window.strides + window.extents
    after = pads.slice(count) if max(window.strides) == 1 else full - before - b.vector(wanted)
    if before.value is not None and after.value is not None:
        attrs["pads"] = before.value.tolist() + after.value.clip(min=0).tolist()
        attrs["output_padding"] = (-after.value).clip(min=0).tolist()
        return b.principal(x.apply("ConvTranspose", weights, group=groups, **attrs))
    attrs["output_padding"] = [stride - 1 for stride in window.strides]
    y = b.principal(x.apply("ConvTranspose", weights, group=groups, **attrs))
    kept = [y.known(0), y.known(1)] + [None] * count
    return y.apply("Slice", before, before + b.vector(wanted), range(2, count + 2)).hint(kept)


@handles("Conv2DBackpropInput Conv3DBackpropInputV2 DepthwiseConv2dNativeBackpropInput")
def transposed_convolution(b: Builder, sizes: Tensor, kernel: Tensor, x: Tensor) -> Tensor:
    rank = len(b.attr("strides"))
    weights, kernel_shape = _onnx_weights(b, kernel.hint([None] * rank), b.node.op)
    wanted, groups = sizes.long().unstack(), 1
    if len(wanted) == rank:
        channels = wanted[1 if windows.is_channels_first(b) else -1].value
        groups = 1 if channels is None else int(channels) // weights.static(1)
        wanted = spatial(b, wanted)
    if b.node.op.startswith("Depthwise"):
        groups = kernel.static(-2)
    window = Window.of(b, kernel_shape, b.attr("strides"))
    return from_channels_first(b, spread_back(window, to_channels_first(b, x, rank), weights, wanted, groups))


@handles("FusedPadConv2D")
def fused_pad_convolution(b: Builder, x: Tensor, paddings: Tensor, kernel: Tensor) -> Tensor:
    return convolution(b, mirror_pad(b, x, paddings), kernel)


@handles("FusedResizeAndPadConv2D")
def fused_resize_convolution(b: Builder, x: Tensor, size: Tensor, paddings: Tensor, kernel: Tensor) -> Tensor:
    grid = "align_corners" if b.attr("resize_align_corners") else "asymmetric"
    resized = resize_channels_first(x.hint([None] * 4).move(-1, 1), size, resize_attributes("linear", grid))
    return fused_pad_convolution(b, resized.move(1, -1), paddings, kernel)
