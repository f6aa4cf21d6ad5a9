"""A user's pass that changes the numbers, and states what they should be."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import onnx_graphsurgeon as gs
import pytest
import tensorflow as tf

import tfgraft
from lite_files import converted, run_all
from old_graphs import assert_close, old_graph, save_frozen, v1, values
from tfgraft.request.recipe_file import load_untrusted_recipe
from tfgraft_passes.claims import Computed
from tfgraft_passes.records import Edit

X = values(4, 8)


def network(x, middle=tf.tanh):
    return middle(middle(x @ values(8, 8)) @ values(8, 8, seed=1)) @ values(8, 3)


@pytest.fixture(params=["frozen", "lite", "onnx"])
def path(request):
    if request.param == "lite":
        return converted(network, [None, 8])
    with old_graph() as graph:
        tf.identity(network(v1.placeholder(tf.float32, [None, 8], "x")), "y")
    path = save_frozen(graph)
    if request.param == "onnx":
        tfgraft.convert(path, path := "in.onnx", verify=False)
    return path


def tanh_to(op, function):
    def swap(graph):
        for node in [node for node in graph.nodes if node.op == "Tanh"][::-1]:
            node.op, claim = op, Computed(node.outputs[0].name, [node.inputs[0].name], function)
            yield Edit("custom", node.name, "Tanh", op, claim=claim)

    return swap


def add_features(graph):
    hidden = next(node.outputs[0] for node in graph.nodes if node.op == "Tanh")
    graph.outputs += graph.layer(op="Softmax", inputs=[hidden], outputs=[gs.Variable("features")])
    yield Edit(
        "custom", "features", "nothing", "an output", claim=Computed("features", [hidden.name], tf.nn.softmax)
    )


add_features.changes_interface = True


def test_inner_tensors_stated_in_numpy(path):
    passes = [tanh_to("Sin", lambda x: np.sin(x.astype("f8")))]
    tfgraft.convert(path, "out.onnx", passes=passes)

    assert_close(run_all("out.onnx", X)[0], network(X, tf.sin).numpy())
    assert tfgraft.verify(path, "out.onnx", passes=passes).verdict == "verified"
    with pytest.raises(tfgraft.RequestError, match=r"passes=\["):
        tfgraft.verify(path, "out.onnx")


def test_a_new_output_stated_in_tensorflow(path):
    tfgraft.convert(path, "out.onnx", passes=[add_features], append="features=argmax")

    assert (run_all("out.onnx", X)[1] == np.argmax(X @ values(8, 8), -1)).all()


def test_a_pass_that_breaks_its_word_is_caught(path):
    with pytest.raises(tfgraft.ParityError):
        tfgraft.convert(path, "out.onnx", passes=[tanh_to("Sin", tf.nn.softsign)])


@pytest.mark.parametrize("path", ["frozen"], indirect=True)
def test_a_bad_statement_is_explained(path):
    def misnamed(graph):
        yield Edit("custom", "y", "", "", claim=Computed("Tanh", ["x"], np.sin))

    with pytest.raises(tfgraft.RequestError, match=r"no tensor.*Tanh:0"):
        tfgraft.convert(path, "out.onnx", passes=[misnamed])
    with pytest.raises(tfgraft.RequestError, match="failed with TypeError"):
        tfgraft.convert(path, "out.onnx", passes=[tanh_to("Sin", lambda: 0)])


def test_steps_after_a_tensor_and_after_an_output(path):
    def negate(graph):
        hidden = next(node.outputs[0] for node in graph.nodes if node.op == "Tanh")
        [reader], [old] = hidden.outputs, graph.outputs
        [reader.inputs[0]] = graph.layer(op="Neg", inputs=[hidden], outputs=["negated"])
        yield Edit("custom", hidden.name, "", "", claim=Computed(hidden.name, [hidden.name], np.negative))
        name, old.name = old.name, "before"
        graph.outputs = graph.layer(op="Exp", inputs=[old], outputs=[gs.Variable(name)])
        yield Edit("custom", name, "", "", claim=Computed(name, ["before"], tf.exp))

    tfgraft.convert(path, "out.onnx", passes=[negate])

    assert_close(run_all("out.onnx", X)[0], np.exp(-network(X)))


def test_a_pass_in_a_recipe_runs_only_if_the_recipe_is_trusted():
    shutil.copytree(Path(__file__).parents[2] / "examples", "project")
    Path("project/cap.toml").write_text('model = "decoder.pb"\npasses = ["custom_pass.py:cap_relus"]')

    result = tfgraft.convert(output="out.onnx", recipe="project/cap.toml")
    assert pickle.loads(pickle.dumps(result)).edits[-1].claim.function == "<lambda>"
    assert tfgraft.verify("project/decoder.pb", "out.onnx", recipe="project/cap.toml").verdict == "verified"
    with pytest.raises(tfgraft.RequestError, match="would run the code"):
        load_untrusted_recipe(Path("project/cap.toml"))
