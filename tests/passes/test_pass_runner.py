import numpy as np
import onnx_graphsurgeon as gs
import pytest

from onnx_text import graph_of, ops_of, run
from tfgraft_passes.graphs import replace_uses, tidy, walk
from tfgraft_passes.records import Edit, PassError
from tfgraft_passes.runner import run_passes
from tfgraft_passes.simplify.sweeps import simplify

BRANCHES = "a=Neg(x) dead=Abs(x) y=If(c)<then_branch=t()=>(u){u=Exp(a)}, else_branch=e()=>(v){v=Neg(x)}>"


def branches():
    return graph_of("float[2] x, bool c, float[1] unused", BRANCHES, "float[2] y")


def test_tidy_sorts_by_what_bodies_read_and_keeps_inputs():
    graph = branches()
    graph.nodes.reverse()
    tidy(graph)
    assert [node.op for node in graph.nodes] == ["Neg", "If"]
    assert len(graph.inputs) == 3
    assert len({node.name for node in walk(graph)}) == 4


def test_replacing_a_tensor_reaches_bodies_and_keeps_their_outputs():
    graph = branches()
    for node in [node for node in walk(graph) if node.op == "Neg"]:
        replace_uses(graph, node.outputs[0], node.inputs[0])
    tidy(graph)
    assert ops_of(graph) == ["Exp", "Identity", "If"]
    x = np.float32([1, 2])
    for condition, expected in ((True, np.exp(x)), (False, x)):
        [y] = run(graph, {"x": x, "c": np.array(condition), "unused": x[:1]})
        np.testing.assert_allclose(y, expected, rtol=1e-6)


def test_a_deep_graph_in_reverse_order_needs_no_recursion():
    body = " ".join(f"t{i + 1}=Add(t{i},one)" for i in reversed(range(3000)))
    graph = graph_of("float[1] t0", body, "t3000", one=1.0)
    simplify(graph)
    assert run(graph, {"t0": np.float32([0])}) == [3000]


def harmless(graph):
    yield Edit("custom", "y", "before", "after")


def crashes(graph):
    raise KeyError("oops")


def renames(graph):
    graph.outputs[0].name = "other"


def makes_a_cycle(graph):
    graph.nodes[0].inputs[0] = graph.outputs[0]


def reads_nothing(graph):
    graph.nodes[0].inputs[0] = gs.Variable("ghost")


def yields_text(graph):
    yield "done"


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (crashes, "crashes crashed with KeyError"),
        (renames, "changes_interface"),
        (makes_a_cycle, "cycle"),
        (reads_nothing, "'ghost', which nothing defines"),
        (yields_text, "neither an Edit nor a Skip"),
    ],
)
def test_a_faulty_pass_is_named_with_those_before_it(step, message):
    with pytest.raises(PassError, match=f"{message}.*already run: harmless"):
        run_passes(branches(), [harmless, step])


def test_records_come_back_in_order():
    assert [edit.kind for edit in run_passes(branches(), [harmless, harmless])] == ["custom"] * 2
