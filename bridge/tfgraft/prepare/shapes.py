"""Gives the inputs their shapes, as found or as asked for, and checks that the graph takes them."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import tensorflow as tf

from tfgraft import limits
from tfgraft.errors import RequestError, gist
from tfgraft.graph.ir import short
from tfgraft.graph.types import TensorType, infer_types
from tfgraft.prepare import inputs
from tfgraft.prepare.batch_size import BatchRewriter
from tfgraft.prepare.prepared import Prepared
from tfgraft.specs import Dim, format_shape
from tfgraft_passes.records import Edit

Shapes = dict[str, tuple[Dim, ...]]
_ANY_BATCH = "batch"


def settle_shapes(
    done: Prepared, asked: Shapes, piped: Collection[str], data_ranks: Mapping[str, int]
) -> None:
    """The inputs in `piped` came from a pipeline, and get a free batch unless a shape was asked for."""
    stored: Shapes = {}
    for name in done.inputs:
        rank = len(asked[name]) if name in asked else data_ranks.get(name, data_ranks.get(""))
        stored[name] = _stored_shape(done, name, rank, name in asked)
        _set(done, {name: stored[name]})
    done.stored_shapes = dict(stored)
    wanted: Shapes = {
        name: (_ANY_BATCH, *stored[name][1:]) for name in piped if stored[name][:1] not in ((), (None,))
    }
    wanted |= asked
    if wanted:
        wanted = _undo_batch_size(done, stored, wanted, asked)
        _set(done, wanted)
        done.graph.prune(done.ports)
        for tensor, found in _types(done, wanted).items():
            limits.check_size(f"At these input shapes, tensor {short(tensor)}", found.shape or ())
    for name, port in done.plan.inputs.items():
        limits.check_size(f"Input {name}", port.shape or (), limits.MAX_INPUT_ELEMENTS)


def _stored_shape(done: Prepared, name: str, rank: int | None, is_asked: bool) -> tuple[Dim, ...]:
    graph, tensor, port = done.graph, done.inputs[name], done.plan.inputs[name]
    if port.shape is not None:
        return (
            port.shape
            if is_asked or None not in port.shape[1:]
            else inputs.with_channels(graph, tensor, _fixed(port.shape))
        )
    if not is_asked and (port.dtype == "bool" or inputs.only_scales_noise(graph, tensor)):
        return ()
    if rank is None:
        return inputs.discover_shape(graph, tensor, name, done.results)
    return (None,) * rank if is_asked else inputs.with_channels(graph, tensor, (None,) * rank)


def _undo_batch_size(done: Prepared, stored: Shapes, wanted: Shapes, asked: Shapes) -> Shapes:
    """Returns `wanted`, with the new batch size for every input that had the old one."""
    changes = [
        (old[0], new[0])
        for name, new in wanted.items()
        if len(old := stored[name]) == len(new) > 1 and isinstance(old[0], int) and old[0] != new[0]
    ]
    if not changes:
        return wanted
    baked, size = next((change for change in changes if change[1] != _ANY_BATCH), changes[0])
    batched = [name for name, shape in stored.items() if shape[:1] == (baked,)]
    wanted = wanted | {name: (size, *stored[name][1:]) for name in batched if name not in asked}
    _set(done, {name: (baked, *wanted[name][1:]) for name in batched})
    tensors = [done.inputs[name] for name in batched]
    if changed := BatchRewriter(
        done.graph, _types(done, wanted), tensors, baked, _fixed((size,))[0]
    ).rewrite():
        before = f"batch {baked} fixed in {len(changed)} node{'s' * (len(changed) > 1)}"
        after = f"batch {size}" if isinstance(size, int) else "any batch"
        claim = {"size": baked, "inputs": batched, "nodes": changed}
        done.record([Edit("batch", batched[0], before, after, claim=claim)])
    return wanted


def _fixed(shape: tuple[Dim, ...]) -> tuple[int | None, ...]:
    return tuple(dim if isinstance(dim, int) else None for dim in shape)


def _set(done: Prepared, shapes: Shapes) -> None:
    for name, shape in shapes.items():
        done.plan.inputs[name] = replace(done.plan.inputs[name], shape=shape)
        done.graph.producer(done.inputs[name]).set(shape=tf.TensorShape(_fixed(shape)))


def _types(done: Prepared, wanted: Shapes) -> dict[str, TensorType]:
    try:
        return infer_types(done.graph)
    except (ValueError, tf.errors.OpError) as error:
        shapes = ", ".join(name + format_shape(shape) for name, shape in wanted.items())
        raise RequestError(
            f"The graph cannot take {shapes}: {gist(error)} `tfgraft inspect` shows the shapes that it expects."
        ) from error
