"""Beam search."""

from typing import NamedTuple

import numpy as np

from tfgraft.errors import CannotTranslateError
from tfgraft.translate.builder import Builder
from tfgraft.translate.handlers.gather import search
from tfgraft.translate.handlers.reduction import top
from tfgraft.translate.handlers.sparse import compact
from tfgraft.translate.registry import handles
from tfgraft.translate.tensor import Operand, Tensor

_FEW_CLASSES = 8  # past this, a binary search among them is faster than comparing all


@handles("GatherTree Addons>GatherTree")
def gather_tree(
    b: Builder, tokens: Tensor, parents: Tensor, lengths: Tensor, end: Tensor | None = None
) -> Tensor:
    """Follows each beam's parents back from its last step."""
    if end is None:
        raise CannotTranslateError("it has the early form, without an end token")
    steps, batch, width = tokens.hint([None] * 3).dims()

    def step_back(i: Tensor, beam: Tensor) -> list[Tensor]:
        time = steps - 1 - i
        is_inside = (time < lengths.long()).unsqueeze(1)
        token, parent = (_take(x.gather(time), beam, 1) for x in (tokens, parents))
        return [is_inside.where(parent.long(), beam), is_inside.where(token, end)]

    beams = b.repeat(steps, [b.range(width).expand([batch, width])], step_back)[1].flip(0)
    return (beams.equals(end).long().cumsum(0) > 0).where(end, beams).hint(tokens.shape)


def _take(x: Tensor, places: Tensor, axis: int) -> Tensor:
    return x.apply("GatherElements", places, axis=axis)


def _log_sum(x: Tensor, y: Tensor) -> Tensor:
    most = x.maximum(y).maximum(float(np.finfo(x.dtype).min))
    return ((x - most).exp() + (y - most).exp()).log() + most


class _Beams(NamedTuple):
    """Each row's prefixes, likeliest first. An unused place has the probability 0."""

    # [batch, beam]: the log probabilities of the alignments that end in a blank, and in the last label.
    on_blank: Tensor
    on_label: Tensor
    sizes: Tensor
    # [batch, beam, time + 1], filled up with -1.
    labels: Tensor
    # [batch, beam, beam]: how many first labels two prefixes have in common.
    shared: Tensor


@handles("CTCBeamSearchDecoder")
def ctc_beam_search(b: Builder, logits: Tensor, lengths: Tensor) -> list[Tensor]:
    width, paths = b.attr("beam_width"), b.attr("top_paths")
    steps, batch, _ = logits.hint([None] * 3).dims()
    scores = logits.apply("LogSoftmax", axis=2)

    def filled(value: Operand, dtype: type[np.generic] | np.dtype[np.generic], *more: Tensor | int) -> Tensor:
        return b.full([batch, width, *more], value, dtype).hint([None, width] + [None] * len(more))

    def step(time: Tensor, *old: Tensor) -> list[Tensor]:
        is_inside, new = time < lengths.long(), _advance(_Beams(*old), scores.gather(time))
        return [is_inside.unsqueeze(*range(1, y.rank)).where(x, y) for x, y in zip(new, old, strict=True)]

    only_empty = np.where(np.arange(width), -np.inf, 0)
    start = [filled(only_empty, scores.dtype), filled(-np.inf, scores.dtype), filled(0, np.int64)]
    start += [filled(-1, np.int64, steps + 1), filled(0, np.int64, width)]
    final = _Beams(*b.repeat(steps, start, step))
    decoded = []
    for path in range(paths):
        labels = final.labels.gather(path, 1)
        is_new = ~labels.equals(labels.pad(1, 1, 0, -1).slice(0, -1, 1))
        decoded.append(compact(labels, (labels >= 0) & is_new if b.attr("merge_repeated") else labels >= 0))
    totals = _log_sum(final.on_blank, final.on_label).slice(0, paths, 1)
    return [*(sparse[part] for part in range(3) for sparse in decoded), totals]


