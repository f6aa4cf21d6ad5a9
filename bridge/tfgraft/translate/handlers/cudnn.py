"""cuDNN's recurrent networks. One buffer holds each layer's matrices by direction, and then the biases."""

import math
from collections.abc import Iterator

import numpy as np

from tfgraft.errors import CannotTranslateError
from tfgraft.graph.kinds import CUDNN_RNNS
from tfgraft.translate.builder import Builder
from tfgraft.translate.cancelling import cancelled
from tfgraft.translate.registry import handles
from tfgraft.translate.tensor import Tensor

# ONNX's op, and for each of its gates the place of that gate in cuDNN's order.
_CELLS = {
    "lstm": ("LSTM", [0, 3, 1, 2]),
    "gru": ("GRU", [1, 0, 2]),
    "rnn_tanh": ("RNN", [0]),
    "rnn_relu": ("RNN", [0]),
}


@handles(" ".join(CUDNN_RNNS))
def network(
    b: Builder, x: Tensor, h: Tensor, c: Tensor, params: Tensor, lengths: Tensor | None = None
) -> list[Tensor]:
    b.ignore("dropout", "is_training")  # dropout between layers goes, like any other
    if x.dtype == np.float64:
        raise CannotTranslateError("onnxruntime's recurrent ops would lose digits of float64")
    is_time_major, directions = b.attr("time_major", True), 1 + (b.attr("direction") == "bidirectional")
    x = x.hint([None] * 3).wide().move(0, 0 if is_time_major else 1)
    given = [state.hint([None] * 3) for state in (h, c)[: 1 + (b.attr("rnn_mode") == "lstm")]]
    passes = h.static(0 if is_time_major else 1)
    # In either layout, cuDNN takes the states' memory for [layers and directions, batch, units].
    starts = [state.wide().reshape([passes, x.dim(1), state.static(2)]) for state in given]
    lengths = None if lengths is None or _are_full(lengths, x) else lengths

    finals, layers = [], _unpacked(b, params.wide(), x.static(2), passes, directions, given)
    for first, weights in zip(range(0, passes, directions), layers, strict=True):
        run = _projected_layer if b.attr("num_proj") else _layer
        x, *states = run(b, x, weights, lengths, [state.slice(first, first + directions) for state in starts])
        finals.append(states)
    ends = [b.concat(rows).reshape(old.sizes()) for old, *rows in zip(given, *finals, strict=True)]
    return [x.move(0, 0 if is_time_major else 1), *ends, b.constant(0.0)][:3]


def _are_full(lengths: Tensor, x: Tensor) -> bool:
    """Keras gives every row the whole length where there is no mask."""
    if (op := lengths.origin().producer) and op.op == "Expand" and op.inputs[0]:
        lengths = op.inputs[0]
    missing = cancelled(x.builder.vector([lengths]) - x.sizes().slice(0, 1)).value
    return missing is not None and not missing.any()


def _unpacked(
    b: Builder, params: Tensor, features: int, passes: int, directions: int, states: list[Tensor]
) -> Iterator[list[Tensor]]:
    """For each layer ONNX's W, R and B, and then any projection."""
    order, width, units = _CELLS[b.attr("rnn_mode")][1], states[0].static(2), states[-1].static(2)
    if b.attr("input_mode") == "skip_input" or (b.attr("input_mode") == "auto_select" and features == units):
        raise CannotTranslateError("its first layer skips the input's weights")
    shapes = []
    for index in range(passes):
        shapes += [(len(order), units, features if index < directions else directions * width)]
        shapes += [(len(order), units, width), *[(1, width, units)] * bool(b.attr("num_proj"))]
    shapes += [(len(order), units, 1)] * 2 * passes
    ends = np.cumsum(list(map(math.prod, shapes))).tolist()
    if (size := params.flat().known(0)) not in (None, ends[-1]):
        raise CannotTranslateError(f"it has {size} weights, where its sizes call for {ends[-1]}")

    def block(index: int) -> Tensor:
        count, rows, columns = shapes[index]
        start = ends[index] - count * rows * columns
        gates = [start + gate * rows * columns for gate in (order if count > 1 else [0])]
        return b.concat([params.flat().slice(x, x + rows * columns).reshape([rows, columns]) for x in gates])

    matrices = len(shapes) // passes - 2
    for first in range(0, passes, directions):
        own = range(first, first + directions)
        w, r, *projection = (b.stack([block(i * matrices + k) for i in own]) for k in range(matrices))
        biases = [block(passes * matrices + 2 * i + side) for i in own for side in (0, 1)]
        yield [w, r, b.concat(biases).reshape([directions, -1]), *projection]


