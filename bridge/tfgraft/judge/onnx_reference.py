"""The reference for a model that came as ONNX: that file in onnxruntime, with the claims that stand."""

from collections.abc import Callable, Mapping
from functools import cache, cached_property, partial
from typing import Any, assert_never

import numpy as np
import onnx
import onnx.inliner

from tfgraft.errors import ModelError, ParityError
from tfgraft.graph.ir import Graph, constant
from tfgraft.graph.run import open_session
from tfgraft.judge.activations import objection, require_asked, spell
from tfgraft.judge.checkers.resize import RESIZE_OPS
from tfgraft.judge.measures import Tally
from tfgraft.judge.missed_activations import require_none_missed
from tfgraft.judge.original.onnx_edits import OnnxEdits
from tfgraft.judge.reference import EDITED, Reference, refuted, relative_changes
from tfgraft.judge.rounding import CUBIC_TABLE
from tfgraft.judge.stated import stated_values
from tfgraft.plan import OnnxFile, Plan
from tfgraft.request.limits import OLDEST_OPSET
from tfgraft.request.recipe import Recipe
from tfgraft.runtimes.arrays import Array, Values
from tfgraft.runtimes.dtypes import DType
from tfgraft.runtimes.onnxruntime import OnnxRunner, RunnerError
from tfgraft.runtimes.outline import Outline
from tfgraft.runtimes.runner import Traced
from tfgraft_passes import claims
from tfgraft_passes.records import Skip

# A dropout's mean over this many runs may lie this many standard errors from the claim.
_RUNS, _STANDARD_ERRORS = 40, 5
_ROUNDING = "Conv", "MatMul", "Gemm", "Loop", "LSTM", "GRU"
_GRID = "coordinate_transformation_mode"


def _as_onnx(op: Callable[..., str], name: str, *inputs: Any, **attrs: Any) -> str:
    """Add ONNX's op for one of TensorFlow's."""
    return op("Clip", *inputs, 0, 6) if name == "Relu6" else op(name.removesuffix("V2"), *inputs, **attrs)


