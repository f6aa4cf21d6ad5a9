"""Trouble with the terminal or a log never changes what a command did, or its exit code."""

import io
import os
import sys
from contextlib import suppress
from typing import Any


class _Forgiving(io.FileIO):
    """Drops what cannot be written, and says so once unless the reader has simply gone."""

    _has_failed = False

    def write(self, data: Any, /) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if not (self._has_failed or isinstance(error, BrokenPipeError)):
                with suppress(OSError):
                    os.write(2, f"Some of the printed output was lost: {error.strerror}.\n".encode())
            self._has_failed = True
            return len(data)


def steady_streams() -> None:
    # A descriptor that was closed would be taken by the next file opened, which would then be printed into.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    for number, name in ((1, "stdout"), (2, "stderr")):
        stream = getattr(sys, name)
        if stream is None or not stream.isatty():
            raw = io.BufferedWriter(_Forgiving(number, "w", closefd=False))
            setattr(
                sys, name, stream := io.TextIOWrapper(raw, stream and stream.encoding, line_buffering=True)
            )
        stream.reconfigure(errors="backslashreplace")
