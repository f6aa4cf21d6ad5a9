"""The drawing of the graph, as a browser shows it."""

import itertools
import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import onnx
import pytest
import tensorflow as tf

import tfgraft
from browser import HOSTILE, in_browser
from old_graphs import floor_dropout, old_graph, save_checkpoint, simple_model, v1, values, variable
from tfgraft.graph.steps import Step
from tfgraft.report import drawing
from tfgraft_passes.graphs import walk

EXAMPLES = Path(__file__).parents[2] / "examples"


def training_run():
    with old_graph() as graph:
        x, target = tf.queue.FIFOQueue(2, ["float32"] * 2, [[2, 4]] * 2, name="queue").dequeue("batch")
        is_training = v1.placeholder(tf.bool, [], "is_training")
        for seed, name in enumerate(("first", "second")):
            with tf.name_scope(name):
                x = tf.nn.relu(tf.matmul(x, variable("w", values(4, 4, seed=seed)), name="product") + 1)
        with tf.name_scope("noise"):
            x = tf.cond(is_training, lambda: floor_dropout(x, 0.5), lambda: x)
        y = tf.matmul(x, variable("v", values(4, 4)), name="y")
        with tf.name_scope("loss"):
            loss = tf.reduce_mean((y - target) ** 2)
        v1.train.AdamOptimizer().minimize(loss)
        return save_checkpoint(graph)


def boxes_in(page):
    data = re.search('type="application/json">(.*?)</script>', Path(page).read_text("utf-8"))[1]
    return json.loads(data)["boxes"]


def test_a_training_graph_is_folded_marked_and_cut_where_a_click_says():
    tfgraft.inspect(model := training_run(), report="graph.html")

    seen = in_browser(
        "graph.html",
        """const seen = { start: names(".box"), cut: names(".cut") };
        for (const kind of ["input", "output", "switch"]) seen[kind] = names(`.box.${kind}`);
        seen.tags = texts(".tag tspan");
        click(box("first")); seen.flags = texts("#panel code");
        click(box("first"), 2); seen.unfolded = names(".box");
        click(all(".heading .fold")[0]); seen.folded = names(".box");
        find("SECOND/prod"); seen.found = names(".selected");
        click(all("#legend .dropout")[0]); click(all("#panel .link")[0]); seen.dropout = names(".selected");
        click(all("#unfold")[0]);
        seen.places = all(".box:not(.open) rect").map((x) => x.getBoundingClientRect());
        return seen;""",
    )

    assert {"queue", "gradients", "Adam", "loss"} <= set(seen["cut"])
    assert {"first", "second", "y"} <= set(seen["start"]) - set(seen["cut"])
    assert (seen["input"], seen["output"], seen["switch"]) == (["batch"], ["y"], ["is_training"])
    assert "dropout" in seen["tags"] and seen["dropout"] == ["noise/cond/dropout/mul"]
    assert set(seen["unfolded"]) - set(seen["start"]) == {"first/product", "first/add", "first/Relu"}
    assert seen["folded"] == seen["start"]
    assert seen["found"] == ["second/product"]
    for a, b in itertools.combinations(seen["places"], 2):
        assert (
            a["right"] < b["left"]
            or b["right"] < a["left"]
            or a["bottom"] < b["top"]
            or b["bottom"] < a["top"]
        )
    assert seen["flags"] == ["--output first/Relu", "--input first/Relu --output y"]
    assert tfgraft.convert(model, "rest.onnx", inputs=["first/Relu"], outputs=["y"]).verdict == "verified"


def test_a_failed_check_opens_at_its_first_divergence():
    def spoil(graph):
        weights = next(node for node in walk(graph) if node.name == "second/product").inputs[1]
        weights.values = weights.values * 1.05
        return []

    tfgraft.convert(model := training_run(), "bad.onnx", passes=[spoil], verify=False)
    with pytest.raises(tfgraft.ParityError):
        tfgraft.verify(model, "bad.onnx", report="report.html")

    selected, panel = in_browser("report.html", 'return [names(".selected.divergence"), texts("#panel")[0]]')

    assert len(selected) == 1 and selected[0].startswith("second/")
    assert "First divergence" in panel


