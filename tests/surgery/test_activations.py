"""--activation, against TensorFlow's numbers and with wrong edits."""

from functools import partial

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import tfgraft
from lite_files import converted, run_all
from old_graphs import assert_close, old_graph, run_graph, run_onnx, save_frozen, v1, values
from tfgraft.request.notation import ACTIVATIONS
from tfgraft_passes.surgery import activation_sites, swap_activation

X = 3 * values(4, 8)
OWN = {name: getattr(keras.activations, name, None) for name in ACTIVATIONS}
OWN["gelu_tanh"] = lambda x: tf.nn.gelu(x, approximate=True)
SPELT = [
    *(
        (name, function)
        for name, function in OWN.items()
        if name not in ("linear", "hard_sigmoid", "leaky_relu")
    ),
    ("hard_sigmoid:0.1667", keras.activations.hard_sigmoid),
    ("hard_sigmoid:0.2", tf_keras.activations.hard_sigmoid),
    ("swish", tf.nn.silu),
    ("swish", lambda x: x / (1 + tf.exp(-x))),
    ("swish:1.702", lambda x: tf.sigmoid(1.702 * x) * x),
    ("hard_swish", lambda x: x * tf.nn.relu6(x + 3) * 0.16667),
    ("relu6", lambda x: tf.minimum(tf.nn.relu(x), 6)),
    ("relu6", lambda x: tf_keras.backend.relu(x, max_value=6.0)),
    ("leaky_relu:0.2", tf.nn.leaky_relu),
    ("leaky_relu:0.1", lambda x: tf.maximum(0.1 * x, x)),
    ("leaky_relu:0.3", lambda x: 0.65 * x + 0.35 * abs(x)),
    ("elu:0.5", lambda x: keras.activations.elu(x, 0.5)),
    ("gelu", lambda x: 0.5 * x * (1 + tf.math.erf(x / tf.sqrt(2.0)))),
    ("mish", tf_keras.activations.mish),
]


def side_by_side(functions):
    """Each on the input, in a scope of its number."""
    with old_graph() as graph:
        x, results = v1.placeholder(tf.float32, [None, 8], "x"), []
        for number, function in enumerate(functions):
            with tf.name_scope(f"layer_{number}"):
                results.append(function(x))
        tf.stack(results, 1, name="y")
    return save_frozen(graph)


def network(x, first=tf.nn.silu, second=tf.nn.relu):
    with tf.name_scope("first"):
        x = first(x @ values(8, 8) / 3 + values(8))
    with tf.name_scope("second"):
        return second(x @ values(8, 8, seed=1) + values(8))


@pytest.mark.newest
def test_every_spelling_is_recognised():
    rules = [f"{name}=linear" for name in OWN if name != "linear"]
    result = tfgraft.convert(side_by_side(x for _, x in SPELT), "out.onnx", outputs="y", activation=rules)

    found = sorted((int(x.node.split("/")[0][6:]), x.before) for x in result.edits if x.kind == "activation")
    assert found == [(number, name) for number, (name, _) in enumerate(SPELT)]
    assert_close(run_onnx("out.onnx", x=X), np.stack([X] * len(SPELT), 1))


@pytest.mark.parametrize("source", ["pb", "onnx", "tflite"])
@pytest.mark.newest
def test_every_activation_is_tensorflows(source):
    leaky = [partial(tf.nn.leaky_relu, alpha=0.5 + i / 99, name=f"layer_{i}/leaky") for i in range(len(OWN))]
    rules, path = [f"layer_{number}={name}" for number, name in enumerate(OWN)], side_by_side(leaky)
    if source == "tflite":
        path = converted(lambda x: tf.stack([function(x) for function in leaky], 1), [None, 8])
    if source == "onnx":
        tfgraft.convert(path, path := "in.onnx", verify=False)
    tfgraft.convert(path, "out.onnx", activation=rules)

    assert_close(run_all("out.onnx", X)[0], np.stack([function(X) for function in OWN.values()], 1))


