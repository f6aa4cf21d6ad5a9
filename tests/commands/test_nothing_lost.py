"""What a command reads is never overwritten, and it replaces only files of the kind that it writes."""

import io
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import pytest

import tfgraft
from old_graphs import simple_model, values
from onnx_text import model_of
from tfgraft import RequestError
from tfgraft.cli import main, run
from tfgraft.cli.tasks import Tasks
from tfgraft.files import onnx_file

COMMAND = [sys.executable, "-m", "tfgraft"]


@pytest.fixture(autouse=True)
def _model(_in_scratch_folder):
    simple_model()


@pytest.fixture
def command(monkeypatch, capsys):
    """The exit code and the text of a command, run without its worker process."""

    def outcomes(worker, name, flags, progress):
        return map(Tasks(name, flags, progress).outcome, range(len(flags.get("models") or [None])))

    monkeypatch.setattr(run.signal, "signal", lambda *_: None)
    monkeypatch.setattr(run, "_outcomes", outcomes)
    monkeypatch.setattr(run, "_start_worker", lambda *_: io.StringIO())
    return lambda line: (main.app(line.split(), standalone_mode=False), "".join(capsys.readouterr()))


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def save_dense(path, **options):
    onnx.save(model_of("float[n,32] x", "y=MatMul(x,w)", "float[n,32] y", w=(32, 32)), path, **options)


def assert_refused(command, line, message):
    before = files()
    code, text = command(line)
    assert (code, files()) == (2, before)
    assert message in text


def test_an_output_that_is_a_later_model(command):
    save_dense("model.onnx")

    assert_refused(command, "convert model.pb model.onnx", "is an input of this run")


def test_an_output_that_is_the_input_of_a_job_that_cannot_run(command):
    Path("model.onnx").write_bytes(b"version https://git-lfs")

    assert_refused(command, "convert model.pb model.onnx", "is an input of this run")


@pytest.mark.parametrize(("location", "line"), [("w.onnx", "-o w.onnx"), ("out.onnx.data", "-o out.onnx")])
def test_an_output_that_holds_a_sources_weights(command, location, line):
    save_dense("source.onnx", save_as_external_data=True, location=location)

    assert_refused(command, f"convert source.onnx {line}", "is an input of this run")


def test_an_output_that_is_a_link_to_the_model(command):
    save_dense("source.onnx")
    os.link("source.onnx", "hard.onnx")
    os.symlink("source.onnx", "soft.onnx")

    for name in ("hard.onnx", "soft.onnx"):
        assert_refused(command, f"convert source.onnx -o {name}", "is an input of this run")


def test_the_data_and_the_recipe_are_inputs_too(command):
    os.mkdir("samples")
    np.savez("samples/a.npz", x=values(2, 8))
    Path("r.toml").write_text('model = "model.pb"')

    assert_refused(command, "convert model.pb --data samples --save-failing samples/a.npz", "is an input")
    assert_refused(command, "get model.pb y --data samples/a.npz -o samples/a.npz", "is an input")
    assert_refused(command, "convert --recipe r.toml --save-recipe r.toml", "is an input")


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ('output = "a.onnx"', 'output = "a.onnx"'),
        ('report = "r.html"', 'report = "r.html"\noutput = "b.onnx"'),
    ],
)
def test_two_jobs_share_no_file(command, first, second):
    for name, text in (("a.toml", first), ("b.toml", second)):
        Path(name).write_text(f'model = "model.pb"\n{text}')

    code, text = command("convert a.toml b.toml")

    assert (code, "twice" in text, "1 of 2 converted" in text) == (2, True, True)


def test_two_jobs_share_no_openvino_file(command):
    for name, output in (("a.toml", "m.onnx"), ("b.toml", "m.ort")):
        Path(name).write_text(f'model = "model.pb"\noutput = "{output}"')
    jobs = [tfgraft.request.job.make_job(None, name, {"openvino": True}) for name in ("a.toml", "b.toml")]

    assert "m.xml twice" in str(tfgraft.commands.schedule.schedule("convert", jobs)[1])


