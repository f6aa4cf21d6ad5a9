import numpy as np
import pytest

from onnx_text import assert_simplify_keeps, graph_of, model_of, run
from tfgraft_passes.records import PassError
from tfgraft_passes.runner import run_passes
from tfgraft_passes.simplify.sweeps import simplify
from tfgraft_passes.surgery.bind_shapes import BindShapes

NUMBERS = {"w": (4, 3, 3, 3), "dense": (16, 2), "flat": [-1, 16], "half": 0.5, "hw": [2, 3], "nc": [0, 1]}
CLASSIFIER = "a=Conv(x,w) b=Reshape(a,flat) y=MatMul(b,dense)"


def bound(body, shape, declared="float[?,?,?,?] x"):
    graph = graph_of(declared, body, **NUMBERS)
    edits = run_passes(graph, [BindShapes({"x": shape})])
    simplify(graph)
    return graph, edits


def test_a_bound_shape_reaches_the_outputs_through_float_arithmetic():
    body = """s=Shape(x) a=Gather(s,hw) f=Cast<to=1>(a) m=Mul(f,half) i=Cast<to=7>(m) b=Gather(s,nc)
        t=Concat<axis=0>(b,i) y=Resize(x,,,t)"""
    graph, [edit] = bound(body, [1, 3, 9, 12])
    assert (edit.kind, edit.node, edit.before, edit.after) == ("shape", "x", "[?,?,?,?]", "[1,3,9,12]")
    assert graph.outputs[0].shape == [1, 3, 4, 6]
    assert [node.op for node in graph.nodes] == ["Resize"]


def test_a_new_size_replaces_the_sizes_declared_for_the_old_one():
    graph = graph_of("float[8,3,4,4] x", CLASSIFIER, "float[8,2] y", **NUMBERS)
    run_passes(graph, [BindShapes({"x": ["images", 3, 4, 4]})])
    simplify(graph)
    assert graph.outputs[0].shape == ["images", 2]


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ([1, 5, 4, 4], "Conv.*3 channels, not 5"),
        ([1, 3, 5, 5], "Reshape.*incompatible shapes"),
        ([1, 3, 1, 1], "Conv.*larger than its input"),
        ([1, 3], "rank 4"),
    ],
)
def test_a_shape_that_the_graph_cannot_take_names_the_node(shape, message):
    with pytest.raises(PassError, match=message):
        bound(CLASSIFIER, shape)


def test_an_unknown_input_lists_the_real_ones():
    with pytest.raises(PassError, match=r"no input 'z'.*'x'"):
        run_passes(graph_of("float[1] x", "y=Relu(x)"), [BindShapes({"z": [1]})])


def test_open_dimensions_get_distinct_names():
    graph = graph_of("float[?,?] ids, float[?,length] mask", "y=Add(ids,mask)")
    simplify(graph)
    assert [t.shape for t in graph.inputs] == [["ids_batch", "ids_dim1"], ["mask_batch", "length"]]
    assert graph.outputs[0].shape == [None, None]  # either side may be 1


def test_a_loop_keeps_only_the_dimensions_that_do_not_grow():
    body = """y,z,each=Loop(count,yes,x,x)<body=b(int64 i,bool go,a,c)=>(on,same,longer,size){
        on=Identity(go) same=Relu(a) longer=Concat<axis=0>(c,a) s=Shape(c) size=Cast<to=1>(s)}>"""
    graph = assert_simplify_keeps(model_of("float[2,3] x", body, "y,z,each", count=3, yes=True))
    assert [t.shape for t in graph.outputs] == [[2, 3], [None, 3], [None, 2]]


def test_a_resize_whose_size_depends_on_rounding_declares_none():
    graph = graph_of("float[1,1,7,4] x", "y=Resize(x,,s)", s=np.float32([1, 1, 11 / 7, 2]))
    simplify(graph)
    assert graph.outputs[0].shape == [1, 1, None, 8]
    assert run(graph, {"x": np.ones((1, 1, 7, 4), np.float32)})[0].shape == (1, 1, 11, 8)
