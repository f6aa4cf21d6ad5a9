"""Each Lite operator gives what the interpreter gives."""

import struct
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from flatbuffers import flexbuffers

import tfgraft
from lite_files import ByHand, converted, interpret, operators_in, run_all, table
from old_graphs import assert_close, old_graph, op_types, v1, values
from tfgraft.translate.handlers import lite


def assert_same(path, *inputs, **options):
    result = tfgraft.convert(path, "model.onnx", **options)
    for got, want in zip(run_all("model.onnx", *inputs), interpret(path, *inputs), strict=True):
        assert got.dtype == want.dtype
        assert_close(got.astype("f4"), want.astype("f4"))
    return result


def elementwise(x):
    y, whole, above = tf.reverse(x, [1]), tf.cast(x * 4, tf.int32), x > 0.3
    unary = [
        tf.abs,
        tf.math.ceil,
        tf.cos,
        tf.nn.elu,
        tf.floor,
        tf.nn.leaky_relu,
        tf.nn.log_softmax,
        tf.negative,
    ]
    unary += [
        tf.nn.relu,
        tf.nn.relu6,
        tf.round,
        tf.sign,
        tf.sin,
        tf.square,
        tf.tanh,
        tf.sigmoid,
        tf.nn.softmax,
    ]
    binary = [tf.add, tf.subtract, tf.multiply, tf.maximum, tf.minimum, tf.math.squared_difference, tf.less]
    binary += [tf.less_equal, tf.greater_equal, tf.equal, tf.not_equal]
    positive = tf.abs(x) + 1
    return [
        *(f(x) for f in unary),
        *(f(x, y) for f in binary),
        *(f(positive) for f in (tf.math.log, tf.sqrt, tf.math.rsqrt)),
        *(tf.exp(tf.tanh(x)), positive ** tf.tanh(y), x / positive, tf.atan2(x, positive)),
        *(x * tf.nn.relu6(x + 3) / 6, tf.nn.l2_normalize(x, -1)),
        *(tf.clip_by_value(x, -1, 1), tf.clip_by_value(x, 0, 1), tf.add_n([x, y, positive])),
        *(whole // 3, whole % 3, tf.bitwise.bitwise_xor(whole, 5), tf.bitwise.right_shift(whole, 1)),
        *(above & (y < 1), ~above | (y < 0), tf.where(above, x, y), tf.where(above, x, 0.0)),
        tf.raw_ops.Bucketize(input=x, boundaries=[-1, 0.5]),
    ]


def shapes(x):
    rows, best = tf.shape(x)[0], tf.argmax(x, -1, tf.int32)
    reductions = [tf.reduce_sum, tf.reduce_mean, tf.reduce_max, tf.reduce_min, tf.argmin, tf.cumsum]
    return [
        *(f(x, 1) for f in reductions),
        *(tf.reduce_prod(tf.tanh(x), 1, True), tf.reduce_any(x > 1, 1), tf.reduce_all(x < 1, 1)),
        *(tf.transpose(x), tf.tile(x, [2, 1]), x[:, 1:5:2], x[..., None, ::-1], tf.slice(x, [0, 1], [-1, 2])),
        *(
            tf.pad(x, [[0, 0], [1, 2]], mode, value)
            for mode, value in (("CONSTANT", 0), ("CONSTANT", 2), ("REFLECT", 0))
        ),
        *(
            tf.concat([x, x * 2], 1),
            tf.stack([x, x * 3], 1),
            *tf.unstack(x, axis=1)[:2],
            tf.squeeze(x[:, :1], 1),
        ),
        *(*tf.split(x, 2, 1), *tf.split(x, [1, 5], 1), *tf.math.top_k(x + values(6), 2), tf.one_hot(best, 6)),
        *(
            tf.gather(values(6, 3), best),
            tf.gather(x, best, batch_dims=1),
            tf.gather_nd(values(6, 2), best[:, None]),
        ),
        *(tf.fill([rows, 2], x[0, 0]), tf.range(rows), tf.broadcast_to(x[0], [rows, 6]), tf.where(x > 0)),
        *(tf.linalg.diag(x), tf.linalg.set_diag(x[:, None] * x[..., None], x), tf.unique(best)[0]),
        *(tf.scatter_nd(best[:, None], x, [6, 6]), tf.math.unsorted_segment_sum(x, best, 6)),
        *(tf.reverse_sequence(x, best, 1), tf.zeros_like(x) + tf.reshape(x, [rows, 3, 2])[:, 0, :1]),
        tf.abs(tf.signal.rfft(x, [8])),
    ]


def images(x):
    w, rows = values(3, 2, 4, 6), tf.shape(x)[0]
    volume = tf.reshape(x, [-1, 2, 4, 6, 4])
    return [
        tf.nn.relu6(tf.nn.conv2d(x, w, [2, 1], "SAME") + values(6)),
        tf.nn.conv2d(x, w, 1, "VALID", dilations=[2, 3]),
        tf.nn.conv2d(x, values(3, 3, 2, 6), 1, "SAME"),
        tf.nn.depthwise_conv2d(x, values(3, 2, 4, 2), [1, 2, 2, 1], "SAME"),
        tf.nn.relu(tf.nn.conv2d_transpose(x, values(3, 2, 5, 4), [rows, 16, 12, 5], 2) + values(5)),
        tf.nn.conv3d(volume, values(2, 3, 2, 4, 3), [1, 1, 2, 1, 1], "SAME"),
        tf.nn.conv3d_transpose(volume, values(2, 2, 2, 3, 4), [rows, 4, 8, 12, 3], 2),
        *(
            tf.nn.max_pool2d(x, [3, 2], 2, "SAME"),
            tf.nn.avg_pool2d(x, [2, 3], [1, 2], "SAME"),
            tf.nn.lrn(x, 2, 2, 0.5),
        ),
        *(tf.image.resize(x, [11, 9]), tf.image.resize(x, [16, 12], "nearest")),
        tf.compat.v1.image.resize_bilinear(x, [5, 9], align_corners=True),
        *(tf.nn.space_to_depth(x, 2), tf.nn.depth_to_space(x, 2), tf.matmul(x, x, transpose_b=True)),
        tf.batch_to_space(tf.space_to_batch(x, [2, 2], [[1, 1], [0, 0]]) * 2, [2, 2], [[0, 1], [1, 0]]),
        tf.nn.relu(tf.matmul(x, values(4, 3)) + values(3)),
    ]


@pytest.mark.parametrize(
    ("function", "shape", "some_operators"),
    [
        (elementwise, [3, 6], "HARD_SWISH L2_NORMALIZATION RELU_N1_TO_1 FLOOR_MOD SELECT_V2"),
        (shapes, [None, 6], "GATHER_ND MIRROR_PAD ONE_HOT RFFT2D SPLIT_V STRIDED_SLICE TOPK_V2 UNIQUE WHERE"),
        (images, [None, 8, 6, 4], "CONV_3D DEPTHWISE_CONV_2D FULLY_CONNECTED TRANSPOSE_CONV BATCH_MATMUL"),
    ],
)
def test_the_operators_that_the_converter_writes(function, shape, some_operators):
    path = converted(function, shape)

    assert set(some_operators.split()) <= operators_in(path)
    assert_same(path, values(3, *shape[1:]))


def test_operators_that_only_some_converters_fuse():
    file = ByHand()
    x, alpha = file.input([1, 4, 4, 3]), file.constant(values(1, 1, 3))
    window = table("Pool2DOptions", strideW=1, strideH=2, filterWidth=3, filterHeight=2)
    file.graph.outputs = [
        file.op("GELU", [x], [file.tensor()], table("GeluOptions")),
        file.op("GELU", [x], [file.tensor()], table("GeluOptions", approximate=True)),
        file.op("PRELU", [x, alpha], [file.tensor()]),
        file.op("L2_POOL_2D", [x], [file.tensor()], window),
        file.op("RELU_0_TO_1", [x], [file.tensor()]),
        file.op("SOFTMAX", [x], [file.tensor()], table("SoftmaxOptions", beta=0.3)),
        file.op("RESHAPE", [x], [file.tensor()], table("ReshapeOptions", newShape=[-1, 6])),
        file.op("FAKE_QUANT", [x], [file.tensor()], table("FakeQuantOptions", min=-1.1, max=2, numBits=4)),
    ]

    assert_same(file.save(), values(1, 4, 4, 3))


def test_loops_and_conditionals():
    def function(x):
        def step(i, y):
            return i + 1, tf.cond(
                tf.reduce_sum(y) > 0, lambda: tf.tanh(y @ values(4, 4)), lambda: y * -0.5 + x
            )

        return tf.while_loop(lambda i, _: i < 5, step, (0, x))[1]

    path = converted(function, [None, 4])

    assert {"WHILE", "IF"} <= operators_in(path)
    assert_same(path, values(2, 4))


@pytest.mark.parametrize("curve", [tf.math.erf, tf.tanh], ids=["flex", "only lists"])
def test_flex_ops_are_judged_by_tensorflow_even_within_a_loop(curve):
    def function(x):
        return tf.scan(lambda y, row: curve(y @ values(4, 4) + row), x)

    path, x = converted(function, [None, 2, 4], flex=True), values(5, 2, 4)
    tfgraft.convert(path, "model.onnx")

    assert b"FlexTensorListSetItem" in Path(path).read_bytes()
    assert_close(run_all("model.onnx", x)[0], function(x).numpy())


def lstm_weights(file, width, seed=0, coupled=False, extras=False):
    """Input, recurrent and peephole weights, biases, and a projection from 5 units to 3."""
    out = 3 if extras else 5
    shapes = (
        [(5, width)] * 4
        + [(5, out)] * 4
        + [extras and (5,)] * 3
        + [(5,)] * 4
        + [extras and (3, 5), extras and (3,)]
    )
    absent = (0, 4, 8, 11) * coupled
    return [
        file.constant(values(*x, seed=seed + i)) if x and i not in absent else -1
        for i, x in enumerate(shapes)
    ]


def states(file, *widths):
    return [file.tensor([2, width], isVariable=True) for width in widths]


@pytest.mark.parametrize(
    ("clip", "layout", "native"),
    [(10, {}, True), (0.5, {}, False), (0, {"coupled": True, "extras": True}, False)],
)
def test_a_fused_lstm(clip, layout, native):
    file, out = ByHand(), 3 if layout else 5
    inputs = [file.input([2, 7, 4]), *lstm_weights(file, 4, **layout), *states(file, out, 5)]
    norms = [-1, *(file.constant(values(5, seed=i)) for i in range(3))] if layout else []
    options = table(
        "UnidirectionalSequenceLSTMOptions", fusedActivationFunction=4, cellClip=clip, projClip=1.5
    )
    file.op("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs + norms, [file.tensor()], options)

    assert "zero state" in assert_same(file.save(), values(2, 7, 4)).assumed[0].reason
    assert ("LSTM" in op_types("model.onnx")) == native


def test_fused_sequences_in_both_directions():
    file = ByHand()
    x, both = file.input([7, 2, 4]), lstm_weights(file, 4) + lstm_weights(file, 4, seed=20)
    options = table("BidirectionalSequenceLSTMOptions", fusedActivationFunction=4, mergeOutputs=True)
    y = file.op(
        "BIDIRECTIONAL_SEQUENCE_LSTM",
        [x, *both, *states(file, 5, 5, 5, 5), *[-1] * 9],
        [file.tensor()],
        options,
    )

    def rnn(width, seed):
        return [
            *(file.constant(values(*x, seed=seed) / 2) for x in ((3, width), (3, 3), (3,))),
            *states(file, 3),
        ]

    options = table("SequenceRNNOptions", fusedActivationFunction=1, timeMajor=True)
    y = file.op("UNIDIRECTIONAL_SEQUENCE_RNN", [y, *rnn(10, 0)], [file.tensor()], options)
    options = table("BidirectionalSequenceRNNOptions", fusedActivationFunction=4, timeMajor=True)
    file.op(
        "BIDIRECTIONAL_SEQUENCE_RNN",
        [y, *rnn(3, 1), *rnn(3, 2), -1, -1, -1],
        [file.tensor(), file.tensor()],
        options,
    )

    assert_same(file.save(), values(7, 2, 4))


def test_the_states_of_single_steps_become_ports():
    file = ByHand()
    weights = [file.constant(values(*shape)) for shape in ((6, 4), (6, 3), (3,))]
    y = file.op(
        "SVDF",
        [file.input([2, 4]), *weights, *states(file, 18)],
        [file.tensor()],
        table("SVDFOptions", rank=2),
    )
    weights = [file.constant(values(*shape)) for shape in ((4, 3), (4, 4), (4,))]
    y = file.op(
        "RNN",
        [y, *weights, *states(file, 4)],
        [file.tensor()],
        table("RNNOptions", fusedActivationFunction=4),
    )
    options = table("LSTMOptions", fusedActivationFunction=4)
    file.op("LSTM", [y, *lstm_weights(file, 4), *states(file, 5, 5)], [file.tensor()], options)
    result = tfgraft.convert(path := file.save(), "model.onnx")

    interpreter = tf.lite.Interpreter(path)
    interpreter.allocate_tensors()
    carried = [np.zeros(port.shape, "f4") for port in result.inputs[1:]]
    assert len(carried) == 4
    for seed in range(4):
        interpreter.set_tensor(file.graph.inputs[0], x := values(2, 4, seed=seed))
        interpreter.invoke()
        got, *carried = run_all("model.onnx", x, *carried)
        assert_close(got, interpreter.get_tensor(file.graph.outputs[0]))


def test_sparse_weights_in_blocks():
    weights = values(64, 64) * (values(64, 16, seed=1) > 1).repeat(4, 1)
    sparse = {"optimizations": [tf.lite.Optimize.EXPERIMENTAL_SPARSITY]}
    kernel = values(3, 3, 8, 8) * (values(3, 3, 8, 8, seed=1) > 1)

    def function(x):
        return tf.reshape(tf.nn.conv2d(x, kernel, 1, "SAME"), [1, 64]) @ weights.T

    path = converted(function, [1, 2, 4, 8], **sparse)

    assert "DENSIFY" in operators_in(path)
    assert_same(path, values(1, 2, 4, 8))


@pytest.mark.newest
def test_mediapipe_s_transposed_convolution():
    file, kernel, bias, x = ByHand(), values(3, 2, 2, 4), values(3), values(1, 5, 6, 4)
    inputs = [file.input(x.shape), file.constant(kernel), file.constant(bias)]
    file.op("Convolution2DTransposeBias", inputs, [file.tensor([1, 10, 12, 3])], struct.pack("<3i", 1, 2, 2))
    tfgraft.convert(file.save(), "model.onnx")

    want = tf.nn.conv2d_transpose(x, kernel.transpose(1, 2, 0, 3), [1, 10, 12, 3], 2) + bias
    assert_close(run_all("model.onnx", x)[0], want.numpy())


def test_the_audio_front_end():
    file, spectrogram = ByHand(), {"window_size": 64, "stride": 32, "magnitude_squared": True}
    cepstrum = {"upper_frequency_limit": 4000, "lower_frequency_limit": 20}
    cepstrum |= {"filterbank_channel_count": 10, "dct_coefficient_count": 5}
    y = file.op(
        "AudioSpectrogram", [file.input([256, 1])], [file.tensor()], bytes(flexbuffers.Dumps(spectrogram))
    )
    file.op(
        "Mfcc",
        [y, file.constant(np.array([8000], "i4"))],
        [file.tensor()],
        bytes(flexbuffers.Dumps(cepstrum)),
    )

    assert_same(file.save(), values(256, 1))


@pytest.mark.newest
def test_four_bit_weights_and_an_update_of_a_slice():
    file, weights = ByHand(), (values(4, 8) * 3).clip(-7, 7).astype("i1")
    packed = file.constant(weights.ravel()[::2] & 15 | weights.ravel()[1::2] << 4, (0.1, 0), [4, 8], type=17)
    y = file.op(
        "FULLY_CONNECTED", [file.input([2, 8]), packed, -1], [file.tensor()], table("FullyConnectedOptions")
    )
    file.op(
        "DYNAMIC_UPDATE_SLICE",
        [file.graph.inputs[0], y, file.constant(np.array([0, 3], "i4"))],
        [file.tensor()],
    )
    tfgraft.convert(file.save(), "model.onnx")

    want = values(2, 8)
    want[:, 3:7] = want @ weights.T * 0.1
    assert_close(run_all("model.onnx", values(2, 8))[0], want)


def detector(**options):
    options = {"num_classes": 3, "max_detections": 8, "max_classes_per_detection": 1} | options
    options = {"nms_score_threshold": 0.5, "nms_iou_threshold": 0.3} | options
    file, random = ByHand(), np.random.default_rng(0)
    anchors = np.hstack([random.random((40, 2)), 0.2 + 0.3 * random.random((40, 2))]).astype("f4")
    inputs = [file.input([1, 40, 6]), file.input([1, 40, 4]), file.constant(anchors)]
    options |= {"y_scale": 10.0, "x_scale": 8.0, "h_scale": 5.0, "w_scale": 4.0}
    file.op(
        "TFLite_Detection_PostProcess",
        inputs,
        [file.tensor() for _ in range(4)],
        bytes(flexbuffers.Dumps(options)),
    )
    return file.save()


@pytest.mark.parametrize(
    "options", [{}, {"max_classes_per_detection": 2}, {"use_regular_nms": True, "detections_per_class": 3}]
)
def test_detection(options):
    path, boxes = detector(**options), values(1, 40, 6)
    tfgraft.convert(path, "model.onnx")

    on_the_threshold = np.zeros((1, 40, 4), "f4")
    on_the_threshold[0, 7, 2] = 0.5
    for scores, count in ((values(1, 40, 4), 8), (on_the_threshold, 1), (0 * on_the_threshold, 0)):
        got, want = run_all("model.onnx", boxes, scores), interpret(path, boxes, scores)
        assert got[3] == want[3] == count
        rows = count * options.get("max_classes_per_detection", 1)
        for ours, theirs in zip(got[:3], want, strict=False):
            np.testing.assert_allclose(ours[:, :rows], theirs[:, :rows], atol=1e-6)
            assert ours.shape == theirs.shape
            assert not ours[:, rows:].any()


def test_an_unknown_operator_is_named_and_can_be_cut_off():
    file = ByHand()
    y = file.op("TANH", [file.input([2, 3], name="x")], [file.tensor([2, 3], name="a/Tanh;b")])
    file.op(
        "NEG", [file.op("Secret", [y], [file.tensor([2, 3], name="after")], b"")], [file.tensor(name="y")]
    )

    with pytest.raises(tfgraft.UnsupportedError, match=r"Lite's Secret.*--input after or --output a/Tanh"):
        tfgraft.convert(path := file.save(), "model.onnx")
    tfgraft.convert(path, "start.onnx", outputs=["a/Tanh;b"])
    tfgraft.convert(path, "end.onnx", inputs=["after[2,3]"])

    assert_close(run_all("start.onnx", x := values(2, 3))[0], np.tanh(x))
    assert_close(run_all("end.onnx", x)[0], -x)


def blind_graph():
    """A frozen graph whose scores no input brings up to the threshold."""
    with old_graph() as graph:
        x = v1.placeholder(tf.float32, [1, 40, 4], "x")
        tf.tanh(x, "boxes"), tf.multiply(tf.sigmoid(x @ values(4, 3)), 0.4, "scores")
        tf.constant(np.abs(values(40, 4)), name="anchors")
    graph_def = graph.as_graph_def()
    node = graph_def.node.add(
        name="found", op="TFLite_Detection_PostProcess", input=["boxes", "scores", "anchors"]
    )
    for key, count in (("num_classes", 3), ("max_detections", 5), ("max_classes_per_detection", 1)):
        node.attr[key].i = count
    for key in ("y_scale", "x_scale", "h_scale", "w_scale", "nms_score_threshold", "nms_iou_threshold"):
        node.attr[key].f = 0.5
    Path("frozen.pb").write_bytes(graph_def.SerializeToString())
    return "frozen.pb"


def test_a_frozen_detector_that_finds_nothing_is_checked_alone(monkeypatch):
    outputs = [f"found:{port}" for port in range(4)]
    result = tfgraft.convert(blind_graph(), "model.onnx", outputs=outputs)
    assert [port.shape for port in result.outputs] == [(1, 5, 4), (1, 5), (1, 5), (1,)]

    real = lite._corners
    monkeypatch.setattr(lite, "_corners", lambda *args: real(*args) * 1.01)
    with pytest.raises(tfgraft.ParityError, match="fed on both sides"):
        tfgraft.convert("frozen.pb", "wrong.onnx")
