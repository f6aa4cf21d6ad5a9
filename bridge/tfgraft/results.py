"""What the commands and the API return. `to_json` gives the form that `--json` prints."""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from tfgraft_passes.claims import Computed
from tfgraft_passes.records import Edit, Skip

JSON_VERSION = 1


@dataclass(frozen=True)
class Port:
    """An input or output."""

    name: str
    dtype: str
    shape: tuple[int | str | None, ...] | None


@dataclass(frozen=True)
class Tensor:
    """A layer's output, by the name that `--input` and `--output` take."""

    name: str
    op: str
    dtype: str
    shape: tuple[int | str | None, ...] | None


@dataclass(frozen=True)
class OutputCheck:
    """One tensor over all samples. `worst` is the largest error as a multiple of its tolerance."""

    name: str
    passed: bool
    worst: float
    needed_atol: float
    measures: dict[str, float]
    worst_samples: tuple[str, ...] = ()
    problem: str | None = None
    internal: bool = False
    # Those of `measures` that probably mean nothing for this tensor, and are not shown.
    unfitting: tuple[str, ...] = ()


@dataclass(frozen=True)
class Divergence:
    """The first place where the two sides part. Errors are relative to each tensor's largest value."""

    layer: str
    node: str
    op: str
    converted_node: str | None
    converted_op: str | None
    error_before: float
    error_after: float | None
    cause: Literal["faulty op", "growing rounding", "wrong edit"]
    sample: str | None = None

    def __str__(self) -> str:
        there = f", converted node {self.converted_node} ({self.converted_op})" if self.converted_node else ""
        after = "no tensor matches" if self.error_after is None else f"{self.error_after:.2g}"
        errors = f"; error before {self.error_before:.2g}, after {after}" * (self.cause != "wrong edit")
        place = f"layer {self.layer}, op {self.op} ({self.node}){there}"
        return f"First divergence: {place}{errors}: {self.cause}."


@dataclass(frozen=True)
class Unexercised:
    """A way through a node that no sample took."""

    kind: Literal["branch", "clip", "layer"]
    node: str
    reason: str


@dataclass(frozen=True)
class Coverage:
    """The nodes that the samples exercised in every way, and the rest. Aimed samples are not among `samples`."""

    aimed_samples: int = 0
    branches: tuple[str, ...] = ()
    clips: tuple[str, ...] = ()
    layers: tuple[str, ...] = ()
    unexercised: tuple[Unexercised, ...] = ()


@dataclass(frozen=True)
class Check:
    """One delivered file against the reference."""

    file: str
    runtime: str
    against: str
    samples: int
    data: Literal["generated", "given"]
    outputs: tuple[OutputCheck, ...]
    notes: tuple[str, ...] = ()
    problem: str | None = None
    coverage: Coverage = Coverage()

    @property
    def passed(self) -> bool:
        return self.problem is None and all(output.passed for output in self.outputs)


@dataclass(frozen=True)
class PrecisionResult:
    """One reduced file. `budget` and `measures` go by output; the measures are of held-out data."""

    file: str
    runtime: str
    precision: str
    weights_only: bool
    bytes_before: int
    bytes_after: int
    calibration_samples: int
    held_out_samples: int
    budget: dict[str, dict[str, float]]
    measures: dict[str, dict[str, float]]
    layers: int
    # Layers that the accuracy guard returned to float32, the most sensitive first.
    returned_to_float: tuple[str, ...] = ()
    # Nodes that stay float32 because their numbers would overflow or fade in float16.
    out_of_range: tuple[str, ...] = ()
    # Layers that keep their small weights, and that the guard made compute in float32.
    float_arithmetic: tuple[str, ...] = ()
    # How many of the layers compute in the reduced precision.
    reduced_arithmetic: int = 0
    trials: int = 1
    data: Literal["generated", "given"] = "given"

    def __str__(self) -> str:
        share, kept = self.bytes_after / self.bytes_before, len(self.returned_to_float)
        layers = f", {self.reduced_arithmetic} of {self.layers} layers compute in it"
        rest = self.layers - self.reduced_arithmetic - kept
        layers += f", {rest} with small weights only" * bool(rest) + f", {kept} returned to float" * bool(
            kept
        )
        if self.weights_only:
            layers = f", {kept} of {self.layers} layers returned to float" * bool(kept)
        scores = "; ".join(f"{name} {self._scores(name)}" for name in self.budget)
        return (
            f"{self.file}: {self.precision}{' weights' if self.weights_only else ''}, "
            f"{share:.2f} of the fp32 size{layers}; "
            f"on {self.held_out_samples} held-out {'generated ' * (self.data == 'generated')}samples: {scores}"
        )

    def _scores(self, output: str) -> str:
        found, texts = self.measures[output], []
        for key, bound in self.budget[output].items():
            if key in found:
                raw = found.get(f"{key}_with_ties", found[key])
                ties = f"; {raw:.4g} counting near ties" * (raw != found[key])
                texts.append(f"{key} {found[key]:.4g} (budget {bound:.4g}{ties})")
        return ", ".join(texts) or "within its tolerance"


