"""Which files the named targets get."""

import json

import onnx
import pytest
import tensorflow as tf
from target_files import normal, traced

import tfgraft

MODEL = traced(tf.tanh, normal(2, 3))


def recorded_targets(path):
    return json.loads(onnx.load(path).metadata_props[0].value)["recipe"].get("targets")


@pytest.mark.parametrize(
    ("targets", "files"),
    [
        (["onnxruntime"], {"m.onnx": None}),
        (["TensorRT", "opencv"], {"m.onnx": ["tensorrt"], "m.opencv.onnx": ["opencv"]}),
        (["opencv", "onnxruntime", "opencv"], {"m.onnx": None, "m.opencv.onnx": ["opencv"]}),
    ],
)
def test_each_runtime_has_its_own_file(tmp_path, targets, files):
    result = tfgraft.convert(MODEL, tmp_path / "m.onnx", targets=targets, verify=False)
    assert {path.name: recorded_targets(path) for path in tmp_path.iterdir()} == files
    assert [path.name for path in result.files] == list(files)


def test_the_file_of_an_earlier_target_is_stale_and_a_strangers_is_kept(tmp_path):
    both = {"targets": ["onnxruntime", "tensorrt"], "verify": False}
    tfgraft.convert(MODEL, tmp_path / "m.onnx", **both)
    assert tfgraft.convert(MODEL, tmp_path / "m.onnx", verify=False).stale == [tmp_path / "m.tensorrt.onnx"]
    (tmp_path / "m.tensorrt.onnx").write_text("mine")
    with pytest.raises(tfgraft.RequestError, match="in the way"):
        tfgraft.convert(MODEL, tmp_path / "m.onnx", **both)


def test_target_openvino_is_the_flag(tmp_path):
    pytest.importorskip("openvino")
    result = tfgraft.convert(MODEL, tmp_path / "m.onnx", targets="openvino", opset=11)
    assert [check.file for check in result.checks] == ["m.onnx", "m.xml"]
    with pytest.raises(tfgraft.RequestError, match=r"is for \.xml files"):
        tfgraft.verify(MODEL, tmp_path / "m.onnx", targets="openvino")
    with pytest.raises(tfgraft.RequestError, match="contradicts"):
        tfgraft.convert(MODEL, tmp_path / "m.onnx", targets="openvino", openvino=False)


def test_an_unknown_target_lists_the_known(tmp_path):
    with pytest.raises(tfgraft.RequestError, match="'opencv' or 'tensorrt'"):
        tfgraft.convert(MODEL, tmp_path / "m.onnx", targets="ncnn")
