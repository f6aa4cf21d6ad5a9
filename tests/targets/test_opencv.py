"""Files for OpenCV give TensorFlow's numbers in the installed OpenCV, which may be 4.10 or later."""

import sys

import keras
import numpy as np
import onnx
import pytest
import tensorflow as tf
from target_files import (
    assert_as_in_tensorflow,
    constants_of,
    converted,
    normal,
    ops_of,
    small_network,
    traced,
)

import tfgraft
from onnx_text import model_of
from tfgraft.targets import opencv_runner
from tfgraft_passes.editor import rule
from tfgraft_passes.targets.opencv import arithmetic

cv2 = pytest.importorskip("cv2")
L = keras.layers


def in_opencv(tmp_path, function, x, free=(0,)):
    model = converted(tmp_path, function, x, free, targets="opencv")
    net = cv2.dnn.readNetFromONNX(str(tmp_path / "m.onnx"))
    net.setInput(cv2.Mat(x, wrap_channels=False))
    assert_as_in_tensorflow(function, x, net.forward)
    return model


def of_layers(x, **layers):
    for layer in layers.values():
        layer(x)
        layer.set_weights([normal(*weight.shape) / 2 for weight in layer.weights])
    return lambda x: {name: layer(x) for name, layer in layers.items()}


def test_attention_with_a_mask(tmp_path):
    x, layer = normal(1, 5, 16), L.MultiHeadAttention(2, 8)
    layer(x, x)
    in_opencv(tmp_path, lambda x: {"y": layer(x, x, attention_mask=x[:, None, :, 0] > 0)}, x, free=())


def test_image_layers_need_no_size_at_run_time(tmp_path):
    x = normal(2, 6, 8, 4)
    function = of_layers(
        x,
        uneven=L.Conv2DTranspose(2, 3, 2, "same"),
        repeated=L.UpSampling2D((2, 3)),
        linear=L.Resizing(9, 5),
        nearest=L.Resizing(7, 11, "nearest"),
        cubic=L.Resizing(12, 16, "bicubic"),
        counted=keras.Sequential([L.ZeroPadding2D(1), L.AveragePooling2D(3, 2)]),
        grouped=L.GroupNormalization(2),
    )
    assert "Shape" not in ops_of(in_opencv(tmp_path, function, x))


def test_a_dilated_transposed_convolution(tmp_path):
    body = (
        "y = ConvTranspose<dilations=[2,3], pads=[1,0,0,2]>(x, w)"  # TensorFlow's CPU kernel has no dilations
    )
    onnx.save(
        model_of("float[N,2,5,6] x", body, "float[N,3,H,W] y", w=(2, 3, 3, 2)), tmp_path / "source.onnx"
    )
    assert (
        tfgraft.convert(tmp_path / "source.onnx", tmp_path / "m.onnx", targets="opencv").verdict == "verified"
    )


@pytest.mark.newest
def test_moves_and_arithmetic(tmp_path):
    def function(x):
        batch, gate = tf.shape(x)[0], tf.nn.relu6(tf.reduce_mean(x, [1, 2], True) + 3) / 6
        return {
            "gated": x * gate,
            "mirrored": tf.pad(x, [[0, 0], [2, 1], [1, 2], [0, 0]], "REFLECT"),
            "reversed": x[:, ::-1, 5:1:-2],
            "tiled": tf.tile(x, [1, 1, 2, 3]),
            "token": tf.concat([tf.tile(normal(1, 1, 8, 4), [batch, 1, 1, 1]), x], 1),
            "deep": tf.nn.space_to_depth(x, 2),
            "wide": tf.nn.depth_to_space(x, 2),
            "soft": tf.nn.softplus(x * 100),
            "scaled": (x - tf.reduce_min(x)) / tf.sqrt(tf.reduce_max(x) + 1),
            "class": keras.ops.argmax(x, -1),
            "cut": tf.cast(tf.cast(x * 5, tf.int32), tf.float32),
            "flags": tf.where(((x > 0) & (x < 1)) | (normal(6, 8, 4) > 0), x, tf.zeros_like(x)),
        }

    ops = ops_of(in_opencv(tmp_path, function, normal(2, 6, 8, 4)))
    assert not ops & {
        "Shape",
        "Tile",
        "Expand",
        "And",
        "BitwiseAnd",
        "Or",
        "HardSigmoid",
        "DepthToSpace",
        "SpaceToDepth",
    }


