"""Lets a graph that was built for one batch size take another.

The size is taken out of the graph's constants if their shapes then fit a batch of any size. If they do not, as where
the batch is unstacked or squeezed away, the graph stays as it is, and is run once for each batch of the old size.
"""

import math
from collections.abc import Iterator, Mapping

from tfgraft.errors import RequestError
from tfgraft.graph import kinds
from tfgraft.graph.ir import Graph, identity, node_of, placeholder
from tfgraft.graph.run import TensorType, infer_types
from tfgraft.prepare.batch_size import BatchRewriter, first_sizes
from tfgraft.prepare.moments import find_batch_norms
from tfgraft.prepare.prepared import Prepared
from tfgraft.runtimes.tensorflow import RunError, Shape
from tfgraft_passes.claims import BatchSize, State
from tfgraft_passes.records import Edit, Skip

_UNLIKELY_BATCH = 1013  # a prime, which no layer's width is
_MOST_GUESSES = 6
_FILLS = {"TensorArrayScatterV3"}
Types = Mapping[str, TensorType]


def _types_at(graph: Graph, tensors: list[str], rows: int, steps: int | None = None) -> Types | None:
    """The types with this many rows, and `steps` if those are free, in each input. None if the shapes do not fit."""
    trial = Graph(dict(graph.nodes))
    for node in map(graph.producer, tensors):
        second, rest = node.attr("shape")[1:2], node.attr("shape")[2:]
        trial.add(placeholder(node.name, node.attr("dtype"), (rows, *(x or steps for x in second), *rest)))
    # Inference loses the shapes within a TensorFlow 1 loop, so only its first step is kept.
    for node in graph.nodes_of(kinds.MERGES | {"Enter"}):
        if "Enter" in (node.op, graph.producer(node.inputs[0]).op):
            trial.add(identity(node.name, node.inputs[0], node.attr("T")))
    try:
        types = infer_types(trial)
        # Nor does an array learn the shape of a step from what is put in it.
        filled = [(trial.producer(x.inputs[0]), types[x.inputs[2]].shape) for x in trial.nodes_of(_FILLS)]
        for array, shape in filled:
            if shape and array.op == "TensorArrayV3":
                trial.add(array.copy().set(element_shape=shape[1:]))
        return infer_types(trial) if filled else types
    except RunError:
        return None


