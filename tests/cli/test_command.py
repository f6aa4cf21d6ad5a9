"""The installed command, as a whole process."""

import json
import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
import tensorflow as tf

import tfgraft
from old_graphs import dense, floor_dropout, old_graph, save_frozen, simple_model, v1, values

COMMAND = [sys.executable, "-m", "tfgraft"]


def run(*words, **options):
    done = subprocess.run([*COMMAND, *map(str, words)], capture_output=True, text=True, **options)
    assert "Traceback" not in done.stderr
    return done


@pytest.mark.parametrize(
    ("words", "code", "message"),
    [
        (["--help"], 0, "verified ONNX"),
        (["--version"], 0, tfgraft.__version__),
        (["convert", "--opsett"], 2, "--opset"),
        (["convert", "absent.pb"], 2, "does not exist"),
        (["convert", "--saved-model", "m"], 2, "flag of tf2onnx"),
        (["convert", "m", "--inputs-as-nchw=x"], 2, "--nchw NAME"),
        (["convert", "m", "--output", "m.onnx"], 2, "-o m.onnx"),
    ],
)
def test_quick_answers_import_nothing_heavy(words, code, message):
    done = run(*words, env={**os.environ, "PYTHONPROFILEIMPORTTIME": "1"})

    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert (done.returncode, message in done.stdout + done.stderr) == (code, True)
    assert not imported & {"numpy", "tensorflow", "onnx", "onnxruntime", "keras"}


def test_convert_prints_a_summary_without_noise_or_control_characters():
    with old_graph() as graph:
        tf.identity(floor_dropout(dense(v1.placeholder(tf.float32, [None, 8], "x")), 0.5), "y")
    path = save_frozen(graph, "[red]\x1b[2J.pb")
    environment = {key: value for key, value in os.environ.items() if key != "TF_CPP_MIN_LOG_LEVEL"}

    done = run(
        "convert",
        path,
        "-o",
        "out.onnx",
        "--input",
        " x ( 2, 8 ) ",
        "--rename",
        "y=\x1b[1mz",
        env=environment,
    )

    assert (done.returncode, "WARNING" in done.stderr) == (0, False)
    assert "\x1b" not in done.stdout
    for expected in (
        "[red]\\x1b[2J.pb",
        "x  float32 [2,8]",
        "keep 0.5 -> removed",
        "Floor",
        "the tolerance",
        "out.onnx",
    ):
        assert expected in done.stdout


def test_json_is_one_document_on_success_and_on_failure():
    _, path = simple_model()
    passed = run("convert", path, "--json", "--save-recipe", "recipe.toml", "--input", "x[n,8]")
    with old_graph() as other:
        tf.identity(dense(dense(v1.placeholder(tf.float32, [None, 8], "x"), seed=5), 3, 1), "y")

    failed = run("verify", save_frozen(other, "other.pb"), "model.onnx", "--json", "--report", "report.html")
    refused = run("inspect", "absent", "--json")

    assert (passed.returncode, failed.returncode, refused.returncode) == (0, 1, 2)
    assert json.loads(passed.stdout)["first_divergence"] is None
    assert json.loads(failed.stdout)["first_divergence"]["op"] == "MatMul"
    assert json.loads(refused.stdout)["error"]["type"] == "ModelError"
    assert "Failed" in Path("report.html").read_text()
    tfgraft.convert(recipe="recipe.toml", output="again.onnx")
    assert Path("again.onnx").read_bytes() == Path("model.onnx").read_bytes()


def test_get_prints_json_and_saves_arrays():
    _, path = simple_model()
    np.save("x.npy", values(2, 8))

    done = run("get", path, "y:0", "add/y", "--data", "x.npy", "--json", "-o", "values.npz")

    saved = np.load("values.npz")
    assert list(json.loads(done.stdout)) == list(saved) == ["y:0", "add/y"]
    np.testing.assert_array_equal(saved["add/y"], values(6) / 4)


def test_one_failure_does_not_stop_the_other_models():
    simple_model("a.pb"), simple_model("c.pb")
    Path("b.pb").write_text("not a model at all")
    Path("c.toml").write_text('model = "c.pb"\ninputs = "x[1,8]"')
    Path("out").mkdir()

    done = run("convert", "a.pb", "b.pb", "c.toml", "-o", "out")

    assert (done.returncode, sorted(os.listdir("out"))) == (2, ["a.onnx", "c.onnx"])
    assert "2 of 3 converted; not: b.pb" in done.stdout


