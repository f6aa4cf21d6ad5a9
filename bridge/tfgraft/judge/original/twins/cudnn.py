"""cuDNN's recurrent networks, step by step from its equations. Every size is read as the graph runs."""

from functools import reduce

from tfgraft.graph.ir import Node
from tfgraft.judge.original.twins.ops import Ops

_GATES = {"lstm": 4, "gru": 3, "rnn_tanh": 1, "rnn_relu": 1}


def packed(tf: Ops, node: Node) -> list[str]:
    return [tf.ConcatV2([tf.Reshape(x, [-1]) for x in node.inputs[3:]], 0)]


def _cell(tf: Ops, mode: str, from_input: str, from_state: str, h: str, c: str) -> tuple[str, str]:
    """The two sums are [batch, gates, units], each with its own bias."""
    w, r = ([tf.at(x, gate, 1) for gate in range(_GATES[mode])] for x in (from_input, from_state))
    sums = list(map(tf.AddV2, w, r))
    if mode == "lstm":
        c = tf.AddV2(tf.Mul(tf.Sigmoid(sums[1]), c), tf.Mul(tf.Sigmoid(sums[0]), tf.Tanh(sums[2])))
        return tf.Mul(tf.Sigmoid(sums[3]), tf.Tanh(c)), c
    if mode == "gru":
        new, kept = tf.Tanh(tf.AddV2(w[2], tf.Mul(tf.Sigmoid(sums[0]), r[2]))), tf.Sigmoid(sums[1])
        return tf.AddV2(tf.Mul(tf.Sub(1, kept), new), tf.Mul(kept, h)), c
    return (tf.Tanh if mode == "rnn_tanh" else tf.Relu)(sums[0]), c


class _Network:
    def __init__(self, tf: Ops, node: Node) -> None:
        x, h, c, self.params, *lengths = node.inputs
        self.mode, self.projects = node.attr("rnn_mode"), bool(node.attr("num_proj"))
        self.directions = 1 + (node.attr("direction") == "bidirectional")
        self.x = x if node.attr("time_major", True) else tf.Transpose(x, [1, 0, 2])
        self.steps, batch = tf.sizes(self.x, 2)
        self.lengths = lengths[0] if lengths else tf.Fill(tf.Pack([batch]), self.steps)
        # Whatever their shapes say, cuDNN reads the states' memory by layer first.
        states = h, c if self.mode == "lstm" else h
        self.h, self.c = (tf.Reshape(x, tf.Pack([-1, batch, tf.sizes(x, 3)[2]])) for x in states)
        self.passes, _, self.units = tf.sizes(self.c, 3)
        shape = tf.Pack([self.passes, 2, _GATES[self.mode], self.units])
        start = tf.Sub(tf.Size(self.params), tf.Prod(shape, 0))
        self.biases = tf.Reshape(tf.Slice(self.params, tf.Pack([start]), [-1]), shape)

    def layer(self, tf: Ops, number: str, x: str, offset: str, all_h: str, all_c: str) -> list[str]:
        outputs = []
        for direction in range(self.directions):
            index = tf.AddV2(tf.Mul(number, self.directions), direction)
            rows, width = tf.Mul(self.units, _GATES[self.mode]), tf.sizes(self.h, 3)[2]
            shapes = [(rows, tf.sizes(x, 3)[2]), (rows, width), *[(width, self.units)] * self.projects]
            matrices = []
            for shape in shapes:
                size = reduce(tf.Mul, shape)
                part = tf.Slice(self.params, tf.Pack([offset]), tf.Pack([size]))
                matrices.append(tf.Reshape(part, tf.Pack(shape)))
                offset = tf.AddV2(offset, size)
            h, c, y = self._pass(tf, index, self._turned(tf, x, direction), matrices)
            outputs.append(self._turned(tf, y, direction))
            all_h, all_c = (
                tf.InplaceUpdate(tf.DeepCopy(old), tf.Pack([index]), tf.Pack([new]))
                for old, new in ((all_h, h), (all_c, c))
            )
        return [tf.ConcatV2(outputs, 2) if outputs[1:] else outputs[0], offset, all_h, all_c]

    def _turned(self, tf: Ops, x: str, direction: int) -> str:
        return tf.ReverseSequence(x, self.lengths, seq_dim=0, batch_dim=1) if direction else x

    def _pass(self, tf: Ops, index: str, x: str, matrices: list[str]) -> list[str]:
        def step(tf: Ops, time: str, h: str, c: str) -> list[str]:
            sums = []
            for side, read in enumerate((tf.at(x, time), h)):
                product = tf.MatMul(read, matrices[side], transpose_b=True)
                by_gate = tf.Reshape(product, tf.Pack([-1, _GATES[self.mode], self.units]))
                sums.append(tf.AddV2(by_gate, tf.at(tf.at(self.biases, index), side)))
            new_h, new_c = _cell(tf, self.mode, sums[0], sums[1], h, c)
            new_h = tf.MatMul(new_h, matrices[2], transpose_b=True) if self.projects else new_h
            is_inside = tf.ExpandDims(tf.Less(time, self.lengths), 1)
            return [tf.SelectV2(is_inside, *pair) for pair in ((new_h, h), (new_c, c), (new_h, 0))]

        return tf.scan(self.steps, [tf.at(self.h, index), tf.at(self.c, index)], step)


def recurrent(tf: Ops, node: Node) -> list[str]:
    net = _Network(tf, node)
    state = [net.x, tf.Identity(0), net.h, net.c]
    y, _, h, c = tf.loop(tf.FloorDiv(net.passes, net.directions), state, net.layer)
    y = y if node.attr("time_major", True) else tf.Transpose(y, [1, 0, 2])
    c = tf.Reshape(c, tf.Shape(node.inputs[2])) if net.mode == "lstm" else tf.site.constant(0, node.attr("T"))
    return [y, tf.Reshape(h, tf.Shape(node.inputs[1])), c]
