"""The ops of tf.contrib and TensorFlow Addons."""

from tfgraft.graph.ir import Node
from tfgraft.judge.original.twins.ops import Ops
from tfgraft.runtimes.dtypes import DType


def resampler(tf: Ops, node: Node) -> list[str]:
    """Each of the four pixels round a point weighs by a tent function. Those outside the image weigh nothing."""
    data, warp = node.inputs
    _, height, width = tf.sizes(data, 3)
    dtype, terms = tf.dtype(data), []

    def neighbours(axis: int, size: str) -> list[tuple[str, str]]:
        at, found = tf.at(warp, axis, -1), []
        for step in (0, 1):
            pixel = tf.AddV2(tf.Floor(at), step)
            is_inside = tf.LogicalAnd(tf.GreaterEqual(pixel, 0), tf.Less(pixel, tf.Cast(size, DstT=dtype)))
            index = tf.Cast(tf.SelectV2(is_inside, pixel, 0), DstT=DType.int32)
            found.append((index, tf.SelectV2(is_inside, tf.Sub(1, tf.Abs(tf.Sub(at, pixel))), 0)))
        return found

    columns = neighbours(0, width)
    for row, row_weight in neighbours(1, height):
        for column, column_weight in columns:
            table = tf.Reshape(data, tf.Pack([-1, tf.Mul(height, width), tf.sizes(data, 4)[3]]))
            pixels = tf.GatherV2(table, tf.AddV2(tf.Mul(row, width), column), 1, batch_dims=1)
            terms.append(tf.Mul(pixels, tf.ExpandDims(tf.Mul(row_weight, column_weight), -1)))
    return [tf.AddN(terms)]


def gather_tree(tf: Ops, node: Node) -> list[str]:
    """Forwards: at each step, a beam takes over the whole history of its parent."""
    tokens, parents, lengths, end = node.inputs
    steps = tf.sizes(tokens, 1)[0]

    def grow(tf: Ops, time: str, history: str) -> list[str]:
        is_inside = tf.Reshape(tf.Less(time, lengths), [-1, 1, 1])
        is_read = tf.LogicalAnd(tf.at(is_inside, 0, 1), tf.Greater(time, 0))
        inherited = tf.GatherV2(history, tf.SelectV2(is_read, tf.at(parents, time), 0), 1, batch_dims=1)
        is_now = tf.Equal(tf.Range(0, steps, 1), time)
        grown = tf.SelectV2(is_now, tf.ExpandDims(tf.at(tokens, time), 2), inherited)
        return [tf.SelectV2(is_inside, grown, history)]

    [history] = tf.loop(steps, [tf.Fill(tf.Shape(tf.Transpose(tokens, [1, 2, 0])), end)], grow)
    ends_so_far = tf.Cumsum(tf.Cast(tf.Equal(history, end), DstT=DType.int32), 2)
    return [tf.Transpose(tf.SelectV2(tf.Greater(ends_so_far, 0), end, history), [2, 0, 1])]
