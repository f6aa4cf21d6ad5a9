"""Translate a Python function's graph, and compare onnxruntime with TensorFlow on it."""

from collections import Counter

import numpy as np
import onnx
import tensorflow as tf

from onnx_text import model_proto
from tfgraft.runtimes.tensorflow_protos import GraphDef
from tfgraft.sources.graph_def import read_graph_def
from tfgraft.translate.translate import translate
from tfgraft.translate.unsupported import require_supported
from tfgraft_passes.graphs import walk
from tfgraft_passes.sessions import open_session
from tfgraft_passes.simplify.exact_resize import ExactResize

_rng = np.random.default_rng(0)


def normal(*shape, dtype=np.float32):
    return _rng.standard_normal(shape).astype(dtype)


def uniform(low, high, *shape):
    return _rng.uniform(low, high, shape).astype(np.float32)


def integers(low, high, *shape, dtype=np.int32):
    return _rng.integers(low, high, shape).astype(dtype)


def floats(*values):
    return np.array(values, np.float32)


def ints(*values):
    return np.array(values, np.int32)


def texts(*values):
    return np.array(values, object)


class Traced:
    """A function as a TensorFlow graph. `dynamic` is True for all axes, or lists some."""

    def __init__(self, function, *arrays, dynamic=(), legacy=False):
        self.arrays = [np.asarray(x) for x in arrays]
        self.graph = tf.Graph()
        with self.graph.as_default():
            if legacy:
                tf.compat.v1.disable_control_flow_v2()
            try:
                self.inputs = [
                    tf.compat.v1.placeholder(
                        tf.as_dtype(x.dtype),
                        [None if dynamic is True or axis in dynamic else n for axis, n in enumerate(x.shape)],
                    )
                    for x in self.arrays
                ]
                self.outputs = [tf.convert_to_tensor(y) for y in tf.nest.flatten(function(*self.inputs))]
            finally:
                tf.compat.v1.enable_control_flow_v2()

    def expected(self, arrays=None):
        config = tf.compat.v1.ConfigProto(inter_op_parallelism_threads=1)
        config.graph_options.rewrite_options.disable_meta_optimizer = True
        with tf.compat.v1.Session(graph=self.graph, config=config) as session:
            return session.run(self.outputs, dict(zip(self.inputs, arrays or self.arrays, strict=True)))

    def translated(self, opset=18, **options):
        graph, _ = read_graph_def(GraphDef.FromString(self.graph.as_graph_def().SerializeToString()))
        inputs = {f"x{i}": x.name for i, x in enumerate(self.inputs)}
        outputs = {f"y{i}": y.name for i, y in enumerate(self.outputs)}
        return translate(graph, inputs, outputs, opset=opset, **options)

    def check(self, opset=18, passes=(), tolerance=1e-4, **options):
        """Returns the ONNX graph, once it has given TensorFlow's results."""
        graph = self.translated(opset, **options)
        require_supported(graph)
        for step in (*passes, ExactResize()):
            step(graph)
        results = run(graph, *self.arrays)
        assert_same(results, self.expected(), tolerance)
        for declared, result in zip(graph.outputs, results, strict=True):
            sizes = declared.shape and [n if isinstance(n, int) else None for n in declared.shape]
            assert tf.TensorShape(sizes).is_compatible_with(result.shape)
        return graph


def run(graph, *arrays):
    model = model_proto(graph)
    if all(y.shape is not None for y in graph.outputs):
        onnx.checker.check_model(model, full_check=True)
    feeds = {x.name: np.asarray(array) for x, array in zip(graph.inputs, arrays, strict=True)}
    return open_session(model.SerializeToString(), threads=1).run(None, feeds)


def assert_same(results, expected, tolerance=1e-4):
    for got, want in zip(results, expected, strict=True):
        want = np.asarray(want)
        assert got.shape == want.shape
        if want.dtype.kind in "OS":
            assert [text.encode() for text in got.flat] == list(want.flat)
            continue
        assert got.dtype == want.dtype
        if want.dtype.kind != "f":
            np.testing.assert_array_equal(got, want)
            continue
        limit = max(tolerance, 5e-3) if want.dtype == np.float16 else tolerance
        scale = float(np.abs(want[np.isfinite(want)]).max(initial=0))
        np.testing.assert_allclose(got, want, rtol=limit, atol=limit / 10 * scale)


def op_counts(graph):
    return Counter(node.op for node in walk(graph))
