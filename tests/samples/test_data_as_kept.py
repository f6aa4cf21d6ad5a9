"""Files and folders, as users keep them, give the values that they hold."""

import subprocess
import sys
import wave
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import tfgraft
from old_graphs import old_graph, save_frozen, v1
from tfgraft import RequestError
from tfgraft.request.recipe import Recipe
from tfgraft.results import Port
from tfgraft.samples.files import count_samples, data_files, stored_ranks
from tfgraft.samples.stream import user_samples

RAMP = np.arange(64).reshape(8, 8) * 1000 + 500


def samples(data, *shapes, dtype="float32", **options):
    ports = [Port(name, dtype, shape) for name, shape in zip("xz", shapes, strict=False)]
    return list(user_samples(data, ports, {}, Recipe(**options), frozenset()))


def fed(*args, **options):
    return np.concatenate([sample.feeds["x"] for sample in samples(*args, **options)])


def save_images(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (2, 2)).save(name, "PNG")


def save_records(name, compression="", **features):
    with tf.io.TFRecordWriter(name, compression) as writer:
        for _ in range(300):
            writer.write(
                tf.train.Example(
                    features={"feature": {k: tf.train.Feature(**x) for k, x in features.items()}}
                ).SerializeToString()
            )


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    ("name", "stored", "dtype"),
    [
        ("a.png", RAMP.astype("u2"), "float32"),
        ("a.png", RAMP.astype("u2"), "uint16"),
        ("a.tif", RAMP.astype(">u2"), "int32"),
        ("a.tif", (RAMP / -7e4).astype("f4"), "float32"),
    ],
)
def test_deep_images_keep_their_values(name, stored, dtype, channels):
    Image.fromarray(stored).save(name)

    assert (fed(name, (None, 8, 8, channels), dtype=dtype) == stored[..., None]).all()


def test_levels_are_never_dropped_to_fit():
    Image.fromarray(RAMP.astype("u2")).save("grey.png")
    Path("colour.png").write_bytes(tf.io.encode_png(np.dstack([RAMP] * 3).astype("u2")).numpy())

    with pytest.raises(RequestError, match="do not fit the model's uint8"):
        fed("grey.png", (None, 8, 8, 1), dtype="uint8")
    with pytest.raises(RequestError, match="16-bit colour"):
        fed("colour.png", (None, 8, 8, 3))


@pytest.mark.parametrize("shape", [(None, 2, 2, 1), (2, 2, 1)])
def test_class_folders(shape):
    save_images("d/.cache/0.png", "d/__MACOSX/0.png", "d/b/deep/0.png", "d/c10/0.png", "elsewhere/0.png")
    Path("d/a").mkdir()
    Path("d/c2").symlink_to("../elsewhere")
    Path("d/loop").symlink_to(".")
    Path("d/b/up").symlink_to("../..")
    Path("d/notes.csv").write_text("about,the,images")

    found = {x.names[0].removesuffix("[0]"): x.labels.argmax() for x in samples("d", shape)}

    assert found == {"b/deep/0.png": 1, "c10/0.png": 2, "c2/0.png": 3}


def test_a_broken_link_is_not_a_missing_class():
    save_images("d/b/0.png")
    Path("d/a").symlink_to("gone")

    with pytest.raises(RequestError, match="leads nowhere"):
        data_files(Path("d"))