@dataclass
class Result:
    """The outcome of `convert` or `verify`. `assumed` holds what the edits rest on that could not be checked."""

    model: str
    format: str = ""
    verdict: Literal["verified", "not verified", "failed"] = "not verified"
    message: str | None = None
    inputs: list[Port] = field(default_factory=list)
    outputs: list[Port] = field(default_factory=list)
    edits: list[Edit] = field(default_factory=list)
    skipped: list[Skip] = field(default_factory=list)
    assumed: list[Skip] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    drift: dict[str, float] = field(default_factory=dict)
    precision: list[PrecisionResult] = field(default_factory=list)
    first_divergence: Divergence | None = None
    files: list[Path] = field(default_factory=list)
    # Files of an earlier model that lie beside the new ones.
    stale: list[Path] = field(default_factory=list)
    chosen: dict[str, str] = field(default_factory=dict)

    @property
    def swapped(self) -> str:
        """What causes the drift."""
        return " and ".join(dict.fromkeys(x.kind for x in self.edits if x.kind in ("resize", "activation")))


@dataclass(frozen=True)
class DropoutSite:
    node: str
    form: str
    live: bool | None
    keep_probability: float | None
    controlled_by: str


@dataclass(frozen=True)
class ResizeSite:
    node: str
    mode: str
    grid: str


@dataclass
class Inspection:
    """What `inspect` finds. `problems` says what would stop `command`."""

    model: str
    format: str
    written_by: str | None = None
    signatures: list[str] = field(default_factory=list)
    inputs: list[Port] = field(default_factory=list)
    outputs: list[Port] = field(default_factory=list)
    ops: dict[str, int] = field(default_factory=dict)
    parameters: int = 0
    dropout: list[DropoutSite] = field(default_factory=list)
    resize: list[ResizeSite] = field(default_factory=list)
    pipelines: list[str] = field(default_factory=list)
    switches: dict[str, Any] = field(default_factory=dict)
    edits: list[Edit] = field(default_factory=list)
    skipped: list[Skip] = field(default_factory=list)
    quantisation: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    command: str = ""
    chosen: dict[str, str] = field(default_factory=dict)
    # Filled only on request.
    tensors: list[Tensor] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)


def to_json(value: Any) -> Any:
    """Plain JSON values. Numbers that JSON lacks become the strings "nan", "inf" and "-inf"."""
    if isinstance(value, Computed):
        return to_json(value.__getstate__())
    if dataclasses.is_dataclass(value):
        fields = {item.name: to_json(getattr(value, item.name)) for item in dataclasses.fields(value)}
        return fields | {"claim": {}} if isinstance(value, Edit) and value.claim is None else fields
    match value:
        case dict():
            return {key: to_json(item) for key, item in value.items()}
        case list() | tuple():
            return [to_json(item) for item in value]
        case bytes():
            return value.decode(errors="backslashreplace")
        case complex():
            return to_json([value.real, value.imag])
        case Path():
            return str(value)
        case float():
            return value if math.isfinite(value) else str(value)
    return to_json(value.tolist()) if hasattr(value, "tolist") else value
