import numpy as np
import pytest
from small_models import CENTRES, clustered, normal

from tfgraft.precision.budget import outputs_of
from tfgraft.precision.guard import Gauge
from tfgraft.precision.halves import Case, deal
from tfgraft.samples.sample import Sample

RNG = np.random.default_rng(0)
LOGITS = clustered(200, seed=1) @ CENTRES.T / 8


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(-1, keepdims=True)


def faults(got, want, is_ranked=False):
    """Each side is one output, or a list of samples with several."""
    got, want = (side if isinstance(side, list) else [{"y": side}] for side in (got, want))
    gauges = [Gauge(output) for output in outputs_of(want, is_ranked, is_generated=False)]
    for gauge in gauges:
        for theirs, ours in zip(got, want, strict=True):
            gauge.add(theirs, Case(Sample(("sample",), {}), ours))
    return "; ".join(text for gauge in gauges for text in gauge.shortfalls())


@pytest.mark.parametrize(
    ("output", "measures"),
    [
        (softmax(LOGITS), "top1 class_iou"),
        (softmax(LOGITS)[:5], "top1 class_iou cosine"),
        (softmax(LOGITS).reshape(2, 10, 10, 10), "pixel_agreement class_iou"),
        (LOGITS, "top1 class_iou column_error"),
        (LOGITS.argmax(-1), "top1 class_iou"),
        (np.array([b"cat", b"dog"], object), "top1 class_iou"),
        (RNG.random((2, 8, 8, 3)), "psnr column_error"),
        (normal(50, 256), "cosine max_abs column_error mean_column_error"),
        (normal(50, 1), "max_abs column_error"),
        (normal(50, 2).astype("c8"), "max_abs column_error"),
        (np.array(2.0), "max_abs column_error"),
        (np.zeros((0, 4)), ""),
    ],
)
def test_the_default_budget_suits_the_output(output, measures):
    assert set(outputs_of([{"y": output}], False, False)[0].budget) == set(measures.split())
    assert not faults(output, output)


@pytest.mark.parametrize("width", [4, 100])
def test_a_large_column_does_not_hide_a_lost_one(width):
    want = normal(300, width) + 3
    want[:, 0] *= 5e4
    lost = want.copy()
    lost[:, 2] = 3

    assert "(column 2)" in faults(lost, want)
    assert not faults(want * (1 + normal(300, width, seed=1, scale=0.005)), want)


@pytest.mark.parametrize("form", [softmax, lambda x: x.argmax(-1), lambda x: softmax(x)[..., 2:]])
def test_a_rare_class_counts_as_much_as_a_common_one(form):
    classes = RNG.integers(0, 2, (4, 50, 50))
    classes[:, :2, :5] = 2
    halved = classes.copy()
    halved[:, 0, :5] = 0

    found = faults(*(form(8 * np.eye(3)[x]) for x in (halved, classes)))
    assert "class_iou is 0.5 (class 2)" in found or "column_error" in found
    assert "pixel_agreement" not in found


@pytest.mark.parametrize(("gap", "is_tie"), [(0.1, True), (1.0, False)])
def test_a_near_tie_is_no_disagreement(gap, is_tie):
    want = LOGITS.copy()
    want[:20, :2] = 20, 20 - gap
    got = want.copy()
    got[:20, 1] = 20.01
    got, want = ([{"scores": softmax(x), "class": x.argmax(-1)}] for x in (got, want))

    assert faults(got, want).count("top1") == (0 if is_tie else 2)


def test_a_model_without_favourites_has_no_ties_to_hide_behind():
    assert "top1" in faults(
        softmax(normal(200, 10, seed=1, scale=0.01)), softmax(normal(200, 10, scale=0.01))
    )


def test_nan_is_never_within_a_budget():
    got = softmax(LOGITS)
    got[0, 0] = np.nan
    assert "NaN" in faults(got, softmax(LOGITS))


def scenes():
    """For each image, rows of four corners, a score and a class."""
    random = np.random.default_rng(0)
    for count in random.integers(0, 7, 30):
        corner, scores = random.random((count, 2)), np.sort(random.uniform(0.3, 1, count))[::-1]
        yield np.column_stack([corner, corner + 0.1, scores, random.integers(1, 4, count)])


def padded(rows):
    table = np.pad(rows, [(0, 10 - len(rows)), (0, 0)])[None]
    return {
        "boxes": table[..., :4],
        "scores": table[..., 4],
        "classes": table[..., 5],
        "count": np.array([len(rows)]),
    }


@pytest.mark.parametrize("form", [padded, lambda rows: {"detections": rows}])
@pytest.mark.parametrize(
    ("change", "fault"),
    [
        (lambda rows: rows[::-1] + np.array([0.001, 0, 0.001, 0, 0.01, 0]), ""),
        (lambda rows: rows[rows[:, 4] > 0.35], ""),
        (lambda rows: rows[1:], "matched"),
        (lambda rows: rows[rows[:, 5] != 2], "(class 2)"),
        (lambda rows: np.concatenate([rows[:1], rows]), "matched"),
        (lambda rows: rows + np.array([0.02, 0, 0.02, 0, 0, 0]), "box_iou"),
        (lambda rows: rows * [1, 1, 1, 1, 0.8, 1], "column_error"),
        (lambda rows: rows * [np.nan, 1, 1, 1, 1, 1], "NaN"),
    ],
)
def test_detections_are_matched_by_box_and_class(form, change, fault):
    found = faults(
        [form(change(rows)) for rows in scenes()], [form(rows) for rows in scenes()], is_ranked=True
    )
    assert fault in found if fault else not found


def test_top_k_may_change_at_its_end_but_not_at_its_start():
    def best(logits):
        order = np.argsort(-logits)[:, :3]
        return [{"values": np.take_along_axis(logits, order, 1), "indices": order}]

    assert not faults(best(LOGITS + normal(200, 10, scale=0.02)), best(LOGITS), is_ranked=True)
    assert "matched" in faults(best(np.roll(LOGITS, 1, 1)), best(LOGITS), is_ranked=True)


def test_both_halves_get_each_class_however_much_data_there_is():
    labels = np.repeat([0, 1], [9996, 4])
    sample = Sample(tuple(map(str, range(10_000))), {"x": labels[:, None]}, labels)

    for half in deal([Case(sample, {"y": np.zeros(10_000)})], by_rows=True):
        rows = np.concatenate([case.sample.feeds["x"] for case in half])
        assert (len(rows), rows.sum()) == (2048, 2)


@pytest.mark.parametrize(
    "want",
    [
        RNG.uniform(50, 600, (300, 4)),  # a box in pixels
        RNG.uniform(0.1, 0.9, (300, 2)),  # a point
        normal(300, 4) * [300, 300, 0.1, 0.1],
        np.hstack([RNG.uniform(0, 640, (300, 4)), RNG.random((300, 81))]),  # a detector's raw rows
    ],
)
def test_coordinates_are_not_taken_for_logits(want):
    want[:30, 1] = want[:30, 0] * 1.01  # a swap of the largest two is no change of class
    swapped, wild = want.copy(), want.copy()
    swapped[:30, 0] *= 1.02
    wild[0, 0] += np.ptp(want) / 5

    assert not faults(swapped, want)
    assert "max_abs" in faults(wild, want)


def test_an_embedding_with_a_few_large_columns_is_no_classifier():
    def budget(lead):
        table = normal(200, 384, scale=0.4)
        table[np.arange(200), np.arange(200) % 3] = lead
        return outputs_of([{"y": table}], False, False)[0].budget

    assert "top1" not in budget(2.5) and "top1" in budget(9)
