"""Labels give the right accuracy, or a reason for none."""

import numpy as np
import pytest

from tfgraft.judge.measures import Tally

SCORES = np.eye(3, dtype="f4")[[0, 1, 2, 2]]


def tallied(want, labels, got=None):
    tally, got = Tally("y"), want if got is None else got
    for row in range(len(want)):
        tally.add(got[row : row + 1], want[row : row + 1], labels=np.asarray(labels)[row : row + 1])
    return tally


@pytest.mark.parametrize("want", [SCORES, SCORES.argmax(1)])
@pytest.mark.parametrize(
    "labels",
    [
        [0, 1, 2, 0],
        ["0.0e+00", "1", "2", "0"],
        np.eye(3)[[0, 1, 2, 0]],
        ["ant", "bee", "cat", "ant"],
        [b"ant", b"bee", b"cat", b"ant"],
    ],
)
def test_each_form_gives_the_accuracy_of_each_side(want, labels):
    tally = tallied(want, labels, got=want[[0, 0, 2, 2]])

    assert (tally.measures["accuracy_reference"], tally.measures["accuracy_converted"]) == (0.75, 0.5)
    assert not tally.notes


@pytest.mark.parametrize(
    ("want", "labels", "note"),
    [
        (SCORES, [1, 2, 3, 3], "from 1 to 3 are not all its classes"),
        (SCORES[:2], [1, 2], "count from 1"),
        (SCORES.argmax(1), [1, 2, 3, 3], "count from 1"),
        (SCORES[:, :1], [1, -1, -1, -1], "from -1 to 1"),
        (SCORES, [0, 1, 0.5, 2], "not whole numbers"),
        (SCORES, ["bee", "cat", "cat", "cat"], "2 classes and the output 3"),
        (SCORES, np.eye(4), "4 classes and the output 3"),
        (np.eye(12), np.eye(12)[[0, 1, 4, 5, 6, 7, 8, 9, 10, 11, 2, 3]], "Name them 00, 01"),
    ],
)
def test_labels_that_are_not_the_classes_get_a_note(want, labels, note):
    tally = tallied(want, labels)

    assert note in tally.notes[0]
    assert "accuracy_reference" not in tally.measures
    assert tally.result().passed


@pytest.mark.parametrize(("got", "want"), [([3.0, 4.0], [5.0, 0.0]), ([3 + 4j], [5 + 0j])])
def test_cosine(got, want):
    tally = Tally("y")
    tally.add(np.array(got), np.array(want))

    assert tally.measures["cosine"] == pytest.approx(0.6)
