import numpy as np
import pytest
import tensorflow as tf
from translation import Traced, op_counts, run, uniform

from tfgraft_passes.simplify.exact_resize import ExactResize

GRIDS = [{}, {"align_corners": True}, {"half_pixel_centers": True}]


def nearest(x, size, **grid):
    return tf.raw_ops.ResizeNearestNeighbor(images=x, size=size, **grid)


def test_repairs_a_site_that_picks_other_pixels():
    traced = Traced(lambda x: nearest(x, [30, 33]), uniform(0, 1, 1, 26, 39, 1))
    assert not np.array_equal(run(traced.translated(), *traced.arrays)[0], traced.expected()[0])
    graph = traced.check()
    assert op_counts(graph)["Resize"] == 0
    before = op_counts(graph)
    ExactResize()(graph)
    assert op_counts(graph) == before


@pytest.mark.parametrize("grid", GRIDS)
def test_nearest_at_many_sizes(grid):
    sizes = np.random.default_rng(1).integers(1, 120, (40, 2)).tolist()
    Traced(lambda x: [nearest(x, size, **grid) for size in sizes], uniform(0, 1, 1, 22, 60, 1)).check()


@pytest.mark.parametrize("dynamic", [(), True])
@pytest.mark.parametrize("method", ["nearest", "bilinear", "bicubic"])
def test_whole_factors_stay_resize_nodes(method, dynamic):
    traced = Traced(
        lambda x: tf.image.resize(x, tf.shape(x)[1:3] * 2, method), uniform(0, 1, 1, 5, 7, 2), dynamic=dynamic
    )
    [node] = [node for node in traced.check().nodes if node.op == "Resize"]
    assert node.name == traced.outputs[0].op.name


def test_repairs_inside_a_loop():
    traced = Traced(lambda x: tf.map_fn(lambda y: nearest(y, [30, 33]), x), uniform(0, 1, 2, 1, 26, 39, 1))
    assert op_counts(traced.check())["Resize"] == 0
