from contextlib import ExitStack
from pathlib import Path

import numpy as np
import onnx
import pytest

import tfgraft
from onnx_text import graph_of, run
from openvino_files import openvino_target
from tfgraft.errors import ParityError, RequestError
from tfgraft.files.onnx_file import load_onnx, save_onnx
from tfgraft.precision.budget import budgets, default_budget
from tfgraft.precision.reduce import reduce_precision
from tfgraft.request.recipe import Recipe, Threshold
from tfgraft.targets.known import wanted_by
from tfgraft_passes.simplify.sweeps import simplify

pytest.importorskip("nncf")
RNG = np.random.default_rng(0)
CENTRES = RNG.standard_normal((10, 64), dtype=np.float32)


def clustered(count, seed):
    rng = np.random.default_rng(seed)
    return CENTRES[rng.integers(0, 10, count)] + rng.normal(0, 0.3, (count, 64)).astype(np.float32)


def rotation(seed):
    return np.linalg.qr(np.random.default_rng(seed).standard_normal((64, 64)))[0].astype(np.float32)


def classifier(outlier=1.0):
    """Nearest centre, through four dense layers. `outlier` blows up one input of `fragile`."""
    gain = np.float32([outlier] + [1] * 63)
    a, b, c = map(rotation, range(3))
    body = """[first] p=MatMul(x,a) [fragile] q=MatMul(p,b)
        [third] r=MatMul(q,c) [head] s=MatMul(r,d) y=Softmax(s)"""
    return graph_of(
        "float[n,64] x", body, a=a * gain, b=b / gain[:, None], c=c, d=(a @ b @ c).T @ CENTRES.T / 8
    )


def reduce(tmp_path, graph, data, openvino=False, **options):
    simplify(graph)
    samples = [({"x": data}, {"y": run(graph, {"x": data})[0]})]
    [path] = save_onnx(graph, tmp_path / "m.onnx", {"key": "value"})
    recipe = Recipe(openvino=openvino, **options)
    with ExitStack() as stack:
        targets = [target(recipe, stack) for target in wanted_by(recipe)]
        return reduce_precision({x: x.export(path) for x in targets}, recipe, samples, lambda message: None)


def agreement_on_unseen_data(tmp_path, graph):
    feeds = {"x": clustered(500, seed=2)}
    want = run(graph, feeds)[0].argmax(-1)
    with openvino_target() as target:
        runner = target.open(tmp_path / "m.xml", has_loops=False)
        assert (
            target.contents(tmp_path / "m.xml").metadata
            == load_onnx(tmp_path / "m.onnx")[1]
            == {"key": "value"}
        )
        outputs = [run(onnx.load(tmp_path / "m.onnx"), feeds)[0], runner.run(feeds)["y"]]
    assert all(output.dtype == np.float32 for output in outputs)
    return min(np.mean(output.argmax(-1) == want) for output in outputs)