def save(kind):
    module = tf.Module()
    module.f = tf.function(
        lambda x: network(x), input_signature=[tf.TensorSpec([None, 8], name="x")], autograph=False
    )
    if kind == "saved model":
        tf.saved_model.save(module, "model", module.f)
        return "model"
    if kind == "lite":
        return converted(network, [None, 8])
    with old_graph() as graph:
        tf.identity(network(v1.placeholder(tf.float32, [None, 8], "x"), lambda x: x * tf.sigmoid(x)), "y")
    path = save_frozen(graph)
    if kind == "onnx":
        tfgraft.convert(path, path := "in.onnx", verify=False)
    return path


@pytest.mark.parametrize("kind", ["frozen", "saved model", "lite", "onnx"])
@pytest.mark.newest
def test_a_swap_is_recorded_and_its_drift_reported(kind):
    result = tfgraft.convert(path := save(kind), "out.onnx", activation={"silu": "hard_swish", "relu": "elu"})

    assert_close(run_all("out.onnx", X)[0], network(X, keras.activations.hard_swish, tf.nn.elu).numpy())
    assert 0.01 < max(result.drift.values()) < 2
    assert tfgraft.verify(path, "out.onnx").verdict == "verified"


@pytest.mark.parametrize("library", [keras, tf_keras])
def test_a_keras_layer_by_its_name(library):
    def model(middle):
        layers = [library.layers.Activation(x, name=name) for x, name in (("swish", "a"), (middle, "b"))]
        return library.Sequential([library.Input((8,)), *layers])

    tfgraft.convert(model("gelu"), "out.onnx", activation="b=relu6")

    assert_close(run_all("out.onnx", 3 * X)[0], model("relu6")(3 * X).numpy())


@pytest.mark.parametrize("functional", [False, True])
def test_inside_a_loop(functional):
    def looped(activation):
        with old_graph(functional) as graph:
            x = v1.placeholder(tf.float32, [None, 8], "x")
            step = lambda i, h: (i + 1, activation(h @ values(8, 8) / 4) + activation(x))  # noqa: E731
            tf.identity(tf.while_loop(lambda i, _: i < 3, step, (0, x))[1], "y")
        return graph

    tfgraft.convert(
        save_frozen(looped(lambda x: x * tf.sigmoid(x))), "out.onnx", outputs="y", activation="swish=relu6"
    )

    assert_close(run_onnx("out.onnx", x=X), run_graph(looped(tf.nn.relu6), x=X))


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("third=relu", r"matches no activation. The model has 1 swish \(as at first/"),
        ("sigmoid=hard_sigmoid", "matches no activation"),
        ("second:swish=relu", "matches no activation"),
        ("relu", "Write it as GLOB=NAME"),
        ("relu=swoosh", "swish"),
        ("relu=tanh:2", "take a number"),
    ],
)
def test_refusals_name_the_next_step(rule, message):
    with pytest.raises(tfgraft.RequestError, match=message):
        tfgraft.convert(save("frozen"), "out.onnx", activation=rule)


def test_a_prelu_and_a_clip_hold_no_relu():
    clips = lambda x: tf.clip_by_value(x, 0, 1), lambda x: tf.minimum(tf.nn.relu(x), 20)
    path = side_by_side([lambda x: tf.nn.relu(x) - values(8) * tf.nn.relu(-x), *clips])
    with pytest.raises(tfgraft.RequestError, match="has none"):
        tfgraft.convert(path, "out.onnx", activation="relu=relu6")


def test_a_quantised_layer_is_refused():
    with pytest.raises(tfgraft.RequestError, match="quantised"):
        tfgraft.convert(converted(lambda x: network(x, tf.tanh), [1, 8], kind="int8"), activation="tanh=relu")


