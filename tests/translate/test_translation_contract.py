"""Names, sharing, refusals, user handlers, old ops and the documentation."""

import re
from pathlib import Path

import numpy as np
import onnx_graphsurgeon as gs
import pytest
import tensorflow as tf
from control_cases import CASES, loop
from translation import Traced, assert_same, ints, normal, op_counts, run, texts, uniform

import tfgraft
from old_graphs import run_onnx
from onnx_text import model_proto
from tfgraft.errors import CannotTranslateError, UnsupportedError
from tfgraft.graph.ir import Graph, constant, make_node, placeholder
from tfgraft.runtimes.dtypes import DType
from tfgraft.translate.supported import ops_table
from tfgraft.translate.translate import translate
from tfgraft.translate.unsupported import opset_needed, require_supported
from tfgraft_passes.graphs import walk

DOCS = Path(__file__).parents[2] / "docs"
X, IMAGE, KERNEL = normal(4, 3), normal(1, 6, 7, 2), normal(3, 3, 2, 4)
F32 = DType.float32


def one_node(op, x, *constants, tables=None, before=(), **attrs):
    """A node that today's TensorFlow cannot build or run on a CPU, translated and run."""
    graph = Graph()
    names = [graph.add(node) for node in before]
    names.append(graph.add(placeholder("x", DType.of(x.dtype), x.shape)))
    names += [graph.add(constant(f"c{i}", value)) for i, value in enumerate(constants)]
    graph.add(make_node("y", op, *names, **attrs))
    translated = translate(graph, {"x": "x:0"}, {"out": "y:0"}, opset=13, tables=tables or {})
    require_supported(translated)
    return run(translated, x)


def refusal(graph):
    with pytest.raises(UnsupportedError) as caught:
        require_supported(graph)
    return str(caught.value)


def test_tensors_and_nodes_keep_tensorflow_names():
    def model(x):
        y = tf.nn.conv2d(x, KERNEL, 1, "SAME", name="a/conv")
        return loop(2, lambda i, y: [tf.tanh(y, name="step")], y, name="w")

    nodes = {node.name: node for node in walk(Traced(model, IMAGE, legacy=True).check())}
    assert (nodes["a/conv"].op, nodes["a/conv"].outputs[0].name) == ("Conv", "a/conv:0__nchw")
    assert nodes["a/conv"].o().outputs[0].name == "a/conv:0"
    assert (nodes["w/step"].outputs[0].name, nodes["w/step"].outputs[0].shape) == ("w/step:0", [1, 6, 7, 4])


def test_weights_are_not_copied_and_the_source_is_not_changed():
    graph = Graph()
    inputs = graph.add(placeholder("x", F32, IMAGE.shape)), graph.add(constant("w", KERNEL))
    graph.add(make_node("y", "Conv2D", *inputs, T=F32, strides=[1] * 4, padding="SAME"))
    before = repr(graph)
    translated = translate(graph, {"x": "x:0"}, {"out": "y:0"}, opset=18)
    [conv] = [node for node in translated.nodes if node.op == "Conv"]
    assert np.shares_memory(conv.inputs[1].values, KERNEL)
    assert repr(graph) == before


def test_the_same_graph_gives_the_same_bytes():
    traced = Traced(lambda x: [tf.unique(x[0])[0], *CASES["until_large"][0](x)], X)
    assert len({model_proto(traced.translated()).SerializeToString() for _ in range(2)}) == 1


def test_a_long_chain_needs_no_recursion():
    graph = Graph()
    tensor = graph.add(placeholder("x", F32, [2]))
    for i in range(5000):
        tensor = graph.add(make_node(f"n{i}", "Neg", tensor, T=F32))
    assert len(translate(graph, {"x": "x:0"}, {"y": tensor}, opset=18).nodes) == 5001


def test_a_large_fill_is_not_folded():
    graph = Traced(lambda x: x[0, 0] + tf.fill([3000, 3000], 2.0), X).translated()
    assert max(x.values.size for x in graph.tensors().values() if isinstance(x, gs.Constant)) < 10


@pytest.mark.parametrize("legacy", [False, True])
def test_a_scan_is_linear_and_carries_only_its_state(legacy):
    graph = Traced(lambda x: tf.scan(lambda a, y: a * x[0] + y, x), X, dynamic=True, legacy=legacy).check()
    [node] = [node for node in graph.nodes if node.op == "Loop"]
    assert len(node.inputs) == 3  # the trip count, the condition and the running value
    assert op_counts(node.attrs["body"])["ScatterND"] == 0


@pytest.mark.parametrize("dynamic", [(), (0, 1, 2)])
def test_atrous_convolution_is_one_node(dynamic):
    counts = op_counts(
        Traced(lambda x: tf.nn.atrous_conv2d(x, KERNEL, 2, "SAME"), IMAGE, dynamic=dynamic).check()
    )
    assert set(counts) == {"Conv", "Transpose", "Identity"}


