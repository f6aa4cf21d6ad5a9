"""Non-maximum suppression."""

from collections.abc import Callable

import numpy as np

from tfgraft.translate.builder import Builder
from tfgraft.translate.handlers.reduction import top
from tfgraft.translate.registry import handles
from tfgraft.translate.tensor import Tensor


def _select(boxes: Tensor, scores: Tensor, limit: Tensor, overlap: Tensor, least: Tensor | None) -> Tensor:
    """ONNX's op: rows of (batch, class, box)."""
    thresholds = [x and x.cast(np.float32).flat() for x in (overlap, least)]
    boxes, scores = boxes.cast(np.float32), scores.cast(np.float32)
    return boxes.apply("NonMaxSuppression", scores, limit.long().flat(), *thresholds)


def _greedy(
    scores: Tensor, limit: Tensor, least: Tensor, rescore: Callable[[Tensor, Tensor], Tensor]
) -> list[Tensor]:
    """Take the best box and rescore the rest, over and over: the boxes and their scores."""
    b = scores.builder
    turns = limit.long().minimum(scores.dim(0))
    boxes, slots = b.range(scores.dim(0)), b.range(turns)
    first_scores = scores = (scores > least).where(scores, -np.inf)

    def step(i: Tensor, scores: Tensor, picks: Tensor, marks: Tensor) -> list[Tensor]:
        # Decay raises a negative score, but TensorFlow applies it only once the box has come first.
        best = scores.minimum(first_scores).apply("ArgMax", keepdims=0)
        rest = ((scores > least) & ~boxes.equals(best)).where(rescore(scores, best), -np.inf)
        return [rest, slots.equals(i).where(best, picks), slots.equals(i).where(scores.gather(best), marks)]

    _, picks, marks = b.repeat(turns, [scores, slots, slots.cast(scores.dtype)], step)
    count = (marks > least).long().reduce("Sum")
    return [picks.slice(0, count), marks.slice(0, count)]


def _overlaps(boxes: Tensor, chosen: Tensor) -> Tensor:
    """Each box's intersection over union with the chosen one."""
    first, second = boxes.slice(0, 2, 1), boxes.slice(2, 4, 1)
    low, high = first.minimum(second), first.maximum(second)
    areas = (high - low).reduce("Prod", 1)
    sides = high.minimum(high.gather(chosen)) - low.maximum(low.gather(chosen))
    shared = sides.maximum(0).reduce("Prod", 1)
    return (shared > 0).where(shared / (areas + areas.gather(chosen) - shared), 0)


@handles("NonMaxSuppression NonMaxSuppressionV2 NonMaxSuppressionV3 NonMaxSuppressionV4 NonMaxSuppressionV5")
def suppress(b: Builder, boxes: Tensor, scores: Tensor, limit: Tensor, *later: Tensor) -> list[Tensor]:
    overlap, least, sigma = (*later, None, None, None)[:3]
    most = overlap or b.constant(b.attr("iou_threshold"), np.float32)
    boxes, scores = boxes.hint([None, 4]), scores.hint([None])
    if sigma is None or least is None or sigma.value == 0:
        picks = _select(boxes.unsqueeze(0), scores.unsqueeze(0, 1), limit, most, least).gather(2, 1)
        marks = scores.gather(picks)
    else:

        def rescore(scores: Tensor, best: Tensor) -> Tensor:
            shared = _overlaps(boxes, best)
            soft = scores * (shared * shared * (-0.5 / sigma)).exp()
            return (sigma > 0).where(soft, (shared > most).where(-np.inf, scores))

        picks, marks = _greedy(scores, limit, least, rescore)
    count = picks.dim(0)
    if b.attr("pad_to_max_output_size"):
        picks, marks = (x.pad(0, 0, limit.long() - count) for x in (picks, marks))
    return {"4": [picks, count], "5": [picks, marks, count]}.get(b.node.op[-1], [picks])


@handles("NonMaxSuppressionWithOverlaps")
def suppress_by_overlaps(
    b: Builder, overlaps: Tensor, scores: Tensor, limit: Tensor, most: Tensor, least: Tensor
) -> Tensor:
    def rescore(scores: Tensor, best: Tensor) -> Tensor:
        return (overlaps.gather(best, 1) > most).where(-np.inf, scores)

    return _greedy(scores, limit, least, rescore)[0]


@handles("CombinedNonMaxSuppression")
def combined(b: Builder, boxes: Tensor, scores: Tensor, *limits: Tensor) -> list[Tensor]:
    per_class, total, overlap, least = limits
    boxes, scores = boxes.hint([None, None, None, 4]), scores.transpose([0, 2, 1])
    batch, classes, count = scores.dims()
    is_shared = boxes.known(2) == 1
    if is_shared:
        boxes = boxes.squeeze(2)
        image, label, box = _select(boxes, scores, per_class, overlap, least).hint([None, 3]).unstack(1)
        chosen = (image * classes + label) * count + box
    else:  # each class of each image is a problem of its own
        boxes = boxes.transpose([0, 2, 1, 3]).expand([batch, classes, count, 4])
        problems = boxes.reshape([batch * classes, count, 4]), scores.reshape([batch * classes, 1, count])
        problem, _, box = _select(*problems, per_class, overlap, least).hint([None, 3]).unstack(1)
        chosen, boxes = problem * count + box, boxes.reshape([batch, classes * count, 4])
    kept = b.full([batch * classes * count], -np.inf, np.float32)
    kept = kept.apply("ScatterElements", chosen, scores.flat().gather(chosen))
    kept = kept.reshape([batch, classes * count])
    size = total.long().minimum(per_class.long() * classes) if b.attr("pad_per_class") else total.long()
    best, places = top(kept.pad(1, 0, (size - classes * count).maximum(0), -np.inf), size)
    valid = best > -np.inf
    places = valid.where(places, 0)
    found = boxes.apply("GatherND", (places % count if is_shared else places).unsqueeze(2), batch_dims=1)
    found = valid.unsqueeze(2).where(found.clip(0, 1) if b.attr("clip_boxes") else found, 0)
    return [found, valid.where(best, 0), places / count, valid.long().reduce("Sum", 1)]