@pytest.fixture
def busy(tmp_path):
    """A run that has staged its file and is stuck in verification, over an earlier output."""
    with old_graph() as graph:
        x = v1.placeholder(tf.float32, [2], "x")
        tf.identity(tf.while_loop(lambda h: tf.reduce_sum(h * h) > -1, lambda h: [tf.sin(h)], [x])[0], "y")
    Path("out.onnx").write_text("earlier")
    Path("temp").mkdir()
    words = [*COMMAND, "convert", str(save_frozen(graph)), "-o", "out.onnx"]
    environment = {**os.environ, "TMPDIR": str(tmp_path / "temp")}
    command = subprocess.Popen(
        words,
        stderr=subprocess.PIPE,
        text=True,
        env=environment,
        start_new_session=True,
        # A shell starts background jobs with Ctrl-C ignored, and children inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while not list(Path().glob(".tfgraft-*/out.onnx")):
        assert command.poll() is None
        time.sleep(0.05)
    children = psutil.Process(command.pid).children(recursive=True)
    yield command, children
    command.wait(20)
    _, alive = psutil.wait_procs(children, 10)
    assert all(child.status() == psutil.STATUS_ZOMBIE for child in alive)
    assert Path("out.onnx").read_text() == "earlier"
    assert (sorted(os.listdir()), os.listdir("temp")) == (["model.pb", "out.onnx", "temp"], [])


def test_ctrl_c_leaves_nothing_behind(busy):
    os.killpg(busy[0].pid, signal.SIGINT)

    assert (busy[0].wait(20), busy[0].stderr.read().splitlines()[-1]) == (130, "Interrupted.")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_kill_leaves_nothing_behind(busy, number):
    busy[0].send_signal(number)

    assert busy[0].wait(20) in (128 + number, -number)


def test_a_native_crash_is_a_clear_error(busy):
    busy[1][0].send_signal(signal.SIGSEGV)

    assert busy[0].wait(20) == 2
    assert "crashed (SIGSEGV) while" in busy[0].stderr.read()


def test_a_full_disk_leaves_the_earlier_file():
    _, path = simple_model(shape=(None, 20_000))
    Path("out.onnx").write_text("earlier")

    done = run(
        "convert",
        path,
        "-o",
        "out.onnx",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (10**5, 10**5)),
    )

    assert (done.returncode, "Cannot write out.onnx" in done.stderr) == (2, True)
    assert (Path("out.onnx").read_text(), sorted(os.listdir())) == ("earlier", ["model.pb", "out.onnx"])


def test_the_api_leaves_the_callers_state_alone():
    _, path = simple_model()
    script = f"""
import logging, os, warnings
import tfgraft, tensorflow as tf, numpy as np
tf.compat.v1.disable_eager_execution()
def state():
    graph = tf.compat.v1.get_default_graph()
    return (tf.executing_eagerly(), len(graph.get_operations()), logging.root.level, list(logging.root.handlers),
            tf.get_logger().level, np.random.get_state()[1][0],
            tf.compat.v1.control_flow_v2_enabled(), dict(os.environ))
before = state()
tfgraft.convert({str(path)!r}); tfgraft.inspect({str(path)!r}); tfgraft.verify({str(path)!r}, "model.onnx")
assert state() == before
assert os.environ["ORT_DISABLE_TELEMETRY"] == os.environ["OPENVINO_TELEMETRY_OPTOUT"] == "1"
"""
    environment = {key: value for key, value in os.environ.items() if "TELEMETRY" not in key}

    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env=environment)

    assert (done.returncode, done.stdout) == (0, ""), done.stderr


def test_repeated_calls_keep_no_graph_alive():
    import gc

    _, path = simple_model()

    def graphs_after(calls):
        for _ in range(calls):
            tfgraft.convert(path, "out.onnx")
        gc.collect()
        return sum(
            type(found).__name__ in ("Graph", "Session", "InferenceSession") for found in gc.get_objects()
        )

    assert graphs_after(2) >= graphs_after(5)