@pytest.mark.parametrize(
    ("draw", "mean", "deviation"),
    [
        (lambda shape: tf.random.uniform(shape, seed=1), 0.5, 12**-0.5),
        (lambda shape: tf.random.stateless_normal(shape, [1, 2]), 0, 1),
        (tf.random.truncated_normal, 0, 0.8796),
        (lambda shape: tf.random.stateless_uniform(shape, [1, 2], -2, 3, tf.int32), 0, 2**0.5),
        (lambda shape: tf.random.uniform(shape, -2, 3, tf.int32), 0, 2**0.5),
        (lambda shape: tf.random.categorical(tf.math.log([[0.2, 0.8]]), shape[0]), 0.8, 0.4),
        (lambda shape: tf.random.shuffle(tf.range(shape[0]) % 2), 0.5, 0.5),
    ],
)
def test_random_ops_keep_their_distribution(draw, mean, deviation):
    x = np.zeros(40_000, np.float32)
    graph = Traced(lambda x: draw(tf.shape(x)), x).translated()
    require_supported(graph)
    [sample] = run(graph, x)
    np.testing.assert_allclose([sample.mean(), sample.std()], [mean, deviation], atol=0.05)


@pytest.mark.parametrize("stateless", [False, True])
def test_gamma_draws_have_tensorflows_distribution(stateless):
    def draw(alpha):
        return (
            tf.random.stateless_gamma([20_000, 4], [1, 2], alpha)
            if stateless
            else tf.random.gamma([20_000], alpha)
        )

    alpha = np.array([0.2, 1, 3.5, 400], np.float32)
    require_supported(graph := Traced(draw, alpha).translated())
    quantiles = np.sort(tf.math.igamma(alpha, run(graph, alpha)[0]), axis=0)
    assert (
        np.abs(quantiles - np.linspace(0, 1, 20_000)[:, None]).max() < 0.025
    )  # by chance once in 10**10 runs


def test_a_policy_that_draws_from_a_dirichlet_distribution_needs_no_flag():
    @tf.function(input_signature=[tf.TensorSpec([None, 4], tf.float32, "x")])
    def policy(x):
        draws = tf.random.gamma([], tf.nn.softplus(x @ X) + 1)
        return draws / tf.reduce_sum(draws, -1, keepdims=True)

    tfgraft.convert(policy, "m.onnx")
    assert not np.array_equal(*np.split(run_onnx("m.onnx", x=np.ones((2, 4), "f4")), 2))


def test_a_transposed_convolution_of_open_size_is_one_node():
    def model(x):
        shape = tf.shape(x)
        return tf.nn.conv2d_transpose(
            x, KERNEL[..., :2], [shape[0], shape[1] * 2, shape[2] * 2, 2], 2, "SAME"
        )

    assert set(op_counts(Traced(model, IMAGE, dynamic=(0, 1, 2)).check())) == {
        "ConvTranspose",
        "Transpose",
        "Identity",
    }


def test_random_ops_name_the_opsets_that_run_them():
    assert "--opset 21 or lower" in refusal(Traced(lambda x: x + tf.random.normal([3]), X).translated(22))


def test_channels_first():
    x, to_first = IMAGE.transpose(0, 3, 1, 2), [0, 3, 1, 2]
    layout = {"T": F32, "data_format": "NCHW"}
    window = {**layout, "strides": [1, 1, 2, 1], "padding": "SAME"}
    channels = [uniform(1, 2, 2) for _ in range(4)]
    for got, want in [
        (one_node("Conv2D", x, KERNEL, **window), tf.nn.conv2d(IMAGE, KERNEL, [2, 1], "SAME")),
        (
            one_node("AvgPool", x, ksize=[1, 1, 3, 2], **window),
            tf.nn.avg_pool2d(IMAGE, [3, 2], [2, 1], "SAME"),
        ),
        (one_node("BiasAdd", x, channels[0], **layout), IMAGE + channels[0]),
        (
            one_node("FusedBatchNorm", x, *channels, is_training=False, epsilon=0.1, **layout),
            tf.nn.batch_normalization(IMAGE, *channels[2:], channels[1], channels[0], 0.1),
        ),
    ]:
        assert_same(got, [tf.transpose(want, to_first)])


@pytest.mark.parametrize("scaled", [True, False])
def test_retired_ops(scaled):
    mean, variance, offset, scale = channels = [uniform(1, 2, 2) for _ in range(4)]
    attrs = {"T": F32, "variance_epsilon": 0.1, "scale_after_normalization": scaled}
    want = tf.nn.batch_normalization(IMAGE, mean, variance, offset, scale if scaled else None, 0.1)
    assert_same(one_node("BatchNormWithGlobalNormalization", IMAGE, *channels, **attrs), [want])
    assert_same(one_node("TopK", X, k=2, T=F32), [tf.math.top_k(X, 2).values])


