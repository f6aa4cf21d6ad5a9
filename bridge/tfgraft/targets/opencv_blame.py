"""Finds the node at which OpenCV fails on a file that onnxruntime runs, and whether fixed sizes would help."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx_graphsurgeon as gs

from tfgraft.errors import TfgraftError, UnsupportedError
from tfgraft.files.onnx_file import load_onnx, save_onnx
from tfgraft.request.recipe import ATOL, RTOL
from tfgraft.runtimes.arrays import Array, Values
from tfgraft.runtimes.onnxruntime import OnnxRunner
from tfgraft.targets.opencv_runner import Parts, Process, plain_words
from tfgraft.targets.refusals import NeedsFixedSizesError, by_node, refusal
from tfgraft.targets.target import Target
from tfgraft_passes.graphs import walk
from tfgraft_passes.records import PassError
from tfgraft_passes.simplify.sweeps import simplify
from tfgraft_passes.surgery.bind_shapes import BindShapes
from tfgraft_passes.targets.obstacles import Obstacle
from tfgraft_passes.tensors import is_static


def blame(
    target: Target, process: Process, file: Path, source: Path, first: Values, feeds: Values
) -> TfgraftError | None:
    """None if the two runtimes agree, and so the file itself is wrong. `source` is what it was exported from."""
    seconds, bindings = target.recipe.time_limit, [True, False]
    try:
        obstacle = first_obstacle(process, file, feeds, seconds)
        # OpenCV 4 keeps some of what it worked out for the first size that it was given.
        if not obstacle and (later := first_obstacle(process, file, feeds, seconds, first)):
            obstacle, bindings = (
                replace(later, reason=f"{later.reason}, after a run at another size"),
                [False],
            )
    except TfgraftError:
        return None
    if obstacle is None:
        return None
    for is_batch_enough in bindings:
        with suppress(TfgraftError, PassError):
            bound = _bound(source, feeds, is_batch_enough)
            if bound and not first_obstacle(process, target.export(bound), feeds, seconds):
                error = NeedsFixedSizesError(
                    f"{process.runtime} cannot run the model while the sizes of its inputs are free:",
                    *by_node([obstacle]),
                    "Fix them, with your own sizes in place of these:",
                )
                error.is_batch_enough = is_batch_enough
                return error
    refused = refusal([obstacle], target, process.runtime)
    if process.runtime.startswith("OpenCV 4"):
        refused.args += ("OpenCV 5 runs more models.",)
    return refused


def _bound(source: Path, feeds: Values, only_batch: bool) -> Path | None:
    """A copy for the sizes of `feeds`; None if that is nothing new."""
    graph, _ = load_onnx(source)
    shapes = {x.name: [*feeds[x.name].shape[:1], *x.shape[1:]] if x.shape else [] for x in graph.inputs}
    is_whole = all(map(is_static, shapes.values()))
    if not only_batch:
        shapes = {name: list(feeds[name].shape) for name in shapes}
    if (is_whole and not only_batch) or all(list(x.shape or ()) == shapes[x.name] for x in graph.inputs):
        return None
    list(BindShapes(shapes)(graph))
    simplify(graph)
    return save_onnx(graph, source.with_name(f"bound-{source.name}"), {})[0]


def first_obstacle(
    process: Process, file: Path, feeds: Values, seconds: float, *earlier: Values
) -> Obstacle | None:
    """Bisects for a node that fails although all that it depends on is right."""
    rows = (runner := OnnxRunner(file, seconds)).trace(feeds)
    wanted, parts = runner.run(feeds) | {row.tensor: row.value for row in rows}, Parts(process, file, seconds)
    origins = {row.node: row.node_origin or row.node for row in rows}
    makers = {x.name: node for node in parts.nodes for x in node.outputs if x.name in parts.data}

    def problem(names: list[str]) -> str | None:
        like = {name: wanted[name] for name in names if name in wanted}
        try:
            got = parts.run(like, *earlier, feeds) if like else {}
        except UnsupportedError as error:
            return plain_words(error)
        return next(filter(None, (_difference(got[name], x) for name, x in like.items())), None)

    def ancestors(names: list[str]) -> set[int]:
        found: set[int] = set()
        while names:
            if (node := makers.get(names.pop())) is not None and id(node) not in found:
                found.add(id(node))
                names += [x.name for inner in walk(gs.Graph([node])) for x in inner.inputs]
        return found

    results = [x.name for x in parts.graph.outputs if x.name in makers]
    fixed = [x for x in parts.graph.outputs if x.name not in makers and x.inputs]
    if not (reason := problem(results)):
        if fixed and (reason := problem([x.name for x in fixed] + results)):
            node, why = (
                fixed[0].inputs[0],
                f"{fixed[0].name} does not depend on the inputs' values, and {reason}",
            )
            return Obstacle(origins.get(node.name, node.name), node.op, why)
        return None
    suspects = [node for node in parts.nodes if any(x.name in makers for x in node.outputs)]
    culprit = suspects[-1]
    while suspects:
        middle = suspects[(len(suspects) - 1) // 2]
        made = [x.name for x in middle.outputs if x.name]
        found, before = problem(made), ancestors(made)
        if found:
            culprit, reason = middle, found
        suspects = [x for x in suspects if x is not middle and (id(x) in before) == bool(found)]
    return Obstacle(origins.get(culprit.name, culprit.name), culprit.op, reason)


def _difference(got: Array, want: Array) -> str | None:
    if got.shape != want.shape:
        return f"OpenCV gives the shape {list(got.shape)} in place of {list(want.shape)}"
    if want.dtype.kind != "f":
        return None if np.array_equal(got, want) else "OpenCV gives other integers than onnxruntime"
    got, want = got.astype(float), want.astype(float)
    peak = np.abs(want[np.isfinite(want)]).max(initial=0)
    if (is_close := np.isclose(got, want, RTOL, ATOL * peak, equal_nan=True)).all():
        return None
    error = np.abs(got[~is_close] - want[~is_close]).max()
    return f"OpenCV differs from onnxruntime by {error:.2g}, among values of up to {peak:.2g}"
