"""Ops that TensorFlow cannot run on a CPU. Each conversion is verified, so the file and the twin are both tested."""

import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
import tf_keras
from tf_keras.src.layers.rnn import legacy_cells

import tfgraft
from old_graphs import assert_close, old_graph, op_types, save_frozen, v1, values
from tfgraft.translate.handlers import cudnn
from tfgraft.translate.registry import HANDLERS

X, UNITS, LENGTHS = values(3, 5, 2), 4, np.array([5, 2, 3], np.int32)
GATES = {
    "lstm": [0, 1, 2, 3],
    "gru": [1, 0, 2],
    "rnn_tanh": [0],
    "rnn_relu": [0],
}  # Keras's, in cuDNN's order


def outputs(path, **feeds):
    return onnxruntime.InferenceSession(path).run(None, feeds)


def keras_network(mode, layers, directions, lengths):
    """Keras's results on a CPU, the starting states, and the weights as cuDNN lists them."""
    x, matrices, biases, finals = X, [], [], []
    starts = values(2, layers * directions, 3, UNITS)
    mask = tf.sequence_mask(lengths, 5)
    for index in range(layers * directions):
        kinds = {"lstm": tf_keras.layers.LSTM, "gru": tf_keras.layers.GRU}
        options = {"activation": mode[4:]} if mode.startswith("rnn") else {}
        options |= {
            "return_sequences": True,
            "return_state": True,
            "zero_output_for_mask": True,
        }
        layer = kinds.get(mode, tf_keras.layers.SimpleRNN)(
            UNITS, go_backwards=index % directions == 1, **options
        )
        layer.build(x.shape)
        kernel, recurrent, bias = (values(*w.shape, seed=index) / 2 for w in layer.weights)
        layer.set_weights([kernel, recurrent, bias])
        for part in (kernel.T, recurrent.T):
            matrices += [np.split(part, len(GATES[mode]))[gate] for gate in GATES[mode]]
        for part in bias if mode == "gru" else (bias / 4, bias * 0.75):
            biases += [np.split(part, len(GATES[mode]))[gate] for gate in GATES[mode]]
        state = [tf.constant(y[index]) for y in starts[: 1 + (mode == "lstm")]]
        y, *final = layer(tf.constant(x), initial_state=state, mask=mask)
        finals.append(final)
        if index % directions == 0:
            forward = y.numpy()
        if index % directions == directions - 1:
            x = np.concatenate([forward, y.numpy()[:, ::-1]], 2) if directions == 2 else forward
    return [x, *np.stack(finals, 1)], starts, matrices, biases


def cudnn_graph(op, mode, layers, directions, time_major=True, saved=False):
    has_lengths = op == "CudnnRNNV3"
    want, starts, matrices, biases = keras_network(
        mode, layers, directions, LENGTHS if has_lengths else [5] * 3
    )
    options = {"rnn_mode": mode, "direction": ("unidirectional", "bidirectional")[directions - 1]}
    with old_graph() as graph:
        x = v1.placeholder(tf.float32, [None, None, 2], "x")
        h, c = (y if time_major else y.reshape(3, -1, UNITS) for y in starts)
        h, c = (tf.gather(y, tf.range(tf.shape(x)[0]) % 3, axis=int(time_major)) for y in (h, c))
        sizes = {"num_layers": layers, "num_units": UNITS, "input_size": 2}
        params = tf.raw_ops.CudnnRNNCanonicalToParams(weights=matrices, biases=biases, **sizes, **options)
        if saved:
            params = saved(
                matrices + biases,
                lambda parts: tf.raw_ops.CudnnRNNCanonicalToParams(
                    weights=parts[: len(matrices)], biases=parts[len(matrices) :], **sizes, **options
                ),
            )
        if has_lengths:
            lengths = tf.minimum(tf.gather(LENGTHS, tf.range(tf.shape(x)[0]) % 3), tf.shape(x)[1])
            options |= {"sequence_lengths": lengths, "time_major": time_major}
        x = tf.transpose(x, [1, 0, 2]) if time_major else x
        y, *ends = getattr(tf.raw_ops, op)(
            input=x, input_h=h, input_c=c, params=params, dropout=0.5, **options
        )
        results = [tf.transpose(y, [1, 0, 2]) if time_major else y, *ends]
        names = [tf.identity(y, f"y{i}").op.name for i, y in enumerate(results[: len(want)])]
    return graph, names, want