def test_tensor_arrays_whose_flow_starts_as_a_constant():
    graph = Graph()
    x, zero = graph.add(placeholder("x", F32, X.shape)), graph.add(constant("flow", 0, F32))
    handle = graph.add(
        make_node("array", "TensorArrayV2", graph.add(constant("n", 4, DType.int32)), dtype=F32)
    )
    order = graph.add(constant("order", ints(3, 2, 1, 0)))
    flow = graph.add(make_node("fill", "TensorArrayScatterV2", handle, order, x, zero, T=F32))
    y = graph.add(
        make_node("y", "TensorArrayReadV2", handle, graph.add(constant("i", 1, DType.int32)), flow, dtype=F32)
    )
    assert_same(run(translate(graph, {"x": x}, {"out": y}, opset=18), X), [X[2]])


@pytest.mark.parametrize(
    ("keys", "values", "asked"),
    [
        (texts(b"a", b"bc", b""), np.array([4, 5, 6]), texts("bc", "z", "")),
        (np.arange(500)[::-1] * 7, normal(500), np.array([[0, 7, 8], [-1, 3493, 9999]])),
        (np.array([3, 1]), texts(b"three", b"one"), np.array([1, 2, 3])),
    ],
)
def test_lookup_tables(keys, values, asked):
    default = values[:1].reshape(()).copy()
    default[()] = b"?" if values.dtype == object else -1
    types = {"key_dtype": DType.of(keys.dtype), "value_dtype": DType.of(values.dtype)}
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, values), default)
    got = one_node(
        "LookupTableFindV2",
        asked,
        default,
        before=[make_node("table", "HashTableV2", **types)],
        tables={"table": (keys, values)},
        Tin=types["key_dtype"],
        Tout=types["value_dtype"],
    )
    assert_same(got, [table.lookup(tf.constant(asked)).numpy()])


def test_one_report_names_every_op_and_the_cuts():
    def model(x):
        y = tf.math.special.spence(tf.abs(x, "before"), "first")
        y = loop(2, lambda i, y: [tf.math.special.dawsn(y, "second")], y, name="w")[0]
        return tf.nn.relu(y)

    message = refusal(Traced(model, X).translated())
    assert re.search(r"Spence at first\S*: it has no ONNX translation", message)
    assert re.search(r"Dawsn at \S*second", message)
    assert re.search(r"--input w:\d", message)
    assert "--output before" in message


def test_an_unused_op_is_no_obstacle():
    def model(x):
        return tf.cond(x[0, 0] > 0, lambda: (x, tf.math.special.spence(x)), lambda: (-x, x))[0]

    Traced(model, X).check()


def test_a_low_opset_names_the_one_needed():
    graph = Traced(lambda x: tf.bitwise.bitwise_and(x, 5), ints(3)).translated(13)
    assert "needs --opset 18" in refusal(graph)
    assert opset_needed(graph) == 18


def test_a_complex_output_is_refused():
    assert "complex" in refusal(Traced(tf.signal.rfft, X).translated())


def test_a_handler_overrides_refuses_or_fails_for_one_call():
    def refuse(b, x):
        raise CannotTranslateError("it is not wanted")

    traced = Traced(tf.tanh, X)
    graph = traced.check(handlers={"Tanh": lambda b, x: (x * 2).apply("Sigmoid") * 2 - 1})
    assert op_counts(graph)["Tanh"] == 0
    assert "it is not wanted" in refusal(traced.translated(handlers={"Tanh": refuse}))
    assert "ZeroDivisionError" in refusal(traced.translated(handlers={"Tanh": lambda b, x: 1 / 0}))
    assert "shape" in refusal(traced.translated(handlers={"Tanh": lambda b, x: x.gather(0)}))
    assert op_counts(traced.check())["Tanh"] == 1


def test_the_documented_handler_converts(tmp_path, monkeypatch):
    [example] = re.findall(r"```python\n(.*?)```", (DOCS / "handlers.md").read_text(), re.DOTALL)
    monkeypatch.chdir(tmp_path)
    exec(example, {})
    assert (tmp_path / "dawson.onnx").exists()


def test_the_table_of_ops_is_current():
    assert (DOCS / "ops.md").read_text(encoding="utf-8").endswith(ops_table() + "\n")


def test_a_condition_of_unknown_rank_picks_rows():
    specs = [tf.TensorSpec([None, None], tf.bool), tf.TensorSpec([None, 3])]
    model = tf.function(lambda keep, x: tf.compat.v1.where(tf.squeeze(keep), x, -x), input_signature=specs)
    feeds = {"keep": np.array([[True], [False], [False]]), "x": np.arange(9, dtype="f4").reshape(3, 3)}

    assert tfgraft.convert(model, "out.onnx", data=feeds).verdict == "verified"
