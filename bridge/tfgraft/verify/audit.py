"""Holds a plan's edits against the original graph, and builds the intended model from those that stand."""

from collections.abc import Mapping

import numpy as np

from tfgraft.graph import edits, kinds
from tfgraft.graph.ir import Array, Graph, Node, node_of
from tfgraft.graph.session import RunError
from tfgraft.graph.signature import dtype_of
from tfgraft.plan import Plan
from tfgraft.recipe import Recipe
from tfgraft.source.loaded import open_session
from tfgraft.source.model import Source
from tfgraft.verify import intended as build
from tfgraft.verify.claims import Claims, is_mask
from tfgraft.verify.cpu import for_any_cpu
from tfgraft.verify.intended import Intended
from tfgraft.verify.live import live_nodes
from tfgraft.verify.noise import fix_in_tensorflow
from tfgraft.verify.scopes import Scopes
from tfgraft.verify.sides import ClaimError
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
        interesting = kinds.RANDOM | set(kinds.RESIZES if recipe.resize else ())
        needed = self.intended.graph.upstream(map(node_of, self.intended.outputs.values()))
        if recipe.resize or any(node.op in interesting for node in Graph(needed).walk()):
            live = live_nodes(self.intended, lambda probed, tensors: self._evaluate(probed, tensors, None))
            self._check_resize_sites(live)
            self._check_noise_left(live)
            fix_in_tensorflow(self.intended.graph, self.noise)

    def _evaluate(
        self, model: Intended, tensors: list[str], feeds: Mapping[str, Array] | None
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
        staying = {edit.node.partition("__")[0] for edit in self._plan.edits_of("random")}
        fed_off = {
            name
            for edit in self._plan.edits_of("dropout")
            if edit.claim["switched"]
            for name in edit.claim["noise"]
        }
        for node in (node for node in live if node.op in kinds.RANDOM and node.name not in fed_off):
            is_asked = self._recipe.keep_dropout or any(
                matches(node.name, x) for x in self._recipe.keep_random
            )
            if node.name in staying:
                if not is_asked and is_mask(self.intended, node.name):
                    raise ClaimError(node.name, "a random mask is still in the model")
                self.noise[node.name] = node.op
            elif node.name not in {edit.node for edit in self._plan.edits_of("fixed_noise")}:
                raise ClaimError(node.name, "this random op is still live, and no edit accounts for it")

    def confirm(self, feeds: Mapping[str, Array]) -> None:
        """`feeds` are inputs that the original graph takes."""
        if self._claims and (tensors := self._claims.tensors):
            self._claims.judge(self._evaluate(self._claims.probed, tensors, feeds))
        for edit in self._plan.edits_of("upsampling"):
            rows, columns = edit.claim["factors"]
            small, large = self._evaluate(self._switched, [edit.claim["input"], f"{edit.node}:0"], feeds)
            if not np.array_equal(large, small.repeat(rows, 1).repeat(columns, 2)):
                raise ClaimError(edit.node, f"it does not repeat each pixel {rows}x{columns}")
        for edit in self._plan.edits_of("switch"):
            if "opposite_at" in edit.claim and not self._recipe.keep_dropout:
                self._confirm_switch(edit.claim["tensor"], edit.claim["value"], feeds)

    def _confirm_switch(self, tensor: str, value: int, feeds: Mapping[str, Array]) -> None:
        """In training, answers vary from run to run, or with the rest of the batch."""
        unrest = self._unrest(tensor, value, feeds)
        if any(unrest) and sum(self._unrest(tensor, 1 - value, feeds)) < sum(unrest):
            how = "vary from run to run" if unrest[0] else "depend on the rest of the batch"
            raise ClaimError(
                node_of(tensor), f"at this value the outputs {how}, and at the other they do not"
            )

    def _unrest(self, tensor: str, value: int, feeds: Mapping[str, Array]) -> tuple[bool, bool]:
        model = self._stored.copy()
        for edit in self._plan.edits_of("switch"):
            is_tried = edit.claim["tensor"] == tensor
            edits.pin(model.graph, edit.claim["tensor"], value if is_tried else edit.claim["value"])
        roots = model.trim()
        for_any_cpu(model.graph)
        outputs, fed = list(model.outputs.values()), {x: feeds[name] for name, x in model.inputs.items()}
        others = {
            tensor: np.concatenate([x[:1], x[1:] * 2 + 1]) if x.ndim > 1 and x.dtype.kind == "f" else x
            for tensor, x in fed.items()
        }
        try:
            session = open_session(self._source, model.graph, roots, self._recipe.time_limit)
            first, again, mixed = (session.run(outputs, given) for given in (fed, fed, others))
        except RunError:
            return True, True
        session.close()
        return _differ(first, again), _differ(
            *([x[:1] if x.ndim else x for x in run] for run in (first, mixed))
        )

    def before_swap(self) -> Intended | None:
        """The model with its resize ops as stored, to measure drift against."""
        return self._unswapped


def _differ(first: list[Array], second: list[Array]) -> bool:
    return any(
        a.shape != b.shape
        or (a.dtype.kind == "f" and not np.allclose(a, b, rtol=1e-3, atol=1e-5, equal_nan=True))
        for a, b in zip(first, second, strict=True)
    )
