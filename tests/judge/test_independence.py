"""A fault in any reader, or in any change to a graph, ends in exit 1: the judge shares none of that code."""

from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import keras
import numpy as np
import onnx
import pytest
import tensorflow as tf
from google.protobuf import text_format

import tfgraft
from old_graphs import (
    assert_close,
    conv,
    dense,
    old_graph,
    run_onnx,
    save_checkpoint,
    save_frozen,
    simple_model,
    v1,
    values,
    variable,
)
from onnx_text import model_of
from tfgraft.files import onnx_view
from tfgraft.judge import tensorflow_reference
from tfgraft.prepare import (
    batch_norm,
    branches,
    bypass,
    coin_flips,
    interface,
    state,
    switches,
    upsampling,
)
from tfgraft.prepare import prepare as preparing
from tfgraft.runtimes.tensorflow import RunError
from tfgraft.sources import graph_def, inline, saved_model, traced, variables


def assert_caught(monkeypatch, model, owner, name, fault, **options):
    """The model converts as it is, and fails once `owner.name` has become `fault(the real one, ...)`."""
    tfgraft.convert(model, "right.onnx", **options)
    real = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args, **named: fault(real, *args, **named))

    with pytest.raises(tfgraft.ParityError) as caught:
        tfgraft.convert(model, "wrong.onnx", **options)

    assert caught.value.exit_code == 1
    assert not Path("wrong.onnx").exists()


def doubled(real, *args):
    value = real(*args)
    return value * 2 if value.dtype.kind == "f" else value


def doubled_constant(real, *args):
    node = real(*args)
    return replace(node, value=node.value * 2)


def with_variables():
    with old_graph() as graph:
        tf.tanh(v1.placeholder(tf.float32, [None, 8], "x") @ variable("w", values(8, 3) / 4), "y")
    return graph


def text_graph():
    Path("model.pbtxt").write_text(text_format.MessageToString(simple_model()[0].as_graph_def()))
    return "model.pbtxt"


def old_saved_model():
    with (graph := with_variables()).as_default(), v1.Session() as session:
        session.run(v1.global_variables_initializer())
        ports = ({name: graph.get_tensor_by_name(f"{name}:0")} for name in "xy")
        v1.saved_model.simple_save(session, "saved", *ports)
    return "saved"


def keras_model():
    return keras.Sequential([keras.Input((8,)), keras.layers.Dense(3, "tanh")])


def keras_file(name):
    model = keras_model()
    model.export(name) if name == "saved" else model.save(name)
    return name


def function():
    weights = tf.constant(values(8, 3) / 4)
    return tf.function(lambda x: tf.tanh(x @ weights), input_signature=[tf.TensorSpec([None, 8])])


@pytest.mark.parametrize(
    ("make", "owner", "name", "fault"),
    [
        pytest.param(lambda: simple_model()[1], graph_def, "_array", doubled, id="frozen graph"),
        pytest.param(text_graph, graph_def, "_array", doubled, id="text graph"),
        pytest.param(
            lambda: save_checkpoint(with_variables()), variables.Checkpoint, "read", doubled, id="ckpt"
        ),
        pytest.param(old_saved_model, variables.Checkpoint, "read", doubled, id="SavedModel 1"),
        pytest.param(lambda: keras_file("saved"), variables.Checkpoint, "read", doubled, id="SavedModel 2"),
        pytest.param(lambda: keras_file("m.keras"), traced, "_constant", doubled_constant, id="keras"),
        pytest.param(lambda: keras_file("m.h5"), traced, "_constant", doubled_constant, id="h5"),
        pytest.param(keras_model, traced, "_constant", doubled_constant, id="live Keras"),
        pytest.param(function, traced, "_constant", doubled_constant, id="tf.function"),
    ],
)
def test_a_reader_that_doubles_the_weights(monkeypatch, make, owner, name, fault):
    assert_caught(monkeypatch, make(), owner, name, fault)


def test_an_onnx_reader_that_doubles_the_weights(monkeypatch):
    onnx.save(model_of("float[n,8] x", "y=MatMul(x,w)", "float[n,3] y", w=(8, 3)), "model.onnx")

    assert_caught(monkeypatch, "model.onnx", onnx_view.Weights, "__call__", doubled)


