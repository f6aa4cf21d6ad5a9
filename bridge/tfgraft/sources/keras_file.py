"""Loads a Keras file with the Keras generation that wrote it, without running code stored in it."""

import importlib
import json
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import h5py

from tfgraft.errors import ModelError, TfgraftError, gist
from tfgraft.sources.archive import unpack
from tfgraft.sources.keras_safety import CUSTOM_ADVICE, require_no_code
from tfgraft.sources.keras_storage import (
    MAX_COMPRESSION,
    require_inner_links,
    require_stored,
    serialised_objects,
    stored_weights,
    weight_budget,
)

_WEIGHTS = "model.weights.h5"


def load_keras_file(
    path: Path, is_hdf5: bool, trust_code: bool, custom_objects: Mapping[str, Any]
) -> tuple[Any, str]:
    """The model, and the version of Keras that wrote it."""
    with tempfile.TemporaryDirectory(prefix="tfgraft-") as scratch:
        try:
            load = _load_hdf5 if is_hdf5 else _load_archive
            return load(path, Path(scratch), trust_code, dict(custom_objects))
        except TfgraftError:
            raise
        except Exception as error:  # Keras raises whatever the layer at fault raises
            raise _explain(path, error) from error


def _explain(path: Path, error: BaseException) -> ModelError:
    causes = [error]
    while (cause := causes[-1].__cause__ or causes[-1].__context__) and cause not in causes:
        causes.append(cause)
    for text in map(gist, reversed(causes)):
        if text.startswith(("Unknown ", "Could not locate", "Could not interpret")):
            return ModelError(
                f"{path} needs code that is not in the file. {text.split('. ')[0]}. {CUSTOM_ADVICE}"
            )
    return ModelError(f"Keras cannot load {path}: {gist(causes[-1])} Copy or save the model again.")


def _keras_for(version: str) -> Any:
    if int(version.split(".")[0]) < 2:
        raise ModelError(
            f"The file was written by Keras {version}, which no current Keras opens. Load it in Keras 2.2 or "
            "earlier and save it again, or freeze its TensorFlow graph."
        )
    return importlib.import_module("keras" if int(version.split(".")[0]) >= 3 else "tf_keras")


def _load_hdf5(path: Path, scratch: Path, trust_code: bool, custom_objects: Any) -> tuple[Any, str]:
    with h5py.File(path) as file, weight_budget(path, stored_weights(path, file)):
        if "model_config" not in file.attrs:
            raise ModelError(
                f"{path} holds weights only, with no architecture. Build the model in Python, call "
                "load_weights, and pass it to tfgraft.convert; or save it whole with model.save."
            )
        config, version = json.loads(file.attrs["model_config"]), file.attrs.get("keras_version", "2")
        version = version.decode() if isinstance(version, bytes) else str(version)
        keras = _keras_for(version)
        objects = serialised_objects(path, config)
        if not trust_code:
            require_no_code(path, objects, keras, custom_objects)
        # The loaders behind load_model take an open file, whatever its name ends in.
        if keras.__name__ == "keras":
            legacy = importlib.import_module("keras.src.legacy.saving.legacy_h5_format")
            return legacy.load_model_from_hdf5(file, custom_objects, False, safe_mode=not trust_code), version
        # Some layers do not hand custom objects down, and Keras 2 would then import the module named.
        with keras.utils.custom_object_scope(custom_objects):
            return keras.models.load_model(file, custom_objects, compile=False), version


def _load_archive(path: Path, scratch: Path, trust_code: bool, custom_objects: Any) -> tuple[Any, str]:
    folder = path
    if path.is_file():
        unpack(path, folder := scratch / "model")
        require_stored(path, sum(part.stat().st_size for part in folder.rglob("*")) / MAX_COMPRESSION)
    elif not trust_code:
        require_inner_links(folder)
    version = json.loads((folder / "metadata.json").read_bytes())["keras_version"]
    if not (folder / _WEIGHTS).is_file():
        raise ModelError(f"{path} holds no {_WEIGHTS}. Save the model again with model.save.")
    keras = _keras_for(version)
    # This loader drops the outermost model's optimiser and losses unread.
    objects = serialised_objects(
        path, json.loads((folder / "config.json").read_bytes()) | {"compile_config": None}
    )
    if not trust_code:
        require_no_code(path, objects, keras, custom_objects)
    with h5py.File(folder / _WEIGHTS) as file:
        stored = stored_weights(path, file)
    if keras.__name__ == "tf_keras":
        folder = Path(shutil.copytree(folder, scratch / "renamed"))
        with h5py.File(folder / _WEIGHTS, "r+") as file:
            _rename_layer_groups(file)
        folder = Path(shutil.make_archive(str(folder), "zip", folder)).rename(scratch / "model.keras")
    with weight_budget(path, stored):
        return keras.models.load_model(str(folder), custom_objects, False, safe_mode=not trust_code), version


def _rename_layer_groups(group: Any) -> None:
    """Keras 2.13 filed the layers under a name that no later loader looks for."""
    if "_layer_checkpoint_dependencies" in group and "layers" not in group:
        group.move("_layer_checkpoint_dependencies", "layers")
    for child in group.values():
        if isinstance(child, h5py.Group):
            _rename_layer_groups(child)
