"""Pairing the layers of an integer model with those of a runtime that keeps no names."""

from types import SimpleNamespace

import numpy as np
import pytest

from tfgraft.judge.steps import compare_layers
from tfgraft.runtimes.runner import Traced
from tfgraft.samples.sample import Sample

SCALE = 1 / 256


def chain(first, second, once_forced=None):
    """A reference of two layers. One gives `first`, or `once_forced` from the file's inputs. `second` follows."""
    rows = [Traced("a", "a", "Conv2D", first, ("x",)), Traced("b", "b", "Sigmoid", second(first), ("a",))]

    def run_forced(_, forced):
        own = {"a": first if once_forced is None else once_forced, "b": second(forced.get("a", first))}
        return {"y": forced.get("b", own["b"])}, own

    grids = dict.fromkeys("ab", (SCALE, 0))
    return SimpleNamespace(quantised=lambda: grids, trace=lambda _: rows, run_forced=run_forced)


def rounded(name, levels, scale=SCALE):
    return Traced(name, name, "FakeQuantize", levels * np.float32(scale))


def test_levels_are_not_taken_for_the_real_numbers_that_they_stand_for():
    first, peak = np.arange(200, dtype="u1"), np.zeros(50_000, "u1")
    peak[406] = 255
    converted = [rounded("a", first), rounded("levels", peak, 1), Traced("y", "y", "Convert", peak)]

    layers = compare_layers(chain(first, lambda _: peak), {}, converted, Sample(("sample",), {}))

    assert (layers.problem, layers.compared) == (None, 2)


@pytest.mark.parametrize("fault", [0, 3])
def test_an_input_that_rounding_carried_far_is_found_again(fault):
    start, drifted = np.full(40, 100, "u1"), np.full(40, 110, "u1")
    converted = [rounded("nameless", drifted), rounded("b", drifted[:20] // 2 + fault)]
    reference = chain(start, lambda x: x[:20] // 2, once_forced=drifted)

    layers = compare_layers(reference, {}, converted, Sample(("sample",), {}))

    assert (bool(layers.problem), layers.compared) == (bool(fault), 2)
