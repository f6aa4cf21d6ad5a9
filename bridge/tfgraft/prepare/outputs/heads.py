"""Where the model ends and its loss begins.

From each last layer that an objective moves, follow the cuts: the tensors through which all of its values pass on
their way to the loss. The head is the last cut before they are judged, by a label, a measure or another network.
"""

import re
from collections import deque
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from tfgraft.graph import kinds
from tfgraft.graph.ir import Node, node_of
from tfgraft.prepare.evidence import COMPARES
from tfgraft.prepare.outputs.flow import Flow
from tfgraft.prepare.outputs.objectives import Objective

SQUASHES = kinds.named("Softmax Sigmoid")
SCORES = re.compile("CrossEntropy|CTCLoss|^(Log|Log1p|LogSoftmax)$")
_SIZES = kinds.named("Square Abs Pow L2Loss")
_GUARDS = kinds.named("Maximum Minimum ClipByValue Add AddV2")
_PICKS = kinds.GATHERS | kinds.named("GatherNd Sum Mean Max")
LOOPS = kinds.WHILES | {"Enter"}
_LOSS = ""  # stands for the loss itself, which is no node's name


@dataclass
class Head:
    """`name` is the prediction of the last `layer`. `further` holds later tensors that may be the one meant."""

    layer: str
    name: str
    further: list[str] = field(default_factory=list)
    # The weights of the network that judges it, and whether it is told right from wrong by class labels.
    critic: frozenset[object] = frozenset()
    is_classifier: bool = False
    # Where nothing that is known to judge reads it, the tensors in which the model may go on.
    doubts: list[str] = field(default_factory=list)
    # The way from it to what it makes together with a copy of its network, such as a distance. That comes last.
    paired: list[str] = field(default_factory=list)
    # The nodes of the loss that it runs through, and the matrix by which they score one tag after another (a CRF).
    judged_by: frozenset[str] = frozenset()
    transitions: list[str] = field(default_factory=list)


def find_heads(flow: Flow, objective: Objective) -> list[Head]:
    readers, path = flow.consumers(), objective.path

    def moved_among(nodes: dict[str, frozenset[object]]) -> set[str]:
        return {name for name, weights in nodes.items() if name in path and weights & objective.moved}

    trained = moved_among(flow.layers) or moved_among(flow.weighted)
    # A loop's unused results have gradients too, of zero.
    ends = (name for name in path if not any(x.name in path for x in readers[name]))
    losses = [name for name in ends if name in flow.fetchable]
    tail = flow.upstream(losses, stop=lambda x: x.name in trained or x.name not in path).keys() & path
    following = {}
    for name in tail:
        after = [x for x in readers[name] if x.name in tail and x.name not in trained]
        # A penalty on the size of a tensor says nothing of where the model ends.
        following[name] = [x.name for x in [x for x in after if x.op != "L2Loss"] or after] or [_LOSS]
    return [_Way(flow, layer, following).head() for layer in flow.in_order(tail & trained)]