@pytest.mark.parametrize(
    "network",
    [
        ("CudnnRNN", "lstm", 2, 2),
        ("CudnnRNNV2", "gru", 2, 1),
        ("CudnnRNNV3", "gru", 2, 2),
        ("CudnnRNNV3", "lstm", 2, 1, False),
        ("CudnnRNNV3", "rnn_relu", 1, 2, False),
        ("CudnnRNN", "rnn_tanh", 1, 1),
    ],
    ids=str,
)
def test_cudnn_gives_what_keras_gives_on_a_cpu(network):
    graph, names, want = cudnn_graph(*network)
    result = tfgraft.convert(save_frozen(graph), "m.onnx", outputs=names)
    for got, expected in zip(outputs("m.onnx", x=X), want, strict=True):
        assert_close(got.reshape(expected.shape), expected)
    assert op_types("m.onnx").count(network[1].partition("_")[0].upper()) == network[2]
    assert any("CPU twin" in item.reason and "dropout" in item.reason for item in result.assumed)
    assert outputs("m.onnx", x=X[:0])[0].shape == (0, 5, UNITS * network[3])


def test_a_checkpoint_holds_cudnn_weights_one_by_one():
    """As tf.contrib's layers save them: the Saver packs the buffer as it restores it."""

    def saved(arrays, pack):
        keys = [f"rnn/part_{i}" for i in range(len(arrays))]
        with tf.init_scope(), tf.Graph().as_default(), v1.Session() as session:
            session.run(
                tf.raw_ops.SaveV2(
                    prefix="./model.ckpt",
                    tensor_names=keys,
                    shape_and_slices=[""] * len(keys),
                    tensors=arrays,
                )
            )
        buffer = tf.raw_ops.VariableV2(shape=None, dtype=tf.float32, name="opaque_kernel")
        prefix = v1.placeholder_with_default("model", [], "save/Const")
        parts = tf.raw_ops.RestoreV2(
            prefix=prefix,
            tensor_names=keys,
            shape_and_slices=[""] * len(keys),
            dtypes=[tf.float32] * len(keys),
        )
        tf.group(v1.assign(buffer, pack(parts), validate_shape=False), name="save/restore_all")
        return buffer

    graph, names, want = cudnn_graph("CudnnRNN", "lstm", 2, 2, saved=saved)
    saver = v1.train.SaverDef(filename_tensor_name="save/Const:0", restore_op_name="save/restore_all")
    with graph.as_default():
        v1.train.export_meta_graph("model.ckpt.meta", graph=graph, saver_def=saver, collection_list=[])
    tfgraft.convert("model.ckpt.meta", "m.onnx", outputs=names[:1])
    assert_close(outputs("m.onnx", x=X)[0], want[0])


def test_a_projection_gives_what_tensorflow_1s_cell_gives():
    cell = legacy_cells.LSTMCell(UNITS, num_proj=3, forget_bias=0)
    x, h, c = X.transpose(1, 0, 2), values(1, 3, 3), values(1, 3, UNITS)
    cell.build(x[0].shape)
    cell.set_weights([values(*w.shape) / 2 for w in cell.weights])
    kernel, bias, projection = cell.get_weights()
    state, want = (c[0], h[0]), []
    for row in x:
        y, state = cell(tf.constant(row), tuple(map(tf.constant, state)))
        want.append(y)
    parts = [
        np.split(y, 4)[gate] for y in (kernel[:2].T, kernel[2:].T, bias, bias * 0) for gate in (0, 2, 1, 3)
    ]
    params = np.concatenate([y.ravel() for y in (*parts[:8], projection.T, *parts[8:])])
    with old_graph() as graph:
        fed = {"input": v1.placeholder(tf.float32, x.shape, "x"), "sequence_lengths": LENGTHS, "num_proj": 3}
        tf.raw_ops.CudnnRNNV3(input_h=h, input_c=c, params=params, name="y", **fed)
        both = {
            "input_h": values(2, 3, 3),
            "input_c": values(2, 3, UNITS),
            "params": values(2 * params.size) / 2,
        }
        tf.raw_ops.CudnnRNNV3(direction="bidirectional", name="both", **both, **fed)
    tfgraft.convert(save_frozen(graph), "m.onnx", outputs=["y", "both", "both:1", "both:2"])
    assert_close(outputs("m.onnx", x=x)[0], np.stack(want) * (np.arange(5)[:, None] < LENGTHS)[..., None])


def test_gates_in_the_wrong_order_are_caught(monkeypatch):
    graph, names, _ = cudnn_graph("CudnnRNN", "gru", 1, 1)
    monkeypatch.setitem(cudnn._CELLS, "gru", ("GRU", [0, 1, 2]))
    with pytest.raises(tfgraft.ParityError):
        tfgraft.convert(save_frozen(graph), "m.onnx", outputs=names)


def contrib_model(op, build):
    """TensorFlow 2 cannot make the node, so it is added to the file."""
    with old_graph() as graph:
        inputs = [tf.convert_to_tensor(x) for x in build()]
    graph_def = graph.as_graph_def()
    node = graph_def.node.add(name="y", op=op, input=[x.name for x in inputs])
    node.attr["T"].type = inputs[0].dtype.as_datatype_enum
    tf.io.write_graph(graph_def, ".", "model.pb", as_text=False)
    return "model.pb"


