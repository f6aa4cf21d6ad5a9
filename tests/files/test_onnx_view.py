"""A view of an ONNX file holds the same model as the file, without its large weights."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

from tfgraft.files import onnx_view
from tfgraft.files.onnx_view import Weights, read_view
from tfgraft.files.ownership import external_data


@pytest.fixture(autouse=True)
def _view_small_files_too(monkeypatch):
    monkeypatch.setattr(onnx_view, "_WHOLE_BYTES", 1)


def random_model(seed):
    random = np.random.default_rng(seed)
    kinds = random.choice(["f4", "f2", "i8", "u1", "?"], 6)
    arrays = [random.integers(0, 3, random.choice([0, 3, 201, 400], 2)).astype(kind) for kind in kinds] + [
        random.random((300, 300)).astype("f4")
    ]
    weights = [numpy_helper.from_array(array, f"w{index}") for index, array in enumerate(arrays)]
    packed = random.bytes(2**16)
    weights.append(helper.make_tensor("nibbles", onnx.TensorProto.INT4, [2**17], packed, raw=True))
    weights.append(helper.make_tensor("listed", onnx.TensorProto.FLOAT, [2**15], random.random(2**15)))
    nodes = [helper.make_node("Identity", [x.name], [f"{x.name}_copy"]) for x in weights]
    return helper.make_model(helper.make_graph(nodes, "g", [], [], weights), doc_string="text" * seed)


@pytest.mark.parametrize("seed", range(5))
def test_a_view_is_the_model(seed):
    onnx.save(model := random_model(seed), path := Path("m.onnx"))

    view = read_view(path)

    assert view.ByteSize() < model.ByteSize() - 300 * 300 * 4
    assert external_data(path) == set()
    for seen, stored in zip(view.graph.initializer, model.graph.initializer, strict=True):
        assert seen.name == stored.name
        assert Weights(Path())(seen).tobytes() == numpy_helper.to_array(stored).tobytes()
    del view.graph.initializer[:], model.graph.initializer[:]
    assert view == model


def test_a_file_that_is_cut_short_has_no_view():
    data = random_model(0).SerializeToString()
    for length in np.random.default_rng(0).integers(2**16, len(data) - 100, 20):
        Path("m.onnx").write_bytes(data[:length])
        with pytest.raises(DecodeError):
            read_view(Path("m.onnx"))
