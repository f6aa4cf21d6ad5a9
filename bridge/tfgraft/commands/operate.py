"""From a model to the ONNX graph that the user means: read, prepare, translate and operate."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import onnx_graphsurgeon as gs

from tfgraft.errors import RequestError
from tfgraft.judge.sides import Reference
from tfgraft.plan import Plan
from tfgraft.request import limits
from tfgraft.request.job import Job
from tfgraft.request.notation import Dim
from tfgraft.request.recipe import Recipe
from tfgraft_passes.globs import matches
from tfgraft_passes.graphs import walk
from tfgraft_passes.records import Edit, Pass, PassError, Skip
from tfgraft_passes.runner import run_passes
from tfgraft_passes.surgery.bind_shapes import BindShapes
from tfgraft_passes.surgery.channels_first import ChannelsFirst
from tfgraft_passes.surgery.dropout.drop import DropDropout
from tfgraft_passes.surgery.image_input import ImageInput
from tfgraft_passes.surgery.rename import Rename
from tfgraft_passes.surgery.swap_resize import SwapResize


@dataclass
class Operated:
    """`reference` opens the intended model, and may write to the folder that it is given."""

    format: str
    graph: gs.Graph
    plan: Plan
    skipped: list[Skip] = field(default_factory=list)
    reference: Callable[[Path], Reference] = field(init=False)

    def run(self, passes: Iterable[Pass]) -> None:
        with pass_errors():
            for record in run_passes(self.graph, passes):
                self.skipped.append(record) if isinstance(record, Skip) else self._add(record)

    def _add(self, edit: Edit) -> None:
        if edit.kind == "switch" and "input" in edit.claim:
            port = self.plan.inputs.pop(edit.claim["input"])
            value = np.full([int(dim or 1) for dim in port.shape or ()], edit.claim["value"]).tolist()
            edit = replace(edit, claim={"tensor": port.tensor, "value": value})
        self.plan.edits.append(edit)


@contextmanager
def pass_errors() -> Iterator[None]:
    try:
        yield
    except PassError as error:
        text = str(error)
        raise RequestError(text[0].upper() + text[1:] + ("" if text.endswith(".") else ".")) from error


def surgery(recipe: Recipe) -> list[Pass]:
    """The passes that change what the model computes."""
    keep = ("*",) if recipe.keep_dropout else recipe.keep_random
    passes: list[Pass] = [DropDropout(keep, [spec.name.removesuffix(":0") for spec in recipe.input_specs])]
    return [*passes, SwapResize(recipe.resize_rules)] if recipe.resize else passes


def require_noise_kept(recipe: Recipe, operated: Operated) -> None:
    kept = [edit.node for edit in operated.plan.edits_of("random")]
    if recipe.keep_dropout and not kept:
        raise RequestError(
            "--keep-dropout has nothing to keep: this graph draws no masks. A SavedModel's signature is usually "
            "traced for inference; give the Keras file or the live model instead, or drop the flag."
        )
    for glob in recipe.keep_random:
        if not any(matches(name, glob) for name in kept):
            raise RequestError(
                f"--keep-random {glob} matches no random op. `tfgraft inspect` lists the sites."
            )


def interface(recipe: Recipe) -> list[Pass]:
    """The passes that change only how the model is called."""
    passes: list[Pass] = [
        ImageInput(name, **pixels.model_dump()) for name, pixels in recipe.image_input.items()
    ]
    passes += [ChannelsFirst(recipe.nchw)] if recipe.nchw else []
    return [*passes, Rename(recipe.rename)] if recipe.rename else passes


def bind_shapes(operated: Operated, stored: dict[str, tuple[Dim, ...] | None]) -> None:
    """Bind each input whose shape in the plan is not the `stored` one."""
    shapes = {name: port.shape for name, port in operated.plan.inputs.items()}
    changed = {
        name: shape
        for name, shape in shapes.items()
        if shape is not None and shape != stored.get(name, shape)
    }
    for tensor in operated.graph.inputs:
        if tensor.name in changed:
            old = stored[tensor.name]
            tensor.shape = None if old is None or len(old) != len(changed[tensor.name]) else list(old)
    if changed:
        operated.run([BindShapes(changed)])


def operate(job: Job) -> Operated:
    job.progress("Reading the model")
    if job.is_onnx:
        from tfgraft.commands.from_onnx import operate_on_onnx

        operated = operate_on_onnx(job)
    else:
        from tfgraft.commands.from_tensorflow import operate_on_tensorflow

        operated = operate_on_tensorflow(job)
    for tensor in (tensor for node in walk(operated.graph) for tensor in node.outputs):
        limits.check_size(f"Tensor {tensor.name.partition('__')[0]}", tensor.shape or ())
    return operated
