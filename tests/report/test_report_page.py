"""The report, as a browser shows it."""

import re
from pathlib import Path

import pytest
import tensorflow as tf

import tfgraft
from browser import HOSTILE, in_browser
from old_graphs import dense, old_graph, save_frozen, simple_model, v1
from tfgraft import pipeline
from tfgraft.report.terminal import summary
from tfgraft_passes.graphs import walk

DECODER = Path(__file__).parents[2] / "examples" / "decoder.pb"


def scale_first_convolution(graph):
    weights = next(node for node in walk(graph) if node.op == "Conv").inputs[1]
    weights.values = weights.values * 1.05
    return []


def test_a_failure_shows_its_verdict_first_and_names_stay_text():
    options = {"resize": "linear", "rename": {"restored": HOSTILE}, "passes": [scale_first_convolution]}
    with pytest.raises(tfgraft.ParityError):
        tfgraft.convert(DECODER, "out.onnx", report="report.html", **options)

    dom = in_browser("report.html", "return page.documentElement.outerHTML")

    headings = re.findall(r"<h[12]>([A-Za-z ]+)", dom)
    assert headings[:6] == ["Failed", "Graph", "Interface", "Edits", "Measures", "Error by depth"]
    assert re.search(r'class="fault"[^>]*>encode<', dom)
    assert dom.count("<img") == dom.count('src="data:image/png') == 3
    assert dom.count("<script") == 2 and "<title>ran" not in dom
    assert "&lt;script&gt;" in dom
    assert "matches TensorFlow" not in dom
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


def test_a_run_that_fails_after_a_check_passed_is_not_called_right(monkeypatch):
    def fail(*_):
        raise tfgraft.ParityError("The reduced file misses its budget.")

    simple_model()
    monkeypatch.setattr(pipeline, "reduce_precision", fail)
    with pytest.raises(tfgraft.ParityError) as failure:
        tfgraft.convert("model.pb", "out.onnx", report="r.html", precision="fp16")

    assert failure.value.result.checks[0].passed
    assert not re.search("Verified|matches TensorFlow|computes what", Path("r.html").read_text())
    assert "Verified" not in "".join(summary(failure.value.result))
