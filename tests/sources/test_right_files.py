"""Which checkpoint, graph and tags are read, in the states in which users keep them."""

import os
import zipfile
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import tfgraft
from old_graphs import old_graph, run_onnx, save_frozen, v1, variable
from tfgraft import ModelError, RequestError

ONES = np.ones((1, 2), "f4")


def scaling(resource=False):
    weight = variable("w", np.ones(2, "f4"), resource)
    x = v1.placeholder(tf.float32, [None, 2], "x")
    return weight, x, tf.multiply(x, weight, "y")


def save(steps, meta=True, **saver):
    """Checkpoints by prefix, of a model that multiplies by the number given."""
    with old_graph(), v1.Session() as session:
        weight, _, _ = scaling()
        writer = v1.train.Saver(**saver)
        for prefix, value in steps.items():
            Path(prefix).parent.mkdir(exist_ok=True, parents=True)
            session.run(weight.assign([value] * 2))
            writer.save(session, prefix, write_meta_graph=meta)


def factor(model, **options):
    assert tfgraft.convert(model, "out.onnx", **options).verdict == "verified"
    return run_onnx("out.onnx", x=ONES)[0, 0]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('# model_checkpoint_path: "m-200"\nmodel_checkpoint_path: "m-100"', 100),
        ("model_checkpoint_path: 'm-100'", 100),
        ('\ufeffmodel_checkpoint_path : "m-" "100"\r\nall_model_checkpoint_paths: "m-200"\r\n', 100),
        ('model_checkpoint_path: "/gone/elsewhere/m-100"', 100),
        (r'model_checkpoint_path: "C:\\runs\\logs\\m-100"', 100),
        ('model_checkpoint_path: "./logs/m-100"', 100),
        ('model_checkpoint_path: "best/m-200"', 7),
        ('model_checkpoint_path: "/gone/logs/best/m-200"', 7),
        ("", 200),
    ],
)
def test_the_checkpoint_file(text, expected):
    save({"logs/m-100": 100, "logs/m-200": 200, "logs/best/m-200": 7})
    Path("logs/checkpoint").write_bytes(text.encode())

    assert factor("logs") == expected


@pytest.mark.parametrize("lost", ["index", "data-00000-of-00001", "*"])
@pytest.mark.parametrize("has_state", [True, False])
def test_an_incomplete_checkpoint_is_no_reason_to_take_an_older_one(lost, has_state):
    save({"logs/m-50": 50, "logs/m-100": 100})
    for file in [*Path("logs").glob(f"m-100.{lost}"), *[Path("logs/checkpoint")] * (not has_state)]:
        file.unlink()

    if lost == "*" and not has_state:
        assert factor("logs") == 50
    else:
        with pytest.raises(ModelError, match="m-100"):
            tfgraft.convert("logs", "out.onnx")


def test_a_checkpoint_file_that_cannot_be_read():
    save({"logs/m-1": 1})
    Path("logs/checkpoint").write_text("model_checkpoint_path: m-1")

    with pytest.raises(ModelError, match="Cannot read logs/checkpoint"):
        tfgraft.convert("logs", "out.onnx")


def test_only_a_meta_file_of_the_same_run_is_used():
    save({"logs/net-big-1": 1, "logs/net-1": 1})
    save({"logs/net-9": 9, "logs/net-small-2": 2}, meta=False)

    assert tfgraft.convert("logs/net-9", "out.onnx").chosen == {
        "graph": "logs/net-1.meta",
        "checkpoint": "logs/net-9",
    }
    with pytest.raises(ModelError, match="no graph"):
        tfgraft.convert("logs/net-small-2", "out.onnx")


def test_a_graph_frozen_from_another_checkpoint_is_not_used():
    save({"logs/m-2": 2}, meta=False)
    with old_graph() as graph:
        tf.multiply(v1.placeholder(tf.float32, [None, 2], "x"), tf.constant([5.0, 5.0], name="w"), "y")
    save_frozen(graph, "logs/frozen.pb")

    with pytest.raises(ModelError, match="not frozen from it"):
        tfgraft.convert("logs/m-2", "out.onnx")


def test_damaged_values_are_the_files_fault():
    save({"logs/m": 2})
    Path("logs/m.data-00000-of-00001").write_bytes(b"\1" * 8)

    with pytest.raises(ModelError, match="damaged"):
        tfgraft.convert("logs", "out.onnx")


def test_a_checkpoint_of_other_shapes():
    save({"logs/m": 2})
    with old_graph(), v1.Session() as session:
        session.run(variable("w", np.ones(1, "f4")).initializer)
        v1.train.Saver().save(session, "./other")

    with pytest.raises(ModelError, match=r"\[2\] in the graph, and \[1\] in the checkpoint"):
        tfgraft.convert("logs/m.meta", "out.onnx", checkpoint="other")


