"""Unpacks zip and tar files within limits, and never outside the folder given."""

import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path, PureWindowsPath

from tfgraft.errors import LimitError, ModelError, gist
from tfgraft.request import limits


def unpack(path: Path, folder: Path) -> None:
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as zipped:
                _check(path, ((item.filename, item.file_size, True) for item in zipped.infolist()))
                zipped.extractall(folder)
        else:
            with tarfile.open(path) as tarred:
                _check(path, ((item.name, item.size, item.isfile() or item.isdir()) for item in tarred))
                tarred.extractall(folder, filter="data")
    except (
        zipfile.BadZipFile,
        tarfile.TarError,
        EOFError,
        zlib.error,
        lzma.LZMAError,
        RuntimeError,
    ) as error:
        raise ModelError(f"Cannot unpack {path}: {gist(error)}. Copy or download it again.") from error


def _check(path: Path, members: Iterable[tuple[str, int, bool]]) -> None:
    total = 0
    for count, (name, size, ordinary) in enumerate(members, 1):
        member = PureWindowsPath(name)
        if member.anchor or ".." in member.parts or not ordinary:
            raise ModelError(
                f"{path} holds {name!r}, which is a link or points outside the archive. "
                "Unpack it yourself if you trust it, and give the folder."
            )
        total += size
        if total > limits.MAX_UNPACKED_BYTES or count > limits.MAX_ARCHIVE_MEMBERS:
            raise LimitError(
                f"{path} unpacks past the limit of {limits.MAX_UNPACKED_BYTES / 2**30:g} GiB or "
                f"{limits.MAX_ARCHIVE_MEMBERS:,} files. Unpack the model yourself and give the folder."
            )