def calls_with_two_inputs():
    module = tf.Module()
    inner = tf.function(lambda a, b: a - 2 * b)
    module.call = tf.function(lambda a, b: {"y": inner(a, b)}, input_signature=[tf.TensorSpec([None, 4])] * 2)
    tf.saved_model.save(module, "saved", signatures=module.call)
    return "saved"


def test_a_signature_read_the_wrong_way_round(monkeypatch):
    def swap(real, signature):
        inputs, outputs = real(signature)
        return dict(zip(inputs, reversed(inputs.values()), strict=True)), outputs

    assert_caught(monkeypatch, calls_with_two_inputs(), saved_model, "_interface", swap)


def test_a_call_inlined_with_its_arguments_swapped(monkeypatch):
    def swap(real, graph, call, body, arguments):
        real(
            graph,
            call,
            body,
            arguments[::-1] if any(x.op == "Sub" for x in body.walk()) and not done else arguments,
        )
        done.append(call)

    done = []
    assert_caught(monkeypatch, calls_with_two_inputs(), inline, "splice", swap)


def network(middle, shape=(None, 8), layer=dense):
    with old_graph() as graph:
        tf.identity(layer(middle(layer(v1.placeholder(tf.float32, shape, "x")))), "y")
    return graph


def switched(x):
    return tf.cond(v1.placeholder(tf.bool, [], "flag"), lambda: tf.nn.dropout(x, 0.5) * 2, lambda: x)


def scaled(x):
    return x * v1.placeholder(tf.float32, [], "gain")


def layer_to_bypass(x):
    with tf.name_scope("extra"):
        return tf.sin(x)


def coin(x):
    return tf.cond(tf.random.uniform([]) < 0.8, lambda: x + dense(x, seed=3), lambda: x)


def other_value(real, graph, tensor, value, *rest):
    real(graph, tensor, not value if isinstance(value, bool) else value + 1, *rest)


def negated(real, graph, tensor, node):
    return real(graph, tensor, replace(node, op="Neg"))


def other_branch(real, node, known):
    value = real(node, known)
    return ~value if value is not None and node.op == "Const" and value.dtype == bool else value


def arms_swapped(real, graph, join, gates, arms):
    real(graph, join, gates, arms[::-1])


def loses_a_step(real, graph, *rest):
    for node in graph.nodes_of({"Tanh"})[:1]:
        node.op = "Identity"
    real(graph, *rest)


