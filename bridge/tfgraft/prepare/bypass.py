"""Takes out augmentation that was traced in training mode, and the layers that the user names."""

import re
from collections.abc import Collection, Iterable, Iterator

from tfgraft.errors import RequestError, suggestion
from tfgraft.graph import kinds
from tfgraft.graph.ir import Graph, identity, node_of
from tfgraft.graph.names import layer_nodes
from tfgraft.graph.signature import dtype_of
from tfgraft.prepare.edits import substitute
from tfgraft_passes.claims import Bypass
from tfgraft_passes.globs import matches
from tfgraft_passes.records import Edit

# By their default names. RandomCrop is not among them, since it crops at inference too.
_AUGMENTATION = re.compile(
    r"(.*?(?:^|/)(?:rand_augment|aug_mix|mix_up|cut_mix|random_(?:flip|rotation|zoom|translation|shear|perspective|"
    r"height|width|contrast|brightness|hue|saturation|sharpness|grayscale|invert|posterization|erasing|color_jitter|"
    r"color_degeneration|gaussian_blur|elastic_transform)(?:_left_right|_up_down)?)(?:_\d+)*)/"
)


def bypass_layers(graph: Graph, layers: Iterable[str], outputs: list[str]) -> Iterator[Edit]:
    for layer in layers:
        needed = graph.part(outputs)
        if not layer_nodes(needed, layer):
            scopes = {scope for name in needed.nodes for scope in name.split("/")[:-1]}
            hint = suggestion(layer, sorted(scopes))
            raise RequestError(f"--bypass {layer}: the model has no such layer.{hint}")
        ends = layer_ends(needed, layer, outputs)
        if ends is None:
            raise RequestError(
                f"--bypass {layer}: that scope does not have exactly one input and one output. "
                "Name a wider scope, or cut the model after it with --input."
            )
        start, end = ends
        substitute(graph, end, identity("", start, dtype_of(graph, start)))
        yield Edit("bypass", layer, "a layer", "removed, as asked", claim=Bypass(start, end))


def bypass_augmentation(graph: Graph, outputs: list[str], keep: Iterable[str]) -> Iterator[Edit]:
    """Keras's augmentation layers give their input back at inference. `keep` are globs of random ops to leave."""
    needed = graph.part(outputs)
    noisy = [x for x in needed.nodes.values() if Graph({x.name: x}).holds(kinds.RANDOM)]
    named = (found[1] for node in noisy if (found := _AUGMENTATION.match(node.name)))
    for layer in dict.fromkeys(named):
        inside = Graph({name: needed.nodes[name] for name in layer_nodes(needed, layer)})
        is_kept = any(matches(x.name, glob) for x in inside.walk() if x.op in kinds.RANDOM for glob in keep)
        if not is_kept and (ends := layer_ends(needed, layer, outputs)):
            substitute(graph, ends[1], identity("", ends[0], dtype_of(graph, ends[0])))
            needed = graph.part(outputs)
            yield Edit("bypass", layer, "an augmentation layer", "removed", claim=Bypass(*ends))


def scope_to_bypass(graph: Graph, name: str, outputs: list[str], variables: Collection[str]) -> str | None:
    """The narrowest scope round a node that has one input, one output and no weights. In a frozen graph any may be."""
    layers = [
        x
        for x in graph.nodes_of(kinds.LAYERS)
        if not variables or graph.origin(x.inputs[1]).name in variables
    ]
    parts = name.split("/")
    for scope in ("/".join(parts[:end]) for end in range(len(parts) - 1, 0, -1)):
        if layer_nodes(graph, scope).isdisjoint(x.name for x in layers) and layer_ends(graph, scope, outputs):
            return scope
    return None


def layer_ends(graph: Graph, layer: str, outputs: list[str]) -> tuple[str, str] | None:
    """The one tensor of data that enters a scope, and the one that leaves it."""
    inside = layer_nodes(graph, layer)
    sources = graph.names_of(kinds.PLACEHOLDERS | kinds.PIPELINES)
    data = graph.value_dependents(sources)
    # An inlined call has no scope in its name, and belongs to the layer that both feeds and reads it.
    inside |= graph.downstream(inside).intersection(graph.upstream(inside))
    entering = {x for x in graph.read_by(inside) if node_of(x) in data and node_of(x) not in inside}
    read = [*outputs, *(x for node in graph.nodes.values() if node.name not in inside for x in node.inputs)]
    leaving = {tensor for tensor in read if node_of(tensor) in inside}
    if len(entering) != 1 or len(leaving) != 1:
        return None
    start, end = entering.pop(), leaving.pop()
    return (start, end) if dtype_of(graph, start) == dtype_of(graph, end) else None
