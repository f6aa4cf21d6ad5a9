"""Large integers and NaN come out of OpenVINO as they do out of TensorFlow."""

import numpy as np
import pytest
import tensorflow as tf

import tfgraft
from lite_files import converted
from old_graphs import values
from openvino_files import openvino_target

pytest.importorskip("openvino")

LOW, HIGH = -(2**31), 2**31 - 1


def assert_as_in_tensorflow(tmp_path, function, **feeds):
    specs = [tf.TensorSpec([None, *x.shape[1:]], x.dtype, name) for name, x in feeds.items()]
    tfgraft.convert(tf.function(function, input_signature=specs), tmp_path / "m.onnx", verify=False)
    with openvino_target() as target:
        got = target.open(target.export(tmp_path / "m.onnx"), has_loops=False).run(feeds)
    for name, want in function(*map(tf.constant, feeds.values())).items():
        rtol = 1e-5 if want.dtype.is_floating else 0
        assert (got[name].dtype, got[name].shape) == (want.numpy().dtype, want.numpy().shape), name
        np.testing.assert_allclose(got[name], want.numpy(), rtol=rtol, err_msg=name)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_division_of_large_integers(tmp_path, dtype):
    rng = np.random.default_rng(0)
    edges = [LOW + 1, LOW + 2, -(2**24) - 1, -41, -3, -1, 1, 2, 41, 1000, 123456789, HIGH - 1, HIGH]
    pairs = [(x, y) for x in [0, *edges] for y in edges] + [(LOW, y) for y in (LOW, -3, 1, 7, HIGH)]
    pairs += zip(
        rng.integers(LOW, HIGH, 3000),
        rng.integers(LOW, HIGH, 3000) >> rng.integers(0, 31, 3000) | 1,
        strict=True,
    )
    x, y = np.array(pairs, dtype).T

    def model(x, y):
        return {
            "floor": x // y,
            "mod": x % y,
            "cut": tf.truncatediv(x, y),
            "bucket": x % 1000,
            "day": x // 86400,
        }

    assert_as_in_tensorflow(tmp_path, model, x=x.copy(), y=y.copy())


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_reductions_of_large_integers(tmp_path, dtype):
    def model(x):
        extremes = {"max": tf.reduce_max(x, 1), "min": tf.reduce_min(x, 0, True), "all": tf.reduce_max(x)}
        return extremes | {"sum": tf.reduce_sum(x, 1), "total": tf.reduce_sum(x)}

    x = np.array([[123456789, 123456790, -7], [-987654321, -987654320, -16777217], [HIGH, LOW, 0]], dtype)
    assert_as_in_tensorflow(tmp_path, model, x=x)


def test_nan_is_kept(tmp_path):
    def model(x):
        clipped = tf.clip_by_value(x, -3, 3)
        return {
            "filled": tf.where(tf.math.is_nan(clipped), 0.0, clipped),
            "larger": tf.maximum(x, x[:, ::-1]),
            "after_a_layer": tf.nn.relu(x @ tf.ones([3, 2])),
            "power": tf.exp(x),
            "largest": tf.reduce_max(x, 1),
            "above": tf.where(x > 1, 1.0, 0.0) + tf.where(x >= 2, 2.0, 0.0),
            "not_below": tf.cast(~(x < 1), tf.float32),
        }

    assert_as_in_tensorflow(tmp_path, model, x=np.float32([[np.nan, 1, 5], [-4, 2, 0.5]]))


@pytest.mark.parametrize("shape", [(1, 1, 64), (1, 5, 64), (1, 1, 1, 64), (2, 3, 5, 64)])
def test_a_pointwise_convolution_with_int8_weights(tmp_path, shape):
    kernel = np.clip(np.rint(values(*[1] * (len(shape) - 2), 64, 32) * 64), -127, 127)
    kernel[..., 0, :] = 127  # so that quantising it loses nothing

    def model(x):
        y = tf.nn.convolution(x, kernel / 128)
        return y - tf.reduce_mean(y, -1, keepdims=True)

    path, x = converted(model, shape, kind="dynamic", path=tmp_path / "m.tflite"), values(*shape)
    tfgraft.convert(path, tmp_path / "m.onnx", verify=False)
    with openvino_target() as target:
        [got] = target.open(target.export(tmp_path / "m.onnx"), has_loops=False).run({"x0": x}).values()

    np.testing.assert_allclose(got, model(x), atol=1e-4)


def test_a_dense_layer_with_int8_weights_keeps_its_float_input(tmp_path):
    path = converted(lambda x: x @ values(256, 64), [1, 256], kind="dynamic", path=tmp_path / "m.tflite")

    assert tfgraft.convert(path, tmp_path / "m.onnx", openvino=True).verdict == "verified"


def test_text_is_refused_by_the_name_of_its_tensorflow_node(tmp_path):
    with tf.Graph().as_default() as graph:
        words = tf.compat.v1.placeholder(tf.string, [None], "words")
        pairs = tf.lookup.KeyValueTensorInitializer(["a", "b"], [1.0, 2.0])
        scores = tf.lookup.StaticHashTable(pairs, 0.0).lookup(words, name="lookup")
        with tf.compat.v1.Session() as session:
            ready = tf.compat.v1.tables_initializer()
            tf.compat.v1.saved_model.simple_save(
                session, str(tmp_path / "m"), {"words": words}, {"y": scores}, ready
            )
    [node] = (x.name for x in graph.get_operations() if x.type == "LookupTableFindV2")

    with pytest.raises(tfgraft.UnsupportedError, match=f"at {node}: OpenVINO has no string ops"):
        tfgraft.convert(tmp_path / "m", tmp_path / "m.onnx", openvino=True)