@pytest.mark.parametrize(
    ("middle", "owner", "name", "fault", "options"),
    [
        (switched, switches, "pin", other_value, {}),
        (switched, branches, "scalar_result", other_branch, {"set": {"flag": False}}),
        (scaled, interface, "pin", other_value, {"set": {"gain": 0.5}}),
        (layer_to_bypass, bypass, "substitute", negated, {"bypass": "extra"}),
        (coin, coin_flips, "compute_both_branches", arms_swapped, {}),
        (switched, preparing, "confine", loses_a_step, {}),
        (switched, preparing, "prune", loses_a_step, {}),
        (switched, preparing, "drop_orphaned_updates", loses_a_step, {}),
        (switched, preparing, "drop_control_edges", loses_a_step, {}),
        (switched, preparing, "trim_bundles", loses_a_step, {}),
        (switched, branches, "rewire", loses_a_step, {}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_faulty_change_to_the_graph(monkeypatch, middle, owner, name, fault, options):
    assert_caught(monkeypatch, save_frozen(network(middle)), owner, name, fault, outputs="y", **options)


def test_a_cut_at_another_tensor(monkeypatch):
    path = save_frozen(network(lambda x: tf.sin(tf.identity(x, "before"), "after")))

    def earlier(real, graph, tensor, shape):
        return real(graph, "before:0", shape)

    assert_caught(monkeypatch, path, interface, "cut", earlier, inputs="after")


def test_variables_frozen_to_other_values(monkeypatch):
    def halving(real, source, graph, load):
        real(source, graph, load)
        graph.nodes["w"].value = graph.nodes["w"].value / 2

    assert_caught(monkeypatch, save_checkpoint(with_variables()), preparing, "freeze", halving)


def test_repeats_replaced_by_another_resize(monkeypatch):
    path = save_frozen(network(lambda x: tf.repeat(tf.repeat(x, 2, 1), 2, 2), (1, 4, 4, 3), conv))

    def off_centre(real, graph, image, name, factors, op):
        real(graph, image, name, factors, op)
        graph.nodes[name].set(half_pixel_centers=False)

    assert_caught(monkeypatch, path, upsampling, "resize_by", off_centre, resize="linear")


def test_a_range_update_skipped_wrongly(monkeypatch):
    def quantised(x):
        high = v1.assign(variable("high", np.float32(0.5)), tf.reduce_max(x))
        return tf.quantization.fake_quant_with_min_max_vars(x, -1.0, high)

    def takes_the_batch(real, graph, name):
        graph.nodes[name].inputs.reverse()
        real(graph, name)

    assert_caught(
        monkeypatch, save_checkpoint(network(quantised)), state, "skip_update", takes_the_batch, outputs="y"
    )


def paired_by_name(x):
    """A batch norm whose update ops are gone, so that only names lead to its statistics."""
    names = ("gamma", "beta", "moving_mean", "moving_variance")
    gamma, beta, *_ = (variable(f"bn/{name}", 0.5 + values(4, seed=i) ** 2) for i, name in enumerate(names))
    return v1.nn.fused_batch_norm(x, gamma, beta, is_training=True, name="bn/norm")[0]


def keys_swapped(real, *args):
    mean, variance = real(*args)
    return [replace(mean, statistic=variance.statistic), replace(variance, statistic=mean.statistic)]


def values_swapped(real, *args):
    mean, variance = real(*args)
    return [replace(mean, value=variance.value), replace(variance, value=mean.value)]


def wired_crosswise(real, graph, stored):
    real(graph, dict(zip(stored, reversed(stored.values()), strict=True)))


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("_from_checkpoint", keys_swapped),
        ("_from_checkpoint", values_swapped),
        ("use_statistics", wired_crosswise),
    ],
)
def test_mean_and_variance_swapped(monkeypatch, name, fault):
    prefix = save_checkpoint(network(paired_by_name, (None, 4, 4, 3), conv))

    assert_caught(monkeypatch, prefix, batch_norm, name, fault, outputs="y")


def test_a_rewrite_that_grappler_gets_wrong_is_no_false_alarm():
    with old_graph() as graph:
        x = v1.placeholder(tf.float32, [None, 8], "x")
        tf.maximum(2 * x, x, "y")

    tfgraft.convert(save_frozen(graph), "out.onnx")

    assert_close(run_onnx("out.onnx", x=values(2, 8)), np.maximum(2 * values(2, 8), values(2, 8)))


@pytest.mark.parametrize("parts_load", [True, False])
def test_a_large_model_is_loaded_once_at_a_time_and_still_judged(parts_load, monkeypatch):
    def refuse(*_):
        raise RunError("no parts")

    def swap_op(graph):
        next(node for node in graph.nodes if node.op == "Tanh").op = "Sigmoid"
        return []

    with old_graph() as graph:
        tf.tanh(v1.placeholder(tf.float32, [None, 8], "x") @ np.eye(8, dtype="f4"), "y")
    monkeypatch.setattr(tensorflow_reference, "_LARGE", 1)
    if not parts_load:
        monkeypatch.setattr(tensorflow_reference, "start_part", refuse)

    assert tfgraft.convert(save_frozen(graph), "m.onnx").verdict == "verified"
    with pytest.raises(tfgraft.ParityError):
        tfgraft.convert(save_frozen(graph), "m.onnx", passes=[swap_op])


@pytest.mark.parametrize("differs", [False, True])
def test_a_keras_model_s_graph_takes_over_only_if_it_gives_what_a_call_does(differs):
    calls = []

    class Counted(keras.layers.Layer):
        def call(self, x):
            calls.append(tf.executing_eagerly())
            return 2 * x if differs and sum(calls) >= 8 and calls[-1] else x

    model = keras.Sequential([keras.Input([4]), keras.layers.Dense(4), Counted()])
    data = list(np.random.default_rng(0).normal(size=(30, 2, 4)).astype("f4"))

    with pytest.raises(tfgraft.ParityError) if differs else nullcontext():
        tfgraft.convert(model, "m.onnx", data=data)
    assert (sum(calls) >= 30) == differs
