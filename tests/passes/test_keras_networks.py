"""The passes on what Keras really writes. `convert` compares each file with TensorFlow."""

from collections import Counter

import keras
import onnx
import pytest
from keras import layers

import tfgraft
from benchmarks import models


def converted_ops(model, tmp_path, **options):
    result = tfgraft.convert(models.with_trained_looks(model), tmp_path / "m.onnx", **options)
    assert result.verdict == "verified"
    return Counter(node.op_type for node in onnx.load(tmp_path / "m.onnx").graph.node)


def mobile_network(size):
    keras.utils.set_random_seed(0)
    image = keras.Input((size, size, 3), name="image")
    x = layers.Conv2D(8, 3, strides=2)(layers.ZeroPadding2D()(layers.Rescaling(0.5, -1)(image)))
    x = layers.Activation("hard_swish")(layers.BatchNormalization()(x))
    y = layers.ReLU(6)(layers.BatchNormalization()(layers.DepthwiseConv2D(3, padding="same")(x)))
    gate = layers.Reshape((1, 1, 8))(layers.GlobalAveragePooling2D()(y))
    y = y * layers.Conv2D(8, 1, activation="hard_sigmoid")(gate)
    x = layers.UpSampling2D()(layers.Concatenate()([x, x + y]))
    return keras.Model(image, layers.Conv2D(2, 1, name="map")(layers.PReLU(shared_axes=[1, 2])(x)))


@pytest.mark.parametrize("size", [12, None])
@pytest.mark.newest
def test_a_mobile_network_is_only_its_layers(tmp_path, size):
    once = ["HardSwish", "Clip", "GlobalAveragePool", "HardSigmoid", "Mul", "Concat", "Resize", "PRelu"]
    assert converted_ops(mobile_network(size), tmp_path) == Counter(once, Conv=4, Transpose=2, Add=2)


@pytest.mark.newest
def test_a_channels_first_interface_needs_no_transpose(tmp_path):
    assert "Transpose" not in converted_ops(mobile_network(12), tmp_path, nchw=["image", "map"])


@pytest.mark.newest
def test_an_encoder_has_fused_norms_and_plain_matrix_products(tmp_path):
    keras.utils.set_random_seed(0)
    ops = converted_ops(models.bert(layers=1, width=16, heads=2, vocabulary=50), tmp_path, opset=20)
    assert [ops[op] for op in ("LayerNormalization", "Gelu", "MatMul", "Transpose", "Reshape")] == [
        3,
        1,
        8,
        4,
        4,
    ]
    assert not {"Einsum", "ReduceMean", "Concat"} & set(ops)