def resampler_inputs():
    return v1.placeholder(tf.float32, [None, 2, 3, 1], "image"), v1.placeholder(
        tf.float32, [None, 7, 2], "at"
    )


def tree_inputs():
    tokens, parents = (v1.placeholder(tf.int32, [None, 2, 3], name) for name in ("tokens", "parents"))
    return tokens, parents % 3, v1.placeholder(tf.int32, [2], "lengths"), 9


@pytest.mark.parametrize("prefix", ["", "Addons>"])
def test_resampler(prefix):
    tfgraft.convert(contrib_model(f"{prefix}Resampler", resampler_inputs), "m.onnx")
    image = np.array([[1, 2, 4], [8, 16, 32]], "f4").reshape(1, 2, 3, 1)
    at = np.array([[[2, 1], [0.5, 0], [1, 0.25], [-0.5, 1], [2.5, 1.5], [3, 0], [0, -np.inf]]], "f4")
    assert_close(outputs("m.onnx", image=image, at=at)[0].ravel(), np.array([32, 1.5, 5.5, 4, 8, 0, 0], "f4"))


@pytest.mark.parametrize("prefix", ["", "Addons>"])
def test_gather_tree(prefix):
    tfgraft.convert(contrib_model(f"{prefix}GatherTree", tree_inputs), "m.onnx")
    tokens = np.array([[1, 2, 3], [4, 9, 6], [7, 8, 5]], "i4")[:, None].repeat(2, 1)
    parents = np.array([[0, 0, 0], [2, 0, 1], [1, 2, 0]], "i4")[:, None].repeat(2, 1)
    [beams] = outputs("m.onnx", tokens=tokens, parents=parents, lengths=np.array([7, 2], "i4"))
    assert beams.transpose(1, 2, 0).tolist() == [
        [[1, 9, 9], [2, 6, 8], [3, 4, 5]],
        [[3, 4, 9], [1, 9, 9], [2, 6, 9]],
    ]


@pytest.mark.parametrize(
    ("op", "build", "fault"),
    [
        ("Resampler", resampler_inputs, lambda image, at: (image, at.flip(2))),
        ("GatherTree", tree_inputs, lambda tokens, parents, *rest: (tokens, parents.flip(2), *rest)),
    ],
)
def test_a_wrong_handler_is_caught(op, build, fault):
    with pytest.raises(tfgraft.ParityError):
        tfgraft.convert(
            contrib_model(op, build), "m.onnx", handlers={op: lambda b, *x: HANDLERS[op](b, *fault(*x))}
        )


def test_a_fused_convolution_treats_each_image_as_the_ops_that_it_replaced():
    images, kernel, pads = values(3, 4, 5, 2), values(3, 3, 2, 2), [[0, 0], [1, 1], [1, 1], [0, 0]]
    with old_graph() as graph:
        x = v1.placeholder(tf.float32, [None, 4, 5, 2], "x")
        tf.raw_ops.FusedPadConv2D(
            input=x, paddings=pads, filter=kernel, mode="REFLECT", strides=[1] * 4, padding="VALID"
        )
    result = tfgraft.convert(save_frozen(graph), "m.onnx")
    assert_close(
        outputs("m.onnx", x=images)[0],
        tf.nn.conv2d(tf.pad(images, pads, "REFLECT"), kernel, 1, "VALID").numpy(),
    )
    assert "first image" in result.assumed[0].reason


def test_an_early_gather_tree_is_not_called_damaged():
    with pytest.raises(tfgraft.UnsupportedError, match="early form"):
        tfgraft.convert(contrib_model("GatherTree", lambda: tree_inputs()[:3]), "m.onnx")


@pytest.mark.parametrize("functional", [False, True])
def test_a_twin_within_a_loop_and_a_branch(functional):
    def layer(x):
        start, params = tf.zeros([1, 3, 2]), values(36)
        return tf.raw_ops.CudnnRNN(input=x, input_h=start, input_c=0.0, params=params, rnn_mode="gru")[0]

    def body(i, x):
        return i + 1, tf.cond(tf.reduce_sum(x) > 0, lambda: layer(x), lambda: -x)

    with old_graph(functional) as graph:
        x = v1.placeholder(tf.float32, [5, 3, 2], "x")
        tf.identity(tf.while_loop(lambda i, x: i < 3, body, [0, x])[1], "y")
    result = tfgraft.convert(save_frozen(graph), "m.onnx", outputs=["y"])
    assert "GRU" in op_types("m.onnx") and result.assumed
