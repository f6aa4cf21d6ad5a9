import tracemalloc

import numpy as np
import onnx
import onnxruntime
import pytest

from onnx_text import graph_of, model_of, run
from tfgraft.errors import ModelError
from tfgraft.files import onnx_file
from tfgraft.files.onnx_file import load_onnx, save_onnx
from tfgraft_passes.simplify.sweeps import simplify

FEEDS = {"x": np.linspace(-1, 1, 500, dtype=np.float32)[None]}


def dense(**options):
    body = "t=Transpose(a) p=MatMul(x,t) q=MatMul(p,b) y=MatMul(q,c)"
    return model_of(
        "float[1,500] x", body, "float[1,300] y", a=(500, 500), b=(500, 501), c=(501, 300), **options
    )


def saved(tmp_path, name="m.onnx", **options):
    onnx.save(dense(**options), tmp_path / "source.onnx")
    graph, _ = load_onnx(tmp_path / "source.onnx")
    simplify(graph)
    return save_onnx(graph, tmp_path / name, {"key": "value"})


def assert_right(path):
    onnx.checker.check_model(path, full_check=True)
    [got] = onnxruntime.InferenceSession(path).run(None, FEEDS)
    np.testing.assert_allclose(got, run(dense(), FEEDS)[0], rtol=1e-3, atol=0.1)


@pytest.mark.parametrize(
    ("opset", "written", "ir_version"), [(9, 13, 7), (13, 13, 7), (18, 18, 8), (21, 21, 10)]
)
def test_round_trip(tmp_path, opset, written, ir_version):
    [path] = saved(tmp_path, opset=opset)
    assert_right(path)
    graph, metadata = load_onnx(path)
    assert (graph.opset, onnx.load(path).ir_version, metadata) == (written, ir_version, {"key": "value"})
    assert saved(tmp_path, "again.onnx", opset=opset)[0].read_bytes() == path.read_bytes()


def test_weights_past_the_limit_go_beside_the_file_and_survive_saving_over_it(tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_file, "PROTOBUF_LIMIT", 10_000)
    path, data = saved(tmp_path)
    size = data.stat().st_size
    assert (data.name, path.stat().st_size < 10_000) == ("m.onnx.data", True)
    save_onnx(load_onnx(path)[0], path, {})
    assert data.stat().st_size == size
    assert_right(path)


def test_saving_copies_no_weights(tmp_path):
    graph = graph_of("float[1,2000] x", "y=MatMul(x,w)", w=(2000, 2000))
    simplify(graph)
    tracemalloc.start()
    save_onnx(graph, tmp_path / "m.onnx", {})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2_000_000  # of 16 MB


def test_strings_survive(tmp_path):
    graph = graph_of("int64[1] x", "y=Gather(words,x)", words=np.array(["a", "é"], object))
    simplify(graph)
    [path] = save_onnx(graph, tmp_path / "m.onnx", {})
    assert run(load_onnx(path)[0], {"x": np.array([1])})[0].tolist() == ["é"]


@pytest.mark.parametrize(
    "content", [None, b"", b"<html>Not found</html>", dense().SerializeToString()[:5000]], ids=range(4)
)
def test_a_bad_file_is_a_model_error(tmp_path, content):
    if content is not None:
        (tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(ModelError, match=r"m\.onnx"):
        load_onnx(tmp_path / "m.onnx")


@pytest.mark.parametrize(
    ("location", "message"),
    [
        ("../weights", "outside its folder"),
        ("link", "outside its folder"),
        ("gone", "missing"),
        ("short", "damaged"),
    ],
)
def test_external_data_comes_only_from_the_models_folder(tmp_path, location, message):
    folder = tmp_path / "model"
    folder.mkdir()
    (tmp_path / "weights").write_bytes(bytes(16))
    (folder / "link").symlink_to(tmp_path / "weights")
    (folder / "short").write_bytes(bytes(8))
    model = model_of("float[4] x", "y=Add(x,w)", w=(4,))
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], location)
    model.graph.initializer[0].ClearField("raw_data")
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(ModelError, match=message):
        load_onnx(folder / "m.onnx")
