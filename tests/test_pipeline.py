"""What the stages promise together: light imports, any CPU, names as data, and a trace of the rules."""

import os
import subprocess
import sys

import onnx
import pytest
import tensorflow as tf

import tfgraft
from old_graphs import (
    assert_close,
    conv,
    old_graph,
    run_graph,
    run_onnx,
    save_checkpoint,
    save_frozen,
    simple_model,
    v1,
    values,
    variable,
)
from onnx_text import model_of
from tfgraft.errors import ParityError
from tfgraft.judge.tensorflow_reference import TensorFlowReference
from tfgraft.sources import graph_def


def python(code, **environment):
    return subprocess.run(
        [sys.executable, "-c", code], env=os.environ | environment, capture_output=True, text=True
    )


def test_graphs_checkpoints_and_saved_models_need_no_import_of_tensorflow():
    simple_model()
    with old_graph() as graph:
        tf.tanh(v1.placeholder(tf.float32, [None, 8], "x") @ variable("w", values(8, 3)), "y")
    save_checkpoint(graph)
    module = tf.Module()
    module.w = tf.Variable(values(8, 3))
    module.call = tf.function(lambda x: x @ module.w, input_signature=[tf.TensorSpec([None, 8])])
    tf.saved_model.save(module, "saved", signatures=module.call)

    done = python("""import sys, tfgraft
for model in ("model.pb", "logs", "saved"):
    assert tfgraft.convert(model, "out.onnx").verdict == "verified"
print({"tensorflow", "tf2onnx", "keras"} & sys.modules.keys())""")

    assert done.stdout == "set()\n", done.stderr


def test_the_verdict_is_the_same_where_onednn_is_on():
    with old_graph() as graph:
        x = tf.bitcast(v1.placeholder(tf.uint8, [None, 8], "x"), tf.quint8)
        tf.quantization.dequantize(x, -1.3, 4.1, "MIN_FIRST", name="y")
    save_frozen(graph)

    done = python("import tfgraft; print(tfgraft.convert('model.pb').verdict)", TF_ENABLE_ONEDNN_OPTS="1")

    assert done.stdout == "verified\n", done.stderr


def test_a_node_whose_name_looks_like_a_helpers():
    with old_graph() as graph:
        x = conv(v1.placeholder(tf.float32, [1, 4, 4, 3], "x"))
        conv(v1.image.resize_nearest_neighbor(x, [8, 8], name="decoder__up"), name="y")

    result = tfgraft.convert(save_frozen(graph), "out.onnx", resize="decoder__up=linear")

    assert [(edit.node, edit.after) for edit in result.edits] == [("decoder__up", "linear")]


def test_an_op_that_only_tf2onnx_translates():
    with old_graph() as graph:
        tf.raw_ops.AdjustContrastv2(
            images=v1.placeholder(tf.float32, [1, 4, 4, 3], "x"), contrast_factor=1.5, name="y"
        )

    assert tfgraft.convert(save_frozen(graph), "out.onnx").verdict == "verified"
    assert_close(run_onnx("out.onnx", x=values(1, 4, 4, 3)), run_graph(graph, x=values(1, 4, 4, 3)))


def test_verbose_says_which_rule_fired_where():
    with old_graph() as graph:
        tf.add(conv(v1.placeholder(tf.float32, [1, 4, 4, 3], "x"), name="conv"), values(4), "bias")
    command = [sys.executable, "-m", "tfgraft", "convert", save_frozen(graph), "-v"]

    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr

    assert "pass DropDropout" in log
    assert any(line.startswith("rule ") and "'bias' (Add)" in line for line in log.splitlines())


def test_a_claim_that_cannot_be_checked_is_reported_as_assumed():
    model = model_of("float[1,2,5] x", 'y=Resize<mode="nearest">(x,,,size)', "float[1,2,9] y", size=[1, 2, 9])
    onnx.save(model, "line.onnx")

    result = tfgraft.convert("line.onnx", "out.onnx", resize="linear")

    assert ["new kernel" in item.reason for item in result.assumed] == [True]


def test_a_trace_that_fails_is_never_passed_over(monkeypatch):
    def fail(*_):
        raise tfgraft.ModelError("no trace")

    with old_graph() as graph:
        tf.nn.softmax(v1.placeholder(tf.float32, [None, 8], "x") @ values(8, 3) * 1e-6, name="y")
    monkeypatch.setattr(TensorFlowReference, "trace", fail)

    with pytest.raises(ParityError, match="could not be compared: no trace"):
        tfgraft.convert(save_frozen(graph), "out.onnx")


def test_a_fault_of_ours_is_not_blamed_on_the_file(monkeypatch):
    monkeypatch.setattr(graph_def, "inline_calls", lambda graph: {}["key"])

    with pytest.raises(tfgraft.TfgraftError, match="a fault in tfgraft"):
        tfgraft.convert(simple_model()[1], "out.onnx")


@pytest.mark.parametrize("library", ["keras", "tf_keras"])
def test_the_api_is_a_good_guest(library):
    done = python(f"""import random, warnings, tfgraft, numpy, tensorflow as tf, {library} as keras
from concurrent.futures import ThreadPoolExecutor
x = keras.Input((2,))
keras.Model(x, keras.layers.Dropout(0.5)(keras.layers.Dense(2)(x))).save("m.keras")
tfgraft.convert("m.keras", "first.onnx")
state = lambda: (random.getstate(), numpy.random.get_state()[1].tolist(), list(warnings.filters))
before = state()
with tf.Graph().as_default() as graph:
    assert tfgraft.convert("m.keras", "m.onnx").verdict == tfgraft.verify("m.keras", "m.onnx").verdict == "verified"
    assert not graph.get_operations() and not tf.executing_eagerly()
with ThreadPoolExecutor(4) as pool:
    list(pool.map(lambda i: tfgraft.convert("m.keras", f"{{i}}.onnx"), range(8)))
print([old == new for old, new in zip(before, state())])""")

    assert done.stdout == "[True, True, True]\n", done.stderr
