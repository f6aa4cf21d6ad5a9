"""TensorFlow 1's fused recurrent cells."""

from tfgraft.translate.builder import Builder
from tfgraft.translate.registry import handles
from tfgraft.translate.tensor import Tensor


def _gates(x: Tensor, state: Tensor, weights: Tensor, bias: Tensor, count: int) -> list[Tensor]:
    b = x.builder
    total = b.concat([x, state], 1) @ weights + bias
    return b.ops("Split", count, total, [bias.static(0) // count] * count, axis=1) if count > 1 else [total]


@handles("LSTMBlockCell")
def lstm_cell(
    b: Builder, x: Tensor, cell: Tensor, state: Tensor, weights: Tensor, *rest: Tensor
) -> list[Tensor]:
    *peepholes, bias = rest

    def gate(total: Tensor, seen: Tensor, peephole: int) -> Tensor:
        return (total + seen * peepholes[peephole] if b.attr("use_peephole") else total).apply("Sigmoid")

    write, candidate, keep, show = _gates(x, state, weights, bias, 4)
    write, keep = gate(write, cell, 0), gate(keep + b.attr("forget_bias", 0), cell, 1)
    candidate = candidate.apply("Tanh")
    cell = candidate * write + cell * keep
    if (limit := b.attr("cell_clip")) > 0:
        cell = cell.clip(-limit, limit)
    show, squashed = gate(show, cell, 2), cell.apply("Tanh")
    return [write, cell, keep, show, candidate, squashed, squashed * show]


@handles("BlockLSTM BlockLSTMV2")
def block_lstm(
    b: Builder, length: Tensor, x: Tensor, cell: Tensor, state: Tensor, *weights: Tensor
) -> list[Tensor]:
    kernel, *peepholes, bias = weights
    if b.node.op == "BlockLSTMV2":  # its forget gate comes before the candidate
        order = b.range(bias.static(0)).reshape([4, -1]).gather([0, 2, 1, 3]).flat()
        kernel, bias = kernel.gather(order, 1), bias.gather(order)

    def step(i: Tensor, cell: Tensor, state: Tensor) -> list[Tensor]:
        results = lstm_cell(b, x.gather(i), cell, state, kernel, *peepholes, bias)
        return [results[1], results[6], *results]

    return [y.pad(0, 0, x.dim(0) - length) for y in b.repeat(length, [cell, state], step)[2:]]


@handles("GRUBlockCell")
def gru_cell(b: Builder, x: Tensor, state: Tensor, *weights: Tensor) -> list[Tensor]:
    gate_weights, candidate_weights, gate_bias, candidate_bias = weights
    reset, keep = (total.apply("Sigmoid") for total in _gates(x, state, gate_weights, gate_bias, 2))
    candidate = _gates(x, state * reset, candidate_weights, candidate_bias, 1)[0].apply("Tanh")
    return [reset, keep, candidate, keep * state + (1 - keep) * candidate]
