"""Tells the files that a run may replace from those that are someone else's."""

import os
import re
from pathlib import Path

# An ONNX model opens with its IR version, and a SavedModel with its schema version, which is 1.
ONNX_HEAD = rb"\x08[\x03-\x20]"
# An entry of `external_data`, up to its value's length.
_LOCATION = rb"(?s)\x0a\x08location\x12([\x80-\xff]?.)"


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
    return file.is_file() and b"<tfgraft value=" in file.read_bytes()


def is_our_report(file: Path) -> bool:
    return _starts_with(file, rb"(?s).*<title>tfgraft:")


def external_data(onnx: Path) -> set[Path]:
    """The files in which an ONNX model keeps weights."""
    if not is_onnx(onnx):
        return set()
    from google.protobuf.message import DecodeError

    from tfgraft.files.onnx_view import read_view

    try:
        data = read_view(onnx).SerializeToString()
    except DecodeError:
        return set()
    files = set()
    for found in re.finditer(_LOCATION, data):  # in whichever graph, function or attribute
        length = sum((byte & 0x7F) << 7 * place for place, byte in enumerate(found[1]))
        files.add(onnx.parent / os.fsdecode(data[found.end() : found.end() + length].replace(b"\0", b"")))
    return files - {onnx}