def hidden_batch(graph: Graph, tensors: list[str]) -> int | None:
    """The only batch size that the graph takes, though these inputs declare a free one."""
    shapes = [graph.producer(tensor).attr("shape") for tensor in tensors]
    data = graph.value_dependents(map(node_of, tensors))
    sizes = first_sizes(graph, data)
    if sizes and (size := _regrouped_into(graph, tensors, data)):
        return size
    if not sizes or _types_at(graph, tensors, _UNLIKELY_BATCH) is not None:
        return None

    def guesses() -> Iterator[int]:
        """A size may count each sample's steps or pixels too."""
        for size in sizes:
            yield size
            steps = (
                math.prod(shape[1:end]) for shape in shapes for end in (2, 3) if None not in shape[1:end]
            )
            yield from (size // count for count in steps if count and size % count == 0)

    tried = list(dict.fromkeys(guesses()))[:_MOST_GUESSES]
    size = next((size for size in tried if _types_at(graph, tensors, size) is not None), None)
    return size if size and _types_at(graph, tensors, 2 * size) is None else None


def _regrouped_into(graph: Graph, tensors: list[str], data: set[str]) -> int | None:
    """A reshape to [size, -1, width] gives each sample its steps back. It takes other batches too, and mixes them."""
    lengths = {
        shape[1] or _UNLIKELY_BATCH for x in tensors if len(shape := graph.producer(x).attr("shape")) > 1
    }
    for node in (x for x in graph.nodes_of({"Reshape"}) if x.name in data):
        target = graph.origin(node.inputs[1]).value
        if target is None or target.size != 3 or target[0] < 2 or target[1] != -1 or target[0] in lengths:
            continue
        types = _types_at(graph, tensors, int(target[0]), _UNLIKELY_BATCH)
        if types and len(types[node.inputs[0]].shape or ()) == 2:
            steps = (types[node.output].shape or (None, None))[1]
            if steps in lengths or (steps is None and _UNLIKELY_BATCH in lengths):
                return int(target[0])
    return None


def change_batch(done: Prepared, names: list[str], types: Types, size: int | None, is_asked: bool) -> bool:
    """`types` are those at the old size, and `size` is the new one, or None for any. False if the old one stays."""
    graph, tensors = done.graph, [done.inputs[name] for name in names]
    baked = (types[tensors[0]].shape or (0,))[0] or 0
    trial = graph.copy()
    rewriter = BatchRewriter(trial, dict(types), tensors, baked, size)
    changed = rewriter.rewrite()
    after = "any batch" if size is None else f"batch {size}"

    def stays(problem: str) -> bool:
        if is_asked:
            raise RequestError(f"The graph cannot take {after}: {problem}. Keep that size.")
        done.record(Skip(names[0], f"its batch stays: {problem}"))
        return False

    norms = find_batch_norms(graph, graph.nodes, graph.value_dependents(map(node_of, tensors)))
    if norms and baked > 1:
        problem = f"{norms[0].node.name} normalises by the whole batch, and the graph holds its size, {baked}"
        return not changed or stays(problem)

    old = {name: types[tensor].shape for name, tensor in done.outputs.items()}
    new = None if norms else _types_at(trial, tensors, size or _UNLIKELY_BATCH)
    if new is None and (lists := rewriter.row_by_row()):
        return stays(f"{lists[0]} holds a number of its own for each of {baked} rows")
    followed = (
        {} if new is None else _followed_axes(old, {x: new[done.outputs[x]].shape for x in old}, baked, size)
    )
    axes = {name: _likely_axis(shape, baked) for name, shape in old.items()}
    has_rows = {name for name, shape in old.items() if baked == 1 or (shape and axes[name] is not None)}
    if (new is not None and has_rows <= followed.keys()) or done.plan.claims(State):
        graph.nodes = trial.nodes
        axes, how = followed, f" fixed in {len(changed)} node{'s' * (len(changed) > 1)}" * bool(changed)
        if not (changed or has_rows):
            return True
    else:
        done.repeated, changed, how = True, [], ""
        after += (
            f", by running the graph for every {baked}"
            if baked > 1
            else ", by running the graph for each row"
        )
    claim = BatchSize(baked, tuple(names), tuple(changed), axes)
    done.record(Edit("batch", names[0], f"batch {baked}{how}", after, claim=claim))
    return True


def _followed_axes(
    old: Mapping[str, Shape], new: Mapping[str, Shape], baked: int, size: int | None
) -> dict[str, int | None]:
    """The axis of each output that has followed the batch to its new size, or that may have."""
    found: dict[str, int | None] = {}
    for name, before in old.items():
        if before is None or (after := new[name]) is None:
            found[name] = 0
        elif len(before) == len(after):
            pairs = list(enumerate(zip(before, after, strict=True)))
            grown = [i for i, (a, b) in pairs if a and b and a * (size or _UNLIKELY_BATCH) == b * baked]
            lost = [i for i, (a, b) in pairs if b is None and (a % baked == 0 if a else not any(before[:2]))]
            found |= {name: (grown or lost)[0]} if grown or lost else {}
    return found


def _likely_axis(shape: Shape, baked: int) -> int | None:
    """Where an output holds its samples: first, or second after time. None if it has no such axis."""
    if shape is None:
        return 0 if baked > 1 else None
    exact = [axis for axis, dim in enumerate(shape[:2]) if dim == baked and (axis == 0 or len(shape) > 2)]
    several = [axis for axis, dim in enumerate(shape) if baked > 1 and dim and dim % baked == 0]
    return next(iter(exact or several), None)
