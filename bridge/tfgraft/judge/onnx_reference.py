"""The reference for a model that came as ONNX: that file in onnxruntime."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

import numpy as np
import onnx

from tfgraft.errors import ModelError, ParityError
from tfgraft.judge.measures import Tally
from tfgraft.judge.rounding import CUBIC_TABLE
from tfgraft.judge.sides import ClaimError
from tfgraft.plan import Plan
from tfgraft.request.recipe import Recipe
from tfgraft.results import Port
from tfgraft.runtimes.arrays import Array, Values
from tfgraft.runtimes.onnxruntime import OnnxRunner, RunnerError
from tfgraft.runtimes.runner import Traced
from tfgraft.samples.sample import Hint
from tfgraft_passes.records import Edit

_RUNS = 40


class OnnxReference:
    """`intended` is the source itself, or the source with the edits made and nothing simplified."""

    def __init__(self, source: Path, intended: Path, plan: Plan, recipe: Recipe) -> None:
        self._source, self._intended, self._plan, self._seconds = source, intended, plan, recipe.time_limit
        self.inputs = [Port(name, port.dtype, port.shape) for name, port in plan.inputs.items()]
        self.outputs = plan.outputs
        self.noise: dict[str, str] = {}
        edited = "" if source == intended else ", with the edits applied and nothing simplified"
        self.against = f"the source ONNX file in {OnnxRunner.runtime}{edited}"
        self._is_confirmed = source == intended
        if random := [edit.node for edit in plan.edits_of("random")]:
            raise ParityError(
                f"{random[0]} is random, so two runs of an ONNX file cannot be compared. Choose an --output that "
                "does not depend on it, convert the TensorFlow model instead, or pass --no-verify."
            )
        try:
            self._runner = OnnxRunner(intended, self._seconds)
        except RunnerError as error:
            raise ModelError(f"{source}: {error} Export it again, with standard ops only.") from error

    def run(self, feeds: Mapping[str, Array]) -> Values:
        try:
            values = self._runner.run(feeds)
        except RunnerError as error:
            raise ModelError(str(error)) from error
        if not self._is_confirmed:
            self._confirm(feeds)
            self._is_confirmed = True
        return values

    def _confirm(self, feeds: Mapping[str, Array]) -> None:
        for edit in self._plan.edits_of("resize"):
            self._confirm_resize(edit, {row.node: row for row in self.trace(feeds)})
        sites = [edit for edit in self._plan.edits_of("dropout") if edit.claim["law"] != "alpha"]
        if sites and not self._plan.edits_of("input", "shape"):
            self._confirm_noise(sites, feeds)

    def _confirm_noise(self, sites: list[Edit], feeds: Mapping[str, Array]) -> None:
        """On the source file, each output must average to the claimed multiple of its input."""
        runner = OnnxRunner(self._source, self._seconds)
        pinned = {edit.claim["tensor"]: edit.claim["value"] for edit in self._plan.edits_of("switch", "set")}
        given = {
            x.name: feeds[x.name] if x.name in feeds else np.asarray(pinned.get(x.name, 0), x.dtype)
            for x in runner.inputs
        }
        residues: dict[str, list[Array]] = {edit.node: [] for edit in sites}
        for _ in range(_RUNS):
            values = {row.tensor: row.value for row in runner.trace(given)}
            for edit in sites:
                claim = edit.claim
                if {claim["output"], *claim["inputs"]} <= values.keys():
                    wanted = sum(
                        w * values[x] for w, x in zip(claim["weights"], claim["inputs"], strict=True)
                    )
                    # One number a run, since a mask may be shared between elements.
                    residues[edit.node].append(
                        np.sum((values[claim["output"]] - wanted) * wanted) / (np.sum(wanted**2) or 1)
                    )
        for node, found in residues.items():
            if found and abs(np.mean(found)) > 5 * np.std(found) / np.sqrt(len(found)) + 1e-4:
                raise ClaimError(
                    node, f"on average its output is {1 + np.mean(found):.3g} times what was claimed"
                )

    def _confirm_resize(self, edit: Edit, rows: Mapping[str, Traced]) -> None:
        """TensorFlow's kernel judges the swapped node, on the source's grid."""
        import tensorflow as tf

        from tfgraft.graph.ir import Graph, constant, make_node
        from tfgraft.graph.kinds import RESIZES
        from tfgraft.graph.session import Session

        node = next((node for node in self._model.graph.node if node.name == edit.node), None)
        grids = (
            [x.s.decode() for x in node.attribute if x.name == "coordinate_transformation_mode"]
            if node
            else []
        )
        grid, by_tensor = next(iter(grids), "half_pixel"), {row.tensor: row.value for row in rows.values()}
        if (
            node is None
            or node.input[0] not in by_tensor
            or edit.node not in rows
            or grid == "tf_crop_and_resize"
        ):
            return
        image, got = by_tensor[node.input[0]], rows[edit.node].value
        if image.ndim != 4 or image.shape[:2] != got.shape[:2] or image.dtype != np.float32:
            return
        graph, op = Graph(), next(op for op, mode in RESIZES.items() if mode == edit.claim["mode"])
        operands = [
            graph.add(constant("x", image.transpose(0, 2, 3, 1))),
            graph.add(constant("size", got.shape[2:], tf.int32)),
        ]
        flags = {"align_corners": grid == "align_corners", "half_pixel_centers": "half_pixel" in grid}
        result = graph.add(make_node("y", op, *operands, T=tf.float32, **flags))
        [want] = Session.of(graph).run([result])
        tally = Tally(edit.node, atol=CUBIC_TABLE) if edit.claim["mode"] == "cubic" else Tally(edit.node)
        if tally.add(got.transpose(0, 2, 3, 1), want) > 1:
            raise ClaimError(edit.node, f"it does not equal {op} on the {grid} grid")

    @cached_property
    def _model(self) -> onnx.ModelProto:
        return onnx.load_model(self._source, format="protobuf", load_external_data=False)

    def trace(self, feeds: Mapping[str, Array]) -> list[Traced]:
        rows = [row for row in self._runner.trace(feeds) if row.value.dtype.kind in "fiub"]
        known = {row.tensor for row in rows}
        return [row._replace(reads=tuple(x for x in row.reads if x in known)) for row in rows]

    def run_together(self, samples: list[Values]) -> None:
        """An ONNX file takes each sample as it is."""

    def hint(self, name: str) -> Hint:
        return Hint()

    def rounds(self) -> bool:
        return any(
            node.op_type in ("Conv", "MatMul", "Gemm", "Loop", "LSTM", "GRU")
            for node in self._model.graph.node
        )

    def run_wider(self, feeds: Mapping[str, Array]) -> Values | None:
        return None

    def run_forced(self, feeds: Mapping[str, Array], forced: Values) -> tuple[Values, Values] | None:
        return None

    def reads_values(self, output: str) -> bool:
        return bool(self.inputs)

    def drift(self, feeds: Mapping[str, Array]) -> dict[str, float]:
        return {}
