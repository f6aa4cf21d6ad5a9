"""How far a reduced model may stray from TensorFlow, for each kind of output."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from tfgraft.errors import RequestError
from tfgraft.judge.measures import Tally, is_image
from tfgraft.request.recipe import Threshold
from tfgraft.runtimes.arrays import Array, comparable, is_inexact

AGREEMENT = COSINE = 0.99  # one decision in a hundred may change, which is what int8 usually costs
PSNR = 35.0  # in dB; an error of under 2% of an image's range, which the eye barely sees
SHARE_OF_RANGE = 0.1  # for any other number: a tenth of the span of its values
_ENOUGH_DECISIONS = 100  # with fewer, one that changes already breaks AGREEMENT


def budgets(expected: Mapping[str, Sequence[Array]], asked: Threshold | None) -> dict[str, Threshold]:
    """For each output, the conditions of `asked` that apply to it, or else its default."""
    conditions = asked.model_dump(exclude_none=True) if asked else {}
    chosen, unused = {}, set(conditions)
    for name, values in expected.items():
        usable = {key: bound for key, bound in conditions.items() if _applies(key, values)}
        unused -= set(usable)
        chosen[name] = Threshold(**usable) if usable else default_budget(values)
    if unused:
        raise RequestError(
            f"The budget {', '.join(sorted(unused))} applies to none of the model's outputs. "
            "Choose another measure, such as cosine or max_abs."
        )
    return chosen


def _applies(key: str, values: Sequence[Array]) -> bool:
    tally = Tally("", threshold=Threshold.model_validate({key: 0}))
    largest = max(values, key=np.size)
    tally.add(largest, largest)
    return not tally.shortfalls()


def default_budget(values: Sequence[Array]) -> Threshold:
    """Agreement for decisions, PSNR for images, and closeness for all other numbers."""
    largest = max(values, key=np.size)
    if not largest.size:
        return Threshold()  # empty on every sample, so only the shape is judged
    if not is_inexact(largest):
        return Threshold(pixel_agreement=AGREEMENT) if largest.ndim >= 3 else Threshold(top1=AGREEMENT)
    same_width = [value for value in values if value.size and value.shape[-1:] == largest.shape[-1:]]
    rows = np.concatenate([comparable(value).reshape(-1, *largest.shape[-1:]) for value in same_width])
    measure = next((key for key in ("pixel_agreement", "top1") if _applies(key, values)), None)
    if measure and rows.min() >= 0 and np.allclose(rows.sum(-1), 1, atol=1e-2):
        # Agreement says little about a few samples, or about samples of one class.
        is_telling = len(rows) >= _ENOUGH_DECISIONS and len(np.unique(rows.argmax(-1))) > 1
        return Threshold.model_validate({measure: AGREEMENT, "cosine": None if is_telling else COSINE})
    if is_image(largest):
        return Threshold(psnr=PSNR)
    if measure and _are_logits(rows):
        return Threshold.model_validate({measure: AGREEMENT, "cosine": COSINE})
    finite = rows[np.isfinite(rows)]
    spread = float(np.ptp(finite) or np.abs(finite).max()) if finite.size else 0.0
    return Threshold(max_abs=SHARE_OF_RANGE * spread, cosine=COSINE if measure else None)


def _are_logits(rows: Array) -> bool:
    """Unlike an embedding or a regression, logits have a clear winner, and not always the same one."""
    second, first = np.partition(rows, -2, axis=-1)[:, -2:].T
    return bool(np.median(first - second - rows.std(-1) / 2) > 0) and len(np.unique(rows.argmax(-1))) > 1


def shortfalls(tally: Tally) -> list[str]:
    """Why an output is over its budget; empty if it is not."""
    result = tally.result()
    if math.isinf(result.measures.get("max_abs", 0)):
        return [f"{tally.name} holds NaN or infinity where TensorFlow does not"]
    reason = result.problem or f"an error is {result.worst:.3g} times its tolerance"
    return [] if result.passed else [f"for {tally.name}, {reason}"]
