"""Tells the files that a run may replace from those that are someone else's."""

import mmap
import os
import re
from pathlib import Path

# An ONNX model opens with its IR version, and a SavedModel with its schema version, which is 1.
ONNX_HEAD = rb"\x08[\x03-\x20]"
_LOCATION = (
    rb"(?s)\x0a\x08location\x12([\x80-\xff]?.)"  # an entry of `external_data`, up to its value's length
)


def _search(file: Path, pattern: bytes) -> list[bytes]:
    """What follows each match. The file is mapped, since it may hold gigabytes."""
    if not file.is_file() or not file.stat().st_size:
        return []
    with file.open("rb") as opened, mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return [data[found.start() : found.end() + 4096] for found in re.finditer(pattern, data)]


def _starts_with(file: Path, pattern: bytes) -> bool:
    if not file.is_file():
        return False
    with file.open("rb") as opened:
        return bool(re.match(pattern, opened.read(1024)))


def is_onnx(file: Path) -> bool:
    return _starts_with(file, ONNX_HEAD)


def is_our_onnx(file: Path) -> bool:
    return _starts_with(file, ONNX_HEAD + rb"\x12\x07tfgraft")


def is_our_xml(file: Path) -> bool:
    return bool(_search(file, b"<tfgraft value="))


def is_our_report(file: Path) -> bool:
    return _starts_with(file, rb"(?s).*<title>tfgraft:")


def external_data(onnx: Path) -> set[Path]:
    """The files in which an ONNX model keeps weights."""
    files = set()
    for entry in _search(onnx, _LOCATION) if is_onnx(onnx) else ():
        found = re.match(_LOCATION, entry)
        assert found is not None
        length = sum((byte & 0x7F) << 7 * place for place, byte in enumerate(found[1]))
        files.add(onnx.parent / os.fsdecode(entry[found.end() :][:length].replace(b"\0", b"")))
    return files