@pytest.mark.parametrize(
    "text",
    [
        "2\n0\n1\n",
        "digit\n2\n0\n1\n\n",
        "# label\n2.000e+00\n0.000e+00\n1.000e+00",
        "2 0 1",
        "0.0 0.0 1.0\n1.0 0.0 0.0\n0.0 1.0 0.0",
        "a,b,c\n0,0,1\n1,0,0\n0,1,0",
        ",0\n0,2\n1,0\n2,1",
        "file,label\nimg10.png,1\nimg1.png,2\nimg2.png,0\nother.png,0",
        "img10.png;1\nimg1.png;2\nimg2.png;0",
        "label,id\n1,img10\n2,img1\n0,img2",
        "d\\img10.png 1\nd\\img1.png 2\nd\\img2.png 0",
        "img10,0,1,0\nimg1,0,0,1\nimg2,1,0,0",
    ],
)
def test_each_form_of_labels(text):
    save_images("d/img1.png", "d/img2.png", "d/img10.png")
    Path("d/labels.csv").write_text(text)

    [sample] = samples("d", (3, 2, 2, 1), labels="d/labels.csv")

    labels = sample.labels.astype(float)
    assert sample.names == ("img1.png", "img2.png", "img10.png")
    assert (labels.argmax(1) if labels.ndim > 1 else labels).tolist() == [2, 0, 1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1\nn/a\n2", "line 2: 'n/a'"),
        ("a.png,1\nc.png,2", "0 lines for b.png"),
        ("a.png,1\na.png,2", "2 lines for a.png"),
        ("1\n2\n0", "3 labels for 2 samples"),
        ("", "it is empty"),
    ],
)
def test_unclear_labels_are_refused(text, message):
    save_images("d/a.png", "d/b.png")
    Path("labels.txt").write_text(text)

    with pytest.raises(RequestError, match=message):
        samples("d", (None, 2, 2, 1), labels="labels.txt")


def test_the_labels_file_is_not_a_sample():
    Path("d").mkdir()
    np.save("d/x.npy", np.ones((5, 3)))
    np.save(labels := Path("d/labels.npy"), np.arange(5))

    assert data_files(Path("d"), labels) == [Path("d/x.npy")]
    assert (stored_ranks("d", labels), count_samples("d", labels)) == ({"": 2, "x": 2}, 5)


@pytest.mark.parametrize(
    "text",
    [
        "1.5,2\n3,4",
        "\ufeffa, b\r\n1.5, 2\r\n\r\n3, 4\r\n,\r\n",
        ",0,1\n0,1.5,2\n1,3,4",
        "Label,x,y\ncat,1.5,2\ndog,3,4",
        "id,x_10,x_9\nfirst,2,1.5\nsecond,4,3",
    ],
)
def test_each_form_of_table(text):
    Path("t.csv").write_text(text, "utf-8")

    assert fed("t.csv", (None, 2)).tolist() == [[1.5, 2], [3, 4]]


def test_columns_go_to_inputs_by_name():
    Path("t.csv").write_text(f"z,label,x[0],x[1]\n{2**60 + 1},cat,1,2")

    [sample] = samples("t.csv", (None, 2), (None,), dtype="int64")

    assert {name: x.tolist() for name, x in sample.feeds.items()} == {"x": [[1, 2]], "z": [2**60 + 1]}
    assert sample.labels.tolist() == ["cat"]


def test_a_long_table_comes_in_pieces():
    np.savetxt("t.csv", rows := np.arange(1, 200_001).reshape(-1, 100), "%d", ",")

    assert len(samples("t.csv", (None, 100))) > 1
    assert (fed("t.csv", (None, 100)) == rows).all()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,2\n3,", "line 2: '' is not a number"),
        ("1,2\n3", "line 2 has 1 cells"),
        ("1,2,0\n3,4,1", "line 1: the input x takes 2 columns, and has 3"),
        ("a,b,label\n1,2,", "line 2 has no label"),
        ("0,1\n3,4", "line 1 may be a sample or"),
        ("a;b\n3;4", "Put commas between"),
    ],
)
def test_unclear_tables_are_refused(text, message):
    Path("t.csv").write_text(text)

    with pytest.raises(RequestError, match=message):
        fed("t.csv", (None, 2))


