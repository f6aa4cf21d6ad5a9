"""A parity check for test suites."""

from pathlib import Path
from typing import Any

from tfgraft.api import verify
from tfgraft.errors import ParityError
from tfgraft.results import Result


def assert_parity(model: Any, converted: str | Path, **options: Any) -> Result:
    """`tfgraft.verify`, failing the test with the first layer that goes wrong."""
    __tracebackhide__ = True
    try:
        return verify(model, converted, **options)
    except ParityError as error:
        raise AssertionError(str(error)) from None
