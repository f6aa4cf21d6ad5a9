"""The manual's examples run, and its tables are complete."""

import io
import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest

from old_graphs import op_types
from tfgraft import Recipe
from tfgraft.cli import main, run
from tfgraft.cli.foreign_flags import TF2ONNX_FLAGS
from tfgraft.cli.tasks import Tasks

ROOT = Path(__file__).parents[2]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.fixture
def command(monkeypatch):
    """The command without its worker process, which would load TensorFlow for each line."""
    shutil.copytree(ROOT / "examples", "examples")
    monkeypatch.setattr(run.signal, "signal", lambda *_: None)

    def outcomes(worker, name, flags, progress):
        return map(Tasks(name, flags, progress).outcome, range(len(flags.get("models") or [None])))

    monkeypatch.setattr(run, "_outcomes", outcomes)
    monkeypatch.setattr(run, "_start_worker", lambda *_: io.StringIO())
    return lambda line: main.app(shlex.split(line.partition("tfgraft ")[2]), standalone_mode=False)


def test_the_how_to(command, capsys):
    runpy.run_path("examples/make_models.py")["write_all"](Path("models"))
    lines = [
        line
        for block in blocks("docs/how-to.md", "sh")
        for line in block.splitlines()
        if line.startswith("tfgraft")
    ]

    assert [(line, command(line)) for line in lines] == [(line, 0) for line in lines]
    assert blocks("docs/how-to.md", "text")[0] in capsys.readouterr().out


def test_the_readme_shows_a_real_run(command, capsys):
    assert command(blocks("README.md", "sh")[0].splitlines()[0]) == 0

    printed = capsys.readouterr().out
    for line in blocks("README.md", "text")[0].splitlines():
        assert line.partition("worst error")[0] in printed


def test_the_api_examples(command):
    exec(blocks("docs/api.md", "python")[0])
    runpy.run_path("examples/custom_pass.py", run_name="__main__")

    assert "Sigmoid" in op_types("decoder.onnx")
    assert "Sigmoid" not in op_types("no_sigmoid.onnx")


def test_every_option_and_tf2onnx_flag_is_documented():
    page = (ROOT / "docs/options.md").read_text()

    assert [key for key in Recipe.model_fields if f"`{key} = " not in page] == []
    assert [flag for flag in TF2ONNX_FLAGS if f"`{flag}" not in page] == []


def test_links_lead_somewhere():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for target in re.findall(r"\]\(([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