@pytest.mark.parametrize(
    ("options", "most"),
    [
        ({"precision": "fp16"}, 0.6),
        ({"precision": "int8"}, 0.5),
        ({"precision": "int8", "weights_only": True}, 0.45),
    ],
)
def test_both_files_shrink_and_still_agree(tmp_path, options, most):
    graph = classifier()
    results = reduce(tmp_path, graph, clustered(400, seed=1), openvino=True, **options)
    for result, files in zip(results, (["m.onnx"], ["m.xml", "m.bin"]), strict=True):
        assert result.bytes_after == sum((tmp_path / name).stat().st_size for name in files)
        assert (result.returned_to_float, result.held_out_samples) == ((), 200)
        assert result.budget == {"y": {"top1": 0.99}}
    assert (tmp_path / "m.onnx").stat().st_size < most * results[0].bytes_before
    assert (tmp_path / "m.bin").stat().st_size < most * results[1].bytes_before
    assert agreement_on_unseen_data(tmp_path, graph) >= 0.99
    onnx.checker.check_model(tmp_path / "m.onnx", full_check=True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.bin", "m.onnx", "m.xml"]


def test_the_guard_rescues_a_model_that_plain_int8_ruins(tmp_path):
    graph, data = classifier(outlier=3000), clustered(400, seed=1)
    [naive] = reduce(tmp_path, graph, data, precision="int8", budget=Threshold(top1=0))
    assert naive.measures["y"]["top1"] < 0.5

    results = reduce(tmp_path, graph, data, openvino=True, precision="int8")
    assert [result.returned_to_float for result in results] == [("fragile",)] * 2
    assert agreement_on_unseen_data(tmp_path, graph) >= 0.99


def test_a_budget_that_cannot_be_met_leaves_the_file_as_it_was(tmp_path):
    with pytest.raises(ParityError, match=r"over the accuracy budget.*max_abs"):
        reduce(
            tmp_path, classifier(), clustered(40, seed=1), precision="int8", budget=Threshold(max_abs=1e-9)
        )
    assert {node.op_type for node in onnx.load(tmp_path / "m.onnx").graph.node} == {"MatMul", "Softmax"}


def test_fp16_leaves_out_what_would_overflow_although_a_cpu_hides_it(tmp_path):
    [result] = reduce(tmp_path, classifier(outlier=1e5), clustered(40, seed=1), precision="fp16")
    assert result.out_of_range == ("first", "fragile")
    graph, _ = load_onnx(tmp_path / "m.onnx")
    dtypes = {node.name: node.outputs[0].dtype for node in graph.nodes if node.op == "MatMul"}
    assert dtypes == {"first": "float32", "fragile": "float32", "third": "float16", "head": "float16"}


def test_weights_inside_a_loop_shrink_too(tmp_path):
    body = "y=Loop(count,yes,x)<body=b(int64 i,bool go,a)=>(on,next){on=Identity(go) next=MatMul(a,w)}>"
    graph = graph_of("float[n,64] x", body, count=2, yes=True, w=rotation(0))
    result, _ = reduce(tmp_path, graph, clustered(8, seed=1), True, precision="int8", weights_only=True)
    assert max(result.bytes_after, (tmp_path / "m.bin").stat().st_size) < 0.35 * result.bytes_before


@pytest.mark.parametrize(
    ("graph", "rows", "message"),
    [(classifier, 1, "at least two"), (lambda: graph_of("float[n,64] x", "y=Relu(x)"), 4, "no weights")],
)
def test_nothing_to_judge_or_to_reduce(tmp_path, graph, rows, message):
    with pytest.raises(RequestError, match=message):
        reduce(tmp_path, graph(), clustered(rows, seed=1), precision="int8")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precision": "int8"}, "Pass --data"),
        ({"weights_only": True}, "need --precision"),
        ({"precision": "fp16", "verify": False}, "--no-verify"),
    ],
)
def test_requests_that_cannot_be_served(options, message):
    with pytest.raises(RequestError, match=message):
        tfgraft.convert(Path(__file__).parents[2] / "examples" / "decoder.pb", "m.onnx", **options)


LOGITS = clustered(200, seed=1) @ CENTRES.T / 8
PROBABILITIES = np.exp(LOGITS) / np.exp(LOGITS).sum(-1, keepdims=True)


@pytest.mark.parametrize(
    ("output", "measures"),
    [
        (PROBABILITIES, {"top1"}),
        (PROBABILITIES[:5], {"top1", "cosine"}),
        (PROBABILITIES.reshape(2, 10, 10, 10), {"pixel_agreement"}),
        (LOGITS, {"top1", "cosine"}),
        (LOGITS.argmax(-1), {"top1"}),
        (RNG.random((2, 8, 8, 3)), {"psnr"}),
        (RNG.standard_normal((50, 256)), {"cosine", "max_abs"}),
        (RNG.standard_normal((50, 1)), {"max_abs"}),
        (np.array(2.0), {"max_abs"}),
    ],
)
def test_the_default_budget_suits_the_output(output, measures):
    assert set(default_budget([output]).model_dump(exclude_none=True)) == measures


def test_a_budget_goes_to_the_outputs_that_it_applies_to():
    expected = {"classes": [PROBABILITIES], "size": [RNG.random((9, 1))]}
    chosen = budgets(expected, Threshold(top1=0.9))
    assert (chosen["classes"].top1, chosen["size"].top1) == (0.9, None)
    with pytest.raises(RequestError, match="psnr applies to none"):
        budgets(expected, Threshold(psnr=30))
