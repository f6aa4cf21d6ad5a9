"""Every form of `data` gives the same samples."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import tfgraft
from old_graphs import conv, old_graph, run_graph, save_frozen, simple_model, v1, values
from tfgraft.judge import feeder
from tfgraft.runtimes.onnxruntime import OnnxRunner

X = values(7, 8)


def as_npy():
    np.save("data.npy", X)
    return "data.npy"


def as_fortran_float64():
    np.save("data.npy", np.asfortranarray(X, "f8"))
    return "data.npy"


def as_npz():
    np.savez_compressed("data.npz", **{"x:0": X, "other": X[:2]})
    return "data.npz"


def as_folder():
    Path("data").mkdir()
    for index, row in enumerate(X):
        np.save(f"data/{index}.npy", row)
    Path("data/README.txt").touch()
    return "data"


def as_records():
    with tf.io.TFRecordWriter("data.tfrecord", "GZIP") as writer:
        for row in X:
            feature = {"x": tf.train.Feature(float_list=tf.train.FloatList(value=row))}
            writer.write(tf.train.Example(features=tf.train.Features(feature=feature)).SerializeToString())
    return "data.tfrecord"


def as_csv():
    np.savetxt("data.csv", X, delimiter=",")
    return "data.csv"


FORMS = [
    as_csv,
    as_npy,
    as_fortran_float64,
    as_npz,
    as_folder,
    as_records,
    lambda: X,
    lambda: {"x": X},
    lambda: (row for row in X),
    lambda: tf.data.Dataset.from_tensor_slices((X, np.arange(7))).batch(2),
]


@pytest.mark.parametrize("batch", [None, 3])
@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_every_row_once(form, batch):
    _, path = simple_model(shape=(batch, 8))

    got = tfgraft.get(path, "y", data=form())["y"]

    np.testing.assert_allclose(got, run_graph(simple_model("free.pb")[0], x=X), atol=1e-6)


def test_rows_are_counted_and_named_and_labels_give_accuracy():
    _, path = simple_model(shape=(3, 8))
    labels = run_graph(simple_model("free.pb")[0], x=X).argmax(1)
    labels[0] = labels[0] == 0
    Path("labels.txt").write_bytes(b"\xef\xbb\xbf" + "\r\n".join(map(str, labels)).encode())

    [check] = tfgraft.convert(path, "out.onnx", data=as_npy(), labels="labels.txt").checks

    assert check.samples == 7
    assert (
        check.outputs[0].measures["accuracy_reference"]
        == check.outputs[0].measures["accuracy_converted"]
        == 6 / 7
    )
    assert all(name.startswith("data.npy[") for name in check.outputs[0].worst_samples)


def test_images_are_resized_scaled_and_reordered():
    with old_graph() as graph:
        tf.identity(v1.placeholder(tf.float32, [1, 4, 6, 3], "x"), "y")
    Path("images").mkdir()
    Image.new("RGB", (20, 10), (255, 51, 0)).save("images/a photo.png")
    pixels = {"mean": [0, 1, 0], "scale": 1 / 255, "reverse_channels": True}

    got = tfgraft.get(save_frozen(graph), "y", data="images", pixels=pixels)["y"]

    np.testing.assert_allclose(got, np.broadcast_to([0, 50 / 255, 1], (1, 4, 6, 3)), atol=1e-6)


@pytest.mark.parametrize("batch", [None, 1, 2])
def test_an_input_without_a_channel_axis_takes_grey_images(batch):
    with old_graph() as graph:
        tf.identity(v1.placeholder(tf.float32, [batch, 5, 7], "x"), "y")
    Path("images").mkdir()
    Image.new("RGB", (20, 10), (51, 51, 51)).save("images/digit.png")

    got = tfgraft.get(save_frozen(graph), "y", data="images")["y"]

    np.testing.assert_array_equal(got[:1], np.full((1, 5, 7), 51))


def test_an_image_input_is_verified_on_pixels():
    with old_graph() as graph:
        tf.identity(conv(v1.placeholder(tf.float32, [None, 6, 6, 3], "x")), "y")
    image_input = {"x": {"mean": [10, 20, 30], "scale": 0.02, "reverse_channels": True}}

    result = tfgraft.convert(save_frozen(graph), "out.onnx", image_input=image_input, nchw=["x", "y"])

    assert (result.verdict, result.inputs[0].dtype, result.inputs[0].shape[1:]) == (
        "verified",
        "uint8",
        (3, 6, 6),
    )


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": values(7, 9)}, r"has shape \[7,9\], and the model takes \[\?,8\]"),
        ({"x": values(2, 2, 7, 8)}, "has shape"),
        ({"x": np.array([["a"] * 8])}, "do not fit the model's float32"),
        ({"inptu": X, "other": X}, "no array for the input 'x'"),
        ({"x": np.array([{}], object)}, "pickled objects"),
        ({"x": X[:0]}, "no samples"),
    ],
)
def test_data_that_does_not_fit_is_refused(arrays, message):
    np.savez("data.npz", **arrays)

    with pytest.raises(tfgraft.RequestError, match=message):
        tfgraft.convert(simple_model()[1], "out.onnx", data="data.npz")


@pytest.mark.parametrize("form", [as_npy, as_npz, as_records])
def test_a_truncated_file_is_refused(form):
    path = Path(form())
    path.write_bytes(path.read_bytes()[:150])

    with pytest.raises(tfgraft.RequestError, match="Cannot read the samples"):
        tfgraft.convert(simple_model()[1], "out.onnx", data=path)


def test_ten_times_the_samples_take_no_more_memory():
    _, path = simple_model(shape=(None, 2048))
    tfgraft.convert(path, "out.onnx")
    peaks = []
    for count in (2_000, 20_000):
        np.lib.format.open_memmap("data.npy", "w+", "f4", (count, 2048))[:] = values(2048)
        tracemalloc.start()
        assert tfgraft.verify(path, "out.onnx", data="data.npy").checks[0].samples == count
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()

    assert peaks[1] < 1.2 * peaks[0]


def test_generated_inputs_fit_their_use():
    @tf.function(input_signature=[tf.TensorSpec([None, None], tf.int32), tf.TensorSpec([None], tf.int64)])
    def model(tokens, lengths):
        return tf.reverse_sequence(tf.gather(values(3, 4), tokens), lengths, 1, 0)

    assert tfgraft.convert(model, "out.onnx").checks[0].samples == 3


@pytest.fixture
def batch_sizes(monkeypatch):
    sizes, run = [], OnnxRunner.run

    def counted(self, feeds):
        sizes.append(len(next(iter(feeds.values()))))
        return run(self, feeds)

    monkeypatch.setattr(OnnxRunner, "run", counted)
    return sizes


def test_token_ids_run_in_batches_that_suit_the_model(batch_sizes):
    with old_graph() as graph:
        words = tf.gather(values(2**17, 8), v1.placeholder(tf.int32, [None, 512], "ids"))
        tf.reduce_mean(words, 1, name="y")
    ids = np.random.default_rng(0).integers(0, 2**17, (1000, 512))

    [check] = tfgraft.convert(save_frozen(graph), data=ids).checks

    assert check.passed and check.samples == 1000
    assert 8 < max(batch_sizes) < 200


def test_rows_that_belong_together_are_not_taken_apart(batch_sizes, monkeypatch):
    monkeypatch.setattr(feeder, "_BATCH_WORK", 1)
    with old_graph() as graph:
        edges, nodes = (
            v1.placeholder(tf.float32, [None, None], "edges"),
            v1.placeholder(tf.float32, [None, 8], "nodes"),
        )
        tf.tanh(edges @ nodes @ values(8, 3) / 20, "y")

    result = tfgraft.convert(save_frozen(graph), data={"edges": values(30, 30), "nodes": values(30, 8)})

    assert result.verdict == "verified" and batch_sizes[0] == 30