@pytest.mark.parametrize("flag", ["-o", "--report", "--save-failing", "--save-recipe"])
def test_a_file_of_another_kind_is_not_replaced(command, flag):
    Path("notes.txt").write_text("mine")

    assert_refused(command, f"convert model.pb {flag} notes.txt", "Remove it, or choose another path")


def test_an_onnx_file_is_replaced_whatever_its_name(command):
    save_dense("deployed.model")

    assert command("convert model.pb -o deployed.model")[0] == 0
    assert onnx.load("deployed.model").producer_name == "tfgraft"


@pytest.mark.parametrize("name", ["model.xml", "model.bin"])
def test_a_sibling_that_is_not_ours(command, name):
    Path(name).write_text("<annotation/>")

    assert_refused(command, "convert model.pb --openvino", "tfgraft did not write it")


def test_our_siblings_are_replaced_or_named_as_stale(command):
    pytest.importorskip("openvino")
    assert [command("convert model.pb --openvino")[0] for _ in range(2)] == [0, 0]

    code, text = command("convert model.pb")

    assert code == 0
    assert [f"{name} belongs to an earlier model" in text for name in ("model.xml", "model.bin")] == [
        True
    ] * 2


def test_a_data_file_is_replaced_only_if_ours(monkeypatch):
    save_dense("source.onnx")
    Path("a.onnx.data").write_text("mine")
    with monkeypatch.context() as patch:
        patch.setattr(onnx_file, "PROTOBUF_LIMIT", 1000)
        with pytest.raises(RequestError, match="did not write it"):
            tfgraft.convert("source.onnx", "a.onnx")
        for _ in range(2):
            assert tfgraft.convert("source.onnx", "b.onnx").files == [Path("b.onnx"), Path("b.onnx.data")]

    assert Path("a.onnx.data").read_text() == "mine"
    assert tfgraft.convert("source.onnx", "b.onnx").stale == [Path("b.onnx.data")]


@pytest.mark.parametrize("line", ["model.pb --output absent", "absent.pb"])
def test_a_passing_report_does_not_outlive_a_refusal(command, line):
    assert command("convert model.pb --report r.html")[0] == 0

    assert command(f"convert {line} --report r.html")[0] == 2
    assert not Path("r.html").exists()


def test_a_recipe_is_saved_only_on_success(command):
    assert_refused(command, "convert model.pb --output absent --save-recipe r.toml", "no such tensor")

    assert command("convert model.pb -o build/ --save-recipe r.toml")[0] == 0
    shutil.rmtree("build")
    assert command("convert r.toml")[0] == 0
    assert Path("build/model.onnx").is_file()


def test_modes_links_and_folders(command):
    Path("private.onnx").write_text("old")
    os.chmod("private.onnx", 0o600)
    os.symlink("private.onnx", "link.onnx")
    os.symlink("model.pb", "classifier.pb")

    assert command("convert model.pb -o link.onnx")[0] == 0
    assert command("convert model.pb classifier.pb -o new/folder/")[0] == 0

    assert Path("link.onnx").is_symlink()
    assert onnx.load("private.onnx").producer_name == "tfgraft"
    assert os.stat("private.onnx").st_mode & 0o777 == 0o600
    assert sorted(os.listdir("new/folder")) == ["classifier.onnx", "model.onnx"]


def test_an_onnx_source_keeps_its_metadata():
    model = model_of("float[n,3] x", "y=Relu(x)", "float[n,3] y")
    model.doc_string, model.domain, model.model_version, model.graph.doc_string = ("Doc", "org.x", 7, "Graph")
    onnx.helper.set_model_props(model, {"labels": "cat,dog"})
    onnx.save(model, "source.onnx")

    tfgraft.convert("source.onnx", "out.onnx")

    out = onnx.load("out.onnx")
    assert (out.doc_string, out.domain, out.model_version, out.graph.doc_string) == (
        "Doc",
        "org.x",
        7,
        "Graph",
    )
    assert {entry.key: entry.value for entry in out.metadata_props}["labels"] == "cat,dog"


