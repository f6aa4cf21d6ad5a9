import numpy as np
import pytest

from onnx_text import graph_of, ops_of, run
from tfgraft_passes.claims import Layout, NewName, PixelInput
from tfgraft_passes.records import PassError
from tfgraft_passes.runner import run_passes
from tfgraft_passes.simplify.sweeps import simplify
from tfgraft_passes.surgery.image_input import ImageInput
from tfgraft_passes.surgery.ports import ChannelsFirst, Rename

PIXELS = np.random.default_rng(0).integers(0, 256, (2, 5, 6, 3), dtype=np.uint8)


def network():
    body = "a=NCHW(x) b=Conv<pads=[1,1,1,1]>(a,w) y=NHWC(b) top=ReduceMax<keepdims=0>(y,hw)"
    return graph_of("float[n,5,6,3] x", body, "y,top", w=(4, 3, 3, 3), hw=[1, 2])


def test_a_device_interface_leaves_no_transpose_and_the_same_results():
    mean, scale = [120, 110, 100], [0.01, 0.02, 0.03]
    expected, top = run(network(), {"x": np.float32((PIXELS[..., ::-1] - mean) * scale)})
    graph = network()
    steps = [ImageInput("x", mean, scale, True), ChannelsFirst(["x", "y"]), Rename({"x": "a", "y": "x"})]
    edits = run_passes(graph, steps)
    simplify(graph)

    assert [(edit.kind, edit.node, edit.claim) for edit in edits] == [
        ("image_input", "x", PixelInput(tuple(mean), tuple(scale), True)),
        ("nchw", "x", Layout((0, 3, 1, 2))),
        ("nchw", "y", Layout((0, 3, 1, 2))),
        ("rename", "x", NewName("a")),
        ("rename", "y", NewName("x")),
    ]
    assert ops_of(graph) == ["Cast", "Conv", "ReduceMax", "Sub"]
    assert [tensor.name for tensor in graph.outputs] == ["x", "top"]
    got = run(graph, {"a": PIXELS.transpose(0, 3, 1, 2)})
    np.testing.assert_allclose(got[0], expected.transpose(0, 3, 1, 2), atol=1e-4)
    np.testing.assert_allclose(got[1], top, atol=1e-4)


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([ChannelsFirst(["top"])], "spatial"),
        ([ChannelsFirst(["z"])], "no input or output 'z'"),
        ([ImageInput("x", mean=[1, 2])], "one for each channel"),
        ([ImageInput("x", scale=[0])], "no scale may be 0"),
        ([ImageInput("x"), ImageInput("x")], "only a float input"),
        ([Rename({"x": "y"})], "a name of its own"),
        ([Rename({"x": ""})], "a name of its own"),
    ],
)
def test_a_request_that_does_not_fit_is_refused(steps, message):
    with pytest.raises(PassError, match=message):
        run_passes(network(), steps)
