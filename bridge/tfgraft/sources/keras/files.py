"""Finds the architecture and the weights of a Keras model, which may lie in two files. Imports no Keras."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tfgraft.errors import LimitError, ModelError, gist
from tfgraft.sources.reader import visible_entries

HDF5_HEAD = b"\x89HDF"
# The architecture of a model with a thousand layers takes about a megabyte.
_MAX_JSON_BYTES = 2**26
_ARCHITECTURE_HEAD = re.compile(rb'\s*"?\{.*"(class_name|keras_version|backend|config)\\?"', re.DOTALL)
# Which neighbours are worth opening. A model may lie among many thousands of samples.
_JSON_NAME = re.compile(r"(?i).*\.json|.*(model|arch).*")
_WEIGHTS_NAME = re.compile(r"(?i).*\.(h5\w*|hdf?\d?|keras|ckpt)|.*(model|weight).*")
# Words that say which half of a model a file is, and not which model.
_ROLE_WORDS = re.compile(r"model|weights?|arch(itecture)?|config|struct(ure)?|json|h5|hdf5|[\W_]")


@dataclass(frozen=True)
class Architecture:
    """A model's config, with the Keras version and backend that wrote it where the file says."""

    path: Path
    config: dict[str, Any]
    version: str | None = None
    backend: str | None = None


def text_of(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(512)


def is_hdf5(path: Path) -> bool:
    return path.is_file() and _head(path).startswith(HDF5_HEAD)


@contextmanager
def open_hdf5(path: Path, shown: Path | None = None) -> Iterator[Any]:
    import h5py

    try:
        with h5py.File(path) as file:
            yield file
    except OSError as error:
        if error.errno:  # HDF5's own complaints have none
            raise ModelError(f"Cannot read {error.filename or path}: {os.strerror(error.errno)}.") from error
        raise ModelError(
            f"{shown or path} is a truncated or damaged HDF5 file: {gist(error)}. Copy or save the model again."
        ) from error


def parse_json(path: Path, text: str | bytes) -> Any:
    try:
        return json.loads(text)
    except RecursionError:
        raise LimitError(f"The architecture in {path} is nested too deeply. Export a SavedModel.") from None
    except ValueError as error:
        raise ModelError(
            f"The JSON in {path} is truncated or damaged: {gist(error)}. Copy or save the model again."
        ) from error


def json_architecture(path: Path) -> Architecture | None:
    """What `model.to_json` gave, also where `json.dump` wrapped it in a string."""
    if not _ARCHITECTURE_HEAD.match(_head(path).removeprefix(b"\xef\xbb\xbf")):
        return None
    if path.stat().st_size > _MAX_JSON_BYTES:
        raise LimitError(f"{path} is past the limit of {_MAX_JSON_BYTES >> 20} MiB for an architecture.")
    config = parse_json(path, path.read_bytes())
    config = parse_json(path, config) if isinstance(config, str) else config
    if not isinstance(config, dict) or not {"class_name", "config"} <= config.keys():
        return None
    version = config.pop("keras_version", None)
    return Architecture(path, config, version and str(version), config.pop("backend", None))


def hdf5_architecture(path: Path) -> Architecture | None:
    with open_hdf5(path) as file:
        if "model_config" not in file.attrs:
            return None
        version, backend = (
            text_of(file.attrs[x]) if x in file.attrs else None for x in ("keras_version", "backend")
        )
        return Architecture(path, parse_json(path, file.attrs["model_config"]), version, backend)


def _files_in(folder: Path, name: re.Pattern[str]) -> list[Path]:
    """A link that leaves the folder is followed only where the user names it."""
    named = (path for path in visible_entries(folder) if name.fullmatch(path.name))
    return [path for path in named if path.is_file() and path.resolve().is_relative_to(folder.resolve())]


def architectures_in(folder: Path) -> list[Architecture]:
    found = []
    for path in _files_in(folder, _JSON_NAME):
        with suppress(ModelError, LimitError, OSError):  # another file's damage is not this model's
            if architecture := json_architecture(path):
                found.append(architecture)
    return found


def hdf5_files_in(folder: Path) -> list[Path]:
    found = []
    for path in _files_in(folder, _WEIGHTS_NAME):
        with suppress(OSError):
            found += [path] * is_hdf5(path)
    return found


def share_a_name(architecture: Path, weights: Path) -> bool:
    first, second = (_ROLE_WORDS.sub("", path.stem.lower()) for path in (architecture, weights))
    return first == second


def weights_for(architecture: Path) -> list[Path]:
    """The files beside it, but for those that are named after another architecture."""
    others = [x.path for x in architectures_in(architecture.parent) if not share_a_name(architecture, x.path)]
    return [
        path for path in hdf5_files_in(architecture.parent) if not any(share_a_name(x, path) for x in others)
    ]


def is_unzipped(folder: Path) -> bool:
    return all((folder / name).is_file() for name in ("config.json", "metadata.json", "model.weights.h5"))
