"""Puts a training graph's heads, and what its author kept, together into models."""

from tfgraft.graph import kinds
from tfgraft.prepare.outputs import kept
from tfgraft.prepare.outputs.flow import Flow
from tfgraft.prepare.outputs.heads import LOOPS, SCORES, Head
from tfgraft.prepare.outputs.objectives import Objective
from tfgraft.sources.source import Source
from tfgraft_passes.records import Skip

MOST_OUTPUTS = 12
# The names of the nodes that are one model's outputs.
Model = list[str]


class Trained:
    """The models of a graph that has losses, likeliest first. All outputs of one model need the same inputs."""

    def __init__(self, source: Source, flow: Flow, heads: dict[Objective, list[Head]]) -> None:
        self.flow = flow
        # The draws that were left out, and the heads of layers that also feed others.
        self.left, self.parts = list[Skip](), list[str]()
        path = frozenset[str]().union(*(objective.path for objective in heads))
        self.in_loss, self.labels = flow.upstream(path).keys(), kept.labels(flow, path)
        # A network that judges another is there for training, though it is trained too.
        every = [head for found in heads.values() for head in found]
        critics = frozenset[object]().union(*(head.critic for head in every))
        own = [
            x
            for x in heads.values()
            if not any(flow.layers.get(head.layer, frozenset()) & critics for head in x)
        ]
        if policies := [found for objective, found in heads.items() if _is_policy(flow, objective, found)]:
            inputs = flow.needs(head.name for found in policies for head in found)
            own = [x for x in own if x in policies or not all(_is_baseline(flow, head, inputs) for head in x)]
        self.heads = [head for found in own for head in found] or every
        self.judges = [head for head in every if head not in self.heads and head.is_classifier]
        moved = frozenset[object]().union(*(x.moved for x in heads if heads[x] in own))
        weights = (moved - critics).union(*(flow.network(head.name) for head in self.heads))
        self.collected = kept.collected(source.collections)
        # A loop of the loss has results that it does not use, and that nobody kept.
        loops = {x for head in every if head.transitions for x in head.judged_by if flow.nodes[x].op in LOOPS}
        spare = flow.downstream(loops)
        self.kept = [
            name
            for name in kept.by_the_author(flow, self.collected, self.in_loss)
            if flow.network(name) <= weights
            and not self._raw_inputs(name) & self.labels
            and name not in spare
        ]

    def _raw_inputs(self, name: str) -> frozenset[str]:
        """The inputs that join after the last layers."""
        behind = self.flow.upstream([name], stop=lambda x: x.name in self.flow.layers)
        return self.flow.needs([name]) - self.flow.needs(behind.keys() & self.flow.weighted.keys())

    def models(self) -> list[Model]:
        flow = self.flow
        copies = self._copies()
        networks = {flow.network(head.layer) for head in self.heads}
        tower = [x for x in copies if any(network <= flow.network(x) for network in networks)]
        trained, doubts = self._as_trained()
        if tower:
            inputs, used = flow.needs(tower), set[object]().union(*map(flow.network, tower))
            trained = [x for x in trained if flow.needs([x]) <= inputs and not flow.network(x) <= used]
            doubts = []
        models = self._split([*tower, *trained, *copies])
        if (
            not copies
        ):  # of separate models, the one that was built last is likeliest, but for a target network
            models.sort(
                key=lambda model: (
                    "target" in model[-1].lower(),
                    len(flow.needs(model)),
                    -flow.order[model[-1]],
                )
            )
        if all(head.critic for head in self.heads):
            doubts += [kept.squashed(flow, head.name) for head in self.judges[:1]]
        return [*map(self._finished, models), *([name] for name in doubts)]

    def _copies(self) -> Model:
        """What the author kept of layers that no loss reads, as in an inference tower. Of several alike, the first."""
        flow, first, found = self.flow, dict[object, set[str]](), list[str]()
        looped = {x for name, x in flow.layers.items() if name not in flow.fetchable}
        for name in self.kept:
            layers = flow.last_layers(name)
            # A recurrent layer within a network has results that were only not needed, such as its other steps.
            is_spare = {flow.layers[x] for x in layers} <= looped and not kept.is_for_use(name)
            if is_spare and not any(flow.network(head.name) <= flow.network(name) for head in self.heads):
                continue
            if layers.isdisjoint(self.in_loss) and first.setdefault(flow.network(name), layers) == layers:
                found.append(name)
        return [*found, *(kept.scores_behind(flow, name) for name in found)]

    def _as_trained(self) -> tuple[list[str], list[str]]:
        """The heads, with what the author kept after them; and the tensors that may be meant in their place."""
        flow, uses = self.flow, dict[object, list[Head]]()
        for head in self.heads:
            alike = uses.setdefault((flow.network(head.layer), flow.layers.get(head.layer)), [])
            # A network that is trained on several inputs at once, as a siamese one is, takes one of them in use.
            alike += [head] if not alike or flow.needs([alike[0].layer]) <= flow.needs([head.layer]) else []
        heads = [head for head in self.heads if any(head in alike for alike in uses.values())]
        # A layer that also feeds another, as an autoencoder's code does, is a part of that one's model.
        inner = flow.behind(flow.read_by(x for head in heads for x in flow.last_layers(head.name)))
        main = [head for head in heads if head.layer not in inner] or heads
        after = flow.after(head.layer for head in heads)
        ends = [x for x in self.kept if not flow.last_layers(x).isdisjoint(self.in_loss)]
        ends = [x for x in ends if x in after or x in self.collected or kept.is_for_use(x)]
        names = [x for head in main for x in (head.name, *head.further, *self._distance(head))]
        names = [x for x in names if x in flow.fetchable]
        doubts = [x for head in main for x in head.doubts] if after.isdisjoint(ends) else []
        for parts in ({x.name: 0 for x in alike if x in main} for alike in uses.values()):
            if len(parts) > 1 and any(parts.keys() <= flow.upstream([end]).keys() for end in ends):
                names = [name for name in names if name not in parts]
            elif len(parts) > 1:  # the steps of an unrolled loop, or the towers among which a batch is split
                doubts += reversed(parts)
        # Rows that are looked up predict nothing, though a loss may keep them small.
        self.parts = [x.name for x in heads if x not in main and flow.nodes[x.layer].op not in kinds.GATHERS]
        return [*ends, *(kept.squashed(flow, name) for name in names)], doubts

    def _distance(self, head: Head) -> list[str]:
        """What a siamese network makes of a pair is a part of its loss, unless the author named it or used it."""
        flow = self.flow
        readers = (x.name for name in head.paired for x in flow.consumers()[name])
        is_used = any(x in flow.fetchable and x not in self.in_loss for x in readers)
        is_named = any(kept.is_named(flow.nodes[x]) for x in head.paired)
        return head.paired[-1:] if is_used or is_named else []

    def _split(self, names: list[str]) -> list[Model]:
        """One model for each set of inputs. An input that no loss reads, such as a temperature, makes no other."""
        flow = self.flow
        inputs = {
            name: flow.needs([name]) & (self.labels | flow.needs(flow.last_layers(name))) for name in names
        }
        wanted = list(dict.fromkeys(inputs.values()))
        return [[name for name in inputs if inputs[name] <= needs] for needs in wanted]

    def _finished(self, model: Model) -> Model:
        """A draw is left to the caller where its distribution is an output."""
        flow = self.flow
        draws = [x for x in model if kept.is_drawn(flow, x)]
        plain = [x for x in model if x not in draws]
        layers = set[str]().union(*map(flow.last_layers, plain))
        for name in (x for x in draws if x in self.in_loss or flow.last_layers(x).isdisjoint(layers)):
            plain.append(name)
        for name in (x for x in draws if x not in plain):
            self.left.append(Skip(name, "a random draw from the outputs; name it with --output to have it"))
        behind = flow.upstream(plain)
        on_the_way = [x for x in self.parts if x in behind and x in flow.fetchable] + kept.codes(flow, behind)
        outputs = kept.without_repeats(flow, [*plain, *on_the_way])
        # A tagger's scores are decoded with its transitions: by the caller, unless the graph does that too.
        used = flow.upstream(outputs)
        outputs += dict.fromkeys(
            x for head in self.heads if head.layer in used for x in head.transitions if x not in used
        )
        heads = {kept.squashed(flow, head.name) for head in self.heads}
        return outputs if len(outputs) <= MOST_OUTPUTS else [x for x in outputs if x in heads] or outputs


def _is_policy(flow: Flow, objective: Objective, heads: list[Head]) -> bool:
    """It learns from the likelihood of an action, weighted by a reward; or from a critic's gradient that is fed."""
    labels = flow.needs(objective.path) - flow.needs(head.name for head in heads)
    has_no_loss = not any(flow.sums_up(flow.nodes[name]) for name in objective.path) and not labels
    is_likelihood = any(SCORES.search(flow.nodes[name].op) for name in objective.path)
    return bool(heads) and (has_no_loss or (is_likelihood and len(labels) > 1))


def _is_baseline(flow: Flow, head: Head, policy_inputs: frozenset[str]) -> bool:
    """A network with inputs of its own that gives one number, as an estimate of value does."""
    shapes = [flow.nodes[x].attr("shape") for x in flow.layers.get(head.layer, ()) if isinstance(x, str)]
    return all(shape and shape[-1] == 1 for shape in shapes) and not flow.needs([head.name]) <= policy_inputs
