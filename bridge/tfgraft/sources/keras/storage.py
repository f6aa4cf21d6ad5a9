"""Holds a Keras file to what it stores: nothing from other files, and no more than its bytes can hold."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import ml_dtypes
import numpy as np
import tensorflow as tf

from tfgraft.errors import LimitError, ModelError
from tfgraft.sources.keras.safety import TRUST_ADVICE

# Keras compresses nothing, and trained weights that were repacked shrink far less than this.
MAX_COMPRESSION = 100
# A layer is a handful of objects, and the deepest published models have about a thousand layers.
MAX_OBJECTS = 100_000
# Room for what is built but not saved, such as seeds, metrics and LoRA factors.
_WEIGHTS_PER_STORED = 2
_SPARE_WEIGHTS = 2**24
_SPARE_BYTES = 2**20
_SAVE_AGAIN = "Save the model again with model.save."


class MisfitError(ModelError):
    """The weights are not those of the architecture."""


def require_inner_links(folder: Path) -> None:
    for part in folder.rglob("*"):
        if part.is_symlink() and not part.resolve().is_relative_to(folder.resolve()):
            raise ModelError(
                f"{part} links to a file outside the model's folder. Copy the folder with `cp -rL` if the "
                f"links are your own, as in Hugging Face's cache. {TRUST_ADVICE}"
            )


def require_stored(path: Path, least_bytes: float, file: Path | None = None) -> None:
    if least_bytes > (file or path).stat().st_size + _SPARE_BYTES:
        raise LimitError(f"{path} declares far more data than it stores. {_SAVE_AGAIN}")


def stored_weights(path: Path, file: Any) -> int:
    """How many numbers an HDF5 file holds, once it is shown to hold them itself."""
    datasets = []

    def reaches_out(name: str, link: Any) -> str | None:
        if isinstance(link, h5py.HardLink) and isinstance(item := file[name], h5py.Dataset):
            datasets.append((item.size or 0, item.nbytes / (MAX_COMPRESSION if item.compression else 1)))
            return name if item.external or item.is_virtual else None
        return name if isinstance(link, h5py.ExternalLink) else None

    if name := file.visititems_links(reaches_out):
        raise ModelError(f"{path} takes {name} from another file, which is never read. Save the model whole.")
    require_stored(path, sum(least_bytes for _, least_bytes in datasets), Path(file.filename))
    return sum(size for size, _ in datasets)


@contextmanager
def weight_budget(path: Path, stored: int) -> Iterator[None]:
    """Stop Keras before it allocates weights that the file cannot fill. The hook holds in this thread only."""
    left = _WEIGHTS_PER_STORED * stored + _SPARE_WEIGHTS
    refusal = LimitError(f"{path} declares far more weights than the {stored:,} that are stored for it.")

    def create(create_next: Any, **options: Any) -> Any:
        nonlocal left
        left -= tf.TensorShape(options.get("shape")).num_elements() or 0
        if left < 0:
            raise refusal
        return create_next(**options)

    try:
        with tf.variable_creator_scope(create):
            yield
    finally:
        if left < 0:  # Keras rewraps some errors and swallows others
            raise refusal


def serialised_objects(path: Path, config: Any) -> list[dict[str, Any]]:
    objects, stack = [], [config]
    while stack:
        item = stack.pop()
        if isinstance(item, dict):
            if "class_name" in item:
                objects.append(item)
            stack.extend(item.values())
        elif isinstance(item, list):
            stack.extend(item)
    if len(objects) > MAX_OBJECTS:
        raise LimitError(f"{path} has over {MAX_OBJECTS:,} layers and parts of layers. Export a SavedModel.")
    return objects


def array_of(dataset: Any) -> Any:
    """HDF5 has no bfloat16, and keeps it as pairs of bytes."""
    array = np.asarray(dataset)
    return array.view(ml_dtypes.bfloat16) if array.dtype == "V2" else array