def _advance(old: _Beams, scores: Tensor) -> _Beams:
    """One step in time. The last class of `scores`, which are [batch, classes], is the blank."""
    b = scores.builder
    width = b.attr("beam_width")
    total, classes = _log_sum(old.on_blank, old.on_label), scores.dim(1) - 1
    last = _take(old.labels, (old.sizes - 1).maximum(0).unsqueeze(2), 2)
    is_last = last.equals(b.range(classes))
    # [batch, beam, label]: each prefix with one more label. A repeated label needs a blank between.
    grown = is_last.where(old.on_blank.unsqueeze(2), total.unsqueeze(2)) + scores.slice(0, -1, 1).unsqueeze(1)

    # A grown prefix that is in the beam already adds to that entry. `is_child` is [batch, child, parent].
    is_used, last = total > -np.inf, last.squeeze(2).maximum(0)
    is_child = old.shared.equals(old.sizes.unsqueeze(1)) & (old.shared + 1).equals(old.sizes.unsqueeze(2))
    is_child = is_child & is_used.unsqueeze(1) & is_used.unsqueeze(2)
    has_parent = is_child.long().reduce("Sum", 2) > 0
    parent = is_child.long().apply("ArgMax", axis=2, keepdims=0)
    grown, origin = grown.reshape([-1, classes * width]), parent * classes + last
    inherited = has_parent.where(_take(grown, origin, 1), -np.inf)
    on_label = _log_sum(old.on_label + _take(scores, last, 1), inherited)
    on_blank = total + scores.slice(-1, axis=1)
    spare, never = classes * width, b.full(origin.sizes(), -np.inf, scores.dtype)
    grown = grown.pad(1, 0, 1).apply("ScatterElements", has_parent.where(origin, spare), never, axis=1)
    grown, stayed = grown.slice(0, -1, 1).reshape([-1, width, classes]), _log_sum(on_blank, on_label)

    may_grow = _may_grow(stayed, grown, has_parent.where(parent, width), last)
    grown = may_grow.unsqueeze(2).where(grown, -np.inf).reshape([-1, classes * width])
    best, choice = top(b.concat([stayed, grown], 1), b.constant(width))
    stays, place = choice < width, (choice - width).maximum(0)
    source = stays.where(choice, place / classes)

    def rows(x: Tensor) -> Tensor:
        return x.apply("GatherND", source.unsqueeze(2), batch_dims=1)

    sizes = _take(old.sizes, source, 1)
    is_written = (~stays).unsqueeze(2) & b.range(old.labels.dim(2)).equals(sizes.unsqueeze(2))
    labels = is_written.where((place % classes).unsqueeze(2), rows(old.labels))
    shared = rows(rows(old.shared).transpose([0, 2, 1]))
    following = _take(labels, shared, 2)
    shared = shared + ((following >= 0) & following.equals(following.transpose([0, 2, 1]))).long()
    on_blank, on_label = (
        stays.where(_take(on_blank, source, 1), -np.inf),
        stays.where(_take(on_label, source, 1), best),
    )
    return _Beams(on_blank, on_label, sizes + (~stays).long(), labels, shared)


def _may_grow(stayed: Tensor, grown: Tensor, parent: Tensor, last: Tensor) -> Tensor:
    """TensorFlow offers the grown prefixes to the beam one by one, and each may push an entry out.

    An entry that is out by the time that its parent offers it again, and whose own turn is yet to come, loses
    that turn. `parent` is past the beam for an entry without one.
    """
    b = stayed.builder
    width = b.attr("beam_width")
    places, own, dtype = b.range(width), stayed.unsqueeze(2), stayed.dtype
    # [batch, entry, other]: how many offers of the other are better than the entry, and come before it.
    classes = grown.dim(2)
    ordered = top(grown.reshape([-1, classes]), classes, largest=False)[0]
    entries = stayed.unsqueeze(1).expand([1, width, 1]).reshape([-1, width])
    worse = search(ordered, entries.hint([None, width]), right=True, compared_at_once=_FEW_CLASSES)
    better = (classes - worse).reshape([-1, width, width]).transpose([0, 2, 1]).cast(dtype)
    siblings = grown.apply("GatherND", parent.minimum(width - 1).unsqueeze(2), batch_dims=1)
    is_elder = (siblings > own) & (b.range(classes) < last.unsqueeze(2))
    before = (places < parent.unsqueeze(2)).where(better, 0)
    above = (stayed.unsqueeze(1) > own).cast(dtype).reduce("Sum", 2) + is_elder.cast(dtype).reduce("Sum", 2)
    is_at_risk, parent = parent < places, parent.minimum(width - 1)

    def settle(i: Tensor, may_grow: Tensor) -> list[Tensor]:
        rank = above + (before @ may_grow.cast(dtype).unsqueeze(2)).squeeze(2)
        return [~(is_at_risk & _take(may_grow, parent, 1) & (rank >= width))]

    return b.repeat(
        width, [b.full(stayed.sizes(), True, bool).hint(stayed.shape)], settle, until_stable=True
    )[0]
