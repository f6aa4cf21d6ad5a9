"""Finds a graph's inputs and their shapes, and cuts off the pipeline that fed them."""

from collections.abc import Collection, Iterator
from typing import cast

from tfgraft.graph import kinds
from tfgraft.graph.ir import Graph, Node, identity, node_of, placeholder, port_of
from tfgraft.graph.run import infer_types
from tfgraft.graph.scopes import passes_through
from tfgraft.request.notation import fits
from tfgraft.runtimes.tensorflow import RunError, Shape
from tfgraft_passes.records import Edit


def declared_shape(graph: Graph, tensor: str) -> Shape:
    """The shape that the stored graph records or implies for a tensor."""
    node, port = graph.producer(tensor), port_of(tensor)
    if node.op in kinds.PLACEHOLDERS:
        return cast(Shape, node.attr("shape"))
    if shapes := node.attr("_output_shapes") or (node.op in kinds.PIPELINES and node.attr("output_shapes")):
        return cast(Shape, shapes[port])
    if node.op.startswith("TensorArrayGather") and (element := node.attr("element_shape")) is not None:
        return (None, *element)
    if node.op.startswith("QueueDequeue"):
        shapes = graph.origin(node.inputs[0]).attr("shapes")
        shape: Shape = shapes[port] if shapes else None
        if shape is None or len(node.inputs) == 1:
            return shape
        count = graph.origin(node.inputs[1]).value
        return (None if count is None else int(count), *shape)
    part = Graph(graph.upstream([node.name], stop=lambda other: other.op.startswith("QueueDequeue"))).copy()
    for other in list(part.nodes.values()):
        other.controls = []
        if other.op.startswith("QueueDequeue"):
            _stand_in(graph, part, other)
    try:
        return infer_types(part, [part.producer(tensor)])[tensor].shape
    except RunError:
        return None


def _stand_in(graph: Graph, part: Graph, dequeue: Node) -> None:
    dtypes = dequeue.attr("component_types")
    shapes = [declared_shape(graph, f"{dequeue.name}:{port}") for port in range(len(dtypes))]
    stand_ins = [part.add(placeholder(f"{dequeue.name}/{i}", x, shapes[i])) for i, x in enumerate(dtypes)]
    part.add(Node(dequeue.name, "IdentityN", stand_ins).set(T=dtypes))


def use_defaults(graph: Graph, outputs: list[str], given: Collection[str]) -> Iterator[Edit]:
    """An optional input takes its default, unless the model's data or its state enters through it."""
    needed = graph.behind(outputs, until=kinds.PIPELINES)
    optional = [node for node in needed.values() if node.op == "PlaceholderWithDefault"]
    fed = [node.name for node in needed.values() if node.op in kinds.PIPELINES | {"Placeholder"}]
    piped = graph.downstream(Graph(needed).names_of(kinds.PIPELINES)) if optional else set()
    for node in optional:
        if node.output in given:
            continue
        if node.name in piped or (node.attr("shape") and (not fed or is_state(graph, node, outputs))):
            shape = declared_shape(graph, node.output) or declared_shape(graph, node.inputs[0])
            graph.add(placeholder(node.name, node.attr("dtype"), shape))
        else:
            graph.add(identity(node.name, node.inputs[0], node.attr("dtype")))
            value = graph.origin(node.inputs[0]).scalar
            shown = "" if value is None else f" {value:g}"
            yield Edit("default", node.name, "optional input", f"its default{shown}")


def is_state(graph: Graph, node: Node, outputs: list[str]) -> bool:
    """Whether an optional input starts at zero, and layers compute from it an output that the caller can hand back."""
    own, default = node.attr("shape") or (), graph.origin(node.inputs[0])
    filling = graph.origin(default.inputs[1]) if default.op == "Fill" else default
    if len(own) < 2 or not (
        default.op == "ZerosLike" or (filling.value is not None and not filling.value.any())
    ):
        return False
    reached = graph.value_dependents([node.name])
    computed = graph.downstream(name for name in reached if graph.nodes[name].op in kinds.WEIGHTED)
    shapes = (declared_shape(graph, tensor) for tensor in outputs if node_of(tensor) in computed)
    return any(shape and fits(own, shape) for shape in shapes)


def final_states(graph: Graph, outputs: list[str]) -> list[str]:
    """The last values of the loop variables that start at a float input, as a recurrent cell's state does."""
    needed, readers, found = graph.part(outputs), graph.consumers(), list[str]()

    def is_fed(tensor: str) -> bool:
        origin = graph.origin(tensor)
        return bool(origin.op == "Placeholder" and origin.attr("dtype").is_floating and origin.attr("shape"))

    for node in needed.nodes_of(kinds.WHILES):
        found += [
            f"{node.name}:{i}" for i, x in enumerate(node.inputs) if is_fed(x) and not passes_through(node, i)
        ]
    for node in needed.nodes_of(kinds.MERGES):
        if graph.producer(node.inputs[0]).op == "Enter" and is_fed(node.inputs[0]):
            found += [end.output for x in readers[node.name] for end in readers[x.name] if end.op == "Exit"]
    read = set(needed.read_by(needed.nodes))
    return [tensor for tensor in found if tensor not in read]


def open_tensors(graph: Graph, outputs: list[str]) -> list[str]:
    """The placeholders and pipeline tensors that the outputs read."""
    is_open = kinds.PIPELINES | kinds.PLACEHOLDERS
    needed = graph.behind(outputs, until=is_open)
    read = {*outputs, *(x for node in needed.values() if node.op not in is_open for x in node.inputs)}
    order = {name: index for index, name in enumerate(graph.nodes)}
    found = [tensor for tensor in read if graph.producer(tensor).op in is_open]
    return sorted(found, key=lambda tensor: (order[node_of(tensor)], port_of(tensor)))


def joined_batches(graph: Graph, outputs: list[str]) -> list[str]:
    """The batches that are put together from several pipelines, as from one queue for each class."""

    def joins(node: Node) -> bool:
        *parts, axis = map(graph.origin, node.inputs)
        are_apart = len({x.name for x in parts}) == len(parts)
        return axis.scalar == 0 and are_apart and all(x.op in kinds.PIPELINES - kinds.DECODERS for x in parts)

    return [x.output for x in graph.part(outputs, until=kinds.PIPELINES).nodes_of({"ConcatV2"}) if joins(x)]


def only_scales_noise(graph: Graph, tensor: str) -> bool:
    """Whether a placeholder of unknown shape is a scalar such as a rate: it meets noise before any layer."""
    local = kinds.ELEMENTWISE | kinds.RESHAPERS | kinds.SWITCHES | {"Enter"}
    region = graph.downstream([node_of(tensor)], through=local)
    steps = kinds.COMPARISONS | {"Floor"}
    noise = graph.downstream(graph.names_of(kinds.RANDOM), through=local - steps)
    thresholded = graph.read_by(name for name in region if graph.nodes[name].op in steps)
    is_data = any(x.op in kinds.WEIGHTED | kinds.SHAPE_READERS for x in graph.consumers()[node_of(tensor)])
    return not is_data and not noise.isdisjoint(map(node_of, thresholded))
