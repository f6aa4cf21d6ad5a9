"""Hands freed memory back to the system."""

import ctypes
import sys


def give_back() -> None:
    """glibc keeps what a thread has freed for that thread alone, so the next copy of the weights would come on top."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