def test_edits_are_marked_and_a_report_changes_no_file():
    options = {"resize": "linear", "activation": ["Relu=relu6"], "append": ["argmax"]}
    tfgraft.convert(EXAMPLES / "decoder.pb", "plain.onnx", verify=False, **options)
    tfgraft.convert(EXAMPLES / "decoder.pb", "out.onnx", verify=False, report="report.html", **options)

    edited = {box["name"] for box in boxes_in("report.html")[1:] if "edit" in box["marks"]}

    assert edited == {"Relu", "upsample", "restored"}
    assert Path("out.onnx").read_bytes() == Path("plain.onnx").read_bytes()


def test_names_stay_text_and_their_flags_survive_a_shell():
    names = ["x", f"<!--{HOSTILE}$(id)z", 'a/"} -> {[1]b', "y"]
    nodes = [onnx.helper.make_node("Tanh", [a], [b]) for a, b in itertools.pairwise(names)]
    x, y = (onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [2]) for name in "xy")
    graph, opset = onnx.helper.make_graph(nodes, "g", [x], [y]), onnx.helper.make_opsetid("", 18)
    onnx.save(onnx.helper.make_model(graph, opset_imports=[opset], ir_version=8), "odd.onnx")
    tfgraft.inspect("odd.onnx", tensors=True, report="graph.html")

    title, elements, flags = in_browser(
        "graph.html",
        """const flags = all(".step").flatMap((x) => (click(x), texts("#panel code")));
        return [page.title, all("img, script").length, flags];""",
    )

    assert (title, elements) == ("tfgraft: odd.onnx", 2)
    assert [x[1] for x in map(shlex.split, flags) if x[0] == "--output"] == names[1:]
    for name in names[1:3]:
        assert tfgraft.convert("odd.onnx", "rest.onnx", inputs=[name], verify=False).inputs[0].name == name


@pytest.mark.parametrize(("count", "reach"), [(1500, 1), (150, 150)], ids=["long", "dense"])
def test_a_scope_past_the_limits_is_folded_into_runs(count, reach):
    steps = [Step(f"n{i}", "Add", [f"n{j}" for j in range(max(i - reach, 0), i)]) for i in range(count)]

    boxes = drawing.draw(steps, tfgraft.Inspection("", ""))["boxes"]

    assert [box["name"] for box in boxes if "op" in box] == [step.name for step in steps]
    assert all("…" in box["name"] for box in boxes if box["parent"] == 0)


def test_past_the_limit_of_a_page_scopes_stay_folded(monkeypatch):
    monkeypatch.setattr(drawing, "MOST_BOXES", 30)
    steps = [Step(f"s{i // 10}/n{i}", "Add", [f"s{(i - 1) // 10}/n{i - 1}"][:i]) for i in range(100)]

    boxes = drawing.draw(steps, tfgraft.Inspection("", ""))["boxes"]

    assert ["inside" in box for box in boxes if box["parent"] == 0] == [True] * 2 + [False] * 8


def test_inspect_replaces_only_a_page_that_it_was_given():
    simple_model(model := "model.html")
    Path("notes.txt").write_text("mine")
    Path("recipe.toml").write_text('model = "model.html"\nreport = "run.html"')
    tfgraft.convert(model, "out.onnx", recipe="recipe.toml", verify=False)
    before = {path: path.read_bytes() for path in Path().iterdir()}

    for path, message in ((model, "is an input of this run"), ("notes.txt", "is no .html file")):
        with pytest.raises(tfgraft.RequestError, match=message):
            tfgraft.inspect(model, report=path)
    tfgraft.inspect(model, recipe="recipe.toml")
    subprocess.run([sys.executable, "-m", "tfgraft", "inspect", "recipe.toml"], check=True)

    assert {path: path.read_bytes() for path in Path().iterdir()} == before
    assert tfgraft.inspect(model, report="run.html").files == [Path("run.html")]
    assert "<h1>Inspected" in Path("run.html").read_text("utf-8")


def test_a_run_without_a_report_loads_nothing_for_it():
    code = "import sys, tfgraft; tfgraft.inspect('model.pb', tensors=True); tfgraft.convert('model.pb', verify=False)"
    code += "; assert not {'pygraphviz', 'jinja2'} & sys.modules.keys()"
    simple_model()

    subprocess.run([sys.executable, "-c", code], check=True)
