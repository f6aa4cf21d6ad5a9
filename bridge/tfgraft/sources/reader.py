"""What a module must have to read a format. `formats.py` lists those that do."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from tfgraft.errors import Choice, RequestError, suggestion
from tfgraft.request.job import Job, Located

if TYPE_CHECKING:
    from tfgraft.sources.source import OnnxSource, Source


MODEL_SUFFIXES = (".pb", ".pbtxt", ".meta", ".h5", ".hdf5", ".keras", ".onnx", ".tflite")
# The second is a Hub module's, and the third a traced function's.
_DEFAULT_SIGNATURES = ("serving_default", "default", "__call__")
_HOUSEKEEPING = re.compile(
    "(^|_)(train|save|load|restore|reset|init|initialize|initial_state|metadata|[gs]et_weights)($|_)"
)


class Reader(Protocol):
    def recognise(self, path: Path, head: bytes) -> Located | None:
        """The model that a file, a folder or a prefix stands for. `head` is a file's first bytes, else empty."""

    def read(self, model: Located, job: Job) -> Source | OnnxSource:
        """The model's graph, and how the judge opens it. Heavy libraries are imported only here."""


def visible_entries(folder: Path) -> list[Path]:
    """Leaves out hidden files, and those in which macOS keeps attributes."""
    return sorted(path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX")))


def choose_signature(keys: list[str], key: str | None, holder: str) -> str | None:
    """`key` is the one that was asked for."""
    if key is not None and key not in keys:
        hint = f"{suggestion(key, keys)} It has: {', '.join(keys) or 'none'}."
        raise RequestError(f"The {holder} has no signature {key!r}.{hint}")
    key = key or next((name for name in _DEFAULT_SIGNATURES if name in keys), None)
    keys = sorted(keys, key=lambda name: bool(_HOUSEKEEPING.search(name)))
    if key is None and len(keys) > 1 and (_HOUSEKEEPING.search(keys[0]) or not _HOUSEKEEPING.search(keys[1])):
        choices = [Choice(("--signature", key)) for key in keys]
        raise RequestError(f"The {holder} has several signatures and no default. Choose:", choices=choices)
    return key or next(iter(keys), None)
