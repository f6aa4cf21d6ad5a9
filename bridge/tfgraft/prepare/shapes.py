"""Gives the inputs their shapes, as found or as asked for, and checks that the graph takes them."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from tfgraft.errors import Choice, RequestError, gist
from tfgraft.graph import kinds
from tfgraft.graph.ir import node_of, short
from tfgraft.graph.run import TensorType, infer_types
from tfgraft.prepare.batch_change import change_batch, hidden_batch
from tfgraft.prepare.edits import prune
from tfgraft.prepare.input_shapes import discover_shape, with_channels
from tfgraft.prepare.inputs import only_scales_noise
from tfgraft.prepare.prepared import Prepared
from tfgraft.request import limits
from tfgraft.request.notation import Dim, fits, format_shape, static_sizes
from tfgraft.runtimes.tensorflow import RunError
from tfgraft_passes.claims import BatchSize, Setting

Shapes = dict[str, tuple[Dim, ...]]
_ANY_BATCH = "batch"


def settle_shapes(
    done: Prepared, asked: Shapes, piped: Collection[str], data_ranks: Mapping[str, int]
) -> None:
    """The inputs in `piped` came from a pipeline, and get a free batch unless a shape was asked for."""
    stored: Shapes = {}
    unnamed = data_ranks.get("") if len(done.inputs) == 1 else None
    for name in done.inputs:
        rank = len(asked[name]) if name in asked else data_ranks.get(name, unnamed)
        stored[name] = _stored_shape(done, name, rank, name in asked)
        _set(done, {name: stored[name]})
    free = [name for name, shape in stored.items() if shape[:1] == (None,)]
    if free and (size := hidden_batch(done.graph, [done.inputs[name] for name in free])):
        stored |= {name: (size, *stored[name][1:]) for name in free}
        _set(done, stored)
        piped = [*piped, *free]
    done.stored_shapes = dict(stored)
    wanted: Shapes = {x: (_ANY_BATCH, *stored[x][1:]) for x in piped if stored[x][:1] not in ((), (None,))}
    wanted |= asked
    if wanted:
        has_resizes = any(node.op in kinds.RESIZES for node in done.graph.nodes.values())
        before = _types(done, stored) if has_resizes else {}
        wanted = _undo_batch_size(done, stored, wanted, asked, piped)
        _set(done, wanted)
        prune(done.graph, done.ports)
        types = _types(done, wanted)
        _require_same_rows(done, stored, wanted)
        _require_free_resizes(done, before, types)
        for tensor, found in types.items():
            limits.check_size(f"At these input shapes, tensor {short(tensor)}", found.shape or ())
    for name, port in done.plan.inputs.items():
        limits.check_size(f"Input {name}", port.shape or (), limits.MAX_INPUT_ELEMENTS)


def _stored_shape(done: Prepared, name: str, rank: int | None, is_asked: bool) -> tuple[Dim, ...]:
    graph, tensor, port = done.graph, done.inputs[name], done.plan.inputs[name]
    if port.shape is not None:
        # Declared open channels may be meant for a grouped convolution.
        is_known = is_asked or done.is_declared or None not in port.shape[1:]
        return port.shape if is_known else with_channels(graph, tensor, static_sizes(port.shape))
    if not is_asked and (port.dtype == "bool" or only_scales_noise(graph, tensor)):
        return ()
    if rank is None:
        return discover_shape(graph, tensor, name, done.results)
    return (None,) * rank if is_asked else with_channels(graph, tensor, (None,) * rank)


def _undo_batch_size(
    done: Prepared, stored: Shapes, wanted: Shapes, asked: Shapes, piped: Collection[str]
) -> Shapes:
    """Returns `wanted`, with the new batch size for every input that had the old one."""
    # A list may be one sample. Several of one length that come from a pipeline are a table's columns.
    least_rank = 1 if len(piped) > 1 and len({stored[name][:1] for name in piped}) == 1 else 2
    changes = [
        (old[0], new[0])
        for name, new in wanted.items()
        if len(old := stored[name]) == len(new) >= least_rank
        if isinstance(old[0], int) and old[0] != new[0]
    ]
    if not changes:
        return wanted
    baked, size = next((change for change in changes if change[1] != _ANY_BATCH), changes[0])
    batched = [name for name, shape in stored.items() if shape[:1] == (baked,)]
    wanted = wanted | {name: (size, *stored[name][1:]) for name in batched if name not in asked}
    _set(done, {name: (baked, *wanted[name][1:]) for name in batched})
    is_asked = not asked.keys().isdisjoint(batched)
    if change_batch(done, batched, _types(done, wanted), static_sizes((size,))[0], is_asked):
        return wanted
    return wanted | {name: (baked, *wanted[name][1:]) for name in batched}


def _require_same_rows(done: Prepared, stored: Shapes, wanted: Shapes) -> None:
    """A reshape that was fixed for one image size turns a larger image into several rows, without an error."""
    changed = {name: new for name, new in wanted.items() if len(new) == len(stored[name])}
    changed = {name: new for name, new in changed.items() if not fits(stored[name][1:], new[1:])}
    if not changed:
        return
    rows = []
    for shapes in (stored, wanted):
        _set(done, {name: (static_sizes(wanted[name])[0] or 1, *shapes[name][1:]) for name in changed})
        types = _types(done, wanted)
        rows.append([(types[tensor].shape or (None,))[0] for tensor in done.results])
    _set(done, changed)
    batch = static_sizes(next(iter(changed.values())))[0] or 1
    for output, old, new in zip(done.outputs, *rows, strict=True):
        if old == batch and new not in (batch, None):
            raise RequestError(
                f"The graph cannot take {next(iter(changed))} at that size: a reshape is fixed for the stored one, "
                f"so {output} would have {new} rows for a batch of {batch}. Bind the size that `tfgraft inspect` shows."
            )


def _require_free_resizes(
    done: Prepared, before: Mapping[str, TensorType], after: Mapping[str, TensorType]
) -> None:
    """A fixed size within a network was computed from the stored input size, and would be wrong at another."""
    graph, settled = done.graph, {claim.tensor for claim in done.plan.claims(Setting).values()}
    learned = graph.downstream(graph.names_of(kinds.WEIGHTED))
    sized = graph.downstream(map(node_of, done.inputs.values()))
    for node in graph.nodes.values():
        if node.op in kinds.RESIZES and node.name in learned and node_of(node.inputs[1]) not in sized:
            images = before[node.inputs[0]], after[node.inputs[0]], before[node.output]
            old, new, target = (list((image.shape or ())[1:3]) for image in images)
            if old != new and None not in old and node.inputs[1] not in settled:
                sizes = zip(target, old, new, strict=True)
                scaled = [size * b // a if a and b and size else size for size, a, b in sizes]
                settled_by = Choice(("--set", f"{short(node.inputs[1])}={scaled}"))
                raise RequestError(
                    f"{node.name} resizes to {format_shape(tuple(target))}, a size that was fixed for the stored input "
                    "shape. Bind that shape, or give the new size:",
                    choices=[settled_by],
                )


def _set(done: Prepared, shapes: Shapes) -> None:
    for name, shape in shapes.items():
        done.plan.inputs[name] = replace(done.plan.inputs[name], shape=shape)
        for claim in done.plan.claims(BatchSize).values() if done.repeated else ():
            shape = (claim.size, *shape[1:]) if name in claim.inputs else shape
        done.graph.producer(done.inputs[name]).set(shape=static_sizes(shape))


def _types(done: Prepared, wanted: Shapes) -> dict[str, TensorType]:
    try:
        return infer_types(done.graph)
    except RunError as error:
        shapes = ", ".join(name + format_shape(shape) for name, shape in wanted.items())
        raise RequestError(
            f"The graph cannot take {shapes}: {gist(error)} `tfgraft inspect` shows the shapes that it expects."
        ) from error
