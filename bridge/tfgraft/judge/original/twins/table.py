"""Which op has which twin."""

from collections.abc import Callable, Iterator

from tfgraft.graph import kinds
from tfgraft.graph.attrs import declared
from tfgraft.graph.ir import Graph, Node
from tfgraft.graph.signature import output_dtypes
from tfgraft.judge.original.intended import Site
from tfgraft.judge.original.twins import contrib, cudnn
from tfgraft.judge.original.twins.ops import Ops
from tfgraft_passes.records import Skip

_TWINS: dict[str, Callable[[Ops, Node], list[str]]] = dict.fromkeys(kinds.CUDNN_RNNS, cudnn.recurrent)
_TWINS |= dict.fromkeys(("CudnnRNNCanonicalToParams", "CudnnRNNCanonicalToParamsV2"), cudnn.packed)
_TWINS |= dict.fromkeys(("GatherTree", "Addons>GatherTree"), contrib.gather_tree)
_TWINS |= dict.fromkeys(("Resampler", "Addons>Resampler"), contrib.resampler)
_FUSED = ("FusedPadConv2D", "FusedResizeAndPadConv2D")


def _image_by_image(tf: Ops, node: Node) -> list[str]:
    images, attrs = node.inputs[0], {key: node.attr(key) for key in declared(node.op)}

    def step(tf: Ops, index: str, unused: str) -> list[str]:
        image = tf.ExpandDims(tf.at(images, index), 0)
        return [unused, tf.at(getattr(tf, node.op)(image, *node.inputs[1:], **attrs), 0)]

    return tf.scan(tf.sizes(images, 1)[0], [images], step)[1:]


_TWINS |= dict.fromkeys(_FUSED, _image_by_image)


def use_twins(graph: Graph) -> None:
    for scope, node in [(home, x) for home in graph.scopes() for x in home.nodes_of(_TWINS)]:
        site, dtypes = Site(scope, node.output, beside=node.inputs[0]), output_dtypes(node)
        results = _TWINS[node.op](Ops(site), node)
        results += [site.constant([], dtype) for dtype in dtypes[len(results) :]]  # space kept for gradients
        scope.add(Node(node.name, "IdentityN", results, controls=node.controls).set(T=dtypes))


def twins_in(graph: Graph) -> Iterator[Skip]:
    """What the user must know of a reference that runs this graph."""
    for node in graph.walk():
        if node.op in _FUSED:
            yield Skip(
                node.name, f"TensorFlow's {node.op} reads only the first image, so it is run on each alone"
            )
        elif node.op in _TWINS:
            reason = (
                f"TensorFlow cannot run {node.op} here, so the reference is a CPU twin built from plain ops"
            )
            drops = node.attr("dropout") and node.attr("is_training")
            yield Skip(node.name, reason + "; both leave out its dropout between layers" * bool(drops))
