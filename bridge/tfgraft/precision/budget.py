"""What each output is, and so how far a reduced model may stray from the reference on it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tfgraft.errors import RequestError
from tfgraft.judge.measures import are_probabilities, is_image
from tfgraft.precision.detections import Listing, find_listing
from tfgraft.precision.meters import MANY_COLUMNS, Ties, deviations, table_of
from tfgraft.runtimes.arrays import Array, Values, is_inexact

Bounds = dict[str, float]

AGREEMENT = COSINE = 0.99  # one decision in a hundred may change, which is what int8 usually costs
CLASS_IOU = BOX_IOU = 0.9
MATCHED = 0.95  # suppression is a chain of close calls, so detections change more often than classes
PSNR = 35.0  # in dB; an error of under 2% of an image's range, which the eye barely sees
SHARE_OF_RANGE = 0.1  # for any other number: a tenth of the span of its values
COLUMN_ERROR = 0.15  # a column keeps 98% of its variance
# In a long vector the columns work together, so one may be worse as long as it is not lost.
IN_A_VECTOR = {"cosine": COSINE, "column_error": 0.5, "mean_column_error": 0.2}
_SPREADS_APART = 20  # columns whose deviations differ so much have different units
_WINNING_SHARE = 0.1  # the least probability that the best of many classes usually gets
_NEAR_ZERO = 0.05  # of a row's largest value
_ENOUGH_DECISIONS = 100  # with fewer, one that changes already breaks AGREEMENT


@dataclass(frozen=True)
class Output:
    """One output, or those of one `listing` together, and how it is measured."""

    name: str
    budget: Bounds
    # The name of its agreement, if it decides anything, and the output whose scores say where that is close.
    decides: str | None = None
    scores: str | None = None
    ties: Ties | None = None
    units: Array | None = None
    listing: Listing | None = None


def outputs_of(answers: Sequence[Values], is_ranked: bool, is_generated: bool) -> list[Output]:
    """Each with its default budget. `is_ranked` says that the model has a top-k or a suppression."""
    found, names = [], list(answers[0])
    if is_ranked and (listing := find_listing(answers)):
        boxes = {} if listing.box is None else {"box_iou": BOX_IOU, "class_iou": CLASS_IOU}
        budget = {"matched": MATCHED, **boxes, **_for_columns(len(listing.units))}
        budget.pop("cosine", None)
        found.append(Output(listing.names[0], budget, listing=listing))
        names = [name for name in names if name not in (*listing.names, *listing.counts)]
    found += [_output(name, [values[name] for values in answers], is_generated) for name in names]
    return [_with_scores(output, found, answers) for output in found]


def _for_columns(count: int) -> Bounds:
    return IN_A_VECTOR if count > MANY_COLUMNS else {"column_error": COLUMN_ERROR}


def _output(name: str, values: Sequence[Array], is_generated: bool) -> Output:
    largest = max(values, key=np.size)
    if not largest.size:
        return Output(name, {})  # empty on every sample, so only the shape is judged
    if not is_inexact(largest):
        key = "pixel_agreement" if largest.ndim >= 3 else "top1"
        return Output(name, {key: AGREEMENT, "class_iou": CLASS_IOU}, key)
    table = table_of(values)
    output = Output(name, {}, units=deviations(table, is_generated))
    columns = _for_columns(table.shape[1])
    if table.shape[1] > 1 and table.dtype.kind == "f":
        key = "pixel_agreement" if largest.ndim == 4 and largest.shape[1] * largest.shape[2] > 1 else "top1"
        output = replace(output, decides=key, scores=name, ties=Ties(table))
        decisions = {key: AGREEMENT, "class_iou": CLASS_IOU}
        has_winners = len(np.unique(table.argmax(-1))) > 1
        if are_probabilities(table):
            # Agreement says little about a few samples, or about samples of one class.
            is_telling = len(table) >= _ENOUGH_DECISIONS and has_winners and not is_generated
            return replace(output, budget=decisions | ({} if is_telling else {"cosine": COSINE}))
        if has_winners and _are_logits(table) and not is_image(largest):
            # Most logits of many belong to classes that are far behind, where only a lost one matters.
            return replace(
                output, budget=decisions | {x: columns[x] for x in columns if x != "mean_column_error"}
            )
    if is_image(largest):
        return replace(output, budget={"psnr": PSNR} | columns)
    finite = np.abs(table) if table.dtype.kind == "c" else table
    finite = finite[np.isfinite(finite)]
    spread = float(np.ptp(finite) or np.abs(finite).max()) if finite.size else 0.0
    return replace(output, budget={"max_abs": SHARE_OF_RANGE * spread} | columns)


def _are_logits(table: Array) -> bool:
    """Logits have a clear winner, unlike an embedding. Unlike coordinates, they share a unit and reach down to 0."""
    second, first = np.partition(table, -2, axis=-1)[:, -2:].T
    with np.errstate(invalid="ignore"):
        has_lead = np.median(first - second - table.std(-1) / 2) > 0
        if table.shape[1] > MANY_COLUMNS:  # a transformer's states have a few large columns, which lead too
            has_lead &= np.median(1 / np.exp(table - first[:, None]).sum(-1)) > _WINNING_SHARE
        spreads = np.sort(table.std(0)[np.ptp(table, axis=0) > 0])
        has_one_unit = spreads.size and spreads[-1] < _SPREADS_APART * spreads[len(spreads) // 4]
        return bool(has_lead and has_one_unit and np.median(table.min(-1) - _NEAR_ZERO * first.clip(0)) <= 0)


def _with_scores(output: Output, others: Sequence[Output], answers: Sequence[Values]) -> Output:
    """A class number that is the best of another output's scores has that output's ties."""
    is_number = output.decides and not output.scores and answers[0][output.name].dtype.kind in "iu"
    for other in (x for x in others if x.scores and is_number):
        if all(np.array_equal(x[output.name].ravel(), x[other.name].argmax(-1).ravel()) for x in answers):
            return replace(output, scores=other.name, ties=other.ties)
    return output


def with_asked(asked: dict[str, Any], measured: Sequence[set[str]]) -> list[Bounds]:
    """For each output, the conditions that were asked for and that it has a measure for."""
    usable = [{key: x for key, x in asked.items() if key in keys} for keys in measured]
    if unused := asked.keys() - {key for bounds in usable for key in bounds}:
        raise RequestError(
            f"The budget {', '.join(sorted(unused))} applies to none of the model's outputs. "
            f"Choose among {', '.join(sorted(set().union(*measured)))}."
        )
    return usable
