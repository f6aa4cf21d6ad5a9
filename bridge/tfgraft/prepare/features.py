"""Names the outputs of a `tf.Example` parser after their features."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from tfgraft.graph.ir import Graph, Node
from tfgraft.graph.signature import inputs_named, output_labels

# An output's label says which list of keys it belongs to, which part of a feature it holds, and of which one.
_LABEL = re.compile(r"(\w*(dense|sparse|ragged))_(\w+):(\d+)")
_PARTS = {"dense_values": "", "sparse_shapes": "dense_shape"}


class Feature(NamedTuple):
    """`part` is empty for a dense feature's values. A sparse one's parts are named as in a signature."""

    key: str
    part: str

    @property
    def name(self) -> str:
        return f"{self.key}_{self.part}" if self.part else self.key


def features_of(graph: Graph, parsers: Iterable[Node]) -> dict[str, Feature]:
    """By tensor. A feature whose key is computed has none."""
    found = {}
    for node in parsers:
        for port, label in enumerate(output_labels(node)):
            match = _LABEL.fullmatch(label)
            if match and (keys := _keys(graph, node, f"{match[1]}_keys")[int(match[4]) :]):
                found[f"{node.name}:{port}"] = Feature(
                    keys[0], _PARTS.get(f"{match[2]}_{match[3]}", match[3])
                )
    return found


def _keys(graph: Graph, parser: Node, name: str) -> list[str]:
    """Some parsers hold them in an attribute, some take a vector, and some one tensor for each."""
    if (keys := parser.attr(name)) is not None:
        return list(keys)
    values = [graph.origin(tensor).value for tensor in inputs_named(parser, name)]
    known = [value for value in values if value is not None]
    return [key.decode(errors="replace") for value in known for key in value.flat] * (
        len(known) == len(values)
    )
