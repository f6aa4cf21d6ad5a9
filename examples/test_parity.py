"""A parity check for your own test suite. Point it at your model and at the file that you ship."""

from pathlib import Path

import numpy as np
import pytest

import tfgraft
from tfgraft.testing import assert_parity

MODEL = Path(__file__).with_name("decoder.pb")


@pytest.fixture(scope="module")
def shipped(tmp_path_factory):
    path = tmp_path_factory.mktemp("build") / "decoder.onnx"
    tfgraft.convert(recipe=MODEL.with_suffix(".toml"), output=path)
    return path


def test_the_shipped_file_matches_tensorflow(shipped):
    assert_parity(MODEL, shipped)


def test_it_holds_on_our_own_images(shipped):
    images = np.random.default_rng(0).random((8, 64, 64, 3))
    assert_parity(MODEL, shipped, data=images, thresholds={"restored": {"psnr": 80}})
