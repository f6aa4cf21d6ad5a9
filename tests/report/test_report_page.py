"""The report, as a browser shows it."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import tensorflow as tf

import tfgraft
from old_graphs import dense, old_graph, save_frozen, v1
from tfgraft.report.terminal import summary
from tfgraft_passes.graphs import walk

DECODER = Path(__file__).parents[2] / "examples" / "decoder.pb"
HOSTILE = "<img src=x onerror=\"document.title='ran'\"><script>document.title='ran'</script>"


def in_browser(page):
    browser = shutil.which("chromium") or pytest.skip("needs chromium")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --user-data-dir=profile --dump-dom"
    flags += " --no-sandbox" * (os.geteuid() == 0)
    words = [browser, *flags.split(), Path(page).resolve().as_uri()]
    return subprocess.run(words, capture_output=True, text=True, timeout=120, check=True).stdout


def scale_first_convolution(graph):
    weights = next(node for node in walk(graph) if node.op == "Conv").inputs[1]
    weights.values = weights.values * 1.05
    return []


def test_a_failure_shows_its_verdict_first_and_names_stay_text():
    options = {"resize": "linear", "rename": {"restored": HOSTILE}, "passes": [scale_first_convolution]}
    with pytest.raises(tfgraft.ParityError):
        tfgraft.convert(DECODER, "out.onnx", report="report.html", **options)

    dom = in_browser("report.html")

    headings = re.findall(r"<h[12]>([A-Za-z ]+)", dom)
    assert headings[:6] == ["Failed", "Graph", "Interface", "Edits", "Measures", "Error by depth"]
    assert re.search(r'class="fault"[^>]*>encode<', dom)
    assert dom.count("<img") == dom.count('src="data:image/png') == 3
    assert dom.count("<script") == 2 and "<title>ran" not in dom
    assert "&lt;script&gt;" in dom
    assert 'class="plot histogram"' in dom


def test_a_pass_writes_a_page_that_needs_nothing_else():
    result = tfgraft.convert(DECODER, "out.onnx", report="report.html")

    page = Path("report.html").read_text()

    assert result.files == [Path("out.onnx"), Path("report.html")]
    assert "<h1>Verified</h1>" in page
    assert not re.search("https?:|href=", page)


@pytest.mark.parametrize(
    ("name", "softmax", "threshold", "is_shown"),
    [
        ("boxes", False, {}, False),
        ("y", True, {}, True),
        ("logits", False, {}, True),
        ("y", False, {"top1": 1}, True),
    ],
)
def test_top_1_is_shown_only_for_class_scores(name, softmax, threshold, is_shown):
    with old_graph() as graph:
        x = dense(v1.placeholder(tf.float32, [None, 8], "x"), 4)
        (tf.nn.softmax if softmax else tf.abs)(x, name=name)

    result = tfgraft.convert(save_frozen(graph), "out.onnx", report="r.html", thresholds={name: threshold})

    assert ("top-1" in Path("r.html").read_text()) == ("top-1" in "".join(summary(result))) == is_shown
    assert result.checks[0].outputs[0].measures["top1"] == 1
