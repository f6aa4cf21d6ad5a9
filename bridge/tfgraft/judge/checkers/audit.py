"""What the checkers share while they take a plan's claims in turn."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from tfgraft.graph import kinds
from tfgraft.graph.ir import Node, node_of
from tfgraft.graph.scopes import Scopes
from tfgraft.graph.signature import dtype_of
from tfgraft.judge.checkers.live import live_nodes
from tfgraft.judge.original.intended import Intended, Site, Stored, mend_frozen_updates
from tfgraft.judge.original.select import runnable
from tfgraft.judge.original.start import start_part
from tfgraft.judge.reference import refuted
from tfgraft.plan import Plan
from tfgraft.request.recipe import Recipe
from tfgraft.runtimes.arrays import Array
from tfgraft_passes.claims import State, Switch
from tfgraft_passes.records import Skip

_SCALARS = (), (1,)


class Probe(NamedTuple):
    """Tensors to evaluate on a real sample. `objection` takes their values, and says what is wrong, if anything."""

    node: str
    tensors: Sequence[str]
    objection: Callable[..., str | None]


class Audit:
    """`model` starts as the stored graph, cut at the inputs. Each claim that is taken changes it."""

    def __init__(self, stored: Stored, plan: Plan, recipe: Recipe) -> None:
        self.stored, self.plan, self.recipe = stored, plan, recipe
        self.probes: list[Probe] = []
        self.assumed: list[Skip] = []
        # The model as it was before the first resize or activation was swapped, to measure drift against.
        self.before_swap: Intended | None = None
        state = {name for claim in plan.claims(State).values() for name in (claim.input, claim.output)}
        outputs = {name: tensor for name, tensor in plan.outputs.items() if name not in state}
        self.model = Intended(stored.graph.copy(), {}, outputs)
        for name, tensor in [*((name, port.tensor) for name, port in plan.inputs.items()), *outputs.items()]:
            is_stored = node_of(tensor) in stored.graph.nodes and tensor in stored.declared.get(
                name, [tensor]
            )
            if name not in state and not is_stored:
                raise refuted(name, f"it is not the model's tensor {tensor}")
        for name, port in plan.inputs.items():
            if name not in state:
                # The sizes are left open, since it is the feeds that must fit the graph.
                shape = None if port.shape is None else [None] * len(port.shape)
                site, dtype = Site(self.model.graph, port.tensor), dtype_of(stored.graph, port.tensor)
                self.model.inputs[name] = site.become("Placeholder", dtype=dtype, shape=shape)
        # A frozen update still says which statistic its constant follows.
        self.updates = {x.name: x.copy() for x in self.model.graph.nodes_of(kinds.ASSIGNMENTS)}
        mend_frozen_updates(self.model.graph)

    @cached_property
    def scopes(self) -> Scopes:
        return Scopes(self.model.graph)

    @cached_property
    def data(self) -> set[str]:
        """The nodes whose values depend on the inputs. A scalar input that stays, such as a rate, is no data."""
        arrays = [x for name, x in self.model.inputs.items() if self.plan.inputs[name].shape not in _SCALARS]
        return self.model.graph.value_dependents(map(node_of, arrays))

    def assume(self, node: str, what: str) -> None:
        self.assumed.append(Skip(node, what))

    def evaluate(
        self, model: Intended, tensors: list[str], feeds: Mapping[str, Array] | None = None
    ) -> list[Array]:
        inputs = model.inputs if feeds else {}
        graph = runnable(Intended(model.graph, inputs, {}), list(map(node_of, tensors)))
        with start_part(self.stored, graph, self.recipe) as session:
            return session.run(tensors, {tensor: (feeds or {})[name] for name, tensor in inputs.items()})

    def live(self, model: Intended) -> list[Node]:
        return live_nodes(model, self.evaluate, (x.tensor for x in self.plan.claims(Switch).values()))

    def confirm(self, feeds: Mapping[str, Array]) -> None:
        """Run the probes, on inputs that the original graph takes."""
        tensors = [tensor for probe in self.probes for tensor in probe.tensors]
        values = iter(self.evaluate(self.model, tensors, feeds) if tensors else ())
        for probe in self.probes:
            if reason := probe.objection(*(next(values) for _ in probe.tensors)):
                raise refuted(probe.node, reason)