@pytest.mark.parametrize("kind", ["frozen", "lite", "onnx"])
@pytest.mark.parametrize("fault", ["formula", "input"])
def test_a_wrong_swap_is_caught(monkeypatch, kind, fault):
    def one_step_early(graph):
        site = activation_sites.activation_sites(graph)[0]
        return [site._replace(source=graph.inputs[0])]

    path = save(kind)
    if fault == "formula":
        wrong = {"hard_swish": lambda op, x, _: op("Mul", x, op("HardSigmoid", x))}
        monkeypatch.setattr(swap_activation, "SPELLINGS", wrong)
    else:
        monkeypatch.setattr(swap_activation, "activation_sites", one_step_early)
    with pytest.raises(tfgraft.ParityError):
        tfgraft.convert(path, "out.onnx", activation="swish=hard_swish")


@pytest.mark.parametrize("kind", ["frozen", "saved model", "lite", "onnx"])
def test_a_missed_swap_is_caught(monkeypatch, kind):
    path = save(kind)
    monkeypatch.setattr(
        swap_activation, "activation_sites", lambda x: activation_sites.activation_sites(x)[1:]
    )
    with pytest.raises(tfgraft.ParityError, match=r"selects the swish at .*first"):
        tfgraft.convert(path, "out.onnx", activation="*=relu6")


@pytest.mark.parametrize(
    "hidden",
    [
        lambda x: 2 * x * tf.sigmoid(x),
        lambda x: x * (x[:, ::-1] * tf.sigmoid(x)),
        lambda x: x * tf.reshape(tf.sigmoid(tf.reshape(x, [-1])), tf.shape(x)),
        pytest.param(
            lambda x: tf.cast(tf.nn.silu(tf.cast(x, tf.bfloat16)), tf.float32), marks=pytest.mark.newest
        ),
    ],
)
def test_a_swish_that_cannot_be_swapped_is_not_left_in_silence(hidden):
    with pytest.raises(tfgraft.ParityError, match="selects the swish at layer_1/"):
        tfgraft.convert(side_by_side([tf.nn.silu, hidden]), "out.onnx", activation="swish=hard_swish")


@pytest.mark.parametrize("source", ["pb", "onnx"])
@pytest.mark.parametrize(
    "name", ["relu", "relu6", "sigmoid", "tanh", "softplus", "elu", "hard_sigmoid", "swish"]
)
@pytest.mark.newest
def test_a_part_of_another_activation_was_not_missed(name, source):
    others = (
        lambda x: tf.nn.relu(x) - values(8) * tf.nn.relu(-x),
        lambda x: x[:, ::-1] * tf.sigmoid(x) * OWN[name](tf.constant(0.5)),
    )
    functions = [*(x for _, x in SPELT), *others]
    path = side_by_side(
        [lambda x, f=f, i=i: f(x @ values(8, 8, seed=i) / 3) for i, f in enumerate(functions)]
    )
    if source == "onnx":
        tfgraft.convert(path, path := "in.onnx", verify=False)
    assert tfgraft.convert(path, "out.onnx", activation=f"{name}=mish").verdict == "verified"


def test_a_wildcard_leaves_gates_alone():
    result = tfgraft.convert(side_by_side([tf.nn.relu, tf.sigmoid, tf.tanh]), "out.onnx", activation="*=elu")

    assert_close(run_onnx("out.onnx", x=X), np.stack([tf.nn.elu(X), tf.sigmoid(X), tf.tanh(X)], 1))
    assert {skip.node for skip in result.skipped} == {"layer_1/Sigmoid", "layer_2/Tanh"}


def test_the_halves_of_a_crelu_are_relus():
    path = side_by_side([lambda x: tf.concat([tf.nn.relu(x), tf.nn.relu(-x)], 1)])
    tfgraft.convert(path, "out.onnx", activation="relu=elu")

    assert_close(run_onnx("out.onnx", x=X)[:, 0], np.hstack([tf.nn.elu(X), tf.nn.elu(-X)]))
