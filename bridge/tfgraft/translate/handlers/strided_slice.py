"""Python-style indexing."""

from tfgraft.translate.builder import Builder
from tfgraft.translate.registry import handles
from tfgraft.translate.tensor import END, Dim, Tensor


@handles("StridedSlice")
def strided_slice(b: Builder, x: Tensor, begin: Tensor, end: Tensor, strides: Tensor) -> Tensor:
    masks = {name: b.attr(f"{name}_mask") for name in ("begin", "end", "ellipsis", "new_axis", "shrink_axis")}

    def flagged(mask: str, i: int) -> bool:
        return bool(masks[mask] >> i & 1)

    count = next((n for v in (strides, end) if (n := v.known(0)) is not None), None)
    count = begin.static(0) if count is None else count
    ellipsis = next((i for i in range(count) if flagged("ellipsis", i)), count)
    specs = [i for i in range(count) if i != ellipsis]
    new = [i for i in specs if flagged("new_axis", i)]
    shrunk = [i for i in specs if flagged("shrink_axis", i) and i not in new]

    def position(i: int, absent: list[int]) -> int:
        """Axes after the ellipsis count from the end, so the rank need not be known."""
        if i < ellipsis:
            return sum(j < i and j not in absent for j in specs)
        return -sum(j >= i and j not in absent for j in specs)

    bounds: list[tuple[Dim, Dim, int, Dim]] = []
    for i in specs:
        if i in new or i in shrunk:
            continue
        axis, step = position(i, new), strides.gather(i).long()
        whole = flagged("begin", i) and flagged("end", i)
        if whole and step.value == 1:
            continue
        start = (step > 0).where(b.constant(0), -1) if flagged("begin", i) else begin.gather(i)
        stop = (step > 0).where(b.constant(END), -END) if flagged("end", i) else end.gather(i)
        if not flagged("begin", i) and (step.value is None or step.value < 0):
            # Going backwards from before the first element gives nothing; ONNX would give one.
            stop = ((start.long() < -x.dim(axis)) & (step < 0)).where(0, stop.long())
        bounds.append((start, stop, axis, step))
    if bounds:
        x = x.apply("Slice", *(b.vector(column) for column in zip(*bounds, strict=True)))
    # Outermost last, so that dropping an axis leaves the others' numbers alone.
    for i in sorted(shrunk, key=lambda i: -abs(position(i, new) + 0.5)):
        x = x.gather(begin.gather(i), position(i, new))
    return x.unsqueeze(*(position(i, shrunk) for i in new))


def _overwrite(b: Builder, x: Tensor, spec: list[Tensor], values: Tensor) -> Tensor:
    places = strided_slice(b, b.range(x.apply("Size")).reshape(x.sizes()), *spec)
    updates = values.expand(places.sizes()).flat()
    return x.flat().apply("ScatterElements", places.flat(), updates).reshape(x.sizes())


@handles("StridedSliceGrad")
def strided_slice_grad(b: Builder, shape: Tensor, *inputs: Tensor) -> Tensor:
    *spec, grad = inputs
    return _overwrite(b, b.full(shape, 0, grad.dtype), spec, grad)


@handles("TensorStridedSliceUpdate")
def strided_slice_update(b: Builder, x: Tensor, *inputs: Tensor) -> Tensor:
    *spec, values = inputs
    return _overwrite(b, x, spec, values)
