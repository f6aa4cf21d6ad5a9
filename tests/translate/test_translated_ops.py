"""Each case gives TensorFlow's numbers, with fixed sizes and with every size left open.

A name that starts with `fixed_` needs fixed sizes, and one that starts with `opset20_` that opset.
One with `extended` in it needs onnxruntime-extensions.
"""

import array_cases
import control_cases
import domain_cases
import image_cases
import math_cases
import pytest
import search_cases
import text_cases
import xla_cases
from translation import Traced

from tfgraft.errors import UnsupportedError
from tfgraft.request.limits import NEWEST_OPSET, OLDEST_OPSET

CASES = math_cases.CASES | array_cases.CASES | image_cases.CASES | control_cases.CASES | domain_cases.CASES
CASES |= search_cases.CASES | text_cases.CASES | xla_cases.CASES


def marked(name):
    """TensorFlow 2.15 lacks these attributes, or gives other answers at these edges. Its onnx has no bfloat16."""
    is_new = "bad_indices" in name or name in ("bfloat16", "segment_extremes_with_nan", "poles")
    return pytest.param(name, marks=[pytest.mark.newest] * is_new)


def options(name):
    # TensorFlow reads its cubic weights from a coarse table.
    return {"tolerance": 3e-2 if "Bicubic" in name else 1e-4, "extensions": "extended" in name}


@pytest.mark.parametrize("name", [*map(marked, CASES)])
def test_with_fixed_sizes(name):
    traced = Traced(*CASES[name])
    try:
        traced.check(OLDEST_OPSET, **options(name))
    except UnsupportedError as error:
        assert "needs --opset" in str(error)
        traced.check(20 if name.startswith("opset20_") else 18, **options(name))


@pytest.mark.parametrize("name", [marked(name) for name in CASES if not name.startswith("fixed_")])
def test_with_open_sizes(name):
    Traced(*CASES[name], dynamic=True).check(NEWEST_OPSET, **options(name))


@pytest.mark.parametrize(
    "name", [name for name in control_cases.CASES if not name.startswith(("switch", "overwritten"))]
)
def test_tensorflow_1_control_flow(name):
    traced = Traced(*CASES[name], dynamic=[0], legacy=True)
    assert {"While", "StatelessWhile", "If", "StatelessIf"}.isdisjoint(
        op.type for op in traced.graph.get_operations()
    )
    traced.check()
