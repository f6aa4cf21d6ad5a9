"""Holds a plan's edits against the original graph, and builds the intended model from those that stand."""

from collections.abc import Mapping

import numpy as np

from tfgraft.graph import edits, kinds
from tfgraft.graph.ir import Array, Graph, Node, node_of
from tfgraft.graph.scopes import Scopes
from tfgraft.graph.signature import dtype_of
from tfgraft.judge import intended as build
from tfgraft.judge.claims import Claims, is_training_noise
from tfgraft.judge.cpu import for_any_cpu
from tfgraft.judge.intended import Intended
from tfgraft.judge.live import live_nodes
from tfgraft.judge.noise import fix_in_tensorflow
from tfgraft.judge.sides import ClaimError
from tfgraft.plan import Plan
from tfgraft.request.recipe import Recipe
from tfgraft.sources.loaded import open_session
from tfgraft.sources.model import Source
from tfgraft_passes.globs import matches


class Audit:
    """`intended` is ready at once. `confirm` then runs the checks that need a sample."""

    def __init__(self, source: Source, plan: Plan, recipe: Recipe) -> None:
        self._source, self._plan, self._recipe = source, plan, recipe
        self._stored = build.with_interface(source, plan)
        self._switched = self._stored.copy()
        build.pin_switches(self._switched, plan)
        self._claims = Claims(self._switched, plan) if plan.edits_of("dropout", "batch_norm") else None
        self.intended = self._switched.copy()
        build.use_moving_statistics(self.intended, plan)
        build.remove_noise(self.intended, self._claims.confirmed_inputs if self._claims else [])
        self._unswapped = self.intended.copy() if plan.edits_of("resize") else None
        build.swap_resizes(self.intended, plan)
        self.noise: dict[str, str] = {}
        for edit in plan.edits_of("switch"):
            if "opposite_at" in edit.claim:
                self._check_switch(edit.claim["tensor"], edit.claim["value"])
        needed = self.intended.graph.upstream(map(node_of, self.intended.outputs.values()))
        if recipe.resize or any(node.op in kinds.RANDOM for node in Graph(needed).walk()):
            live = self._live(self.intended)
            self._check_resize_sites(live)
            self._check_noise_left(live)
            fix_in_tensorflow(self.intended.graph, self.noise)

    def _evaluate(
        self, model: Intended, tensors: list[str], feeds: Mapping[str, Array] | None = None
    ) -> list[Array]:
        model = Intended(model.graph.copy(), model.inputs if feeds else {}, {})
        roots = model.trim(tensors)
        for_any_cpu(model.graph)
        session = open_session(self._source, model.graph, roots, self._recipe.time_limit)
        try:
            return session.run(
                tensors, {tensor: (feeds or {})[name] for name, tensor in model.inputs.items()}
            )
        finally:
            session.close()

    def _check_resize_sites(self, live: list[Node]) -> None:
        """Select the sites again from the request alone. Both sides must agree."""
        scopes = Scopes(self.intended.graph)
        for node in (node for node in live if node.op in kinds.RESIZES):
            name = node.name.removesuffix("/swapped")
            wanted = [mode for glob, mode in self._recipe.resize_rules if matches(name, glob)]
            is_swappable = dtype_of(scopes.home(node.output), node.output).is_floating
            if wanted and is_swappable and wanted[-1] != kinds.RESIZES[node.op]:
                raise ClaimError(name, f"it is {kinds.RESIZES[node.op]}, and {wanted[-1]} was asked for")
        for edit in self._plan.edits_of("resize"):
            if not any(matches(edit.node, glob) for glob, _ in self._recipe.resize_rules):
                raise ClaimError(edit.node, "no --resize selects it")

    def _check_noise_left(self, live: list[Node]) -> None:
        """Each random op that can still run is silenced by a pinned rate, or is meant to stay."""
        plan, recipe = self._plan, self._recipe
        kinds_by_node = {
            edit.node.partition("__")[0]: edit.kind for edit in plan.edits_of("random", "fixed_noise")
        }
        fed_off = {
            name
            for edit in plan.edits_of("dropout")
            if edit.claim["switched"]
            for name in edit.claim["noise"]
        }
        for node in (node for node in live if node.op in kinds.RANDOM and node.name not in fed_off):
            if node.name not in kinds_by_node:
                raise ClaimError(node.name, "this random op is still live, and no edit accounts for it")
            is_asked = recipe.keep_dropout or any(matches(node.name, glob) for glob in recipe.keep_random)
            if not is_asked and is_training_noise(self.intended, node.name, self._evaluate):
                raise ClaimError(node.name, "training noise is still in the model")
            if kinds_by_node[node.name] == "random":
                self.noise[node.name] = node.op

    def confirm(self, feeds: Mapping[str, Array]) -> None:
        """`feeds` are inputs that the original graph takes."""
        if self._claims and (tensors := self._claims.tensors):
            self._claims.judge(self._evaluate(self._claims.probed, tensors, feeds))
        for edit in self._plan.edits_of("upsampling"):
            rows, columns = edit.claim["factors"]
            small, large = self._evaluate(self._switched, [edit.claim["input"], f"{edit.node}:0"], feeds)
            if not np.array_equal(large, small.repeat(rows, 1).repeat(columns, 2)):
                raise ClaimError(edit.node, f"it does not repeat each pixel {rows}x{columns}")

    def _check_switch(self, tensor: str, value: int) -> None:
        """With TensorFlow evaluating the predicates, the other value must not leave less training machinery."""

        def weight(nodes: list[Node]) -> tuple[int, int]:
            return sum(node.op in kinds.PIPELINES for node in nodes), len(nodes)

        left = self._training_ops(tensor, value)
        if left and weight(self._training_ops(tensor, 1 - value)) < weight(left):
            raise ClaimError(
                node_of(tensor), f"at this value {left[0].name} runs, and at the other less does"
            )

    def _training_ops(self, tensor: str, value: int) -> list[Node]:
        model = self._stored.copy()
        for edit in self._plan.edits_of("switch"):
            is_tried = edit.claim["tensor"] == tensor
            edits.pin(model.graph, edit.claim["tensor"], value if is_tried else edit.claim["value"])
        scopes = Scopes(model.graph)

        def is_training(node: Node) -> bool:
            if node.op in ("Mean", "Sum"):
                axes = scopes.producer(scopes.root(node.inputs[1])).value
                return axes is not None and 0 in axes
            return node.op in kinds.RANDOM | kinds.PIPELINES or bool(node.attr("is_training"))

        return [node for node in self._live(model) if is_training(node)]

    def _live(self, model: Intended) -> list[Node]:
        return live_nodes(model, self._evaluate)

    def before_swap(self) -> Intended | None:
        """The model with its resize ops as stored, to measure drift against."""
        return self._unswapped