class _Way:
    """The way from one layer to the loss."""

    def __init__(self, flow: Flow, layer: str, following: dict[str, list[str]]) -> None:
        self.flow, self.layer, self.following = flow, layer, following
        self.own = flow.needs([layer])
        self.steps = list(_steps(layer, following))
        self.region = {layer}.union(*self.steps) - {_LOSS}

    def head(self) -> Head:
        flow, cuts = self.flow, [self.layer, *(step[-1] for step in self.steps)]
        judged = next(i for i, step in enumerate(self.steps) if self._judges(step))
        step = [flow.nodes[name] for name in self.steps[judged] if name != _LOSS]
        readers = [x for x in step if cuts[judged] in map(node_of, x.inputs)]
        further = [x for x in self._compared() if flow.nodes[x].op != "Log" and x not in flow.sampled]
        name = next((x for x in further if x in cuts[:judged]), None)
        head = Head(self.layer, name or self._without_preparation(cuts[: judged + 1], readers), further)
        head.is_classifier = any("SoftmaxCrossEntropy" in x.op for x in step)
        head.critic = frozenset[object]().union(*(flow.layers.get(x, ()) for x in self.region - {self.layer}))
        is_rated = self._takes_label(self.steps[judged]) or any(SCORES.search(x.op) for x in step)
        is_known = any(self._judges([x.name]) for x in readers) or self._parts_the_batch(self.steps[judged])
        if step and not (further or head.critic or is_rated or is_known):
            unjudged = flow.downstream([head.name], stop=lambda x: x not in step or self._judges([x.name]))
            head.doubts = [x for x in flow.in_order(unjudged)[::-1] if x in flow.fetchable]
        # What two copies of a network make together, such as a distance, may itself be what a label rates.
        labelled = next((i for i, step in enumerate(self.steps) if self._takes_label(step)), judged)
        if any(map(self._meets_copy, self.steps[judged:labelled])):
            head.paired = cuts[judged + 1 : labelled + 1]
        head.judged_by = frozenset[str]().union(*self.steps[judged:]) - {_LOSS}
        if not head.critic and any(flow.nodes[x].op in LOOPS for x in head.judged_by):
            learned = {
                x for name in head.judged_by for x in flow.weighted.get(name, ()) if isinstance(x, str)
            }
            head.transitions = [x for x in flow.in_order(learned) if _is_square(flow.nodes[x].attr("shape"))]
        return head

    def _others(self, step: list[str]) -> list[str]:
        reads = self.flow.read_by(name for name in step if name != _LOSS)
        return [x for x in reads if node_of(x) not in self.region and self.flow.is_data(x)]

    def _takes_label(self, step: list[str]) -> bool:
        return any(self.flow.raw_inputs(tensor) - self.own for tensor in self._others(step))

    def _meets_copy(self, step: list[str]) -> bool:
        flow = self.flow
        ours = [
            x for x in map(node_of, flow.read_by(set(step) - {_LOSS})) if x in self.region and x not in step
        ]
        pairs = ((a, b) for a in set(ours) for b in set(map(node_of, self._others(step))))
        inputs = ((flow.needs([a]), flow.needs([b])) for a, b in pairs if flow.network(a) == flow.network(b))
        return any(not (a <= b or b <= a) for a, b in inputs)

    def _judges(self, step: list[str]) -> bool:
        flow = self.flow
        if step[-1] == _LOSS or any(x in flow.layers or SCORES.search(flow.nodes[x].op) for x in step):
            return True
        cut = flow.nodes[step[-1]]
        is_judged = cut.name not in flow.per_sample or self._is_error(cut)
        return is_judged or self._takes_label(step) or self._meets_copy(step) or self._parts_the_batch(step)

    def _parts_the_batch(self, step: list[str]) -> bool:
        """As a loss does that finds its pairs or triplets among the samples of one batch."""
        flow = self.flow
        parts = {name for name in step if name != _LOSS and _takes_rows(flow, flow.nodes[name])}
        read = flow.read_by(x for name in parts for x in self.following[name] if x != _LOSS)
        return len({x for x in read if node_of(x) in parts}) > 1

    def _is_error(self, node: Node) -> bool:
        """A difference of which only the size is used, perhaps once it is weighted."""

        def measures(name: str) -> bool:
            if name == _LOSS:
                return False
            reader = self.flow.nodes[name]
            if reader.op == "Mul":
                return len(set(reader.inputs)) == 1 or self._takes_label([name])
            return reader.op in _SIZES

        return node.op == "SquaredDifference" or (
            node.op == "Sub" and all(map(measures, self.following[node.name]))
        )

    def _without_preparation(self, cuts: list[str], judges: list[Node]) -> str:
        """The last of the cuts that the loss did not make for itself."""
        flow = self.flow
        squashes = [index for index, name in enumerate(cuts) if flow.nodes[name].op in SQUASHES]
        if squashes and any(flow.nodes[name].op == "Log" for name in self.region):
            cuts = cuts[: squashes[-1] + 1]  # what follows only guards the logarithm
        elif judges:
            name = self._before_shared_steps(cuts[-1], judges[0])
            cuts = cuts[: cuts.index(name) + 1] if name in cuts else cuts
            made = self._made_for(judges[0])
            while len(cuts) > 1 and cuts[-1] not in flow.weighted:
                if flow.nodes[cuts[-1]].op not in made and not self._pads_for_the_loss(cuts[-1]):
                    break
                cuts = cuts[:-1]
        return next((x for x in reversed(cuts) if x in flow.fetchable), cuts[-1])

    def _pads_for_the_loss(self, name: str) -> bool:
        """Constants that are joined on where a loop will judge it, as a CRF's start and end tags are."""
        flow, node = self.flow, self.flow.nodes[name]
        is_padding = node.op.startswith(("Concat", "Pad")) and sum(map(flow.is_data, node.inputs)) == 1
        later = flow.downstream([name], stop=lambda x: x.name not in self.region)
        return is_padding and any(flow.nodes[x].op in LOOPS for x in later)

    def _made_for(self, judge: Node) -> Container[str]:
        """The ops that only get a tensor ready for this one."""
        if judge.name in self.flow.layers:
            return ("Concat", "ConcatV2")
        if judge.op == "Log":
            return _GUARDS
        return ("Reshape",) if judge.op in kinds.GATHERS else _SIZES if self.flow.sums_up(judge) else ()

    def _before_shared_steps(self, name: str, judge: Node) -> str:
        """What is done alike to the prediction and to the real thing belongs to the loss."""
        flow = self.flow
        port = [*map(node_of, judge.inputs)].index(name)
        if judge.name in flow.layers:
            twins = [x for x, weights in flow.layers.items() if weights == flow.layers[judge.name]]
            others = [flow.nodes[x].inputs[port] for x in twins if x not in self.region]
        else:
            others = [
                x for x in self._others([judge.name]) if COMPARES.search(judge.op) or flow.raw_inputs(x)
            ]
        real = [x for x in others if flow.network(self.layer) - flow.network(node_of(x))]
        node, other = flow.nodes[name], flow.origin(real[0]) if real else None
        while other and node.name != self.layer and _is_alike(flow, node, other):
            port = next(i for i, x in enumerate(node.inputs) if node_of(x) in self.region)
            node, other = flow.producer(node.inputs[port]), flow.origin(other.inputs[port])
        return node.name

    def _compared(self) -> Iterator[str]:
        """The tensors that are compared with a label as they are, unless the label picked them."""
        flow, seen, waiting = self.flow, {self.layer}, deque([self.layer])
        while waiting:
            name = waiting.popleft()
            for node in (flow.nodes[x] for x in self.following[name] if x not in seen and x != _LOSS):
                seen.add(node.name)
                has_label = any(flow.raw_inputs(x) - self.own for x in self._others([node.name]))
                if COMPARES.search(node.op) and (has_label or node.op != "Sub" or self._is_error(node)):
                    yield from [self._before_shared_steps(name, node)] if has_label else []
                elif node.op not in _PICKS or flow.needs([node.name]) <= self.own:
                    waiting.append(node.name)


