"""Keras models in `.h5` and `.keras` files, or unzipped into a folder."""

import sys
from importlib import import_module
from pathlib import Path

from tfgraft.files import staging
from tfgraft.request.job import Job, Located
from tfgraft.sources.archive import zip_names
from tfgraft.sources.source import Source

# Keras would spend a second on importing these, for data loaders and wrappers that no model file uses.
_SLOW_EXTRAS = ("scipy.signal", "sklearn", "pandas", "matplotlib")


def recognise(path: Path, head: bytes) -> Located | None:
    is_zipped = head.startswith(b"PK") and {"config.json", "metadata.json"} <= set(zip_names(path))
    is_unzipped = (path / "config.json").is_file() and (path / "model.weights.h5").is_file()
    return Located(__name__, path) if is_zipped or is_unzipped or head.startswith(b"\x89HDF") else None


def read(model: Located, job: Job) -> Source:
    if staging.scratch and "tensorflow" not in sys.modules:  # this process is our own
        sys.modules.update(dict.fromkeys(_SLOW_EXTRAS))  # type: ignore[arg-type]
        import_module("tensorflow")
        for name in _SLOW_EXTRAS:
            del sys.modules[name]
    import h5py

    from tfgraft.sources.keras_file import load_keras_file
    from tfgraft.sources.traced import as_a_guest, read_live_model

    is_hdf5 = h5py.is_hdf5(model.path)
    with as_a_guest():
        loaded, version = load_keras_file(model.path, is_hdf5, job.recipe.trust_code, job.custom_objects)
    source = read_live_model(loaded, job.recipe)
    source.format, source.written_by = "Keras HDF5 file" if is_hdf5 else "Keras file", f"Keras {version}"
    return source
