"""TensorFlow Lite files, which `lite/` reads."""

from pathlib import Path

from tfgraft.request.job import Job, Located
from tfgraft.sources.source import Source


def recognise(path: Path, head: bytes) -> Located | None:
    return Located(__name__, path) if head[4:8] == b"TFL3" else None


def read(model: Located, job: Job) -> Source:
    from tfgraft.sources.lite.file import read_lite

    return read_lite(model.path, job)
