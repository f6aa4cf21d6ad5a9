"""Keeps memory low, and the collector out of the way."""

import ctypes
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from tfgraft.files import staging


def give_back() -> None:
    """glibc keeps what a thread has freed for that thread alone, so the next copy of the weights would come on top."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


@contextmanager
def importing() -> Iterator[None]:
    """Modules live to the end, so in a process of our own the collector need never scan them."""
    if staging.scratch is None:
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
