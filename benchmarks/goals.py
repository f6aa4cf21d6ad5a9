"""The speed goals: our verified conversion beside each peer, as whole processes."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from benchmarks.models import CACHE
from benchmarks.peers import Contest
from benchmarks.processes import Cost, median, must, python, tfgraft

Rows = Iterator[Sequence[object]]
HEADER = ("Case", "Model", "Peer", "tfgraft, verified", "Result", "Goal", "`ovc`, unchecked")
LARGE, SMALL = ("ResNet50", "InceptionV3", "bert", "Xception"), ("convnet", "lstm")
_GRAPHS = {"saved_model": "SavedModel", "checkpoint": "checkpoint", "frozen": "frozen graph"}


def _faster(theirs: Cost, ours: Cost) -> str:
    return "-" if theirs.status or ours.status else f"{theirs.seconds / ours.seconds:.1f}x"


def _far_mark(each: Contest) -> str:
    return f"{each.ovc.seconds:.2f} s" if each.format != "keras" and not each.ovc.status else "-"


def _against_tf2onnx(case: str, each: Contest, ours: Cost, goal: str) -> list[object]:
    note = "" if each.tf2onnx.status or each.tf2onnx_is_valid else " (invalid file)"
    result = _faster(each.tf2onnx, ours)
    return [case, each.name, f"{each.tf2onnx}{note}", ours, result, goal, _far_mark(each)]


def peer_rows(contest: Callable[[str, str], Contest]) -> Rows:
    for each in (contest(name, "saved_model") for name in LARGE):
        row = _against_tf2onnx("Large SavedModel", each, each.verified, "10x, 0.20 of the memory")
        row[4] = f"{row[4]}, {each.verified.peak_bytes / each.tf2onnx.peak_bytes:.2f}"
        yield row
    for kind, title in _GRAPHS.items():
        for each in (contest(name, kind) for name in SMALL):
            yield _against_tf2onnx(f"Small {title}", each, each.verified, "5x")
    for each in (contest(name, "saved_model") for name in SMALL):
        yield _against_tf2onnx("Small SavedModel, Python API", each, each.through_api, "4x")
    for each in (contest(name, "keras") for name in SMALL):
        yield _against_tf2onnx("Small Keras file", each, each.verified, "2x")
    each = contest("ResNet50", "keras")
    yield _against_tf2onnx("Large Keras file", each, each.verified, "6x")
    for each in (contest(name, "saved_model") for name in (*SMALL, "ResNet50", "bert")):
        theirs, ours = each.ovc.then(each.plain_check), each.with_openvino
        yield "`--openvino`", each.name, theirs, ours, _faster(theirs, ours), "2.5x", _far_mark(each)
    frozen = contest("convnet", "frozen").source
    for command in (["inspect", frozen], ["get", frozen, "*/resource"]):
        cost = median(lambda command=command: tfgraft(*command))
        yield f"`{command[0]}`", "convnet", "-", cost, f"{cost.seconds:.2f} s", "0.5 s", "-"


def _synthetic(kind: str, size: int) -> Path:
    path = CACHE / f"{kind}-{size}"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial")
        shutil.rmtree(partial, ignore_errors=True)
        must(python("-m", "benchmarks.synthetic", kind, size, partial))
        partial.rename(path)
    return path


def size_rows(scratch: Path) -> Rows:
    output = scratch / "sized.onnx"
    tenth, cost = (tfgraft("convert", _synthetic("nodes", size), "-o", output) for size in (10_000, 100_000))
    result = f"{cost.seconds:.0f} s, {_faster(cost, tenth)} that of 10,000"
    yield "100,000 nodes", "a chain", "-", cost, result, "32 s", "-"
    model = _synthetic("weights", 2500)
    weights = sum(file.stat().st_size for file in (model / "variables").iterdir())
    cost = tfgraft("convert", model, "-o", output, "--openvino")
    result = f"{cost.peak_bytes / weights:.1f}x its weights"
    yield "2.5 GB, `--openvino`", "dense layers", "-", cost, result, "3.5x", "-"
