"""A check's findings in words, for the terminal, the report and exceptions alike."""

import math
from typing import TYPE_CHECKING

from tfgraft.errors import quoted
from tfgraft.results import Check, Coverage, OutputCheck, Result
from tfgraft_passes.claims import BatchSize

if TYPE_CHECKING:
    from tfgraft.request.recipe import Recipe

_LOOSEST_ADVICE = 1e-2  # an --atol past this would pass real faults, so it is never named
_MEASURES = {
    "max_abs": "largest error",
    "cosine": "cosine",
    "psnr": "PSNR",
    "top1": "top-1 agreement",
    "same_best": "top-1 agreement",
    "top5": "top-5 agreement",
    "pixel_agreement": "pixel agreement",
    "agreement": "agreement",
    "accuracy_reference": "accuracy before",
    "accuracy_converted": "accuracy after",
}


def measures_of(output: OutputCheck) -> list[tuple[str, str]]:
    def shown(key: str, value: float) -> str:
        if key == "max_abs":
            return f"{value:.2g}"
        return f"{value:.6f}" if key == "cosine" else f"{value:.0f} dB" if key == "psnr" else f"{value:.1%}"

    found = {key: value for key, value in output.measures.items() if key not in output.unfitting}
    return [
        (label, shown(x, found[x])) for x, label in _MEASURES.items() if math.isfinite(found.get(x, math.inf))
    ]


def against_tolerance(output: OutputCheck) -> str:
    if output.passed and output.worst > 1:
        return "within its thresholds"
    if math.isinf(output.worst):
        return output.problem or "values differ that must match exactly"
    if output.worst:
        return f"worst error {output.worst:.2g}x the tolerance"
    shares = (output.measures.get(key, 1) for key in ("agreement", "pixel_agreement"))
    is_exact = not output.measures.get("max_abs") and min(shares) == 1
    return "exact" if is_exact else "equal but for rounding"


def coverage_lines(coverage: Coverage) -> tuple[list[str], list[str]]:
    """What was exercised, in counts, and then each way that no sample took."""
    done = {"branch": coverage.branches, "clip": coverage.clips, "layer": coverage.layers}
    counts = []
    for (kind, nodes), plural in zip(done.items(), ("branches", "clips", "layers"), strict=True):
        total = len(nodes) + len({x.node for x in coverage.unexercised if x.kind == kind})
        counts += [f"{len(nodes)} of {total} {kind if total == 1 else plural}"] * bool(total)
    aimed = coverage.aimed_samples
    parts = [f"exercised {', '.join(counts)}"] * bool(counts)
    parts += [f"{aimed} more sample{'s' * (aimed != 1)} aimed at the graphs' values and sizes"] * bool(aimed)
    missed = [f"not exercised: {x.kind} {x.node}: {x.reason}" for x in coverage.unexercised]
    return ["; ".join(parts)] * bool(parts), missed


def _shortfall(output: OutputCheck, recipe: "Recipe") -> str:
    name = f"inner tensor {output.name}" if output.internal else output.name
    if output.problem or math.isinf(output.worst):
        text = f"{name}: {output.problem or against_tolerance(output)}."
    else:
        needed = float(f"{output.needed_atol * 1.05:.2g}")
        text = f"{name} is off by up to {output.measures['max_abs']:.3g}, which is {output.worst:.3g}x the tolerance."
        if needed <= _LOOSEST_ADVICE:
            text += f" It would have needed --atol {needed:g}, in place of {recipe.atol:g}."
    return f"{text} Worst on: {'; '.join(output.worst_samples)}." if output.worst_samples else text


def _failures(check: Check, recipe: "Recipe") -> list[str]:
    failed = [f"  {_shortfall(output, recipe)}" for output in check.outputs if not output.passed]
    heading = [f"{check.file} in {check.runtime} does not match {check.against}."] if failed else []
    return [*heading, *failed, *([f"{check.file}: {check.problem}"] if check.problem else [])]


def explain_failure(result: Result, recipe: "Recipe") -> list[str]:
    lines = [line for check in result.checks for line in _failures(check, recipe)]
    for edit in result.edits:
        if isinstance(edit.claim, BatchSize):
            lines.append(f"The graph was built for a batch of {edit.claim.size}; --input can bind that.")
    generated = (x for check in result.checks if check.data == "generated" for x in check.outputs)
    if any((output.problem or "").startswith("shape") for output in generated):
        lines.append(
            "If the model picks rows by their scores, random inputs may hold ties. Try real ones with --data."
        )
    if result.first_divergence:
        lines.append(str(result.first_divergence))
        if recipe.save_failing:
            lines.append(f"Replay it with {quoted('--data', recipe.save_failing)}.")
        elif not recipe.report:
            lines.append(
                "--report FILE.html shows the error by depth; --save-failing FILE.npz keeps the input."
            )
    return lines