def _is_square(shape: tuple[int | None, ...] | None) -> bool:
    return shape is not None and len(shape) == 2 and shape[0] == shape[1]


def _takes_rows(flow: Flow, node: Node) -> bool:
    """Whether it takes some of a batch's samples whole."""
    if node.op in ("Split", "SplitV"):
        return flow.origin(node.inputs[0 if node.op == "Split" else 2]).scalar == 0
    if node.op != "StridedSlice" or node.attr("shrink_axis_mask") | node.attr("ellipsis_mask"):
        return False
    begin = flow.origin(node.inputs[1]).value
    whole = node.attr("begin_mask") & node.attr("end_mask")
    return begin is not None and not node.attr("new_axis_mask") and whole | 1 == 2 ** len(begin) - 1


def _is_alike(flow: Flow, node: Node, other: Node) -> bool:
    if node.op != other.op or len(node.inputs) != len(other.inputs):
        return False
    if flow.weighted.get(node.name) != flow.weighted.get(other.name):
        return False
    pairs = (
        (flow.origin(a).value, flow.origin(b).value) for a, b in zip(node.inputs, other.inputs, strict=True)
    )
    return node.op not in kinds.ARITHMETIC or all(a is b or np.array_equal(a, b) for a, b in pairs)  # type: ignore[arg-type]


def _steps(start: str, following: dict[str, list[str]]) -> Iterator[list[str]]:
    """The nodes after `start`, in groups that each end with a cut. Every cut lies on any one way to the loss."""
    before, waiting = {start: start}, deque([start])
    while _LOSS not in before and waiting:
        for name in following[last := waiting.popleft()]:
            if name not in before:
                before[name] = last
                waiting.append(name)
    way = [_LOSS]
    while way[-1] != start:
        way.append(before.get(way[-1], start))
    place = {name: index for index, name in enumerate(reversed(way))}
    furthest, seen, step = 0, set[str](), list[str]()
    for name, next_name in pairwise(place):
        stack = [name]
        while stack:
            for reader in following[stack.pop()]:
                furthest = max(furthest, place.get(reader, 0))
                if reader not in place and reader not in seen:
                    seen.add(reader)
                    step.append(reader)
                    stack.append(reader)
        step.append(next_name)
        if furthest <= place[next_name]:
            yield step
            step = []
