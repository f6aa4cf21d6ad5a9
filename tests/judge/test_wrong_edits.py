"""Seeds a fault into a stage of conversion. Verification must refuse the result, with exit 1."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import tfgraft
from old_graphs import (
    conv,
    dense,
    floor_dropout,
    old_graph,
    save_checkpoint,
    save_frozen,
    v1,
    values,
    variable,
)
from tfgraft.prepare import batch_norm, switches
from tfgraft.sources.source import Source
from tfgraft_passes.graphs import walk
from tfgraft_passes.surgery import swap_resize
from tfgraft_passes.surgery.dropout import drop, laws, recognise


def network(middle):
    with old_graph() as graph:
        x = tf.identity(dense(v1.placeholder(tf.float32, [None, 8], "x"), 8), "hidden")
        tf.identity(dense(middle(x), 3, 1), "y")
    return graph


def assert_refused(path, match, **options):
    with pytest.raises(tfgraft.ParityError, match=match) as caught:
        tfgraft.convert(path, "out.onnx", **{"outputs": "y", **options})
    assert caught.value.exit_code == 1
    assert caught.value.result.verdict == "failed"
    assert not Path("out.onnx").exists()


def tensor(graph, name):
    return next(x for node in walk(graph) for x in (*node.inputs, *node.outputs) if x.name == name)


def change_sites(monkeypatch, change):
    monkeypatch.setattr(drop, "find_sites", lambda graph: change(graph, recognise.find_sites(graph)))


@pytest.mark.parametrize("start", ["dropout/truediv:0", "x"], ids=["scale left in", "wrong tensor"])
@pytest.mark.parametrize("has_switch", [False, True])
def test_dropout_rewired_to_another_tensor(monkeypatch, start, has_switch):
    def middle(x):
        return floor_dropout(x, v1.placeholder(tf.float32, []) if has_switch else 0.9)

    def rewire(graph, sites):
        wrong = tensor(graph, start)
        if has_switch and wrong.inputs:
            wrong.inputs[0].inputs[1] = drop.gs.Constant("keep", np.array(0.9, "f4"))
        return [replace(site, inputs=(wrong,)) for site in sites]

    change_sites(monkeypatch, rewire)

    assert_refused(save_frozen(network(middle)), "does not match" if has_switch else "does not confirm")


def test_an_unscaled_mask_replaced_by_one(monkeypatch):
    change_sites(monkeypatch, lambda _, sites: [replace(site, weights=(1.0,)) for site in sites])

    path = save_frozen(network(lambda x: x * tf.floor(0.99 + tf.random.uniform(tf.shape(x)))))

    assert_refused(path, "becomes 1.9.* on average")


def test_a_look_alike_removed(monkeypatch):
    def middle(x):
        gated = tf.multiply(x / 0.5, tf.floor(0.5 + tf.sigmoid(x)), "gate")
        return floor_dropout(gated, 0.5)

    def add_gate(graph, sites):
        gate = tensor(graph, "gate:0")
        law = laws.Law("dropout", "mean", keep=0.5)
        return [
            *sites,
            recognise.Site(
                sites[0].source, (tensor(graph, "hidden:0"),), (1.0,), gate, law, (gate.inputs[0],)
            ),
        ]

    change_sites(monkeypatch, add_gate)

    assert_refused(save_frozen(network(middle)), "edit at gate")


@pytest.mark.parametrize(
    "dropout",
    [lambda x: tf.nn.dropout(x, 0.5), lambda x: tf.nn.experimental.stateless_dropout(x, 0.5, [1, 2])],
)
def test_a_dropout_missed(monkeypatch, dropout):
    change_sites(monkeypatch, lambda *_: [])
    monkeypatch.setattr(drop.Purposes, "of", lambda *_: drop.Verdict(drop.Fate.STAYS))

    assert_refused(save_frozen(network(dropout)), "noise is still in the model", inputs="x[2,8]")


def test_gaussian_noise_missed(monkeypatch):
    monkeypatch.setattr(drop.Purposes, "of", lambda *_: drop.Verdict(drop.Fate.STAYS))

    path = save_frozen(network(lambda x: x + tf.random.normal(tf.shape(x), stddev=0.1)))

    assert_refused(path, "still in the model")


def normalised(flag=None):
    with old_graph() as graph:
        x = conv(v1.placeholder(tf.float32, [None, 4, 4, 3], "x"))
        mean, variance = (
            variable(name, 1 + values(4, seed=i) ** 2) for i, name in enumerate(("mean", "variance"))
        )
        moments = tf.nn.moments(x, [0, 1, 2])
        for stored, statistic in zip((mean, variance), moments, strict=True):
            stored.assign_sub(0.1 * (stored - statistic))
        if flag:
            moments = tf.cond(
                v1.placeholder(tf.bool, [], flag), lambda: moments, lambda: (mean + 0, variance + 0)
            )
        tf.identity(tf.nn.batch_normalization(x, *moments, None, None, 1e-3), "y")
    return save_checkpoint(graph)


def test_moving_statistics_swapped(monkeypatch):
    find = batch_norm._tracked_statistics

    def swapped(*arguments):
        return {
            name: [replace(a, statistic=b.statistic), replace(b, statistic=a.statistic)]
            for name, (a, b) in find(*arguments).items()
        }

    monkeypatch.setattr(batch_norm, "_tracked_statistics", swapped)

    assert_refused(normalised(), "does not confirm")


@pytest.mark.parametrize("guards", ["dropout", "batch norm"])
def test_a_switch_pinned_the_wrong_way(monkeypatch, guards):
    monkeypatch.setattr(switches, "_inference_side", lambda *_: True)

    def middle(x):
        return tf.cond(v1.placeholder(tf.bool, [], "flag"), lambda: floor_dropout(x, 0.5), lambda: x)

    path = save_frozen(network(middle)) if guards == "dropout" else normalised("flag")

    assert_refused(path, "edit at flag", keep_batch_stats=True)


def test_a_resize_on_the_wrong_grid(monkeypatch):
    monkeypatch.setattr(swap_resize, "grid_of", lambda node: "asymmetric")
    with old_graph() as graph:
        tf.identity(tf.image.resize(v1.placeholder(tf.float32, [1, 5, 5, 2], "x"), [9, 9], "nearest"), "y")

    assert_refused(save_frozen(graph), "ResizeBilinear", resize="linear")


def test_a_resize_site_missed(monkeypatch):
    find = swap_resize.resize_sites
    monkeypatch.setattr(swap_resize, "resize_sites", lambda graph: find(graph)[:1])
    with old_graph() as graph:
        x = tf.image.resize(v1.placeholder(tf.float32, [1, 5, 5, 2], "x"), [9, 9], "nearest")
        tf.identity(tf.image.resize(x, [12, 12], "nearest"), "y")

    assert_refused(save_frozen(graph), "it is nearest, and linear was asked for", resize="linear")


def test_weights_mixed_up(monkeypatch):
    read = Source.stored_value
    monkeypatch.setattr(Source, "stored_value", lambda self, name: read(self, {"a": "b", "b": "a"}[name]))

    graph = network(lambda x: x @ variable("a", values(8, 8, seed=4)) @ variable("b", values(8, 8, seed=5)))

    assert_refused(save_checkpoint(graph), "op MatMul")


def test_a_fault_hidden_by_a_saturated_output_shows_in_the_logits():
    with old_graph() as graph:
        logits = tf.matmul(dense(v1.placeholder(tf.float32, [1, 8], "x")), values(6, 3), name="logits")
        tf.argmax(tf.nn.softmax(logits), 1, name="y")

    def scale_weights(graph):
        weights = tensor(graph, "logits:0").inputs[0].inputs[1]
        weights.values = weights.values * 1.5
        return []

    assert_refused(save_frozen(graph), "inner tensor", passes=[scale_weights])


def test_a_size_frozen_into_the_file_shows_at_a_second_size():
    with old_graph() as graph:
        x = v1.placeholder(tf.float32, [None, 4], "x")
        tf.divide(tf.reduce_sum(x, 0), tf.cast(tf.shape(x)[0], tf.float32, "count"), "y")

    def freeze_count(graph):
        tensor(graph, "y:0").inputs[0].inputs[1] = drop.gs.Constant("three", np.array(3, "f4"))
        return []

    assert_refused(save_frozen(graph), "resized", passes=[freeze_count], data=values(3, 4))


def test_outputs_that_are_always_empty_prove_nothing():
    with old_graph() as graph:
        x = v1.placeholder(tf.float32, [6], "x")
        tf.identity(tf.boolean_mask(x, tf.equal(x * x, 4242.0**2)), "y")

    assert_refused(save_frozen(graph), "prove nothing.*--data")
    assert tfgraft.convert("model.pb", "out.onnx", data=np.full(6, 4242, "f4")).verdict == "verified"


def test_a_wrong_rounding_rule_is_not_excused_as_a_tie():
    with old_graph() as graph:
        tf.round(tf.matmul(v1.placeholder(tf.float32, [1, 200], "x"), np.eye(200, dtype="f4")), "y")

    def round_up(graph):
        tensor(graph, "y:0").inputs[0].op = "Ceil"
        return []

    data = np.array([[0.5, *range(199)]], "f4")

    assert_refused(save_frozen(graph), "op Round", passes=[round_up], data=data)


def test_a_tie_that_rounding_breaks_either_way_is_no_fault():
    with old_graph() as graph:
        scores = tf.multiply(v1.placeholder(tf.float32, [1, 2], "x"), [1.0, 3.0], "scores")
        tf.argmax(scores, 1, name="y")

    def round_differently(graph):
        tensor(graph, "scores:0").inputs[0].inputs[1].values = np.array([1, 3.0000005], "f4")
        return []

    result = tfgraft.convert(
        save_frozen(graph), "out.onnx", passes=[round_differently], data=np.array([[3.0, 1.0]])
    )

    assert "ties" in result.checks[0].notes[0]


def test_a_sigmoid_near_zero_is_judged_by_its_logits():
    with old_graph() as graph:
        tf.sigmoid(dense(v1.placeholder(tf.float32, [1, 8], "x"), 1) - 15, "y")

    assert tfgraft.convert(save_frozen(graph), "out.onnx", data=values(1, 8)).verdict == "verified"
