"""The manual's examples run and print what it shows, its tables are complete, and its links lead somewhere.

Of a page's fenced blocks, those in `sh` and `python` are run in order, and a `text` block right after one is what it
prints, with `...` for lines that are left out. A command on a MODEL of the reader's is only parsed. A `py` block is a
fragment.
"""

import io
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import tomllib
from functools import cache
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

import tfgraft
from manual_pages import STEP, shows
from old_graphs import op_types
from tfgraft import Recipe
from tfgraft.cli import main, run
from tfgraft.cli.foreign_flags import TF2ONNX_FLAGS
from tfgraft.cli.tasks import Tasks

ROOT = Path(__file__).parents[2]
ALL_PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
PAGES = [
    "README.md",
    "docs/start.md",
    "docs/how-to.md",
    "docs/how-to-detector.md",
    "docs/how-to-transformer.md",
    "docs/keras.md",
    "docs/tflite.md",
    "docs/training-graphs.md",
    "docs/verification.md",
    "docs/targets.md",
    "docs/inspecting.md",
    "docs/surgery.md",
]


@pytest.fixture(scope="module")
def models_of(tmp_path_factory):
    @cache
    def make(script):
        folder = tmp_path_factory.mktemp("models")
        subprocess.run([sys.executable, ROOT / script, folder], check=True, capture_output=True)
        return folder

    return make


@pytest.fixture
def shell(monkeypatch, models_of):
    """Gives a line's exit code. The command runs without its worker, which would load TensorFlow for each line."""
    shutil.copytree(ROOT / "examples", "examples")
    monkeypatch.setattr(run.signal, "signal", lambda *_: None)

    def outcomes(worker, name, flags, progress):
        return map(Tasks(name, flags, progress).outcome, range(len(flags.get("models") or [None])))

    monkeypatch.setattr(run, "_outcomes", outcomes)
    monkeypatch.setattr(run, "_start_worker", lambda *_: io.StringIO())

    def run_line(line):
        match shlex.split(line.removeprefix("python bootstrap.py "), comments=True):
            case ["python", script, folder]:
                if "tf2" in script and version("keras").startswith("2."):
                    pytest.skip("these models need Keras 3")
                shutil.copytree(models_of(script), folder, dirs_exist_ok=True)
            case ["tfgraft", name, *words] if "MODEL" in line:
                main.app.commands[name].make_context(name, words)
            case ["tfgraft", *words]:
                if any(
                    name in line and not find_spec(x) for name, x in [("openvino",) * 2, ("opencv", "cv2")]
                ):
                    pytest.skip("a runtime is not installed")
                return main.app(words, standalone_mode=False)
            case words:
                assert words[0] in ("pip", "pytest"), f"no test runs {line}"
        return 0

    return run_line


def follow(page, shell, capsys):
    """Each step of the page, with its exit code and what it printed."""
    names = {"__name__": "__main__"}
    for step in STEP.finditer(page):
        language, code, _ = step.groups()
        if language == "python":
            exec(code, names)
        lines = code.replace("\\\n", "").splitlines() * (language == "sh")
        yield step, max(map(shell, lines), default=0), "".join(capsys.readouterr())


@pytest.mark.parametrize("page", PAGES)
def test_a_page_can_be_followed(page, shell, capsys):
    steps = list(follow((ROOT / page).read_text(encoding="utf-8"), shell, capsys))

    assert any(step[3] for step, _, _ in steps)
    for step, exit_code, printed in steps:
        _, code, shown = step.groups("")
        assert exit_code == (2 if "Error: " in shown else int("Failed: " in shown)), code + printed
        assert not shown or shows(shown, printed), code + printed


def test_a_changed_line_is_noticed():
    printed = "Model  a\nInputs  x\n  y: worst error 0.1x the tolerance\nWrote  a.onnx\n"

    assert shows("...\n  y: exact\nWrote  a.onnx\n", printed)
    assert not shows("...\n  z: exact\nWrote  a.onnx\n", printed)
    assert not shows("Model  a\nWrote  a.onnx\n", printed)


def test_the_api_examples(shell, capsys):
    test_a_page_can_be_followed("docs/api.md", shell, capsys)
    runpy.run_path("examples/custom_pass.py", run_name="__main__")

    assert "Sigmoid" in op_types("decoder.onnx")
    assert "Sigmoid" not in op_types("no_sigmoid.onnx")


def test_every_option_and_tf2onnx_flag_is_documented():
    page = (ROOT / "docs/options.md").read_text(encoding="utf-8")

    assert [key for key in Recipe.model_fields if f"`{key} = " not in page] == []
    assert [flag for flag in TF2ONNX_FLAGS if f"`{flag}" not in page] == []


def test_the_release_has_one_number():
    packaged = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]

    assert packaged == tfgraft.__version__
    assert f"\n## {packaged}\n" in (ROOT / "CHANGELOG.md").read_text(encoding="utf-8")


@cache
def html_of(page):
    return MarkdownIt().enable("table").render(page.read_text(encoding="utf-8"))


def anchors_of(page):
    """As GitHub makes them."""
    headings = re.findall(r"<h\d>(.*?)</h\d>", html_of(page))
    return {re.sub(r"<.*?>|&\w+;|[^\w -]", "", x.lower()).replace(" ", "-") for x in headings}


@pytest.mark.parametrize("page", ALL_PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for link in re.findall(r'<(?:a href|img src)="(?!https?:)(.*?)"', html_of(page)):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page

        assert target.exists(), link
        assert not anchor or anchor in anchors_of(target), link


def test_the_readme_lists_every_page():
    readme = html_of(ROOT / "README.md")

    assert [page.name for page in ROOT.glob("docs/*.md") if f'"docs/{page.name}' not in readme] == []