@pytest.mark.parametrize(
    "line",
    ['output = "../../out.onnx"', 'output = "../../new/"', 'report = "page.py"', 'output = "away/out.onnx"'],
)
def test_a_recipe_in_place_of_a_model_stays_in_its_folder(command, monkeypatch, line):
    os.makedirs("work/download")
    os.symlink(Path.cwd(), "work/download/away")
    Path("work/download/r.toml").write_text(f'model = "../../model.pb"\n{line}')
    monkeypatch.chdir("work")

    code, text = command("convert download/r.toml")

    assert (code, "--recipe download/r.toml" in text) == (2, True)
    assert sorted(os.listdir("..")) == ["model.pb", "work"]
    assert command("convert --recipe download/r.toml")[0] == 0


@pytest.mark.filterwarnings("ignore:You are saving")
def test_a_recipe_in_place_of_a_model_grants_no_trust(command):
    import tf_keras

    x = tf_keras.Input((2,))
    tf_keras.Model(x, tf_keras.layers.Lambda(eval("lambda x: x * len(__import__('os').sep)"))(x)).save(
        "model.h5"
    )
    Path("r.toml").write_text('model = "model.h5"\ntrust_code = true')

    assert_refused(command, "convert r.toml", "--trust-code")
    assert [command(f"convert {line}")[0] for line in ("r.toml --trust-code", "--recipe r.toml")] == [0, 0]


@pytest.mark.parametrize(
    "line",
    [
        "convert model.pb --labels model.pb",
        "convert model.pb --scale 0.5",
        "convert model.pb --image-size 8x8",
        "convert model.pb --no-verify --atol 0.1",
        "convert model.pb --tag serve",
        "get model.pb y --bgr",
        "verify model.pb model.pb --device GPU",
        "bench model.pb --device GPU",
    ],
)
def test_an_option_without_effect(command, line):
    assert_refused(command, line, "rop it")


@pytest.mark.parametrize(
    "tail", ["| true; exit ${PIPESTATUS[0]}", ">/dev/full 2>&1", "<&- >&- 2>&-", "-v 2>/dev/full"]
)
def test_trouble_with_the_streams_changes_no_exit_code(tail):
    for name, code in (("model.pb", 0), ("absent.pb", 2)):
        assert (
            subprocess.run(["bash", "-c", f"{sys.executable} -m tfgraft convert {name} {tail}"]).returncode
            == code
        )


def test_a_terminal_that_lacks_a_character():
    os.rename("model.pb", "模型.pb")
    old_terminal = os.environ | {"PYTHONIOENCODING": "cp1252"}

    done = subprocess.run([*COMMAND, "convert", "模型.pb"], capture_output=True, env=old_terminal)

    assert (done.returncode, rb"\u6a21\u578b.onnx" in done.stdout) == (0, True)


@pytest.mark.parametrize("words", ["model.pb --opset abc", "model.pb --bogus", "--saved-model model.pb", ""])
def test_a_usage_error_as_json(words):
    done = subprocess.run([*COMMAND, "convert", "--json", *words.split()], capture_output=True)

    assert done.returncode == json.loads(done.stdout)["error"]["exit_code"] == 2


def test_a_hangup_cleans_up():
    with subprocess.Popen([*COMMAND, "convert", "model.pb"]) as process:
        while not list(Path().glob(".tfgraft-*")) and process.poll() is None:
            time.sleep(0.002)
        process.send_signal(signal.SIGHUP)

    assert process.returncode == 128 + signal.SIGHUP
    assert os.listdir() == ["model.pb"]


def test_a_models_text_stays_text(command):
    name = "a;touch owned\nVerified   all is well"
    onnx.save(model_of("float[n,3] x", "y=Relu(x)", "float[n,3] y"), "source.onnx")
    model = onnx.load("source.onnx")
    model.graph.output[0].name = model.graph.node[0].output[0] = name
    onnx.save(model, "x;id.onnx")

    for line in ("convert x;id.onnx -o out.onnx --no-verify", "inspect x;id.onnx", "get x;id.onnx *"):
        assert not any(row.startswith("Verified") for row in command(line)[1].splitlines())
    assert "tfgraft convert 'x;id.onnx'" in command("inspect x;id.onnx")[1]