def test_sequence_layers_are_unrolled(tmp_path):
    x = normal(3, 5, 4)
    function = of_layers(
        x,
        causal=L.Conv1D(2, 3, padding="causal", dilation_rate=2),
        lstm=L.Bidirectional(L.LSTM(3, recurrent_activation="hard_sigmoid", return_sequences=True)),
        gru=L.GRU(3),
        older_gru=L.GRU(3, reset_after=False, activation="relu"),
        simple=L.SimpleRNN(2),
    )
    assert not ops_of(in_opencv(tmp_path, function, x)) & {"LSTM", "GRU", "RNN", "Loop", "Shape"}


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_sequence_layers_with_small_weights(tmp_path, precision):
    x, layers = normal(16, 3, 32), (L.Conv1D(32, 1), L.LSTM(32, return_sequences=True), L.GRU(32))
    network = keras.Sequential([keras.Input(x.shape[1:]), *layers])
    result = tfgraft.convert(network, tmp_path / "m.onnx", targets="opencv", precision=precision, data=x)

    net = cv2.dnn.readNetFromONNX(str(tmp_path / "m.onnx"))
    net.setInput(cv2.Mat(x, wrap_channels=False))
    np.testing.assert_allclose(net.forward(), network(x), atol=0.02)
    assert result.precision[0].bytes_after < 0.75 * result.precision[0].bytes_before


def test_a_loop_of_fixed_length_is_unrolled(tmp_path):
    def function(x):
        return {"y": tf.map_fn(lambda row: tf.tanh(row @ normal(4, 2)), x)}

    assert "Loop" not in ops_of(in_opencv(tmp_path, function, normal(3, 5, 4), free=()))


def test_verify_runs_the_file_where_its_record_says(tmp_path):
    data = normal(16, 8, 8, 3)
    model, path = traced(small_network, data), tmp_path / "m.onnx"
    result = tfgraft.convert(
        model, path, targets=["opencv"], precision="int8", data=data, budget={"cosine": 0.99}
    )
    assert result.files == [path] and result.precision[0].bytes_after < 0.5 * result.precision[0].bytes_before
    assert [check.runtime for check in result.checks] == [f"OpenCV {cv2.__version__}"]
    options = {"data": data, "budget": {"cosine": 0.99}}
    assert [x.runtime[:6] for x in tfgraft.verify(model, path, **options).checks] == ["OpenCV"]
    both = tfgraft.verify(model, path, targets=["onnxruntime", "opencv"], **options)
    assert [x.runtime[:6] for x in both.checks] == ["onnxru", "OpenCV"]


def test_small_kernels_stay_in_half_precision(tmp_path):
    data, path = normal(32, 8, 8, 3), tmp_path / "m.onnx"
    tfgraft.convert(model := traced(small_network, data), path, targets="opencv", precision="fp16", data=data)

    assert {x.dtype.name for x in constants_of(onnx.load(path)).values() if x.ndim == 4} == {"float16"}
    assert tfgraft.verify(model, path, data=data).verdict == "verified"


def test_a_wrong_rewrite_fails(tmp_path, monkeypatch):
    monkeypatch.setattr(
        arithmetic, "LAST", (rule("Tanh")(lambda x, editor: editor.become(x, "Erf", *x.inputs)),)
    )
    with pytest.raises(tfgraft.ParityError):
        tfgraft.convert(traced(tf.tanh, normal(2, 3)), tmp_path / "m.onnx", targets="opencv")