def _layer(
    b: Builder, x: Tensor, weights: list[Tensor], lengths: Tensor | None, starts: list[Tensor]
) -> list[Tensor]:
    mode, (directions, _, units) = b.attr("rnn_mode"), map(weights[1].static, range(3))
    attrs: dict[str, object] = {
        "hidden_size": units,
        "direction": "bidirectional" if directions == 2 else "forward",
    }
    attrs |= {"linear_before_reset": 1} if mode == "gru" else {}
    attrs |= {"activations": [mode[4:].title()] * directions} if mode.startswith("rnn") else {}
    # onnxruntime ends the process on a batch of 0, and runtimes differ on rows of no steps.
    batch, is_open = x.dim(1), not x.known(1)
    missing = batch.equals(0).long()
    counts = lengths and lengths.hint([None]).maximum(1).pad(0, 0, missing, 1)
    filled = [y.pad(1, 0, missing) for y in (x, *starts)]
    results = b.ops(_CELLS[mode][0], len(filled), filled[0], *weights, counts, *filled[1:], **attrs)
    if b.main is None:
        b.principal(results[0])
    y, *finals = (y.gather(b.range(batch), -2) if is_open else y for y in results)
    y = y.squeeze(1) if directions == 1 else y.transpose([0, 2, 1, 3]).reshape([x.dim(0), batch, 2 * units])
    if lengths is not None:
        y = (b.range(x.dim(0)).unsqueeze(1) < lengths.long()).unsqueeze(2).where(y, 0)
        finals = [(lengths > 0).unsqueeze(1).where(*pair) for pair in zip(finals, starts, strict=True)]
    return [y, *finals]


def _projected_layer(
    b: Builder, x: Tensor, weights: list[Tensor], lengths: Tensor | None, starts: list[Tensor]
) -> list[Tensor]:
    """ONNX's LSTM has no projection, so a Loop runs the directions side by side."""
    w, r, projection = (weights[k].transpose([0, 2, 1]) for k in (0, 1, 3))
    directions, steps, units = w.static(0), x.dim(0), projection.static(1)
    bias = weights[2].reshape([directions, 2, -1]).reduce("Sum", 1, keep=True)

    def step(i: Tensor, h: Tensor, c: Tensor) -> list[Tensor]:
        times = b.vector([i, steps - 1 - i][:directions])
        sums = x.gather(times) @ w + h @ r + bias
        write, show, keep, candidate = b.ops("Split", 4, sums, [units] * 4, axis=2)
        new_c = keep.apply("Sigmoid") * c + write.apply("Sigmoid") * candidate.apply("Tanh")
        new_h = (show.apply("Sigmoid") * new_c.apply("Tanh")) @ projection
        is_inside = (times.unsqueeze(1) < (lengths.long() if lengths else steps)).unsqueeze(2)
        return [is_inside.where(new_h, h), is_inside.where(new_c, c), is_inside.where(new_h, 0)]

    h, c, outputs = b.repeat(steps, starts, step)
    forward, *backward = outputs.unstack(1)
    return [b.concat([forward, *(y.flip(0) for y in backward)], 2), h, c]
