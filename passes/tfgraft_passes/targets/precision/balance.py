"""Estimate what rounding costs a layer, and even out input channels whose sizes differ.

One grid serves all the channels of an input, and one step all the weights of an output channel. So a large
channel drowns the small ones. Multiplying channel `i` by `gain[i]` and dividing its weights by the same leaves
the layer as it was, and moves the difference to the side that can bear it.
"""

from collections.abc import Mapping

import numpy as np
import onnx_graphsurgeon as gs

from tfgraft_passes.editor import Editor, rewrite, rule
from tfgraft_passes.simplify.merge_duplicates import merge_constants
from tfgraft_passes.targets.precision.activations import Seen, rounding_noise
from tfgraft_passes.targets.precision.layers import Linear
from tfgraft_passes.targets.precision.weights import ALL_BITS, steps_of
from tfgraft_passes.tensors import Array

_WORTHWHILE = 2  # times less noise, to pay for one more op
_UNEVEN = 1 / 8
_FAINTEST = 1e-9  # of the largest channel; below that, a channel is dead


def largest_weight(layer: Linear, rounds_input: bool) -> int:
    """7 bits in int8 arithmetic: with all 8, pairs of products saturate on x86 CPUs that lack VNNI."""
    return ALL_BITS // 2 if rounds_input and not layer.is_depthwise else ALL_BITS


def noise_of(layer: Linear, seen: Seen, gains: Array | None, rounds_input: bool) -> tuple[Array, Array]:
    """The variance that rounding adds to each output channel: that of the input, and that of the weights."""
    kernel = layer.kernel if gains is None else layer.kernel / layer.spread(gains)
    gains = np.ones(len(seen.low)) if gains is None else gains
    # The bias takes up the error in the mean.
    steps = steps_of(kernel, layer.summed_axes, largest_weight(layer, rounds_input)).ravel()
    met = layer.spread(seen.variance * gains**2).sum(layer.summed_axes) * kernel[0, 0].size
    of_weights = rounding_noise(steps) * met
    if not rounds_input:
        return np.zeros(layer.outputs), of_weights
    step = seen.grid_after(gains, False).scale
    return rounding_noise(step) * np.square(kernel).sum(layer.summed_axes), of_weights


def _alive(sizes: Array) -> Array:
    """A dead channel may wake on other data, and is then best taken for a large one."""
    return np.where(sizes > _FAINTEST * sizes.max(), sizes, sizes.max() or 1)


def even_weights(layer: Linear) -> Array:
    """Gains that give every input channel the same precision, whatever its values are."""
    peaks = _alive(layer.input_peaks())
    return np.asarray(peaks / peaks.max(), np.float32)


def is_uneven(layer: Linear) -> bool:
    """Whether the weights of some input are so much smaller than the rest that few steps are left for them."""
    return bool(even_weights(layer).min() < _UNEVEN)


def best_gains(layer: Linear, seen: Seen, rounds_input: bool) -> Array | None:
    """None where they would gain too little."""
    if len(seen.peak) == 1:
        return None
    gains = np.sqrt(even_weights(layer) / _alive(seen.peak))
    gains = np.asarray(gains / np.median(gains), np.float32)
    before, after = (np.sum(noise_of(layer, seen, x, rounds_input)) for x in (None, gains))
    return gains if _WORTHWHILE * after < before else None


def apply_gains(graph: gs.Graph, gains: Mapping[str, Array]) -> None:
    """`gains` go by the name of the layer."""
    pending = dict(gains)

    @rule("Conv", "Gemm", "MatMul")
    def balance(node: gs.Node, editor: Editor) -> bool:
        if (gain := pending.pop(node.name, None)) is None or (layer := Linear.of(node)) is None:
            return False
        factor = gain.reshape(-1, *[1] * (layer.kernel.ndim - 2))
        evened = editor.add("Mul", f"{node.name}__balanced", node.inputs[0], factor)
        kernel = editor.constant(f"{node.inputs[1].name}__balanced", layer.kernel / layer.spread(gain))
        return editor.set_inputs(node, evened, kernel, *node.inputs[2:])

    if pending:
        rewrite(graph, balance, merge_constants)
