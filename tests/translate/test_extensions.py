"""`--extensions`, as a user meets it."""

import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import tensorflow as tf

import tfgraft
from old_graphs import assert_close, old_graph, run_graph, run_onnx, save_frozen, v1, values
from tfgraft.translate.handlers import hashing, lookup
from tfgraft_passes.sessions import open_session

WORDS = np.array(["one", "", "a longer one, with an é"], object)


def hashing_model(in_loop=False):
    with old_graph() as graph:
        words = v1.placeholder(tf.string, [None], "words")

        def bucket(x):
            return tf.strings.to_hash_bucket_fast(x, 50, name="bucket")

        tf.gather(values(50, 3), tf.map_fn(bucket, words, tf.int64) if in_loop else bucket(words), name="y")
    return graph, save_frozen(graph)


@pytest.mark.parametrize("in_loop", [False, True])
def test_the_flag_is_asked_for_and_recorded(in_loop):
    graph, path = hashing_model(in_loop)
    with pytest.raises(tfgraft.RequestError) as caught:
        tfgraft.convert(path, "m.onnx")
    assert caught.value.choices[0].flags == ("--extensions",)

    tfgraft.convert(path, "m.onnx", extensions=True)
    [got] = open_session(onnx.load("m.onnx").SerializeToString()).run(None, {"words": WORDS})
    assert_close(got, run_graph(graph, words=WORDS))
    assert '"extensions": true' in onnx.load("m.onnx").metadata_props[0].value
    assert tfgraft.verify(path, "m.onnx").checks[0].passed


def test_the_other_choice_cuts_after_the_hash():
    _, path = hashing_model()
    with pytest.raises(tfgraft.RequestError) as caught:
        tfgraft.convert(path, "m.onnx")
    assert caught.value.choices[1].flags == ("--input", "bucket")
    tfgraft.convert(path, "m.onnx", inputs=["bucket"])
    assert_close(run_onnx("m.onnx", bucket=np.array([7])), values(50, 3)[[7]])


def test_openvino_names_the_op_that_it_lacks():
    with pytest.raises(tfgraft.UnsupportedError, match="onnxruntime-extensions: TrieTokenizer at bucket"):
        tfgraft.convert(hashing_model()[1], "m.onnx", extensions=True, openvino=True)


def test_a_missing_package_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime_extensions", None)
    with pytest.raises(tfgraft.RequestError, match="pip install onnxruntime-extensions"):
        tfgraft.convert(hashing_model()[1], "m.onnx", extensions=True)


def test_a_wrong_hash_of_long_text_is_caught(monkeypatch):
    monkeypatch.setattr(hashing, "_long_fingerprint", lambda word: word(0))
    with pytest.raises(tfgraft.ParityError):
        tfgraft.convert(hashing_model()[1], "m.onnx", extensions=True)


def test_only_the_extensions_for_text_are_loaded():
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["" : 18, "ai.onnx.contrib" : 1]>
        g (uint8[n] x) => (uint8[h, w, c] y) { y = ai.onnx.contrib.DecodeImage(x) }""")
    with pytest.raises(Exception, match="not a registered"):
        open_session(model.SerializeToString())


def test_samples_hold_the_words_of_a_vocabulary_file(monkeypatch):
    """With one spare bucket it needs no flag, and a table that was read wrongly is caught."""
    Path("words.txt").write_text("alpha\nbeta\ngamma\n")
    module = tf.Module()
    lines = tf.lookup.TextFileInitializer("words.txt", tf.string, -2, tf.int64, -1)
    module.table = tf.lookup.StaticVocabularyTable(lines, 1)
    serve = tf.function(lambda x: tf.gather(values(4, 3), module.table.lookup(x)), autograph=False)
    tf.saved_model.save(module, "model", serve.get_concrete_function(tf.TensorSpec([None], tf.string, "x")))
    tfgraft.convert("model", "m.onnx")
    assert_close(run_onnx("m.onnx", x=np.array(["beta", "other"], object)), values(4, 3)[[1, 3]])

    monkeypatch.setattr(lookup, "_rows", lambda b, keys, x: b.full(x.sizes(), -1, np.int64))
    with pytest.raises(tfgraft.ParityError):
        tfgraft.convert("model", "wrong.onnx")


def test_the_accuracy_guard_feeds_text_as_text():
    with old_graph() as graph:
        buckets = tf.strings.to_hash_bucket_fast(v1.placeholder(tf.string, [None], "words"), 50)
        tf.matmul(tf.gather(values(50, 64), buckets), values(64, 64), name="y")
    tfgraft.convert(save_frozen(graph), "m.onnx", extensions=True, precision="fp16", weights_only=True)
    [got] = open_session(Path("m.onnx")).run(None, {"words": WORDS})
    np.testing.assert_allclose(got, run_graph(graph, words=WORDS), atol=0.05)
