"""Keras models: `.h5` and `.keras` files, unzipped ones, and an architecture in JSON beside its weights."""

import sys
from importlib import import_module
from pathlib import Path

from tfgraft.files import staging
from tfgraft.request.job import Job, Located
from tfgraft.runtimes.memory import importing
from tfgraft.sources.archive import zip_names
from tfgraft.sources.keras import files
from tfgraft.sources.reader import MODEL_SUFFIXES, visible_entries
from tfgraft.sources.source import Source

# Keras would spend a second on importing these, for data loaders and wrappers that no model file uses.
_SLOW_EXTRAS = ("scipy", "sklearn", "pandas", "matplotlib", "cv2")


def recognise(path: Path, head: bytes) -> Located | None:
    if path.is_dir():
        is_ours = files.is_unzipped(path) or _holds_only_pairs(path)
    elif head.startswith(b"PK"):
        is_ours = {"config.json", "metadata.json"} <= set(zip_names(path))
    else:
        is_ours = head.startswith(files.HDF5_HEAD) or bool(head and files.json_architecture(path))
    return Located(__name__, path) if is_ours else None


def _holds_only_pairs(folder: Path) -> bool:
    weights = files.hdf5_files_in(folder)
    if not weights or any(x.suffix in MODEL_SUFFIXES and x not in weights for x in visible_entries(folder)):
        return False
    return bool(files.architectures_in(folder)) and not any(map(files.hdf5_architecture, weights))


def start_keras(job: Job) -> None:
    """Import TensorFlow, and so Keras, without what only the user's own code could need."""
    if staging.scratch and "tensorflow" not in sys.modules and not job.recipe.imports:
        sys.modules.update(dict.fromkeys(_SLOW_EXTRAS))  # type: ignore[arg-type]
        with importing():
            import_module("tensorflow")
        for name in _SLOW_EXTRAS:
            del sys.modules[name]


def read(model: Located, job: Job) -> Source:
    start_keras(job)
    from tfgraft.sources.keras.load import load_keras
    from tfgraft.sources.traced import as_a_guest, read_live_model

    with as_a_guest():
        loaded = load_keras(model.path, job)
    source = read_live_model(loaded.built.model, job, loaded.built.assumed, loaded.weights)
    source.format, source.written_by, source.chosen = loaded.format, f"Keras {loaded.version}", loaded.chosen
    source.options |= {"checkpoint"}
    return source