@pytest.mark.parametrize("shape", [(None, 3), (1, 3, 1), (3,), (3, 1)])
@pytest.mark.parametrize(
    ("width", "frames"), [(1, b"\x00\xc0"), (2, b"\x00\x80\x00\x40"), (3, b"\x00\x00\x80\x00\x00\x40")]
)
def test_sound_is_scaled_and_filled(width, frames, shape):
    with wave.open("a.wav", "wb") as sound:
        sound.setparams((1, width, 16000, 0, "NONE", ""))
        sound.writeframes(frames)

    assert fed("a.wav", shape).ravel().tolist() == [-1, 0.5, 0]
    assert fed("a.wav", (None, 1, 1), dtype="int32").item() == -(2 ** (8 * width - 1))


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
@pytest.mark.parametrize("name", ["validation-00000-of-00128", "val.record", "val.tfrecord.gz"])
def test_records_are_found_by_content(name, compression):
    Path("d").mkdir()
    for other in ("make_tfrecords.py", "README", "index.csv"):
        Path("d", other).write_text("x = 'not samples'")
    label = {"int64_list": {"value": [0, 0, 1]}}
    save_records(f"d/{name}", compression, x={"float_list": {"value": [1, 2]}}, label=label)

    assert data_files(Path("d")) == [Path("d", name)]
    assert fed("d", (None, 2)).tolist() == [[1, 2]] * 300
    assert samples("d", (None, 2))[0].labels.tolist() == [[0, 0, 1]]
    Path("d", name).write_bytes(Path("d", name).read_bytes()[:-5])
    with pytest.raises(RequestError, match="Cannot read the samples"):
        fed("d", (None, 2))


def test_reading_records_does_not_import_tensorflow():
    code = "import sys, tfgraft.samples.records; print('tensorflow' in sys.modules)"

    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


def test_pixel_options_apply_to_raw_pixels_in_records():
    save_records("a.record", x={"bytes_list": {"value": [bytes([2, 4, 6])]}})
    pixels = {"scale": 0.5, "reverse_channels": True}

    assert fed("a.record", (None, 1, 1, 3), pixels=pixels)[0].ravel().tolist() == [3, 2, 1]


@pytest.mark.parametrize(
    ("data", "dtype", "options", "message"),
    [
        (np.ones((1, 2, 2, 1)), "float32", {"pixels": {"scale": 2}}, "--scale .* not an image"),
        ("a.csv", "float32", {"pixels": {"mean": 2}}, "--mean .* not an image"),
        ("a.npy", "float32", {"image_size": (4, 4)}, "--image-size .* not an image"),
        ("a.png", "float32", {"image_size": (4, 4)}, "fixes the size"),
        ("a.png", "uint8", {"pixels": {"scale": 2}}, "takes integers"),
        ("a.png", "float32", {"pixels": {"reverse_channels": True}}, "takes one channel"),
    ],
)
def test_an_option_without_effect_is_refused(data, dtype, options, message):
    save_images("a.png")
    np.save("a.npy", np.ones((1, 2, 2, 1)))
    Path("a.csv").write_text("1,2,3,4")

    with pytest.raises(RequestError, match=message):
        fed(data, (None, 2, 2, 1), dtype=dtype, **options)


def test_a_stack_of_whole_inputs_keeps_every_row_of_a_fixed_batch():
    stack = np.arange(24).reshape(2, 3, 4)

    assert fed(stack, (3, 4)).tolist() == stack.reshape(6, 4).tolist()


def test_array_names_have_no_prefixes():
    np.savez("a.npz", **{"in:x": np.ones((1, 2)), "out:y": np.ones((1, 2))})

    with pytest.raises(RequestError, match="It holds in:x, out:y"):
        fed("a.npz", (None, 2))


def test_images_for_a_model_with_more_inputs_name_those_to_pin():
    with old_graph() as graph:
        least = v1.placeholder(tf.float32, [], "least")
        tf.maximum(v1.placeholder(tf.float32, [1, 2, 2, 1], "image"), least, "y")
    save_images("photos/a.png")

    with pytest.raises(tfgraft.RequestError, match="Pin least with --set"):
        tfgraft.convert(save_frozen(graph), "m.onnx", data="photos")
    assert (
        tfgraft.convert(save_frozen(graph), "m.onnx", data="photos", set={"least": -1}).verdict == "verified"
    )
