"""The places where a model can go two ways, and which ways the samples took."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Literal, NamedTuple

import numpy as np

from tfgraft.graph import kinds
from tfgraft.judge.landmarks import CLIPS, EQUALS, NAN_TESTS, ORDERS, value_dependents
from tfgraft.results import Coverage, Unexercised
from tfgraft.runtimes.arrays import Values
from tfgraft.runtimes.contrib_ops import DETECTION
from tfgraft.runtimes.outline import Outline, Step

Kind = Literal["branch", "clip", "layer"]
DETECTS = "detected anything"
_LAYERS = kinds.LAYERS | kinds.named("Conv ConvTranspose Gemm")
_AFTER_LAYER = kinds.FUSED_BATCH_NORMS | kinds.named(
    "BiasAdd Add AddV2 Mul Identity BatchNormalization Relu Relu6"
)
_CHOOSERS = kinds.IFS | kinds.SELECTS | {"Where"}
# The operands that hold the scores and their threshold.
_DETECTORS = dict.fromkeys(("NonMaxSuppressionV3", "NonMaxSuppressionV4", "NonMaxSuppressionV5"), (1, 4))
_DETECTORS |= {"NonMaxSuppression": (1, 4), "CombinedNonMaxSuppression": (1, 5)}


class Gate(NamedTuple):
    """One way through a node. It is taken where `left` is above, below, at or off `right`."""

    kind: Kind
    node: str
    way: str
    left: str
    test: Literal["above", "below", "at", "off"]
    right: str | float = 0.0

    @property
    def tensors(self) -> list[str]:
        return [x for x in (self.left, self.right) if isinstance(x, str)]

    def margin(self, values: Values) -> float:
        """Above 0 if the gate was taken, and else the lower the further it was from that."""
        left, right = values[self.left], values[self.right] if isinstance(self.right, str) else self.right
        try:
            with np.errstate(all="ignore"):
                if self.test in ("at", "off"):
                    return 1.0 if np.any((left == right) == (self.test == "at")) else -np.inf
                gap = np.subtract(left, right, dtype=np.result_type(left, "f4"))
                gap = gap if self.test == "above" else -gap
                return float(np.max(gap, initial=-np.inf, where=~np.isnan(gap)))
        except (ValueError, TypeError):  # rows of a fixed batch that were cut, or text
            return -np.inf


def gates_of(outline: Outline) -> list[Gate]:
    """Those that the inputs' values decide, outside loops and branches."""
    data = value_dependents(outline, list(outline.inputs.values()))
    readers, makers = defaultdict(list), {x: step for step in outline.steps for x in step.outputs}
    for step in outline.steps:
        for tensor in step.inputs:
            readers[tensor].append(step)
    found: list[Gate] = []
    for step in outline.steps:
        if step.is_nested or data.isdisjoint(step.inputs):
            continue
        if step.op in _LAYERS:
            last = step
            while len(after := readers[last.outputs[0]]) == 1 and after[0].op in _AFTER_LAYER:
                if after[0].is_nested or last.op.startswith("Relu"):
                    break
                last = after[0]
            found.append(Gate("layer", step.name, "gave anything but 0", last.outputs[0], "off"))
        elif step.op in _CHOOSERS and step.inputs[0] in data:
            maker = makers.get(step.inputs[0])
            if maker is None or maker.op not in ORDERS | EQUALS | NAN_TESTS:
                found += _both_ways(step.name, step.inputs[0])
        else:
            found += _gates_at(step, data)
    return found


def _both_ways(node: str, tensor: str) -> list[Gate]:
    return [Gate("branch", node, "was true", tensor, "off"), Gate("branch", node, "was false", tensor, "at")]


def _gates_at(step: Step, data: set[str]) -> Iterator[Gate]:
    name, operands = step.name, step.inputs
    if step.op in EQUALS | NAN_TESTS:
        yield from _both_ways(name, step.outputs[0])
    elif step.op in ORDERS:
        yield Gate("branch", name, "found its left side the larger", operands[0], "above", operands[1])
        yield Gate("branch", name, "found its left side the smaller", operands[0], "below", operands[1])
    elif step.op in kinds.CASES:
        yield from (Gate("branch", name, f"took case {x}", operands[0], "at", x) for x in step.numbers)
    elif step.op in _DETECTORS and len(operands) > _DETECTORS[step.op][1]:
        scores, threshold = (operands[index] for index in _DETECTORS[step.op])
        yield Gate("branch", name, DETECTS, scores, "above", threshold)
    elif step.op == DETECTION:
        yield Gate("branch", name, DETECTS, step.outputs[3], "above")
    elif step.op == "Relu6":
        yield Gate("clip", name, "reached its upper bound", operands[0], "above", 6)
    elif step.op in ("Clip", "ClipByValue"):
        for bound, way, test in zip(operands[1:], ("lower", "upper"), ("below", "above"), strict=False):
            if bound:
                yield Gate("clip", name, f"reached its {way} bound", operands[0], test, bound)  # type: ignore[arg-type]
    elif step.op in CLIPS and len(operands) == 2:
        value, bound = operands if operands[0] in data else operands[::-1]
        if step.op.startswith("Max"):
            yield Gate("clip", name, "reached its lower bound", value, "below", bound)
        else:
            yield Gate("clip", name, "reached its upper bound", value, "above", bound)


def coverage(gates: list[Gate], taken: Collection[Gate], alone: Collection[Gate], aimed: int) -> Coverage:
    reasons = {
        x: f"it never {x.way}" + ", but matched when fed alone" * (x in alone)
        for x in gates
        if x not in taken
    }
    missed = tuple(Unexercised(x.kind, x.node, reason) for x, reason in reasons.items())
    left = {(x.kind, x.node) for x in missed}
    done = dict.fromkeys((x.kind, x.node) for x in gates if (x.kind, x.node) not in left)
    by_kind = (tuple(node for kind, node in done if kind == wanted) for wanted in ("branch", "clip", "layer"))
    branches, clips, layers = by_kind
    return Coverage(aimed, branches, clips, layers, missed)