class OnnxReference(Reference):
    def __init__(self, original: OnnxFile, plan: Plan, recipe: Recipe) -> None:
        self._path, self._plan, self._recipe = original.path, plan, recipe
        self.noise, self.assumed = {}, []
        model = onnx.load_model(self._path, format="protobuf", load_external_data=False)
        self._rounds = any(node.op_type in _ROUNDING for node in model.graph.node)
        is_edited = any(not isinstance(edit.claim, claims.PortClaim) for edit in plan.edits)
        self.against = f"the source ONNX file in {OnnxRunner.runtime}" + EDITED * is_edited
        self._is_confirmed = not is_edited
        if not is_edited:
            self._runner = self._open(None)
            return
        if model.functions:
            model = onnx.inliner.inline_local_functions(model, convert_version=True)
        if any(
            entry.domain in ("", "ai.onnx") and entry.version < OLDEST_OPSET for entry in model.opset_import
        ):
            model = onnx.version_converter.convert_version(model, OLDEST_OPSET)
        self._edits = edits = OnnxEdits(model, plan)
        for pin in plan.claims(claims.Pin).values():
            edits.pin(pin.tensor, pin.value)
        self._noisy = edits.runnable() if plan.claims(claims.Dropout) else None
        for edit in plan.edits:
            self._take(edit.node, edit.claim)
        self._runner = self._open(edits.runnable(fed={x.output for x in plan.stated}))
        self._part = cache(lambda outputs, fed: self._open(edits.runnable(outputs, fed)))
        if recipe.activation:
            require_none_missed(self._outline, plan, recipe)

    def _open(self, model: onnx.ModelProto | None) -> OnnxRunner:
        try:
            return OnnxRunner(self._path, self._recipe.time_limit, edited=model)
        except RunnerError as error:
            raise ModelError(f"{self._path}: {error} Export it again, with standard ops only.") from error

    def _take(self, node: str, claim: claims.Claim | None) -> None:
        """Every kind of claim, as in `checkers/table.py`. Those that need a sample are checked in `_confirm`."""
        match claim:
            case claims.Dropout():
                if not claim.switched:
                    self._edits.weighted_sum(claim.output, claim.inputs, claim.weights)
            case claims.Resize():
                grid = self._grid(claim)
                is_keys = claim.mode == "cubic" and "half_pixel" in grid
                rounding = "floor" if grid == "asymmetric" else "round_prefer_ceil"
                cubic = {"cubic_coeff_a": -0.5 if is_keys else -0.75, "exclude_outside": int(is_keys)}
                kernel: dict[str, Any] = {"nearest_mode": rounding, **cubic}
                kernel |= {"mode": claim.mode, "antialias": None, _GRID: grid}
                self._edits.set_attributes(claim.output, **kernel)
            case claims.Activation():
                require_asked(self._recipe, node, claim)
                self._edits.stand_in(
                    claim.output, lambda op: spell(claim.after, partial(_as_onnx, op), claim.input)
                )
            case claims.Computed() | claims.Appended() | claims.NewType():
                pass  # `stated.py` and `extended.py` compute these on each run
            case claims.RunningStatistics():
                self._edits.set_attributes(claim.output, training_mode=None)
                del self._edits.maker(claim.output).output[1:]
            case claims.Middle():
                self._edits.hold_at_middle(node)
                self.assumed.append(Skip(node, "this noise is for training"))
            case claims.Noise():
                raise ParityError(
                    f"{node} is random, so two runs of an ONNX file cannot be compared. Choose an --output that "
                    "does not depend on it, convert the TensorFlow model instead, or pass --no-verify."
                )
            case (
                claims.Setting()
                | claims.Rate()
                | claims.Layout()
                | claims.PixelInput()
                | claims.NewName()
                | None
            ):
                pass  # pinned already, or a matter of how the file is called
            case (
                claims.Switch()
                | claims.Bypass()
                | claims.Coin()
                | claims.FixedNoise()
                | claims.BatchNorm()
                | claims.BatchFactor()
                | claims.TrainingUpdate()
                | claims.Upsampling()
                | claims.BatchSize()
                | claims.State()
            ):
                raise refuted(node, "only a TensorFlow graph has such a node")
            case _:
                assert_never(claim)

    def _grid(self, claim: claims.Resize) -> str:
        stored = (x.s.decode() for x in self._edits.maker(claim.output).attribute if x.name == _GRID)
        return next(stored, "half_pixel").replace("tf_half_pixel_for_nn", "half_pixel")

    def run(self, feeds: Mapping[str, Array]) -> Values:
        try:
            values = self._runner.run(self._with_stated(feeds))
        except RunnerError as error:
            raise ModelError(str(error)) from error
        if not self._is_confirmed:
            self._is_confirmed = True
            self._confirm_noise(feeds)
            self._confirm_activations(feeds)
            for node, claim in self._plan.claims(claims.Resize).items():
                self._confirm_resize(node, claim, {row.tensor: row.value for row in self.trace(feeds)})
        return values

    def _with_stated(self, feeds: Mapping[str, Array]) -> Values:
        def fetch(wanted: list[str], known: Values) -> list[Array]:
            return list(self._part(tuple(wanted), tuple(known)).run({**feeds, **known}).values())

        return {**feeds, **stated_values(self._plan.stated, fetch)}

    def _confirm_activations(self, feeds: Mapping[str, Array]) -> None:
        sites = self._plan.claims(claims.Activation)
        top = {x for node in self._edits.model.graph.node for x in node.output} if sites else set()
        pairs = {node: (x.input, f"{x.output}/stored") for node, x in sites.items() if x.output in top}
        wanted = tuple(dict.fromkeys(tensor for pair in pairs.values() for tensor in pair))
        values = self._part(wanted, ()).run(feeds) if wanted else {}
        for node, claim in sites.items():
            if node not in pairs:
                self.assumed.append(
                    Skip(node, f"it was a {claim.before}; within a body that cannot be sampled")
                )
            elif reason := objection(claim.before, *(values[x] for x in pairs[node])):
                raise refuted(node, reason)

    def _confirm_noise(self, feeds: Mapping[str, Array]) -> None:
        """With the noise still on, each output must average to the claimed multiple of its input."""
        sites = {node: x for node, x in self._plan.claims(claims.Dropout).items() if not x.switched}
        runner = self._open(self._noisy) if sites else self._runner
        residues = {node: list[Any]() for node in sites}
        for _ in range(_RUNS if sites else 0):
            values = {row.tensor: row.value for row in runner.trace(feeds)}
            for node, claim in sites.items():
                if claim.law != "alpha" and {claim.output, *claim.inputs} <= values.keys():
                    wanted = sum(w * values[x] for w, x in zip(claim.weights, claim.inputs, strict=True))
                    # One number a run, since a mask may be shared between elements.
                    along = np.sum((values[claim.output] - wanted) * wanted)
                    residues[node].append(along / (np.sum(wanted**2) or 1))
        for node, found in residues.items():
            if not found:
                self.assumed.append(Skip(node, "it is training noise; its mean cannot be sampled"))
            elif abs(np.mean(found)) > _STANDARD_ERRORS * np.std(found) / np.sqrt(len(found)) + 1e-4:
                raise refuted(node, f"its mean is {1 + np.mean(found):.3g} times what was claimed")

    def _confirm_resize(self, node: str, claim: claims.Resize, values: Values) -> None:
        """TensorFlow's kernel judges the swapped node, on the source's grid."""
        grid, nothing = self._grid(claim), np.zeros(())
        source = self._edits.maker(claim.output).input[0]
        image, got = values.get(source, nothing), values.get(claim.output, nothing)
        is_plain = image.ndim == 4 and image.shape[:2] == got.shape[:2] and image.dtype == "f4"
        if not is_plain or grid == "tf_crop_and_resize":
            self.assumed.append(Skip(node, "its new kernel is right; TensorFlow has none like it"))
            return
        graph, op = Graph(), RESIZE_OPS[claim.mode]
        operands = constant("x", image.transpose(0, 2, 3, 1)), constant("size", got.shape[2:], DType.int32)
        flags = {"align_corners": grid == "align_corners", "half_pixel_centers": "half_pixel" in grid}
        result = graph.make("y", op, *map(graph.add, operands), T=DType.float32, **flags)
        with open_session(graph) as session:
            [want] = session.run([result])
        tally = Tally(node, atol=CUBIC_TABLE) if claim.mode == "cubic" else Tally(node)
        if tally.add(got.transpose(0, 2, 3, 1), want) > 1:
            raise refuted(node, f"it does not equal {op} on the {grid} grid")

    def trace(self, feeds: Mapping[str, Array]) -> list[Traced]:
        rows = [row for row in self._runner.trace(self._with_stated(feeds)) if row.value.dtype.kind in "fiub"]
        known = {row.tensor for row in rows}
        return [row._replace(reads=tuple(x for x in row.reads if x in known)) for row in rows]

    @cached_property
    def _outline(self) -> Outline:
        return self._runner.outline()

    def outline(self) -> Outline:
        return self._outline

    def rounds(self) -> bool:
        return self._rounds

    def drift(self, feeds: Mapping[str, Array]) -> dict[str, float]:
        before = OnnxReference(OnnxFile(self._path), self._plan.before_swaps(), self._recipe)
        return relative_changes(before.run(feeds), self.run(feeds))

    def reads_values(self, output: str) -> bool:
        return bool(self._plan.inputs)
