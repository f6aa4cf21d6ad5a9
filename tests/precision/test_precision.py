from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import tensorflow as tf
from onnx.reference import ReferenceEvaluator
from small_models import (
    agreement,
    answers,
    classifier,
    clustered,
    column_errors,
    convolutional,
    normal,
    reduce,
    rotation,
    source,
)

import tfgraft
from old_graphs import old_graph, save_frozen
from tfgraft.errors import ParityError, RequestError
from tfgraft.files.onnx_file import load_onnx
from tfgraft.precision import int8_builder
from tfgraft.samples import reservoir
from tfgraft.targets.onnxruntime import OnnxRuntime

DATA = clustered(400, seed=1)
RAW = np.array([1e5, 10, 1, 1, 1, 1, 1, 1], "f4")  # an income, an age and six scaled features


def fused_ops(path):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = "fused.onnx", 3
    onnxruntime.InferenceSession(path, options)
    return [node.op_type for node in onnx.load("fused.onnx").graph.node]


def raw_features():
    a, b = normal(8, 32, scale=0.4) / RAW[:, None], normal(32, 4, seed=1, scale=0.3)
    return source("float[n,8] x", "p=MatMul(x,a) q=Relu(p) y=MatMul(q,b)", a=a, b=b)


@pytest.mark.parametrize(
    ("options", "most"),
    [
        ({"precision": "fp16"}, 0.6),
        ({"precision": "int8"}, 0.4),
        ({"precision": "int8-dynamic"}, 0.4),
        ({"precision": "int8", "weights_only": True}, 0.4),
    ],
)
def test_both_files_shrink_and_still_agree(tmp_path, options, most):
    pytest.importorskip("openvino")
    results = reduce(model := classifier(), DATA, openvino=True, **options)

    for result, files in zip(results, (["m.onnx"], ["m.xml", "m.bin"]), strict=True):
        assert result.bytes_after == sum((tmp_path / name).stat().st_size for name in files)
        assert (tmp_path / files[-1]).stat().st_size < most * model.stat().st_size
        assert (result.returned_to_float, result.float_arithmetic, result.held_out_samples) == ((), (), 200)
        assert result.budget == {"y": {"top1": 0.99, "class_iou": 0.9}}
        assert agreement(files[0]) >= 0.99
        assert tfgraft.verify(model, files[0], data=DATA).verdict == "verified"
    assert results[0].reduced_arithmetic == (0 if "weights_only" in options else 4)
    onnx.checker.check_model("m.onnx", full_check=True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.bin", "m.onnx", "m.xml", "source.onnx"]


def test_onnxruntime_runs_a_convolutional_model_wholly_in_int8():
    reduce(convolutional(), normal(200, 3, 8, 8), precision="int8")

    ops = fused_ops("m.onnx")
    assert (ops.count("QLinearConv"), ops.count("QLinearAdd"), ops.count("QGemm")) == (4, 1, 1)
    assert column_errors("m.onnx", normal(200, 3, 8, 8, seed=9)).max() < 0.15


def test_a_target_can_ask_for_symmetric_int8(monkeypatch):
    monkeypatch.setattr(OnnxRuntime, "needs_symmetric_int8", True)
    reduce(convolutional(), normal(200, 3, 8, 8), precision="int8", budget={"column_error": 0.3})

    nodes = [node for node in load_onnx(Path("m.onnx"))[0].nodes if node.op.endswith("uantizeLinear")]
    assert len(nodes) > 10
    assert all(x.inputs[2].dtype == np.int8 and not x.inputs[2].values.any() for x in nodes)
    assert column_errors("m.onnx", normal(200, 3, 8, 8, seed=9)).max() < 0.3


def test_dynamic_int8_needs_no_data_and_keeps_a_table_small_in_memory():
    body = "e=Gather(table,x) p=MatMul(e,a) q=Add(p,bias) r=Tanh(q) y=MatMul(r,b)"
    model = source("int64[n,6] x", body, table=(500, 64), a=rotation(0), b=rotation(1), bias=(64,))
    [result] = reduce(model, precision="int8-dynamic")

    assert (result.reduced_arithmetic, result.data) == (2, "generated")
    assert fused_ops("m.onnx").count("DynamicQuantizeMatMul") == 2
    assert Path("fused.onnx").stat().st_size < 0.35 * model.stat().st_size
    assert column_errors("m.onnx", np.arange(498).reshape(-1, 6)).max() < 0.15
    assert tfgraft.verify(model, "m.onnx").verdict == "verified"


@pytest.mark.parametrize("precision", ["int8", "int8-dynamic"])
def test_an_outlying_channel_is_balanced_and_stays_int8(precision):
    [result] = reduce(classifier(outlier=3000), DATA, precision=precision)

    assert (result.reduced_arithmetic, result.trials) == (4, 1)
    assert agreement("m.onnx") >= 0.99


def test_a_fragile_layer_gives_up_its_arithmetic_and_keeps_its_small_weights():
    [naive] = reduce(model := classifier(offset=3000), DATA, precision="int8", budget={"top1": 0})
    assert naive.measures["y"]["top1"] < 0.5

    [result] = reduce(model, DATA, precision="int8")
    assert (result.float_arithmetic, result.returned_to_float) == (("fragile",), ())
    assert result.bytes_after < 0.4 * result.bytes_before
    assert agreement("m.onnx") >= 0.99


def test_weights_that_int8_ruins_return_to_float():
    first, head = rotation(0), normal(64, 4, scale=0.01)
    first[:, 1] = first[:, 0]
    head[:2] = [[300], [-300]]  # on two equal inputs these cancel, and leave no steps for the rest
    head[2:, 0] *= 1e4  # and balancing the inputs cannot help every column
    model = source("float[n,64] x", "p=MatMul(x,a) q=Tanh(p) [head] y=MatMul(q,b)", a=first, b=head)
    [result] = reduce(model, normal(400, 64), precision="int8", budget={"column_error": 0.1})

    assert result.returned_to_float == ("head",)
    assert column_errors("m.onnx", normal(300, 64, seed=5)).max() < 0.15


def test_a_refusal_names_a_budget_that_fits(tmp_path):
    with pytest.raises(ParityError, match=r"over the accuracy budget.*max_abs") as caught:
        reduce(model := classifier(), DATA, precision="int8", budget={"max_abs": 1e-9})
    assert not (tmp_path / "m.onnx").exists()

    bound = float(str(caught.value).split("--budget max_abs=")[1].split(";")[0])
    [result] = reduce(model, DATA, precision="int8", budget={"max_abs": bound})
    assert result.bytes_after < 0.7 * result.bytes_before


def test_a_file_whose_weights_would_mostly_stay_float_is_refused():
    model = source(
        "float[n,64] x", "p=MatMul(x,a) u=Unsqueeze(p,one) y=Mul(u,b)", a=(64, 64), b=(200, 64), one=[1]
    )
    with pytest.raises(ParityError, match="76% of the bytes of its weights would stay float32"):
        reduce(model, DATA, precision="int8")


def test_the_guard_catches_a_faulty_quantiser(monkeypatch):
    rounded = int8_builder.int8.rounded
    monkeypatch.setattr(int8_builder.int8, "rounded", lambda value, steps: -rounded(value, steps))
    with pytest.raises(ParityError, match="over the accuracy budget"):
        reduce(raw_features(), RAW * normal(400, 8), precision="int8")


@pytest.mark.parametrize("data", [None, RAW * normal(400, 8)])
def test_raw_features_survive_int8_weights_and_fp16(data):
    model, x = raw_features(), RAW * normal(400, 8, seed=3)
    [result] = reduce(model, data, precision="int8", weights_only=True)
    assert not result.returned_to_float
    assert column_errors("m.onnx", x).max() < 0.05

    reduce(model, data, precision="fp16")
    # onnxruntime's CPU drops the casts. This computes in float16, as the file says.
    [got] = ReferenceEvaluator(onnx.load("m.onnx")).run(None, {"x": x})
    np.testing.assert_allclose(got, answers(model, x), atol=0.01)


def test_saturated_outputs_need_data():
    body = "p=MatMul(x,a) q=Add(p,far) y=Sigmoid(q)"
    model = source("float[n,64] x", body, a=rotation(0) / 30, far=np.full(64, 12, "f4"))
    assert tfgraft.convert(model, "m.onnx").verdict == "verified"
    with pytest.raises(ParityError, match="hardly changes on generated samples"):
        reduce(model, precision="int8", weights_only=True)


def test_fp16_leaves_out_what_would_overflow_although_a_cpu_hides_it():
    [result] = reduce(classifier(outlier=1e6), DATA, precision="fp16")

    dtypes = {x.name: x.outputs[0].dtype for x in load_onnx(Path("m.onnx"))[0].nodes if x.op == "MatMul"}
    assert "fragile" in result.out_of_range
    assert dtypes == {"first": "float16", "fragile": "float32", "third": "float16", "head": "float16"}


@pytest.mark.parametrize(
    "options", [{"precision": "int8", "weights_only": True}, {"precision": "int8-dynamic"}]
)
def test_weights_inside_a_loop_shrink_too(options):
    pytest.importorskip("openvino")
    body = "y=Loop(count,yes,x)<body=b(int64 i,bool go,a)=>(on,next){on=Identity(go) next=MatMul(a,w)}>"
    model = source("float[n,64] x", body, count=2, yes=True, w=rotation(0))
    result, _ = reduce(model, DATA[:32], openvino=True, **options)

    assert max(result.bytes_after, Path("m.bin").stat().st_size) < 0.4 * result.bytes_before
    assert result.reduced_arithmetic == ("weights_only" not in options)


def test_late_samples_are_drawn_when_the_data_does_not_fit_in_memory(monkeypatch):
    monkeypatch.setattr(reservoir, "_MOST_BYTES", 40 * 4 * 128)
    model = source("float[1,64] x", "y=MatMul(x,a)", a=rotation(0))
    rows = np.concatenate([normal(200, 1, 64), 10 * normal(6, 1, 64)])
    [result] = reduce(model, [(row, [int(index >= 200)]) for index, row in enumerate(rows)], precision="int8")

    assert result.held_out_samples == 20
    assert np.abs(answers("m.onnx", rows[-1]) - answers(model, rows[-1])).max() < 6


@pytest.mark.parametrize("typed", [{"thresholds": {"*": {"max_abs": 1e-4}}}, {"rtol": 1e-3}])
def test_what_is_typed_binds_the_delivered_file_in_both_commands(typed):
    model = source("float[n,64] x", "y=MatMul(x,a)", a=rotation(0))
    with pytest.raises(ParityError, match="over the accuracy budget"):
        reduce(model, DATA, precision="int8", weights_only=True, **typed)

    reduce(model, DATA, precision="int8", weights_only=True)
    assert tfgraft.verify(model, "m.onnx", data=DATA).verdict == "verified"
    with pytest.raises(ParityError, match="over the accuracy budget"):
        tfgraft.verify(model, "m.onnx", data=DATA, **typed)


def test_verify_fails_a_damaged_file_and_takes_the_budget_that_convert_had():
    reduce(
        model := classifier(offset=3000), DATA, precision="int8", budget={"top1": 0}, rename={"y": "classes"}
    )

    with pytest.raises(ParityError, match="give the same here"):
        tfgraft.verify(model, "m.onnx", data=DATA, report=Path("page.html"))
    assert "top1 is" in Path("page.html").read_text()
    assert tfgraft.verify(model, "m.onnx", data=DATA, budget={"top1": 0}).verdict == "verified"
    with pytest.raises(RequestError, match="for reduced files"):
        tfgraft.verify(model, model, budget={"top1": 0})


def test_a_quantised_model_is_not_rounded_again():
    reduce(classifier(), DATA, precision="int8")
    Path("m.onnx").rename("quantised.onnx")
    with pytest.raises(RequestError, match="quantised already"):
        reduce("quantised.onnx", None, precision="int8")


@pytest.mark.parametrize(
    ("model", "rows", "options", "message"),
    [
        (classifier, 1, {}, "at least two"),
        (lambda: source("float[n,64] x", "y=Relu(x)"), 4, {}, "no float32 weights"),
        (classifier, 4, {"budget": {"psnr": 30}}, "psnr applies to none"),
    ],
)
def test_nothing_to_judge_or_to_reduce(model, rows, options, message):
    with pytest.raises(RequestError, match=message):
        reduce(model(), DATA[:rows], precision="int8", **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precision": "int8"}, "Pass --data"),
        ({"weights_only": True}, "need --precision"),
        ({"precision": "int8-dynamic", "weights_only": True}, "use --precision int8"),
        ({"precision": "fp16", "verify": False}, "--no-verify"),
    ],
)
def test_requests_that_cannot_be_served(options, message):
    with pytest.raises(RequestError, match=message):
        tfgraft.convert(Path(__file__).parents[2] / "examples" / "decoder.pb", "m.onnx", **options)


