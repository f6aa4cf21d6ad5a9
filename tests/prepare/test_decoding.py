"""Decoding and `tf.Example` parsing are cut off, and the file takes what they gave."""

from functools import partial

import numpy as np
import pytest
import tensorflow as tf

import tfgraft
from old_graphs import assert_close, conv, dense, old_graph, run_graph, run_onnx, save_frozen, v1, values

PIXELS = np.random.default_rng(0).integers(0, 256, (2, 6, 6, 3), np.uint8)


def save(function, **inputs):
    """As a TensorFlow 2 SavedModel."""
    specs = [tf.TensorSpec(shape, tf.string, name) for name, shape in inputs.items()]
    tf.saved_model.save(tf.Module(), "model", tf.function(function, input_signature=specs, autograph=False))
    return "model"


def prepared(data, decode=tf.io.decode_png):
    image = decode(data, channels=3)
    image.set_shape([None, None, 3])
    return tf.image.rgb_to_grayscale(tf.image.resize(image, [6, 6])) / 255


def scores(images):
    return tf.reduce_mean(conv(images), [1, 2], name="y")


@pytest.mark.parametrize("functional", [False, True])
@pytest.mark.parametrize("decode", [tf.io.decode_png, partial(tf.io.decode_image, expand_animations=False)])
def test_a_loop_over_encoded_images(functional, decode):
    with old_graph(functional) as graph:
        images = tf.map_fn(
            lambda x: prepared(x, decode), v1.placeholder(tf.string, [None], "files"), tf.float32
        )
        scores(tf.map_fn(lambda x: x * 2, images))
    result = tfgraft.convert(save_frozen(graph), "m.onnx", outputs=["y"])
    [port], [edit] = result.inputs, result.edits
    assert (port.name, port.shape[1:]) == (images.op.name, (6, 6, 1))
    assert edit.before.startswith("Decode") and "ResizeBilinear" in edit.before
    files = [tf.io.encode_png(x).numpy() for x in PIXELS]
    pixels = np.stack([prepared(x) for x in files])
    assert_close(run_onnx("m.onnx", {port.name: pixels}), run_graph(graph, files=files))


@pytest.mark.parametrize("functional", [False, True])
def test_a_choice_of_decoders(functional):
    with old_graph(functional) as graph:
        data = v1.placeholder(tf.string, [], "file")
        image = tf.cond(
            tf.io.is_jpeg(data), lambda: tf.io.decode_jpeg(data, 3), lambda: tf.io.decode_png(data, 3)
        )
        scores(tf.cast(image, tf.float32)[None])
    [port] = tfgraft.convert(save_frozen(graph), "m.onnx", outputs=["y"]).inputs
    want = run_graph(graph, file=tf.io.encode_png(PIXELS[0]).numpy())
    assert_close(run_onnx("m.onnx", {port.name: PIXELS[0]}), want)


def test_a_signature_keeps_the_key_that_it_hands_on():
    def serve(files, key):
        def sound(data):
            return tf.audio.decode_wav(data, 1, 8).audio[:, 0]

        return {"key": key, "y": dense(tf.map_fn(sound, files, fn_output_signature=tf.float32))}

    result = tfgraft.convert(save(serve, files=[None], key=[None]), "m.onnx")
    assert [(x.dtype, x.shape[1:]) for x in result.inputs] == [("string", ()), ("float32", (8,))]


@pytest.mark.parametrize("functional", [False, True])
def test_a_network_within_the_loop_is_not_cut_off_with_it(functional):
    with old_graph(functional) as graph:
        files = v1.placeholder(tf.string, [None], "files")
        tf.nn.softmax(tf.map_fn(lambda x: conv(prepared(x)[None]), files, tf.float32), name="y")
    with pytest.raises(tfgraft.UnsupportedError, match="also holds the layers"):
        tfgraft.convert(save_frozen(graph), "m.onnx", outputs=["y"])


def test_the_sample_rate_is_asked_for():
    with old_graph() as graph:
        samples, rate = tf.audio.decode_wav(v1.placeholder(tf.string, [], "wav"), 1, 640, name="sound")
        power = tf.raw_ops.AudioSpectrogram(
            input=samples, window_size=320, stride=160, magnitude_squared=True
        )
        tf.raw_ops.Mfcc(spectrogram=power, sample_rate=rate, name="y")
    with pytest.raises(tfgraft.RequestError) as caught:
        tfgraft.convert(save_frozen(graph), "m.onnx")
    assert caught.value.choices[0].flags == ("--set", "sound:1=16000")
    tfgraft.convert("model.pb", "m.onnx", set={"sound:1": 16000})
    wav = tf.audio.encode_wav(values(640, 1) / 5, 16000)
    got = run_onnx("m.onnx", sound=tf.audio.decode_wav(wav).audio.numpy())
    assert_close(got, run_graph(graph, wav=wav.numpy()))


FEATURES = {
    "age": tf.io.FixedLenFeature([1], tf.float32),
    "clicks": tf.io.RaggedFeature(tf.int64),
    "tags": tf.io.VarLenFeature(tf.int64),
}


def example(age, clicks, tags):
    record = tf.train.Example()
    record.features.feature["age"].float_list.value.append(age)
    record.features.feature["clicks"].int64_list.value.extend(clicks)
    record.features.feature["tags"].int64_list.value.extend(tags)
    return record.SerializeToString()


def rank(records):
    x = tf.io.parse_example(records, FEATURES)
    clicks = tf.reduce_sum(tf.gather(values(9, 3), x["clicks"]), 1)
    tags = tf.nn.safe_embedding_lookup_sparse(tf.constant(values(7, 3)), x["tags"])
    return {"y": dense(tf.concat([x["age"], clicks, tags], 1))}


def test_inputs_are_named_after_their_features():
    tfgraft.convert(save(rank, records=[None]), "m.onnx")
    records = tf.constant([example(3, [1, 8], []), example(5, [2], [6, 0, 1]), example(1, [], [4])])
    x = tf.io.parse_example(records, FEATURES)
    parts = {"tags": ("indices", "values", "dense_shape"), "clicks": ("values", "row_splits")}
    feeds = {f"{key}_{part}": getattr(x[key], part).numpy() for key in parts for part in parts[key]}
    assert_close(run_onnx("m.onnx", age=x["age"].numpy(), **feeds), rank(records)["y"].numpy())


def test_a_feature_is_also_known_by_its_tensor():
    def serve(records):
        return dense(tf.io.parse_example(records, {"age": FEATURES["age"]})["age"])

    result = tfgraft.convert(save(serve, records=[None]), "m.onnx", inputs=["age[4,1]"])
    assert [(x.name, x.shape) for x in result.inputs] == [("age", (4, 1))]
    np.savez("data.npz", **{(tensor := result.edits[0].node): values(4, 1)})
    assert tfgraft.convert("model", "old.onnx", data="data.npz").inputs[0].name == tensor
    assert tfgraft.verify("model", "old.onnx").checks[0].passed


def test_the_features_of_a_sequence_example():
    def serve(record):
        steps = {"steps": tf.io.FixedLenSequenceFeature([2], tf.float32)}
        context, lists = tf.io.parse_single_sequence_example(record, {"age": FEATURES["age"]}, steps)
        return dense(lists["steps"]) * context["age"]

    result = tfgraft.convert(save(serve, record=[]), "m.onnx")
    assert [(x.name, x.shape[-1:]) for x in result.inputs] == [("age", (1,)), ("steps", (2,))]
