"""The tensors that an author kept for their own use: those left loose, named, or put in a collection."""

import re
from collections.abc import Collection, Container, Iterable, Mapping

from tfgraft.graph import kinds
from tfgraft.graph.ir import Node, node_of
from tfgraft.graph.signature import output_dtypes
from tfgraft.prepare.evidence import COMPARES
from tfgraft.prepare.outputs.flow import Flow
from tfgraft.prepare.outputs.heads import SQUASHES

_DEFAULT_NAME = re.compile(
    r"(?i)(op|add|sub|mul|div|truediv|pow|matmul|concat|stack|strided_slice|transpose|zeros_like|to\w+|\w*conv\w+"
    r"|switch_[tf]|pred_id|input|packed)(_\d+)*"
)
_FOR_TRAINING = re.compile(
    "(?i)loss|entropy|accura|correct|cost|clip_by_value|random_|dropout|summar|moments"
)
_PREDICTION = re.compile("(?i)pred|output|prob|logit|infer")
_CODE = re.compile("(?i)embeddings?|encoded|latent|features?")


def is_named(node: Node) -> bool:
    """Whether the author chose the name, and not for a part of training."""
    is_default = _DEFAULT_NAME.fullmatch(node.name.split("/")[-1].replace(node.op, "op"))
    return not (is_default or _FOR_TRAINING.search(node.name))


def collected(collections: Mapping[str, Collection[str]]) -> set[str]:
    """What a collection such as `predict_op` holds. One that lists every layer has no such name."""
    keys = [key for key in collections if _PREDICTION.search(key) and "/" not in key]
    return {node_of(tensor) for key in keys for tensor in collections[key]}


def by_the_author(flow: Flow, collected: set[str], in_loss: Container[str]) -> list[str]:
    found = collected.union(flow.loose_ends) & flow.per_sample & flow.fetchable.keys()
    named = {x for x, node in flow.fetchable.items() if x not in in_loss and is_named(node)} & flow.per_sample
    # A name on the way to another kept tensor is only a layer's.
    return flow.in_order(found | named - flow.behind(flow.read_by(found | named)).keys())


def is_for_use(name: str) -> bool:
    """Whether a name tells a tensor beside a hidden layer from a leftover."""
    own = name.rpartition("/")[2]
    return bool(_CODE.search(own) or _PREDICTION.search(own))


def codes(flow: Flow, names: Iterable[str]) -> list[str]:
    """The embeddings, which their author named so."""
    return [x for x in flow.in_order(names) if x in flow.fetchable and _CODE.fullmatch(x)]


def labels(flow: Flow, trained_on: Iterable[str]) -> frozenset[str]:
    """The inputs that a loss or a metric reads."""
    rating = (
        x.name
        for x in map(flow.nodes.__getitem__, flow.data)
        if COMPARES.search(x.op) or x.op.startswith(("Equal", "NotEqual", "InTopK")) or flow.sums_up(x)
    )
    return flow.needs([*rating, *trained_on])


def squashed(flow: Flow, name: str) -> str:
    """The softmax or sigmoid that the author made of some scores, else the scores."""
    readers = flow.consumers()[name]
    return next((x.name for x in readers if x.op in SQUASHES and x.name in flow.fetchable), name)


def scores_behind(flow: Flow, name: str) -> str:
    """The last real numbers behind a class or a draw."""
    node = flow.nodes[name]
    while not output_dtypes(node)[0].is_floating or node.op == "Log":
        data = [x for x in node.inputs if node_of(x) in flow.fetchable and node_of(x) in flow.per_sample]
        if len(data) != 1:
            return name
        node = flow.producer(data[0])
    return node.name


def is_drawn(flow: Flow, name: str) -> bool:
    """Whether noise joins after the last layers, other than dropout's."""
    tail = flow.upstream(
        [name], stop=lambda x: x.name in flow.layers or x.op in kinds.COMPARISONS | {"Floor"}
    )
    return any(node.op in kinds.RANDOM for node in tail.values())


def without_repeats(flow: Flow, names: Iterable[str]) -> list[str]:
    """Leaves out a tensor that was built twice, and scores of which the squashed or renamed form is there."""
    first: dict[object, str] = {}
    for node in map(flow.nodes.__getitem__, names):
        operands = (x if flow.is_data(x) else str(flow.origin(x).value) for x in node.inputs)
        first.setdefault(node.name if node.name in flow.weighted else (node.op, *operands), node.name)
    finishing = SQUASHES | {"Identity"}
    implied = {x for name in first.values() for x in flow.upstream([name], through=finishing) if x != name}
    return [name for name in first.values() if name not in implied]
