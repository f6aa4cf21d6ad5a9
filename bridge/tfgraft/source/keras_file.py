"""Loads a Keras file with the Keras generation that wrote it, without running code stored in it."""

import importlib
import json
import re
import shutil
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import h5py
import tensorflow as tf

from tfgraft.errors import ModelError, TfgraftError, gist
from tfgraft.source.archive import unpack
from tfgraft.source.locate import Located

_WEIGHTS = "model.weights.h5"
_KERAS_MODULES = ("keras", "tf_keras")
_TRUST = "If you trust the file, pass --trust-code."
# Argument names under which Keras's own layers read a file.
_FILE_ARGUMENTS = ("vocabulary", "idf_weights", "filepath")


def load_keras_file(located: Located, trust_code: bool, custom_objects: Mapping[str, Any]) -> tuple[Any, str]:
    """The model, and the version of Keras that wrote it."""
    with tempfile.TemporaryDirectory(prefix="tfgraft-") as scratch, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            load = _load_hdf5 if located.kind == "hdf5" else _load_archive
            return load(located.path, Path(scratch), trust_code, dict(custom_objects))
        except TfgraftError:
            raise
        except Exception as error:  # Keras raises whatever the layer at fault raises
            raise _explain(located.path, error) from error


def _explain(path: Path, error: BaseException) -> ModelError:
    causes = [error]
    while (cause := causes[-1].__cause__ or causes[-1].__context__) and cause not in causes:
        causes.append(cause)
    for text in map(gist, reversed(causes)):
        # Keras 2 hands on the name of a class that it cannot find.
        text = re.sub(r".*Received: layer=(\S+) of type <class 'str'>.*", r"Unknown layer: \1", text)
        if text.startswith(("Unknown ", "Could not locate", "Could not interpret")):
            return ModelError(
                f"{path} needs a custom layer or function that is not in the file. {text.split('. ')[0]}. "
                "Pass it in Python as tfgraft.convert(..., custom_objects={...}), or export a SavedModel."
            )
    return ModelError(f"Keras cannot load {path}: {gist(causes[-1])} Copy or save the model again.")


def _keras_for(version: str) -> Any:
    # Keras imports from `tensorflow.compat`, which exists only once the whole of TensorFlow is loaded.
    _ = tf.compat
    return importlib.import_module("keras" if int(version.split(".")[0]) >= 3 else "tf_keras")


def _load_hdf5(path: Path, scratch: Path, trust_code: bool, custom_objects: Any) -> tuple[Any, str]:
    with h5py.File(path) as file:
        _require_self_contained(path, file)
        if "model_config" not in file.attrs:
            raise ModelError(
                f"{path} holds weights only, with no architecture. Build the model in Python, call "
                "load_weights, and pass it to tfgraft.convert; or save it whole with model.save."
            )
        config, version = json.loads(file.attrs["model_config"]), file.attrs.get("keras_version", "2")
        version = version.decode() if isinstance(version, bytes) else str(version)
        if not trust_code:
            _require_no_code(path, config, custom_objects)
        keras = _keras_for(version)
        # The loaders behind load_model take an open file, whatever its name ends in.
        if keras.__name__ == "keras":
            legacy = importlib.import_module("keras.src.legacy.saving.legacy_h5_format")
            return legacy.load_model_from_hdf5(file, custom_objects, False, safe_mode=not trust_code), version
        return keras.models.load_model(file, custom_objects, compile=False), version


def _load_archive(path: Path, scratch: Path, trust_code: bool, custom_objects: Any) -> tuple[Any, str]:
    folder = path
    if path.is_file():
        unpack(path, folder := scratch / "model")
    version = json.loads((folder / "metadata.json").read_bytes())["keras_version"]
    if not (folder / _WEIGHTS).is_file():
        raise ModelError(f"{path} holds no {_WEIGHTS}. Save the model again with model.save.")
    if not trust_code:
        _require_no_code(path, json.loads((folder / "config.json").read_bytes()), custom_objects)
    with h5py.File(folder / _WEIGHTS) as file:
        _require_self_contained(path, file)
    keras = _keras_for(version)
    if keras.__name__ == "tf_keras":
        folder = Path(shutil.copytree(folder, scratch / "renamed"))
        with h5py.File(folder / _WEIGHTS, "r+") as file:
            _rename_layer_groups(file)
        folder = Path(shutil.make_archive(str(folder), "zip", folder)).rename(scratch / "model.keras")
    return keras.models.load_model(
        str(folder), custom_objects, compile=False, safe_mode=not trust_code
    ), version