@pytest.mark.parametrize("precision", ["int8", "int8-dynamic"])
def test_the_steps_of_an_unrolled_cell_go_on_sharing_their_kernel(precision):
    steps = " ".join(f"a{i}=Mul(h{i},g{i}) b{i}=MatMul(a{i},w) h{i + 1}=Tanh(b{i})" for i in range(4))
    gains = {f"g{i}": np.roll(np.float32([8] + [1] * 63), i) for i in range(4)}
    model = source("float[n,64] x", f"h0=Neg(x) {steps} y=Neg(h4)", w=rotation(0), **gains)
    reduce(model, DATA, precision=precision, budget={"cosine": 0.9})

    assert sum(len(x.dims) == 2 for x in onnx.load("m.onnx").graph.initializer) == 1


def test_a_detector_is_judged_by_its_matched_boxes():
    body = """p=MatMul(x,a) s=Sigmoid(p) t=Unsqueeze(s,zero) kept=NonMaxSuppression(anchors,t,most,overlap,least)
        rows=Gather<axis=1>(kept,two) flat=Squeeze(anchors,zero) boxes=Gather(flat,rows)
        all=Squeeze(s,zero) scores=Gather(all,rows)"""
    corners = np.arange(48, dtype="f4")[None, :, None]
    limits = {"most": [20], "overlap": 0.5, "least": 0.8, "zero": [0], "two": 2}
    anchors = corners + np.float32([0, 0, 1, 1])
    model = source("float[1,64] x", body, "boxes,scores", a=rotation(0)[:, :48], anchors=anchors, **limits)
    [result] = reduce(model, normal(100, 64), precision="int8")

    assert result.reduced_arithmetic == 1
    assert result.budget["boxes"]["matched"] <= result.measures["boxes"]["matched"]


def test_a_model_that_stays_random_is_reduced_and_stays_random():
    with old_graph() as graph:
        x = tf.compat.v1.placeholder(tf.float32, [None, 64], "x") @ rotation(0)
        tf.add(x, tf.random.normal(tf.shape(x), name="noise"), "y")
    [result] = reduce(save_frozen(graph), DATA[:64], precision="int8", keep_random="noise*")

    assert result.reduced_arithmetic == 1
    assert any(node.op_type.startswith("Random") for node in onnx.load("m.onnx").graph.node)
