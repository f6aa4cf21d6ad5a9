"""Output shapes that ONNX's own inference leaves open, gets wrong, or does not check."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_graphsurgeon as gs

from tfgraft_passes.evaluate import slice_of
from tfgraft_passes.shapes.dims import Dims, ShapeError
from tfgraft_passes.tensors import Array, Dim, Shape, is_static, operand

_TO_THE_END = 2**31 - 1


@dataclass(frozen=True)
class Site:
    """A node, what is known of its inputs' values, and ONNX's shape for its first output."""

    node: gs.Node
    values: Sequence[Array | None]
    shape: Shape | None
    dims: Dims

    @property
    def source(self) -> Shape | None:
        shape: Shape | None = self.node.inputs[0].shape
        return shape

    def entries(self, index: int) -> list[Dim] | None:
        """The elements of a vector input, as far as they are known."""
        tensor = operand(self.node, index)
        if tensor is None:
            return None
        if (value := self.values[index]) is not None:
            return list(value.ravel().tolist())
        is_vector = is_static(tensor.shape) and len(tensor.shape) == 1 and tensor.shape[0] <= 64
        return [None] * tensor.shape[0] if is_vector else None

    def axes(self, index: int, default: int) -> list[int] | None:
        if operand(self.node, index) is None:
            return list(range(default))
        value = self.values[index]
        return None if value is None or value.dtype == object else list(value.tolist())


def broadcast(shapes: Sequence[Shape | None], dims: Dims) -> Shape | None:
    known = [shape for shape in shapes if shape is not None]
    if len(known) < len(shapes):
        return None
    rank = max(map(len, known))
    padded = [[*[1] * (rank - len(shape)), *shape] for shape in known]
    return [dims.broadcast(column) for column in zip(*padded, strict=True)]


def _reshape(site: Site) -> Shape | None:
    target, source = site.entries(1), site.source
    if target is None:
        return None
    if not site.node.attrs.get("allowzero", 0):
        copied = [*(source or ()), *[None] * len(target)]
        target = [copied[i] if dim == 0 else dim for i, dim in enumerate(target)]
    total = None if source is None else site.dims.product(source)
    open_axes = [i for i, dim in enumerate(target) if dim in (-1, None)]
    rest = site.dims.product(dim for i, dim in enumerate(target) if i not in open_axes)
    missing = site.dims.quotient(total, rest) if len(open_axes) == 1 else None
    is_known = isinstance(total, int) and isinstance(rest, int)
    if is_known and (total % (rest or 1) if open_axes else total != rest):  # type: ignore[operator]
        raise ShapeError(f"{total} elements do not fit the shape {target}")
    return [missing if i in open_axes else dim for i, dim in enumerate(target)]


def _slice(site: Site) -> Shape | None:
    starts, ends = site.entries(1), site.entries(2)
    if site.source is None:
        return None
    axes = None if starts is None else site.axes(3, len(starts))
    if starts is None or ends is None or axes is None:
        return [None] * len(site.source)
    steps = site.entries(4) or [None if operand(site.node, 4) else 1] * len(axes)
    shape = list(site.source)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        size = shape[axis]
        if isinstance(size, int) and isinstance(start, int) and isinstance(end, int):
            shape[axis] = len(slice_of(size, start, end, step)) if isinstance(step, int) else None
        else:
            to_end = end == size or (isinstance(end, int) and end >= _TO_THE_END)
            shape[axis] = size if start == 0 and step == 1 and to_end else None
    return shape


def _pad(site: Site) -> Shape | None:
    pads = site.entries(1)
    axes = site.axes(3, len(site.source or ()))
    if site.source is None or pads is None or axes is None:
        return site.shape
    shape = list(site.source)
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        size = shape[axis]
        if isinstance(size, int) and isinstance(before, int) and isinstance(after, int):
            shape[axis] = size + before + after
        elif before != 0 or after != 0:
            shape[axis] = None
    return shape


def _resize(site: Site) -> Shape | None:
    attrs = site.node.attrs
    if site.source is None or attrs.get("keep_aspect_ratio_policy", "stretch") != "stretch":
        return site.shape
    shape, axes = list(site.source), attrs.get("axes", range(len(site.source)))
    if sizes := site.entries(3):
        for axis, size in zip(axes, sizes, strict=True):
            shape[axis] = size
        return shape
    scales = site.values[2] if len(site.values) > 2 else None
    if scales is None or not scales.size:
        return site.shape
    for axis, scale in zip(axes, scales.tolist(), strict=True):
        size = shape[axis]
        if isinstance(size, int):
            # Runtimes multiply in float32 or float64; only a size on which both agree is sure.
            single = int(np.float32(size) * np.float32(scale))
            shape[axis] = single if single == int(size * scale) else None
        else:
            shape[axis] = site.dims.product([size, int(scale)]) if scale.is_integer() else None
    return shape


def _tile(site: Site) -> Shape | None:
    repeats = site.entries(1)
    if site.source is None or repeats is None:
        return site.shape
    return [site.dims.product(pair) for pair in zip(site.source, repeats, strict=True)]


def _range(site: Site) -> Shape | None:
    start, limit, step = (site.entries(index) or [None] for index in range(3))
    return limit if start == [0] and step == [1] and isinstance(limit[0], str) else site.shape


def _flatten(site: Site) -> Shape | None:
    if site.source is None:
        return site.shape
    axis = site.node.attrs.get("axis", 1)
    return [site.dims.product(site.source[:axis]), site.dims.product(site.source[axis:])]


def _matmul(site: Site) -> Shape | None:
    left, right = site.source, site.node.inputs[1].shape
    if left is None or right is None or min(len(left), len(right)) < 2:
        return site.shape
    return [*(broadcast([left[:-2], right[:-2]], site.dims) or ()), left[-2], right[-1]]


def _window(site: Site) -> Shape | None:
    node, source, shape = site.node, site.source, site.shape
    if source is None or shape is None:
        return shape
    if node.op == "Conv" and is_static(weights := node.inputs[1].shape):
        channels = weights[1] * node.attrs.get("group", 1)
        if isinstance(source[1], int) and source[1] != channels:
            raise ShapeError(f"its weights take {channels} channels, not {source[1]}")
    if any(isinstance(dim, int) and dim < 0 for dim in shape):
        raise ShapeError("its window is larger than its input")
    if not node.attrs.get("ceil_mode"):
        return shape
    # Opsets disagree on whether a last window that starts in the padding counts.
    strides = node.attrs.get("strides", [1] * len(shape))
    pads = node.attrs.get("pads", [0] * len(shape))
    sizes = [
        out if isinstance(out, int) and isinstance(n, int) and (out - 1) * s < n + p else None
        for out, n, s, p in zip(shape[2:], source[2:], strides, pads, strict=False)
    ]
    return [*shape[:2], *sizes]


REFINERS: dict[str, Callable[[Site], Shape | None]] = {
    "AveragePool": _window,
    "ConstantOfShape": lambda site: site.entries(0),
    "Conv": _window,
    "Expand": lambda site: broadcast([site.source, site.entries(1)], site.dims),
    "Flatten": _flatten,
    "MatMul": _matmul,
    "MaxPool": _window,
    "Pad": _pad,
    "Range": _range,
    "Reshape": _reshape,
    "Resize": _resize,
    "Slice": _slice,
    "Tile": _tile,
}
