"""The passes that change what a model computes or how it is called, as a recipe asks for them."""

from tfgraft.errors import RequestError, suggestion
from tfgraft.operate.draft import Draft
from tfgraft.operate.noise import noise_pass, unclear_noise
from tfgraft.operate.seeded_noise import settle_seeded_noise
from tfgraft.plan import LiteFile
from tfgraft.prepare.prepared import Prepared
from tfgraft.request import limits
from tfgraft.request.recipe import Recipe
from tfgraft.samples.generated import Bounds
from tfgraft_passes.claims import BatchSize, Noise
from tfgraft_passes.editor import rewrite
from tfgraft_passes.globs import matches
from tfgraft_passes.graphs import walk
from tfgraft_passes.records import Pass
from tfgraft_passes.simplify.drop_no_ops import drop_no_op
from tfgraft_passes.simplify.fuse.quantised import store_unsigned, take_integer_name
from tfgraft_passes.surgery.bind_shapes import BindShapes, name_dynamic_dims
from tfgraft_passes.surgery.dropout.drop import UnclearNoiseError
from tfgraft_passes.surgery.repeat_batches import RepeatBatches
from tfgraft_passes.surgery.running_statistics import use_running_statistics
from tfgraft_passes.surgery.swap_activation import SwapActivation
from tfgraft_passes.surgery.swap_resize import SwapResize


def operate(draft: Draft, recipe: Recipe, prepared: Prepared | None) -> None:
    """`prepared` is the TensorFlow graph that the draft was translated from, if there is one."""
    passes: list[Pass] = [] if prepared or recipe.keep_batch_stats else [use_running_statistics]
    passes.append(noise_pass(recipe, prepared))
    try:
        draft.run([*passes, SwapResize(recipe.resize_rules)] if recipe.resize else passes)
    except RequestError as error:
        if isinstance(error.__cause__, UnclearNoiseError):
            raise unclear_noise(prepared, error.__cause__) from None
        raise
    if prepared and not recipe.keep_dropout:
        settle_seeded_noise(prepared, draft)
    if recipe.activation:
        draft.run([SwapActivation(recipe.activation_rules)])
    if isinstance(draft.plan.original, LiteFile):
        rewrite(draft.graph, take_integer_name, drop_no_op)
        rewrite(draft.graph, store_unsigned)
    if prepared and prepared.repeated:
        draft.run(map(RepeatBatches, draft.plan.claims(BatchSize).values()))
    _bind_shapes(draft)
    for node in walk(draft.graph):
        for tensor in node.outputs:
            limits.check_size(f"The result of {node.name}", tensor.shape or ())


def _bind_shapes(draft: Draft) -> None:
    """Bind each input whose shape in the plan is not the stored one."""
    stored = draft.stored_shapes
    shapes = {port.name: port.shape for port in draft.plan.ports if port.shape is not None}
    changed = {name: shape for name, shape in shapes.items() if shape != stored.get(name, shape)}
    for tensor in draft.graph.inputs:
        if tensor.name in changed:
            old = stored[tensor.name]
            tensor.shape = None if old is None or len(old) != len(changed[tensor.name]) else list(old)
    if changed:
        draft.run([BindShapes(changed)])


def require_noise_kept(draft: Draft, recipe: Recipe) -> None:
    kept = draft.plan.claims(Noise)
    if recipe.keep_dropout and not kept:
        raise RequestError(
            "--keep-dropout has nothing to keep: this graph draws no masks. A SavedModel's signature is usually "
            "traced for inference; give the Keras file or the live model instead, or drop the flag."
        )
    for glob in recipe.keep_random:
        if not any(matches(name, glob) for name in kept):
            raise RequestError(f"--keep-random {glob} matches no random op. `tfgraft inspect` lists them.")


def bounds_by_axis(draft: Draft, recipe: Recipe) -> Bounds:
    """Name each free dimension, and find the axes that --bounds means."""
    name_dynamic_dims(draft.graph)
    every = {(x.name, axis): dim for x in draft.graph.inputs for axis, dim in enumerate(x.shape or ())}
    dims = {axis: dim for axis, dim in every.items() if isinstance(dim, str)}
    for name, (low, high) in recipe.bounds.items():
        if name not in dims.values():
            free = ", ".join(dims.values()) or "none"
            hint = suggestion(name, dims.values()) or f" The free ones are: {free}."
            raise RequestError(f"--bounds {name}: no input has a dimension of that name.{hint}")
        if not 0 < low <= high:
            raise RequestError(f"--bounds {name}={low}..{high} is empty. Give the smallest size first.")
    return {axis: recipe.bounds[dim] for axis, dim in dims.items() if dim in recipe.bounds}
