"""Unpacks zip and tar files within limits, and never outside the folder given."""

import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path, PureWindowsPath

from tfgraft.errors import LimitError, ModelError, gist
from tfgraft.request import limits
from tfgraft.request.job import Located


def recognise(path: Path, head: bytes) -> Located | None:
    if head.startswith(b"PK"):
        if any(name.endswith("data.pkl") for name in zip_names(path)):
            raise ModelError(f"{path} is a PyTorch model. Export it with torch.onnx.export instead.")
    elif not re.match(rb"(?s)\x1f\x8b|BZh|\xfd7zXZ|.{257}ustar", head):
        return None
    elif not tarfile.is_tarfile(path):
        raise ModelError(f"{path} is compressed, but is not a whole tar archive. Unpack it yourself first.")
    return Located(__name__, path)


def zip_names(path: Path) -> list[str]:
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.namelist()
    except (zipfile.BadZipFile, ValueError, NotImplementedError):
        raise ModelError(f"{path} is a truncated or damaged zip file. Copy or download it again.") from None


def unpack(path: Path, folder: Path) -> None:
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as zipped:
                _check(path, ((item.filename, item.file_size, True) for item in zipped.infolist()))
                for item in zipped.infolist():
                    item.filename = item.filename.replace("\\", "/")  # as some Windows tools write them
                zipped.extractall(folder, zipped.infolist())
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