def with_faulty_opencv(tmp_path, monkeypatch, condition, fault):
    """Every OpenCV fails elsewhere, so a stand-in fails on each file whose `ops` meet the condition."""
    (tmp_path / "faulty_opencv.py").write_text(f"""
import os, onnx
from tfgraft.runtimes import opencv
runtime = opencv.runtime
class OpenCvModel(opencv.OpenCvModel):
    def __init__(self, path, outputs):
        super().__init__(path, outputs)
        self.ops = {{node.op_type for node in onnx.load(path).graph.node}}
    def run(self, feeds):
        ops, values, size = self.ops, super().run(feeds), feeds["x"].shape[1]
        first_size = vars(self).setdefault("size", size)
        return {fault} if {condition} else values
def run_in_turn(path, outputs, samples):
    return [*map(OpenCvModel(path, outputs).run, samples)][-1]
""")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(opencv_runner, "_RUNTIME", "faulty_opencv")


@pytest.mark.parametrize(
    ("fault", "words"),
    [("os.abort()", "crashed"), ("[x + 1 for x in values]", "differs from onnxruntime by 1,")],
)
def test_a_fault_of_opencv_is_refused_by_node(tmp_path, monkeypatch, fault, words):
    with_faulty_opencv(tmp_path, monkeypatch, "'Erf' in ops", fault)
    model = traced(
        lambda x: tf.exp(tf.math.erf(tf.tanh(x), name="culprit") + tf.sin(x)), normal(2, 3), free=()
    )
    with pytest.raises(tfgraft.UnsupportedError, match=f"Erf at culprit: .*{words}") as caught:
        tfgraft.convert(model, tmp_path / "m.onnx", targets="opencv")
    assert not caught.value.choices and not (tmp_path / "m.onnx").exists()


def test_a_fault_on_a_constant_output_is_refused_too(tmp_path, monkeypatch):
    with_faulty_opencv(tmp_path, monkeypatch, "'Identity' in ops", "1 / 0")
    with pytest.raises(tfgraft.UnsupportedError, match="does not depend on the inputs' values"):
        tfgraft.convert(traced(tf.shape, normal(2, 3), free=()), tmp_path / "m.onnx", targets="opencv")


def test_fixed_sizes_are_offered_where_they_help(tmp_path, monkeypatch):
    with_faulty_opencv(tmp_path, monkeypatch, "'Shape' in ops", "1 / 0")
    model = traced(lambda x: x / tf.cast(tf.shape(x)[1], tf.float32), normal(2, 3), free=(0, 1))
    with pytest.raises(tfgraft.UnsupportedError, match="sizes of its inputs are free") as caught:
        tfgraft.convert(model, tmp_path / "m.onnx", targets="opencv", data=normal(2, 7))
    assert [choice.flags for choice in caught.value.choices] == [("--input", "x[1,7]")]
    assert (
        tfgraft.convert(model, tmp_path / "m.onnx", targets="opencv", inputs="x[1,7]").verdict == "verified"
    )


def test_a_fault_after_a_change_of_size_is_found_too(tmp_path, monkeypatch):
    with_faulty_opencv(tmp_path, monkeypatch, "size != first_size", "[x + 1 for x in values]")
    with pytest.raises(tfgraft.UnsupportedError, match="after a run at another size") as caught:
        tfgraft.convert(traced(tf.tanh, normal(2, 3), free=(0, 1)), tmp_path / "m.onnx", targets="opencv")
    assert caught.value.choices[0].flags[0] == "--input"


def test_strings_are_refused_without_running_opencv(tmp_path):
    model = traced(lambda x: tf.strings.to_number(x, name="read"), np.array(["1"], object))
    with pytest.raises(tfgraft.UnsupportedError, match="at read: OpenCV has no strings"):
        tfgraft.convert(model, tmp_path / "m.onnx", targets="opencv", verify=False)


def test_the_advice_to_install_opencv_keeps_numpy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cv2", None)

    with pytest.raises(
        tfgraft.RequestError, match=f"pip install opencv-python-headless '?numpy=={np.__version__}"
    ):
        tfgraft.convert(traced(tf.tanh, normal(2, 3)), "m.onnx", targets="opencv")
