import keras
import onnx
import pytest

from onnx_text import model_of
from openvino_files import openvino_target
from tfgraft.bench import bench
from tfgraft.errors import ModelError, RequestError


@pytest.fixture
def small(tmp_path):
    onnx.save(
        model_of("float[n,t,8] x", "y=MatMul(x,w)", "float[n,t,8] y", w=(8, 8)), tmp_path / "small.onnx"
    )
    return tmp_path / "small.onnx"


def test_any_mix_of_files(tmp_path, small):
    pytest.importorskip("openvino")
    keras.Sequential([keras.Input((8,)), keras.layers.Dense(8)]).save(tmp_path / "m.keras")
    onnx.save(model_of("float[512,1024] x", "y=MatMul(x,w)", w=(1024, 1024)), tmp_path / "large.onnx")
    with openvino_target() as target:
        xml, weights = target.export(small), tmp_path / "small.bin"

    results = bench(
        [tmp_path / "m.keras", small, xml, tmp_path / "large.onnx"], threads=1, batch=4, seconds=0.1
    )

    assert [result.runtime.split()[0] for result in results] == [
        "TensorFlow",
        "onnxruntime",
        "OpenVINO",
        "onnxruntime",
    ]
    assert [result.batch for result in results] == [4, 4, 4, 512]
    assert results[2].size_bytes == xml.stat().st_size + weights.stat().st_size
    assert results[3].median_ms > 10 * results[1].median_ms
    assert all(0 < result.median_ms <= result.p95_ms and result.runs >= 10 for result in results)


def test_a_shape_can_be_given(small):
    [result] = bench([small], inputs=["x[2,5,8]"], seconds=0.01)
    assert (result.batch, result.shapes) == (2, {"x": (2, 5, 8)})


def test_bad_requests(small):
    with pytest.raises(RequestError, match="above zero"):
        bench([small], batch=0)
    with pytest.raises(RequestError, match="an input 'z'"):
        bench([small], inputs=["z[1]"])
    with pytest.raises(ModelError, match="does not exist"):
        bench([small.with_name("absent.xml")])
