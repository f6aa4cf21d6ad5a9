import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
# The tests' expected numbers, like the judge's, must not depend on the CPU.
os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"
os.environ.setdefault("CUDA_VISIBLE_DEVICES", "-1")

import pytest

import tfgraft  # noqa: F401 - turns the libraries' telemetry off before any test imports them


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
