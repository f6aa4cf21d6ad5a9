"""A tiny file that declares a huge model is refused before the memory is spent."""

import tracemalloc
from pathlib import Path

import onnx
import pytest
import tensorflow as tf
from onnx import helper

import tfgraft
from old_graphs import old_graph, v1
from tfgraft import LimitError

FLOAT = 'attr{key:"T" value{type:DT_FLOAT}}'


def assert_refused_cheaply(path, message):
    tracemalloc.start()
    try:
        with pytest.raises(LimitError, match=message):
            tfgraft.convert(path, "out.onnx")
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()


def test_functions_that_each_call_another_twice():
    ports = 'input_arg{name:"a" type:DT_FLOAT} output_arg{name:"r" type:DT_FLOAT}'
    text = 'node{name:"x" op:"Placeholder" attr{key:"dtype" value{type:DT_FLOAT}}} node{name:"y" op:"f30" input:"x"}'
    bodies = [f'node_def{{name:"b" op:"Neg" input:"a" {FLOAT}}} ret{{key:"r" value:"b:y:0"}}']
    bodies += [
        f'node_def{{name:"c" op:"f{i}" input:"a"}} node_def{{name:"b" op:"f{i}" input:"c:r:0"}} '
        f'ret{{key:"r" value:"b:r:0"}}'
        for i in range(30)
    ]
    functions = (f'function{{signature{{name:"f{i}" {ports}}} {body}}}' for i, body in enumerate(bodies))
    Path("model.pbtxt").write_text(f"{text} library{{{' '.join(functions)}}}")

    assert_refused_cheaply("model.pbtxt", "1,000,000 nodes")


def test_onnx_functions_that_each_call_another_twice():
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("own", 1)]

    def call(index, source, result):
        return helper.make_node(f"f{index}", [source], [result], domain="own")

    bodies = [
        [helper.make_node("Neg", ["a"], ["r"])],
        *([call(i, "a", "b"), call(i, "b", "r")] for i in range(30)),
    ]
    functions = [
        helper.make_function("own", f"f{i}", ["a"], ["r"], body, opsets) for i, body in enumerate(bodies)
    ]
    ports = ([helper.make_tensor_value_info(name, 1, [1])] for name in "xy")
    graph = helper.make_graph([call(30, "x", "y")], "g", *ports)
    onnx.save(helper.make_model(graph, opset_imports=opsets, functions=functions, ir_version=9), "model.onnx")

    assert_refused_cheaply("model.onnx", "1,000,000 nodes")


def repeated(count, is_used):
    with old_graph() as graph:
        y = tf.identity(v1.placeholder(tf.float32, [1], "x"), "y")
        constants = [tf.constant(float(i), shape=[1], name=f"c{i}") for i in range(count)]
        tf.add_n([y, *(tf.reduce_sum(x, keepdims=True) for x in constants if is_used)], "z")
    graph_def = graph.as_graph_def()
    for node in graph_def.node[2 : 2 + count]:
        node.attr["value"].tensor.tensor_shape.dim[0].size = 2**27
    Path("model.pb").write_bytes(graph_def.SerializeToString())
    return "model.pb"


def test_many_constants_that_repeat_one_value():
    assert_refused_cheaply(repeated(40, is_used=True), "repeat their values")


def test_such_constants_cost_nothing_unless_they_are_needed():
    assert tfgraft.convert(repeated(40, is_used=False), "out.onnx", outputs="z").verdict == "verified"