def _rename_layer_groups(group: Any) -> None:
    """Keras 2.13 filed the layers under a name that no later loader looks for."""
    if "_layer_checkpoint_dependencies" in group and "layers" not in group:
        group.move("_layer_checkpoint_dependencies", "layers")
    for child in group.values():
        if isinstance(child, h5py.Group):
            _rename_layer_groups(child)


def _require_self_contained(path: Path, file: Any) -> None:
    def reaches_out(name: str, link: Any) -> str | None:
        if isinstance(link, h5py.ExternalLink):
            return name
        item = file[name] if isinstance(link, h5py.HardLink) else None
        return name if isinstance(item, h5py.Dataset) and (item.external or item.is_virtual) else None

    if name := file.visititems_links(reaches_out):
        raise ModelError(f"{path} takes {name} from another file, which is never read. Save the model whole.")


def _objects(config: Any) -> Iterator[dict[str, Any]]:
    stack = [config]
    while stack:
        item = stack.pop()
        if isinstance(item, dict):
            yield item
            stack.extend(item.values())
        elif isinstance(item, list):
            stack.extend(item)


def _require_no_code(path: Path, config: Any, custom_objects: Mapping[str, Any]) -> None:
    """Keras 2 ignores `safe_mode` for HDF5 files, so we read the configuration ourselves."""
    for item in _objects(config):
        kind, options = item.get("class_name"), item.get("config")
        options = options if isinstance(options, dict) else {}
        name = options.get("name", kind)
        function = options.get("function")
        if kind == "Lambda":
            called = function.get("config") if isinstance(function, dict) else function
            stores_code = not isinstance(called, str) or options.get("output_shape_type") == "lambda"
            is_keras_op = isinstance(function, dict) and str(function.get("module")).startswith(
                "keras.src.ops"
            )
            if stores_code or not (called in custom_objects or is_keras_op):
                raise ModelError(
                    f"Layer {name} in {path} is a Lambda, which runs stored Python code. {_TRUST}"
                )
        elif kind in ("__lambda__", "TFSMLayer", "TorchModuleWrapper", "KerasLayer"):
            raise ModelError(f"{name} in {path} is a {kind}, which loads or runs outside code. {_TRUST}")
        elif kind in ("TFOpLambda", "SlicingOpLambda") and not _is_pure_symbol(str(function)):
            raise ModelError(f"Layer {name} in {path} calls tf.{function}, which may reach outside. {_TRUST}")
        elif any(isinstance(options.get(key), str) for key in _FILE_ARGUMENTS):
            raise ModelError(f"Layer {name} in {path} reads a file from outside the model. {_TRUST}")
        elif kind is not None and kind != "Lambda":
            module = str(item.get("module") or "keras").split(".")[0]
            known = {kind, item.get("registered_name"), str(item.get("config"))} & set(custom_objects)
            if (
                module not in _KERAS_MODULES
                and not known
                and kind != "function"
                and not item.get("registered_name")
            ):
                raise ModelError(f"{name} in {path} would import the Python module {module}. {_TRUST}")
            if kind == "function" and module == "keras" and not _is_keras_function(str(item.get("module"))):
                raise ModelError(f"{path} calls the Python function {item.get('config')}. {_TRUST}")


def _is_keras_function(module: str) -> bool:
    return not any(part in ("utils", "saving", "config", "datasets", "models") for part in module.split("."))


_PURE_NAMESPACES = [
    "math",
    "nn",
    "linalg",
    "image",
    "signal",
    "strings",
    "bitwise",
    "sparse",
    "ragged",
    "random",
    "quantization",
    "dtypes",
    "__operators__",
    "keras.backend",
    "experimental.numpy",
]
_IMPURE_WORDS = ("file", "load", "save", "print", "func", "import", "library", "device", "config", "py_")


def _is_pure_symbol(symbol: str) -> bool:
    """Whether a symbol under `tf.` only builds ops, which are then checked like any graph's."""
    namespace, _, name = symbol.removeprefix("compat.v1.").rpartition(".")
    return namespace in ("", *_PURE_NAMESPACES) and not any(word in name.lower() for word in _IMPURE_WORDS)
