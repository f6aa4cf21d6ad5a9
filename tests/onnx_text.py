"""Small ONNX models written as text, and the checks that every simplifying pass must survive."""

import re

import numpy as np
import onnx
import onnx.parser
import onnx_graphsurgeon as gs
import onnxruntime

from tfgraft_passes import protos
from tfgraft_passes.graphs import walk
from tfgraft_passes.simplify.sweeps import simplify

SHORTHAND = {"NCHW": "Transpose<perm=[0,3,1,2]>", "NHWC": "Transpose<perm=[0,2,3,1]>"}


def model_of(inputs, body, outputs="y", opset=18, **constants):
    """A constant is a tuple (random weights of that shape), a float, ints, or an array."""
    body = re.sub("NCHW|NHWC", lambda match: SHORTHAND[match[0]], body)
    header = f'<ir_version: 10, opset_import: ["": {opset}]>'
    model = onnx.parser.parse_model(f"{header} g ({inputs}) => ({outputs}) {{ {body} }}")
    rng = np.random.default_rng(0)
    for name, value in constants.items():
        if isinstance(value, tuple):
            value = rng.standard_normal(value, dtype=np.float32)
        value = np.float32(value) if isinstance(value, float) else value
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    return model


def graph_of(*args, **kwargs):
    return gs.import_onnx(model_of(*args, **kwargs))


def feeds_for(model, size=2):
    rng, feeds = np.random.default_rng(1), {}
    for port in model.graph.input:
        kind = port.type.tensor_type
        shape = [dim.dim_value if dim.HasField("dim_value") else size for dim in kind.shape.dim]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type)
        feeds[port.name] = np.asarray(3 * rng.standard_normal(shape)).astype(dtype)
    return feeds


def run(model, feeds, optimise=True):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    if not optimise:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    model = model_proto(model) if isinstance(model, gs.Graph) else model
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def ops_of(graph):
    return sorted(node.op for node in walk(graph))


def assert_simplify_keeps(model, sizes=(2, 3), extremes=False):
    """Simplify `model`, require the same interface and results, and return the graph."""
    graph = gs.import_onnx(onnx.load_from_string(model.SerializeToString()))
    simplify(graph)
    simplified = model_proto(graph)
    onnx.checker.check_model(simplified, full_check=True)
    assert [port.name for port in simplified.graph.output] == [port.name for port in model.graph.output]
    for size in sizes:
        feeds = feeds_for(model, size)
        if extremes:
            feeds["x"].flat[:5] = [np.nan, np.inf, -np.inf, 0, 1e10]
        results = zip(run(simplified, feeds), run(model, feeds, optimise=False), graph.outputs, strict=True)
        for got, want, port in results:
            assert (got.dtype, got.shape, port.dtype) == (want.dtype, want.shape, want.dtype)
            declared = zip(port.shape, want.shape, strict=True)
            assert all(dim == actual for dim, actual in declared if isinstance(dim, int))
            scale = min(float(np.abs(want[np.isfinite(want)].astype(float)).max(initial=0)), 100)
            np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5 * scale)
    return graph


def _inside_a_branch(model):
    wrapped = onnx.load_from_string(model.SerializeToString())
    graph, make = wrapped.graph, onnx.helper
    branch = make.make_graph(graph.node, "branch", [], graph.output)
    names = [f"{port.name}_outside" for port in graph.output]
    graph.ClearField("node")
    graph.ClearField("output")
    graph.input.append(make.make_tensor_value_info("which", onnx.TensorProto.BOOL, []))
    graph.node.append(make.make_node("If", ["which"], names, then_branch=branch, else_branch=branch))
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    return wrapped


def _exposing(model, name, shared):
    changed = onnx.load_from_string(model.SerializeToString())
    if shared:
        changed.graph.node.append(onnx.helper.make_node("Cast", [name], [name := "second_reader"], to=11))
    changed.graph.output.add(name=name)
    return changed


def check(model, ops, extremes=False):
    """Simplifying gives `ops`, in a subgraph too, and a second run changes nothing.

    Results stay the same when any one tensor is also a graph output or has a second reader.
    """
    expected = sorted(ops.split())
    graph = assert_simplify_keeps(model, extremes=extremes)
    assert ops_of(graph) == expected
    simplify(graph)
    assert ops_of(graph) == expected
    assert ops_of(assert_simplify_keeps(_inside_a_branch(model), [2])) == sorted(["If", *expected * 2])
    outputs = {port.name for port in model.graph.output}
    for name in (name for node in model.graph.node for name in node.output if name not in outputs):
        assert_simplify_keeps(_exposing(model, name, shared=False), [2])
        assert_simplify_keeps(_exposing(model, name, shared=True), [2])
    return graph


def model_proto(graph):
    model = protos.empty_model(protos.opset_imports(graph))
    model.graph.CopyFrom(protos.graph_proto(graph))
    model.graph.initializer.extend(protos.tensor_proto(x.name, x.values) for x in protos.constants_of(graph))
    return model