@pytest.mark.parametrize("resource", [False, True])
def test_a_checkpoint_without_the_optimisers_slots(resource):
    save({"logs/m": 3}, meta=False)
    with old_graph():
        _, _, y = scaling(resource)
        v1.train.AdamOptimizer().minimize(tf.reduce_sum(y))
        v1.train.Saver().export_meta_graph("logs/m.meta")

    assert factor("logs", outputs="y") == 3


@pytest.mark.parametrize("name", ["", "m-7", "m-7.meta", "m-7-00001-of-00002", "m-7-?????-of-00002"])
@pytest.mark.parametrize("folder", ["logs", "run[1]"])
def test_a_sharded_v1_checkpoint(name, folder):
    with old_graph(), v1.Session(config=v1.ConfigProto(device_count={"CPU": 2})) as session:
        with tf.device("/cpu:1"):
            other = variable("other", np.float32(3))
        with tf.device("/cpu:0"):
            tf.multiply(scaling()[2], other, "z")
        session.run(v1.global_variables_initializer())
        os.mkdir("logs")
        v1.train.Saver(sharded=True, write_version=1).save(session, "logs/m", 7)
    os.rename("logs", folder)

    assert factor(Path(folder, name)) == 3
    Path(folder, "m-7-00000-of-00002").unlink()
    with pytest.raises(ModelError, match="shards are missing"):
        tfgraft.convert(Path(folder, name), "out.onnx")


def test_a_zip_from_windows_with_files_from_macos():
    save({"logs/m-1": 4})
    Path("logs/checkpoint").unlink()
    with zipfile.ZipFile("logs.zip", "w") as archive:
        for file in Path("logs").iterdir():
            archive.writestr(f"logs\\{file.name}", file.read_bytes())
            archive.writestr(f"logs\\._{file.name}", b"\0\5\x16\7" + bytes(170))

    assert factor("logs.zip") == 4
    assert tfgraft.inspect("logs.zip").chosen["checkpoint"] == "logs.zip/logs/m-1"


def save_graphs(factors, signature="serving_default", main_op=lambda weight: None, resource=False):
    """A SavedModel with a graph for each set of tags, which multiplies by its own number and by `w`, which is 1."""
    builder = v1.saved_model.Builder("saved")
    for index, (tags, number) in enumerate(factors.items()):
        with old_graph(), v1.Session() as session:
            weight, x, y = scaling(resource)
            session.run(weight.initializer)
            signatures = {signature: v1.saved_model.predict_signature_def({"x": x}, {"y": y * number})}
            options = {"tags": tags.split(), "signature_def_map": signatures, "main_op": main_op(weight)}
            builder.add_meta_graph(**options) if index else builder.add_meta_graph_and_variables(
                session, **options
            )
    builder.save()
    return "saved"


@pytest.mark.parametrize(
    ("factors", "options", "expected"),
    [
        ({"serve gpu": 2, "serve": 3, "train": 4}, {}, 3),
        ({"serve gpu": 2, "serve": 3}, {"tags": ["gpu", "serve"]}, 2),
        ({"serve gpu": 2, "serve": 3}, {"tags": "serve,gpu"}, 2),
        ({"train": 2, "": 3}, {}, 3),
        ({"serve": 2, "": 3}, {"tags": ""}, 3),
        ({"train": 2, "serve tpu": 3}, {}, 3),
        ({"train": 2}, {}, 2),
    ],
)
def test_the_graph_with_these_tags(factors, options, expected):
    assert factor(save_graphs(factors), **options) == expected
    assert tfgraft.verify("saved", "out.onnx").verdict == "verified"


@pytest.mark.parametrize("options", [{}, {"tags": "serve"}])
def test_tags_that_settle_nothing_get_a_question(options):
    with pytest.raises(RequestError) as caught:
        tfgraft.convert(save_graphs({"serve gpu": 2, "serve tpu": 3}), "out.onnx", **options)

    assert [factor("saved", recipe=tfgraft.Recipe().with_choice(x)) for x in caught.value.choices] == [2, 3]


def _in_two_steps(weight):
    with tf.control_dependencies([tf.group(weight.assign([2.0, 2.0]))]):
        return tf.group(weight.assign_add([3.0, 3.0]))


@pytest.mark.parametrize("resource", [False, True])
@pytest.mark.parametrize("outputs", [(), "y:0"])
@pytest.mark.parametrize("main_op", [lambda weight: tf.group(weight.assign_add([4.0, 4.0])), _in_two_steps])
def test_the_main_op_runs(main_op, outputs, resource):
    save_graphs({"serve": 1}, main_op=main_op, resource=resource)
    with old_graph(), v1.Session() as session:
        v1.saved_model.load(session, ["serve"], "saved")
        expected = session.run("y:0", {"x:0": ONES})[0, 0]

    assert factor("saved", outputs=outputs) == expected == 5
    assert factor("saved", set={"mul/y": 1.0}) == 5  # with an edit, the judge sets the model up itself
