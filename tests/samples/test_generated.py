"""Generated samples suit models that answer only some inputs."""

import tensorflow as tf

import tfgraft
from old_graphs import assert_close, old_graph, run_graph, run_onnx, save_frozen, v1, values
from tfgraft.results import Port
from tfgraft.samples.generated import Generator


def test_an_integer_that_is_an_offset_leaves_something_to_compare():
    ports = [Port("x", "float32", (2, None, 3)), Port("offset", "int32", ())]

    def run(feeds):
        assert feeds["x"].shape[1] < 100, "a longer input does not help, and may take long"
        return {"y": feeds["x"][:, 4 * feeds["offset"] + 4 :]}

    answers = [expected["y"] for _, expected in Generator(ports, {}).samples(run, lambda: False)]

    assert len(answers) > 1
    assert all(answer.size for answer in answers)


def test_a_graph_that_takes_only_multiples_of_its_own_size_is_checked():
    with old_graph() as graph:
        groups = tf.reshape(v1.placeholder(tf.float32, [None, 3], "x"), [18, -1, 3])
        tf.reduce_max(groups, 1, name="y")

    tfgraft.convert(save_frozen(graph), "out.onnx")

    assert_close(run_onnx("out.onnx", x=values(54, 3)), run_graph(graph, x=values(54, 3)))
